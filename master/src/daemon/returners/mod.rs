//! Copies finished returns to the configured sinks.
//!
//! Each sink follows the store's feed from a place of its own that moves only after a delivery. So it gets every
//! return at least once and in order, across restarts, and no job ever waits for it.

mod otlp;
mod sinks;

use std::sync::Arc;
use std::time::Duration;

use brine_console::Failure;
use brine_proto::job::{JobSpec, MinionRecord};
use brine_proto::{JobId, MinionId};

use self::sinks::{Delivery, Undelivered};
use super::{Master, blocking};
use crate::store::{self, Duty, FeedEntry, Happening, Store, Write};

const ENTRIES_PER_ROUND: usize = 32;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const STANDBY_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A minion's finished part in a job.
struct Return {
    spec: JobSpec,
    minion: MinionId,
    record: MinionRecord,
}

/// A sink that is new starts with the returns that come from now on.
pub(super) async fn start(master: &Arc<Master>) -> Result<(), Failure> {
    let mut names = Vec::new();
    for returner in &master.config().returners {
        let delivery = Delivery::new(returner, &master.config().folder).map_err(Failure::usage)?;
        let name = delivery.cursor_name.clone();
        if names.contains(&name) {
            return Err(Failure::usage(format!("`returners` has {} twice; give each a `name`", delivery.label)));
        }
        names.push(name.clone());
        let duty = Duty::returner(&name);
        // Before any job can end, where this master is the one to deliver.
        let position = take_up(master, &duty, &name).await.map_err(super::storage::failure)?;
        tokio::spawn(follow(master.clone(), Arc::new(delivery), duty, position));
    }
    *master.sinks.lock() = names;
    master.want_sinks();
    Ok(())
}

impl Master {
    /// Keeps whichever master prunes from removing what this one's sinks have not had.
    pub(super) fn want_sinks(&self) {
        if self.store.is_shared() {
            let writes = self.sinks.lock().iter().map(|name| Write::WantCursor { name: name.clone() }).collect();
            self.writer.write_in_background("which returners are configured", writes);
        }
    }
}

/// How far the sink has got, unless another master delivers to it.
async fn take_up(master: &Master, duty: &Duty, name: &str) -> store::Result<Option<u64>> {
    if !master.cluster.claim(duty).await {
        return Ok(None);
    }
    let (name, asked) = (name.to_owned(), name.to_owned());
    if let Some(position) = master.read(move |store| store.cursor(&asked)).await? {
        return Ok(Some(position));
    }
    let position = master.read(Store::feed_end).await?;
    master.writer.write(vec![Write::Cursor { name, position }]).await?;
    Ok(Some(position))
}

async fn follow(master: Arc<Master>, delivery: Arc<Delivery>, duty: Duty, mut taken_up: Option<u64>) {
    let mut position = loop {
        if let Some(position) = taken_up {
            break position;
        }
        tokio::time::sleep(STANDBY_INTERVAL).await;
        taken_up = take_up(&master, &duty, &delivery.cursor_name).await.unwrap_or(None);
    };
    let (mut commits, mut pause) = (master.writer.commits(), FIRST_PAUSE);
    loop {
        // It may have been taken over meanwhile.
        while !master.store.is_in_touch() {
            tokio::time::sleep(STANDBY_INTERVAL).await;
        }
        commits.mark_unchanged();
        let (store, sink) = (master.store.clone(), delivery.clone());
        let (reached, failure) = blocking(move || deliver_some(&store, &sink, position)).await;
        if reached > position {
            (position, pause) = (reached, FIRST_PAUSE);
            let cursor = || vec![Write::Cursor { name: delivery.cursor_name.clone(), position }];
            // Going on without it would repeat all that follows after a restart.
            while let Err(error) = master.writer.write(cursor()).await {
                tracing::warn!("cannot store how far {} has got, and will try again: {error}", delivery.label);
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        } else if failure.is_none() && commits.changed().await.is_err() {
            return;
        }
        if let Some(cause) = failure {
            tracing::warn!("cannot deliver to {}, and will try again: {cause}", delivery.label);
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

/// Returns how far it got, and what stopped it.
fn deliver_some(store: &Store, delivery: &Delivery, mut position: u64) -> (u64, Option<String>) {
    let start = position;
    let mut deliver = || {
        for FeedEntry { position: next, jid, minion, happening, .. } in
            store.feed(position, ENTRIES_PER_ROUND).map_err(|error| error.to_string())?
        {
            if let (Happening::MinionEnded { .. }, Some(jid), Some(minion)) = (happening, jid, minion)
                && let Some(returned) = load(store, &jid, minion).map_err(|error| error.to_string())?
            {
                match delivery.send(&returned) {
                    Ok(()) => {}
                    Err(Undelivered::ForNow(cause)) => return Err(cause),
                    Err(Undelivered::ForGood(cause)) => {
                        tracing::error!(
                            "{} will not take the return of {} for job {jid}: {cause}",
                            delivery.label,
                            returned.minion
                        );
                    }
                }
            }
            position = next;
        }
        Ok(())
    };
    let failure = deliver().err();
    delivery.flush().map_or_else(|error| (start, Some(error.to_string())), |()| (position, failure))
}

fn load(store: &Store, jid: &JobId, minion: MinionId) -> store::Result<Option<Return>> {
    let found = store.job(jid)?.zip(store.records(jid, &[minion])?.pop());
    Ok(found.map(|(spec, (minion, stored))| Return { spec, minion, record: stored.record }))
}
