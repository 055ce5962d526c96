//! Profiles, comparisons and histories. They are made here, so that a large job's records need not travel.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use brine_profile::compare::{Comparison, FileChange};
use brine_profile::text::Options;
use brine_profile::{Pace, Profile, Step, chart, export};
use brine_proto::job::{JobRecord, JobSpec, StateResult, Status};
use brine_proto::{Map, MinionId, glob};
use brine_tree::Manifest;
use tokio::task::JoinSet;

use super::Caller;
use super::jobs::MINIONS_PER_READ;
use crate::control::{Document, JobRef, Refusal, StateRun, View};
use crate::daemon::{Master, blocking, web};
use crate::store::{self, JobFilter};

/// Keeps an exported page small enough to attach. Failed states get as much again.
const EXPORTED_DETAIL_BYTES: usize = 8 << 20;
/// How far back a history or an estimate looks.
const JOBS_SEARCHED: u32 = 200;
/// An estimate goes by this many minions at most.
const MINIONS_PACED: usize = 256;

impl Master {
    /// A job's record for profiling: without what its states changed, which is most of its size.
    async fn timings(self: &Arc<Self>, spec: JobSpec, minions: &[MinionId]) -> store::Result<JobRecord> {
        let (mut reads, shared_spec) = (JoinSet::new(), Arc::new(spec.clone()));
        for batch in minions.chunks(MINIONS_PER_READ) {
            let (master, spec, batch) = (self.clone(), shared_spec.clone(), batch.to_vec());
            reads.spawn(async move {
                let mut records = master.shown_records(&spec, batch).await?;
                for state in records.iter_mut().flat_map(|(_, record)| &mut record.states) {
                    state.changes = state.changes.take().map(|_| Map::from_iter([("changed", true)]));
                }
                store::Result::Ok(records)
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

    /// Of the minions that the caller sees.
    async fn timings_for(self: &Arc<Self>, caller: &Caller, job: JobRef) -> Result<JobRecord, Refusal> {
        let (spec, minions) = self.find_job(caller, job).await?;
        Ok(self.timings(spec, &minions).await?)
    }

    pub(crate) async fn profile(
        self: &Arc<Self>,
        caller: &Caller,
        job: JobRef,
        options: Options,
        views: Vec<View>,
    ) -> Result<Vec<Document>, Refusal> {
        let job = self.timings_for(caller, job).await?;
        let details = if views.contains(&View::Html) { self.details_for_export(&job).await? } else { String::new() };
        let steps = self.critical_steps(&job).await?;
        blocking(move || {
            let profile = Profile { steps, ..Profile::new(&job) };
            let render = |view| match view {
                View::Data => Ok(Document::Data(brine_profile::data::render(&profile, &options))),
                View::Text => brine_profile::text::render(&profile, &options)
                    .map(|text| Document::Bytes(text.into()))
                    .map_err(Refusal::usage),
                View::Trace => Ok(Document::Bytes(export::trace(&profile))),
                View::Chart => Ok(Document::Bytes(chart::render(&profile).into())),
                View::Html => Ok(Document::Bytes(web::export(&chart::render(&profile), &details).into())),
                View::Csv => export::csv(&profile).map(Document::Bytes).map_err(Refusal::unable),
                View::Junit => export::junit(&profile).map(Document::Bytes).map_err(Refusal::unable),
            };
            let documents = views.into_iter().map(render).collect();
            drop(profile);
            // Freeing a large job takes a while, which the operator need not wait for.
            tokio::task::spawn_blocking(move || drop(job));
            documents
        })
        .await
    }

    /// Where the time went within each job on an orchestration's critical path.
    async fn critical_steps(self: &Arc<Self>, job: &JobRecord) -> store::Result<Vec<Step>> {
        let mut steps = Vec::new();
        for (id, jid) in brine_profile::jobs_on_critical_path(job) {
            let (spec, minions) = self.read(move |store| Ok((store.job(&jid)?, store.targets(&jid)?))).await?;
            let Some(spec) = spec else { continue };
            let child = self.timings(spec, &minions).await?;
            steps.extend(blocking(move || Step::new(id, &child)).await);
        }
        Ok(steps)
    }

    /// Each minion's diffs and output as one JSON object, failed minions first, for as long as there is room.
    async fn details_for_export(&self, job: &JobRecord) -> Result<String, Refusal> {
        let mut minions: Vec<_> = job.minions.iter().collect();
        minions.sort_by_key(|(_, record)| !record.status.is_failure());
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for (minion, record) in minions {
            let has_failed = record.status.is_failure();
            if bytes > EXPORTED_DETAIL_BYTES * if has_failed { 2 } else { 1 } {
                break;
            }
            let mut whole = self.job_record(job.spec.clone(), std::slice::from_ref(minion)).await?;
            if bytes > EXPORTED_DETAIL_BYTES {
                whole.minions.iter_mut().for_each(|(_, record)| record.states.retain(StateResult::has_failed));
            }
            let details = blocking(move || serde_json::to_string(&chart::details(whole))).await;
            let entry = format!("\"{minion}\":{}", details.map_err(Refusal::unable)?);
            bytes += entry.len();
            entries.push(entry);
        }
        Ok(format!("{{{}}}", entries.join(",")))
    }

    pub(crate) async fn compare(
        self: &Arc<Self>,
        caller: &Caller,
        [before, after]: [JobRef; 2],
        top: usize,
        as_data: bool,
    ) -> Result<Document, Refusal> {
        let before = self.timings_for(caller, before).await?;
        let after = self.timings_for(caller, after).await?;
        let master = self.clone();
        Ok(blocking(move || {
            let [old, new] = [&before, &after].map(|job| master.files.manifest(job.spec.snapshot?));
            let (before, after) = (Profile::new(&before), Profile::new(&after));
            let comparison = Comparison::new(&before, &after, old.zip(new).map(|(old, new)| differences(&old, &new)));
            if as_data { Document::Data(comparison.data()) } else { Document::Bytes(comparison.text(top).into()) }
        })
        .await)
    }

    /// Newest first. Dry runs are left out, since they do other work.
    pub(crate) async fn history(
        self: &Arc<Self>,
        caller: &Caller,
        state: String,
        minion: Option<String>,
        runs: usize,
    ) -> Result<Vec<StateRun>, Refusal> {
        caller.must_see_all("see a state's history")?;
        let filter = JobFilter {
            function: Some("state.*".to_owned()),
            minion: minion.clone(),
            limit: JOBS_SEARCHED,
            ..JobFilter::default()
        };
        let jobs = self.read(move |store| store.jobs(&filter)).await?;
        let (mut history, mut found) = (Vec::new(), 0);
        for spec in jobs.into_iter().map(|job| job.spec).filter(|spec| !spec.is_dry()) {
            if found == runs {
                break;
            }
            let jid = spec.jid.clone();
            let mut minions = self.read(move |store| store.targets(&jid)).await?;
            minions.retain(|id| minion.as_ref().is_none_or(|pattern| glob::matches(pattern, id.as_str())));
            let job = self.timings(spec, &minions).await?;
            let pattern = state.clone();
            let rows = blocking(move || state_runs(&job, &pattern)).await;
            found += usize::from(!rows.is_empty());
            history.extend(rows);
        }
        if history.is_empty() {
            return Err(Refusal::usage(format!(
                "no state in the last {JOBS_SEARCHED} state runs has an id that matches `{state}`"
            )));
        }
        Ok(history)
    }

    /// How each minion fared the last time that it succeeded with the same call.
    pub(crate) async fn paces(&self, spec: &JobSpec) -> store::Result<HashMap<MinionId, Pace>> {
        let spec = spec.clone();
        self.read(move |store| {
            let filter = JobFilter {
                function: Some(spec.function),
                before: Some(spec.jid.clone()),
                limit: JOBS_SEARCHED,
                ..JobFilter::default()
            };
            let mut unpaced = store.targets(&spec.jid)?;
            unpaced.truncate(MINIONS_PACED);
            let mut paces = HashMap::new();
            for earlier in store.jobs(&filter)?.iter().filter(|earlier| earlier.spec.arguments == spec.arguments) {
                let records = store.records(&earlier.spec.jid, &unpaced)?.into_iter();
                let succeeded = records.filter(|(_, stored)| stored.record.status == Status::Succeeded);
                paces.extend(succeeded.map(|(minion, stored)| (minion, Pace::of(&stored.record))));
                unpaced.retain(|minion| !paces.contains_key(minion));
            }
            Ok(paces)
        })
        .await
    }
}

fn state_runs(job: &JobRecord, pattern: &str) -> Vec<StateRun> {
    let profile = Profile::new(job);
    let run = |state: &brine_profile::StateStats<'_>| StateRun {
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
    for (side, manifest) in [old, new].into_iter().enumerate() {
        for (saltenv, path, file) in manifest.files() {
            versions.entry((saltenv, path)).or_default()[side] = Some((file.digest, file.mode));
        }
    }
    let change = |((saltenv, path), [old, new]): ((&str, &str), [Option<_>; 2])| {
        let change = if old.is_none() {
            "added"
        } else if new.is_none() {
            "removed"
        } else {
            "changed"
        };
        (old != new).then(|| FileChange { saltenv: saltenv.to_owned(), path: path.to_owned(), change })
    };
    versions.into_iter().filter_map(change).collect()
}
