use brine_proto::job::{Activity, MinionRecord, phase};

/// How a minion's earlier run went, from which the rest of a run of the same job is estimated.
pub struct Pace {
    /// When the first, second, ... state ended, not counting the queue.
    state_ends_ms: Vec<u64>,
    length_ms: u64,
}

impl Pace {
    pub fn of(record: &MinionRecord) -> Self {
        let queued_us = record
            .phases
            .iter()
            .filter(|time| time.phase == phase::QUEUE)
            .map(|time| time.us)
            .fold(0, u64::saturating_add);
        let working_ms = |us: u64| us.saturating_sub(queued_us) / 1000;
        let mut state_ends_ms: Vec<u64> =
            record.states.iter().map(|state| working_ms(state.timing.ended_us())).collect();
        state_ends_ms.sort_unstable();
        Self { state_ends_ms, length_ms: working_ms(record.elapsed_us) }
    }

    /// `None` while the job is queued, and once it has outlasted what the earlier run can tell.
    pub fn remaining_ms(&self, now: &Activity) -> Option<u64> {
        let done = now.states_done as usize;
        let since_last_end_ms = now.running.last().map_or(0, |newest| newest.elapsed_ms);
        let reached_ms = match done.checked_sub(1) {
            _ if now.phase == phase::QUEUE => return None,
            None => now.phase_ms,
            Some(last) => self.state_ends_ms.get(last)?.saturating_add(since_last_end_ms),
        };
        // A state that overruns does not shorten those that follow it.
        let next_end_ms = self.state_ends_ms.get(done).copied().unwrap_or(self.length_ms);
        Some(self.length_ms.saturating_sub(reached_ms.min(next_end_ms))).filter(|&left| left > 0)
    }
}

#[cfg(test)]
mod tests {
    use brine_proto::job::Running;

    use super::*;

    #[test]
    fn a_state_that_overruns_leaves_the_later_ones_their_time() {
        let pace = Pace { state_ends_ms: vec![100, 600, 1000], length_ms: 1000 };
        let left = |states_done, elapsed_ms| {
            pace.remaining_ms(&Activity {
                states_done,
                running: vec![Running { elapsed_ms, ..Running::default() }],
                ..Activity::default()
            })
        };
        assert_eq!([left(1, 200), left(1, 9000), left(2, 9000), left(4, 0)], [Some(700), Some(400), None, None]);
    }
}
