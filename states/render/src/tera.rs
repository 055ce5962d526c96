//! Tera templates, with grains, pillar and execution functions in reach.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use brine_proto::{Arguments, Diagnostic, Location, Map, Value};
use indexmap::IndexMap;
use tera::value::Key;
use tera::{ErrorKind, Kwargs, State, Tera, TeraResult};

use crate::document::LineMap;
use crate::limits::{MAX_DEPTH, MAX_NODES, MAX_OUTPUT_BYTES, MAX_STEPS};
use crate::source::{decode, snippet};
use crate::{Functions, Origin, RenderContext, jinja, json, yaml};

/// Tera has no limits of its own, so a call of this is put after each `for` and `set`.
const CHECK: &str = "__check";
const STEPS_PER_CHECK: usize = 5;

const JINJA_SIGNS: [&str; 12] = [
    "salt[",
    "salt.",
    ".get(",
    ".items(",
    ".split(",
    "% do ",
    "% from ",
    "% import",
    "% macro ",
    "% load_",
    "default('",
    "join('",
];

pub(crate) fn render(
    context: &RenderContext,
    text: &str,
    origin: Origin<'_>,
    variables: &Map,
) -> Result<(String, LineMap), Diagnostic> {
    let _allowance = jinja::nested_render()?;
    let sources = gather_sources(context, text, origin)?;
    let mut tera = engine(context.functions.clone());
    let mut values = tera::Context::new();
    for (name, value) in [("grains", &context.grains), ("pillar", &context.pillar), ("opts", &context.opts)] {
        if sources.values().any(|source| source.contains(name)) {
            values.insert_value(name, to_tera(value));
        }
    }
    variables.iter().for_each(|(name, value)| values.insert_value(name.to_string(), to_tera(value)));
    let mut output = Limited(Vec::new());
    tera.add_raw_templates(sources.iter().map(|(path, source)| (path, with_checks(source))))
        .and_then(|()| tera.render_to(origin.path, &values, &mut output))
        .map_err(|error| explain(&error, &sources, origin.path))?;
    let output = String::from_utf8_lossy(&output.0).into_owned();
    let lines = align_lines(text, &output, origin.path);
    Ok((output, lines))
}

fn engine(functions: Arc<dyn Functions>) -> Tera {
    let mut tera = Tera::default();
    tera.autoescape_on(Vec::<&str>::new());
    let (steps, running) = (AtomicUsize::new(0), functions.clone());
    tera.register_function(CHECK, move |arguments: Kwargs, _: &State| -> TeraResult<&str> {
        let size = |value: &tera::Value| value.as_str().map(str::len).or(value.len().map(|items| items * 32));
        let size = arguments.iter().find_map(|(_, value)| size(value)).unwrap_or(0);
        if size > MAX_OUTPUT_BYTES {
            return Err(tera::Error::message(format!("the value exceeds the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)));
        }
        if steps.fetch_add(STEPS_PER_CHECK + size / 1024, Ordering::Relaxed) > MAX_STEPS {
            return Err(tera::Error::message(format!("the template exceeds the limit of {MAX_STEPS} steps")));
        }
        running.check_running().map(|()| "").map_err(tera::Error::message)
    });
    tera.register_function("salt", move |given: Kwargs, _: &State| -> TeraResult<tera::Value> {
        let mut named =
            given.iter().map(|(name, value)| Ok((name.to_string(), export(value)?))).collect::<TeraResult<Map>>()?;
        let name = named
            .remove("fun")
            .ok_or_else(|| tera::Error::message("`salt` needs `fun`, as in salt(fun=\"test.ping\")"))?
            .to_string();
        let positional = named.remove("args").unwrap_or_default().one_or_many().to_vec();
        let result = functions.call(&name, Arguments { positional, named });
        result.map(|value| to_tera(&value)).map_err(|error| tera::Error::message(format!("`{name}` failed: {error}")))
    });
    for name in ["json", "json_encode"] {
        tera.register_filter(name, |value: &tera::Value, arguments: Kwargs, _: &State| -> TeraResult<String> {
            let indent = arguments.get::<bool>("pretty")?.filter(|&pretty| pretty).map(|_| 2);
            Ok(json::dump(
                &export(value)?,
                &json::DumpOptions { indent, ensure_ascii: false, ..json::DumpOptions::default() },
            ))
        });
    }
    tera.register_filter("yaml", |value: &tera::Value, arguments: Kwargs, _: &State| -> TeraResult<String> {
        let style = yaml::Style::from_flow_style(&arguments.get::<bool>("flow_style")?.unwrap_or(true).into());
        let options = yaml::DumpOptions { style, sort_keys: false, width: usize::MAX, ..yaml::DumpOptions::default() };
        Ok(yaml::dump(&export(value)?, &options).trim_end().to_owned())
    });
    tera
}

/// A `{% ... %}` outside comments and `raw` blocks.
struct Tag<'a> {
    keyword: &'a str,
    rest: &'a str,
    end: usize,
}

fn tags(source: &str) -> impl Iterator<Item = Tag<'_>> {
    let (mut at, mut is_raw) = (0, false);
    std::iter::from_fn(move || {
        loop {
            at += source[at..].find('{')? + 1;
            let closer = match source[at..].chars().next() {
                Some('%') => "%}",
                Some('#') if !is_raw => "#}",
                Some('{') if !is_raw => "}}",
                _ => continue,
            };
            let start = at + 1;
            let end = start
                + if closer == "#}" || is_raw {
                    source[start..].find(closer)
                } else {
                    find_unquoted(&source[start..], closer)
                }?;
            let inner = source[start..end].trim_matches('-').trim();
            let (keyword, rest) = inner.split_once(char::is_whitespace).unwrap_or((inner, ""));
            if is_raw && keyword != "endraw" {
                continue;
            }
            at = end + 2;
            if closer == "%}" {
                is_raw = keyword == "raw";
                return Some(Tag { keyword, rest: rest.trim(), end: at });
            }
        }
    })
}

fn find_unquoted(text: &str, wanted: &str) -> Option<usize> {
    let (mut quote, mut is_escaped) = (None, false);
    text.char_indices().find_map(|(at, character)| {
        match quote {
            None if text[at..].starts_with(wanted) => return Some(at),
            None if "\"'`".contains(character) => quote = Some(character),
            Some(open) if open == character && !is_escaped => quote = None,
            _ => {}
        }
        is_escaped = character == '\\' && !is_escaped;
        None
    })
}

fn with_checks(source: &str) -> String {
    let (mut out, mut copied) = (String::new(), 0);
    for tag in tags(source) {
        let argument = match (tag.keyword, tag.rest.split_once('=')) {
            ("for", _) => String::new(),
            ("set" | "set_global", Some((name, _))) if !name.contains('|') => {
                format!("value={} | default(value=0)", name.trim())
            }
            _ => continue,
        };
        let trim = if source[..tag.end].ends_with("-%}") { "-" } else { "" };
        out.extend([&source[copied..tag.end], &format!("{{{{ {CHECK}({argument}) {trim}}}}}")]);
        copied = tag.end;
    }
    out + &source[copied..]
}

/// The template and all that it includes or extends, which Tera needs before it starts.
fn gather_sources(
    context: &RenderContext,
    text: &str,
    origin: Origin<'_>,
) -> Result<IndexMap<String, String>, Diagnostic> {
    let mut sources = IndexMap::from([(origin.path.to_owned(), text.to_owned())]);
    let mut next = 0;
    while let Some((_, source)) = sources.get_index(next) {
        let named = tags(source).filter(|tag| matches!(tag.keyword, "include" | "extends"));
        for path in named.map(|tag| tag.rest.trim_matches(['"', '\'', '`']).to_owned()).collect::<Vec<_>>() {
            if !sources.contains_key(&path)
                && let Some(bytes) =
                    context.tree().read(origin.saltenv, &path).map_err(|error| Diagnostic::error(error.0))?
            {
                let source = decode(&bytes, &path)?.to_owned();
                sources.insert(path, source);
            }
        }
        next += 1;
    }
    Ok(sources)
}

fn explain(error: &tera::Error, sources: &IndexMap<String, String>, path: &str) -> Diagnostic {
    let report = error.to_string();
    let (message, file, line) = if let ErrorKind::SyntaxError(found) | ErrorKind::RenderingError(found) = error.kind() {
        (found.message(), found.filename(), found.span().start_line as u32)
    } else {
        // Unknown filters, functions and templates come as a finished report, with `--> file:line:column` in it.
        let place =
            report.lines().find_map(|line| line.trim().strip_prefix("--> ")?.rsplit_once(':')?.0.rsplit_once(':'));
        let (file, line) = place.map_or((path, 0), |(file, line)| (file, line.parse().unwrap_or(0)));
        (report.lines().next().unwrap_or_default().trim_start_matches("error: "), file, line)
    };
    let source = sources.get(file).map_or("", String::as_str);
    let mut diagnostic =
        Diagnostic::error(format!("Tera: {message}")).at(Location { file: file.to_owned(), line, column: 0 });
    diagnostic.snippet = snippet(source, line);
    let culprit = source.lines().nth((line as usize).saturating_sub(1)).unwrap_or_default().replace("%-", "%");
    if JINJA_SIGNS.iter().any(|sign| culprit.contains(sign)) {
        return diagnostic
            .with_hint("this looks like Jinja; start the file with `#!jinja|yaml`, or set `template: jinja`");
    }
    diagnostic
}

/// Tera does not say which source line wrote which output. Each output line is attributed to the next source line whose
/// fixed start and end fit it, wrapping round for loops.
fn align_lines(source: &str, output: &str, path: &str) -> LineMap {
    const FURTHEST: usize = 200;
    let patterns: Vec<(&str, Option<&str>)> = (source.lines())
        .map(|line| match line.find("{{").into_iter().chain(line.find("{%")).min() {
            Some(open) => (&line[..open], line.rfind('}').map(|close| &line[close + 1..])),
            None => (line, None),
        })
        .collect();
    let (path, mut last): (Arc<str>, usize) = (path.into(), 0);
    let place = |line: &str| {
        let fits = |&at: &usize| match patterns[at] {
            (whole, None) => line == whole,
            (start, Some(end)) => {
                !(start.trim().is_empty() && end.is_empty()) && line.starts_with(start) && line.ends_with(end)
            }
        };
        let (ahead, behind) = (last..patterns.len().min(last + FURTHEST), last.saturating_sub(FURTHEST)..last);
        if !line.trim().is_empty() {
            last = ahead.chain(behind.rev()).find(fits).map_or(last, |at| at + 1);
        }
        (path.clone(), last.max(1) as u32)
    };
    LineMap(output.lines().take(MAX_NODES).map(place).collect())
}

struct Limited(Vec<u8>);

impl Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::Error::other(format!(
                "the template produces more than the limit of {} MiB of text",
                MAX_OUTPUT_BYTES >> 20
            )));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn to_tera(value: &Value) -> tera::Value {
    let key = |key: &Value| match key {
        Value::Int(number) => Key::I64(*number),
        Value::Bool(flag) => Key::Bool(*flag),
        other => other.to_string().into(),
    };
    match value {
        Value::Null => tera::Value::none(),
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::Str(text) => text.as_str().into(),
        Value::Bytes(bytes) => tera::Value::bytes(bytes.clone()),
        Value::List(items) => items.iter().map(to_tera).collect::<Vec<_>>().into(),
        Value::Map(map) => {
            map.iter().map(|(name, value)| (key(name), to_tera(value))).collect::<IndexMap<_, _>>().into()
        }
    }
}

fn export(value: &tera::Value) -> TeraResult<Value> {
    fn convert(value: &tera::Value, depth: usize, nodes: &mut usize) -> TeraResult<Value> {
        *nodes += 1;
        if depth > MAX_DEPTH || *nodes > MAX_NODES || value.is_undefined() {
            return Err(tera::Error::message("the value is undefined, or beyond the limits of size and depth"));
        }
        let mut inner = |value: &tera::Value| convert(value, depth + 1, nodes);
        if let Some(items) = value.as_array() {
            return items.iter().map(inner).collect();
        }
        if let Some(map) = value.as_map() {
            return map
                .iter()
                .map(|(key, value)| Ok((inner(&key.clone().into())?, inner(value)?)))
                .collect::<TeraResult<Map>>()
                .map(Value::Map);
        }
        let number = || if value.is_f64() { value.as_f64().map(Value::from) } else { value.as_i64().map(Value::from) };
        let bytes = || value.as_bytes().map(|bytes| Value::Bytes(bytes.to_vec()));
        Ok(value
            .as_str()
            .map(Value::from)
            .or_else(|| value.as_bool().map(Value::from))
            .or_else(number)
            .or_else(bytes)
            .unwrap_or_default())
    }
    convert(value, 0, &mut 0)
}
