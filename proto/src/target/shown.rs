//! A target as it may be stored and shown. The value that a pillar is tested for may be a secret.

use super::TargetKind;
use super::compound::is_operator;
use crate::job::HIDDEN;

/// Only the first key is kept, since a delimiter after it may be part of the value.
fn without_value(pattern: &str, delimiter: &str) -> String {
    pattern.split_once(delimiter).map_or_else(|| HIDDEN.to_owned(), |(key, _)| format!("{key}{delimiter}{HIDDEN}"))
}

/// `None` unless the word is like `I@key:value` or `J|@key|value`.
fn pillar_term(word: &str) -> Option<String> {
    let (prefix, pattern) = word.split_once('@')?;
    let delimiter = prefix.trim_start_matches('(').strip_prefix(['I', 'J'])?;
    let delimiter = if delimiter.is_empty() { ":" } else { delimiter };
    (delimiter.chars().count() == 1).then(|| format!("{prefix}@{}", without_value(pattern, delimiter)))
}

/// `expression` with the values of its pillar tests hidden. It need not be valid.
pub fn shown(kind: TargetKind, expression: &str) -> String {
    if matches!(kind, TargetKind::Pillar | TargetKind::PillarPcre | TargetKind::PillarExact) {
        return without_value(expression, ":");
    }
    if !expression.split_whitespace().any(|word| pillar_term(word).is_some()) {
        return expression.to_owned();
    }
    let (mut words, mut in_value) = (Vec::new(), false);
    for word in expression.split_whitespace() {
        // A value with a space in it is a mistake, and still a secret.
        in_value &= !is_operator(word);
        if !in_value {
            let term = pillar_term(word);
            in_value = term.is_some();
            words.push(term.unwrap_or_else(|| word.to_owned()));
        }
    }
    words.join(" ")
}
