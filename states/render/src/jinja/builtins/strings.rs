//! Jinja's filters on text.

use std::fmt::Write;

use super::string_methods::{capitalize, justify, replace, strip, with_initials};
use super::{Builtin, Call};
use crate::jinja::budget;
use crate::jinja::fault::Outcome;
use crate::jinja::value::{Alignment, Val, append, format_percent};
use crate::python_regex::{Flags, Regex, Replacement};
use crate::text::{split_lines, wrap};

pub(super) const FILTERS: &[Builtin] = &[
    Builtin("default d", "default_value boolean", |call| {
        let is_missing = call.value.is_undefined() || (call.flag("boolean", false)? && !call.value.is_true()?);
        Ok(if is_missing { call.or("default_value", "") } else { call.value.clone() })
    }),
    Builtin("string safe", "", |call| call.text().map(Val::Str)),
    Builtin("lower", "", |call| Ok(call.text()?.to_lowercase().into())),
    Builtin("upper", "", |call| Ok(call.text()?.to_uppercase().into())),
    Builtin("capitalize", "", |call| Ok(capitalize(&call.text()?).into())),
    Builtin("title", "", |call| {
        let is_separator = |c: char| c.is_whitespace() || "-({[<".contains(c);
        Ok(with_initials(&call.text()?, is_separator, |letter| letter.to_uppercase().collect()).into())
    }),
    Builtin("trim", "chars", |call| strip(call, [true, true])),
    Builtin("center", "width", |call| justify(call, Alignment::Centre)),
    Builtin("replace", "old new count", |call| {
        replace(
            &call.text()?,
            &call.required("old")?.to_text()?,
            &call.required("new")?.to_text()?,
            call.int("count", -1)?,
        )
    }),
    Builtin("format", "* **", |call| {
        let values =
            if call.rest.named.is_empty() { Val::tuple(call.rest.positional.clone()) } else { call.rest.named_dict() };
        Ok(format_percent(&call.text()?, &values)?.into())
    }),
    Builtin("indent", "width first blank indentfirst", indent),
    Builtin("truncate", "length killwords end leeway", truncate),
    Builtin("wordwrap", "width break_long_words wrapstring break_on_hyphens", word_wrap),
    Builtin("wordcount", "", |call| {
        Ok(call
            .text()?
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .count()
            .into())
    }),
    Builtin("escape e forceescape", "", |call| Ok(escape_html(&call.text()?).into())),
    Builtin("striptags", "", |call| {
        let tags = Regex::new("(?s)<!--.*?-->|<.*?>", Flags::default())?;
        let (bare, _) = tags.replace(&call.text()?, &Replacement::literal(""), 0)?;
        let words = bare.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(HTML_ESCAPES.iter().rev().fold(words, |text, (character, entity)| text.replace(entity, character)).into())
    }),
    Builtin("xmlattr", "autospace", |call| {
        let mut out = String::new();
        for (name, value) in
            call.value.need_dict()?.pairs()?.iter().filter(|(_, value)| !value.is_none() && !value.is_undefined())
        {
            append(
                &mut out,
                &format!(" {}=\"{}\"", escape_html(&name.value().need_text()?), escape_html(&value.to_text()?)),
            )?;
        }
        Ok(if call.flag("autospace", true)? { &out } else { out.trim_start() }.into())
    }),
    Builtin("urlencode", "", url_encode),
];

const HTML_ESCAPES: [(&str, &str); 5] = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&#34;"), ("'", "&#39;")];

fn escape_html(text: &str) -> String {
    HTML_ESCAPES.iter().fold(text.to_owned(), |text, (character, entity)| text.replace(character, entity))
}

fn indent(call: &mut Call<'_>) -> Outcome {
    let margin = if let Some(margin) = call.given("width").and_then(Val::as_str) {
        margin.to_owned()
    } else {
        let width = call.size("width", 4)?;
        budget::reserve(width).map(|()| " ".repeat(width))?
    };
    let (first, blank) = (call.flag("first", false)? || call.flag("indentfirst", false)?, call.flag("blank", false)?);
    let mut out = String::new();
    for (index, line) in split_lines(&format!("{}\n", &*call.text()?), false).into_iter().enumerate() {
        let is_indented = if index == 0 { first } else { blank || !line.is_empty() };
        out.push_str(if index == 0 { "" } else { "\n" });
        append(&mut out, if is_indented { &margin } else { "" })?;
        out.push_str(line);
    }
    Ok(out.into())
}

fn truncate(call: &mut Call<'_>) -> Outcome {
    let (text, end) = (call.text()?, call.string_or("end", "...")?);
    let length = call.size_from(end.chars().count(), "length", 255)?;
    if text.chars().count() <= length.saturating_add(call.size("leeway", 5)?) {
        return Ok(Val::Str(text));
    }
    let kept: String = text.chars().take(length.saturating_sub(end.chars().count())).collect();
    let whole_words = kept.rsplit_once(' ').map_or(&*kept, |(before, _)| before);
    Ok([if call.flag("killwords", false)? { &kept } else { whole_words }, &end].concat().into())
}

fn word_wrap(call: &mut Call<'_>) -> Outcome {
    let (width, separator) = (call.size_from(1, "width", 79)?, call.string_or("wrapstring", "\n")?);
    let (break_words, break_hyphens) = (call.flag("break_long_words", true)?, call.flag("break_on_hyphens", true)?);
    let text = call.text()?;
    budget::spend(text.len() / 8)?;
    let mut lines = Vec::new();
    for paragraph in split_lines(&text, false) {
        let wrapped = wrap(paragraph, width, break_words, break_hyphens);
        lines.extend(wrapped.is_empty().then(|| Val::from("")));
        lines.extend(wrapped.into_iter().map(Val::from));
    }
    super::string_methods::join(&lines, &separator)
}

fn url_encode(call: &mut Call<'_>) -> Outcome {
    let quote = |value: &Val, in_query: bool| -> Outcome<String> {
        let mut out = String::new();
        for byte in value.to_bytes()? {
            let _ = match byte {
                b' ' if in_query => out.write_char('+'),
                b'/' if !in_query => out.write_char('/'),
                _ if byte.is_ascii_alphanumeric() || b"_.-~".contains(&byte) => out.write_char(byte.into()),
                _ => write!(out, "%{byte:02X}"),
            };
        }
        Ok(out)
    };
    let pairs = match &call.value {
        Val::Dict(_) => super::collection_methods::items(&call.value)?.items()?,
        Val::List(pairs) | Val::Tuple(pairs) => pairs.to_vec(),
        other => return quote(other, false).map(Val::from),
    };
    let field = |pair: &Val| {
        Ok(pair.items()?.iter().map(|part| quote(part, true)).collect::<Outcome<Vec<_>>>()?.join("=").into())
    };
    super::string_methods::join(&pairs.iter().map(field).collect::<Outcome<Vec<_>>>()?, "&")
}
