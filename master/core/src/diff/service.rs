//! Makes a diff in the daemon, for the HTTP API.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use brine_config::MasterConfig;
use brine_master_api::views::Diff;
use brine_master_api::{Caller, ErrorKind, Refusal, TargetExpression};
use brine_proto::duration::describe;
use brine_proto::text::one_line;
use brine_proto::{Map, MinionId};
use brine_store::tables::audit::AuditWrite;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::group::Groups;
use super::minion::MinionDiff;
use super::worker::DiffWorker;
use crate::config::LiveConfig;
use crate::database::Database;
use crate::fleet::Access;
use crate::pillar::PillarPool;
use crate::process::WorkerProcess;
use crate::trees::{Side, SideName, Trees};

/// One diff takes all the cores, so this many wait for their turn, and more are refused.
const WAITING_DIFFS: usize = 16;

pub struct Diffs {
    pub(crate) config: LiveConfig,
    pub(crate) database: Database,
    pub(crate) trees: Arc<Trees>,
    pub(crate) pillar_pool: Arc<PillarPool>,
    pub(crate) access: Arc<Access>,
    pub(crate) queue: Queue,
}

pub(crate) struct Queue {
    places: Semaphore,
    turn: tokio::sync::Mutex<()>,
}

impl Default for Queue {
    fn default() -> Self {
        Self { places: Semaphore::new(WAITING_DIFFS), turn: tokio::sync::Mutex::default() }
    }
}

impl Diffs {
    /// Dropping the future ends the work.
    pub async fn diff(
        &self,
        caller: &Caller,
        target: &TargetExpression,
        names: [SideName; 2],
    ) -> Result<Diff, Refusal> {
        caller.must_see_all("compare versions of the trees")?;
        let minions = self.access.search(caller, target, self.access.keys.with_ssh_hosts().await?).await?;
        if minions.is_empty() {
            return Err(Refusal::invalid(format!("no minion matches `{}`", one_line(&target.shown(), 200))));
        }
        let full = |_| ErrorKind::Conflict.refuse(format!("{WAITING_DIFFS} diffs are waiting already"));
        let (_place, _turn) = (self.queue.places.try_acquire().map_err(full)?, self.queue.turn.lock().await);
        let (sides, warnings) = self.trees.sides(names).await?;
        let labels = sides.each_ref().map(|side| side.label.clone());
        let summary = one_line(&format!("from {} to {}", labels[0], labels[1]), 600);
        self.database.write(AuditWrite::record(&caller.name, "trees compared", summary)).await?;

        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(minions.len());
        let (config, waiting, groups) = (self.config.get(), Mutex::new(minions), Mutex::new(Groups::default()));
        let work = async || {
            let mut worker = None;
            while let Some(minion) = { waiting.lock().pop() } {
                let id = minion.clone();
                let diff = match self.database.read(move |store| store.grains(&id)).await? {
                    Some(grains) => self.diff_of(&config, caller, &sides, &mut worker, (minion.clone(), grains)).await,
                    None => MinionDiff::without_grains(),
                };
                groups.lock().add(&minion, diff);
            }
            Ok::<_, Refusal>(())
        };
        futures_util::future::try_join_all((0..workers).map(|_| work())).await?;
        Ok(groups.into_inner().finish(labels, warnings))
    }

    /// A worker that fails or hangs is killed, and the next minion gets a new one.
    async fn diff_of(
        &self,
        config: &Arc<MasterConfig>,
        caller: &Caller,
        sides: &[Side; 2],
        idle: &mut Option<WorkerProcess<DiffWorker>>,
        minion: (MinionId, Map),
    ) -> MinionDiff {
        let work = async {
            let mut worker = if let Some(worker) = idle.take() {
                worker
            } else {
                let mut setup = self.pillar_pool.setup(config.clone()).await;
                // Anyone who can push a branch chooses what is rendered here.
                setup.settings.is_trusted = !caller.scope.read_only;
                WorkerProcess::start((setup, sides.clone())).await?
            };
            worker.sender.order(minion).await;
            let diff = self
                .pillar_pool
                .await_report(config, &mut worker, &AtomicBool::default())
                .await
                .map_err(|errors| errors.detail)?;
            *idle = Some(worker);
            Ok(diff)
        };
        let limit = 2 * config.pillar_timeout.0;
        let outcome = timeout(limit, work)
            .await
            .unwrap_or_else(|_| Err(format!("it did not compile within {}", describe(limit))));
        outcome.unwrap_or_else(MinionDiff::failed)
    }
}
