//! Unified diffs in which no secret shows.

use std::fmt::Write as _;
use std::time::Duration;

use similar::ChangeTag;

use crate::known::Secrets;

/// A larger file is reported as replaced, without a diff.
pub const MAX_DIFFED_BYTES: u64 = 1 << 20;

pub fn unified_diff(old: &str, new: &str, secrets: &Secrets) -> String {
    diff_without_secrets(old, new, secrets, false)
}

/// Secrets are hidden here because only the whole file shows whether it holds one, and which lines belong to it.
pub fn diff_without_secrets(old: &str, new: &str, secrets: &Secrets, is_secret: bool) -> String {
    if old.len().max(new.len()) as u64 > MAX_DIFFED_BYTES {
        return "Replace large file".into();
    }
    let diff = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
    let mut text = "--- \n+++ \n".to_owned();
    let is_plain = secrets.0.lock().has_plain_diffs;
    let Some(shown) = secrets.redactor().lines_for_diff(old, new, is_secret).filter(|_| !is_plain) else {
        return text + &diff.unified_diff().to_string();
    };
    for hunk in diff.unified_diff().iter_hunks() {
        let _ = writeln!(text, "{}", hunk.header());
        for change in hunk.iter_changes() {
            let line = match change.tag() {
                ChangeTag::Delete => change.old_index().map(|number| &shown.removed[number]),
                ChangeTag::Equal | ChangeTag::Insert => change.new_index().map(|number| &shown.new[number]),
            };
            let _ = writeln!(text, "{}{}", change.tag(), line.map_or("", String::as_str));
            if change.missing_newline() {
                text += "\\ No newline at end of file\n";
            }
        }
    }
    text
}
