//! Which quotes a scalar needs.

use super::scalar;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quotes {
    None,
    Single,
    Double,
}

pub(super) fn is_break(character: char) -> bool {
    matches!(character, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

pub(super) fn is_printable(character: char, allow_unicode: bool) -> bool {
    match character {
        '\n' | ' '..='~' => true,
        // YAML 1.1 takes the last two for line breaks and 1.2 for text, so only their escapes read alike everywhere.
        '\u{feff}' | '\u{2028}' | '\u{2029}' => false,
        _ => allow_unicode && ('\u{a0}'..='\u{fffd}').contains(&character),
    }
}

/// The lightest quotes under which `text` reads back as the same text.
pub(super) fn choose(text: &str, in_flow: bool, allow_unicode: bool) -> Quotes {
    let pairs = || text.chars().zip(text.chars().skip(1));
    if text.chars().any(|c| !is_printable(c, allow_unicode))
        || pairs().any(|(a, b)| (a == ' ' && is_break(b)) || (is_break(a) && b == ' '))
    {
        return Quotes::Double;
    }
    let starts_with_indicator = text.starts_with(|c| "#,[]{}&*!|>'\"%@` ".contains(c))
        || ["---", "...", "- ", "? "].iter().any(|indicator| text.starts_with(indicator))
        || matches!(text, "-" | "?");
    let is_plain = !starts_with_indicator
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(|c| is_break(c) || (in_flow && ",?[]{}:".contains(c)))
        && !scalar::needs_quotes(text);
    if is_plain { Quotes::None } else { Quotes::Single }
}

/// How a character is written between double quotes, if not as itself.
pub(super) fn escape(character: char, allow_unicode: bool) -> Option<String> {
    if is_printable(character, allow_unicode) && !is_break(character) && !matches!(character, '"' | '\\') {
        return None;
    }
    let named =
        "\0\u{7}\u{8}\t\n\u{b}\u{c}\r\u{1b}\"\\\u{85}\u{a0}\u{2028}\u{2029}".chars().zip("0abtnvfre\"\\N_LP".chars());
    Some(match (named.into_iter().find(|(known, _)| *known == character), u32::from(character)) {
        (Some((_, name)), _) => format!("\\{name}"),
        (None, code @ ..=0xff) => format!("\\x{code:02X}"),
        (None, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (None, code) => format!("\\U{code:08X}"),
    })
}
