//! Group commit: whatever is written while one transaction syncs goes into the next.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use super::{Receipt, Result, Store, StoreError, Write};

const LARGEST_GROUP: usize = 4096;
/// After a group this large more is on its way, and a short wait for it saves many syncs.
const BUSY_GROUP: usize = 16;
const BUSY_PAUSE: Duration = Duration::from_millis(10);

struct Submission {
    writes: Vec<Write>,
    done: oneshot::Sender<Result<Receipt>>,
}

/// The queue is bounded by its senders: each waits for its receipt, and a minion has few requests open.
pub(crate) struct Writer {
    submissions: mpsc::Sender<Submission>,
    commits: watch::Receiver<()>,
    waiting: Arc<AtomicUsize>,
}

impl Writer {
    pub(crate) fn start(store: Arc<dyn Store>) -> std::io::Result<Self> {
        let (sender, submissions) = mpsc::channel::<Submission>();
        let (committed, commits) = watch::channel(());
        let waiting = Arc::new(AtomicUsize::new(0));
        let left = waiting.clone();
        std::thread::Builder::new().name("store".to_owned()).spawn(move || {
            while let Ok(first) = submissions.recv() {
                let group: Vec<_> = [first].into_iter().chain(submissions.try_iter().take(LARGEST_GROUP)).collect();
                left.fetch_sub(group.len(), Ordering::Relaxed);
                let is_busy = (BUSY_GROUP..LARGEST_GROUP).contains(&group.len());
                commit_group(&*store, group.into_iter());
                committed.send_replace(());
                if is_busy {
                    std::thread::sleep(BUSY_PAUSE);
                }
            }
        })?;
        Ok(Self { submissions: sender, commits, waiting })
    }

    /// How many calls of [`Self::write`] wait for the transaction before theirs.
    pub(crate) fn backlog(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }

    /// Changes after each commit, so that readers of the feed need not poll.
    pub(crate) fn commits(&self) -> watch::Receiver<()> {
        self.commits.clone()
    }

    /// Queues the writes at once, in call order. The future, which may be dropped, gives the last one's receipt.
    pub(crate) fn write(&self, writes: Vec<Write>) -> impl Future<Output = Result<Receipt>> + use<> {
        let (done, receipt) = oneshot::channel();
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _ = self.submissions.send(Submission { writes, done });
        async { receipt.await.unwrap_or_else(|_| Err(StoreError("its writer has stopped".to_owned()))) }
    }
}

fn commit_group(store: &dyn Store, group: impl Iterator<Item = Submission>) {
    let (mut writes, mut waiting) = (Vec::new(), Vec::new());
    for submission in group {
        let start = writes.len();
        writes.extend(submission.writes);
        waiting.push((start..writes.len(), submission.done));
    }
    let together = store.commit(&writes);
    if let Err(error) = &together {
        tracing::error!("{error}");
    }
    let alone = waiting.len() == 1;
    for (range, done) in waiting {
        let _ = done.send(match &together {
            Ok(receipts) => Ok(receipts[range].last().copied().unwrap_or_default()),
            Err(error) if alone => Err(error.clone()),
            // One write that cannot be stored must not take the others with it.
            Err(_) => store.commit(&writes[range]).map(|receipts| receipts.last().copied().unwrap_or_default()),
        });
    }
}
