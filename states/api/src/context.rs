//! What functions and states know about the job that they run in.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brine_host::{Error, Host, HostSettings, Result};
use brine_proto::wire::{Pillar, Sharing};
use brine_proto::{Arguments, Map, Value};
use brine_render::Cipher;
use brine_secrets::Secrets;
use brine_tree::Tree;
use parking_lot::Mutex;

use crate::cloud::Cloud;
use crate::decrypt;
use crate::observer::JobObserver;
use crate::orchestration::Orchestrator;
use crate::reactions::ReactionStore;
use crate::registry::Registry;
use crate::settings::JobSettings;

/// What the program around a job provides: a minion's worker, `minion call`, or the master rendering pillar.
pub trait Services: Send + Sync {
    /// Renders this minion's pillar afresh, with `request.overrides` laid over it.
    fn pillar(&self, job: &Context, request: &PillarRequest) -> Result<Pillar>;

    /// Collects the grains afresh.
    fn grains(&self, context: &Context) -> Result<Map>;

    /// Calls a function that lives above this crate, such as `state.apply`; `None` if there is no such function.
    fn call(&self, context: &Context, function: &str, arguments: Arguments) -> Option<Result<Value>>;

    /// The name and documentation of each function that [`Services::call`] has.
    fn functions(&self) -> Vec<(&'static str, &'static str)>;

    /// Answers a call of a function that reaches further than [`JobSettings::reach`].
    fn out_of_reach(&self, function: &str) -> Result<Value> {
        Err(Error::new(format!("`{function}` may not be called here")))
    }

    /// The plain text of an encrypted block in a template's data.
    fn decrypt(&self, context: &Context, cipher: Cipher, body: &str) -> Result<Vec<u8>> {
        decrypt::with_own_keys(&context.host, &context.opts, cipher, body)
    }

    /// Passes something about the mine or an event to the master. The caller has taken secrets out of it.
    fn share(&self, _sharing: Sharing) -> Result<Map> {
        Err(Error::new("the mine and events cannot be used here"))
    }

    /// Sends the first `length` bytes of a file to the master, which keeps them under `path`.
    fn push(&self, _file: &std::fs::File, _length: u64, _path: &str) -> Result<()> {
        Err(Error::new("there is no master to send a file to"))
    }

    /// The other jobs that are running or queued on this minion, oldest first.
    fn running_jobs(&self) -> Result<Vec<RunningJob>> {
        Err(Error::new("only a minion has running jobs"))
    }

    /// Ends one of [`Services::running_jobs`].
    fn kill_job(&self, _job: &RunningJob) -> Result<()> {
        Err(Error::new("only a minion has running jobs"))
    }

    /// Has the host rebooted once the job's work is done. The job then ends when the host is back, or after `limit`.
    fn reboot_afterwards(&self, _limit: Duration) -> Result<()> {
        Err(Error::new("only a job that the master has sent can wait for a reboot"))
    }

    /// The files that pillar is rendered from, where they are at hand.
    fn pillar_tree(&self) -> Option<Arc<dyn Tree>> {
        None
    }

    /// The tree that has the job's extensions; `None` if it is known that there are none.
    fn extension_tree(&self, job: &Job) -> Option<Arc<dyn Tree>> {
        Some(job.tree.clone())
    }

    /// Whether any Python or program of an extension may be started.
    fn runs_extensions(&self) -> bool {
        true
    }

    /// Where pending reactions are kept. `None` is the minion's own folder.
    fn reaction_store(&self) -> Option<&dyn ReactionStore> {
        None
    }

    /// Called just before a state applies its plan. It may wait, and an error fails the state unchanged.
    fn before_change(&self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Calls one of the master's own runners, and says whether it succeeded. `None` if it has no such runner.
    fn runner(&self, _context: &Context, name: &str, _arguments: &Arguments) -> Result<Option<(Value, bool)>> {
        Err(Error::new(format!(
            "the runner `{name}` runs only on the master\nhint: a minion can ask with `publish.runner`"
        )))
    }

    fn ask_daemon(&self, _request: DaemonRequest) -> Result<Value> {
        Err(Error::new("only a minion has a daemon to ask"))
    }

    /// Only an orchestration has one.
    fn orchestrator(&self) -> Option<&dyn Orchestrator> {
        None
    }

    /// Only a job on the master has one.
    fn cloud(&self) -> Option<&dyn Cloud> {
        None
    }
}

/// What a job can ask of the minion's daemon.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum DaemonRequest {
    /// The stored scheduled jobs or beacons have changed.
    ReadDefinitions,
    RefreshPillar,
    /// The tree's own beacons may have changed.
    RestartBeacons,
    RunScheduled(String),
    DescribeDrift,
    /// The host has gone on standby, or has left it.
    FollowStandby,
}

/// The grain that lists what `state.disable` has disabled.
pub const DISABLED_GRAIN: &str = "state_runs_disabled";

#[derive(Clone, Debug)]
pub struct RunningJob {
    pub jid: String,
    pub function: String,
    pub pid: u32,
}

impl RunningJob {
    pub fn is_state_run(&self) -> bool {
        brine_proto::job::is_state_run(&self.function)
    }
}

#[derive(Clone, Debug, Default)]
pub struct PillarRequest {
    pub pillarenv: Option<String>,
    /// A job's `pillar=` argument.
    pub overrides: Map,
    /// The path of a key, for which [`Pillar::origins`] are wanted.
    pub explain: Option<Vec<String>>,
}

impl PillarRequest {
    pub fn new(pillarenv: Option<String>, overrides: Map) -> Self {
        Self { pillarenv, overrides, explain: None }
    }
}

/// What all the states and calls of one job share.
pub struct Job {
    pub settings: JobSettings,
    pub registry: &'static Registry,
    pub tree: Arc<dyn Tree>,
    pub services: Arc<dyn Services>,
    pub observer: Arc<dyn JobObserver>,
    pub secrets: Arc<Secrets>,
    host: Host,
    grains: Mutex<Arc<Value>>,
}

impl Job {
    pub fn new(
        settings: JobSettings,
        registry: &'static Registry,
        grains: Map,
        tree: Arc<dyn Tree>,
        services: Arc<dyn Services>,
        observer: Arc<dyn JobObserver>,
    ) -> Arc<Self> {
        observer.job_created(&registry.traits);
        let secrets = observer.secrets();
        secrets.configure(&settings.opts.clone().into());
        let JobSettings { data_dir, max_output_bytes, proxy, .. } = settings.clone();
        let host = Host::new(HostSettings { data_dir, max_output_bytes, proxy }, observer.clone());
        let job = Self { settings, registry, tree, services, observer, secrets, host, grains: Mutex::default() };
        job.set_grains(grains);
        Arc::new(job)
    }

    fn set_grains(&self, grains: Map) {
        let mut current = self.grains.lock();
        self.host.set_os_family(grains.get("os_family").and_then(Value::as_str));
        *current = Arc::new(grains.into());
    }

    /// Notes the secrets among the arguments of a call, so that the job's output hides them.
    pub fn note_secret_arguments(&self, function: &str, arguments: &Arguments) {
        for (function, own) in brine_proto::job::calls(function, arguments) {
            self.secrets.add_from_call(function, self.registry.parameters(function), &own);
        }
    }

    /// Ends the job's commands and waits. Only the first reason is kept.
    pub fn stop(&self, reason: &str) {
        self.host.stop(reason);
    }

    pub fn stop_reason(&self) -> Option<String> {
        self.host.stop_reason()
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
    /// The way to the host, with this state's umask, user and deadline.
    pub host: Host,
    /// The environment of a `salt://` path that names none.
    pub saltenv: String,
    /// The job's `opts`, with what a state run adds, such as `test`.
    pub opts: Arc<Value>,
    /// Whether the operator called this function by name, rather than a template, a guard, a slot or a state.
    pub called_directly: bool,
    /// How many `state.*` calls from within the job enclose this one.
    pub nesting: usize,
    /// What the [`Extensions`](crate::Extensions) need to follow a call, such as the processes that wait for it.
    pub extension_data: Option<Arc<dyn Any + Send + Sync>>,
    pillar: Arc<LazyPillar>,
    failed: Arc<AtomicBool>,
}

impl Context {
    pub fn new(job: Arc<Job>) -> Self {
        Self {
            saltenv: "base".to_owned(),
            opts: Arc::new(job.settings.opts.clone().into()),
            host: job.host.with_own_tally(),
            job,
            called_directly: false,
            nesting: 0,
            extension_data: None,
            pillar: Arc::default(),
            failed: Arc::default(),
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
        Self { host: self.host.with_own_tally(), ..self.with_own_failure_mark() }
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
        self.job.set_grains(grains);
    }

    /// Always a mapping. The first call renders it.
    pub fn pillar(&self) -> Result<Arc<Value>> {
        let mut rendered = self.pillar.rendered.lock();
        if let Some(pillar) = &*rendered {
            return Ok(pillar.clone());
        }
        Ok(rendered.insert(Arc::new(self.render_pillar(&self.pillar.request)?.data.into())).clone())
    }

    /// Renders the pillar afresh, and follows the key at `path` through that.
    pub fn explain_pillar(&self, path: Vec<String>) -> Result<Pillar> {
        self.render_pillar(&PillarRequest { explain: Some(path), ..self.pillar.request.clone() })
    }

    fn render_pillar(&self, request: &PillarRequest) -> Result<Pillar> {
        // Pillar templates may read the pillar, and must not find its lock held.
        let while_rendering = self.with_pillar(Arc::new(request.overrides.clone().into()));
        self.job.secrets.add_from_pillar(&request.overrides, &self.opts);
        let pillar = self.job.services.pillar(&while_rendering, request)?;
        pillar.secrets.iter().for_each(|secret| self.job.secrets.add(secret));
        self.job.secrets.add_from_pillar(&pillar.data, &self.opts);
        Ok(pillar)
    }

    /// Makes the next [`Context::pillar`] render afresh.
    pub fn forget_pillar(&self) {
        *self.pillar.rendered.lock() = None;
    }

    /// See [`Host::shared`].
    pub fn shared<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.host.shared()
    }

    pub fn warn(&self, message: &str) {
        self.host.warn(message);
    }

    /// See [`Host::check_running`].
    pub fn check_running(&self) -> Result<()> {
        self.host.check_running()
    }

    /// See [`Host::waiting_for`].
    pub fn waiting_for<T>(&self, reason: &str, work: impl FnOnce() -> T) -> T {
        self.host.waiting_for(reason, work)
    }

    /// See [`Host::sleep`].
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        self.host.sleep(duration)
    }

    /// Marks a call as failed although it returns a value, as `cmd.run` does for a non-zero exit.
    pub fn mark_failed(&self) {
        self.failed.store(true, Ordering::Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }
}
