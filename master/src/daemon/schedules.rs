//! Starts the jobs of `schedule` when they are due. How far each has got is in the store, and nowhere else.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_config::{MasterConfig, Schedule, Task, Timing};
use brine_console::{Failure, one_line};
use brine_proto::duration::{describe, micros};
use brine_proto::job::{JobSpec, Share};
use brine_proto::target::{Target, shown};
use brine_proto::{Digest, frame};
use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::Master;
use super::service::Caller;
use super::submit::{Circumstances, check_call};
use crate::control::{Ground, Refusal, ScheduleInfo, Start, Submission, TargetExpression};
use crate::now_us;
use crate::store::{self, Duty, JobFilter, ScheduleMark, Store, Write};

/// A reload may bring a new schedule, and the clock may be set.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn validate(config: &MasterConfig) -> Result<(), Failure> {
    for (name, schedule) in &config.schedule {
        let wrong = |cause: String| Failure::usage(format!("the schedule `{name}` is invalid: {cause}"));
        next_time(&schedule.timing, now_us(), &TimeZone::system()).map_err(wrong)?;
        if let Task::Job { target, kind, function, subset, .. } = &schedule.task {
            check_call(function, &schedule.arguments).map_err(|refusal| wrong(refusal.message))?;
            Target::parse(*kind, target, &config.nodegroups).map_err(|error| wrong(error.to_string()))?;
            if subset.is_some_and(Share::is_zero) {
                return Err(wrong("a subset needs at least one minion".to_owned()));
            }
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

/// The schedule's next time, and that time with its splay. The splay looks random, yet a restart does not change it.
fn due(schedule: &Schedule, mark: &ScheduleMark) -> Option<(i64, i64)> {
    let time_us = next_time(&schedule.timing, mark.after_us, &TimeZone::system()).ok()?;
    let splay_us = Digest::of(&frame::to_bytes(&(&mark.name, time_us))).prefix() % (micros(schedule.splay) + 1);
    Some((time_us, time_us.saturating_add_unsigned(splay_us)))
}

/// Whether the clock has gone back so far that the schedule should count from now. A cron time that has been run is
/// not run again, as long as that holds up the next by less than the pattern's own period.
fn is_ahead(schedule: &Schedule, mark: &ScheduleMark, now_us: i64) -> bool {
    let next = |after_us| next_time(&schedule.timing, after_us, &TimeZone::system()).ok();
    let period_us = || next(now_us).and_then(|first_us| Some(next(first_us)? - first_us));
    mark.after_us > now_us
        && (matches!(schedule.timing, Timing::Every(_))
            || period_us().is_none_or(|period_us| mark.after_us - now_us > period_us))
}

pub(super) async fn run(master: Arc<Master>) {
    let (started, mut had_any) = (Instant::now(), true);
    loop {
        let has_any = !master.config().schedule.is_empty();
        let mut pause = LOOK_INTERVAL;
        if (has_any || had_any) && master.store.is_in_touch() {
            match start_due(&master, started).await {
                Ok(until_next) => (pause, had_any) = (until_next, has_any),
                Err(error) => tracing::warn!("cannot follow the schedules: {error}"),
            }
        }
        tokio::time::sleep(pause).await;
    }
}

/// Returns when to look again.
async fn start_due(master: &Arc<Master>, started: Instant) -> store::Result<Duration> {
    let (config, mut owned) = (master.config(), Vec::new());
    for (name, schedule) in &config.schedule {
        owned.extend(master.cluster.claim(&Duty::schedule(name)).await.then_some((name, schedule)));
    }
    // Read only now, since an earlier owner may have moved them on until the claim.
    master.catch_up().await?;
    let marks = master.read(Store::schedules).await?;
    for ScheduleMark { name, .. } in marks.iter().filter(|mark| !config.schedule.contains_key(&mark.name)) {
        let duty = Duty::schedule(name);
        // One that this master never had may be that of a master that is away.
        if master.cluster.holds(&duty) {
            master.writer.write(vec![Write::DeleteSchedule { name: name.clone() }, Write::Resign(duty)]).await?;
        }
    }
    let mut pause = LOOK_INTERVAL;
    for (name, schedule) in owned {
        let now = now_us();
        let Some(mark) = marks.iter().find(|mark| mark.name == *name) else {
            let first = ScheduleMark { name: name.clone(), after_us: now, jid: None };
            master.writer.write(vec![Write::Schedule(first)]).await?;
            continue;
        };
        if is_ahead(schedule, mark, now) {
            master.writer.write(vec![Write::Schedule(ScheduleMark { after_us: now, ..mark.clone() })]).await?;
            continue;
        }
        let started_us = now.saturating_sub_unsigned(micros(started.elapsed()));
        let Some((time_us, mut start_us)) = due(schedule, mark) else { continue };
        if mark.after_us < started_us {
            // The minions need time to return to a master that has just started.
            start_us = start_us.max(started_us.saturating_add_unsigned(micros(config.lost_after.0)));
        }
        if start_us > now {
            pause = pause.min(Duration::from_micros(start_us.abs_diff(now)));
            continue;
        }
        // However many times were missed, one run makes up for them.
        let on_time = ScheduleMark { after_us: time_us, ..mark.clone() };
        let is_behind = due(schedule, &on_time).is_some_and(|(next_us, _)| next_us <= now);
        let mark = if is_behind { ScheduleMark { after_us: now, ..on_time } } else { on_time };
        // After an outage, its time is still to be made up for.
        if let Some(refusal) =
            start(master, schedule, &mark).await.err().filter(|refusal| refusal.ground != Ground::Outage)
        {
            tracing::warn!("the schedule `{name}` starts nothing this time: {}", one_line(&refusal.message, 300));
            master.writer.write(vec![Write::Schedule(mark)]).await?;
        }
    }
    Ok(pause)
}

async fn start(master: &Arc<Master>, schedule: &Schedule, mark: &ScheduleMark) -> Result<(), Refusal> {
    // The job of a step may outlive its orchestration.
    let is_own =
        |spec: &JobSpec| mark.jid.as_ref().is_some_and(|jid| spec.jid == *jid || spec.parent.as_ref() == Some(jid));
    if let Some(job) = master.dispatch.open_jobs().iter().find(|job| is_own(&job.spec) && job.is_under_way()) {
        return Err(Refusal::unable(format!("its job {} has not ended", job.spec.jid)));
    }
    let Schedule { task, arguments, time_limit, .. } = schedule.clone();
    let start = match task {
        Task::Job { target, kind, function, rollout, subset } => {
            let plain = Submission::plain(TargetExpression { kind, text: target }, &function, arguments);
            Start::Job(Submission { time_limit, rollout, subset, ..plain })
        }
        Task::Orchestration(sls) => Start::Orchestration { sls, options: arguments.named, time_limit },
    };
    let caller = Caller::own(&format!("schedule:{}", mark.name));
    let circumstances = Circumstances { schedule: Some(mark.clone()), ..Circumstances::default() };
    master.start(&caller, start, circumstances).await.map(drop)
}

pub(super) fn describe_all(config: &MasterConfig, store: &Store) -> store::Result<Vec<ScheduleInfo>> {
    let marks = store.schedules()?;
    let mut all = Vec::new();
    for (name, schedule) in &config.schedule {
        let mark = marks.iter().find(|mark| mark.name == *name);
        let last = match mark.and_then(|mark| mark.jid.clone()) {
            Some(jid) => store.jobs(&JobFilter { jid: Some(jid), limit: 1, ..JobFilter::default() })?.pop(),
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
        let next_us = mark.and_then(|mark| due(schedule, mark)).map(|(_, start_us)| start_us);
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
