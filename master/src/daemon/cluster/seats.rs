//! Keeps each minion at one master, and the store's idea of that true.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_proto::MinionId;

use crate::daemon::Master;
use crate::store::Notice;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// For another master to hear of a probe, make it, and answer.
const PROBE_PATIENCE: Duration = Duration::from_secs(3);
const GONE: &[u8] = b"another connection has the same id and key";

impl Master {
    /// The minion's address, if another master has it and it still answers there.
    pub(in crate::daemon) async fn probe_elsewhere(&self, minion: &MinionId) -> Option<String> {
        let is_held = || {
            self.store.is_in_touch()
                && self.dispatch.holders(minion).iter().any(|holder| !self.cluster.is_silent(*holder))
        };
        let asked = Instant::now();
        let answer = async {
            if is_held() {
                self.tell_peers(|| Notice::Probe(minion.clone())).await;
            }
            while is_held() {
                if let Some(address) = self.dispatch.answered_since(minion, asked) {
                    return Some(address);
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            None
        };
        tokio::time::timeout(PROBE_PATIENCE, answer).await.ok().flatten()
    }
}

pub(in crate::daemon) async fn answer_probe(master: Arc<Master>, minion: MinionId) {
    let Some((connection, answers)) = master.dispatch.probe(&minion) else { return };
    if answers.await {
        master.tell_peers(|| Notice::Answered(minion)).await;
    } else {
        connection.close(0_u8.into(), GONE);
    }
}

/// Writes fail during an outage, and two hosts with one key may reach two masters at the same moment.
pub(super) async fn keep_true(master: Arc<Master>) {
    let mut doubles = HashSet::new();
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let misplaced = master.dispatch.misplaced();
        if !master.store.is_in_touch() || master.catch_up().await.is_err() {
            doubles.clear();
            continue;
        }
        master.dispatch.reseat(&misplaced);
        master.dispatch.refresh_stale_grains();
        let now = master.dispatch.doubles().into_iter().filter(|(_, other)| !master.cluster.is_silent(*other));
        let before = std::mem::replace(&mut doubles, now.collect());
        for (minion, other) in doubles.intersection(&before).cloned() {
            tokio::spawn(settle_double(master.clone(), minion, master.store.member() > other));
        }
    }
}

/// Both masters do this. Where both sessions live, one yields, and its host is then refused as a clone.
async fn settle_double(master: Arc<Master>, minion: MinionId, yields: bool) {
    let Some((connection, answers)) = master.dispatch.probe(&minion) else { return };
    if !answers.await || (yields && master.probe_elsewhere(&minion).await.is_some()) {
        connection.close(0_u8.into(), GONE);
    }
}
