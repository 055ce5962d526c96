//! Small helpers for messages, which may quote what a minion or a user sent.

use std::borrow::Cow;

/// Whether a terminal would obey the character, or reorder the text around it.
pub fn is_unsafe(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control characters, so that a minion's output cannot drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\r' => safe.push_str("\\r"),
            c if is_unsafe(c) && c.is_ascii() => safe.extend((c as u8).escape_ascii().map(char::from)),
            c if is_unsafe(c) => safe.extend(c.escape_unicode()),
            c => safe.push(c),
        }
    }
    safe.into()
}

/// Makes the text printable, joins its lines, and cuts it to `width` characters.
pub fn one_line(text: &str, width: usize) -> String {
    let joined = printable(&text.split_whitespace().take(width).collect::<Vec<_>>().join(" ")).into_owned();
    if joined.chars().count() <= width {
        return joined;
    }
    joined.chars().take(width.saturating_sub(3)).chain("...".chars()).collect()
}

/// "1 state", "2 states"
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[impl std::fmt::Display], most: usize) -> String {
    let named: Vec<String> = names.iter().take(most).map(ToString::to_string).collect();
    let others = if names.len() > most { format!(" and {} more", names.len() - most) } else { String::new() };
    named.join(", ") + &others
}

/// Formats microseconds since the Unix epoch as RFC 3339.
pub fn utc_time(micros: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_microsecond(micros).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\r\u{9b}\u{202e}é\n"), "a\\x1b[2J\\r\\u{9b}\\u{202e}é\n");
        assert_eq!(one_line("one\n  two three", 10), "one two...");
    }
}
