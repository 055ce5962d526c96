//! The part of a shell-style pattern that both databases write alike.

/// Writes a character class. SQLite has no escapes in one. No id or function has a control character or a `]`, so
/// a control character keeps the class from being empty, and ranges are narrowed to leave `]` out.
pub(crate) fn class(negated: bool, ranges: &[(char, char)], write: impl Fn(char) -> String) -> String {
    let mut class = format!("[{}\u{1}-\u{1}", if negated { "^" } else { "" });
    for &(low, high) in ranges {
        let (low, high) = (if low == ']' { '^' } else { low }, if high == ']' { '\\' } else { high });
        class.extend((low <= high).then(|| format!("{}-{}", write(low), write(high))));
    }
    class + "]"
}
