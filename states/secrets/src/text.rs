//! The kinds of text in which secrets are looked for, and how their lines are read.

use std::ops::Range;

/// What kind of text it is, which decides what counts as an assignment and where its value ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Style {
    /// What a function returned. Programs read it, so only what is surely a secret is hidden.
    Returned,
    /// Names, commands and messages.
    Prose,
    /// A state's changes, such as the output of its command.
    Changes,
    /// The content of a file.
    File,
    /// The same, with a margin before the lines of its hunks.
    Diff,
}

pub(crate) fn margin(line: &[u8], style: Style) -> usize {
    usize::from(style == Style::Diff && matches!(line, [b'+' | b'-' | b' ', ..]))
}

/// Each line, without its line end and a diff's margin.
pub(crate) fn lines(text: &[u8], style: Style) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    text.split(|&byte| byte == b'\n').map(move |line| {
        let (start, end) = (next, next + line.len() - usize::from(line.ends_with(b"\r")));
        next += line.len() + 1;
        (start + margin(line, style)).min(end)..end
    })
}

/// The first position from `start` on whose byte does not pass, or the end.
pub(crate) fn skip(text: &[u8], start: usize, passes: impl Fn(u8) -> bool) -> usize {
    text.iter().skip(start).position(|&byte| !passes(byte)).map_or(text.len(), |length| start + length)
}

pub(crate) const LONGEST_KEY_BYTES: usize = 100;
