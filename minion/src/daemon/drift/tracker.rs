//! Decides when each watched state is checked and repaired. It is told what happened and what time it is, and does nothing itself.

use std::time::{Duration, Instant};

use brine_proto::drift::{Drift, DriftedState, MAX_NAMED_STATES, Repair};
use brine_run::drift::Finding;

/// An edit is often several steps, such as a removal and a rename.
const SETTLING_TIME: Duration = Duration::from_millis(25);
/// A check uses up this much of a state's allowance, or [`COST_OF_TIME`] times its own length if that is more. So what
/// changes all the time is checked only now and then.
const COST_OF_CHECK: Duration = Duration::from_secs(2);
const COST_OF_TIME: u32 = 20;
const ALLOWANCE: Duration = Duration::from_secs(60);
/// A service that was found starting or stopping gives no further sign when it is done.
const LATER_CHECKS: [Duration; 4] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(30), Duration::from_secs(120)];
const RETRY_PAUSE: Duration = Duration::from_secs(30);
/// After this many repairs in a row, the next waits for [`FIRST_BACKOFF`], and each later one twice as long.
const PROMPT_REPAIRS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);
/// A state that has needed no repair for this long starts afresh.
const CALM: Duration = Duration::from_secs(600);

pub(super) struct Tracked {
    /// Its place in the baseline.
    pub(super) index: usize,
    pub(super) key: u64,
    pub(super) subject: u64,
    pub(super) is_watched: bool,
    /// If it does not hold, one of the minion's own runs has superseded it.
    pub(super) is_doubtful: bool,
    pub(super) was_touched_in_run: bool,
    settles_slowly: bool,
    check_at: Option<Instant>,
    allowance_used_until: Instant,
    later_checks: usize,
    drifted: Option<Box<DriftedState>>,
    repairs: u32,
    repair_at: Instant,
}

impl Tracked {
    pub(super) fn new(index: usize, key: u64, settles_slowly: bool, now: Instant) -> Self {
        let (is_doubtful, was_touched_in_run, check_at, later_checks, drifted, repairs) = Default::default();
        let (allowance_used_until, repair_at) = (now, now);
        Self {
            index,
            key,
            subject: 0,
            is_watched: true,
            is_doubtful,
            was_touched_in_run,
            settles_slowly,
            check_at,
            allowance_used_until,
            later_checks,
            drifted,
            repairs,
            repair_at,
        }
    }

    pub(super) fn has_drifted(&self) -> bool {
        self.drifted.is_some()
    }

    pub(super) fn may_have_drifted(&self) -> bool {
        self.has_drifted() || self.check_at.is_some()
    }

    pub(super) fn check_soon(&mut self, now: Instant) {
        let allowed = self.allowance_used_until.checked_sub(ALLOWANCE).unwrap_or(now);
        self.check_by(allowed.max(now + SETTLING_TIME));
    }

    fn check_by(&mut self, at: Instant) {
        self.check_at = self.is_watched.then(|| self.check_at.map_or(at, |earlier| earlier.min(at)));
    }

    pub(super) fn touch(&mut self, is_in_run: bool, now: Instant) {
        self.was_touched_in_run |= is_in_run;
        self.is_doubtful &= is_in_run;
        self.later_checks = 0;
        self.check_soon(now);
    }

    /// Says whether a check is due, which then counts as under way.
    pub(super) fn take_check(&mut self, now: Instant) -> bool {
        self.check_at.take_if(|at| *at <= now + SETTLING_TIME / 2).is_some()
    }

    /// `finding` is `None` if the check came to nothing.
    pub(super) fn checked(&mut self, finding: Option<Finding>, took: Duration, now: Instant, now_us: i64) {
        self.allowance_used_until =
            self.allowance_used_until.max(now) + COST_OF_CHECK.max(took * COST_OF_TIME).min(LONGEST_BACKOFF);
        let Some(Finding { drifted, .. }) = finding else { return self.check_by(now + RETRY_PAUSE) };
        let since_us = self.drifted.take().map_or(now_us, |earlier| earlier.since_us);
        match (drifted, std::mem::take(&mut self.is_doubtful)) {
            (None, _) => {}
            (Some(_), true) => (self.is_watched, self.check_at) = (false, None),
            (Some(drifted), false) => {
                self.drifted = Some(Box::new(DriftedState { since_us, ..drifted }));
                if let Some(pause) = LATER_CHECKS.get(self.later_checks).filter(|_| self.settles_slowly) {
                    self.later_checks += 1;
                    self.check_by(now + *pause);
                }
            }
        }
    }

    fn wants_repair(&self) -> bool {
        !self.is_doubtful && self.drifted.as_ref().is_some_and(|drifted| drifted.repair == Repair::Pending)
    }

    /// Says whether a repair is due, which then counts as made.
    pub(super) fn take_repair(&mut self, now: Instant) -> bool {
        let is_due = self.wants_repair() && self.repair_at <= now;
        if is_due {
            self.repairs = if now >= self.repair_at + CALM { 1 } else { self.repairs + 1 };
            let doublings = self.repairs.checked_sub(PROMPT_REPAIRS);
            self.repair_at =
                now + doublings.map_or(Duration::ZERO, |it| (FIRST_BACKOFF * (1 << it.min(10))).min(LONGEST_BACKOFF));
        }
        is_due
    }

    pub(super) fn next_due(&self, repairs: bool) -> Option<Instant> {
        self.check_at.into_iter().chain((repairs && self.wants_repair()).then_some(self.repair_at)).min()
    }
}

/// `being_repaired` are the places in `states` of those whose repair is under way, or is yet to be confirmed.
pub(super) fn report(states: &[Tracked], repairs: bool, being_repaired: &[usize], now: Instant) -> Drift {
    let describe = |(place, state): (usize, &Tracked)| {
        let drifted = state.drifted.as_deref()?.clone();
        let repair = match drifted.repair {
            _ if !repairs => Repair::Off,
            Repair::Pending if state.repair_at > now && !being_repaired.contains(&place) => Repair::BackingOff,
            possible => possible,
        };
        Some(DriftedState { repair, ..drifted })
    };
    let count = states.iter().filter(|state| state.has_drifted()).count() as u32;
    Drift { count, states: states.iter().enumerate().filter_map(describe).take(MAX_NAMED_STATES).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drifted() -> Finding {
        let [id, sls, function, name] = Default::default();
        Finding {
            index: 0,
            drifted: Some(DriftedState { id, sls, function, name, since_us: 0, repair: Repair::Pending }),
        }
    }

    #[test]
    fn repairs_back_off_while_something_fights_them_and_start_afresh_after_a_calm() {
        let start = Instant::now();
        let (mut state, mut now, mut seconds) = (Tracked::new(0, 0, false, start), start, Vec::new());
        state.checked(Some(drifted()), Duration::ZERO, now, 0);
        for _ in 0..11 {
            now = now.max(state.next_due(true).unwrap());
            assert!(state.take_repair(now));
            seconds.push((now - start).as_secs());
        }
        assert_eq!(seconds, [0, 0, 0, 60, 180, 420, 900, 1860, 3780, 7380, 10980]);
        now += LONGEST_BACKOFF + CALM;
        assert_eq!([(); 4].map(|()| state.take_repair(now)), [true, true, true, false]);
        assert_eq!(report(&[state], true, &[], now).states[0].repair, Repair::BackingOff);
    }

    #[test]
    fn what_changes_all_the_time_is_checked_only_now_and_then() {
        let start = Instant::now();
        let (mut state, mut checks) = (Tracked::new(0, 0, false, start), 0);
        for now in (0..36_000).map(|tenth| start + Duration::from_millis(100) * tenth) {
            state.touch(false, now);
            if state.take_check(now) {
                checks += 1;
                state.checked(Some(Finding { index: 0, drifted: None }), Duration::from_millis(500), now, 0);
            }
        }
        assert!((355..=370).contains(&checks), "{checks}");
    }

    #[test]
    fn a_state_that_a_run_has_superseded_is_dropped_unless_someone_else_touches_it_first() {
        let now = Instant::now();
        let outcomes = [false, true].map(|is_touched| {
            let mut state = Tracked { is_doubtful: true, ..Tracked::new(0, 0, false, now) };
            if is_touched {
                state.touch(false, now);
            }
            state.checked(Some(drifted()), Duration::ZERO, now, 0);
            (state.is_watched, state.has_drifted())
        });
        assert_eq!(outcomes, [(false, false), (true, true)]);
    }
}
