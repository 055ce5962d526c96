//! Follows the feed for metrics. A result counts once however often it was sent, and no job waits to be counted.

use brine_master_api::Refusal;
use brine_proto::job::{Exit, Status};
use brine_store::Store;
use brine_store::tables::feed::{FeedEntry, FeedEvent};

use super::feed::FeedReader;

const ENTRIES_PER_READ: usize = 64;

pub enum Ended {
    Job(Exit),
    /// A minion has ended its part in a job, or was lost.
    Minion(Status, Vec<StateOutcome>),
}

pub struct StateOutcome {
    pub module: String,
    pub result: Option<bool>,
    pub has_changes: bool,
    pub duration_us: u64,
}

pub struct EndedWork(pub(super) FeedReader);

impl EndedWork {
    /// Passes all that has ended since the last call to `count`. Dropping the future loses nothing.
    pub async fn catch_up(&mut self, mut count: impl FnMut(Ended)) -> Result<(), Refusal> {
        loop {
            let read = self.0.read_with(ENTRIES_PER_READ, |store, batch| {
                batch.entries.into_iter().map(|entry| Ok((entry.position, ended(store, entry)?))).collect()
            });
            let entries: Vec<_> = read.await?;
            let is_last = entries.len() < ENTRIES_PER_READ;
            for (position, ended) in entries {
                ended.into_iter().for_each(&mut count);
                self.0.advance_to(position);
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

fn ended(store: &Store, entry: FeedEntry) -> brine_store::Result<Option<Ended>> {
    Ok(match (entry.event, entry.jid, entry.minion) {
        (FeedEvent::JobEnded { exit }, ..) => Some(Ended::Job(exit)),
        (FeedEvent::MinionLost, ..) => Some(Ended::Minion(Status::Lost, Vec::new())),
        (FeedEvent::MinionEnded { status }, Some(jid), Some(minion)) => {
            let states = store.records(&jid, &[minion])?.into_iter().flat_map(|(_, stored)| stored.record.states);
            let outcomes = states.map(|state| StateOutcome {
                result: state.result,
                has_changes: state.has_changes(),
                duration_us: state.timing.duration_us,
                module: state.module,
            });
            Some(Ended::Minion(status, outcomes.collect()))
        }
        _ => None,
    })
}
