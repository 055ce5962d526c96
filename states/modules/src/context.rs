//! What functions and states know about the job that they run in.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use brine_proto::target::Nodegroups;
use brine_proto::wire::Sharing;
use brine_proto::{Arguments, Map, Value};
use brine_tree::Tree;
use parking_lot::Mutex;

use crate::extensions::{Callers, History};
use crate::function::{Function, Reach};
use crate::orchestration::Orchestrator;
use crate::process::{Stream, Variable};
use crate::secrets::Secrets;
use crate::secrets::decrypt::{self, Cipher};
use crate::{Error, Result};

/// What the program around a job provides: a minion's worker, `minion call`, or the master rendering pillar.
pub trait Services: Send + Sync {
    /// Renders this minion's pillar afresh, with `request.overrides` laid over it.
    fn pillar(&self, job: &Context, request: &PillarRequest) -> Result<Map>;

    /// Collects the grains afresh.
    fn grains(&self, context: &Context) -> Result<Map>;

    /// Calls a function that lives above this crate, such as `state.apply`; `None` if there is no such function.
    fn call(&self, context: &Context, function: &str, arguments: Arguments) -> Option<Result<Value>>;

    /// The name and documentation of each function that [`Services::call`] has.
    fn functions(&self) -> Vec<(&'static str, &'static str)>;

    /// Answers a call of a function that reaches further than [`JobSettings::reach`].
    fn out_of_reach(&self, function: &Function) -> Result<Value> {
        Err(Error::new(format!("`{}` may not be called here", function.name)))
    }

    /// The plain text of an encrypted block in a template's data.
    fn decrypt(&self, context: &Context, cipher: Cipher, body: &str) -> Result<Vec<u8>> {
        decrypt::with_own_keys(context, cipher, body)
    }

    /// Passes something about the mine or an event to the master. The caller has taken secrets out of it.
    fn share(&self, _sharing: Sharing) -> Result<Map> {
        Err(Error::new("the mine and events cannot be used here"))
    }

    /// The tree that has the job's extensions; `None` if it is known that there are none.
    fn extension_tree(&self, job: &Job) -> Option<Arc<dyn Tree>> {
        Some(job.tree.clone())
    }

    /// Only an orchestration has one.
    fn orchestrator(&self) -> Option<&dyn Orchestrator> {
        None
    }
}

#[derive(Clone, Debug, Default)]
pub struct PillarRequest {
    pub pillarenv: Option<String>,
    /// A job's `pillar=` argument.
    pub overrides: Map,
}

/// Told what a job is doing, so that no wait is invisible. `task` is [`Context::task`].
pub trait Observer: Send + Sync {
    fn command_started(&self, _task: Option<usize>, _command: &str, _pid: u32) {}
    fn command_output(&self, _task: Option<usize>, _stream: Stream, _bytes: &[u8]) {}
    fn command_ended(&self, _task: Option<usize>) {}
    /// `None` ends the wait.
    fn waiting(&self, _task: Option<usize>, _reason: Option<&str>) {}
    fn warning(&self, _message: &str) {}
    /// A template called a function, which has returned after `took`.
    fn template_call(&self, _task: Option<usize>, _function: &str, _arguments: &Arguments, _took: Duration) {}

    /// Whether the task is a state with `no_log`.
    fn hides(&self, _task: Option<usize>) -> bool {
        false
    }

    /// Where the job is to note its secrets, so that the observer can keep them out of what it passes on.
    fn secrets(&self) -> Arc<Secrets> {
        Arc::default()
    }
}

pub struct Unobserved;

impl Observer for Unobserved {}

#[derive(Clone, Debug)]
pub struct JobSettings {
    pub minion_id: String,
    /// The configuration, as templates see it in `opts`.
    pub opts: Map,
    /// Where backups, downloads and grains set by `grains.present` are kept.
    pub data_dir: PathBuf,
    /// The default pipeline for SLS files.
    pub renderer: String,
    pub nodegroups: Nodegroups,
    /// Functions that reach further are refused.
    pub reach: Reach,
    /// Whether an unknown argument of a state is an error instead of a warning.
    pub strict: bool,
    /// How much of each of a command's two output streams is kept.
    pub max_output_bytes: usize,
    pub proxy: crate::http::Proxy,
}

/// What all the states and calls of one job share.
pub struct Job {
    pub settings: JobSettings,
    pub tree: Arc<dyn Tree>,
    pub services: Arc<dyn Services>,
    pub observer: Arc<dyn Observer>,
    pub secrets: Arc<Secrets>,
    grains: Mutex<Arc<Value>>,
    stop_reason: Mutex<Option<String>>,
    shared: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
}

impl Job {
    pub fn new(
        settings: JobSettings,
        grains: Map,
        tree: Arc<dyn Tree>,
        services: Arc<dyn Services>,
        observer: Arc<dyn Observer>,
    ) -> Arc<Self> {
        let grains = Mutex::new(Arc::new(grains.into()));
        let secrets = observer.secrets();
        secrets.configure(&settings.opts.clone().into());
        Arc::new(Self {
            settings,
            tree,
            services,
            secrets,
            observer,
            grains,
            stop_reason: Mutex::default(),
            shared: Mutex::default(),
        })
    }

    /// Ends the job's commands and waits. The first reason given stands.
    pub fn stop(&self, reason: &str) {
        self.stop_reason.lock().get_or_insert_with(|| reason.to_owned());
    }

    pub fn stop_reason(&self) -> Option<String> {
        self.stop_reason.lock().clone()
    }
}

#[derive(Default)]
struct LazyPillar {
    request: PillarRequest,
    rendered: Mutex<Option<Arc<Value>>>,
}

/// A job as one state or call sees it. Cheap to clone.
#[derive(Clone)]
pub struct Context {
    pub job: Arc<Job>,
    /// The environment of a `salt://` path that names none.
    pub saltenv: String,
    /// The job's `opts`, with what a state run adds, such as `test`.
    pub opts: Arc<Value>,
    /// The state's `umask`. Threads share the process's own, so whatever creates a file must apply this itself.
    pub umask: Option<u32>,
    /// The state's `runas`: the user for commands that name none.
    pub runas: Option<String>,
    /// When the state's `timeout` runs out.
    pub deadline: Option<Instant>,
    /// Which state of the run this is.
    pub task: Option<usize>,
    /// Whether the operator called this function by name, rather than a template, a guard, a slot or a state.
    pub called_directly: bool,
    /// How many `state.*` calls from within the job enclose this one.
    pub nesting: usize,
    /// Present within an extension's callback.
    pub(crate) callers: Option<Callers>,
    /// What a module that calls back has changed in its environment, laid over the job's variables.
    pub(crate) variables: Option<Arc<[Variable]>>,
    /// Present in a state run whose Python might read it.
    pub(crate) history: Option<Arc<History>>,
    pillar: Arc<LazyPillar>,
    failed: Arc<AtomicBool>,
    cpu_micros: Arc<AtomicU64>,
}

/// How often a wait looks whether it should end.
pub(crate) const STOP_POLL: Duration = Duration::from_millis(50);

impl Context {
    pub fn new(job: Arc<Job>) -> Self {
        Self {
            saltenv: "base".to_owned(),
            opts: Arc::new(job.settings.opts.clone().into()),
            job,
            umask: None,
            runas: None,
            deadline: None,
            task: None,
            called_directly: false,
            nesting: 0,
            callers: None,
            variables: None,
            history: None,
            pillar: Arc::default(),
            failed: Arc::default(),
            cpu_micros: Arc::default(),
        }
    }

    /// The same context with a pillar of its own, rendered on first use.
    pub fn with_pillar_request(&self, request: PillarRequest) -> Self {
        Self { pillar: Arc::new(LazyPillar { request, rendered: Mutex::default() }), ..self.clone() }
    }

    /// The same context with the given pillar.
    pub fn with_pillar(&self, pillar: Arc<Value>) -> Self {
        let pillar = LazyPillar { request: self.pillar.request.clone(), rendered: Mutex::new(Some(pillar)) };
        Self { pillar: Arc::new(pillar), ..self.clone() }
    }

    /// The same context with a failure mark and a CPU count of its own.
    pub fn with_fresh_tally(&self) -> Self {
        Self { cpu_micros: Arc::default(), ..self.with_own_failure_mark() }
    }

    /// The same context for a call that must not mark this one as failed.
    pub fn with_own_failure_mark(&self) -> Self {
        Self { failed: Arc::default(), ..self.clone() }
    }

    /// Always a mapping.
    pub fn grains(&self) -> Arc<Value> {
        self.job.grains.lock().clone()
    }

    pub fn set_grains(&self, grains: Map) {
        *self.job.grains.lock() = Arc::new(grains.into());
    }

    /// Always a mapping. The first call renders it.
    pub fn pillar(&self) -> Result<Arc<Value>> {
        let mut rendered = self.pillar.rendered.lock();
        if let Some(pillar) = &*rendered {
            return Ok(pillar.clone());
        }
        // Pillar templates may read the pillar, and must not find this lock held.
        let while_rendering = self.with_pillar(Arc::new(self.pillar.request.overrides.clone().into()));
        self.job.secrets.add_from_pillar(&self.pillar.request.overrides, &self.opts);
        let pillar = self.job.services.pillar(&while_rendering, &self.pillar.request)?;
        self.job.secrets.add_from_pillar(&pillar, &self.opts);
        Ok(rendered.insert(Arc::new(pillar.into())).clone())
    }

    /// Makes the next [`Context::pillar`] render afresh.
    pub fn forget_pillar(&self) {
        *self.pillar.rendered.lock() = None;
    }

    /// The job's one `T`, made on first use: the package list, accumulated text, and the like.
    pub fn shared<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let entry = self.job.shared.lock().entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default())).clone();
        entry.downcast().expect("entries are keyed by their type")
    }

    /// Calls an execution function by name.
    pub fn call(&self, function: &str, arguments: Arguments) -> Result<Value> {
        crate::function::call(self, function, arguments)
    }

    /// Marks a call as failed although it returns a value, as `cmd.run` does for a non-zero exit.
    pub fn mark_failed(&self) {
        self.failed.store(true, Ordering::Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    /// The CPU time of the commands that ran under this context.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_micros(self.cpu_micros.load(Ordering::Relaxed))
    }

    pub(crate) fn add_cpu_time(&self, time: Duration) {
        self.cpu_micros.fetch_add(time.as_micros() as u64, Ordering::Relaxed);
    }

    pub fn warn(&self, message: &str) {
        self.job.observer.warning(message);
    }

    /// Fails once the job is stopped or the state's time is up. Long loops call this.
    pub fn check_running(&self) -> Result<()> {
        if let Some(reason) = self.job.stop_reason() {
            return Err(Error::new(reason));
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Error::new("the state's timeout ran out"));
        }
        Ok(())
    }

    /// Runs `work` while the operator is shown "waiting for `reason`".
    pub fn waiting_for<T>(&self, reason: &str, work: impl FnOnce() -> T) -> T {
        self.job.observer.waiting(self.task, Some(reason));
        let result = work();
        self.job.observer.waiting(self.task, None);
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
