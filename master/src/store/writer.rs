//! Group commit: whatever is written while one transaction syncs goes into the next.
//!
//! One thread commits, reads other masters' commits, and applies the changes of both, so they take effect in order.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::TrySendError;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::{Entry, Fault, Receipt, Result, Store, StoreError, Write};

const LARGEST_GROUP: usize = 4096;
/// After a group this large more is on its way, and a short wait for it saves many syncs.
const BUSY_GROUP: usize = 16;
const BUSY_PAUSE: Duration = Duration::from_millis(10);

/// Past this, writes are refused and their senders try again. Large reports are bounded by bytes before they come here.
const LONGEST_QUEUE: usize = 8 * LARGEST_GROUP;
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

struct Submission {
    writes: Vec<Write>,
    done: Done,
}

/// Who hears how a submission ended.
enum Done {
    Caller(oneshot::Sender<Result<Receipt>>),
    /// The log, if it failed. This names what was written.
    Log(&'static str),
}

pub(crate) struct Writer {
    submissions: mpsc::SyncSender<Submission>,
    commits: watch::Sender<()>,
    waiting: AtomicUsize,
    is_woken: AtomicBool,
    /// Only a commit, which waits for the one before, is sure to learn how a doubtful one ended.
    is_in_doubt: AtomicBool,
    failures: AtomicUsize,
    /// When the log last heard of each kind of write, since an outage fails thousands alike.
    complaints: Mutex<HashMap<&'static str, Instant>>,
}

pub(crate) struct Queue(mpsc::Receiver<Submission>);

impl Writer {
    pub(crate) fn new() -> (Arc<Self>, Queue) {
        let (submissions, queue) = mpsc::sync_channel(LONGEST_QUEUE);
        let (commits, waiting, is_woken, is_in_doubt, failures, complaints) = Default::default();
        (Arc::new(Self { submissions, commits, waiting, is_woken, is_in_doubt, failures, complaints }), Queue(queue))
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
                    Fault::Failed => {
                        self.failures.fetch_add(1, Ordering::Relaxed);
                        tracing::error!("{error}");
                    }
                    Fault::OutOfStep => apply(Err(error.clone())),
                    Fault::Doubtful => self.is_in_doubt.store(true, Ordering::Relaxed),
                    _ => tracing::debug!("{error}"),
                }
                vec![Err(error); group.len()]
            }
        };
        for (submission, receipt) in group.into_iter().zip(receipts) {
            self.finish(submission.done, receipt);
        }
    }

    fn finish(&self, done: Done, receipt: Result<Receipt>) {
        match (done, receipt) {
            (Done::Caller(caller), receipt) => drop(caller.send(receipt)),
            (Done::Log(what), Err(error)) => self.complain(what, &error),
            (Done::Log(_), Ok(_)) => {}
        }
    }

    fn complain(&self, what: &'static str, error: &StoreError) {
        let mut complaints = self.complaints.lock();
        if complaints.get(what).is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            complaints.insert(what, Instant::now());
            tracing::warn!("cannot store {what}: {error}");
        }
    }

    fn submit(&self, submission: Submission) {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let Err(TrySendError::Full(refused) | TrySendError::Disconnected(refused)) =
            self.submissions.try_send(submission)
        else {
            return;
        };
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        self.finish(refused.done, Err(Fault::Overloaded.because(format_args!("{LONGEST_QUEUE} writes are waiting"))));
    }

    /// How many commits the database has failed, outages apart.
    pub(crate) fn failures(&self) -> usize {
        self.failures.load(Ordering::Relaxed)
    }

    /// How many calls of [`Self::write`] wait for the transaction before theirs.
    pub(crate) fn backlog(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }

    /// Changes after each commit of any master, so that readers of the feed need not poll.
    pub(crate) fn commits(&self) -> watch::Receiver<()> {
        self.commits.subscribe()
    }

    /// Queues the writes at once, in call order. The future gives the last one's receipt. By
    /// then they are in effect in memory, and so is all that any master had committed before the call.
    pub(crate) fn write(&self, writes: Vec<Write>) -> impl Future<Output = Result<Receipt>> + use<> {
        let (done, receipt) = oneshot::channel();
        self.submit(Submission { writes, done: Done::Caller(done) });
        async { receipt.await.unwrap_or_else(|_| Err(Fault::Failed.because("its writer has stopped"))) }
    }

    /// For what a later write makes up for. A failure is logged as one to store `what`.
    pub(crate) fn write_in_background(&self, what: &'static str, writes: Vec<Write>) {
        self.submit(Submission { writes, done: Done::Log(what) });
    }

    /// For what nothing would make up for. A task repeats the writes until they are stored.
    pub(crate) fn write_until_stored(
        self: &Arc<Self>,
        what: &'static str,
        writes: impl Fn() -> Vec<Write> + Send + 'static,
    ) {
        let (writer, mut attempt) = (self.clone(), Box::pin(self.write(writes())));
        tokio::spawn(async move {
            while let Err(error) = (&mut attempt).await {
                writer.complain(what, &error);
                tokio::time::sleep(RETRY_PAUSE).await;
                attempt = Box::pin(writer.write(writes()));
            }
        });
    }

    /// Has other masters' commits read soon. The heartbeat does this each second, and reports an outage itself.
    pub(crate) fn wake(&self) {
        let nobody = || Done::Caller(oneshot::channel().0);
        if !self.is_woken.swap(true, Ordering::SeqCst) {
            self.submit(Submission { writes: Vec::new(), done: nobody() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_queue_refuses_writes_and_takes_them_again_once_it_has_drained() {
        let folder = tempfile::tempdir().unwrap();
        let (writer, queue) = Writer::new();
        let queued: Vec<_> = (0..LONGEST_QUEUE).map(|_| writer.write(Vec::new())).collect();
        assert_eq!(writer.write(Vec::new()).await.unwrap_err().fault, Fault::Overloaded);
        assert_eq!(writer.backlog(), LONGEST_QUEUE);

        writer.clone().start(queue, Arc::new(Store::sqlite(&folder.path().join("store")).unwrap()), drop).unwrap();
        for write in queued {
            write.await.unwrap();
        }
        writer.write(Vec::new()).await.unwrap();
    }
}
