//! Regular expressions in Python's dialect.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use brine_proto::Value;
use fancy_regex::RegexBuilder;
use parking_lot::Mutex;

use crate::limits::MAX_OUTPUT_BYTES;

const MAX_BACKTRACKS: usize = 20_000_000;
const CACHED_PATTERNS: usize = 256;

pub type Captures<'t> = fancy_regex::Captures<'t, str>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RegexError(pub String);

/// The flags of Python's `re`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags {
    pub ignore_case: bool,
    pub multiline: bool,
    pub dot_all: bool,
    pub verbose: bool,
}

impl Flags {
    /// Reads a `flags` argument: a number, a name such as `MULTILINE`, or a list of those.
    pub fn from_value(value: &Value) -> Result<Self, RegexError> {
        let mut bits = 0;
        for flag in value.one_or_many() {
            bits |= match (flag.as_int(), flag.to_string().to_uppercase().trim_start_matches("RE.")) {
                (Some(number), _) => number,
                (_, "I" | "IGNORECASE") => 2,
                (_, "M" | "MULTILINE") => 8,
                (_, "S" | "DOTALL") => 16,
                (_, "X" | "VERBOSE") => 64,
                (_, "U" | "UNICODE" | "A" | "ASCII" | "L" | "LOCALE" | "NOFLAG") => 0,
                _ => return Err(RegexError(format!("`{flag}` is not a flag of regular expressions"))),
            };
        }
        Ok(Self {
            ignore_case: bits & 2 != 0,
            multiline: bits & 8 != 0,
            dot_all: bits & 16 != 0,
            verbose: bits & 64 != 0,
        })
    }
}

/// Cheap to clone. Matching fails only when it backtracks beyond a limit.
#[derive(Clone, Debug)]
pub struct Regex(Arc<fancy_regex::Regex>);

static COMPILED: LazyLock<Mutex<HashMap<(String, Flags), Regex>>> = LazyLock::new(Mutex::default);

impl Regex {
    pub fn new(pattern: &str, flags: Flags) -> Result<Self, RegexError> {
        let key = (pattern.to_owned(), flags);
        if let Some(regex) = COMPILED.lock().get(&key) {
            return Ok(regex.clone());
        }
        let regex = RegexBuilder::new(&translate(pattern, flags))
            .case_insensitive(flags.ignore_case)
            .multi_line(flags.multiline)
            .dot_matches_new_line(flags.dot_all)
            .backtrack_limit(MAX_BACKTRACKS)
            .build()
            .map_err(|error| RegexError(format!("`{pattern}` is not a valid regular expression: {error}")))?;
        let mut compiled = COMPILED.lock();
        if compiled.len() >= CACHED_PATTERNS {
            compiled.clear();
        }
        Ok(compiled.entry(key).or_insert(Self(Arc::new(regex))).clone())
    }

    /// Whether `re.search` finds anything.
    pub fn is_match(&self, text: &str) -> Result<bool, RegexError> {
        self.0.is_match(text).map_err(|error| gave_up(&error))
    }

    /// `re.search`
    pub fn search<'t>(&self, text: &'t str) -> Result<Option<Captures<'t>>, RegexError> {
        self.0.captures(text).map_err(|error| gave_up(&error))
    }

    /// `re.match`
    pub fn match_start<'t>(&self, text: &'t str) -> Result<Option<Captures<'t>>, RegexError> {
        Ok(self.search(text)?.filter(|captures| whole(captures).start == 0))
    }

    /// `re.finditer`. Unlike in Rust, an empty match may follow directly on another match.
    pub fn find_all<'t>(&self, text: &'t str) -> impl Iterator<Item = Result<Captures<'t>, RegexError>> {
        let mut position = Some(0);
        std::iter::from_fn(move || {
            let found =
                self.0.captures_from_pos(text, position.take()?).map_err(|error| gave_up(&error)).transpose()?;
            position = found.as_ref().ok().map(whole).and_then(|range| {
                if range.is_empty() {
                    text[range.end..].chars().next().map(|c| range.end + c.len_utf8())
                } else {
                    Some(range.end)
                }
            });
            Some(found)
        })
    }

    /// `re.subn`: the new text and the number of replacements. A `count` of 0 replaces every match.
    pub fn replace(&self, text: &str, replacement: &Replacement, count: usize) -> Result<(String, usize), RegexError> {
        let (mut out, mut copied, mut replaced) = (String::new(), 0, 0);
        for captures in self.find_all(text).take(if count == 0 { usize::MAX } else { count }) {
            let captures = captures?;
            let range = whole(&captures);
            out.push_str(&text[copied..range.start]);
            replacement.expand(&captures, &mut out);
            (copied, replaced) = (range.end, replaced + 1);
            if out.len() > text.len() + MAX_OUTPUT_BYTES {
                return Err(RegexError(format!("the replacements add more than {} MiB", MAX_OUTPUT_BYTES >> 20)));
            }
        }
        Ok((out + &text[copied..], replaced))
    }

    /// Reads a replacement with `\1`, `\g<name>` and escapes such as `\n`.
    pub fn replacement(&self, template: &str) -> Result<Replacement, RegexError> {
        let invalid = |why: String| RegexError(format!("the replacement `{template}` {why}"));
        let mut pieces = Vec::new();
        let mut rest = template;
        while let Some((before, escaped)) = rest.split_once('\\') {
            pieces.push(Piece::Text(before.to_owned()));
            let first = escaped.chars().next().ok_or_else(|| invalid("ends with a lone backslash".to_owned()))?;
            let group = |name: &str| {
                let index = name.parse().ok().or_else(|| self.0.capture_names().position(|known| known == Some(name)));
                let index = index.filter(|&index| index < self.0.captures_len());
                index
                    .map(Piece::Group)
                    .ok_or_else(|| invalid(format!("names the group `{name}`, which the pattern lacks")))
            };
            let (piece, length) = if let Some((character, length)) = octal_escape(escaped) {
                (Piece::Text(character.into()), length)
            } else if first.is_ascii_digit() {
                let length = escaped.bytes().take(2).take_while(u8::is_ascii_digit).count();
                (group(&escaped[..length])?, length)
            } else if let Some((name, _)) = escaped.strip_prefix("g<").and_then(|name| name.split_once('>')) {
                (group(name)?, name.len() + 3)
            } else if let Some(index) = "abfnrtv\\".find(first) {
                (Piece::Text("\u{7}\u{8}\u{c}\n\r\t\u{b}\\"[index..=index].to_owned()), 1)
            } else if first.is_ascii_alphabetic() {
                return Err(invalid(format!("has the unknown escape `\\{first}`")));
            } else {
                (Piece::Text(format!("\\{first}")), first.len_utf8())
            };
            pieces.push(piece);
            rest = &escaped[length..];
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(Replacement(pieces))
    }
}

#[derive(Clone, Debug)]
pub struct Replacement(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Group(usize),
}

impl Replacement {
    /// A replacement in which a backslash means nothing.
    pub fn literal(text: &str) -> Self {
        Self(vec![Piece::Text(text.to_owned())])
    }

    pub fn expand(&self, captures: &Captures<'_>, out: &mut String) {
        for piece in &self.0 {
            out.push_str(match piece {
                Piece::Text(text) => text,
                Piece::Group(index) => captures.get(*index).map_or("", |group| group.as_str()),
            });
        }
    }
}

/// `re.escape`
pub fn escape(text: &str) -> String {
    let is_special = |c: char| "()[]{}?*+-|^$\\.&~# \t\n\r\u{b}\u{c}".contains(c);
    text.chars().flat_map(|c| is_special(c).then_some('\\').into_iter().chain([c])).collect()
}

fn whole(captures: &Captures<'_>) -> std::ops::Range<usize> {
    captures.get(0).map_or(0..0, |found| found.range())
}

fn gave_up(error: &fancy_regex::Error) -> RegexError {
    RegexError(format!("the regular expression is too costly for this text: {error}"))
}

/// `0`, `012` or `177` at the start of `text`: the character and the number of digits.
fn octal_escape(text: &str) -> Option<(char, usize)> {
    let length = text.bytes().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
    let code = u32::from_str_radix(&text[..length], 8).ok().filter(|_| length == 3 || text.starts_with('0'))?;
    Some((char::from_u32(code)?, length))
}

/// Rewrites what the two dialects read differently.
fn translate(pattern: &str, mut flags: Flags) -> String {
    let mut out = String::new();
    let mut rest = pattern;
    // Where the members of the open character class start in `out`.
    let mut class_start = None;
    let literal = |out: &mut String, character: char| {
        let _ = write!(out, "\\x{{{:x}}}", u32::from(character));
    };
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        match (character, class_start) {
            ('\\', _) => {
                let (escaped, length) = octal_escape(rest).map_or_else(
                    || (rest.chars().next(), rest.chars().next().map_or(0, char::len_utf8)),
                    |(character, length)| (Some(character), length),
                );
                match escaped {
                    Some(c) if length > 1 || !c.is_ascii_alphanumeric() => literal(&mut out, c),
                    Some('b') if class_start.is_some() => literal(&mut out, '\u{8}'),
                    Some('Z') => out.push_str("\\z"),
                    other => out.extend(['\\'].into_iter().chain(other)),
                }
                rest = &rest[length..];
            }
            ('[', None) => {
                out.push_str(if rest.starts_with('^') { "[^" } else { "[" });
                rest = rest.strip_prefix('^').unwrap_or(rest);
                class_start = Some(out.len());
            }
            (']', Some(start)) if out.len() > start => {
                out.push(']');
                class_start = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => literal(&mut out, character),
            ('-', Some(start)) if out.len() == start || out.ends_with('-') || ends_with_class_escape(&out) => {
                literal(&mut out, '-');
            }
            ('$', None) if !flags.multiline => out.push_str("(?=\\n?\\z)"),
            ('{', None) => match rest.split_once('}').filter(|(bounds, _)| is_repetition(bounds)) {
                Some((bounds, after)) => {
                    let _ = write!(out, "{{{}{bounds}}}", if bounds.starts_with(',') { "0" } else { "" });
                    rest = after;
                }
                None => literal(&mut out, '{'),
            },
            ('(', None) if let Some((letters, after)) = inline_flags(rest) => {
                flags.multiline |= letters.contains('m');
                flags.verbose |= letters.contains('x');
                let kept = letters.replace(['a', 'u', 'L', 'x'], "");
                if !kept.is_empty() {
                    let _ = write!(out, "(?{kept})");
                }
                rest = after;
            }
            ('#', None) if flags.verbose && !out.ends_with("(?") => {
                rest = rest.split_once('\n').map_or("", |(_, after)| after);
            }
            (c, None) if flags.verbose && c.is_ascii_whitespace() => {}
            (c, _) => out.push(c),
        }
    }
    out
}

fn ends_with_class_escape(text: &str) -> bool {
    ["\\w", "\\W", "\\d", "\\D", "\\s", "\\S"].iter().any(|class| text.ends_with(class))
}

fn is_repetition(bounds: &str) -> bool {
    !bounds.is_empty() && bounds.splitn(2, ',').all(|bound| bound.bytes().all(|byte| byte.is_ascii_digit()))
}

fn inline_flags(text: &str) -> Option<(&str, &str)> {
    let is_flags = |letters: &str| !letters.is_empty() && letters.chars().all(|c| "aiLmsux".contains(c));
    text.strip_prefix('?')?.split_once(')').filter(|(letters, _)| is_flags(letters))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sub(pattern: &str, replacement: &str, text: &str) -> Result<String, RegexError> {
        let regex = Regex::new(pattern, Flags::default())?;
        Ok(regex.replace(text, &regex.replacement(replacement)?, 0)?.0)
    }

    #[test]
    fn replaces_as_python_does() {
        let cases = [
            (r"(?P<k>\w+)=(\d)", r"\2$\g<k>\n", "a=1", "1$a\n"),
            ("x*", "-", "abxd", "-a-b--d-"),
            ("b$", "c", "ab\n", "ac\n"),
            (r"b\Z", "c", "ab\n", "ab\n"),
            ("(?m)^a$", "b", "a\na\n", "b\nb\n"),
            (r"\<a{\>\ ", "", "<a{> b", "b"),
            ("[][&&]", "", "a[&]", "a"),
            ("a{,2}b", "", "aaab", "a"),
            ("(?x) a [ ] b # why", "", "a b!", "!"),
            (r"(a)|(b)\2", r"[\1]", "bb", "[]"),
            (r"[\w-]+\040", r"\.", "a-b c", r"\.c"),
        ];
        for (pattern, replacement, text, expected) in cases {
            assert_eq!(sub(pattern, replacement, text).as_deref(), Ok(expected), "{pattern}");
        }
    }

    #[test]
    fn refuses_bad_patterns_and_replacements() {
        for (pattern, replacement) in [("(", ""), ("a", r"\1"), ("a", r"\q"), ("a", "\\"), ("a", r"\g<x>")] {
            assert!(sub(pattern, replacement, "a").is_err(), "{pattern} {replacement}");
        }
    }
}
