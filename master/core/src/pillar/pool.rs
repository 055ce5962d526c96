//! A bounded pool of processes that render pillar, each of which is killed at its deadline.

use std::os::unix::fs::DirBuilderExt;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use brine_api::{Context, Registry};
use brine_config::MasterConfig;
use brine_master_api::{Refusal, Returned};
use brine_pki::ContentKey;
use brine_proto::duration::describe;
use brine_proto::wire::Pillar;
use brine_proto::{Arguments, Map, MinionId, Value};
use brine_transport::blocking;
use brine_tree::MemoryTree;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::activity::cpu_ticks;
use super::confine::Confinement;
use super::keys::{Keys, NoKeys, OwnKeys, RenderRequest};
use super::render::{self, PillarErrors, Sources};
use super::worker::{PillarWorker, Render, Rendered, Setup};
use crate::config::LiveConfig;
use crate::process::{FromWorker, RenderSettings, Role, WorkerProcess, encoded};
use crate::trees::{Roots, Trees, content_folder, private_paths};

/// An idle process holds plain secrets, and starting another is quick, so it ends after this long.
const IDLE_LIFE: Duration = Duration::from_secs(5);
/// After `pillar_timeout`, a render that is not blocked gets this long to end its commands and say where it was.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const BLOCKED_RENDERS: usize = 64;
/// A render that runs for no more than a tick in this time counts as blocked.
const BLOCKED_AFTER: Duration = Duration::from_millis(500);
/// Workers use this folder inside `data_dir` as their own `data_dir`, since they cannot read the real one.
const WORKERS_FOLDER: &str = "pillar-cache";

/// Calls a runner for a template, and gives `None` if there is no such runner.
pub(crate) type CallRunner = Box<
    dyn Fn(String, Arguments) -> Pin<Box<dyn Future<Output = Result<Option<Returned>, Refusal>> + Send>> + Send + Sync,
>;

pub struct PillarPool {
    /// The runners use this pool, so they are made after it.
    pub(crate) call_runner: OnceLock<CallRunner>,
    config: LiveConfig,
    trees: Arc<Trees>,
    key: ContentKey,
    registry: &'static Registry,
    size: usize,
    slots: Semaphore,
    /// Renders that are blocked move to these slots, so that they do not keep the others from the cores.
    blocked_slots: Semaphore,
    /// The idle processes, each with when it was last used.
    idle: Arc<Mutex<Vec<(Pooled, Instant)>>>,
    has_started_one: AtomicBool,
    keys: Mutex<Option<Arc<OwnKeys>>>,
}

/// A worker, and what it was started under.
struct Pooled {
    worker: WorkerProcess<PillarWorker>,
    config: Arc<MasterConfig>,
    confinement: Confinement,
}

impl PillarPool {
    pub(crate) fn new(config: LiveConfig, trees: Arc<Trees>, key: ContentKey, registry: &'static Registry) -> Self {
        let size = 2 * std::thread::available_parallelism().map_or(1, usize::from);
        let (slots, blocked_slots) = (Semaphore::new(size), Semaphore::new(BLOCKED_RENDERS));
        let (idle, has_started_one, keys, call_runner) = Default::default();
        Self { call_runner, config, trees, key, registry, size, slots, blocked_slots, idle, has_started_one, keys }
    }

    /// How many renders are under way.
    pub(crate) fn busy(&self) -> usize {
        self.size + BLOCKED_RENDERS - self.slots.available_permits() - self.blocked_slots.available_permits()
    }

    /// Exchanges `slot` for one of the blocked slots once the process is blocked. This never returns.
    async fn step_aside<'a, T>(
        &'a self,
        pid: u32,
        slot: &mut Option<SemaphorePermit<'a>>,
        is_answering: &AtomicBool,
    ) -> T {
        let mut last = None;
        loop {
            tokio::time::sleep(BLOCKED_AFTER).await;
            let ticks = blocking(move || cpu_ticks(pid)).await;
            // A process that waits for gpg keeps a core busy, although it uses none itself.
            if last.replace(ticks).is_some_and(|last| ticks <= last + 1)
                && !is_answering.load(Ordering::Relaxed)
                && let Ok(aside) = self.blocked_slots.try_acquire()
            {
                *slot = Some(aside);
                return std::future::pending().await;
            }
        }
    }

    /// Takes a process that was started under the same settings, and may read all that a new one could.
    fn take_idle(&self, config: &Arc<MasterConfig>) -> Option<Pooled> {
        let mut idle = std::iter::from_fn(|| self.idle.lock().pop());
        idle.find_map(|(mut it, _)| {
            (Arc::ptr_eq(&it.config, config) && it.confinement.is_current() && it.worker.is_alive()).then_some(it)
        })
    }
}

async fn retire_idle(idle: Arc<Mutex<Vec<(Pooled, Instant)>>>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        idle.lock().retain(|(_, since)| since.elapsed() < IDLE_LIFE);
    }
}

fn confinement(config: &MasterConfig) -> Confinement {
    let own_folder = config.data_dir.join(WORKERS_FOLDER);
    let _ = std::fs::DirBuilder::new().mode(0o700).create(&own_folder);
    // A root may lie in a folder that cannot be listed.
    let roots = Roots::of(config);
    Confinement::new(&private_paths(config), roots.folders().chain([own_folder, content_folder(config)]).collect())
}

impl PillarPool {
    /// Renders without any check of approval. That is for an orchestration, whose grains are the master's own.
    pub async fn render_unchecked(&self, render: Render) -> Result<Pillar, PillarErrors> {
        let rendered = self.render(render).await?;
        rendered.errors.map_or(Ok(rendered.pillar), Err)
    }

    /// An error here is the master's own. The errors in the pillar's files are part of the result.
    pub(super) async fn render(&self, render: Render) -> Result<Rendered, PillarErrors> {
        let config = self.config.get();
        let mut slot = self.slots.acquire().await.ok();
        let timeout = config.pillar_timeout.0;
        let work = async {
            let mut pooled = match self.take_idle(&config) {
                Some(pooled) => pooled,
                None => self.start_worker(config.clone()).await?,
            };
            pooled.worker.sender.order(render).await;
            let (pid, is_answering) = (pooled.worker.pid(), AtomicBool::default());
            let rendered = tokio::select! {
                rendered = self.await_report(&config, &mut pooled.worker, &is_answering) => rendered?,
                never = self.step_aside(pid, &mut slot, &is_answering) => never,
            };
            self.idle.lock().push((pooled, Instant::now()));
            Ok(rendered)
        };
        tokio::time::timeout(timeout + GRACE_PERIOD, work).await.unwrap_or_else(|_| {
            let cause =
                format!("it was still blocked after the {} of `pillar_timeout`, and was killed", describe(timeout));
            Err(PillarErrors::plain(&cause))
        })
    }

    async fn start_worker(&self, config: Arc<MasterConfig>) -> Result<Pooled, PillarErrors> {
        let setup = self.setup(config.clone()).await;
        let confinement = setup.confinement.clone();
        let worker = WorkerProcess::start(setup).await.map_err(|cause| PillarErrors::plain(&cause))?;
        Ok(Pooled { worker, config, confinement })
    }

    /// What a process that renders pillar is started with.
    pub(crate) async fn setup(&self, config: Arc<MasterConfig>) -> Setup {
        let is_first = !self.has_started_one.swap(true, Ordering::Relaxed);
        if is_first {
            tokio::spawn(retire_idle(self.idle.clone()));
        }
        let (mut settings, content) = (RenderSettings::of(&config), content_folder(&config));
        settings.data_dir.push(WORKERS_FOLDER);
        settings.opts.insert("cachedir", settings.data_dir.to_string_lossy().into_owned());
        let confinement = blocking(move || confinement(&config)).await;
        Setup { confinement, warns: is_first, settings, content, key: self.key.clone() }
    }

    /// The login to Vault lasts until its settings change.
    fn keys(&self, config: &MasterConfig) -> Arc<OwnKeys> {
        let mut keys = self.keys.lock();
        keys.take_if(|keys| !keys.are_for(config));
        keys.get_or_insert_with(|| Arc::new(OwnKeys::of(config))).clone()
    }

    /// Gives a worker the content and the secrets that it asks for, until it reports.
    pub(crate) async fn await_report<R: Role<Question = RenderRequest>>(
        &self,
        config: &MasterConfig,
        worker: &mut WorkerProcess<R>,
        is_answering: &AtomicBool,
    ) -> Result<R::Report, PillarErrors> {
        let mut with_keys = None;
        loop {
            is_answering.store(false, Ordering::Relaxed);
            let message = worker.receive().await.map_err(|cause| PillarErrors::plain(&cause))?;
            is_answering.store(!matches!(message, FromWorker::Question(_, RenderRequest::Vault(_))), Ordering::Relaxed);
            let (question, answer) = match message {
                FromWorker::Report(report) => return Ok(report),
                FromWorker::Fetch(question, wanted) => match self.trees.bring_content(wanted).await {
                    Err(refusal) if refusal.is_outage() => return Err(refusal.into()),
                    brought => (question, brought.map(encoded)),
                },
                FromWorker::Question(question, RenderRequest::Runner { name, arguments })
                    if let Some(call) = self.call_runner.get() =>
                {
                    match call(name, arguments).await {
                        Err(refusal) if refusal.is_outage() => return Err(refusal.into()),
                        called => {
                            (question, called.map(|returned| encoded(Value::from(returned.map(Returned::into_pair)))))
                        }
                    }
                }
                FromWorker::Question(question, request) => {
                    let context = with_keys.get_or_insert_with(|| context_with_keys(config, self.registry)).clone();
                    let keys = self.keys(config);
                    (
                        question,
                        blocking(move || keys.answer(&context, request)).await.map(encoded).map_err(Refusal::unable),
                    )
                }
            };
            worker.sender.answer(question, answer).await;
        }
    }
}

/// This context renders nothing, but running gpg needs one.
fn context_with_keys(config: &MasterConfig, registry: &'static Registry) -> Context {
    let empty = Arc::new(MemoryTree::default());
    let sources = Sources { pillar: empty.clone(), states: empty, keys: Arc::new(NoKeys) };
    render::context(&RenderSettings::of(config), registry, &MinionId::master(), Map::new(), sources)
}
