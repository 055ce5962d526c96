//! Streams a job to an operator: each minion's record as it ends, and progress in between.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use brine_proto::duration::micros;
use brine_proto::job::{JobSpec, MinionRecord, Status};
use brine_proto::wire::OutputLines;
use brine_proto::{JobId, MinionId};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::{Instant, MissedTickBehavior, interval, interval_at};

use super::Master;
use super::live::{FOLLOW_REMINDER, LiveJob};
use super::operator::{Halt, Operator, Outcome};
use crate::control::{Ground, Refusal, Response, WatchOptions};
use crate::store::{self, Notice, StoredRecord};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// A quicker job is not worth reading its history for.
const ESTIMATE_AFTER: Duration = Duration::from_secs(1);
/// Records are read and sent this many at a time, so that a large job is never in memory whole.
const RECORDS_PER_MESSAGE: usize = 64;

pub(super) type OutputFeed = broadcast::Receiver<(MinionId, OutputLines)>;

pub(super) struct Watch {
    pub(super) spec: JobSpec,
    /// Those that the caller may see, by id.
    pub(super) minions: Vec<MinionId>,
    pub(super) live: Option<Arc<LiveJob>>,
    pub(super) output: Option<OutputFeed>,
    pub(super) options: WatchOptions,
}

impl Watch {
    pub(super) async fn stream(mut self, master: &Master, operator: &mut Operator) -> Outcome {
        let _kept = master.keep_job(&self.spec.jid);
        operator.send(&Response::Job { spec: Box::new(self.spec.clone()), minions: self.minions.len() }).await?;
        let mut unsent: BTreeSet<MinionId> = self.minions.iter().cloned().collect();
        if let Some(job) = self.live.clone().filter(|_| self.options.patience != Some(Duration::ZERO)) {
            self.wait(master, operator, &job, &mut unsent).await?;
        }
        self.send_records(master, operator, &unsent.into_iter().collect::<Vec<_>>()).await?;
        operator.send(&Response::Done).await
    }

    async fn wait(
        &mut self,
        master: &Master,
        operator: &mut Operator,
        job: &LiveJob,
        unsent: &mut BTreeSet<MinionId>,
    ) -> Outcome {
        let mut changed = job.changed.subscribe();
        let mut progress = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        progress.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut out_of_patience = std::pin::pin!(tokio::time::sleep(self.options.patience.unwrap_or(Duration::MAX)));
        let mut reminders = interval(FOLLOW_REMINDER);
        reminders.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut paces = None;
        let mut candidates = self.minions.clone();
        let mut read_up_to = job.state.lock().news.len();
        loop {
            {
                let state = job.state.lock();
                candidates.extend(state.news[read_up_to..].iter().filter(|minion| self.sees(minion)).cloned());
                read_up_to = state.news.len();
                candidates.retain(|minion| {
                    !state.targets.get(minion).is_some_and(|target| target.is_awaited(self.options.await_offline))
                });
            }
            if !candidates.is_empty() {
                // A minion sends its last output before its ending, and it should be shown in that order.
                while let Some(Ok((minion, lines))) = self.output.as_mut().map(OutputFeed::try_recv) {
                    self.send_output(operator, &Response::Output(minion, lines)).await?;
                }
                candidates.reverse();
                while !candidates.is_empty() {
                    let rest = candidates.len().saturating_sub(RECORDS_PER_MESSAGE);
                    let batch: Vec<_> = candidates[rest..].iter().rev().cloned().collect();
                    match self.send_records(master, operator, &batch).await {
                        // They are sent when the database is back.
                        Err(Halt::Refused(Refusal { ground: Ground::Outage, .. })) => break,
                        sent => sent?.iter().for_each(|minion| drop(unsent.take(minion))),
                    }
                    candidates.truncate(rest);
                }
                candidates.reverse();
            }
            if unsent.is_empty() {
                return Ok(());
            }
            tokio::select! {
                _ = changed.changed() => {}
                _ = progress.tick() => {
                    if paces.is_none() && job.age() >= ESTIMATE_AFTER {
                        paces = Some(master.paces(&self.spec).await.unwrap_or_default());
                    }
                    let progress = job.progress(&self.minions, self.options.await_offline, paces.as_ref().unwrap_or(&HashMap::new()));
                    operator.send(&Response::Progress(progress)).await?;
                }
                _ = reminders.tick(), if self.output.is_some() => master.tell_peers(|| Notice::Followed(job.spec.jid.clone())).await,
                output = next_output(self.output.as_mut()) => self.send_output(operator, &output).await?,
                () = operator.stopped_waiting() => return Ok(()),
                () = &mut out_of_patience => return Ok(()),
            }
        }
    }

    fn sees(&self, minion: &MinionId) -> bool {
        self.minions.binary_search(minion).is_ok()
    }

    async fn send_output(&self, operator: &mut Operator, output: &Response) -> Outcome {
        match output {
            Response::Output(minion, _) if !self.sees(minion) => Ok(()),
            _ => operator.send(output).await,
        }
    }

    /// Returns those of them that are no longer at work.
    async fn send_records(
        &self,
        master: &Master,
        operator: &mut Operator,
        minions: &[MinionId],
    ) -> Outcome<Vec<MinionId>> {
        let mut settled = Vec::new();
        for batch in minions.chunks(RECORDS_PER_MESSAGE) {
            let records = master.shown_records(&self.spec, batch.to_vec()).await?;
            settled.extend(
                records.iter().filter(|(_, record)| !record.status.is_active()).map(|(minion, _)| minion.clone()),
            );
            operator.send(&Response::Ended(records)).await?;
        }
        Ok(settled)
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

impl Master {
    /// Why a rollout stopped is told in terms of other minions, which the reader of an excerpt may not see.
    pub(super) async fn shown_records(
        &self,
        spec: &JobSpec,
        minions: Vec<MinionId>,
    ) -> store::Result<Vec<(MinionId, MinionRecord)>> {
        let mut records = self.records(&spec.jid, minions).await?;
        for (_, record) in records.iter_mut().filter(|(_, record)| spec.is_excerpt && record.status == Status::Skipped)
        {
            record.error = Some("the rollout stopped before its turn".to_owned());
        }
        Ok(records)
    }

    /// What is stored, with what is known only in memory laid over it.
    pub(super) async fn records(
        &self,
        jid: &JobId,
        minions: Vec<MinionId>,
    ) -> store::Result<Vec<(MinionId, MinionRecord)>> {
        let (live, jid) = (self.dispatch.job(jid), jid.clone());
        let stored = self.read(move |store| store.records(&jid, &minions)).await?;
        let complete = |(minion, StoredRecord { mut record, ended }): (MinionId, StoredRecord)| {
            if let Some(job) = live.as_ref().filter(|_| !ended)
                && let Some(target) = job.state.lock().targets.get(&minion)
            {
                (record.status, record.error) = (target.status, target.reason.clone());
                record.activity = target.current_activity();
                record.elapsed_us =
                    record.activity.as_ref().map_or(0, |activity| activity.elapsed_ms.saturating_mul(1000));
                record.transit.delivery_us = micros(job.age()).saturating_sub(record.elapsed_us);
                if target.status.is_active() && target.away_since.is_some() {
                    record.error = Some("the minion is not connected at the moment".to_owned());
                }
            }
            (minion, record)
        };
        Ok(stored.into_iter().map(complete).collect())
    }
}
