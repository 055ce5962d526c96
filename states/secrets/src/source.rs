//! Errors that quote source. A pillar that does not render cannot say which of its values are secret, so its errors
//! show the keys and the template's code, and no value.

use std::fmt::Write;

use brine_proto::Diagnostic;
use brine_proto::job::HIDDEN;
use memchr::memmem;

use crate::shapes::{is_word, looks_random};
use crate::text::Style;
use crate::{Secrets, places};

/// Between a quoted line's number and its text.
const GUTTER: &str = " | ";

/// A template's tag without its strings and numbers.
fn code_only(tag: &str) -> String {
    let (mut shown, mut letters) = (String::new(), tag.chars().peekable());
    while let Some(letter) = letters.next() {
        if letter == '\'' || letter == '"' {
            while let Some(inner) = letters.next().filter(|&inner| inner != letter) {
                letters.next_if(|_| inner == '\\');
            }
            let _ = write!(shown, "{letter}{HIDDEN}{letter}");
        } else if letter.is_ascii_digit() && !shown.ends_with(|last: char| last.is_alphanumeric() || last == '_') {
            while letters.next_if(char::is_ascii_alphanumeric).is_some() {}
            shown += HIDDEN;
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// Whether it is one tag and nothing else, with its quotes in pairs.
fn is_tag(text: &str) -> bool {
    let inside =
        [("{{ ", "}}"), ("{%", "%}")].iter().find_map(|(open, close)| text.strip_prefix(open)?.strip_suffix(close));
    inside.is_some_and(|inside| {
        !inside.contains("}}")
            && !inside.contains("%}")
            && ['\'', '"'].iter().all(|&quote| inside.matches(quote).count() % 2 == 0)
    })
}

/// Splits a line of YAML before its value.
fn split_value(line: &str) -> (&str, &str) {
    let content = line.trim_start_matches([' ', '\t']);
    let content = content.strip_prefix("- ").unwrap_or(content);
    let is_key = |key: &str| {
        key.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter)) && !looks_random(key.as_bytes())
    };
    let value = match content.split_once(':') {
        Some((key, value)) if is_key(key) && (value.is_empty() || value.starts_with(' ')) => value.trim_start(),
        _ => content,
    };
    (&line[..line.len() - value.len()], value.trim_end())
}

/// Hides the values in the quoted lines of `text`, and adds them to `hidden`.
fn without_values(text: &str, hidden: &mut String) -> String {
    let hide = |line: &str| {
        let is_numbered = |(number, _): &(&str, &str)| number.ends_with(|last: char| last.is_ascii_digit());
        let Some((number, source)) = line.split_once(GUTTER).filter(is_numbered) else { return line.to_owned() };
        let (lead, value) = split_value(source);
        let shown = match value {
            "" | "|" | ">" | "|-" | ">-" => value.to_owned(),
            tag if is_tag(tag) => code_only(tag),
            _ => HIDDEN.to_owned(),
        };
        if shown != value && !is_tag(value) {
            let _ = writeln!(hidden, "{value}");
        }
        format!("{number}{GUTTER}{lead}{shown}")
    };
    text.split('\n').map(hide).collect::<Vec<_>>().join("\n")
}

/// Hides each part of `message` in backquotes that `is_piece` picks.
fn without_quoted(message: &str, is_piece: impl Fn(&str) -> bool) -> String {
    let parts = message.split('`').enumerate();
    let parts = parts.map(|(at, part)| if at % 2 == 1 && part.len() > 2 && is_piece(part) { HIDDEN } else { part });
    parts.collect::<Vec<_>>().join("`")
}

impl Secrets {
    /// Adds what pillar source seems to assign to secret keys.
    pub fn add_from_source(&self, source: &str) {
        for place in places::all(source.as_bytes(), Style::File, &self.keys()) {
            let value = &source.as_bytes()[place];
            // A template's tag is not the secret, and is likely what the error is about.
            if !value.starts_with(b"{{") && !value.starts_with(b"{%") {
                self.add_found(value);
            }
        }
    }

    pub fn redact_diagnostic(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        // A secret that holds `{{` is read as a template, and the error then names a part of it.
        let message = self.redact(&diagnostic.message);
        let known = self.0.lock();
        let is_piece = |part: &str| {
            let finder = memmem::Finder::new(part);
            known.values.keys().any(|secret| finder.find(secret).is_some())
        };
        diagnostic.message = without_quoted(&message, is_piece);
        drop(known);
        for text in [&mut diagnostic.snippet, &mut diagnostic.hint].into_iter().flatten() {
            *text = self.redact(text).into();
        }
        diagnostic
    }

    /// The same for an error in a pillar file.
    pub fn redact_pillar_diagnostic(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        let mut hidden = String::new();
        diagnostic.snippet = diagnostic.snippet.map(|snippet| without_values(&snippet, &mut hidden).into());
        // One error may be wrapped in another.
        let message = without_values(&diagnostic.message, &mut hidden);
        // A plain word or a path is more likely the name of what is missing.
        let is_name = |part: &str| part.split(['.', '/', '_']).all(|word| is_word(word.as_bytes()));
        let is_value = |part: &str| !is_name(part) && hidden.contains(part);
        // A missing key may have been computed from a secret, and a broken tag may be a part of one.
        let hide_word = |word: &str| {
            let key = word.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
            let is_secret = key.map_or_else(|| word.len() > 3 && is_value(word), |key| !is_name(key));
            if is_secret { HIDDEN.to_owned() } else { word.to_owned() }
        };
        let (first, rest) = message.split_at(message.find('\n').unwrap_or(message.len()));
        let first = first.split(' ').map(hide_word).collect::<Vec<_>>().join(" ");
        diagnostic.message = without_quoted(&(first + rest), is_value);
        diagnostic.hint = diagnostic.hint.map(|hint| without_quoted(&hint, is_value).into());
        self.redact_diagnostic(diagnostic)
    }
}
