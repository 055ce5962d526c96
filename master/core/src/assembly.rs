//! Builds the parts of a master, starts the tasks that they need, and stops them.

use std::sync::Arc;
use std::time::Duration;

use brine_api::Registry;
use brine_config::MasterConfig;
use brine_master_api::Refusal;
use brine_pki::{MasterKey, MasterSecret};
use brine_setup::RetentionClock;
use brine_store::tables::cluster::ClusterWrite;
use brine_store::{Clock, Committer, InitialState, Store};
use brine_transport::DataDir;
use tokio::runtime::Handle;

use crate::changes::ChangeApplier;
use crate::cluster::{Cluster, heartbeat};
use crate::config::LiveConfig;
use crate::database::Database;
use crate::diff::{Diffs, Queue};
use crate::dispatch::{Dispatch, absences};
use crate::events::{Events, Feed, Tagger};
use crate::fleet::master_key::PresentKey;
use crate::fleet::{
    Access, Announcements, Clones, Enrolment, Grains, Inventory, KeyAdmin, Keys, Machines, MasterKeys, Mine,
    RevocationLog, Targeting, Tokens,
};
use crate::health::Health;
use crate::jobs::ids::JobIds;
use crate::jobs::schedule::Schedules;
use crate::jobs::{Calls, Creator, Jobs, Profiles, Records, Reports, Sealer, Submitter, Watchers};
use crate::pillar::{ApprovedPillar, PillarPool, PillarRequests};
use crate::reactions::Planner;
use crate::runners::Runners;
use crate::service::{MinionService, Service};
use crate::sharing::Exchange;
use crate::trees::Trees;

/// A master that stops waits this long for its last writes.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// What the program hands to the core.
pub struct Inputs {
    /// The name that operators and other masters know this master by.
    pub name: String,
    pub config: MasterConfig,
    pub clock: Clock,
    pub store: Store,
    pub data_dir: Arc<DataDir>,
    pub key: MasterKey,
    pub secret: MasterSecret,
    pub present_key: PresentKey,
    /// The states and functions that templates on the master can use.
    pub registry: &'static Registry,
}

/// The parts of a master, for the program to hand out. No part refers back to this.
pub struct Core {
    pub service: Arc<Service>,
    pub minions: Arc<MinionService>,
    pub config: LiveConfig,
    pub database: Database,
    pub cluster: Arc<Cluster>,
    pub dispatch: Arc<Dispatch>,
    pub trees: Arc<Trees>,
    pub pillar_pool: Arc<PillarPool>,
    pub keys: Arc<Keys>,
    pub targeting: Arc<Targeting>,
    pub sealer: Arc<Sealer>,
    pub feed: Arc<Feed>,
    pub tagger: Arc<Tagger>,
    pub planner: Arc<Planner>,
    pub announcements: Arc<Announcements>,
    pub retention: Arc<RetentionClock>,
    pub(crate) changes: ChangeApplier,
}

/// Builds a struct. Each listed name is a clone of the variable of that name.
macro_rules! wire {
    ($part:ident { $($shared:ident),* $(; $($field:ident: $value:expr),+)? }) => {
        $part { $($shared: $shared.clone(),)* $($($field: $value,)+)? }
    };
}

impl Core {
    /// Joins the store, and starts the threads that commit and that send heartbeats. This blocks, and must be called
    /// within a runtime.
    pub fn open(inputs: Inputs) -> Result<Self, Refusal> {
        let (core, committer) = Self::assemble(inputs)?;
        let spawn = |name: &str, work: Box<dyn FnOnce() + Send>| {
            std::thread::Builder::new().name(name.to_owned()).spawn(work).map(drop).map_err(Refusal::unable)
        };
        let changes = core.changes.clone();
        spawn("store", Box::new(move || committer.run_on_thread(&mut |entry| changes.apply(entry))))?;
        if core.database.is_shared() {
            let (cluster, dispatch) = (core.cluster.clone(), core.dispatch.clone());
            spawn(
                "heartbeat",
                Box::new(move || heartbeat::run(&cluster, |is_cut_off| dispatch.presence().set_cut_off(is_cut_off))),
            )?;
            tokio::spawn(core.changes.clones.clone().reconcile_connections());
            tokio::spawn(core.trees.clone().publish_hashes(core.cluster.clone()));
        }
        Ok(core)
    }

    pub(crate) fn assemble(inputs: Inputs) -> Result<(Self, Committer), Refusal> {
        let Inputs { name, config, clock, store, data_dir, key, secret, present_key, registry } = inputs;
        let initial = store.join(&name)?;
        let retention = Arc::new(RetentionClock::open(&config.data_dir));
        let revocations = Arc::new(RevocationLog::new(&config.data_dir));
        let (config, secret) = (LiveConfig::new(config), Arc::new(secret));
        let (database, committer) = Database::new(store, clock.clone());
        let cluster = Arc::new(Cluster::new(name.clone(), database.clone(), &initial));
        let dispatch = Arc::new(Dispatch::new(database.clone(), config.clone(), &initial));
        let trees = Arc::new(Trees::new(name, config.clone(), database.clone(), secret.pillar_key()));
        let pillar_pool = Arc::new(PillarPool::new(config.clone(), trees.clone(), secret.pillar_key(), registry));
        let pillar =
            Arc::new(ApprovedPillar::new(config.clone(), database.clone(), pillar_pool.clone(), secret.clone()));

        let keys = Arc::new(Keys::new(&initial.keys, database.clone()));
        let master_keys =
            Arc::new(MasterKeys::new(database.clone(), dispatch.clone(), secret.clone(), key, present_key));
        let clones = Arc::new(Clones::new(database.clone(), cluster.clone(), dispatch.clone()));
        let targeting = Arc::new(wire!(Targeting { config, database, keys, trees, pillar }));
        let access = Arc::new(wire!(Access { config, keys, targeting }));
        let grains = Arc::new(wire!(Grains { database, dispatch, keys }));

        let InitialState { open_jobs, latest_job, .. } = initial;
        let (sealer, pending) = (Arc::new(wire!(Sealer { config, secret; registry: registry })), Arc::default());
        let ids = JobIds::new(clock.clone(), latest_job);
        let creator =
            Arc::new(wire!(Creator { config, database, dispatch, sealer; pending: Arc::clone(&pending), ids: ids }));
        for job in open_jobs {
            let age = clock.since(job.spec.created_us);
            creator.open(job, age, false, false);
        }
        let (records, watchers) =
            (Arc::new(wire!(Records { database, dispatch })), Arc::new(Watchers::new(database.clone())));
        let jobs = Arc::new(wire!(Jobs { database, cluster, dispatch, access, pending, records, watchers }));
        let key_admin = Arc::new(wire!(KeyAdmin { database, dispatch, keys, master_keys }));
        let machines = Arc::new(wire!(Machines { config, database, dispatch, key_admin, secret }));
        let submitter = Arc::new(
            wire!(Submitter { creator, cluster, trees, access, clones, jobs, machines; idempotency_locks: Default::default() }),
        );
        let feed = Feed::new(database.clone());
        let (tagger, announcements) = (
            Arc::new(wire!(Tagger { database, dispatch, keys, records })),
            Arc::new(wire!(Announcements { database, dispatch })),
        );
        let planner = Arc::new(wire!(Planner { config, pillar_pool; worker: tokio::sync::Mutex::default() }));
        let mine = Arc::new(Mine::new(config.clone(), database.clone(), keys.clone()));
        let inventory = Arc::new(
            wire!(Inventory { database, cluster, dispatch, trees, pillar_pool, clones, access; started_us: clock.now_us() }),
        );
        let runners = Arc::new(wire!(Runners {
            config, database, trees, inventory, key_admin, mine, announcements, submitter, feed, planner;
            tagger: tagger.clone()
        }));
        runners.offer_to_templates(&pillar_pool);

        let service = Arc::new(wire!(Service {
            submitter, jobs, grains, inventory, runners;
            findings: crate::fleet::Findings { database: database.clone(), known: tokio::sync::Mutex::default() },
            profiles: wire!(Profiles { jobs, trees }),
            history: crate::jobs::History { jobs: jobs.clone(), registry },
            schedules: wire!(Schedules { config, database }),
            keys: key_admin,
            tokens: wire!(Tokens { database, access, master_keys }),
            diffs: wire!(Diffs { config, database, trees, pillar_pool, access; queue: Queue::default() }),
            events: wire!(Events { feed, access, jobs, tagger }),
            health: Arc::new(wire!(Health { database, dispatch, keys, data_dir; state: tokio::sync::Mutex::default() }))
        }));
        let minions = Arc::new(wire!(MinionService {
            config, database, master_keys, submitter, dispatch, grains, trees, machines;
            enrolment: Arc::new(wire!(Enrolment { config, database, dispatch, keys, clones })),
            reports: Arc::new(wire!(Reports { database, cluster, dispatch })),
            calls: wire!(Calls { creator, trees }),
            pillar: wire!(PillarRequests { config, database, dispatch, trees; approved: pillar }),
            exchange: Arc::new(wire!(Exchange { config, mine, announcements, submitter, runners }))
        }));
        let changes = wire!(ChangeApplier {
            database, cluster, dispatch, keys, master_keys, clones, revocations, creator, retention;
            runtime: Handle::current()
        });
        let core = Self {
            service,
            minions,
            config,
            database,
            cluster,
            dispatch,
            trees,
            pillar_pool,
            keys,
            targeting,
            sealer,
            feed,
            tagger,
            planner,
            announcements,
            retention,
            changes,
        };
        Ok((core, committer))
    }

    /// Settles what must be right before anyone is served.
    pub async fn prepare(&self) -> Result<(), Refusal> {
        self.changes.master_keys.agree_with_store(&self.config.get()).await?;
        self.changes.revocations.reconcile(&self.database, &self.keys, &self.dispatch, self.cluster.own_name()).await
    }

    /// Starts watching for absent minions, and fetching the remotes. Call this only once nothing else can keep the master from starting.
    pub fn start(&self) {
        tokio::spawn(absences::watch(self.dispatch.clone(), false));
        tokio::spawn(self.trees.remotes.clone().follow());
    }

    /// Does the same for a master that lives only as long as its jobs over SSH. It fetches each remote once, now.
    pub async fn start_on_demand(&self) {
        tokio::spawn(absences::watch(self.dispatch.clone(), true));
        self.fetch_remotes().await;
    }

    pub async fn fetch_remotes(&self) {
        let config = self.config.get();
        // A failure is stored, and each job warns of it.
        self.trees.remotes.update_all(&config, (0..config.git.remotes.len()).collect(), None).await;
    }

    /// This blocks.
    pub fn reload(&self, config: MasterConfig) {
        self.trees.reload(&config);
        self.config.replace(config);
    }

    /// Call this before the minions' connections are closed, so that the other masters expect those minions.
    pub async fn stop(&self) {
        let mut writes = self.dispatch.seen_now();
        if self.database.is_shared() {
            writes.push(ClusterWrite::Expel { member: self.database.member(), beat: None }.into());
        }
        if let Ok(Err(error)) = tokio::time::timeout(STOP_TIMEOUT, self.database.write_all(writes)).await {
            tracing::warn!("cannot store that this master stops: {error}");
        }
        self.retention.save();
    }
}
