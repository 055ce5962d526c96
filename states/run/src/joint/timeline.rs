//! Spreads the time of a joint transaction over its members, so that a profile can pin it on the right states.
//!
//! The members are shown one after another within the time that the leader really took.

use std::collections::HashMap;

use brine_api::Resource;
use brine_proto::duration::micros;
use brine_proto::job::{Blocker, StateResult};

use super::Joints;

type Release = Option<(u32, Blocker)>;

#[derive(Default)]
pub(crate) struct Timeline {
    slices: HashMap<usize, Slice>,
    /// A member is shown as ending before it really did. This is what those that it released were then waiting for.
    stand_ins: HashMap<u32, Release>,
}

struct Slice {
    started_us: u64,
    duration_us: u64,
    previous: usize,
}

impl Timeline {
    /// Call this with the result of each state, in the order in which they end.
    pub(crate) fn place(&mut self, joints: &Joints, index: usize, result: &mut StateResult) {
        let (timing, schedule) = (&mut result.timing, &mut result.schedule);
        if let Some(stand_in) = schedule.released_by.as_ref().and_then(|(other, _)| self.stand_ins.get(other)) {
            schedule.released_by = stand_in.clone();
        }
        let after = |other: usize| Some((other as u32, Blocker::Lock(Resource::PackageManager.to_string())));
        if let Some(shares) = joints.shares.lock().remove(&index) {
            schedule.may_join = false;
            timing.duration_us = shares.iter().fold(timing.duration_us, |us, it| us.saturating_sub(micros(it.1)));
            let (mut started_us, mut previous) = (timing.ended_us(), index);
            for (member, share) in shares.into_iter().filter(|(_, share)| !share.is_zero()) {
                self.slices.insert(member, Slice { started_us, duration_us: micros(share), previous });
                (started_us, previous) = (started_us + micros(share), member);
            }
            self.stand_ins.extend((previous != index).then(|| (index as u32, after(previous))));
        } else if let Some(slice) = self.slices.remove(&index) {
            schedule.may_join = false;
            // A member that was left with more work of its own is shown in its own turn.
            if timing.duration_us < slice.duration_us {
                let released_by = std::mem::replace(&mut schedule.released_by, after(slice.previous));
                self.stand_ins.insert(index as u32, released_by);
                timing.waited_us = timing.waited_us.saturating_sub(timing.started_us.saturating_sub(slice.started_us));
                (timing.started_us, timing.duration_us) = (slice.started_us, slice.duration_us);
            }
        }
    }
}
