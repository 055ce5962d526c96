//! Reads the feed. A reader is only a position in it, so a slow reader costs no memory and holds up no job.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use brine_store::tables::feed::{FeedEntry, FeedWrite};
use brine_store::{Result, Store};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::database::Database;

pub struct Feed {
    database: Database,
    /// The names of the durable readers that this master has configured.
    registered: Mutex<BTreeSet<String>>,
}

pub struct FeedReader {
    database: Database,
    commits: watch::Receiver<()>,
    position: u64,
}

pub struct Batch {
    pub entries: Vec<FeedEntry>,
    /// The position of the feed's latest entry, just before these were read.
    pub end: u64,
}

/// A reader whose position is kept in the store. Jobs are not removed before it has read their events.
pub struct DurableReader {
    pub reader: FeedReader,
    name: String,
    saved: u64,
}

impl Feed {
    pub(crate) fn new(database: Database) -> Arc<Self> {
        Arc::new(Self { database, registered: Mutex::default() })
    }

    pub async fn end(&self) -> Result<u64> {
        self.database.read(Store::feed_end).await
    }

    pub fn reader_after(&self, position: u64) -> FeedReader {
        FeedReader { database: self.database.clone(), commits: self.database.writer().commits(), position }
    }

    /// Says that this master has a durable reader configured. A new reader starts with the events that come from now on.
    pub async fn register(&self, name: &str) -> Result<()> {
        self.registered.lock().insert(name.to_owned());
        self.cursor(name).await.map(drop)
    }

    /// Says that this master no longer has the reader, and deletes its position if no other has had it within `life`.
    pub async fn give_up(&self, name: &'static str, life: Duration) -> Result<()> {
        self.registered.lock().remove(name);
        if self.database.read(move |store| store.cursor(name)).await?.is_some() {
            let wanted_before_us = if life.is_zero() { i64::MAX } else { self.database.clock().ago_us(life) };
            self.database.write(FeedWrite::DropCursor { name: name.to_owned(), wanted_before_us }).await?;
        }
        Ok(())
    }

    /// Continues from the reader's stored position. Only the master that holds the reader's lease may do this.
    pub async fn resume(&self, name: &str) -> Result<DurableReader> {
        let saved = self.cursor(name).await?;
        Ok(DurableReader { reader: self.reader_after(saved), name: name.to_owned(), saved })
    }

    async fn cursor(&self, name: &str) -> Result<u64> {
        loop {
            let asked = name.to_owned();
            if let Some(position) = self.database.read(move |store| store.cursor(&asked)).await? {
                return Ok(position);
            }
            self.database.write(FeedWrite::CreateCursor { name: name.to_owned() }).await?;
        }
    }

    /// Tells whichever master removes old jobs that this one still has its readers configured.
    pub fn renew_registrations(&self) {
        if self.database.is_shared() {
            let writes =
                self.registered.lock().iter().map(|name| FeedWrite::WantCursor { name: name.clone() }.into()).collect();
            self.database.writer().write_in_background("which readers of the feed are configured", writes);
        }
    }

    /// The position that every durable reader has reached. A reader of another master counts only if its
    /// registration was renewed after `renewed_since_us`.
    pub async fn read_by_all(&self, renewed_since_us: i64) -> Result<u64> {
        let (cursors, is_shared) = (self.database.read(Store::cursors).await?, self.database.is_shared());
        let registered = self.registered.lock();
        let wanted = cursors.iter().filter(|cursor| {
            registered.contains(&cursor.name) || (is_shared && cursor.wanted_us > renewed_since_us.max(0))
        });
        Ok(wanted.map(|cursor| cursor.position).min().unwrap_or(u64::MAX))
    }
}

impl FeedReader {
    /// The position of the last entry that the reader is done with.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Reading does not move the position, so that an entry whose handling fails is read again.
    pub fn advance_to(&mut self, position: u64) {
        self.position = position;
    }

    /// Reads the next entries.
    pub async fn read(&mut self, limit: usize) -> Result<Batch> {
        self.read_with(limit, |_, batch| Ok(batch)).await
    }

    /// Reads the next entries, and lets `complete` look up more about them on the same thread.
    pub(super) async fn read_with<T: Send + 'static>(
        &mut self,
        limit: usize,
        complete: impl FnOnce(&Store, Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.commits.mark_unchanged();
        let after = self.position;
        let read = self.database.read(move |store| {
            let end = store.feed_end()?;
            let entries = if end > after { store.feed(after, limit)? } else { Vec::new() };
            complete(store, Batch { entries, end })
        });
        read.await
    }

    /// Resolves once any master has committed something since the last read.
    pub async fn wait(&mut self) {
        // The reader's own `Database` keeps the sender alive.
        let _ = self.commits.changed().await;
    }
}

impl DurableReader {
    /// Stores the position, if it has moved.
    pub async fn save(&mut self) -> Result<()> {
        let position = self.reader.position;
        if position != self.saved {
            self.reader.database.write(FeedWrite::MoveCursor { name: self.name.clone(), position }).await?;
            self.saved = position;
        }
        Ok(())
    }
}
