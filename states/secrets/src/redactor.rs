//! Replaces secrets in text and data: the known values, and anything in a position where secrets are.

use std::ops::Range;
use std::sync::Arc;

use brine_proto::job::{CUT_NOTICE, HIDDEN};
use brine_proto::{Map, Value};
use memchr::memmem;

use crate::data::{Entries, Scope, scalar_bytes};
use crate::index::{Index, Origin};
use crate::keys::SecretKeys;
use crate::patterns::SHORTEST_PATTERN_BYTES;
use crate::shapes::is_recognisable;
use crate::text::{Style, lines};
use crate::{diffs, places};

/// A shorter line that ends in three dots was written so, and not cut.
const SHORTEST_CUT_LINE_BYTES: usize = 40;
/// A value that equals a shorter secret does so by chance.
const SHORTEST_DECLARED_BYTES: usize = 3;
/// The names under which `changes` gives a former value and the present one.
const OLD_AND_NEW: [(&str, &str); 2] = [("old", "new"), ("before", "after")];

#[derive(Clone, Default)]
pub struct Redactor {
    pub(crate) known: Index,
    pub(crate) keys: Arc<SecretKeys>,
}

impl Redactor {
    /// The pieces of secrets beside the places where Brine itself has shortened the text.
    fn beside_cuts(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut pieces = Vec::new();
        if let Some(cut) = memmem::find(text, CUT_NOTICE.as_bytes()) {
            pieces.extend(self.known.unfinished(&text[..cut]).map(|start| start..cut));
            let resumes = memmem::find(&text[cut..], b"]\n").map_or(text.len(), |end| cut + end + 2);
            pieces.extend(self.known.unbegun(&text[resumes..]).map(|end| resumes..resumes + end));
        }
        // An error quotes only the beginning of a long line.
        for line in lines(text, Style::Prose).filter(|line| line.len() >= SHORTEST_CUT_LINE_BYTES) {
            if let Some(kept) = text[line.clone()].strip_suffix(b"...") {
                let piece = self.known.unfinished(kept).map(|start| line.start + start..line.start + kept.len());
                pieces.extend(piece.filter(|piece| piece.len() >= SHORTEST_PATTERN_BYTES));
            }
        }
        pieces
    }

    /// Where the secrets in `text` are. The ranges may overlap.
    pub(crate) fn find(&self, text: &[u8], style: Style) -> Vec<Range<usize>> {
        let mut found = places::all(text, style, &self.keys);
        if !self.known.is_empty() {
            found.extend(self.known.whole(text));
            found.extend(self.beside_cuts(text));
            // A secret that is too common to be hidden everywhere is still hidden after its key.
            let assigned =
                [Style::Prose, style.max(Style::File)].map(|style| places::assignments(text, style, &self.keys));
            found.extend(
                assigned.into_iter().flatten().filter(|value| self.known.origin(&text[value.clone()]).is_some()),
            );
        }
        found
    }

    /// `None` if there is nothing to hide.
    fn bytes(&self, text: &[u8], style: Style) -> Option<Vec<u8>> {
        let is_diff = diffs::is_diff(text);
        let secrets = self.find(text, if is_diff { Style::Diff } else { style });
        let shown = (!secrets.is_empty()).then(|| masked(text, secrets))?;
        // A program may read a return, so its other lines are hidden only for a value that is known to be a secret.
        Some(if is_diff && (style != Style::Returned || !self.known.whole(text).is_empty()) {
            diffs::hide_removed(&String::from_utf8_lossy(&shown), &self.keys).into_bytes()
        } else {
            shown
        })
    }

    /// Returns whether it hid anything, as do the methods for data.
    pub fn text(&self, text: &mut String, style: Style) -> bool {
        let shown = self.bytes(text.as_bytes(), style);
        shown.map(|shown| *text = String::from_utf8_lossy(&shown).into_owned()).is_some()
    }

    pub fn value(&self, value: &mut Value, style: Style) -> bool {
        self.value_in(value, style, Scope::Open)
    }

    pub fn map(&self, map: &mut Map, style: Style) -> bool {
        self.map_in(map, style, Scope::Open)
    }

    /// A number is hidden whole or not at all.
    fn hides_whole(&self, scalar: &Value, style: Style, scope: Scope) -> bool {
        let Some(bytes) = scalar_bytes(scalar) else { return false };
        let is_secret_anywhere = match self.known.origin(&bytes) {
            Some(Origin::Declared) if scalar.as_number().is_none() => bytes.len() >= SHORTEST_DECLARED_BYTES,
            Some(_) => is_recognisable(&bytes),
            None => return scope.hides(&bytes) && style != Style::Returned,
        };
        is_secret_anywhere || scope.hides(&bytes)
    }

    pub(crate) fn value_in(&self, value: &mut Value, style: Style, scope: Scope) -> bool {
        match value {
            Value::List(items) => items.iter_mut().fold(false, |hid, item| self.value_in(item, style, scope) | hid),
            Value::Map(map) => self.map_in(map, style, scope),
            _ if self.hides_whole(value, style, scope) => {
                *value = HIDDEN.into();
                true
            }
            Value::Str(text) => self.text(text, style),
            Value::Bytes(bytes) => self.bytes(bytes, style).map(|shown| *bytes = shown).is_some(),
            _ => false,
        }
    }

    /// Keys that come out the same are numbered, so that no entry is lost.
    fn map_in(&self, map: &mut Map, style: Style, scope: Scope) -> bool {
        let (entries, mut hid) = (Entries::of(map, &self.keys, scope), false);
        let mut replaced = Vec::new();
        for (mut key, mut value) in std::mem::take(map) {
            let (own_scope, hides_key) = (entries.scope_of(&key, &value), scope.hides_key(&key, &value));
            if self.value_in(&mut value, style, own_scope) {
                replaced.extend(OLD_AND_NEW.iter().filter(|(_, new)| key.as_str() == Some(new)).map(|(old, _)| *old));
                hid = true;
            }
            hid |= match &mut key {
                Value::Str(name) if !hides_key => self.text(name, style.min(Style::Prose)),
                other => self.value_in(other, style, if hides_key { Scope::Secret } else { Scope::Open }),
            };
            let unnumbered = key.clone();
            for number in map.len() + 1.. {
                if !map.entries().contains_key(&key) {
                    break;
                }
                key = format!("{unnumbered} #{number}").into();
            }
            map.insert(key, value);
        }
        // A value that a secret has replaced was a secret too, though no pillar names it any more.
        for old in replaced {
            if let Some(old) = map.get_mut(old).filter(|old| scalar_bytes(old).is_some_and(|old| !old.is_empty())) {
                *old = HIDDEN.into();
            }
        }
        hid
    }
}

/// Ranges that overlap or touch become one.
pub(crate) fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    ranges
}

pub(crate) fn masked(text: &[u8], secrets: Vec<Range<usize>>) -> Vec<u8> {
    let (mut shown, mut position) = (Vec::with_capacity(text.len()), 0);
    for secret in merged(secrets) {
        shown.extend(&text[position..secret.start]);
        shown.extend(HIDDEN.bytes());
        position = secret.end.min(text.len());
    }
    shown.extend(&text[position..]);
    shown
}

#[cfg(test)]
mod tests {
    use brine_proto::map;
    use brine_render::text::shell_quote;
    use brine_render::{json, yaml};

    use super::*;
    use crate::{Held, Secrets};

    fn knowing(values: &[&str]) -> Secrets {
        let secrets = Secrets::default();
        values.iter().for_each(|value| secrets.add(value.as_bytes()));
        secrets
    }

    #[test]
    fn a_secret_is_hidden_however_it_is_quoted_or_folded() {
        let long = "QQQ QQ'Q ".repeat(30) + "QQ";
        for secret in ["QQQ'QQQ", "QQ\"QQ\\QQ", "QQé\tQQ🙂Q", "QQ\nQQ\nQQ", "QQQ@QQ/Q", &long, &format!("é{long}")]
        {
            let value = Value::from(map! {"key" => secret});
            let as_json = json::dump(&value, &json::DumpOptions::default());
            let as_yaml = yaml::dump(&value, &yaml::DumpOptions::default());
            let in_diff = crate::unified_diff("", &as_yaml, &Secrets::default());
            for shown in [shell_quote(secret), shell_quote(&as_json), value.to_string(), as_json, as_yaml, in_diff] {
                let redacted = knowing(&[secret]).redact(&shown);
                assert!(!redacted.contains('Q') && redacted.contains(HIDDEN), "{shown} became {redacted}");
            }
        }
    }

    #[test]
    fn a_secret_is_hidden_in_a_form_and_in_a_path() {
        assert_eq!(knowing(&["a/b c&d"]).redact("a%2Fb+c%26d a/b%20c%26d"), format!("{HIDDEN} {HIDDEN}"));
    }

    #[test]
    fn a_secret_is_hidden_in_xml_in_python_and_within_base64() {
        use base64::Engine;
        let secrets = knowing(&["Q<é&'€Q", "hunter22"]);
        assert_eq!(secrets.redact(r"Q&lt;é&amp;&#39;€Q Q<\xe9&\'\u20acQ"), format!("{HIDDEN} {HIDDEN}"));
        for user in ["a", "ab", "abc"] {
            let login = base64::engine::general_purpose::STANDARD.encode(format!("{user}:hunter22"));
            let shown = secrets.redact(&login).replace(HIDDEN, "");
            assert!(shown.trim_end_matches('=').len() <= (user.len() + 1) * 8 / 6, "{login} left {shown}");
        }
    }

    #[test]
    fn secrets_that_arrive_between_searches_are_all_found() {
        let secrets = Secrets::default();
        for number in 0..300 {
            secrets.add(format!("value{number}").as_bytes());
            let text = format!("value{} value{number} value{}", number / 2, number + 1);
            assert_eq!(secrets.redact(&text), format!("{HIDDEN} {HIDDEN} value{}", number + 1));
        }
    }

    #[test]
    fn only_secrets_are_hidden() {
        let secrets = knowing(&["abc-def", "def-ghi", "short", "postgres", "10.0.0.1", "Sh0r!"]);
        assert_eq!(secrets.redact("<abc-def-ghi> short abc def abc..."), "<**********> short abc def abc...");
        let others = "postgresql-conf 10.0.0.15 110.0.0.1 1.10.0.0.1";
        assert_eq!(secrets.redact(others), others);
        for lead in ["x -p", "a\\n", "%3A", "\x1b[31m", "user_"] {
            assert_eq!(secrets.redact(&format!("{lead}postgres Sh0r!")), format!("{lead}{HIDDEN} {HIDDEN}"));
        }
    }

    #[test]
    fn a_stream_gives_the_same_text_wherever_it_is_split() {
        let secrets = knowing(&["QQQQQ1", "QQQQQ1QQ", "QQQ QQ'Q\nQQQQQQ2"]);
        let text = "Q0 QQQQQ1QQ, QQQQQ1 and QQQ QQ'Q\nQQQQQQ2 end QQQQQ12\npass=a b\nhttp://u:p@h Q";
        for size in 1..text.len() {
            let (redactor, mut held) = (secrets.redactor(), Held::default());
            let mut shown: Vec<u8> = text
                .as_bytes()
                .chunks(size)
                .flat_map(|chunk| redactor.stream(&mut held, chunk, Style::Changes))
                .collect();
            shown.extend(redactor.end_stream(held, Style::Changes));
            let expected = "Q0 #, # and #\n# end QQQQQ12\npass=#\nhttp://u:#@h Q".replace('#', HIDDEN);
            assert_eq!(String::from_utf8(shown).unwrap(), expected, "in pieces of {size}");
        }
    }

    #[test]
    fn a_stream_hides_the_assignments_in_a_diff() {
        let (redactor, mut held) = (knowing(&[]).redactor(), Held::default());
        let pieces =
            ["@@ -1 +1 @@\n".to_owned(), " other\n".repeat(2000), "-password = a\n+requirepass b\n".to_owned()];
        let shown = pieces.map(|piece| redactor.stream(&mut held, piece.as_bytes(), Style::Returned));
        assert_eq!(shown[2], format!("-password = {HIDDEN}\n+requirepass {HIDDEN}\n").as_bytes());
    }

    #[test]
    fn a_secret_that_begins_in_skipped_output_is_hidden() {
        let (redactor, mut held) = (knowing(&["hunter22"]).redactor(), Held::default());
        held.pass_over(b"skipped hunt");
        assert_eq!(redactor.stream(&mut held, b"er22 shown\n", Style::Changes), b"********** shown\n");
    }

    #[test]
    fn both_halves_of_a_cut_secret_are_hidden() {
        let secret = "0123456789";
        for (head, tail) in (1..9).map(|at| (&secret[..at], &secret[at + 1..])) {
            let redacted = knowing(&[secret]).redact(&format!("<{head}{CUT_NOTICE}some]\n{tail}>"));
            assert_eq!(redacted, format!("<{HIDDEN}{CUT_NOTICE}some]\n{HIDDEN}>"));
        }
    }

    #[test]
    fn a_diff_hides_the_secret_that_was_replaced() {
        let diff = "--- \n+++ \n@@ -1,2 +1,2 @@\n-port=1\n-word='former'\n+port=2\n+word='present'\n";
        let expected = "--- \n+++ \n@@ -1,2 +1,2 @@\n-port=**********\n-word=**********\n+port=2\n+word='**********'\n";
        assert_eq!(knowing(&["present"]).redact(diff), expected);
    }

    #[test]
    fn keys_stay_distinct_and_numbers_are_hidden() {
        let mut data = map! {"secret1" => 123_456, "secret2" => 7, "real" => 1234.5};
        knowing(&["secret1", "secret2", "123456", "1234.5"]).redactor().map(&mut data, Style::Returned);
        assert_eq!(data, map! {HIDDEN => HIDDEN, "********** #2" => 7, "real" => HIDDEN});
    }
}
