//! A core that a test drives by hand.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use brine_api::Registry;
use brine_config::MasterConfig;
use brine_extensions::TreeExtensions;
use brine_master_api::{Caller, JobRef, LastSeen, Submission, TargetExpression};
use brine_pki::PublicKey;
use brine_proto::duration::micros;
use brine_proto::frame::{self, MAX_FRAME_BYTES};
use brine_proto::job::{Ending, Event, MinionRecord, Status};
use brine_proto::wire::{Order, Report};
use brine_proto::{Arguments, Digest, JobId, MinionId};
use brine_store::{Change, Clock, Entry, MemberId, SQLITE_FILE, Store};
use brine_transport::DataDir;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::cluster::run_worker;
use crate::dispatch::Session;
use crate::fleet::master_key;
use crate::jobs::{Policy, Rollout, SubmitOptions};
use crate::{Core, Inputs};

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::new(&[], &TreeExtensions));

/// The default of `lost_after`.
pub(super) const LOST_AFTER: Duration = Duration::from_secs(30);
pub(super) const SECOND: Duration = Duration::from_secs(1);

pub(super) fn id(name: &str) -> MinionId {
    name.parse().unwrap()
}

/// A job that needs no tree.
pub(super) fn job_for(minions: &[&str]) -> Submission {
    let minions: Vec<_> = minions.iter().copied().map(id).collect();
    Submission::plain(TargetExpression::list(&minions), "test.version", Arguments::default())
}

/// Lets every task do what it can do now.
pub(super) async fn settle() {
    sleep(Duration::from_millis(10)).await;
}

pub(super) struct TestMaster {
    pub(super) core: Core,
    folder: Arc<TempDir>,
    clock: Clock,
    tasks: tokio::task::JoinSet<()>,
}

impl TestMaster {
    /// A master that has accepted the keys of these minions. None of them is connected.
    pub(super) async fn with_keys(minions: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("master.yaml"), "data_dir: data\n").unwrap();
        let (start, start_us) = (Instant::now(), Clock::system().now_us());
        let clock = Clock::new(move || start_us.saturating_add_unsigned(micros(start.elapsed())));
        let master = Self::start(Arc::new(folder), clock);
        for minion in minions {
            let key = PublicKey([Digest::of(minion.as_bytes()).prefix() as u8; 32]);
            master.core.keys.offer(&id(minion), key, true, 0).await.unwrap();
        }
        master
    }

    fn start(folder: Arc<TempDir>, clock: Clock) -> Self {
        let config = MasterConfig::load(Some(folder.path())).unwrap();
        let (core, committer) = Core::assemble(Inputs {
            name: "test".to_owned(),
            data_dir: Arc::new(DataDir::claim(&config.data_dir, "master").unwrap()),
            store: Store::sqlite(&config.data_dir.join(SQLITE_FILE), clock.clone(), &Policy).unwrap(),
            key: master_key::load(&config).unwrap(),
            secret: master_key::load_secret(&config).unwrap(),
            present_key: Box::new(|_| Ok(())),
            registry: &REGISTRY,
            clock: clock.clone(),
            config,
        })
        .unwrap();
        let (mut tasks, changes) = (tokio::task::JoinSet::new(), core.changes.clone());
        tasks.spawn(committer.run_in_task(move |entry| changes.apply(entry)));
        tasks.spawn(crate::dispatch::absences::watch(core.dispatch.clone(), false));
        let mut master = Self { core, folder, clock, tasks };
        master.core.dispatch.open_jobs().iter().for_each(|job| master.run_rollout(&job.spec.jid));
        master
    }

    /// Ends the master as a crash would, and starts another on the same data.
    pub(super) async fn restart(self) -> Self {
        let Self { core, folder, clock, mut tasks } = self;
        tasks.shutdown().await;
        drop(core);
        Self::start(folder, clock)
    }

    fn run_rollout(&mut self, jid: &JobId) {
        if let Some(job) = self.core.dispatch.job(jid).filter(|job| job.needs_lease()) {
            let rollout = Rollout::new(self.core.database.clone(), self.core.dispatch.clone(), job);
            self.tasks.spawn(run_worker(self.core.cluster.clone(), rollout));
        }
    }

    pub(super) fn connect(&self, name: &str) -> Arc<TestMinion> {
        static SESSIONS: AtomicUsize = AtomicUsize::new(0);
        let session = SESSIONS.fetch_add(1, Ordering::Relaxed);
        let minion = Arc::new(TestMinion { id: id(name), session, orders: Mutex::default() });
        self.core.minions.enrolment.begin_session(&minion.id, minion.clone());
        minion
    }

    pub(super) fn disconnect(&self, minion: &TestMinion) {
        self.core.dispatch.disconnect(&minion.id, minion.session, Duration::ZERO);
    }

    pub(super) async fn submit(&mut self, request: Submission) -> JobId {
        let (submitter, caller) = (&self.core.service.submitter, Caller::unlimited("root"));
        let jid = submitter.submit(&caller, request, SubmitOptions::default()).await.unwrap().job.spec.jid.clone();
        self.run_rollout(&jid);
        settle().await;
        jid
    }

    pub(super) async fn kill(&self, jid: &JobId) {
        self.core.service.jobs.kill(&Caller::unlimited("root"), JobRef::Id(jid.clone()), None).await.unwrap();
        settle().await;
    }

    /// The minion reports that it has started the job, and with `succeeded` that it has ended it too.
    pub(super) async fn report(&self, jid: &JobId, minion: &str, succeeded: Option<bool>) {
        let (events, ending) =
            (vec![frame::to_bytes(&Event::Started).into()], succeeded.map(|it| Ending::returned(it, it.into())));
        let report = Report { jid: jid.clone(), first: 0, events, ending, age_us: None };
        self.core.minions.reports.store(&id(minion), report, Duration::ZERO).await.unwrap();
        settle().await;
    }

    /// What an operator sees of the minion in the job.
    pub(super) async fn record(&self, jid: &JobId, minion: &str) -> MinionRecord {
        self.core.service.jobs.records.read(jid, vec![id(minion)]).await.unwrap().remove(0).1
    }

    /// The stored statuses, in the order of the minions' ids.
    pub(super) fn statuses(&self, jid: &JobId) -> Vec<Status> {
        self.core.database.store().progress(jid).unwrap().iter().map(|target| target.status).collect()
    }

    /// Puts a commit of another master into effect.
    pub(super) fn hear_from(&self, member: MemberId, change: Change) {
        self.core.changes.apply(Ok(Entry { member, lag_us: 0, changes: vec![change] }));
    }

    /// Another master has stored that the minion is connected to it.
    pub(super) fn hear_of_connection(&self, member: MemberId, minion: &str) {
        let last_seen = LastSeen { at_us: self.clock.now_us(), ..LastSeen::default() };
        self.hear_from(member, Change::Connection { minion: id(minion), last_seen, is_connected: true });
    }
}

pub(super) struct TestMinion {
    id: MinionId,
    session: usize,
    orders: Mutex<Vec<Order>>,
}

impl TestMinion {
    /// The kinds of the orders that have come since the last call.
    pub(super) fn orders(&self) -> Vec<&'static str> {
        let kind = |order| match order {
            Order::Run(_) => "run",
            Order::Collect { .. } => "collect",
            Order::Kill { .. } => "kill",
            Order::Upkeep(_) => "upkeep",
        };
        self.orders.lock().drain(..).map(kind).collect()
    }
}

impl Session for TestMinion {
    fn id(&self) -> usize {
        self.session
    }

    fn address(&self) -> String {
        format!("192.0.2.1:{}", self.session)
    }

    fn transport(&self) -> brine_proto::wire::Transport {
        brine_proto::wire::Transport::Udp
    }

    fn release(&self) -> String {
        "test".to_owned()
    }

    fn deliver(&self, order: Arc<[u8]>, _: usize) {
        self.orders.lock().push(frame::read(&mut &*order, MAX_FRAME_BYTES).unwrap());
    }

    fn probe(&self) -> Pin<Box<dyn Future<Output = bool> + Send>> {
        Box::pin(async { true })
    }

    fn close(&self, _: &str) {}
}
