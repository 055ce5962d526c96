//! Keeps a session with one of the masters, and takes its orders.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_config::MasterAddress;
use brine_setup::notify;

use super::jobs;
use super::state::Daemon;
use crate::uplink::{self, Backoff, Credentials, Dialed, Purpose, ResolvedMaster, Session, UplinkError};

/// A session that lasted this long was a good one, so the next attempt need not wait long.
const STABLE_SESSION: Duration = Duration::from_secs(5);

pub(super) async fn stay_connected(daemon: &Arc<Daemon>, masters: &[MasterAddress], credentials: &Arc<Credentials>) {
    let (mut backoff, mut complaints) = (Backoff::default(), HashMap::new());
    let (mut last, mut better) = (None, None);
    loop {
        daemon.await_data_dir().await;
        let reached = match better.take() {
            Some(better) => Ok(better),
            None => uplink::reach(masters, credentials, last.as_ref()).await,
        };
        let failures = match reached {
            Ok((resolved, dialed)) => {
                let (master, mut ready_since) = (last.insert(resolved).0.clone(), None);
                let ended = run_session(daemon, masters, &master, dialed, credentials, &mut ready_since).await;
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
                tracing::warn!("{}", brine_proto::text::printable(&complaint));
                notify::status(&complaint);
            }
        }
        // A master that is merely unreachable may be back soon, so its shorter pause is preferred.
        let errors = failures.iter().map(|(_, error)| error);
        if let Some(error) = errors.min_by_key(|error| matches!(error, UplinkError::Refused(_))) {
            backoff.pause(error).await;
        }
    }
}

/// Ends with an error, or with a connection to a healthier master.
async fn run_session(
    daemon: &Arc<Daemon>,
    masters: &[MasterAddress],
    master: &MasterAddress,
    dialed: Dialed,
    credentials: &Arc<Credentials>,
    ready_since: &mut Option<Instant>,
) -> Result<(ResolvedMaster, Dialed), UplinkError> {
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
        jobs::handle_order(daemon, session.next_order().await?);
    }
}
