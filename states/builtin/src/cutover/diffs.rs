//! Reads the unified diffs of both programs, each of which may cut its hunks differently.

use std::collections::BTreeMap;

const NO_LINE_END: &str = "\n\\ No newline at end of file\n";

#[derive(Default)]
struct Diff<'a> {
    /// The old lines that the diff shows, by their number from 0.
    old: BTreeMap<usize, &'a str>,
    removed: Vec<usize>,
    /// The new lines that come before each old one.
    added: BTreeMap<usize, Vec<&'a str>>,
}

/// `None` for a text that is no unified diff, such as `New file`.
fn parse(text: &str) -> Option<Diff<'_>> {
    let (mut diff, mut number) = (Diff::default(), None);
    for line in text.split_terminator('\n') {
        if let Some(range) = line.strip_prefix("@@ -").and_then(|rest| rest.split(' ').next()) {
            let (start, length) = range.split_once(',').unwrap_or((range, "1"));
            // An empty range names the line before it.
            number = Some(start.parse::<usize>().ok()?.checked_sub(usize::from(length != "0"))?);
        } else if let (Some(number), Some((mark, content))) = (&mut number, line.split_at_checked(1)) {
            match mark {
                "+" => diff.added.entry(*number).or_default().push(content),
                "-" | " " => {
                    diff.old.insert(*number, content);
                    diff.removed.extend((mark == "-").then_some(*number));
                    *number += 1;
                }
                _ => {}
            }
        }
    }
    number.map(|_| diff)
}

impl<'a> Diff<'a> {
    /// The new file. A line that neither diff shows stands there as its number.
    fn apply(&self, old: &BTreeMap<usize, &'a str>, length: usize) -> Vec<Result<&'a str, usize>> {
        let lines_at = |number: usize| {
            let kept = self.removed.binary_search(&number).is_err().then(|| old.get(&number).copied().ok_or(number));
            self.added.get(&number).into_iter().flatten().map(|line| Ok(*line)).chain(kept)
        };
        (0..=length).flat_map(lines_at).collect()
    }
}

pub(super) fn is_unified(text: &str) -> bool {
    parse(text).is_some()
}

/// What a diff was made of.
pub(super) struct Texts {
    pub(super) old: String,
    pub(super) new: String,
    /// Otherwise they have only the lines that the diff shows.
    pub(super) are_whole: bool,
}

/// `file` is the content that the diff is presumably of.
pub(super) fn texts(text: &str, file: &str) -> Option<Texts> {
    // Salt puts nothing between a last line that has no end and the next line of the diff.
    let last = file.rsplit('\n').next().filter(|last| !last.is_empty());
    let text = last.map_or(text.to_owned(), |last| text.replace(&format!("\n-{last}+"), &format!("\n-{last}\n+")));
    let (diff, lines) = (parse(&text)?, file.split_terminator('\n').enumerate().collect::<BTreeMap<_, _>>());
    let are_whole = diff.old.iter().all(|(number, line)| lines.get(number) == Some(line));
    let old = if are_whole && !diff.old.is_empty() { &lines } else { &diff.old };
    let length = old.last_key_value().map_or(0, |(number, _)| number + 1);
    let new = diff.apply(old, length).into_iter().flatten().flat_map(|line| [line, "\n"]).collect();
    Some(Texts { old: old.values().flat_map(|line| [line, "\n"]).collect(), new, are_whole })
}

/// `None` unless both are unified diffs.
pub(super) fn have_same_result(one: &str, other: &str) -> Option<bool> {
    // Where a last line has no end, Salt's diff has none either, and Brine's says so.
    if is_unified(one) && one.replace(NO_LINE_END, "") == other.replace(NO_LINE_END, "") {
        return Some(true);
    }
    let ends_open = |text: &str| !text.ends_with('\n') || text.ends_with(NO_LINE_END);
    let have_same_end = ends_open(one) == ends_open(other);
    let (one, other) = (parse(one)?, parse(other)?);
    let old: BTreeMap<_, _> = one.old.iter().chain(&other.old).map(|(number, line)| (*number, *line)).collect();
    let length = old.last_key_value().map_or(0, |(number, _)| number + 1);
    Some(have_same_end && one.apply(&old, length) == other.apply(&old, length))
}

/// The same, whatever the last line ends with. The diffs of Salt's states that edit a file do not tell that.
pub(super) fn have_same_lines(one: &str, other: &str) -> Option<bool> {
    let closed = |text: &str| format!("{}\n", text.replace(NO_LINE_END, "\n").trim_end_matches('\n'));
    Some(have_same_result(one, other)? || have_same_result(&closed(one), &closed(other))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn diffs_are_equal_if_their_results_are() {
        let moved_up = "--- \n+++ \n@@ -7,2 +7,2 @@\n+b\n a\n-b\n";
        assert_eq!(have_same_result(moved_up, "@@ -6,3 +6,3 @@\n x\n-a\n b\n+a\n"), Some(true));
        assert_eq!(have_same_result(moved_up, "@@ -7,2 +7,3 @@\n+b\n a\n b\n"), Some(false));
        assert_eq!(have_same_result("@@ -0,0 +1 @@\n+a\n", "@@ -0,0 +1 @@\n+b\n"), Some(false));
        assert_eq!(have_same_result("@@ -3 +3 @@\n-a\n+b\n", "@@ -9 +9 @@\n-a\n+b\n"), Some(false));
        assert_eq!(have_same_lines("@@ -1 +1 @@\n-a\n+b", "@@ -1 +1 @@\n-a\n+b\n"), Some(true));
        assert_eq!(have_same_result("New file", moved_up), None);
        assert_eq!(have_same_result("@@ -1 +1 @@\n-a+a\n", &format!("@@ -1 +1 @@\n-a{NO_LINE_END}+a\n")), Some(true));
        assert_eq!(have_same_result("@@ -1 +1 @@\n-a\n+b", "@@ -1 +1 @@\n-a\n+b\n"), Some(false));
    }
}
