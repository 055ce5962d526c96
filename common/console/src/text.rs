//! Times and colours for a terminal.

use std::fmt::Display;

/// For people: `2026-01-31 14:05:09`.
pub fn local_time(micros: i64) -> String {
    let time = jiff::Timestamp::from_microsecond(micros).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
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
