//! Finds out whether the masters serve the same trees.

use std::collections::HashMap;
use std::time::Duration;

use brine_master_api::TreeHashes;
use brine_store::MemberId;
use brine_store::tables::cluster::Member;
use tokio::time::Instant;

/// Masters get a new tree, and read it, at slightly different times. A shorter difference is not reported.
const DEPLOYMENT: Duration = Duration::from_secs(10);

/// Since when each peer has differed, and whether that has been logged.
#[derive(Default)]
pub(super) struct TreeComparison(HashMap<MemberId, (Instant, bool)>);

impl TreeComparison {
    /// Returns a sentence for each peer that has differed for a while.
    pub(super) fn update(&mut self, own: TreeHashes, peers: &[Member]) -> Vec<String> {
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
