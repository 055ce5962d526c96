//! Replaces known secrets in text, data and streams, in the forms that they take on the way there.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use brine_proto::job::HIDDEN;
use brine_proto::{Map, Value};
use brine_render::{json, yaml};
use memchr::memmem;

use super::SHORTEST_SECRET_BYTES;
use super::patterns::{Bare, Patterns};
use crate::process::CUT_NOTICE;

/// A shorter piece of a secret is taken for a coincidence, where nothing shows that the text was cut.
const SHORTEST_PIECE_BYTES: usize = 4;
/// What a stream may hold back, in the hope that the rest of a secret follows.
const MAX_HELD_BYTES: usize = 1 << 20;

pub struct Redactor {
    exact: Option<Patterns>,
    /// Only for the secrets that quoting or folding would alter.
    bare: Option<Patterns>,
}

/// A secret as it is, and as JSON, YAML, Python and a URL escape it.
fn spellings(secret: &[u8]) -> Vec<Vec<u8>> {
    let mut escaped = vec![secret.escape_ascii().to_string()];
    let in_url = |&byte: &u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let in_url: String = secret.iter().map(in_url).collect();
    // A form has `+` for a space, and a path keeps its slashes.
    escaped.extend([in_url.replace("%20", "+"), in_url.replace("%2F", "/"), in_url]);
    let text = String::from_utf8_lossy(secret);
    let value = Value::from(&*text);
    let quoted = [true, false].into_iter().flat_map(|ensure_ascii| {
        let options = json::DumpOptions { ensure_ascii, ..json::DumpOptions::default() };
        [json::dump(&value, &options), yaml::double_quoted(&text, !ensure_ascii)]
    });
    escaped.extend(quoted.map(|quoted| quoted.trim()[1..quoted.trim().len() - 1].to_owned()));
    escaped.push(text.into_owned());
    escaped.into_iter().map(String::into_bytes).chain([secret.to_vec()]).collect()
}

impl Redactor {
    pub(super) fn new<'a>(secrets: impl Iterator<Item = &'a [u8]>) -> Self {
        let (mut exact, mut bare) = (Vec::new(), Vec::new());
        for secret in secrets {
            // A diff, or `head`, shows only some lines of a secret.
            let lines = secret.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
            let (mut pieces, short): (Vec<_>, Vec<_>) = lines.partition(|line| line.len() >= SHORTEST_SECRET_BYTES);
            if short.iter().any(|line| !line.is_empty()) {
                pieces.push(secret);
            }
            for piece in pieces {
                let spellings = spellings(piece);
                if piece.iter().any(|byte| !byte.is_ascii_graphic() || b"\\'\"".contains(byte)) {
                    bare.extend(spellings.iter().map(|spelling| Bare::of(spelling).bytes));
                }
                exact.extend(spellings);
            }
            exact.extend([secret.to_vec(), STANDARD_NO_PAD.encode(secret).into_bytes()]);
        }
        bare.retain(|pattern| pattern.len() >= SHORTEST_PIECE_BYTES);
        Self { exact: Patterns::new(exact), bare: Patterns::new(bare) }
    }

    pub fn is_empty(&self) -> bool {
        self.exact.is_none()
    }

    /// Applies `search` to the text as it is and to its bare form.
    fn find(&self, text: &[u8], search: impl Fn(&Patterns, &[u8]) -> Vec<Range<usize>>) -> Vec<Range<usize>> {
        let mut found = self.exact.as_ref().map_or_else(Vec::new, |exact| search(exact, text));
        if let Some(patterns) = &self.bare {
            let bare = Bare::of(text);
            let long_enough = search(patterns, &bare.bytes).into_iter().filter(|at| at.len() >= SHORTEST_PIECE_BYTES);
            found.extend(long_enough.map(|range| bare.original(&range)));
        }
        found
    }

    fn whole(&self, text: &[u8]) -> Vec<Range<usize>> {
        self.find(text, |patterns, text| patterns.whole(text).collect())
    }

    /// Where a secret may begin that the end of `text` cuts off.
    fn unfinished(&self, text: &[u8]) -> Option<usize> {
        self.find(text, |patterns, text| patterns.at_end(text).into_iter().collect()).iter().map(|at| at.start).min()
    }

    /// The pieces of secrets beside the places where Brine itself has shortened the text.
    fn beside_cuts(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut pieces = Vec::new();
        if let Some(cut) = memmem::find(text, CUT_NOTICE.as_bytes()) {
            pieces.extend(self.unfinished(&text[..cut]).map(|start| start..cut));
            let resumes = memmem::find(&text[cut..], b"]\n").map_or(text.len(), |end| cut + end + 2);
            let ends = self.find(&text[resumes..], |patterns, text| patterns.at_start(text).into_iter().collect());
            pieces.extend(ends.iter().map(|range| resumes..resumes + range.end));
        }
        // An error quotes only the beginning of a long line.
        for cut in memmem::find_iter(text, b"...").filter(|cut| text.get(cut + 3).is_none_or(|&next| next == b'\n')) {
            let line = memchr::memrchr(b'\n', &text[..cut]).map_or(0, |end| end + 1);
            let piece = self.unfinished(&text[line..cut]).map(|start| line + start..cut);
            pieces.extend(piece.filter(|piece| piece.len() >= SHORTEST_PIECE_BYTES));
        }
        pieces
    }

    /// `None` if there is nothing to hide.
    fn bytes(&self, text: &[u8]) -> Option<Vec<u8>> {
        if self.is_empty() || text.len() < SHORTEST_PIECE_BYTES {
            return None;
        }
        let secrets = [self.whole(text), self.beside_cuts(text)].concat();
        (!secrets.is_empty()).then(|| masked(text, secrets))
    }

    pub fn text(&self, text: &mut String) {
        if let Some(redacted) = self.bytes(text.as_bytes()) {
            *text = hide_replaced_lines(String::from_utf8_lossy(&redacted).into_owned());
        }
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            _ if self.is_empty() => {}
            Value::Str(text) => self.text(text),
            Value::Bytes(bytes) => self.bytes(bytes).into_iter().for_each(|redacted| *bytes = redacted),
            Value::Int(_) | Value::Float(_) if self.bytes(value.to_string().as_bytes()).is_some() => {
                *value = HIDDEN.into()
            }
            Value::List(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Map(map) => self.map(map),
            _ => {}
        }
    }

    /// Keys that come out the same are numbered, so that no entry is lost.
    pub fn map(&self, map: &mut Map) {
        if self.is_empty() {
            return;
        }
        for (mut key, mut value) in std::mem::take(map) {
            self.value(&mut key);
            self.value(&mut value);
            let unnumbered = key.clone();
            for number in map.len() + 1.. {
                if !map.entries().contains_key(&key) {
                    break;
                }
                key = format!("{unnumbered} #{number}").into();
            }
            map.insert(key, value);
        }
    }

    /// Takes the next bytes of a stream, and returns those that are safe to show. An end that may turn out to begin
    /// a secret stays in `held` for the next call.
    pub fn stream(&self, held: &mut Vec<u8>, bytes: &[u8]) -> Vec<u8> {
        held.extend(bytes);
        let mut secrets = self.whole(held);
        let mut safe = self.unfinished(held).filter(|start| held.len() - start <= MAX_HELD_BYTES).unwrap_or(held.len());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.end));
        for secret in &secrets {
            if secret.end > safe && held.len() - secret.start <= MAX_HELD_BYTES {
                safe = safe.min(secret.start);
            }
        }
        secrets.retain(|secret| secret.start < safe);
        let shown = masked(&held[..safe], secrets);
        held.drain(..safe);
        shown
    }

    /// What a stream still held when it ended.
    pub fn end_stream(&self, held: &[u8]) -> Vec<u8> {
        let piece = self.unfinished(held).map(|start| start..held.len());
        masked(held, self.whole(held).into_iter().chain(piece.filter(|at| at.len() >= SHORTEST_SECRET_BYTES)).collect())
    }
}

fn masked(text: &[u8], mut secrets: Vec<Range<usize>>) -> Vec<u8> {
    secrets.sort_by_key(|secret| secret.start);
    let (mut shown, mut position) = (Vec::with_capacity(text.len()), 0);
    for secret in secrets {
        if secret.start >= position {
            shown.extend(&text[position..secret.start]);
            shown.extend(HIDDEN.bytes());
        }
        position = position.max(secret.end).min(text.len());
    }
    shown.extend(&text[position..]);
    shown
}

/// When a password changes, the diff also holds the old one, which no pillar names any more. So a removed line is
/// hidden from where it begins like an added line with a secret in the same hunk.
fn hide_replaced_lines(text: String) -> String {
    const HUNK: &str = "\n@@ -";
    if !text.contains(HUNK) {
        return text;
    }
    let hide_in_hunk = |hunk: &str| {
        let added = hunk.lines().filter_map(|line| line.strip_prefix('+')?.split_once(HIDDEN));
        let mut leads: Vec<&str> = added.map(|(lead, _)| lead.trim_end_matches(['\'', '"'])).collect();
        leads.sort_unstable();
        leads.dedup();
        let hide = |line: &str| match line.strip_prefix('-').and_then(|old| leads.iter().find(|l| old.starts_with(*l)))
        {
            Some(lead) if !line.contains(HIDDEN) => format!("-{lead}{HIDDEN}"),
            _ => line.to_owned(),
        };
        hunk.split('\n').map(hide).collect::<Vec<_>>().join("\n")
    };
    let mut hunks = text.split(HUNK);
    hunks.next().map(str::to_owned).into_iter().chain(hunks.map(hide_in_hunk)).collect::<Vec<_>>().join(HUNK)
}

#[cfg(test)]
mod tests {
    use brine_proto::map;
    use brine_render::text::shell_quote;

    use super::*;
    use crate::secrets::Secrets;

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
            let in_diff = crate::host::content::unified_diff("", &as_yaml);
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
    fn only_secrets_are_hidden() {
        let secrets = knowing(&["abcdef", "defghi", "short"]);
        assert_eq!(secrets.redact("<abcdefghi> short abc def abc..."), "<**********> short abc def abc...");
    }

    #[test]
    fn a_stream_gives_the_same_text_wherever_it_is_split() {
        let secrets = knowing(&["QQQQQ1", "QQQQQ1QQ", "QQQ QQ'Q\nQQQQQQ2"]);
        let text = "Q0 QQQQQ1QQ, QQQQQ1 and QQQ QQ'Q\nQQQQQQ2 end Q";
        for size in 1..text.len() {
            let (redactor, mut held) = (secrets.redactor(), Vec::new());
            let mut shown: Vec<u8> =
                text.as_bytes().chunks(size).flat_map(|chunk| redactor.stream(&mut held, chunk)).collect();
            shown.extend(redactor.end_stream(&held));
            assert_eq!(String::from_utf8(shown).unwrap(), "Q0 **********, ********** and ********** end Q");
        }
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
        let diff = crate::host::content::unified_diff("port=1\npass='former'\n", "port=2\npass='present'\n");
        let expected = "--- \n+++ \n@@ -1,2 +1,2 @@\n-port=1\n-pass=**********\n+port=2\n+pass='**********'\n";
        assert_eq!(knowing(&["present"]).redact(&diff), expected);
    }

    #[test]
    fn keys_stay_distinct_and_numbers_are_hidden() {
        let mut data = map! {"secret1" => 123_456, "secret2" => 7, "real" => 1234.5};
        knowing(&["secret1", "secret2", "123456", "1234.5"]).redactor().map(&mut data);
        assert_eq!(data, map! {HIDDEN => HIDDEN, "********** #2" => 7, "real" => HIDDEN});
    }
}
