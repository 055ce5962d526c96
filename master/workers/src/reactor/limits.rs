//! Stops a chain of reactions that feeds itself, and a storm of events.
//!
//! The counts are in the memory of the master that has the reactor's lease, and start again every [`WINDOW`].

use std::collections::HashMap;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_core::events::TaggedEvent;
use brine_proto::duration::describe;
use brine_proto::{Digest, frame};
use serde::Serialize;
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(600);
/// An event counts once for each this many minions that its jobs run on.
const MINIONS_PER_COUNT: usize = 100;
/// All other reactions wait for a render, so a file is given up after it has timed out this often for one sender.
const MAX_TIMEOUTS: u32 = 2;

pub(super) struct Limits {
    began: Instant,
    counts: HashMap<u64, u32>,
    /// What has been counted for events whose reactions are not stored yet, and may be made again.
    unstored: HashMap<u64, u32>,
}

fn key(parts: &impl Serialize) -> u64 {
    Digest::of(&frame::to_bytes(parts)).prefix()
}

impl Limits {
    pub(super) fn new() -> Self {
        Self { began: Instant::now(), counts: HashMap::new(), unstored: HashMap::new() }
    }

    /// Forgets what was counted for reactions that were not stored.
    pub(super) fn begin(&mut self) {
        self.unstored.clear();
        if self.began.elapsed() >= WINDOW {
            *self = Self::new();
        }
    }

    pub(super) fn commit(&mut self) {
        for (key, count) in self.unstored.drain() {
            *self.counts.entry(key).or_default() += count;
        }
    }

    /// Returns the count with this much added.
    fn add(&mut self, key: u64, more: u32) -> u32 {
        let unstored = self.unstored.entry(key).or_default();
        *unstored = unstored.saturating_add(more);
        unstored.saturating_add(self.counts.get(&key).copied().unwrap_or(0))
    }

    pub(super) fn note_timeout(&mut self, event: &TaggedEvent, file: &str) {
        *self.counts.entry(key(&("timeouts", file, &event.minion))).or_default() += 1;
    }

    pub(super) fn may_render(&self, event: &TaggedEvent, file: &str) -> Result<(), String> {
        match self.counts.get(&key(&("timeouts", file, &event.minion))) {
            Some(MAX_TIMEOUTS..) => {
                Err(format!("the file has timed out {MAX_TIMEOUTS} times within {}", describe(WINDOW)))
            }
            _ => Ok(()),
        }
    }

    /// Counts an event for which the file has steps. The error says why they must not start.
    pub(super) fn admit(&mut self, config: &MasterConfig, event: &TaggedEvent, file: &str) -> Result<(), String> {
        let MasterConfig { reactor_max_chain, reactor_max_repeats, reactor_max_events, .. } = *config;
        let (window, sender) = (describe(WINDOW), event.minion.as_ref().map_or("the master", |minion| minion.as_str()));
        if event.chain.len() >= reactor_max_chain {
            return Err(format!(
                "the event ends a chain of {reactor_max_chain} reactions, which is `reactor_max_chain`"
            ));
        }
        if event.chain.iter().any(|earlier| earlier == file) && self.add(key(&file), 1) > reactor_max_repeats {
            return Err(format!(
                "the file has set itself off {reactor_max_repeats} times within {window}, which is `reactor_max_repeats`"
            ));
        }
        if self.add(key(&(file, &event.minion)), 1) > reactor_max_events {
            return Err(format!(
                "the file has reacted to {reactor_max_events} events of {sender} within {window}, which is `reactor_max_events`"
            ));
        }
        let data: Vec<_> = event.data.iter().filter(|(name, _)| name.as_str() != Some("_stamp")).collect();
        if self.add(key(&(file, &event.minion, &event.tag, data)), 1) > reactor_max_repeats {
            return Err(format!(
                "{sender} has sent the same event {reactor_max_repeats} times within {window}, which is `reactor_max_repeats`"
            ));
        }
        Ok(())
    }

    /// Counts what an admitted event has started on many minions.
    pub(super) fn weigh(&mut self, event: &TaggedEvent, file: &str, minions: usize) {
        self.add(key(&(file, &event.minion)), (minions.saturating_sub(1) / MINIONS_PER_COUNT) as u32);
    }

    /// Whether a problem is to be reported. A file has a few reports for each sender, and none of them twice.
    pub(super) fn is_news(&mut self, event: &TaggedEvent, file: &str, reason: &str) -> bool {
        const REPORTS: u32 = 10;
        self.add(key(&("reason", file, &event.minion, reason)), 1) == 1
            && self.add(key(&("reports", file, &event.minion)), 1) <= REPORTS
    }
}
