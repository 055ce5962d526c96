//! Shell-style patterns over minion ids and function names, in each database's own syntax.

use brine_proto::glob::{self, Piece};

pub(super) fn for_sqlite(glob: &str) -> String {
    let piece = |piece| match piece {
        Piece::Star => "*".to_owned(),
        Piece::Any => "?".to_owned(),
        Piece::Literal('[') => "[[]".to_owned(),
        Piece::Literal(character) => character.to_string(),
        Piece::Class { negated, ranges } => class(negated, &ranges, String::from),
    };
    glob::pieces(glob).map(piece).collect()
}

pub(super) fn for_postgres(glob: &str) -> String {
    let escaped =
        |character: char| if character.is_ascii_punctuation() { format!("\\{character}") } else { character.into() };
    let piece = |piece| match piece {
        Piece::Star => ".*".to_owned(),
        Piece::Any => ".".to_owned(),
        Piece::Literal(character) => escaped(character),
        Piece::Class { negated, ranges } => class(negated, &ranges, escaped),
    };
    format!("^{}$", glob::pieces(glob).map(piece).collect::<String>())
}

/// SQLite has no escapes. No name has a control character or a `]`, so one pads the class and the other is avoided.
fn class(negated: bool, ranges: &[(char, char)], write: impl Fn(char) -> String) -> String {
    let mut class = format!("[{}\u{1}-\u{1}", if negated { "^" } else { "" });
    for &(low, high) in ranges {
        let (low, high) = (if low == ']' { '^' } else { low }, if high == ']' { '\\' } else { high });
        class.extend((low <= high).then(|| format!("{}-{}", write(low), write(high))));
    }
    class + "]"
}
