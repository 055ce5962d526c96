//! Splits a job's time into phases that add up to the whole.

use std::time::Duration;

use brine_proto::duration::micros;
use brine_proto::job::{PhaseTime, phase};
use indexmap::IndexMap;

type Key = (&'static str, Option<String>, Option<String>);

pub(super) struct Open {
    pub(super) phase: &'static str,
    pub(super) sls: Option<String>,
    pub(super) entered: Duration,
}

/// Every moment is charged to the innermost open phase. Times are given, not read.
pub(super) struct Phases {
    outermost: Open,
    inner: Vec<Open>,
    charged_until: Duration,
    totals: IndexMap<Key, Duration>,
}

impl Phases {
    pub(super) fn new() -> Self {
        let outermost = Open { phase: phase::DELIVERY, sls: None, entered: Duration::ZERO };
        Self { outermost, inner: Vec::new(), charged_until: Duration::ZERO, totals: IndexMap::new() }
    }

    pub(super) fn current(&self) -> &Open {
        self.inner.last().unwrap_or(&self.outermost)
    }

    pub(super) fn outermost(&self) -> &'static str {
        self.outermost.phase
    }

    pub(super) fn switch(&mut self, now: Duration, phase: &'static str) {
        self.charge(now, None);
        self.outermost = Open { phase, sls: None, entered: now };
    }

    pub(super) fn enter(&mut self, now: Duration, phase: &'static str, sls: Option<&str>) {
        self.charge(now, None);
        self.inner.push(Open { phase, sls: sls.map(str::to_owned), entered: now });
    }

    pub(super) fn leave(&mut self, now: Duration) {
        self.charge(now, None);
        self.inner.pop();
    }

    /// Records the time of a call that has just returned separately from the rest of its phase.
    pub(super) fn name_call(&mut self, now: Duration, call: String, took: Duration) {
        self.charge(now.saturating_sub(took), None);
        self.charge(now, Some(call));
    }

    /// The phases' times since this method was last called.
    pub(super) fn drain(&mut self, now: Duration) -> Vec<PhaseTime> {
        self.charge(now, None);
        let totals = self.totals.drain(..);
        totals
            .map(|((phase, sls, call), time)| PhaseTime { phase: phase.to_owned(), sls, call, us: micros(time) })
            .collect()
    }

    fn charge(&mut self, until: Duration, call: Option<String>) {
        let Some(time) = until.checked_sub(self.charged_until) else { return };
        self.charged_until = until;
        let current = self.current();
        *self.totals.entry((current.phase, current.sls.clone(), call)).or_default() += time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inner_phases_and_calls_are_not_counted_twice() {
        let at = Duration::from_micros;
        let mut phases = Phases::new();
        phases.enter(at(5), phase::RENDER, Some("a.sls"));
        phases.enter(at(10), phase::FILE_TRANSFER, None);
        phases.leave(at(30));
        phases.name_call(at(70), "cp.get_file_str".to_owned(), at(62));
        phases.leave(at(100));
        let totals: Vec<_> =
            phases.drain(at(101)).into_iter().map(|time| (time.phase, time.call.is_some(), time.us)).collect();
        let expected =
            [("delivery", false, 6), ("render", false, 35), ("file_transfer", false, 20), ("render", true, 40)];
        assert_eq!(totals, expected.map(|(phase, call, us)| (phase.to_owned(), call, us)));
    }
}
