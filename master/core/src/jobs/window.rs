//! How many more minions a rollout may start. It reads no clock and no store.

use std::time::Duration;

use brine_proto::job::{JobSpec, Rollout, Status};
use brine_proto::text::count;
use brine_store::tables::jobs::TargetProgress;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Start {
        places: usize,
        /// When the batch wait of a minion that has ended runs out.
        next_place_in: Option<Duration>,
    },
    /// The rollout stops, for this reason.
    Halt(String),
}

/// A change that cuts a host off must stop a rollout as surely as one that fails.
fn counts_as_failure(status: Status) -> bool {
    status.is_failure() || matches!(status, Status::Lost | Status::Expired)
}

/// Gives each target the status that an orchestration's step will judge it by. An excused failure counts as skipped.
pub(super) fn judge_as_step(spec: &JobSpec, targets: &mut [TargetProgress]) {
    for target in targets.iter_mut().filter(|_| spec.parent.is_some()) {
        if target.returned_false {
            target.status = Status::Failed;
        }
        if counts_as_failure(target.status) && spec.excused.iter().any(|id| id == target.minion.as_str()) {
            target.status = Status::Skipped;
        }
    }
}

pub(super) fn decide(rollout: &Rollout, targets: &[TargetProgress], age_us: u64) -> Decision {
    let total = targets.len();
    let released = || targets.iter().filter(|target| target.released);
    let rest_left_us = |target: &TargetProgress| {
        let until_us = target.ended_us.filter(|_| rollout.batch_wait_us > 0)?.saturating_add(rollout.batch_wait_us);
        until_us.checked_sub(age_us).filter(|left| *left > 0)
    };
    let failed: Vec<&TargetProgress> = released().filter(|target| counts_as_failure(target.status)).collect();
    let succeeded = || released().filter(|target| target.status == Status::Succeeded);
    let at_work = released().filter(|target| target.status.is_at_work()).count();
    let resting = released().filter_map(rest_left_us).count();

    let mut places = rollout.batch.map_or(total, |batch| batch.rounded_up(total).saturating_sub(at_work + resting));
    let canaries = rollout.canary.map_or(0, |canary| canary.rounded_up(total));
    if succeeded().filter(|target| rest_left_us(target).is_none()).count() < canaries {
        if let Some(TargetProgress { minion, status, .. }) = failed.first() {
            return Decision::Halt(format!("the canary {minion} did not succeed ({status})"));
        }
        places = places.min(canaries.saturating_sub(succeeded().count() + at_work));
    }
    match rollout.max_failures.map(|limit| limit.rounded_down(total)) {
        Some(limit) if failed.len() > limit => Decision::Halt(format!(
            "{} failed, first {}, and the limit is {limit}",
            count(failed.len(), "minion"),
            failed[0].minion
        )),
        _ => Decision::Start {
            places,
            next_place_in: released().filter_map(rest_left_us).min().map(Duration::from_micros),
        },
    }
}

#[cfg(test)]
mod tests {
    use brine_proto::job::Share::{Count, Percent};
    use brine_proto::job::Status::{Failed, Lost, Offline, Running, Succeeded, Waiting};

    use super::*;

    /// Each target that has ended did so 1,000 microseconds into the job.
    fn targets(statuses: &[Status]) -> Vec<TargetProgress> {
        let target = |(number, &status): (usize, &Status)| TargetProgress {
            minion: format!("web{number}").parse().unwrap(),
            status,
            released: !matches!(status, Waiting | Offline),
            ended_us: matches!(status, Succeeded | Failed).then_some(1000),
            kill_requested: false,
            returned_false: false,
        };
        statuses.iter().enumerate().map(target).collect()
    }

    fn places(rollout: &Rollout, statuses: &[Status], age_us: u64) -> Option<usize> {
        match decide(rollout, &targets(statuses), age_us) {
            Decision::Start { places, .. } => Some(places),
            Decision::Halt(_) => None,
        }
    }

    #[test]
    fn the_window_slides_and_a_place_rests_for_the_batch_wait() {
        let rollout = Rollout { batch: Some(Percent(50)), batch_wait_us: 500, ..Rollout::default() };
        assert_eq!(places(&rollout, &[Waiting; 4], 0), Some(2));
        let one_done = [Succeeded, Running, Waiting, Waiting];
        let resting = Decision::Start { places: 0, next_place_in: Some(Duration::from_micros(300)) };
        assert_eq!(decide(&rollout, &targets(&one_done), 1200), resting);
        assert_eq!(places(&rollout, &one_done, 1500), Some(1));
    }

    #[test]
    fn canaries_go_alone_and_none_of_them_may_fail() {
        let rollout = Rollout { canary: Some(Count(2)), batch_wait_us: 500, ..Rollout::default() };
        assert_eq!(places(&rollout, &[Offline, Waiting, Waiting, Waiting], 0), Some(2));
        assert_eq!(places(&rollout, &[Succeeded, Running, Waiting], 2000), Some(0));
        assert_eq!(places(&rollout, &[Succeeded, Succeeded, Waiting], 1200), Some(0));
        assert_eq!(places(&rollout, &[Succeeded, Lost, Waiting], 2000), None);
        assert_eq!(places(&rollout, &[Succeeded, Succeeded, Failed, Waiting], 2000), Some(4));
    }

    #[test]
    fn lost_minions_count_as_failures_and_offline_ones_do_not() {
        let rollout = Rollout { batch: Some(Count(1)), max_failures: Some(Count(1)), ..Rollout::default() };
        assert_eq!(places(&rollout, &[Failed, Offline, Offline, Waiting], 2000), Some(1));
        assert_eq!(places(&rollout, &[Failed, Lost, Waiting], 2000), None);
    }
}
