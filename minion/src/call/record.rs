//! The master's record of a `minion call`. It goes through a journal like any job's. If this process cannot deliver the
//! journal, the daemon does.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use brine_console::{note, warn};
use brine_proto::job::{Activity, Ending, Event, HIDDEN};
use brine_proto::wire::{Call, Recording, Reply, Request};
use brine_proto::{JobId, Value};
use parking_lot::Mutex;
use rustix::fs::MemfdFlags;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::link::OwnLink;
use crate::clock::Moment;
use crate::forward::Forwarder;
use crate::job::Signals;
use crate::journal::{Header, JournalReader, JournalWriter, Journals, write_header};
use crate::uplink::{Uplink, ask};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// How long a call that has ended waits for the master to confirm its record, unless `-t` is shorter.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);
/// The most journals that may wait for the master.
const MAX_WAITING: usize = 256;

/// Who runs this process, in the words that the master uses for an operator.
pub(super) fn user() -> String {
    let uid = nix::unistd::Uid::current();
    let own = || nix::unistd::User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
    std::env::var("SUDO_USER").map_or_else(|_| own(), |user| format!("sudo_{user}"))
}

/// A journal is not encrypted, so it keeps only switches and the names of SLS files and environments.
pub(crate) fn without_secrets(mut call: Call) -> Call {
    let names_files = ["state.apply", "state.sls", "state.test"].contains(&call.function.as_str());
    let positional = call.arguments.positional.iter_mut().skip(usize::from(names_files));
    let is_name = |key: &Value| names_files && ["mods", "saltenv", "pillarenv"].contains(&key.to_string().as_str());
    let named = call.arguments.named.entries_mut().iter_mut().filter(|(key, _)| !is_name(key));
    for value in positional.chain(named.map(|(_, value)| value)) {
        if !matches!(value, Value::Bool(_)) {
            *value = HIDDEN.into();
        }
    }
    Call { has_ended: true, ..call }
}

pub(super) struct Record {
    journal: Mutex<JournalWriter>,
    /// `None` if the disk did not take the journal, which is then in memory.
    path: Option<PathBuf>,
    /// `None` if the daemon is to have it recorded later.
    delivery: Option<Delivery>,
}

struct Delivery {
    jid: JobId,
    task: JoinHandle<io::Result<()>>,
    /// Shutting this socket down tells the forwarding task that the ending is written.
    socket: UnixStream,
    activity: watch::Sender<Option<Activity>>,
    is_uploading: Arc<AtomicBool>,
}

impl Record {
    /// Returns `None`, with a warning, if the call cannot be recorded. The call still runs.
    pub(super) fn begin(
        link: &OwnLink,
        data_dir: &Path,
        call: Call,
        recording: Recording,
        received: Moment,
        signals: &Signals,
    ) -> Option<Self> {
        let (journals, function) = (Journals::new(data_dir), call.function.clone());
        let header = Header::new(function, std::process::id(), received);
        let begun = match recording {
            Recording::Job(jid) => {
                Self::for_job(link, &journals, jid, &header, signals).map_err(|error| error.to_string())
            }
            Recording::Later(cause) if journals.calls().len() < MAX_WAITING => {
                let header = Header { unrecorded: Some(Box::new(without_secrets(call))), ..header };
                let record = Self::for_later(&journals, &header).map_err(|error| format!("{cause}; {error}"));
                record.inspect(|_| warn(&format!("the minion's daemon will have this call recorded later: {cause}")))
            }
            Recording::Later(cause) | Recording::Never(cause) => Err(cause),
        };
        begun.inspect_err(|cause| warn(&format!("the master gets no record of this call: {cause}"))).ok()
    }

    fn for_later(journals: &Journals, header: &Header) -> io::Result<Self> {
        let name = JobId::after(None, jiff::Timestamp::now());
        let journal = Mutex::new(JournalWriter::new(journals.create_for_call(&name, header)?));
        Ok(Self { journal, path: Some(journals.call_path(&name)), delivery: None })
    }

    fn for_job(
        link: &OwnLink,
        journals: &Journals,
        jid: JobId,
        header: &Header,
        signals: &Signals,
    ) -> io::Result<Self> {
        let (file, path) = match journals.create_for_call(&jid, header) {
            Ok(file) => (file, Some(journals.call_path(&jid))),
            Err(_) => (in_memory(header)?, None),
        };
        let reader = JournalReader::open(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())))?;
        let ((socket, tasks_end), (kill, killed), (activity, latest)) =
            (UnixStream::pair()?, watch::channel(false), watch::channel(None));
        let _within_runtime = link.runtime.enter();
        let mut forwarder = Forwarder::new(link.uplink.clone(), jid.clone(), reader, Some(tasks_end), killed);
        let is_uploading = forwarder.upload_flag();
        tokio::spawn(send_progress(link.uplink.clone(), jid.clone(), latest, kill, signals.clone()));
        let task = tokio::spawn(async move {
            loop {
                let report = forwarder.next_report().await?;
                if forwarder.send(report).await {
                    return Ok(());
                }
            }
        });
        let delivery = Some(Delivery { jid, task, socket, activity, is_uploading });
        Ok(Self { journal: Mutex::new(JournalWriter::new(file)), path, delivery })
    }

    pub(super) fn event(&self, event: Event) {
        self.journal.lock().event(event);
    }

    pub(super) fn show(&self, activity: &Activity) {
        if let Some(delivery) = &self.delivery {
            delivery.activity.send_replace(Some(activity.clone()));
        }
    }

    pub(super) fn end(&self, ending: &Ending) {
        self.journal.lock().end(ending);
        if let Some(delivery) = &self.delivery {
            let _ = delivery.socket.shutdown(std::net::Shutdown::Both);
        }
    }

    /// Waits a little for the master to confirm the record, and for as long as `may_linger` allows while a slow link
    /// is carrying it.
    pub(super) fn await_confirmation(&self, timeout: Option<Duration>, may_linger: impl Fn() -> bool) {
        let Some(Delivery { jid, task, is_uploading, .. }) = &self.delivery else { return self.sync() };
        let (mut since, limit) = (Instant::now(), timeout.unwrap_or(Duration::MAX).min(CONFIRMATION_TIMEOUT));
        let mut has_said = false;
        while !task.is_finished() {
            if since.elapsed() >= limit {
                if !(is_uploading.load(Ordering::Relaxed) && may_linger()) {
                    let heir = if self.path.is_some() { "; the minion's daemon will send the rest" } else { "" };
                    warn(&format!("the master does not have all of job {jid} yet{heir}"));
                    return self.sync();
                }
                if !std::mem::replace(&mut has_said, true) {
                    note(&format!("still sending the record of job {jid} to the master"));
                }
                since = Instant::now();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        self.path.as_ref().map(fs::remove_file);
    }

    fn sync(&self) {
        self.journal.lock().take_unsynced().map(|file| file.sync_data());
    }
}

fn in_memory(header: &Header) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("journal", MemfdFlags::CLOEXEC)?);
    file.lock()?;
    write_header(&file, header).map(|()| file)
}

/// Tells the master that the call is still running, and learns whether it has been killed.
async fn send_progress(
    uplink: Uplink,
    jid: JobId,
    latest: watch::Receiver<Option<Activity>>,
    kill: watch::Sender<bool>,
    signals: Signals,
) {
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let progress = Request::Live { jid: jid.clone(), activity: latest.borrow().clone(), output: Vec::new() };
        if let Some(link) = uplink.current()
            && let Ok(Reply::Live { kill: true, .. }) = ask(&link.connection, &progress).await
        {
            kill.send_replace(true);
            signals.kill();
        }
    }
}
