//! Copies finished returns to the configured files and servers.
//!
//! Each returner follows the feed with a durable cursor that moves only after a delivery. So it gets every return at
//! least once and in order, across restarts, and no job ever waits for it.

mod entry;
mod otlp;
mod sinks;

use std::sync::Arc;
use std::time::Duration;

use brine_core::Core;
use brine_core::cluster::{Next, Worker};
use brine_core::database::Database;
use brine_core::events::{DurableReader, Feed};
use brine_master_api::Refusal;
use brine_store::Store;
use brine_store::tables::cluster::Lease;
use brine_store::tables::feed::FeedEntry;
use brine_transport::blocking;

use self::entry::Return;
use self::sinks::{Delivery, Undelivered};

const ENTRIES_PER_STEP: usize = 32;

pub(crate) struct Returner {
    database: Database,
    feed: Arc<Feed>,
    delivery: Arc<Delivery>,
    /// This is `None` until this master holds the lease, since until then another master moves the cursor.
    cursor: Option<DurableReader>,
    /// What ended a step that had delivered something. The next step reports it, and so starts a fresh back-off.
    failure: Option<Refusal>,
}

pub(crate) async fn register(core: &Core) -> Result<Vec<Returner>, Refusal> {
    let (config, mut returners) = (core.config.get(), Vec::<Returner>::new());
    for returner in &config.returners {
        let delivery = Arc::new(Delivery::new(returner, &config.folder).map_err(Refusal::invalid)?);
        if returners.iter().any(|other| other.delivery.cursor_name == delivery.cursor_name) {
            return Err(Refusal::invalid(format!("`returners` has {} twice; give each a `name`", delivery.label)));
        }
        core.feed.register(&delivery.cursor_name).await?;
        returners.push(Returner {
            database: core.database.clone(),
            feed: core.feed.clone(),
            delivery,
            cursor: None,
            failure: None,
        });
    }
    core.feed.renew_registrations();
    Ok(returners)
}

impl Worker for Returner {
    const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

    fn lease(&self) -> Lease {
        Lease::returner(&self.delivery.cursor_name)
    }

    fn describe(&self) -> String {
        format!("deliver to {}", self.delivery.label)
    }

    async fn step(&mut self) -> Result<Next, Refusal> {
        let cursor = match &mut self.cursor {
            Some(cursor) => cursor,
            None => self.cursor.insert(self.feed.resume(&self.delivery.cursor_name).await?),
        };
        // Going on without the last step's position stored would repeat all that follows after a restart.
        cursor.save().await?;
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let entries = cursor.reader.read(ENTRIES_PER_STEP).await?.entries;
        if entries.is_empty() {
            return Ok(Next::Idle);
        }
        let (database, delivery) = (self.database.clone(), self.delivery.clone());
        let (reached, outcome) = blocking(move || deliver(database.store(), &delivery, entries)).await;
        let Some(position) = reached else { return outcome.map(|()| Next::Step) };
        cursor.reader.advance_to(position);
        self.failure = outcome.err();
        Ok(Next::Step)
    }

    async fn idle(&mut self) {
        if let Some(cursor) = &mut self.cursor {
            cursor.reader.wait().await;
        }
    }
}

/// Returns the position of the last entry that is done with, and what stopped the delivery of the next.
fn deliver(store: &Store, delivery: &Delivery, entries: Vec<FeedEntry>) -> (Option<u64>, Result<(), Refusal>) {
    let mut reached = None;
    let outcome = entries.into_iter().try_for_each(|entry| {
        let position = entry.position;
        if let Some(returned) = Return::load(store, entry)? {
            match delivery.send(&returned) {
                Ok(()) => {}
                Err(Undelivered::ForNow(cause)) => return Err(Refusal::unable(cause)),
                Err(Undelivered::ForGood(cause)) => {
                    let Return { spec, minion, .. } = returned;
                    tracing::error!(
                        "{} will not take the return of {minion} for job {}: {cause}",
                        delivery.label,
                        spec.jid
                    );
                }
            }
        }
        reached = Some(position);
        Ok(())
    });
    delivery.flush().map_or_else(|error| (None, Err(Refusal::unable(error))), |()| (reached, outcome))
}
