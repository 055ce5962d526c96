//! Turns what a dry run said into text that has no secret in it.

use std::collections::HashSet;
use std::path::Path;

use brine_api::Context;
use brine_host::system;
use brine_proto::text::one_line;
use brine_proto::{Map, Value};
use brine_render::yaml;
use brine_secrets::{MAX_DIFFED_BYTES, Style, diff_without_secrets};

use super::diffs;
use super::state::{Outcome, State};

const MOST_LINES: usize = 100;

/// Redacts a diff as if Brine had made it, which takes the whole file. A diff of any other text shows no line.
fn redacted_diff(context: &Context, state: &State, path: &str, diff: &str) -> Option<String> {
    let is_small = || context.host.inspect(Path::new(path)).ok()?.entry.filter(|entry| entry.size <= MAX_DIFFED_BYTES);
    let file =
        (path.starts_with('/') && system::is_file(path) && is_small().is_some()).then(|| system::read_to_string(path));
    let texts = diffs::texts(diff, &file.and_then(Result::ok).unwrap_or_default())?;
    Some(diff_without_secrets(&texts.old, &texts.new, &context.job.secrets, state.is_private() || !texts.are_whole))
}

/// Moves every diff out of `changes`, since YAML would make it hard to read.
fn take_diffs(context: &Context, state: &State, path: &str, changes: &mut Map, text: &mut String) {
    changes.entries_mut().retain(|key, value| {
        let inner = key.as_str().filter(|key| key.starts_with('/')).unwrap_or(path);
        if let Value::Map(changes) = value {
            take_diffs(context, state, inner, changes, text);
            return !changes.is_empty();
        }
        let Some(diff) = value.as_str().and_then(|diff| redacted_diff(context, state, inner, diff)) else {
            // Salt has diffs in other forms too, whose removed lines cannot be told apart.
            if key.as_str() == Some("diff") && value.to_string().trim_end().contains('\n') {
                *value = "The file would be edited".into();
            }
            return true;
        };
        let lead = if inner == state.name() { String::new() } else { format!("{inner}: ") };
        let changed = diff.lines().skip(2).filter(|line| line.starts_with(['+', '-', '\\']));
        text.extend(changed.flat_map(|line| [&lead, line, "\n"]));
        false
    });
}

fn data(context: &Context, state: &State, mut entries: Map) -> String {
    let mut diffs = String::new();
    take_diffs(context, state, state.name(), &mut entries, &mut diffs);
    context.job.secrets.redactor().map(&mut entries, Style::Changes);
    let lines = entries.iter().map(|(key, value)| match value.as_str() {
        _ if state.is_private() && !["mode", "user", "group"].contains(&&*key.to_string()) => {
            format!("{key}: (hidden)\n")
        }
        Some(text) if text.contains('\n') => {
            text.lines().flat_map(|line| [key.to_string(), format!(": {line}\n")]).collect()
        }
        _ => {
            let options = yaml::DumpOptions { allow_unicode: true, width: 1 << 20, ..yaml::DumpOptions::default() };
            yaml::dump(&Map::from_iter([(key.clone(), value.clone())]).into(), &options)
        }
    });
    lines.chain([diffs]).collect()
}

fn shortened<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let lines: Vec<_> = lines.collect();
    let more = (lines.len() > MOST_LINES).then(|| format!("and {} more lines", lines.len() - MOST_LINES));
    let cut = |line: &str| line[..line.floor_char_boundary(500)].to_owned();
    lines.into_iter().take(MOST_LINES).map(cut).chain(more).collect::<Vec<_>>().join("\n")
}

/// The outcome, the comment and the changes.
pub(super) fn result(context: &Context, state: &State) -> String {
    let outcome = match state.outcome {
        Outcome::Unchanged => "no change",
        Outcome::WouldChange => "would change",
        Outcome::Fails => "fails",
    };
    // A traceback ends with its cause, and some comments end with a diff.
    let lines = || state.comment.lines().take_while(|line| !line.starts_with("--- ") && !line.starts_with("@@ "));
    let is_traceback = state.comment.contains("Traceback (most recent call last)");
    let mut comment = if is_traceback {
        lines().last().unwrap_or_default().to_owned()
    } else {
        lines().collect::<Vec<_>>().join("\n")
    };
    context.job.secrets.redactor().text(&mut comment, Style::Prose);
    if state.has("no_log") {
        return outcome.to_owned();
    }
    format!(
        "{outcome}: {}\n{}",
        one_line(&comment, 500),
        shortened(data(context, state, state.changes.clone()).lines())
    )
}

/// The lines that only Salt's part has, and those that only Brine's has.
pub(super) fn contrast(context: &Context, [salt, brine]: &[State; 2], [theirs, ours]: [Map; 2]) -> [String; 2] {
    let (theirs, ours) = (data(context, salt, theirs), data(context, brine, ours));
    let only = [(&theirs, &ours), (&ours, &theirs)].map(|(own, others)| {
        let others: HashSet<_> = others.lines().collect();
        // A line that ends in a colon says what the lines below it belong to.
        shortened(own.lines().filter(|line| line.ends_with(':') || !others.contains(line)))
    });
    if only[0] == only[1] {
        let remark = "(the difference is in a hidden value, or in the order or the ends of lines)";
        return [theirs, ours].map(|text| format!("{}\n{remark}", shortened(text.lines())));
    }
    only.map(|text| if text.is_empty() { "(nothing of the kind)".to_owned() } else { text })
}
