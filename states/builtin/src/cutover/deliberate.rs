//! The deliberate differences that a dry run can show. docs/salt-differences.md has them all.

use brine_proto::glob;

use super::state::Outcome::{Fails, Unchanged, WouldChange};
use super::state::{Outcome, State};

/// A glob on the function, then Salt's and Brine's outcome, each with a glob on its comment, and the reason.
type Rule = (&'static str, (Outcome, &'static str), (Outcome, &'static str), &'static str);

const FORESEEN: &str = "Brine's dry run reports a failure that Salt meets only in the real run";
const BUILT_IN: &str = "Brine has this state built in, and this Salt cannot load it";

const RULES: &[Rule] = &[
    (
        "*",
        (Fails, "*"),
        (WouldChange, "Depends on an earlier change*"),
        "Brine's dry run allows for what an earlier state would provide",
    ),
    ("*", (Fails, "State '*' was not found in SLS*"), (WouldChange, "*"), BUILT_IN),
    ("*", (Fails, "State '*' was not found in SLS*"), (Unchanged, "*"), BUILT_IN),
    ("*", (WouldChange, "*"), (Fails, "the user * does not exist"), FORESEEN),
    ("*", (WouldChange, "*"), (Fails, "the group * does not exist"), FORESEEN),
    ("file.*", (WouldChange, "*"), (Fails, "the folder * does not exist*"), FORESEEN),
    (
        "service.dead",
        (WouldChange, "Service * not present*"),
        (Unchanged, "*"),
        "A service that does not exist is not running, so Brine's dry run has nothing to change",
    ),
    ("saltutil.sync_*", (WouldChange, "*"), (Unchanged, "*"), "Brine has nothing to sync"),
    (
        "file.copy",
        (WouldChange, "*"),
        (Unchanged, "The copy of *"),
        "With `force`, Salt copies in every run, and Brine only if the two differ",
    ),
];

pub(super) fn in_result(salt: &State, brine: &State) -> Option<&'static str> {
    if salt.was_held_back() || salt.comment.starts_with("Recursive requisite") {
        return None;
    }
    if brine.function == "service.running" && super::is_held(brine.name()) {
        return Some("Salt's minion stays stopped on a host that has been switched to Brine");
    }
    let fits = |state: &State, (outcome, comment): (Outcome, &str)| {
        state.outcome == outcome && glob::matches(comment, &state.comment)
    };
    let rule = RULES.iter().find(|(function, theirs, ours, _)| {
        glob::matches(function, &brine.function) && fits(salt, *theirs) && fits(brine, *ours)
    });
    rule.map(|(.., reason)| *reason)
}

pub(super) fn in_changes(brine: &State) -> Option<&'static str> {
    let is_at_end = brine.low.get("location").is_some_and(|location| location.as_str() == Some("end"));
    (brine.function == "file.line" && is_at_end).then_some("Salt may leave a blank line before the new one")
}

pub(super) fn in_order(release: &str) -> Option<&'static str> {
    let major = release.split('.').next().and_then(|major| major.parse::<u32>().ok());
    major
        .filter(|major| *major < 3008)
        .map(|_| "Brine orders states as Salt 3008 does, and earlier releases differ where requisites leave a choice")
}
