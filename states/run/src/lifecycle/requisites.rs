//! What a state's requisites say about whether it runs.

use brine_compile::{Requisite, RequisiteKind as Kind};

/// How a state ended, or would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Settled {
    /// `None` is "would change".
    pub(crate) result: Option<bool>,
    pub(crate) changed: bool,
    /// False where its own requisites kept it from running.
    pub(crate) ran: bool,
}

impl Settled {
    pub(crate) fn failed(self) -> bool {
        self.result == Some(false)
    }

    fn changed_well(self) -> bool {
        self.changed && !self.failed()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// With the watched states that changed.
    Run {
        triggers: Vec<usize>,
    },
    /// With the states that failed.
    Blocked(Vec<usize>),
    NotNeeded(&'static str),
}

/// Requisites for which `outcome` has no answer are left out: a `prereq` tries its target before all have settled.
pub(super) fn judge(requisites: &[Requisite], outcome: impl Fn(&Requisite) -> Option<Settled>) -> Verdict {
    let known: Vec<(Requisite, Settled)> =
        requisites.iter().filter_map(|requisite| Some((*requisite, outcome(requisite)?))).collect();
    let of = |kinds: &'static [Kind]| known.iter().filter(move |(requisite, _)| kinds.contains(&requisite.kind));
    let targets = |kinds, wanted: fn(Settled) -> bool| -> Vec<usize> {
        of(kinds).filter(|(_, settled)| wanted(*settled)).map(|(requisite, _)| requisite.target).collect()
    };
    // Whether there are requisites of these kinds, and none is as wanted.
    let none = |kinds, wanted| of(kinds).next().is_some() && targets(kinds, wanted).is_empty();

    let mut failed = targets(&[Kind::Require, Kind::Watch, Kind::Prereq, Kind::Prerequired], Settled::failed);
    for any in [&[Kind::RequireAny], &[Kind::WatchAny]] {
        if none(any, |settled| settled.ran && !settled.failed()) {
            failed.extend(targets(any, Settled::failed));
        }
    }
    if !failed.is_empty() {
        failed.sort_unstable();
        failed.dedup();
        return Verdict::Blocked(failed);
    }
    if none(&[Kind::Prereq], |settled| settled.result.is_none()) {
        return Verdict::NotNeeded("No changes detected");
    }

    // In a dry run a pending change may yet fail, so its handler is predicted.
    let may_have_failed = |settled: Settled| settled.result != Some(true);
    if none(&[Kind::OnFail], may_have_failed)
        || none(&[Kind::OnFailAny], may_have_failed)
        || !targets(&[Kind::OnFailAll], |settled| settled.result == Some(true)).is_empty()
    {
        return Verdict::NotNeeded("State was not run because its onfail requisites did not fail");
    }
    if none(&[Kind::OnChanges, Kind::OnChangesAny], Settled::changed_well) {
        return Verdict::NotNeeded("State was not run because none of its onchanges requisites changed");
    }
    Verdict::Run { triggers: targets(&[Kind::Watch, Kind::WatchAny], Settled::changed_well) }
}
