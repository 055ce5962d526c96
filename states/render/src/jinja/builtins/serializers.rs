//! Filters that write and read YAML, JSON and Python's own notation.

use brine_proto::{Diagnostic, Value};

use super::{Builtin, Call};
use crate::jinja::budget;
use crate::jinja::fault::{Fault, Outcome};
use crate::jinja::value::{Dict, Object, Text, Val, append, sort_by_keys};
use crate::source::snippet;
use crate::{json, yaml};

const PRETTY_WIDTH: usize = 80;
const LONGEST_QUERY: usize = 1_000;

pub(super) const FILTERS: &[Builtin] = &[
    Builtin("yaml", "flow_style", |call| {
        unless_undefined(call, |call| to_yaml(&call.value, &call.or("flow_style", true)))
    }),
    Builtin("dict_to_sls_yaml_params", "flow_style", |call| {
        let arguments = call.value.need_dict()?.pairs()?.into_iter().map(|pair| Dict::new([pair], false));
        to_yaml(&arguments.collect(), &call.or("flow_style", false))
    }),
    Builtin("json", "sort_keys indent", |call| unless_undefined(call, |call| to_json(call, true).map(Val::from))),
    Builtin("tojson", "indent sort_keys ensure_ascii separators", |call| {
        let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
        unless_undefined(call, |call| Ok("<>&'".chars().fold(to_json(call, false)?, escape).into()))
    }),
    Builtin("yaml_dquote", "", |call| Ok(yaml::double_quoted(&call.text()?, false).into())),
    Builtin("yaml_squote", "", |call| Ok(yaml::single_quoted(&call.text()?).into())),
    Builtin("yaml_encode", "", |call| match &call.value {
        Val::Str(text) => Ok(yaml::double_quoted(text, false).into()),
        Val::List(_) | Val::Tuple(_) | Val::Dict(_) => {
            Err(call.value.mismatch("a scalar").hint("`yaml` and `json` take any value"))
        }
        scalar => to_yaml(scalar, &Val::None),
    }),
    Builtin("python pprint", "", |call| {
        let mut out = String::new();
        pretty(&with_sorted_keys(&call.value, 0)?, 0, 0, &mut out).map(|()| out.into())
    }),
    Builtin("load_yaml", "", |call| {
        let text = document(call)?;
        let data = call.evaluator.context.renderer.jinja.yaml(&text).map_err(|error| unreadable(call, &text, error))?;
        // A view is not counted, and would keep more alive than the template could be charged for.
        Ok(if std::sync::Arc::strong_count(&data) > 1 { Val::view(&data, false) } else { Val::from_data(&data, false) })
    }),
    Builtin("load_json", "", |call| {
        let text = document(call)?;
        json::load(&text).map(|data| Val::from_data(&data, false)).map_err(|error| unreadable(call, &text, error))
    }),
    Builtin("load_text", "", |call| {
        if call.value.as_object().is_some() { call.text().map(Val::Str) } else { Ok(call.value.clone()) }
    }),
    Builtin("json_query", "expr", |call| {
        let invalid = |error: jmespath::JmespathError| Fault::new(format!("`json_query` failed: {}", error.reason));
        let query = call.string("expr")?;
        // Its parser recurses without a limit of its own.
        if query.len() > LONGEST_QUERY {
            return Err(Fault::new(format!("the query is longer than the limit of {LONGEST_QUERY} bytes")));
        }
        let found = jmespath::compile(&query).map_err(invalid)?.search(call.value.to_data()?).map_err(invalid)?;
        Ok(Val::from_data(&json::load(&found.to_string())?, false))
    }),
    // These turned text into bytes and back under Python 2.
    Builtin("json_decode_dict json_decode_list json_encode_dict json_encode_list", "", |call| Ok(call.value.clone())),
];

/// The text to load. Data would be read back from Python's notation, in which `None` is a word.
fn document(call: &Call<'_>) -> Outcome<Text> {
    let text = match call.value {
        Val::List(_) | Val::Tuple(_) | Val::Dict(_) | Val::None => call.value.need_text(),
        _ => call.text(),
    }?;
    budget::spend(text.len() / 16).map(|()| text)
}

/// As in Salt, an undefined value passes through, so that a `default` may follow.
fn unless_undefined(call: &Call<'_>, serialize: impl Fn(&Call<'_>) -> Outcome) -> Outcome {
    if call.value.is_undefined() { Ok(call.value.clone()) } else { serialize(call) }
}

fn to_yaml(value: &Val, flow_style: &Val) -> Outcome {
    let style = yaml::Style::from_flow_style(&flow_style.to_data()?);
    let options = yaml::DumpOptions { style, sort_keys: false, ..yaml::DumpOptions::default() };
    Ok(yaml::dump(&value.to_sorted_data()?, &options).trim().into())
}

fn to_json(call: &Call<'_>, sorts_by_default: bool) -> Outcome<String> {
    let separators = call.optional("separators").map(Val::to_data).transpose()?.unwrap_or_default();
    let options = json::DumpOptions {
        indent: call.optional("indent").map(|_| call.size("indent", 0)).transpose()?,
        sort_keys: call.flag("sort_keys", sorts_by_default)?,
        // Unlike Python's, Salt's `json` leaves other characters as they are.
        ensure_ascii: call.flag("ensure_ascii", !sorts_by_default)?,
        separators: match separators.one_or_many() {
            [Value::Str(item), Value::Str(key)] if item.len() + key.len() <= 16 => Some((item.clone(), key.clone())),
            _ => None,
        },
    };
    Ok(json::dump(&call.value.to_data()?, &options))
}

/// Points into the imported file where there is one, and otherwise quotes the text in the message.
fn unreadable(call: &Call<'_>, text: &str, mut error: Diagnostic) -> Fault {
    let mut location = error.location.take().unwrap_or_default();
    let quoted = snippet(text, location.line);
    if let Some(Object::Module { path, .. }) = call.value.as_object() {
        location.file = path.to_string();
        return Diagnostic { snippet: quoted, location: Some(location), ..error }.into();
    }
    let message = format!("{}, in this text:\n{}in the template", error.message, quoted.unwrap_or_default());
    Diagnostic { message, ..error }.into()
}

fn with_sorted_keys(value: &Val, depth: usize) -> Outcome {
    let depth = budget::descend(depth)?;
    match value {
        Val::List(items) => items.iter().map(|item| with_sorted_keys(&item, depth)).collect(),
        Val::Dict(dict) => {
            let entry = |(key, value): (crate::jinja::value::Key, Val)| {
                Ok((key.value().clone(), Val::tuple(vec![key.value().clone(), with_sorted_keys(&value, depth)?])))
            };
            let entries = sort_by_keys(dict.pairs()?.into_iter().map(entry).collect::<Outcome<_>>()?, false)?;
            let sorted = Dict::new([], false);
            sorted.update(&entries.into_iter().map(|(_, entry)| entry).collect()).map(|()| sorted.into())
        }
        other => Ok(other.clone()),
    }
}

/// `pprint.pformat`: what does not fit between `column` and the `trailing` characters gets a line for each item.
fn pretty(value: &Val, column: usize, trailing: usize, out: &mut String) -> Outcome<()> {
    let flat = value.repr()?;
    let (brackets, entries): (_, Vec<(String, Val)>) = match value {
        _ if column + flat.chars().count() + trailing <= PRETTY_WIDTH => return append(out, &flat),
        Val::List(items) => (["[", "]"], items.iter().map(|item| (String::new(), item)).collect()),
        Val::Dict(dict) => {
            let entries = dict.pairs()?.into_iter().map(|(key, value)| Ok((key.value().repr()? + ": ", value)));
            (["{", "}"], entries.collect::<Outcome<_>>()?)
        }
        _ => return append(out, &flat),
    };
    out.push_str(brackets[0]);
    for (index, (label, item)) in entries.iter().enumerate() {
        if index > 0 {
            append(out, &format!(",\n{}", " ".repeat(column + 1)))?;
        }
        out.push_str(label);
        pretty(
            item,
            column + 1 + label.chars().count(),
            if index + 1 == entries.len() { trailing + 1 } else { 1 },
            out,
        )?;
    }
    append(out, brackets[1])
}
