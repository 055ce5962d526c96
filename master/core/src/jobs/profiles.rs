//! Gathers what profiles, comparisons and histories are made from. Callers render them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brine_master_api::{Caller, JobFilter, JobRef, Refusal, StateRun};
use brine_profile::compare::FileChange;
use brine_profile::{Profile, StateStats, Step};
use brine_proto::job::{JobRecord, JobSpec};
use brine_proto::{Map, MinionId, glob};
use brine_transport::blocking;
use brine_tree::Manifest;
use tokio::task::JoinSet;

use super::lookup::Jobs;
use super::records::MINIONS_PER_READ;
use crate::trees::Trees;

/// A history looks back over this many jobs.
const JOBS_SEARCHED: u32 = 200;

pub struct Profiles {
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) trees: Arc<Trees>,
}

pub struct ComparedJobs {
    pub before: JobRecord,
    pub after: JobRecord,
    /// The files that differ. This is `None` if either job has no snapshot.
    pub files: Option<Vec<FileChange>>,
}

impl Profiles {
    /// Returns the job's timings. For an orchestration, it also returns those of the jobs on its critical path.
    pub async fn timings(&self, caller: &Caller, job: JobRef) -> Result<(JobRecord, Vec<Step>), Refusal> {
        let (job, mut steps) = (self.find_timings(caller, job).await?, Vec::new());
        for (id, jid) in brine_profile::jobs_on_critical_path(&job) {
            let (spec, minions) =
                self.jobs.database.read(move |store| Ok((store.job(&jid)?, store.targets(&jid)?))).await?;
            let Some(spec) = spec else { continue };
            let child = self.read_timings(spec, &minions).await?;
            steps.extend(blocking(move || Step::new(id, &child)).await);
        }
        Ok((job, steps))
    }

    pub async fn compare(&self, caller: &Caller, [before, after]: [JobRef; 2]) -> Result<ComparedJobs, Refusal> {
        let (before, after) = (self.find_timings(caller, before).await?, self.find_timings(caller, after).await?);
        let (trees, snapshots) = (self.trees.clone(), [before.spec.snapshot, after.spec.snapshot]);
        let files = blocking(move || {
            let [old, new] = snapshots.map(|snapshot| trees.manifest(snapshot?));
            Some(differences(&old?, &new?))
        });
        Ok(ComparedJobs { before, after, files: files.await })
    }

    /// The newest run comes first. Dry runs are left out, since they do other work.
    pub async fn history(
        &self,
        caller: &Caller,
        state: String,
        minion: Option<String>,
        runs: usize,
    ) -> Result<Vec<StateRun>, Refusal> {
        caller.must_see_all("see a state's history")?;
        let function = Some("state.*".to_owned());
        let filter = JobFilter { function, minion: minion.clone(), limit: JOBS_SEARCHED, ..JobFilter::default() };
        let jobs = self.jobs.list(caller, filter).await?;
        let (mut history, mut found) = (Vec::new(), 0);
        for spec in jobs.into_iter().map(|job| job.spec).filter(|spec| !spec.is_dry()) {
            if found == runs {
                break;
            }
            let jid = spec.jid.clone();
            let mut minions = self.jobs.database.read(move |store| store.targets(&jid)).await?;
            minions.retain(|id| minion.as_ref().is_none_or(|pattern| glob::matches(pattern, id.as_str())));
            let (job, pattern) = (self.read_timings(spec, &minions).await?, state.clone());
            let rows = blocking(move || state_runs(&job, &pattern)).await;
            found += usize::from(!rows.is_empty());
            history.extend(rows);
        }
        if history.is_empty() {
            return Err(Refusal::invalid(format!(
                "no state in the last {JOBS_SEARCHED} state runs has an id that matches `{state}`"
            )));
        }
        Ok(history)
    }

    async fn find_timings(&self, caller: &Caller, job: JobRef) -> Result<JobRecord, Refusal> {
        let (spec, minions) = self.jobs.find(caller, job).await?;
        Ok(self.read_timings(spec, &minions).await?)
    }

    /// Reads a job's record without what its states changed, which is most of its size.
    async fn read_timings(&self, spec: JobSpec, minions: &[MinionId]) -> brine_store::Result<JobRecord> {
        let (mut reads, shared_spec) = (JoinSet::new(), Arc::new(spec.clone()));
        for batch in minions.chunks(MINIONS_PER_READ) {
            let (records, spec, batch) = (self.jobs.records.clone(), shared_spec.clone(), batch.to_vec());
            reads.spawn(async move {
                let mut records = records.read_for_caller(&spec, batch).await?;
                for state in records.iter_mut().flat_map(|(_, record)| &mut record.states) {
                    state.changes = state.changes.take().map(|_| Map::from_iter([("changed", true)]));
                }
                brine_store::Result::Ok(records)
            });
        }
        let mut job = JobRecord { spec, minions: Vec::new() };
        for records in reads.join_all().await {
            job.minions.extend(records?);
        }
        job.minions.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(blocking(move || {
            brine_profile::complete(&mut job);
            job
        })
        .await)
    }
}

/// Analyses what [`Profiles::timings`] returned, and renders it. This blocks, and must be called within a runtime.
pub fn with_profile<T>(job: JobRecord, steps: Vec<Step>, render: impl FnOnce(&Profile<'_>) -> T) -> T {
    let rendered = render(&Profile { steps, ..Profile::new(&job) });
    // Freeing a large job takes a while, and the operator need not wait for that.
    tokio::task::spawn_blocking(move || drop(job));
    rendered
}

fn state_runs(job: &JobRecord, pattern: &str) -> Vec<StateRun> {
    let profile = Profile::new(job);
    let run = |state: &StateStats<'_>| StateRun {
        jid: job.spec.jid.clone(),
        created_us: job.spec.created_us,
        id: state.key.id.to_owned(),
        sls: state.key.sls.to_owned(),
        median_us: state.median_us(),
        max_us: state.max_us(),
        slowest_minion: state.slowest_minion().to_owned(),
        minions: state.runs.len(),
        changed: state.runs.iter().filter(|(_, run)| run.has_changes()).count(),
        failed: state.runs.iter().filter(|(_, run)| run.has_failed()).count(),
    };
    profile.states.iter().filter(|state| glob::matches(pattern, state.key.id)).map(run).collect()
}

fn differences(old: &Manifest, new: &Manifest) -> Vec<FileChange> {
    let mut versions: BTreeMap<_, [Option<_>; 2]> = BTreeMap::new();
    // The whole of a branch is not kept for ever, and its commits then have to speak for it.
    let is_whole =
        |name: &str| [old, new].iter().all(|it| it.environment(name).is_none_or(|found| found.whole.is_none()));
    for (side, manifest) in [old, new].into_iter().enumerate() {
        let whole: BTreeSet<_> =
            manifest.environments.iter().map(|(name, _)| name.as_str()).filter(|name| is_whole(name)).collect();
        for (saltenv, path, file) in manifest.files().filter(|(saltenv, ..)| whole.contains(saltenv)) {
            versions.entry((saltenv, path)).or_default()[side] = Some((file.digest, file.mode));
        }
    }
    let change = |((saltenv, path), [old, new]): ((&str, &str), [Option<_>; 2])| {
        let change = match (old, new) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        (old != new).then(|| FileChange { saltenv: saltenv.to_owned(), path: path.to_owned(), change })
    };
    versions.into_iter().filter_map(change).collect()
}
