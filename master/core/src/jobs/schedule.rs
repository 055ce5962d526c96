//! When each schedule is due. The worker that starts its jobs is in `brine-workers`.

use brine_config::{MasterConfig, Schedule, Task, Timing};
use brine_master_api::{Caller, JobFilter, Refusal, ScheduleInfo};
use brine_proto::duration::{describe, micros};
use brine_proto::target::{Target, shown};
use brine_proto::{Digest, frame};
use brine_store::tables::schedules::ScheduleState;
use brine_store::{Clock, Store};
use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::policy;
use crate::config::LiveConfig;
use crate::database::Database;

pub struct Schedules {
    pub(crate) config: LiveConfig,
    pub(crate) database: Database,
}

impl Schedules {
    pub async fn list(&self, caller: &Caller) -> Result<Vec<ScheduleInfo>, Refusal> {
        caller.must_see_all("list schedules")?;
        let config = self.config.get();
        Ok(self.database.read(move |store| describe_all(&config, store)).await?)
    }
}

pub fn validate(config: &MasterConfig, clock: &Clock) -> Result<(), Refusal> {
    for (name, schedule) in &config.schedule {
        let wrong =
            |cause: &dyn std::fmt::Display| Refusal::invalid(format!("the schedule `{name}` is invalid: {cause}"));
        next_time(&schedule.timing, clock.now_us(), &TimeZone::system()).map_err(|cause| wrong(&cause))?;
        if let Task::Job { target, kind, function, subset, .. } = &schedule.task {
            policy::check_call(function, &schedule.arguments).map_err(|refusal| wrong(&refusal))?;
            Target::parse(*kind, target, &config.nodegroups).map_err(|error| wrong(&error))?;
            subset.map_or(Ok(()), policy::check_subset).map_err(|refusal| wrong(&refusal))?;
        }
    }
    Ok(())
}

fn next_time(timing: &Timing, after_us: i64, zone: &TimeZone) -> Result<i64, String> {
    match timing {
        Timing::Every(interval) => Ok(after_us.saturating_add_unsigned(micros(*interval))),
        Timing::Cron(pattern) => {
            let wrong = |error| format!("`{pattern}` names no time to come: {error}");
            let after =
                Timestamp::from_second(after_us / 1_000_000).unwrap_or_default().to_zoned_datetime(zone.clone());
            let next = pattern.parse::<Cron>().and_then(|cron| cron.find_next_occurrence(&after, false));
            Ok(next.map_err(wrong)?.timestamp().as_microsecond())
        }
    }
}

/// Returns the schedule's next time, and that time with its splay. The splay looks random, yet a restart does not change it.
pub fn due(schedule: &Schedule, state: &ScheduleState) -> Option<(i64, i64)> {
    let time_us = next_time(&schedule.timing, state.after_us, &TimeZone::system()).ok()?;
    let splay_us = Digest::of(&frame::to_bytes(&(&state.name, time_us))).prefix() % (micros(schedule.splay) + 1);
    Some((time_us, time_us.saturating_add_unsigned(splay_us)))
}

/// Whether the clock has gone back so far that the schedule should count from now. A cron time that has been run is
/// not run again, as long as that holds up the next by less than the pattern's own period.
pub fn is_ahead(schedule: &Schedule, state: &ScheduleState, now_us: i64) -> bool {
    let next = |after_us| next_time(&schedule.timing, after_us, &TimeZone::system()).ok();
    let period_us = || next(now_us).and_then(|first_us| Some(next(first_us)? - first_us));
    state.after_us > now_us
        && (matches!(schedule.timing, Timing::Every(_))
            || period_us().is_none_or(|period_us| state.after_us - now_us > period_us))
}

fn describe_all(config: &MasterConfig, store: &Store) -> brine_store::Result<Vec<ScheduleInfo>> {
    let states = store.schedules()?;
    let mut all = Vec::new();
    for (name, schedule) in &config.schedule {
        let state = states.iter().find(|state| state.name == *name);
        let last = match state.and_then(|state| state.jid.clone()) {
            Some(jid) => store.jobs(&JobFilter::only(jid))?.pop(),
            None => None,
        };
        let when = match &schedule.timing {
            Timing::Every(interval) => format!("every {}", describe(*interval)),
            Timing::Cron(pattern) => pattern.clone(),
        };
        let what = match &schedule.task {
            Task::Job { target, kind, function, .. } => format!("{function} on {}", shown(*kind, target)),
            Task::Orchestration(sls) => format!("orchestrate {sls}"),
        };
        let next_us = state.and_then(|state| due(schedule, state)).map(|(_, start_us)| start_us);
        all.push(ScheduleInfo { name: name.clone(), when, what, next_us, last });
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(pattern: &str, after: &str) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let after_us = after.parse::<Timestamp>().unwrap().as_microsecond();
        let next_us = next_time(&Timing::Cron(pattern.to_owned()), after_us, &zone)?;
        Ok(Timestamp::from_microsecond(next_us).unwrap().to_string())
    }

    #[test]
    fn a_cron_time_is_local_and_comes_once() {
        assert_eq!(next("30 4 * * mon", "2026-01-01T00:00:00Z").unwrap(), "2026-01-05T03:30:00Z");
        assert_eq!(next("30 4 * * *", "2026-07-01T02:30:00.5Z").unwrap(), "2026-07-02T02:30:00Z");
        // 02:30 happens twice on that day.
        assert_eq!(next("30 2 * * *", "2026-10-25T00:30:00Z").unwrap(), "2026-10-26T01:30:00Z");
        assert!(next("61 * * * *", "2026-01-01T00:00:00Z").is_err());
    }
}
