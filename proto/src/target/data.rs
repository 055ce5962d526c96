//! `key:subkey:pattern` tests against grains or pillar.

use std::cell::Cell;

use fancy_regex::Regex;

use super::{TargetError, is_match, prefix_regex};
use crate::{Value, glob};

const MAX_PARTS: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Comparison {
    Glob,
    Regex,
    Exact,
}

/// The delimiter may also occur in the pattern, so every way to split the expression is tried.
#[derive(Debug)]
pub(super) struct DataPattern {
    parts: Vec<String>,
    /// `patterns[n]` is everything after `parts[n]`; `None` where that is no valid regular expression.
    patterns: Vec<Option<TextPattern>>,
}

#[derive(Debug)]
enum TextPattern {
    Glob(String),
    Regex(Regex),
    Exact(String),
}

impl TextPattern {
    fn new(comparison: Comparison, text: &str) -> Result<Self, TargetError> {
        Ok(match comparison {
            Comparison::Glob => Self::Glob(text.to_lowercase()),
            Comparison::Regex => Self::Regex(prefix_regex(text, true)?),
            Comparison::Exact => Self::Exact(text.to_lowercase()),
        })
    }

    fn matches(&self, value: &Value, gave_up: &Cell<bool>) -> bool {
        let text = value.to_string().to_lowercase();
        match self {
            Self::Glob(pattern) => glob::matches(pattern, &text),
            Self::Regex(regex) => is_match(regex, &text, gave_up),
            Self::Exact(wanted) => *wanted == text,
        }
    }
}

impl DataPattern {
    pub(super) fn parse(expression: &str, delimiter: &str, comparison: Comparison) -> Result<Self, TargetError> {
        let parts: Vec<String> = expression.splitn(MAX_PARTS, delimiter).map(str::to_owned).collect();
        if parts.len() < 2 {
            return Err(TargetError(format!("`{expression}` needs the form key{delimiter}value")));
        }
        let mut patterns: Vec<_> =
            (1..parts.len()).map(|from| TextPattern::new(comparison, &parts[from..].join(delimiter))).collect();
        if patterns.iter().all(Result::is_err) {
            patterns.swap_remove(0)?;
        }
        Ok(Self { parts, patterns: patterns.into_iter().map(Result::ok).collect() })
    }

    pub(super) fn matches(&self, data: &Value, gave_up: &Cell<bool>) -> bool {
        self.matches_below(data, 0, gave_up)
    }

    fn matches_below(&self, data: &Value, depth: usize, gave_up: &Cell<bool>) -> bool {
        let Some(pattern) = self.patterns.get(depth) else { return false };
        let test = |child: &Value| {
            pattern.as_ref().is_some_and(|pattern| self.accepts(pattern, child, depth, gave_up))
                || self.matches_below(child, depth + 1, gave_up)
        };
        match (self.parts[depth].as_str(), data) {
            ("*", Value::Map(map)) => map.values().any(test),
            (key, Value::List(items)) if items.iter().filter_map(|item| item.get(key)).any(test) => true,
            (key, _) => data.child(key).is_some_and(test),
        }
    }

    fn accepts(&self, pattern: &TextPattern, value: &Value, depth: usize, gave_up: &Cell<bool>) -> bool {
        match value {
            Value::List(items) => items.iter().any(|item| self.accepts(pattern, item, depth, gave_up)),
            // A mapping matches by having the key, which is compared as written.
            Value::Map(map) => match &self.parts[depth + 1..] {
                [key] => (key == "*" && !map.is_empty()) || map.contains_key(key),
                _ => false,
            },
            scalar => pattern.matches(scalar, gave_up),
        }
    }
}
