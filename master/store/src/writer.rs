//! Group commit: whatever is written while one transaction syncs goes into the next.
//!
//! One [`Committer`] makes the commits, reads those of other masters, and applies the changes of both, so that they
//! take effect in order.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use crate::change::Entry;
use crate::commit::Receipt;
use crate::error::{Fault, Result, StoreError};
use crate::store::Store;
use crate::write::Write;

const LARGEST_GROUP: usize = 4096;
/// After a group this large, more writes are on their way, and a short wait for them saves many syncs.
const BUSY_GROUP: usize = 16;
const BUSY_PAUSE: Duration = Duration::from_millis(10);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

struct Submission {
    writes: Vec<Write>,
    done: Done,
}

/// Who hears how a submission ended.
enum Done {
    Caller(oneshot::Sender<Result<Receipt>>),
    /// A failure is logged, with this text as the name of what was written.
    Log(&'static str),
}

pub struct Writer {
    submissions: mpsc::Sender<Submission>,
    commits: watch::Sender<()>,
    is_woken: AtomicBool,
    failures: AtomicUsize,
    /// When each kind of write was last logged, since an outage fails thousands of the same kind.
    warnings: Mutex<HashMap<&'static str, Instant>>,
}

/// The other end of the [`Writer`]'s queue.
pub struct Committer {
    writer: Arc<Writer>,
    queue: mpsc::Receiver<Submission>,
    store: Arc<Store>,
    /// After an unconfirmed commit, only another commit is sure to learn how it ended, since that waits for its lock.
    is_in_doubt: bool,
}

/// Gets each commit before its writers hear of it, or the error that says that the master is out of step.
type Apply<'a> = &'a mut dyn FnMut(Result<Entry>);

impl Committer {
    /// Commits for ever. This blocks, so it needs a thread of its own.
    pub fn run_on_thread(mut self, apply: Apply<'_>) {
        let mut group = Vec::new();
        while self.queue.blocking_recv_many(&mut group, LARGEST_GROUP) > 0 {
            let is_busy = (BUSY_GROUP..LARGEST_GROUP).contains(&group.len());
            self.commit(std::mem::take(&mut group), apply);
            if is_busy {
                std::thread::sleep(BUSY_PAUSE);
            }
        }
    }

    /// Commits for ever, and blocks the runtime during each commit. A paused clock then cannot move past one.
    pub async fn run_in_task(mut self, mut apply: impl FnMut(Result<Entry>)) {
        let mut group = Vec::new();
        while self.queue.recv_many(&mut group, LARGEST_GROUP).await > 0 {
            self.commit(std::mem::take(&mut group), &mut apply);
        }
    }

    fn commit(&mut self, group: Vec<Submission>, apply: Apply<'_>) {
        self.writer.is_woken.store(false, Ordering::SeqCst);
        let writes: Vec<&[Write]> = group.iter().map(|submission| &submission.writes[..]).collect();
        let committed = if writes.iter().all(|writes| writes.is_empty()) && !self.is_in_doubt {
            self.store.catch_up().map(|entries| (entries, vec![Ok(Receipt::default()); group.len()]))
        } else {
            self.store.commit(&writes).map(|committed| (committed.entries, committed.receipts))
        };
        let receipts = match committed {
            Ok((entries, receipts)) => {
                self.is_in_doubt = false;
                let is_news = !entries.is_empty();
                entries.into_iter().map(Ok).for_each(&mut *apply);
                self.writer.commits.send_if_modified(|()| is_news);
                receipts
            }
            // One write that cannot be stored must not take the others with it.
            Err(StoreError { fault: Fault::Failed, .. }) if group.len() > 1 => {
                let mut first = group;
                let second = first.split_off(first.len() / 2);
                self.commit(first, apply);
                return self.commit(second, apply);
            }
            Err(error) => {
                match error.fault {
                    Fault::Failed => {
                        self.writer.failures.fetch_add(1, Ordering::Relaxed);
                        tracing::error!("{error}");
                    }
                    Fault::OutOfStep => apply(Err(error.clone())),
                    Fault::Unconfirmed => self.is_in_doubt = true,
                    _ => tracing::debug!("{error}"),
                }
                vec![Err(error); group.len()]
            }
        };
        for (submission, receipt) in group.into_iter().zip(receipts) {
            self.writer.finish(submission.done, receipt);
        }
    }
}

impl Writer {
    /// Past this, writes are refused and their senders try again. Large reports are bounded by bytes before they
    /// come here.
    pub const LONGEST_QUEUE: usize = 8 * LARGEST_GROUP;

    pub fn new(store: Arc<Store>) -> (Arc<Self>, Committer) {
        let (submissions, queue) = mpsc::channel(Self::LONGEST_QUEUE);
        let (commits, is_woken, failures, warnings) = Default::default();
        let writer = Arc::new(Self { submissions, commits, is_woken, failures, warnings });
        (writer.clone(), Committer { writer, queue, store, is_in_doubt: false })
    }

    fn finish(&self, done: Done, receipt: Result<Receipt>) {
        match (done, receipt) {
            (Done::Caller(caller), receipt) => drop(caller.send(receipt)),
            (Done::Log(what), Err(error)) => self.warn(what, &error),
            (Done::Log(_), Ok(_)) => {}
        }
    }

    fn warn(&self, what: &'static str, error: &StoreError) {
        let mut warnings = self.warnings.lock();
        if warnings.get(what).is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            warnings.insert(what, Instant::now());
            tracing::warn!("cannot store {what}: {error}");
        }
    }

    fn submit(&self, submission: Submission) {
        if let Err(refused) = self.submissions.try_send(submission) {
            let error = Fault::Overloaded.because(format_args!("{} writes are waiting", Self::LONGEST_QUEUE));
            self.finish(refused.into_inner().done, Err(error));
        }
    }

    /// How many commits the database has failed, not counting outages.
    pub fn failures(&self) -> usize {
        self.failures.load(Ordering::Relaxed)
    }

    /// How many submissions are waiting for the commit that is under way.
    pub fn backlog(&self) -> usize {
        Self::LONGEST_QUEUE - self.submissions.capacity()
    }

    /// Signals after each commit of any master, so that readers of the feed need not poll.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.commits.subscribe()
    }

    /// Queues the writes at once, so submissions are stored in the order of the calls. When the future resolves, the
    /// writes are in effect in memory, and so is all that any master had committed before the call.
    pub fn write(&self, writes: Vec<Write>) -> impl Future<Output = Result<Receipt>> + use<> {
        let (done, receipt) = oneshot::channel();
        self.submit(Submission { writes, done: Done::Caller(done) });
        async { receipt.await.unwrap_or_else(|_| Err(Fault::Failed.because("its writer has stopped"))) }
    }

    /// Use this where a later write makes up for a failure. The failure is logged as one to store `what`.
    pub fn write_in_background(&self, what: &'static str, writes: Vec<Write>) {
        self.submit(Submission { writes, done: Done::Log(what) });
    }

    /// Use this where nothing would make up for a failure. A task repeats the writes until they are stored.
    pub fn write_until_stored(self: &Arc<Self>, what: &'static str, writes: impl Fn() -> Vec<Write> + Send + 'static) {
        let (writer, mut attempt) = (self.clone(), Box::pin(self.write(writes())));
        tokio::spawn(async move {
            while let Err(error) = (&mut attempt).await {
                writer.warn(what, &error);
                tokio::time::sleep(RETRY_PAUSE).await;
                attempt = Box::pin(writer.write(writes()));
            }
        });
    }

    /// Makes the committer read other masters' commits soon. A failure is left to the heartbeat to report.
    pub fn wake(&self) {
        if !self.is_woken.swap(true, Ordering::SeqCst) {
            self.submit(Submission { writes: Vec::new(), done: Done::Caller(oneshot::channel().0) });
        }
    }
}
