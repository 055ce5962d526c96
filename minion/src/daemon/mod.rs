//! `minion serve`.

mod addresses;
mod calls;
mod data_dir;
mod footprint;
mod grains;
mod jobs;
mod launch;
mod mine;
mod reload;
mod report;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_config::{LogLevel, MasterAddress, MinionConfig};
use brine_console::Failure;
use brine_pki::{Fingerprint, MinionKey};
use brine_proto::MinionId;
use brine_setup::{RetentionClock, notify};
use brine_transport::{DataDir, blocking};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

use self::addresses::AddressChanges;
use self::data_dir::Claim;
use self::grains::Grains;
use self::jobs::Jobs;
use self::reload::Configured;
use crate::journal::Journals;
use crate::relay::Relay;
use crate::uplink::{self, Backoff, Credentials, Dialed, Place, Purpose, Session, Uplink, UplinkError};

/// A session that lasted this long was a good one, so the next attempt need not wait long.
const STABLE_SESSION: Duration = Duration::from_secs(5);
const LONGEST_TIDY_INTERVAL: Duration = Duration::from_secs(300);
const UNUSED_CACHE_LIFE: Duration = Duration::from_secs(30 * 86_400);
/// A pending restart this old belongs to a state that has left the tree.
const OWED_REACTION_LIFE: Duration = Duration::from_secs(90 * 86_400);
/// How often the data folder is looked at.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);

struct Daemon {
    claim: Claim,
    retention: RetentionClock,
    configured: Mutex<Arc<Configured>>,
    journals: Journals,
    uplink: Uplink,
    grains: Grains,
    jobs: Jobs,
    /// Woken when a journal has been confirmed.
    untidy: tokio::sync::Notify,
    /// Woken after anything that takes memory for a while.
    worked: tokio::sync::Notify,
}

impl Daemon {
    fn configured(&self) -> Arc<Configured> {
        self.configured.lock().clone()
    }

    async fn has_data_dir(self: &Arc<Self>) -> bool {
        let daemon = self.clone();
        blocking(move || daemon.claim.check()).await.is_ok()
    }

    /// Without it, connecting would make a new key and pin whichever master answers.
    async fn await_data_dir(self: &Arc<Self>) {
        while !self.has_data_dir().await {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    /// Returns once the parts that every job passes through have answered.
    async fn await_sign_of_life(self: Arc<Self>) {
        self.jobs.await_intake().await;
        self.has_data_dir().await;
    }
}

pub(crate) fn credentials(config: &MinionConfig, id: MinionId) -> Result<Arc<Credentials>, Failure> {
    DataDir::create(&config.data_dir).map_err(Failure::usage)?;
    let key = MinionKey { folder: config.data_dir.join("pki") };
    let credentials = Arc::new(Credentials { id, key, pin: config.master_pin() });
    // A key that cannot be made or read is a fault of this host, not of the connection.
    fingerprint(&credentials).map(|_| credentials)
}

pub(crate) fn fingerprint(credentials: &Credentials) -> Result<Fingerprint, Failure> {
    let (identity, _) = credentials.key.load_or_create(&credentials.id).map_err(Failure::usage)?;
    Ok(identity.public_key().fingerprint())
}

/// `level` is the command line's, which outlasts a reload.
pub(crate) fn serve(config: MinionConfig, level: Option<LogLevel>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::usage)?;
    let result = runtime.block_on(run(config, level));
    runtime.shutdown_background();
    result
}

async fn run(config: MinionConfig, level: Option<LogLevel>) -> Result<(), Failure> {
    let _panics = brine_setup::exit_on_panic();
    let mut hangups = signal(SignalKind::hangup()).map_err(Failure::usage)?;
    let configured = Arc::new(Configured::new(config, level)?);
    let Configured { config, settings } = &*configured;
    let claim = DataDir::claim(&config.data_dir, "minion").map_err(Failure::usage)?;
    let credentials = credentials(config, settings.id.clone())?;
    let uplink = Uplink::default();
    let claim = Claim::new(config.data_dir.clone(), claim, Relay::new(uplink.clone())).map_err(Failure::usage)?;
    let address_changes = AddressChanges::subscribe();
    tracing::info!("{} has the key {}", settings.id, fingerprint(&credentials)?);

    let daemon = Arc::new(Daemon {
        journals: Journals::new(&config.data_dir),
        grains: Grains::detect(settings.grain_sources()).await,
        claim,
        retention: RetentionClock::open(&config.data_dir),
        uplink,
        jobs: Jobs::default(),
        untidy: tokio::sync::Notify::new(),
        worked: tokio::sync::Notify::new(),
        configured: Mutex::new(configured.clone()),
    });
    jobs::resume(&daemon);
    match address_changes {
        Ok(changes) => drop(tokio::spawn(changes.follow(daemon.clone()))),
        Err(error) => tracing::warn!("a changed address will be noticed only within ten minutes: {error}"),
    }
    tokio::spawn(keep_checking(daemon.clone()));
    tokio::spawn(keep_tidy(daemon.clone()));
    tokio::spawn(footprint::shrink_when_idle(daemon.clone()));
    tokio::spawn(grains::keep_fresh(daemon.clone()));
    tokio::spawn(mine::keep_fresh(daemon.clone()));
    let watched = daemon.clone();
    notify::ready(move || watched.clone().await_sign_of_life());
    let sessions = async {
        loop {
            daemon.await_data_dir().await;
            let Configured { config, settings } = &*daemon.configured();
            let credentials = self::credentials(config, settings.id.clone())?;
            tokio::select! {
                () = stay_connected(&daemon, &config.master.0, &credentials) => {}
                () = reload::until_session_changes(&daemon, &mut hangups, level) => daemon.uplink.set(None),
            }
        }
    };
    tokio::select! {
        failure = sessions => return failure,
        signal = brine_transport::shutdown_signal() => signal.map_err(Failure::usage)?,
    }
    notify::stopping();
    daemon.retention.save();
    tracing::info!("stopping; running jobs go on, and report when the minion is back");
    // Time for the goodbye to leave, so that the master need not wait for a timeout.
    tokio::time::sleep(Duration::from_millis(50)).await;
    Ok(())
}

async fn stay_connected(daemon: &Arc<Daemon>, masters: &[MasterAddress], credentials: &Arc<Credentials>) {
    let (mut backoff, mut complaints) = (Backoff::default(), HashMap::new());
    let (mut last, mut better) = (None, None);
    loop {
        daemon.await_data_dir().await;
        let reached = match better.take() {
            Some(better) => Ok(better),
            None => uplink::reach(masters, credentials, last.as_ref()).await,
        };
        let failures = match reached {
            Ok((place, dialed)) => {
                let (master, mut ready_since) = (last.insert(place).0.clone(), None);
                let ended = converse(daemon, masters, &master, dialed, credentials, &mut ready_since).await;
                daemon.uplink.set(None);
                if let Some(since) = ready_since {
                    complaints.clear();
                    backoff = if since.elapsed() >= STABLE_SESSION { Backoff::default() } else { backoff };
                }
                match ended {
                    Ok(found) => {
                        tracing::warn!("leaving the master {master}, which is silent or has lost its database");
                        better = Some(found);
                        continue;
                    }
                    Err(error) => vec![(master, error)],
                }
            }
            Err(failures) => failures,
        };
        for (master, error) in &failures {
            let complaint = format!("no session with the master {master}: {error}");
            if complaints.insert(master.to_string(), complaint.clone()).as_ref() != Some(&complaint) {
                tracing::warn!("{}", brine_console::printable(&complaint));
                notify::status(&complaint);
            }
        }
        // One that is only unreachable may be back in a moment.
        let errors = failures.iter().map(|(_, error)| error);
        if let Some(error) = errors.min_by_key(|error| matches!(error, UplinkError::Refused(_))) {
            backoff.pause(error).await;
        }
    }
}

/// Ends with an error, or with a connection to a master that does better.
async fn converse(
    daemon: &Arc<Daemon>,
    masters: &[MasterAddress],
    master: &MasterAddress,
    dialed: Dialed,
    credentials: &Arc<Credentials>,
    ready_since: &mut Option<Instant>,
) -> Result<(Place, Dialed), UplinkError> {
    let session = Session::over(dialed, credentials, Purpose::TakeJobs).await?;
    let (connection, cut_off) = (session.connection.clone(), session.cut_off());
    tokio::select! {
        Err(error) = take_orders(daemon, master, session, credentials, ready_since) => Err(error),
        better = uplink::await_better(masters, credentials, &connection, cut_off) => Ok(better),
    }
}

async fn take_orders(
    daemon: &Arc<Daemon>,
    master: &MasterAddress,
    mut session: Session,
    credentials: &Credentials,
    ready_since: &mut Option<Instant>,
) -> Result<std::convert::Infallible, UplinkError> {
    let pending = || {
        tracing::info!("waiting for an operator to run `master key accept {}`", credentials.id);
        notify::status("waiting for its key to be accepted");
        Ok(())
    };
    let stored = session.admission(pending).await?;
    daemon.claim.note_key();
    session.is_unfit = daemon.claim.is_lost.clone();
    let grains = daemon.grains.encoded();
    session.get_ready(stored, grains.clone()).await?;
    tracing::info!("connected to the master {master}");
    notify::status(&format!("connected to the master {master}"));
    *ready_since = Some(Instant::now());
    daemon.worked.notify_one();
    daemon.uplink.set(Some(session.link()));
    if daemon.grains.encoded() != grains {
        let daemon = daemon.clone();
        tokio::spawn(async move { daemon.grains.send_again(&daemon.uplink).await });
    }
    drop(grains);
    loop {
        jobs::obey(daemon, session.next_order().await?);
    }
}

async fn keep_checking(daemon: Arc<Daemon>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        daemon.retention.tick();
        if daemon.has_data_dir().await {
            calls::adopt(&daemon).await;
        }
    }
}

async fn keep_tidy(daemon: Arc<Daemon>) {
    let mut last_sweep = Instant::now();
    loop {
        daemon.await_data_dir().await;
        let config = &daemon.configured().config;
        let (keep, max_bytes) = (config.keep_jobs.0, config.max_journal_size.0);
        let (tidied, data_dir) = (daemon.clone(), config.data_dir.clone());
        let sweep = last_sweep.elapsed() >= Duration::from_secs(3600);
        if sweep {
            last_sweep = Instant::now();
        }
        let started = Instant::now();
        blocking(move || {
            let Daemon { journals, retention, .. } = &*tidied;
            journals.tidy(retention.safe_age(keep), max_bytes);
            if sweep {
                crate::job::cache(&data_dir)
                    .sweep(&std::collections::HashSet::new(), retention.safe_age(UNUSED_CACHE_LIFE));
                brine_run::forget_owed_reactions(&data_dir, retention.safe_age(OWED_REACTION_LIFE));
            }
            retention.save_if_due();
        })
        .await;
        daemon.worked.notify_one();
        // However many journals there are, tidying takes at most a hundredth of the time.
        tokio::time::sleep((started.elapsed() * 100).clamp(Duration::from_secs(1), LONGEST_TIDY_INTERVAL)).await;
        let _ = tokio::time::timeout(keep.min(LONGEST_TIDY_INTERVAL), daemon.untidy.notified()).await;
    }
}
