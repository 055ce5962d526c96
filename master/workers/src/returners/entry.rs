//! What a returner is given.

use brine_proto::MinionId;
use brine_proto::job::{JobSpec, MinionRecord};
use brine_store::Store;
use brine_store::tables::feed::{FeedEntry, FeedEvent};

/// A minion's finished part in a job.
pub(super) struct Return {
    pub(super) spec: JobSpec,
    pub(super) minion: MinionId,
    pub(super) record: MinionRecord,
}

impl Return {
    /// This is `None` for any other event, and for a job that is no longer kept.
    pub(super) fn load(store: &Store, entry: FeedEntry) -> brine_store::Result<Option<Self>> {
        let (FeedEvent::MinionEnded { .. }, Some(jid), Some(minion)) = (entry.event, entry.jid, entry.minion) else {
            return Ok(None);
        };
        let found = store.job(&jid)?.zip(store.records(&jid, &[minion])?.pop());
        Ok(found.map(|(spec, (minion, stored))| Self { spec, minion, record: stored.record }))
    }
}
