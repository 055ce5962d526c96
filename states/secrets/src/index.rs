//! Known secrets, in the forms that they take on the way to a job's output.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use brine_proto::Value;
use brine_render::{json, yaml};

use crate::patterns::{Bare, Fit, Pattern, Patterns, SHORTEST_PATTERN_BYTES};
use crate::shapes::{is_distinctive, is_numeric, is_recognisable};

/// Shorter base64 would match other base64 by chance.
const SHORTEST_BASE64_BYTES: usize = 6;
/// How the libraries that escape XML and HTML write `"` and `'`.
const XML_QUOTES: [[&str; 2]; 6] =
    [["\"", "'"], ["&quot;", "'"], ["&quot;", "&apos;"], ["&quot;", "&#39;"], ["&quot;", "&#x27;"], ["&#34;", "&#39;"]];

/// How a value came to count as a secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// It was under a secret key, or in a position where secrets are.
    Found,
    /// It was decrypted, or the master named it.
    Declared,
}

/// Secrets arrive between searches. Each layer is over twice the size of the next, so there are few layers, and a
/// secret is sorted into a new one only a few times.
#[derive(Clone, Default)]
pub(crate) struct Index(Vec<Arc<Layer>>);

struct Layer {
    values: HashMap<Arc<[u8]>, Origin>,
    exact: Patterns,
    /// Only for the secrets that quoting or folding would alter.
    bare: Patterns,
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)
}

/// A secret as it is, and as JSON, YAML, Python, XML and a URL escape it.
fn spellings(secret: &[u8]) -> Vec<Vec<u8>> {
    if secret.iter().copied().all(is_unreserved) {
        return vec![secret.to_vec()];
    }
    let mut escaped = vec![secret.escape_ascii().to_string()];
    let in_url = |byte: &u8| if is_unreserved(*byte) { char::from(*byte).to_string() } else { format!("%{byte:02X}") };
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
    let in_xml = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    escaped.extend(XML_QUOTES.map(|[double, single]| in_xml.replace('"', double).replace('\'', single)));
    escaped.extend([python_ascii(&text), text.into_owned()]);
    let mut all: Vec<_> = escaped.into_iter().map(String::into_bytes).chain([secret.to_vec()]).collect();
    all.sort();
    all.dedup();
    all
}

fn python_ascii(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        let _ = match u32::from(letter) {
            _ if "\t\n\r\\".contains(letter) => write!(escaped, "{}", letter.escape_default()),
            0x20..0x7f => write!(escaped, "{letter}"),
            code @ ..0x100 => write!(escaped, "\\x{code:02x}"),
            code @ ..0x1_0000 => write!(escaped, "\\u{code:04x}"),
            code => write!(escaped, "\\U{code:08x}"),
        };
    }
    escaped
}

/// The digits that depend on the secret alone, for each of the three offsets at which it can follow other text.
fn in_base64(secret: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let encodings = (0..3).flat_map(move |offset: usize| {
        let shifted = [&[0; 2][..offset], secret].concat();
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        let standard = STANDARD_NO_PAD.encode(&shifted);
        let for_urls = standard.contains(['+', '/']).then(|| URL_SAFE_NO_PAD.encode(&shifted));
        [standard].into_iter().chain(for_urls).map(move |digits| digits.as_bytes()[own.clone()].to_vec())
    });
    encodings.filter(|digits| digits.len() >= SHORTEST_BASE64_BYTES)
}

fn add_patterns(secret: &[u8], exact: &mut Vec<Pattern>, bare: &mut Vec<Pattern>) {
    // A diff, or `head`, shows only some lines of a secret. The first and last line of PEM are in every such file.
    let lines = secret.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let lines = lines.filter(|line| !(line.is_empty() || line.starts_with(b"-----") && line.ends_with(b"-----")));
    let (mut parts, short): (Vec<_>, Vec<_>) = lines.partition(|line| is_recognisable(line));
    if !short.is_empty() || parts.is_empty() {
        parts.push(secret);
    }
    for part in parts {
        let fit = if is_distinctive(part) { Fit::Anywhere } else { Fit::WholeToken };
        let is_altered = part.iter().any(|byte| !byte.is_ascii_graphic() || b"\\'\"".contains(byte));
        for spelling in spellings(part) {
            if is_altered {
                bare.extend(Pattern::pieces(&Bare::of(&spelling).bytes, fit));
            }
            exact.extend(Pattern::pieces(&spelling, fit));
        }
    }
    in_base64(secret).for_each(|digits| exact.extend(Pattern::pieces(&digits, Fit::Base64)));
}

impl Index {
    pub(crate) fn extend(&mut self, secrets: Vec<(Arc<[u8]>, Origin)>) {
        let (mut exact, mut bare) = (Vec::new(), Vec::new());
        for (secret, _) in secrets.iter().filter(|(secret, _)| is_recognisable(secret)) {
            add_patterns(secret, &mut exact, &mut bare);
        }
        let mut values = HashMap::from_iter(secrets);
        while let Some(last) = self.0.pop_if(|last| last.size() <= 2 * (values.len() + exact.len())) {
            for (secret, origin) in &last.values {
                values.entry(secret.clone()).or_insert(*origin);
            }
            exact.extend_from_slice(&last.exact.sorted);
            bare.extend_from_slice(&last.bare.sorted);
        }
        self.0.push(Arc::new(Layer { values, exact: Patterns::new(exact), bare: Patterns::new(bare) }));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` unless this is one of the secrets, of whatever length.
    pub(crate) fn origin(&self, value: &[u8]) -> Option<Origin> {
        self.0.iter().filter_map(|layer| layer.values.get(value.trim_ascii()).copied()).max()
    }

    /// Applies `search` to the text as it is and to its bare form.
    fn search<T>(
        &self,
        text: &[u8],
        search: impl Fn(&Patterns, &[u8]) -> Vec<(Range<usize>, T)>,
    ) -> Vec<(Range<usize>, T)> {
        let (mut found, mut bare) = (Vec::new(), None);
        for layer in &self.0 {
            found.extend(search(&layer.exact, text));
            if !layer.bare.sorted.is_empty() {
                let bare = bare.get_or_insert_with(|| Bare::of(text));
                let long_enough =
                    search(&layer.bare, &bare.bytes).into_iter().filter(|(at, _)| at.len() >= SHORTEST_PATTERN_BYTES);
                found.extend(long_enough.map(|(range, fit)| (bare.original(&range), fit)));
            }
        }
        found
    }

    pub(crate) fn whole(&self, text: &[u8]) -> Vec<Range<usize>> {
        let found = self.search(text, Patterns::whole);
        let (starts, ends): (HashSet<_>, HashSet<_>) = found.iter().map(|(at, _)| (at.start, at.end)).unzip();
        let is_digit =
            |at: usize| text.get(at).is_some_and(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte));
        let fitting = found.into_iter().filter_map(|(at, fit)| match fit {
            Fit::Anywhere => Some(at),
            Fit::Base64 => Some(
                at.start - usize::from(at.start > 0 && is_digit(at.start - 1))..at.end + usize::from(is_digit(at.end)),
            ),
            // Secrets that are printed without a gap count as each other's boundaries.
            Fit::WholeToken => ((begins_token(text, &at) || ends.contains(&at.start))
                && (ends_token(text, &at) || starts.contains(&at.end)))
            .then_some(at),
        });
        fitting.collect()
    }

    /// Where a secret may begin that the end of `text` cuts off.
    pub(crate) fn unfinished(&self, text: &[u8]) -> Option<usize> {
        let found = self.search(text, |patterns, text| Vec::from_iter(patterns.at_end(text).map(|at| (at, ()))));
        found.iter().map(|(at, ())| at.start).min()
    }

    /// Where a secret may end whose beginning is cut off.
    pub(crate) fn unbegun(&self, text: &[u8]) -> Option<usize> {
        let found = self.search(text, |patterns, text| Vec::from_iter(patterns.at_start(text).map(|at| (at, ()))));
        found.iter().map(|(at, ())| at.end).max()
    }
}

impl Layer {
    fn size(&self) -> usize {
        self.values.len() + self.exact.sorted.len()
    }
}

pub(crate) fn begins_token(text: &[u8], at: &Range<usize>) -> bool {
    match text[..at.start] {
        [.., b'0'..=b'9', b'.'] => !is_numeric(&text[at.clone()]),
        // An option such as `-p`, an escaped line end, percent-encoding or a terminal's colour comes before it.
        []
        | [b'-', _]
        | [.., b' ' | b'\'' | b'"', b'-', _]
        | [.., b'\\', b'n' | b't' | b'r']
        | [.., b'%', _, _]
        | [.., b'[' | b';', b'0'..=b'9', b'm']
        | [.., b'[' | b';', b'0'..=b'9', b'0'..=b'9', b'm'] => true,
        [.., last] => !(last.is_ascii_alphanumeric() && text[at.start].is_ascii_alphanumeric()),
    }
}

pub(crate) fn ends_token(text: &[u8], at: &Range<usize>) -> bool {
    match text[at.end..] {
        [b'.', b'0'..=b'9', ..] => !is_numeric(&text[at.clone()]),
        [next, ..] => !(next.is_ascii_alphanumeric() && text[at.end - 1].is_ascii_alphanumeric()),
        [] => true,
    }
}
