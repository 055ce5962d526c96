//! Rendering and serialising from within a template.

use brine_api::function::{Function, computes, reads};
use brine_api::{Call, Context, Error, Result, fail, templating};
use brine_proto::Value;
use brine_render::text::{centre, wrap};
use brine_render::{Origin, json, yaml};

use super::lookup::integer;
use super::tree;

const BANNER_TITLE: &str = "THIS FILE IS MANAGED BY SALT - DO NOT EDIT";
/// Salt's wording, which a managed file must keep or it would change on the first run.
const BANNER_TEXT: &str = "The contents of this file are managed by Salt. Any changes to this file may be overwritten automatically and without warning.";

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "slsutil.renderer",
        "path=None, string=None, default_renderer='jinja|yaml', **kwargs",
        "Runs a file or text through a renderer pipeline.",
        render,
    ),
    computes(
        "slsutil.serialize",
        "serializer, obj, **options",
        "Data as `yaml`, `json`, `toml` or `python` text.",
        serialize,
    ),
    computes(
        "slsutil.deserialize",
        "serializer, stream_or_string, **options",
        "The data in `yaml`, `json` or `toml` text.",
        |_, call| {
            let text = call.text("stream_or_string")?;
            match call.text("serializer")?.as_str() {
                "yaml" => yaml::load(&text).map_err(|error| Error::new(error.message)),
                "json" => json::load(&text).map_err(|error| Error::new(error.message)),
                "toml" => {
                    toml::from_str(&text).map_err(|error| Error::new(format!("invalid TOML: {}", error.message())))
                }
                other => fail!("the serializer `{other}` is not supported"),
            }
        },
    ),
    computes(
        "slsutil.boolstr",
        "value, true='true', false='false'",
        "One of two words, by the truth of a value.",
        |_, call| {
            let word = call.value("value").is_truthy().to_string();
            Ok(call.given(&word).cloned().unwrap_or(word.into()))
        },
    ),
    computes(
        "slsutil.banner",
        "width=72, commentchar='#', borderchar='#', blockstart=None, blockend=None, title=None, text=None, newline=False",
        "A comment block that warns against editing a managed file.",
        banner,
    ),
];

fn render(context: &Context, call: &Call) -> Result<Value> {
    let saltenv = call.optional_text("saltenv")?.unwrap_or_else(|| context.saltenv.clone());
    let (path, source) = match (call.optional_text("path")?, call.optional_text("string")?) {
        (Some(path), None) => (path.trim_start_matches("salt://").to_owned(), tree::read(context, &path, &saltenv)?),
        (None, Some(text)) => ("slsutil.renderer".to_owned(), Some(text.into_bytes())),
        _ => fail!("`slsutil.renderer` needs either `path` or `string`"),
    };
    let Some(source) = source else { fail!("there is no file {path} to render") };
    let mut variables = call.named.clone();
    variables.entries_mut().retain(|name, _| !matches!(name.as_str(), Some("path" | "string" | "default_renderer")));
    variables.extend(call.value("context").as_map().cloned().unwrap_or_default());
    let mut render = templating::render_context(context)?;
    render.default_pipeline = call.optional_text("default_renderer")?.unwrap_or_else(|| "jinja|yaml".to_owned());
    match render.render_data(&source, Origin { saltenv: &saltenv, path: &path, sls: "" }, &variables) {
        Ok(document) if document.value.is_null() => Ok(brine_proto::Map::new().into()),
        Ok(document) => Ok(document.value),
        Err(mut errors) => Err(errors.swap_remove(0).into()),
    }
}

fn serialize(_: &Context, call: &Call) -> Result<Value> {
    let data = call.value("obj");
    let size = |name: &str| call.get(name).and_then(Value::as_int).and_then(|size| usize::try_from(size).ok());
    Ok(Value::Str(match call.text("serializer")?.as_str() {
        "yaml" => {
            let options = yaml::DumpOptions {
                style: yaml::Style::from_flow_style(call.value("default_flow_style")),
                sort_keys: call.flag("sort_keys", true),
                indent: size("indent").unwrap_or(2),
                width: size("width").unwrap_or(80),
                allow_unicode: call.flag("allow_unicode", false),
                explicit_start: call.flag("explicit_start", false),
                explicit_end: false,
            };
            yaml::dump(data, &options).trim_end_matches('\n').to_owned()
        }
        "json" => {
            let (sort_keys, ensure_ascii) = (call.flag("sort_keys", false), call.flag("ensure_ascii", false));
            json::dump(data, &json::DumpOptions { indent: size("indent"), sort_keys, ensure_ascii, separators: None })
        }
        "toml" | "tomlmod" => {
            toml::to_string(data).map_err(|error| Error::new(format!("cannot write the data as TOML: {error}")))?
        }
        "python" => data.to_string(),
        other => fail!("the serializer `{other}` is not supported"),
    }))
}

fn banner(_: &Context, call: &Call) -> Result<Value> {
    let text = |name: &str, default: &str| call.get(name).map_or_else(|| default.to_owned(), Value::to_string);
    let (width, comment) = (integer(call, "width", 72)?.clamp(0, 10_000) as usize, text("commentchar", "#"));
    let (left, right) = (comment.trim_end(), comment.trim());
    let Some(inner) = width.checked_sub(left.chars().count() + right.chars().count() + 2).filter(|&inner| inner > 0)
    else {
        fail!("a width of {width} leaves no room for the banner's text");
    };
    let border =
        format!("{comment}{}{right}", text("borderchar", "#").chars().take(1).collect::<String>().repeat(inner + 2));
    let spacer = format!("{comment}{}{comment}", " ".repeat(width.saturating_sub(2 * comment.chars().count())));
    let wrapped = |name, default| wrap(&text(name, default).replace('\n', " "), inner, true, true).into_iter();
    let mut lines = Vec::from_iter(call.optional_text("blockstart")?);
    lines.extend([border.clone(), spacer.clone()]);
    lines.extend(wrapped("title", BANNER_TITLE).map(|line| format!("{left} {} {right}", centre(&line, inner, ' '))));
    lines.push(spacer);
    lines.extend(wrapped("text", BANNER_TEXT).map(|line| format!("{left} {line:inner$} {right}")));
    lines.push(border);
    lines.extend(call.optional_text("blockend")?);
    Ok((lines.join("\n") + if call.flag("newline", false) { "\n" } else { "" }).into())
}
