//! Streams a job to a watcher: each minion's record as it ends, and progress in between.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use brine_master_api::local::Response;
use brine_master_api::{Caller, JobFilter, JobRef, Refusal, TargetExpression, WatchOptions};
use brine_profile::Pace;
use brine_proto::MinionId;
use brine_proto::job::{JobSpec, MinionRecord, Status};
use brine_store::{Notice, Store};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, MissedTickBehavior, interval, interval_at};

use super::create::Submitted;
use super::lookup::Jobs;
use super::records::MINIONS_PER_READ;
use crate::dispatch::{FOLLOW_REMINDER, LiveJob, OutputFeed};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// A job that is quicker than this is not worth reading its history for.
const ESTIMATE_AFTER: Duration = Duration::from_secs(1);
/// An estimate looks back over this many jobs, and at this many minions of each.
const JOBS_SEARCHED: u32 = 200;
const MINIONS_PACED: usize = 256;

/// The receiving end of a [`Watch`].
pub trait Watcher: Send {
    type Error: From<Refusal> + Send;

    fn send(&mut self, response: &Response) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Resolves when the watcher wants the remaining minions as they stand.
    fn stopped_waiting(&mut self) -> impl Future<Output = ()> + Send;
}

pub struct Watch<'a> {
    jobs: &'a Jobs,
    spec: JobSpec,
    /// The minions that the caller may see, sorted by id.
    minions: Vec<MinionId>,
    live: Option<Arc<LiveJob>>,
    output: Option<OutputFeed>,
    options: WatchOptions,
}

impl Jobs {
    pub async fn watch(
        &self,
        caller: &Caller,
        job: JobRef,
        only: Option<TargetExpression>,
        options: WatchOptions,
    ) -> Result<Watch<'_>, Refusal> {
        let (spec, minions) = self.find_matching(caller, job, only).await?;
        let live = self.dispatch.job(&spec.jid);
        let output = live.as_ref().filter(|_| options.follow).map(|job| job.subscribe_to_output());
        Ok(Watch { jobs: self, spec, minions, live, output, options })
    }

    /// Watches a job that the caller has just submitted.
    pub fn watch_submitted(
        &self,
        Submitted { job, minions, output, .. }: Submitted,
        options: WatchOptions,
    ) -> Watch<'_> {
        Watch { jobs: self, spec: job.spec.clone(), minions, live: Some(job), output, options }
    }
}

impl Watch<'_> {
    pub async fn stream<W: Watcher>(mut self, watcher: &mut W) -> Result<(), W::Error> {
        let _kept = self.jobs.watchers.keep(&self.spec.jid);
        watcher.send(&Response::Job { spec: Box::new(self.spec.clone()), minions: self.minions.len() }).await?;
        let mut unsent: BTreeSet<MinionId> = self.minions.iter().cloned().collect();
        if let Some(job) = self.live.clone().filter(|_| self.options.timeout != Some(Duration::ZERO)) {
            self.wait(watcher, &job, &mut unsent).await?;
        }
        for batch in Vec::from_iter(unsent).chunks(MINIONS_PER_READ) {
            watcher.send(&Response::Ended(self.read(batch).await?)).await?;
        }
        watcher.send(&Response::Done).await
    }

    async fn wait<W: Watcher>(
        &mut self,
        watcher: &mut W,
        job: &LiveJob,
        unsent: &mut BTreeSet<MinionId>,
    ) -> Result<(), W::Error> {
        let mut changed = job.changed.subscribe();
        let mut progress = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        progress.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut timeout = std::pin::pin!(tokio::time::sleep(self.options.timeout.unwrap_or(Duration::MAX)));
        let mut reminders = interval(FOLLOW_REMINDER);
        reminders.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut paces, mut ended) = (None, self.minions.clone());
        let mut read_up_to = job.state.lock().news.len();
        loop {
            {
                let state = job.state.lock();
                ended.extend(state.news[read_up_to..].iter().filter(|minion| self.sees(minion)).cloned());
                read_up_to = state.news.len();
                ended.retain(|minion| {
                    !state.targets.get(minion).is_some_and(|target| target.is_awaited(self.options.await_offline))
                });
            }
            if !ended.is_empty() {
                self.send_ended(watcher, &mut ended, unsent).await?;
            }
            if unsent.is_empty() {
                return Ok(());
            }
            tokio::select! {
                _ = changed.changed() => {}
                _ = progress.tick() => {
                    if paces.is_none() && job.age() >= ESTIMATE_AFTER {
                        let spec = self.spec.clone();
                        paces = Some(self.jobs.database.read(move |store| earlier_paces(store, &spec)).await.unwrap_or_default());
                    }
                    let progress = job.progress(&self.minions, self.options.await_offline, paces.as_ref().unwrap_or(&HashMap::new()));
                    watcher.send(&Response::Progress(progress)).await?;
                }
                _ = reminders.tick(), if self.output.is_some() => {
                    self.jobs.cluster.tell_peers(|| Notice::Followed(job.spec.jid.clone())).await;
                }
                output = next_output(self.output.as_mut()) => self.send_output(watcher, &output).await?,
                () = watcher.stopped_waiting() => return Ok(()),
                () = &mut timeout => return Ok(()),
            }
        }
    }

    /// Sends the records of `ended`, and removes those minions from it. During an outage the rest stay for later.
    async fn send_ended<W: Watcher>(
        &mut self,
        watcher: &mut W,
        ended: &mut Vec<MinionId>,
        unsent: &mut BTreeSet<MinionId>,
    ) -> Result<(), W::Error> {
        // A minion sends its last output before its ending, and the watcher should get them in that order.
        while let Some(Ok((minion, lines))) = self.output.as_mut().map(OutputFeed::try_recv) {
            self.send_output(watcher, &Response::Output(minion, lines)).await?;
        }
        let mut sent = 0;
        for batch in ended.chunks(MINIONS_PER_READ) {
            let records = match self.read(batch).await {
                Err(refusal) if refusal.is_outage() => break,
                records => records?,
            };
            for (minion, _) in records.iter().filter(|(_, record)| !record.status.is_active()) {
                unsent.remove(minion);
            }
            watcher.send(&Response::Ended(records)).await?;
            sent += batch.len();
        }
        ended.drain(..sent);
        Ok(())
    }

    async fn read(&self, minions: &[MinionId]) -> Result<Vec<(MinionId, MinionRecord)>, Refusal> {
        Ok(self.jobs.records.read_for_caller(&self.spec, minions.to_vec()).await?)
    }

    fn sees(&self, minion: &MinionId) -> bool {
        self.minions.binary_search(minion).is_ok()
    }

    async fn send_output<W: Watcher>(&self, watcher: &mut W, output: &Response) -> Result<(), W::Error> {
        match output {
            Response::Output(minion, _) if !self.sees(minion) => Ok(()),
            _ => watcher.send(output).await,
        }
    }
}

async fn next_output(feed: Option<&mut OutputFeed>) -> Response {
    if let Some(feed) = feed {
        match feed.recv().await {
            Ok((minion, lines)) => return Response::Output(minion, lines),
            Err(RecvError::Lagged(missed)) => return Response::OutputSkipped(missed),
            Err(RecvError::Closed) => {}
        }
    }
    std::future::pending().await
}

/// How long each minion took the last time that it succeeded with the same call.
fn earlier_paces(store: &Store, spec: &JobSpec) -> brine_store::Result<HashMap<MinionId, Pace>> {
    let (function, before) = (Some(spec.function.clone()), Some(spec.jid.clone()));
    let earlier_jobs = store.jobs(&JobFilter { function, before, limit: JOBS_SEARCHED, ..JobFilter::default() })?;
    let (mut unpaced, mut paces) = (store.targets(&spec.jid)?, HashMap::new());
    unpaced.truncate(MINIONS_PACED);
    for earlier in earlier_jobs.iter().filter(|earlier| earlier.spec.arguments == spec.arguments) {
        let records = store.records(&earlier.spec.jid, &unpaced)?.into_iter();
        let succeeded = records.filter(|(_, stored)| stored.record.status == Status::Succeeded);
        paces.extend(succeeded.map(|(minion, stored)| (minion, Pace::of(&stored.record))));
        unpaced.retain(|minion| !paces.contains_key(minion));
    }
    Ok(paces)
}
