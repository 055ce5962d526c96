//! Group commit: whatever is written while one transaction syncs goes into the next.
//!
//! One thread commits, reads other masters' commits, and applies the changes of both, so they take effect in order.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use super::{Entry, Fault, Receipt, Result, Store, StoreError, Write};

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
    commits: watch::Sender<()>,
    waiting: AtomicUsize,
    is_woken: AtomicBool,
    /// Only a commit, which waits for the one before, is sure to learn how a doubtful one ended.
    is_in_doubt: AtomicBool,
}

pub(crate) struct Queue(mpsc::Receiver<Submission>);

impl Writer {
    pub(crate) fn new() -> (Arc<Self>, Queue) {
        let (submissions, queue) = mpsc::channel();
        let (commits, waiting, is_woken, is_in_doubt) = Default::default();
        (Arc::new(Self { submissions, commits, waiting, is_woken, is_in_doubt }), Queue(queue))
    }

    /// `apply` gets each commit before its writers hear of it, and any sign that the master is out of step.
    pub(crate) fn start(
        self: Arc<Self>,
        Queue(queue): Queue,
        store: Arc<Store>,
        mut apply: impl FnMut(Result<Entry>) + Send + 'static,
    ) -> std::io::Result<()> {
        let serve = move || {
            while let Ok(first) = queue.recv() {
                self.is_woken.store(false, Ordering::SeqCst);
                let group: Vec<_> = [first].into_iter().chain(queue.try_iter().take(LARGEST_GROUP)).collect();
                self.waiting.fetch_sub(group.len(), Ordering::Relaxed);
                let is_busy = (BUSY_GROUP..LARGEST_GROUP).contains(&group.len());
                self.commit(&store, group, &mut apply);
                if is_busy {
                    std::thread::sleep(BUSY_PAUSE);
                }
            }
        };
        std::thread::Builder::new().name("store".to_owned()).spawn(serve).map(drop)
    }

    fn commit(&self, store: &Store, group: Vec<Submission>, apply: &mut dyn FnMut(Result<Entry>)) {
        let writes: Vec<&[Write]> = group.iter().map(|submission| &submission.writes[..]).collect();
        let committed = if writes.iter().all(|writes| writes.is_empty()) && !self.is_in_doubt.load(Ordering::Relaxed) {
            store.catch_up().map(|entries| (entries, vec![Ok(Receipt::default()); group.len()]))
        } else {
            store.commit(&writes).map(|committed| (committed.entries, committed.receipts))
        };
        let receipts = match committed {
            Ok((entries, receipts)) => {
                self.is_in_doubt.store(false, Ordering::Relaxed);
                let is_news = !entries.is_empty();
                entries.into_iter().map(Ok).for_each(&mut *apply);
                self.commits.send_if_modified(|()| is_news);
                receipts
            }
            // One write that cannot be stored must not take the others with it.
            Err(StoreError { fault: Fault::Failed, .. }) if group.len() > 1 => {
                let mut first = group;
                let second = first.split_off(first.len() / 2);
                self.commit(store, first, apply);
                return self.commit(store, second, apply);
            }
            Err(error) => {
                match error.fault {
                    Fault::Failed => tracing::error!("{error}"),
                    Fault::OutOfStep => apply(Err(error.clone())),
                    Fault::Doubtful => self.is_in_doubt.store(true, Ordering::Relaxed),
                    _ => tracing::debug!("{error}"),
                }
                vec![Err(error); group.len()]
            }
        };
        for (submission, receipt) in group.into_iter().zip(receipts) {
            let _ = submission.done.send(receipt);
        }
    }

    /// How many calls of [`Self::write`] wait for the transaction before theirs.
    pub(crate) fn backlog(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }

    /// Changes after each commit of any master, so that readers of the feed need not poll.
    pub(crate) fn commits(&self) -> watch::Receiver<()> {
        self.commits.subscribe()
    }

    /// Queues the writes at once, in call order. The future, which may be dropped, gives the last one's receipt. By
    /// then they are in effect in memory, and so is all that any master had committed before the call.
    pub(crate) fn write(&self, writes: Vec<Write>) -> impl Future<Output = Result<Receipt>> + use<> {
        let (done, receipt) = oneshot::channel();
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _ = self.submissions.send(Submission { writes, done });
        async { receipt.await.unwrap_or_else(|_| Err(Fault::Failed.because("its writer has stopped"))) }
    }

    /// Has other masters' commits read soon.
    pub(crate) fn wake(&self) {
        if !self.is_woken.swap(true, Ordering::SeqCst) {
            drop(self.write(Vec::new()));
        }
    }
}
