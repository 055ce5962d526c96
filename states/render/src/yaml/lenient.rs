//! What Salt's YAML reader accepts and ours, which follows version 1.2, does not. Repairs keep every line in place.

use std::borrow::Cow;

use granit_parser::{ScanError, Scanner, StrInput, TokenType};

/// One fault can hide the next, so the text may be read this many times.
pub(super) const MAX_PASSES: usize = 200;

/// In `*name: value` the colon is no part of the name. A space before it says so.
pub(super) fn end_names_at_colons(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..MAX_PASSES {
        if !text.match_indices(['&', '*']).any(|(at, _)| colon_after_name(&text, at).is_some()) {
            break;
        }
        let tokens = Scanner::new(StrInput::new(&text))
            .map_while(Result::ok)
            .filter(|token| matches!(token.token_type(), TokenType::Anchor { .. } | TokenType::Alias { .. }));
        let mut colons: Vec<usize> =
            tokens.filter_map(|token| colon_after_name(&text, token.span().start.byte_offset()?)).collect();
        colons.dedup();
        if colons.is_empty() {
            break;
        }
        let starts = [0].into_iter().chain(colons.iter().copied());
        let parts: Vec<&str> = starts
            .zip(colons.iter().copied().chain([text.len()]))
            .filter_map(|(start, end)| text.get(start..end))
            .collect();
        text = Cow::Owned(parts.join(" "));
    }
    text
}

fn colon_after_name(text: &str, at: usize) -> Option<usize> {
    let name = text.get(at..)?.strip_prefix(['&', '*'])?;
    let rest = name.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    (rest.len() < name.len() && rest.starts_with(':')).then(|| text.len() - rest.len())
}

pub(super) fn repair(text: &str, error: &ScanError) -> Option<String> {
    let (at, cause) = (error.marker().byte_offset()?, error.info());
    let (before, after) = text.split_at_checked(at)?;
    if cause.starts_with("comments must be separated") {
        return Some(format!("{before} {after}"));
    }
    if cause.starts_with("plain scalar cannot start with '-'") {
        return after.strip_prefix('-').map(|after| format!("{before}'-'{after}"));
    }
    // An alias that starts a line as a key stops the scanner before its token is seen.
    let key = text[..at + after.chars().next().map_or(0, char::len_utf8)]
        .rfind('*')
        .filter(|_| cause.starts_with("simple key"))?;
    colon_after_name(text, key).map(|colon| format!("{} {}", &text[..colon], &text[colon..]))
}
