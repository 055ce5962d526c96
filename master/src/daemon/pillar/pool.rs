//! A bounded pool of processes that render pillar, each of which is killed at its deadline.

use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use brine_api::{Context, decrypt};
use brine_config::MasterConfig;
use brine_proto::duration::describe;
use brine_proto::{Map, MinionId};
use brine_render::Cipher;
use brine_transport::blocking;
use brine_tree::MemoryTree;
use parking_lot::Mutex;
use serde_bytes::ByteBuf;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::activity::cpu_ticks;
use crate::control::{Ground, Refusal};
use crate::daemon::workers::{Worker, encoded};
use crate::daemon::{Master, files};
use crate::pillar::confine::Confinement;
use crate::pillar::worker::{Decrypt, PillarWorker, Render, Rendered, Setup};
use crate::pillar::{self, PillarErrors, Sources};
use crate::stand_in::Settings;
use crate::worker::FromWorker;

/// Starting another is quick, and an idle one holds plain secrets.
const IDLE_LIFE: Duration = Duration::from_secs(5);
/// After `pillar_timeout`, for a render that is not blocked to end its commands and say where it was.
const WIND_UP: Duration = Duration::from_secs(2);
const BLOCKED_RENDERS: usize = 64;
/// A render that runs for no more than a tick in this time counts as blocked.
const BLOCKED_AFTER: Duration = Duration::from_millis(500);
/// In `data_dir`. It stands in for that folder, which a worker cannot read.
const WORKERS_FOLDER: &str = "pillar-cache";

pub(in crate::daemon) struct Pool {
    size: usize,
    slots: Semaphore,
    /// For renders that are blocked, so that they do not keep the others from the cores.
    blocked_slots: Semaphore,
    /// Each with when it was last used.
    idle: Arc<Mutex<Vec<(Pooled, Instant)>>>,
    has_started_one: AtomicBool,
}

/// A worker, and what it was started under.
struct Pooled {
    worker: Worker<PillarWorker>,
    config: Arc<MasterConfig>,
    confinement: Confinement,
}

impl Default for Pool {
    fn default() -> Self {
        let size = 2 * std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            size,
            slots: Semaphore::new(size),
            blocked_slots: Semaphore::new(BLOCKED_RENDERS),
            idle: Arc::default(),
            has_started_one: AtomicBool::default(),
        }
    }
}

impl Pool {
    pub(in crate::daemon) fn busy(&self) -> usize {
        self.size + BLOCKED_RENDERS - self.slots.available_permits() - self.blocked_slots.available_permits()
    }

    /// Exchanges `slot` for one of the others once the process is blocked. It never returns.
    async fn make_way<'a, T>(&'a self, pid: u32, slot: &mut Option<SemaphorePermit<'a>>, is_aside: &mut bool) -> T {
        let mut last = None;
        while !*is_aside {
            tokio::time::sleep(BLOCKED_AFTER).await;
            let ticks = blocking(move || cpu_ticks(pid)).await;
            if last.replace(ticks).is_some_and(|last| ticks <= last + 1)
                && let Ok(aside) = self.blocked_slots.try_acquire()
            {
                (*slot, *is_aside) = (Some(aside), true);
            }
        }
        std::future::pending().await
    }

    /// One that was started under the same settings, and may read all that a new one could.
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
    let roots = config.file_roots.values().chain(config.pillar_roots.values()).flatten().cloned();
    Confinement::new(&files::private_paths(config), roots.chain([own_folder, files::content_folder(config)]).collect())
}

impl Master {
    /// An error is one of the master's, not of the pillar's files.
    pub(super) async fn render_in_pool(self: &Arc<Self>, render: Render) -> Result<Rendered, PillarErrors> {
        let (pool, config) = (&self.pillar_pool, self.config());
        let mut slot = pool.slots.acquire().await.ok();
        let timeout = config.pillar_timeout.0;
        let work = async {
            let mut pooled = match pool.take_idle(&config) {
                Some(pooled) => pooled,
                None => self.start_pillar_worker(config.clone()).await?,
            };
            pooled.worker.sender.order(render).await;
            let rendered = self.await_render(&config, &mut pooled.worker, &mut slot).await?;
            pool.idle.lock().push((pooled, Instant::now()));
            Ok(rendered)
        };
        tokio::time::timeout(timeout + WIND_UP, work).await.unwrap_or_else(|_| {
            let cause =
                format!("it was still blocked after the {} of `pillar_timeout`, and was killed", describe(timeout));
            Err(PillarErrors::plain(&cause))
        })
    }

    async fn start_pillar_worker(&self, config: Arc<MasterConfig>) -> Result<Pooled, PillarErrors> {
        let is_first = !self.pillar_pool.has_started_one.swap(true, Ordering::Relaxed);
        if is_first {
            tokio::spawn(retire_idle(self.pillar_pool.idle.clone()));
        }
        let (mut settings, own) = (Settings::of(&config), config.clone());
        settings.data_dir.push(WORKERS_FOLDER);
        settings.opts.insert("cachedir", settings.data_dir.to_string_lossy().into_owned());
        let confinement = blocking(move || confinement(&own)).await;
        let (content, key) = (files::content_folder(&config), self.secret.pillar_key());
        let setup = Setup { confinement: confinement.clone(), warns: is_first, settings, content, key };
        let worker = Worker::start(setup).await.map_err(|cause| PillarErrors::plain(&cause))?;
        Ok(Pooled { worker, config, confinement })
    }

    async fn await_render<'a>(
        self: &'a Arc<Self>,
        config: &MasterConfig,
        worker: &mut Worker<PillarWorker>,
        slot: &mut Option<SemaphorePermit<'a>>,
    ) -> Result<Rendered, PillarErrors> {
        let (pid, mut with_keys, mut is_aside) = (worker.pid(), None, false);
        loop {
            let message = tokio::select! {
                message = worker.receive() => message,
                never = self.pillar_pool.make_way(pid, slot, &mut is_aside) => never,
            };
            let (question, answer) = match message.map_err(|cause| PillarErrors::plain(&cause))? {
                FromWorker::Report(rendered) => return Ok(rendered),
                FromWorker::Fetch(question, wanted) => match self.bring_content(wanted).await {
                    Err(refusal) if refusal.ground == Ground::Outage => return Err(refusal.into()),
                    brought => (question, brought.map(encoded)),
                },
                FromWorker::Question(question, Decrypt { is_gpg, body }) => {
                    let context = with_keys.get_or_insert_with(|| context_with_keys(config)).clone();
                    let cipher = if is_gpg { Cipher::Gpg } else { Cipher::Age };
                    let plain =
                        blocking(move || decrypt::with_own_keys(&context.host, &context.opts, cipher, &body)).await;
                    (question, plain.map(|plain| encoded(ByteBuf::from(plain))).map_err(Refusal::unable))
                }
            };
            worker.sender.answer(question, answer).await;
        }
    }
}

/// It renders nothing. Running gpg takes one.
fn context_with_keys(config: &MasterConfig) -> Context {
    let empty = Arc::new(MemoryTree::default());
    let sources = Sources { pillar: empty.clone(), states: empty, decrypt: None };
    pillar::context(&Settings::of(config), &MinionId::master(), Map::new(), sources)
}
