//! Finds out whether the masters serve the same trees.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_proto::{Digest, frame};
use brine_transport::blocking;
use brine_tree::{FolderTree, Tree, TreeError};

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
    blocking(move || Trees { states: master.files.scan().ok(), pillar: hash_pillar(&master).ok() }).await
}

/// It is keyed, so the database learns nothing from which a secret could be guessed.
fn hash_pillar(master: &Master) -> Result<Digest, TreeError> {
    let (tree, mut files) = (FolderTree::new(master.config().pillar_roots.clone()), Vec::new());
    for environment in tree.environments()? {
        for path in &tree.listing(&environment)?.files {
            let content = tree.read(&environment, path).ok().flatten();
            files.push((environment.clone(), path.clone(), content.as_deref().map(Digest::of)));
        }
    }
    Ok(Digest::of(&frame::to_bytes(&(master.secret.derive("brine pillar comparison 1"), files))))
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
