//! The writes about jobs.

use std::collections::HashMap;

use brine_proto::job::{Ending, Event, Exit, JobSpec, Status, Transit};
use brine_proto::wire::MAX_JOB_BYTES;
use brine_proto::{JobId, MinionId, frame};

use super::Ledger;
use super::drift::Highstate;
use crate::store::sql::{Put, Row, Sql, cells};
use crate::store::{ApprovalChange, Change, Duty, Happening, OpenJob, OpenTarget, Receipt, Result, Standing, Write};

const JOBS: Put = Put::new("jobs", &[], "jid, created_us, function, actor, snapshot, spec, highstate");
const TALLIES: Put = Put::new("tallies", &["jid"], "open, awaited, bytes");
const SEALED: Put = Put::new("sealed_arguments", &[], "jid, sealed");
const TARGETS: Put = Put::new(
    "targets",
    &["jid", "minion"],
    "status, open, reason, kill_requested, event_count, event_bytes, would_change, released_us, wall_us, ending",
);
const EVENTS: Put = Put::new("events", &[], "jid, minion, first, events");
// A late result of an older run does not replace that of a newer one.
const LAST_RUNS: Put = Put::new("last_runs", &["minion"], "jid").only_if("last_runs.jid < excluded.jid");
const CALLS: Put = Put::new("calls", &[], "jid, minion");

const STATE_RUNS: [&str; 8] = [
    "state.apply",
    "state.highstate",
    "state.sls",
    "state.sls_id",
    "state.single",
    "state.high",
    "state.top",
    "state.test",
];
/// About what a target's row, its entry in the feed and their indexes take.
const TARGET_BYTES: usize = 400;

fn may_set_grains(function: &str) -> bool {
    function.starts_with("grains.") || function == "state.single"
}

#[derive(Default)]
pub(super) struct Job {
    is_state_run: bool,
    may_set_grains: bool,
    pub(super) highstate: Option<Highstate>,
    open: i64,
    awaited: i64,
    bytes: i64,
    /// Those that this commit names.
    targets: HashMap<MinionId, Target>,
}

#[derive(Clone, Default)]
struct Target {
    status: Status,
    open: bool,
    reason: Option<String>,
    kill_requested: bool,
    event_count: u64,
    event_bytes: u64,
    would_change: bool,
    released_us: Option<u64>,
    /// Set once the minion's own ending is stored, after which the row never changes.
    wall_us: Option<u64>,
}

impl Target {
    fn is_awaited(&self) -> bool {
        self.open && self.status != Status::Lost
    }

    fn read(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            status: row.parsed(1)?,
            open: row.flag(2)?,
            reason: row.maybe(3, Row::parsed)?,
            kill_requested: row.flag(4)?,
            event_count: row.unsigned(5)?,
            event_bytes: row.unsigned(6)?,
            would_change: row.flag(7)?,
            released_us: row.maybe(8, Row::unsigned)?,
            wall_us: row.maybe(9, Row::unsigned)?,
        })
    }
}

pub(super) fn load<'w>(db: &mut dyn Sql, writes: impl Iterator<Item = &'w Write>) -> Result<HashMap<JobId, Job>> {
    let mut named: HashMap<&JobId, Vec<&str>> = HashMap::new();
    for write in writes {
        match write {
            Write::Report { jid, minion, .. }
            | Write::Standing { jid, minion, .. }
            | Write::Release { jid, minion, .. }
            | Write::KillRequested { jid, minion } => named.entry(jid).or_default().push(minion.as_str()),
            Write::DeleteJob { jid } => drop(named.entry(jid).or_default()),
            _ => {}
        }
    }
    let mut jobs = HashMap::new();
    let sql = "SELECT jid, function, CASE WHEN highstate = 1 THEN spec END, open, awaited, bytes
               FROM jobs JOIN tallies USING (jid) WHERE jid = ?KEY";
    db.each_of(sql, &[], &named.keys().map(|jid| jid.as_str()).collect::<Vec<_>>(), &mut |row| {
        let function: String = row.parsed(1)?;
        let (is_state_run, may_set_grains) = (STATE_RUNS.contains(&function.as_str()), may_set_grains(&function));
        let highstate = row.maybe(2, Row::decoded)?.as_ref().and_then(Highstate::of);
        let (open, awaited, bytes) = (row.number(3)?, row.number(4)?, row.number(5)?);
        jobs.insert(
            row.parsed(0)?,
            Job { is_state_run, may_set_grains, highstate, open, awaited, bytes, targets: HashMap::new() },
        );
        Ok(())
    })?;
    let sql =
        "SELECT minion, status, open, reason, kill_requested, event_count, event_bytes, would_change, released_us,
                      wall_us
               FROM targets WHERE jid = ?1 AND minion = ?KEY";
    for (jid, job) in &mut jobs {
        db.each_of(sql, &cells![jid], &named[jid], &mut |row| {
            job.targets.insert(row.parsed(0)?, Target::read(row)?);
            Ok(())
        })?;
    }
    Ok(jobs)
}

impl Ledger<'_> {
    /// `None` if the minion has no part in the job.
    fn target(&self, jid: &JobId, minion: &MinionId) -> Option<Target> {
        self.jobs.get(jid)?.targets.get(minion).cloned()
    }

    fn save(&mut self, jid: &JobId, minion: &MinionId, target: Target, ending: Option<Vec<u8>>) -> Result<()> {
        let Target {
            status, open, kill_requested, event_count, event_bytes, would_change, released_us, wall_us, ..
        } = target;
        let (status, reason) = (status.name(), target.reason.as_ref());
        self.put(
            &TARGETS,
            cells![
                jid,
                minion,
                status,
                open,
                reason,
                kill_requested,
                event_count,
                event_bytes,
                would_change,
                released_us,
                wall_us,
                ending
            ],
        )?;
        let job = self.jobs.entry(jid.clone()).or_default();
        let awaited = target.is_awaited();
        let old = job.targets.insert(minion.clone(), target).unwrap_or_default();
        job.open += i64::from(open) - i64::from(old.open);
        job.awaited += i64::from(awaited) - i64::from(old.is_awaited());
        if old.open && !open {
            match self.changes.last_mut() {
                Some(Change::Closed(last, minions)) if last == jid => minions.push(minion.clone()),
                _ => self.changes.push(Change::Closed(jid.clone(), vec![minion.clone()])),
            }
        }
        Ok(())
    }

    fn charge(&mut self, jid: &JobId, bytes: usize) {
        self.jobs.entry(jid.clone()).or_default().bytes += bytes as i64;
        self.head.job_bytes += bytes as i64;
    }

    fn tell_standing(&mut self, jid: &JobId, minion: &MinionId, Target { status, reason, .. }: &Target) {
        self.changes.push(Change::Standing {
            jid: jid.clone(),
            minion: minion.clone(),
            status: *status,
            reason: reason.clone(),
        });
    }

    pub(super) fn save_tallies(&mut self) -> Result<()> {
        for (jid, job) in std::mem::take(&mut self.jobs) {
            self.put(&TALLIES, cells![&jid, job.open, job.awaited, job.bytes])?;
            if job.open == 0 {
                self.end_duty(Duty::job(&jid))?;
            }
        }
        Ok(())
    }

    pub(super) fn open_job(
        &mut self,
        spec: &JobSpec,
        sealed: Option<&[u8]>,
        targets: &[(MinionId, Standing)],
        follow: bool,
    ) -> Result<()> {
        let (jid, encoded, is_highstate) = (&spec.jid, frame::to_bytes(spec), spec.is_highstate());
        let is_state_run = STATE_RUNS.contains(&spec.function.as_str());
        self.jobs.insert(
            jid.clone(),
            Job {
                is_state_run,
                may_set_grains: may_set_grains(&spec.function),
                highstate: Highstate::of(spec),
                ..Job::default()
            },
        );
        self.charge(jid, encoded.len() + sealed.map_or(0, <[u8]>::len) + TARGET_BYTES * (1 + targets.len()));
        self.put(
            &JOBS,
            cells![jid, spec.created_us, &spec.function, &spec.user, spec.snapshot, encoded, is_highstate],
        )?;
        sealed.map_or(Ok(()), |sealed| self.put(&SEALED, cells![jid, sealed]))?;
        self.announce(Some(jid), None, &Happening::JobSubmitted)?;
        let mut job = OpenJob { spec: spec.clone(), sealed: sealed.map(<[u8]>::to_vec), targets: Vec::new() };
        for (minion, standing) in targets {
            if spec.by_minion {
                self.put(&CALLS, cells![jid, minion])?;
            }
            let Standing { status, reason, open } = standing.clone();
            self.save(jid, minion, Target { status, open, reason: reason.clone(), ..Target::default() }, None)?;
            if open {
                job.targets.push(OpenTarget {
                    minion: minion.clone(),
                    status,
                    reason,
                    has_events: false,
                    kill_requested: false,
                });
            } else {
                self.announce(Some(jid), Some(minion), &Happening::MinionEnded { status })?;
            }
        }
        let age_us = (crate::now_us() - spec.created_us).max(0).cast_unsigned();
        self.changes.push(Change::Opened { job: Box::new(job), age_us, follow });
        self.end_if_over(jid)
    }

    pub(super) fn set_standing(&mut self, jid: &JobId, minion: &MinionId, standing: &Standing) -> Result<()> {
        let Standing { status, reason, open } = standing.clone();
        // Several masters may notice the same thing.
        let is_news = |old: &Target| old.open && (old.status != status || !open);
        let Some(old) = self.target(jid, minion).filter(is_news) else { return Ok(()) };
        let target = Target { status, open, reason, ..old };
        if open {
            self.tell_standing(jid, minion, &target);
        }
        self.save(jid, minion, target, None)?;
        match (open, status) {
            (false, _) => self.announce(Some(jid), Some(minion), &Happening::MinionEnded { status })?,
            (true, Status::Lost) => self.announce(Some(jid), Some(minion), &Happening::MinionLost)?,
            (true, _) => return Ok(()),
        }
        self.end_if_over(jid)
    }

    /// Approves the grains that the job sets, now that the minion has it.
    fn note_sent(&mut self, jid: &JobId, minion: &MinionId) -> Result<()> {
        if !self.jobs[jid].may_set_grains {
            return Ok(());
        }
        crate::store::approvals::write(self.db, minion, &ApprovalChange::Sent(jid.clone()))
    }

    pub(super) fn release(&mut self, jid: &JobId, minion: &MinionId, age_us: u64) -> Result<()> {
        let is_due = |target: &Target| target.status == Status::Waiting && !target.kill_requested;
        let Some(old) = self.target(jid, minion).filter(is_due) else { return Ok(()) };
        self.note_sent(jid, minion)?;
        match self.changes.last_mut() {
            Some(Change::Released(last, minions)) if last == jid => minions.push(minion.clone()),
            _ => self.changes.push(Change::Released(jid.clone(), vec![minion.clone()])),
        }
        self.save(jid, minion, Target { status: Status::Queued, reason: None, released_us: Some(age_us), ..old }, None)
    }

    pub(super) fn request_kill(&mut self, jid: &JobId, minion: &MinionId) -> Result<()> {
        let Some(old) = self.target(jid, minion).filter(|target| target.open) else { return Ok(()) };
        match self.changes.last_mut() {
            Some(Change::KillRequested(last, minions)) if last == jid => minions.push(minion.clone()),
            _ => self.changes.push(Change::KillRequested(jid.clone(), vec![minion.clone()])),
        }
        self.save(jid, minion, Target { kill_requested: true, ..old }, None)
    }

    pub(super) fn report(
        &mut self,
        jid: &JobId,
        minion: &MinionId,
        first: u64,
        events: &[Event],
        ending: Option<&(Ending, Transit)>,
    ) -> Result<Receipt> {
        let Some(mut target) = self.target(jid, minion) else { return Ok(Receipt { events: 0, ended: true }) };
        let stored = Receipt { events: target.event_count, ended: target.wall_us.is_some() };
        if stored.ended || first > stored.events {
            return Ok(stored);
        }
        if stored.events == 0 && target.open && target.status != Status::Waiting && !target.kill_requested {
            self.note_sent(jid, minion)?;
        }
        let (fresh, status) = (events.get((stored.events - first) as usize..).unwrap_or_default(), target.status);
        if !fresh.is_empty() {
            let body = frame::to_bytes(&fresh);
            target.event_bytes += frame::weight(&body) as u64;
            // A minion keeps to the limit by itself, so only a faulty one gets this far.
            if target.event_bytes > 2 * MAX_JOB_BYTES {
                let ending = Ending::aborted(Status::Failed, "the minion sent more results than one job may have");
                return self.end(jid, minion, target, &(ending, Transit::default()));
            }
            self.charge(jid, body.len());
            self.put(&EVENTS, cells![jid, minion, stored.events, body])?;
            target.event_count += fresh.len() as u64;
            target.would_change |=
                fresh.iter().any(|event| matches!(event, Event::State(state) if state.result.is_none()));
            if target.open && fresh.contains(&Event::Started) {
                (target.status, target.reason) = (Status::Running, None);
            }
        }
        if let Some(ending) = ending {
            return self.end(jid, minion, target, ending);
        }
        if target.status != status {
            self.tell_standing(jid, minion, &target);
        }
        let receipt = Receipt { events: target.event_count, ended: false };
        self.save(jid, minion, target, None).map(|()| receipt)
    }

    fn end(
        &mut self,
        jid: &JobId,
        minion: &MinionId,
        mut target: Target,
        ended: &(Ending, Transit),
    ) -> Result<Receipt> {
        let ((ending, transit), encoded) = (ended, frame::to_bytes(ended));
        let (status, receipt) = (ending.status, Receipt { events: target.event_count, ended: true });
        let wall_us = ending.elapsed_us.saturating_add(transit.delivery_us).saturating_add(transit.return_us);
        if self.jobs[jid].is_state_run {
            self.put(&LAST_RUNS, cells![minion, jid])?;
        }
        self.judge_drift(jid, minion, status, target.would_change)?;
        self.charge(jid, encoded.len());
        (target.status, target.open, target.reason) = (status, false, None);
        target.wall_us = Some(wall_us.min(i64::MAX.cast_unsigned()));
        self.save(jid, minion, target, Some(encoded))?;
        self.announce(Some(jid), Some(minion), &Happening::MinionEnded { status })?;
        self.end_if_over(jid).map(|()| receipt)
    }

    /// Once no minion is awaited, the job's outcome is known. Its secret is kept while a retry could need it.
    fn end_if_over(&mut self, jid: &JobId) -> Result<()> {
        if self.jobs[jid].awaited > 0 {
            return Ok(());
        }
        let statuses =
            self.db.rows("SELECT DISTINCT status FROM targets WHERE jid = ?1", &cells![jid], |row| row.parsed(0))?;
        let exit = Exit::of(statuses);
        if exit == Exit::Success || self.jobs[jid].targets.contains_key(MinionId::MASTER) {
            self.execute("DELETE FROM sealed_arguments WHERE jid = ?1", &cells![jid])?;
        }
        self.announce(Some(jid), None, &Happening::JobEnded { exit })
    }

    pub(super) fn delete_job(&mut self, jid: &JobId) -> Result<()> {
        if self.member.is_some() && self.db.exists("SELECT watcher FROM watchers WHERE jid = ?1", &cells![jid])? {
            return Ok(());
        }
        let Some(job) = self.jobs.remove(jid) else { return Ok(()) };
        self.head.job_bytes -= job.bytes;
        self.has_deleted_jobs = true;
        for table in [
            "events",
            "checkpoints",
            "feed",
            "targets",
            "sealed_arguments",
            "idempotency_keys",
            "calls",
            "tallies",
            "jobs",
        ] {
            self.execute(&format!("DELETE FROM {table} WHERE jid = ?1"), &cells![jid])?;
        }
        self.changes.push(Change::Deleted(jid.clone()));
        self.end_duty(Duty::job(jid))
    }
}
