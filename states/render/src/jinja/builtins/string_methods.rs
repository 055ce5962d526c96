//! The methods of Python's `str`.

use super::{Builtin, Call, charsets};
use crate::jinja::budget;
use crate::jinja::eval::Arguments;
use crate::jinja::fault::{Fault, Outcome, bail};
use crate::jinja::value::{Alignment, Text, Val, append, format_braces, pad};
use crate::python_regex::{Flags, Regex};
use crate::text::{centre, split_lines};

pub(super) const METHODS: &[Builtin] = &[
    Builtin("lower", "", |call| Ok(call.text()?.to_lowercase().into())),
    Builtin("casefold", "", |call| {
        Ok(call.text()?.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect::<String>().into())
    }),
    Builtin("upper", "", |call| Ok(call.text()?.to_uppercase().into())),
    Builtin("capitalize", "", |call| Ok(capitalize(&call.text()?).into())),
    Builtin("title", "", |call| Ok(title(&call.text()?, |c| !c.is_alphabetic()).into())),
    Builtin("swapcase", "", |call| {
        let swap = |c: char| if c.is_uppercase() { c.to_lowercase().to_string() } else { c.to_uppercase().to_string() };
        Ok(call.text()?.chars().map(swap).collect::<String>().into())
    }),
    Builtin("strip", "chars", |call| strip(call, [true, true])),
    Builtin("lstrip", "chars", |call| strip(call, [true, false])),
    Builtin("rstrip", "chars", |call| strip(call, [false, true])),
    Builtin("removeprefix", "prefix", |call| {
        Ok(call.text()?.strip_prefix(&*call.string("prefix")?).map_or(call.value.clone(), Val::from))
    }),
    Builtin("removesuffix", "suffix", |call| {
        Ok(call.text()?.strip_suffix(&*call.string("suffix")?).map_or(call.value.clone(), Val::from))
    }),
    Builtin("split", "sep maxsplit", |call| split(call, false)),
    Builtin("rsplit", "sep maxsplit", |call| split(call, true)),
    Builtin("splitlines", "keepends", |call| pieces(split_lines(&call.text()?, call.flag("keepends", false)?))),
    Builtin("partition", "sep", |call| partition(call, false)),
    Builtin("rpartition", "sep", |call| partition(call, true)),
    Builtin("join", "iterable", |call| {
        let items = call.required("iterable")?.items()?;
        items.iter().try_for_each(|item| item.need_text().map(drop))?;
        join(&items, &call.text()?)
    }),
    Builtin("replace", "old new count", |call| {
        replace(&call.text()?, &call.string("old")?, &call.string("new")?, call.int("count", -1)?)
    }),
    Builtin("startswith", "prefix start end", |call| {
        has_affix(call, "prefix", |text, prefix| text.starts_with(prefix))
    }),
    Builtin("endswith", "suffix start end", |call| has_affix(call, "suffix", |text, suffix| text.ends_with(suffix))),
    Builtin("find", "sub start end", |call| Ok(find(call, false)?.map_or(Val::Int(-1), Val::from))),
    Builtin("rfind", "sub start end", |call| Ok(find(call, true)?.map_or(Val::Int(-1), Val::from))),
    Builtin("index", "sub start end", |call| find(call, false)?.map(Val::from).ok_or_else(not_found)),
    Builtin("rindex", "sub start end", |call| find(call, true)?.map(Val::from).ok_or_else(not_found)),
    Builtin("count", "sub start end", |call| {
        let wanted = call.string("sub")?;
        Ok(window(call)?.map_or(0, |text| text.matches(&*wanted).count()).into())
    }),
    Builtin("ljust", "width fillchar", |call| justify(call, Alignment::Left)),
    Builtin("rjust", "width fillchar", |call| justify(call, Alignment::Right)),
    Builtin("center", "width fillchar", |call| justify(call, Alignment::Centre)),
    Builtin("zfill", "width", |call| {
        let text = call.text()?;
        let alignment = if text.starts_with(['+', '-']) { Alignment::AfterSign } else { Alignment::Right };
        Ok(pad(&text, call.size("width", 0)?, '0', alignment)?.into())
    }),
    Builtin("expandtabs", "tabsize", expand_tabs),
    Builtin("format", "* **", |call| Ok(format_braces(&call.text()?, &call.rest)?.into())),
    Builtin("format_map", "mapping", |call| {
        let pairs = call.required("mapping")?.need_dict()?.pairs()?;
        let named = pairs.into_iter().filter_map(|(key, value)| Some((key.value().as_str()?.into(), value))).collect();
        Ok(format_braces(&call.text()?, &Arguments { positional: Vec::new(), named })?.into())
    }),
    Builtin("encode", "encoding errors", charsets::encode),
    Builtin("decode", "encoding errors", charsets::decode),
    Builtin("isdecimal", "", |call| consists_of_digits(call, r"\d+")),
    Builtin("isdigit", "", |call| consists_of_digits(call, r"[\d²³¹⁰⁴-⁹₀-₉①-⑨]+")),
    Builtin("isnumeric", "", |call| consists_of(call, char::is_numeric)),
    Builtin("isalpha", "", |call| consists_of(call, char::is_alphabetic)),
    Builtin("isalnum", "", |call| consists_of(call, char::is_alphanumeric)),
    Builtin("isspace", "", |call| consists_of(call, char::is_whitespace)),
    Builtin("isascii", "", |call| Ok(call.text()?.is_ascii().into())),
    Builtin("isprintable", "", |call| Ok((!call.text()?.contains(char::is_control)).into())),
    Builtin("isidentifier", "", |call| {
        Ok((!call.text()?.starts_with(char::is_numeric)
            && consists_of(call, |c| c.is_alphanumeric() || c == '_')?.is_true()?)
        .into())
    }),
    Builtin("islower", "", is_lower),
    Builtin("isupper", "", is_upper),
    Builtin("istitle", "", |call| {
        let text = call.text()?;
        Ok((text.contains(char::is_alphabetic) && title(&text, |c| !c.is_alphabetic()) == *text).into())
    }),
];

pub(super) fn is_lower(call: &mut Call<'_>) -> Outcome {
    call.text().map(|text| (text.contains(char::is_lowercase) && !text.contains(char::is_uppercase)).into())
}

pub(super) fn is_upper(call: &mut Call<'_>) -> Outcome {
    call.text().map(|text| (text.contains(char::is_uppercase) && !text.contains(char::is_lowercase)).into())
}

fn consists_of(call: &Call<'_>, test: fn(char) -> bool) -> Outcome {
    call.text().map(|text| (!text.is_empty() && text.chars().all(test)).into())
}

fn consists_of_digits(call: &Call<'_>, digits: &str) -> Outcome {
    let text = call.text()?;
    if text.is_ascii() {
        return consists_of(call, |c| c.is_ascii_digit());
    }
    Ok(Regex::new(&format!(r"\A{digits}\Z"), Flags::default())?.is_match(&text)?.into())
}

pub(super) fn capitalize(text: &str) -> String {
    title(text, |_| false)
}

/// In title case, a letter whose capital is two letters keeps the second one small: `ß` gives `Ss`.
fn title(text: &str, is_separator: fn(char) -> bool) -> String {
    with_initials(text, is_separator, |letter| {
        let mut capital = letter.to_uppercase();
        capital.next().into_iter().chain(capital.flat_map(char::to_lowercase)).collect()
    })
}

/// In lower case, except for what starts the text or follows a separator.
pub(super) fn with_initials(text: &str, is_separator: fn(char) -> bool, initial: fn(char) -> String) -> String {
    let mut out = String::new();
    let mut starts_word = true;
    for character in text.chars() {
        if starts_word {
            out += &initial(character);
        } else {
            out.extend(character.to_lowercase());
        }
        starts_word = is_separator(character);
    }
    out
}

pub(super) fn strip(call: &Call<'_>, [start, end]: [bool; 2]) -> Outcome {
    let characters = call.optional("chars").map(Val::need_text).transpose()?;
    let is_stripped = |c: char| characters.as_ref().map_or(c.is_whitespace(), |characters| characters.contains(c));
    let text = call.text()?;
    let text = if start { text.trim_start_matches(is_stripped) } else { &text };
    Ok(if end { text.trim_end_matches(is_stripped) } else { text }.into())
}

pub(super) fn join(items: &[Val], separator: &str) -> Outcome {
    let mut out = String::new();
    for (index, item) in items.iter().enumerate() {
        append(&mut out, if index == 0 { "" } else { separator })?;
        item.write(&mut out)?;
    }
    Ok(out.into())
}

/// A negative `count` replaces all.
pub(super) fn replace(text: &str, old: &str, new: &str, count: i64) -> Outcome {
    let count = text.matches(old).take(usize::try_from(count).unwrap_or(usize::MAX)).count();
    budget::spend(count / 16)?;
    budget::reserve(count.saturating_mul(new.len()).saturating_mul(2))?;
    Ok(text.replacen(old, new, count).into())
}

fn pieces<'a>(pieces: impl IntoIterator<Item = &'a str>) -> Outcome {
    pieces.into_iter().map(|piece| budget::spend(1).map(|()| piece)).collect()
}

fn split(call: &Call<'_>, from_end: bool) -> Outcome {
    let text = call.text()?;
    let limit = usize::try_from(call.int("maxsplit", -1)?).map_or(usize::MAX, |splits| splits + 1);
    let parts = match call.optional("sep").map(Val::need_text).transpose()?.as_deref() {
        Some("") => bail!("the separator is empty"),
        Some(separator) if from_end => pieces(text.rsplitn(limit, separator))?,
        Some(separator) => pieces(text.splitn(limit, separator))?,
        None => pieces(words(&text, limit, from_end))?,
    };
    if from_end { parts.slice([None, None, Some(-1)]) } else { Ok(parts) }
}

fn words(mut rest: &str, limit: usize, from_end: bool) -> impl Iterator<Item = &str> {
    (1..=limit).map_while(move |count| {
        let text = if from_end { rest.trim_end() } else { rest.trim_start() };
        let cut = if from_end {
            text.rsplit_once(char::is_whitespace).map(|(a, b)| (b, a))
        } else {
            text.split_once(char::is_whitespace)
        };
        let word;
        (word, rest) = cut.filter(|_| count < limit).unwrap_or((text, ""));
        (!word.is_empty()).then_some(word)
    })
}

fn partition(call: &Call<'_>, from_end: bool) -> Outcome {
    let (text, separator) = (call.text()?, call.string("sep")?);
    if separator.is_empty() {
        bail!("the separator is empty");
    }
    let parts = match if from_end { text.rsplit_once(&*separator) } else { text.split_once(&*separator) } {
        Some((before, after)) => [before, &separator, after],
        None if from_end => ["", "", &text],
        None => [&text, "", ""],
    };
    Ok(Val::tuple(parts.map(Val::from).into()))
}

/// The part of the text between the arguments `start` and `end`; `None` if it would start after its end.
fn window(call: &Call<'_>) -> Outcome<Option<Text>> {
    if call.optional("start").or(call.optional("end")).is_none() {
        return call.text().map(Some);
    }
    let length = call.value.len()? as i64;
    let position = |name, default| call.int(name, default).map(|at| if at < 0 { (at + length).max(0) } else { at });
    let (start, end) = (position("start", 0)?, position("end", length)?.min(length));
    (start <= end).then(|| call.value.slice([Some(start), Some(end), None])?.to_text()).transpose()
}

fn has_affix(call: &Call<'_>, name: &str, test: fn(&str, &str) -> bool) -> Outcome {
    let (text, wanted) = (window(call)?, call.required(name)?);
    let choices = wanted.as_sequence().map_or_else(|| vec![wanted.clone()], |choices| choices.to_vec());
    let choices = choices.iter().map(Val::need_text).collect::<Outcome<Vec<_>>>()?;
    Ok(text.is_some_and(|text| choices.iter().any(|choice| test(&text, choice))).into())
}

fn find(call: &Call<'_>, from_end: bool) -> Outcome<Option<usize>> {
    let (Some(text), wanted) = (window(call)?, call.string("sub")?) else { return Ok(None) };
    let skipped = call.value.slice([None, Some(call.int("start", 0)?), None])?.len()?;
    let found = if from_end { text.rfind(&*wanted) } else { text.find(&*wanted) };
    Ok(found.map(|offset| skipped + text[..offset].chars().count()))
}

fn not_found() -> Fault {
    Fault::new("the substring was not found")
}

pub(super) fn justify(call: &Call<'_>, alignment: Alignment) -> Outcome {
    let (text, width) = (call.text()?, call.size("width", 80)?);
    let Ok(fill) = call.string_or("fillchar", " ")?.parse() else { bail!("`fillchar` must be one character") };
    budget::reserve(width.saturating_mul(8))?;
    Ok(if alignment == Alignment::Centre { centre(&text, width, fill) } else { pad(&text, width, fill, alignment)? }
        .into())
}

fn expand_tabs(call: &mut Call<'_>) -> Outcome {
    let size = call.size("tabsize", 8)?.min(1 << 16);
    let (mut out, mut column) = (String::new(), 0);
    for character in call.text()?.chars() {
        if character == '\t' {
            append(&mut out, &" ".repeat(size - column % size.max(1)))?;
        } else {
            out.push(character);
        }
        column = if "\t\n\r".contains(character) { 0 } else { column + 1 };
    }
    Ok(out.into())
}
