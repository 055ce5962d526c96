//! Text that is safe for a terminal.

use std::borrow::Cow;
use std::fmt::Display;

pub(crate) fn is_unsafe(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shows control characters instead of letting a minion's output drive the terminal.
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

/// Printable, on one line, and at most `width` characters long.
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

/// For people: `2026-01-31 14:05:09`.
pub fn local_time(micros: i64) -> String {
    let time = jiff::Timestamp::from_microsecond(micros).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// For programs: RFC 3339.
pub fn utc_time(micros: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_microsecond(micros).unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Color {
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

/// Colours text, or does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paint(pub bool);

impl Paint {
    pub fn apply(self, color: Color, text: impl Display) -> String {
        if self.0 { format!("\x1b[{}m{text}\x1b[0m", color as u8) } else { text.to_string() }
    }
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
