//! Finds out whether the masters serve the same trees.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::daemon::Master;
use crate::store::{Member, MemberId, Trees};

const READ_INTERVAL: Duration = Duration::from_secs(5);
/// Masters get a new tree, and read it, at slightly different times.
const DEPLOYMENT: Duration = Duration::from_secs(10);

pub(super) async fn keep_fresh(master: Arc<Master>) {
    loop {
        let began = Instant::now();
        let trees = read_trees(master.clone()).await;
        master.cluster.state.lock().own_trees = trees;
        // However large the trees are, this takes a fiftieth of the time at most.
        tokio::time::sleep(READ_INTERVAL.max(50 * began.elapsed())).await;
    }
}

pub(in crate::daemon) async fn read_trees(master: Arc<Master>) -> Trees {
    // The pillar's hash is of encrypted content, so the database learns nothing from which a secret could be guessed.
    let snapshot = master.own_snapshot().await.ok();
    Trees { states: snapshot.map(|it| it.states), pillar: snapshot.map(|it| it.pillar) }
}

/// Since when each peer has differed, and whether that has been logged.
#[derive(Default)]
pub(super) struct Comparison(HashMap<MemberId, (Instant, bool)>);

impl Comparison {
    /// Returns a sentence for each peer that has differed for a while.
    pub(super) fn update(&mut self, own: Trees, peers: &[Member]) -> Vec<String> {
        let (mut earlier, mut lasting) = (std::mem::take(&mut self.0), Vec::new());
        for peer in peers {
            let Some(what) = own.difference(peer.trees) else {
                if earlier.get(&peer.id).is_some_and(|(_, is_logged)| *is_logged) {
                    tracing::info!("the master {} has the same trees again", peer.name);
                }
                continue;
            };
            let (since, is_logged) = earlier.remove(&peer.id).unwrap_or((Instant::now(), false));
            let is_lasting = since.elapsed() >= DEPLOYMENT;
            if is_lasting {
                let sentence = lasting.push_mut(format!("the master {} has other {what} than this one", peer.name));
                if !is_logged {
                    tracing::warn!("{sentence}");
                }
            }
            self.0.insert(peer.id, (since, is_lasting));
        }
        lasting
    }
}
