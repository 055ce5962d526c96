//! Diffs of files that hold a secret. A line that leaves such a file may hold a former secret, which nothing names
//! any more, so all removed lines are hidden.

use std::collections::HashSet;
use std::ops::Range;

use brine_proto::job::HIDDEN;
use memchr::memmem;

use crate::keys::SecretKeys;
use crate::redactor::{Redactor, masked, merged};
use crate::shapes::looks_random;
use crate::text::{Style, lines};

pub(crate) fn is_diff(text: &[u8]) -> bool {
    text.starts_with(b"@@ -") || memmem::find(text, b"\n@@ -").is_some()
}

/// The key that a line begins with, and the line up to its value.
fn key_of(line: &str) -> Option<(&str, &str)> {
    let content = line.trim_start_matches([' ', '\t', '-']);
    let (key, rest) = content.split_at(content.find(['=', ':', ' ', '\t'])?);
    let value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest).trim_start();
    Some((key, &line[..line.len() - value.len()]))
}

/// The lines that stay, which are shown anyway.
struct Kept<'a> {
    lines: HashSet<&'a str>,
    keys: HashSet<&'a str>,
}

impl<'a> Kept<'a> {
    fn of(lines: impl Iterator<Item = &'a str>) -> Self {
        let lines: HashSet<&str> = lines.collect();
        Self { keys: lines.iter().filter_map(|line| Some(key_of(line)?.0)).collect(), lines }
    }

    /// A removed line keeps its key, if the kept lines show that key anyway.
    fn removed(&self, line: &str, keys: &SecretKeys) -> String {
        if self.lines.contains(line) || line.trim_matches(|letter| " \t\r{}[](),;".contains(letter)).is_empty() {
            return line.to_owned();
        }
        let is_telling = |key: &str, lead: &str| {
            !self.keys.contains(key) && (!keys.is_secret(key) || looks_random(key.as_bytes()) || lead == line)
        };
        let lead = key_of(line).filter(|(key, lead)| !is_telling(key, lead));
        format!("{}{HIDDEN}", lead.map_or("", |(_, lead)| lead))
    }
}

/// For a diff that was made elsewhere, and in which secrets have been found and hidden.
pub(crate) fn hide_removed(diff: &str, keys: &SecretKeys) -> String {
    let kept = Kept::of(diff.split('\n').filter_map(|line| line.strip_prefix(['+', ' '])));
    let (mut lines, mut in_hunk) = (diff.split('\n').peekable(), false);
    let mut shown = Vec::new();
    while let Some(line) = lines.next() {
        let begins_file = line.starts_with("--- ") && lines.peek().is_some_and(|next| next.starts_with("+++ "));
        in_hunk = (in_hunk && !begins_file) || line.starts_with("@@ -");
        let removed = line.strip_prefix('-').filter(|_| in_hunk);
        shown.push(removed.map_or_else(|| line.to_owned(), |old| format!("-{}", kept.removed(old, keys))));
    }
    shown.join("\n")
}

/// Each line of `text` without its line end, and with the parts of `secrets` that lie in it hidden.
fn masked_lines(text: &str, secrets: Vec<Range<usize>>) -> Vec<String> {
    let (secrets, mut start) = (merged(secrets), 0);
    let lines = similar::DiffableStr::tokenize_lines(text).into_iter().map(|whole| {
        let (line, own) = (whole.trim_end_matches(['\n', '\r']), start);
        start += whole.len();
        let from = &secrets[secrets.partition_point(|secret| secret.end <= own)..];
        let within = from.iter().take_while(|secret| secret.start < own + line.len());
        let within = within.map(|secret| secret.start.saturating_sub(own)..secret.end - own).collect();
        String::from_utf8_lossy(&masked(line.as_bytes(), within)).into_owned()
    });
    lines.collect()
}

/// What a diff may show of each line of two versions of a file, without line ends.
pub(crate) struct ShownLines {
    pub removed: Vec<String>,
    pub new: Vec<String>,
}

impl Redactor {
    /// `None` if neither version holds a secret. With `is_secret`, all of both is one.
    pub(crate) fn lines_for_diff(&self, old: &str, new: &str, is_secret: bool) -> Option<ShownLines> {
        let [in_old, in_new] = [old, new].map(|text| match text.as_bytes() {
            text if is_secret => lines(text, Style::File).filter(|line| !line.is_empty()).collect(),
            text => self.find(text, Style::File),
        });
        if in_old.is_empty() && in_new.is_empty() {
            return None;
        }
        let (old, new) = (masked_lines(old, in_old), masked_lines(new, in_new));
        let kept = Kept::of(new.iter().map(String::as_str));
        let removed = old.iter().map(|line| kept.removed(line, &self.keys)).collect();
        Some(ShownLines { removed, new })
    }
}
