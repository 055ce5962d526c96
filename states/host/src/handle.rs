//! The two handles through which a job reaches the host.

use crate::error::{Error, Result};
use crate::http::Proxy;
use crate::observer::Observer;
use parking_lot::Mutex;
use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// How often a wait checks whether it should end.
pub const STOP_POLL: Duration = Duration::from_millis(50);

/// An environment variable's name and value. `None` removes the variable.
pub type Variable = (OsString, Option<OsString>);

#[derive(Clone, Debug)]
pub struct HostSettings {
    /// Where Brine keeps its own files, such as downloads and locks.
    pub data_dir: PathBuf,
    /// How much of each of a command's two output streams is kept.
    pub max_output_bytes: usize,
    pub proxy: Proxy,
}

/// What all the handles of one job share.
struct Shared {
    settings: HostSettings,
    observer: Arc<dyn Observer>,
    stop_reason: Mutex<Option<String>>,
    os_family: Mutex<Option<String>>,
    change_count: AtomicU64,
    caches: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
}

/// A download that no state has asked for yet. The operator is not shown it.
#[derive(Default)]
pub struct Background {
    is_cancelled: AtomicBool,
    has_progressed: AtomicBool,
}

impl Background {
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Whether the server has answered.
    pub fn has_progressed(&self) -> bool {
        self.has_progressed.load(Ordering::Relaxed)
    }
}

struct Silent;

impl Observer for Silent {}

/// Where one state's time has gone.
#[derive(Default)]
struct Tally {
    cpu_micros: AtomicU64,
    parts: Mutex<Vec<(&'static str, Duration)>>,
}

/// The read-only handle: it looks at the host, and writes only to Brine's own `data_dir`.
///
/// Each state of a job has a clone, which carries that state's limits. Cloning is cheap.
#[derive(Clone)]
pub struct Host {
    /// The state's `umask`. Threads share the process's own, so whatever creates a file must apply this itself.
    pub umask: Option<u32>,
    /// The state's `runas`: the user for commands that name none.
    pub runas: Option<String>,
    /// When the state's `timeout` runs out.
    pub deadline: Option<Instant>,
    /// Which state of the run this is.
    pub task: Option<usize>,
    /// Environment variables for commands, laid over the job's. An extension that calls back passes its own here.
    pub variables: Option<Arc<[Variable]>>,
    /// The resources that a caller has locked. A state that it runs through a callback must not wait for them.
    pub held_locks: Vec<String>,
    background: Option<Arc<Background>>,
    tally: Arc<Tally>,
    job: Arc<Shared>,
}

impl Host {
    /// The first handle of a new job.
    pub fn new(settings: HostSettings, observer: Arc<dyn Observer>) -> Self {
        let job = Shared {
            settings,
            observer,
            stop_reason: Mutex::default(),
            os_family: Mutex::default(),
            change_count: AtomicU64::default(),
            caches: Mutex::default(),
        };
        Self {
            umask: None,
            runas: None,
            deadline: None,
            task: None,
            variables: None,
            held_locks: Vec::new(),
            background: None,
            tally: Arc::default(),
            job: Arc::new(job),
        }
    }

    /// The same handle with its own count of CPU time and of the parts of its work.
    pub fn with_own_tally(&self) -> Self {
        Self { tally: Arc::default(), ..self.clone() }
    }

    pub fn in_background(&self, background: Arc<Background>) -> Self {
        Self { background: Some(background), ..self.clone() }
    }

    pub(crate) fn note_progress(&self) {
        self.background.iter().for_each(|work| work.has_progressed.store(true, Ordering::Relaxed));
    }

    pub fn settings(&self) -> &HostSettings {
        &self.job.settings
    }

    pub(crate) fn observer(&self) -> &dyn Observer {
        if self.background.is_some() { &Silent } else { &*self.job.observer }
    }

    /// Sets the `os_family` grain, which chooses the package manager.
    pub fn set_os_family(&self, family: Option<&str>) {
        *self.job.os_family.lock() = family.map(str::to_owned);
    }

    pub(crate) fn os_family(&self) -> Option<String> {
        self.job.os_family.lock().clone()
    }

    /// Ends the job's commands and waits. Only the first reason is kept.
    pub fn stop(&self, reason: &str) {
        self.job.stop_reason.lock().get_or_insert_with(|| reason.to_owned());
    }

    pub fn stop_reason(&self) -> Option<String> {
        let is_cancelled = self.background.as_ref().is_some_and(|work| work.is_cancelled.load(Ordering::Relaxed));
        self.job.stop_reason.lock().clone().or_else(|| is_cancelled.then(|| "it is no longer wanted".to_owned()))
    }

    /// The job's one `T`, made on first use: the package list, accumulated text, and the like.
    pub fn shared<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let entry = self.job.caches.lock().entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default())).clone();
        entry.downcast().expect("entries are keyed by their type")
    }

    /// Notes that the host may have changed, so that systemd is asked again.
    pub fn note_change(&self) {
        self.job.change_count.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn change_count(&self) -> u64 {
        self.job.change_count.load(Ordering::SeqCst)
    }

    /// The CPU time of the commands that ran through this handle.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_micros(self.tally.cpu_micros.load(Ordering::Relaxed))
    }

    pub fn add_cpu_time(&self, time: Duration) {
        self.tally.cpu_micros.fetch_add(time.as_micros() as u64, Ordering::Relaxed);
    }

    /// Counts time towards a named part of the state's work, which the profile shows.
    pub fn add_part(&self, name: &'static str, time: Duration) {
        let mut parts = self.tally.parts.lock();
        match parts.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += time,
            None => parts.push((name, time)),
        }
    }

    /// Runs `work` as such a part.
    pub fn timed<T>(&self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        self.add_part(name, began.elapsed());
        result
    }

    pub fn parts(&self) -> Vec<(&'static str, Duration)> {
        self.tally.parts.lock().clone()
    }

    pub fn warn(&self, message: &str) {
        self.observer().warning(message);
    }

    /// Fails once the job is stopped or the state's time is up. Long loops call this.
    pub fn check_running(&self) -> Result<()> {
        if let Some(reason) = self.stop_reason() {
            return Err(Error::new(reason));
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Error::new("the state's timeout ran out"));
        }
        Ok(())
    }

    /// Runs `work` while the operator is shown "waiting for `reason`".
    pub fn waiting_for<T>(&self, reason: &str, work: impl FnOnce() -> T) -> T {
        self.observer().waiting(self.task, Some(reason));
        let result = work();
        self.observer().waiting(self.task, None);
        result
    }

    /// A sleep that a kill or a timeout cuts short.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let started = Instant::now();
        loop {
            self.check_running()?;
            match duration.checked_sub(started.elapsed()) {
                Some(left) if !left.is_zero() => std::thread::sleep(left.min(STOP_POLL)),
                _ => return Ok(()),
            }
        }
    }
}

/// The writing handle. Only code that applies a change makes one.
pub struct Writer<'a>(&'a Host);

impl<'a> Writer<'a> {
    pub fn new(host: &'a Host) -> Self {
        Self(host)
    }
}

impl Deref for Writer<'_> {
    type Target = Host;

    fn deref(&self) -> &Host {
        self.0
    }
}
