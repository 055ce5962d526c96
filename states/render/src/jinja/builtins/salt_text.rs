//! Salt's filters on text and paths, and those that ask the host through an execution function.

use brine_proto::glob;

use super::string_methods::capitalize;
use super::{Builtin, Call};
use crate::jinja::budget;
use crate::jinja::fault::Outcome;
use crate::jinja::value::Val;
use crate::python_regex::{self, Captures, Flags, Regex};
use crate::text::{normalize_path, shell_quote};

pub(super) const FILTERS: &[Builtin] = &[
    Builtin("regex_search", "rgx ignorecase multiline", |call| {
        Ok(groups(regex(call)?.search(&call.value.need_text()?)?))
    }),
    Builtin("regex_match", "rgx ignorecase multiline", |call| {
        Ok(groups(regex(call)?.match_start(&call.value.need_text()?)?))
    }),
    Builtin("regex_replace", "rgx val ignorecase multiline", |call| {
        let regex = regex(call)?;
        Ok(regex.replace(&call.value.need_text()?, &regex.replacement(&call.string("val")?)?, 0)?.0.into())
    }),
    Builtin("regex_escape", "", |call| Ok(python_regex::escape(&call.text()?).into())),
    Builtin("quote", "", |call| {
        Ok(if call.value.is_true()? { shell_quote(&call.text()?) } else { shell_quote("") }.into())
    }),
    Builtin("skip", "", |_| Ok("".into())),
    Builtin("to_bool", "", |call| {
        Ok(Val::Bool(match &call.value {
            Val::Str(text) => matches!(text.to_lowercase().as_str(), "yes" | "1" | "true"),
            Val::List(_) | Val::Dict(_) => call.value.is_true()?,
            other => other.as_int().is_some_and(|number| number > 0),
        }))
    }),
    Builtin("contains_whitespace", "", |call| Ok(call.text()?.contains(char::is_whitespace).into())),
    Builtin("to_snake_case", "", |call| Ok(snake_case(&call.text()?).into())),
    Builtin("to_camelcase", "uppercamel", |call| {
        let upper = call.flag("uppercamel", false)?;
        let word = |(index, word): (usize, &str)| if index > 0 || upper { capitalize(word) } else { word.to_owned() };
        Ok(call.text()?.split('_').enumerate().map(word).collect::<String>().into())
    }),
    Builtin("path_join", "* **", |call| {
        let parts =
            [&call.value].into_iter().chain(&call.rest.positional).map(|part| Ok(normalize_path(&part.to_text()?)));
        Ok(normalize_path(&parts.collect::<Outcome<Vec<_>>>()?.join("/")).into())
    }),
    Builtin("substring_in_list", "list_to_search", |call| {
        let found = call
            .required("list_to_search")?
            .items()?
            .iter()
            .map(|item| item.contains(&call.value))
            .collect::<Outcome<Vec<_>>>()?;
        Ok(found.contains(&true).into())
    }),
    Builtin("check_whitelist_blacklist", "whitelist blacklist", |call| {
        Ok((is_listed(call, "whitelist")? != Some(false) && is_listed(call, "blacklist")? != Some(true)).into())
    }),
    Builtin("which", "", |call| call.delegate("cmd.which")),
    Builtin("file_hashsum", "* **", |call| call.delegate("file.get_hash")),
    Builtin("http_query", "* **", |call| call.delegate("http.query")),
    Builtin("get_uid", "", |call| Ok(call.delegate("user.info")?.item(&"uid".into())?.into())),
    Builtin("list_files", "", |call| call.delegate("file.find")),
    Builtin("is_empty", "", |call| {
        let exists = call.delegate("file.file_exists")?.is_true()?;
        Ok((exists && call.delegate("file.stats")?.item(&"size".into())?.and_then(|size| size.as_int()) == Some(0))
            .into())
    }),
    Builtin("is_text_file", "", |call| Ok((is_binary_file(call)? == Some(false)).into())),
    Builtin("is_bin_file", "", |call| Ok((is_binary_file(call)? == Some(true)).into())),
];

pub(super) fn regex(call: &Call<'_>) -> Outcome<Regex> {
    budget::spend(10 + call.value.as_str().map_or(0, str::len) / 32)?;
    let flags = Flags {
        ignore_case: call.flag("ignorecase", false)?,
        multiline: call.flag("multiline", false)?,
        ..Flags::default()
    };
    Ok(Regex::new(&call.string("rgx")?, flags)?)
}

/// The groups, or the whole match of a pattern that has none.
fn groups(found: Option<Captures<'_>>) -> Val {
    found.map_or(Val::None, |found| {
        Val::tuple(
            found
                .iter()
                .skip(usize::from(found.len() > 1))
                .map(|group| group.map(|group| group.as_str()).into())
                .collect(),
        )
    })
}

fn snake_case(text: &str) -> String {
    let characters: Vec<char> = text.chars().collect();
    let is_lower = |at: usize| characters.get(at).is_some_and(|c| c.is_lowercase());
    let mut out = String::new();
    for (at, character) in characters.iter().enumerate() {
        out.extend((at > 0 && character.is_uppercase() && (is_lower(at - 1) || is_lower(at + 1))).then_some('_'));
        out.extend(character.to_lowercase());
    }
    out
}

/// Whether a glob or a regular expression in the list matches the value; `None` if there is no list.
fn is_listed(call: &Call<'_>, list: &str) -> Outcome<Option<bool>> {
    let (text, patterns) = (call.text()?, call.or(list, ()).to_data()?);
    let matches = |pattern: String| {
        let as_regex = || Regex::new(&format!(r"\A(?:{pattern})\Z"), Flags::default())?.is_match(&text);
        glob::matches(&pattern, &text) || as_regex().unwrap_or(false)
    };
    Ok(patterns.is_truthy().then(|| patterns.one_or_many().iter().map(ToString::to_string).any(matches)))
}

/// `None` if there is no such file.
fn is_binary_file(call: &mut Call<'_>) -> Outcome<Option<bool>> {
    if !call.delegate("file.file_exists")?.is_true()? {
        return Ok(None);
    }
    call.rest.named.push(("binary".into(), true.into()));
    let content = call.delegate("file.read")?.to_bytes()?;
    Ok(Some(content.contains(&0) || str::from_utf8(&content).is_err()))
}
