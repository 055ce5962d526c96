//! Keeps a session with one of the masters, and takes its orders.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_config::MasterAddress;
use brine_proto::wire::Transport;
use brine_setup::notify;

use super::jobs;
use super::state::Daemon;
use crate::uplink::{
    self, Backoff, Credentials, Dialed, FIRST_UDP_PAUSE, Purpose, ResolvedMaster, Session, UplinkError,
};

/// A session that lasted this long was a good one, so the next attempt need not wait long.
const STABLE_SESSION: Duration = Duration::from_secs(5);

/// UDP that falls silent within this time is left alone for longer and longer, up to the second.
const STABLE_UDP: Duration = Duration::from_secs(300);
const LONGEST_UDP_PAUSE: Duration = Duration::from_secs(3600);
/// A replaced session stays open this long after the new one is ready, so that the master never finds the minion away.
const OVERLAP: Duration = Duration::from_secs(1);

/// What one session leaves to the next.
struct Handover {
    /// The session by the other transport, which the next one replaces.
    previous: Option<Session>,
    udp_pause: Duration,
    ready_since: Option<Instant>,
}

pub(super) async fn stay_connected(daemon: &Arc<Daemon>, masters: &[MasterAddress], credentials: &Arc<Credentials>) {
    let (mut backoff, mut complaints) = (Backoff::default(), HashMap::new());
    let (mut last, mut better) = (None, None);
    let mut handover = Handover { previous: None, udp_pause: FIRST_UDP_PAUSE, ready_since: None };
    loop {
        daemon.await_data_dir().await;
        let reached = match better.take() {
            Some(better) => Ok(better),
            None => uplink::reach(masters, credentials, last.as_ref()).await,
        };
        let failures = match reached {
            Ok((resolved, dialed)) => {
                let resolved = &*last.insert(resolved);
                let ended = run_session(daemon, masters, resolved, dialed, credentials, &mut handover).await;
                daemon.uplink.set(None);
                if let Some(since) = handover.ready_since.take() {
                    complaints.clear();
                    backoff = if since.elapsed() >= STABLE_SESSION { Backoff::default() } else { backoff };
                }
                match ended {
                    Ok(found) => {
                        better = Some(found);
                        continue;
                    }
                    Err(error) => vec![(resolved.0.clone(), error)],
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

/// Ends with an error, or with a connection to a healthier master or by the other transport.
async fn run_session(
    daemon: &Arc<Daemon>,
    masters: &[MasterAddress],
    resolved: &ResolvedMaster,
    dialed: Dialed,
    credentials: &Arc<Credentials>,
    Handover { previous, udp_pause, ready_since }: &mut Handover,
) -> Result<(ResolvedMaster, Dialed), UplinkError> {
    let (master, transport, began, replaced) = (&resolved.0, dialed.transport, Instant::now(), previous.take());
    let mut session = Session::over(dialed, credentials, Purpose::TakeJobs).await?;
    let (connection, cut_off) = (session.connection.clone(), session.cut_off());
    let on_ready = || {
        *ready_since = Some(Instant::now());
        let status = format!("connected to the master {master} over {}", transport.name().to_uppercase());
        tracing::info!("{status}");
        notify::status(&status);
        if let Some(replaced) = replaced {
            tokio::spawn(async move {
                tokio::time::sleep(OVERLAP).await;
                drop(replaced);
            });
        }
    };
    let dialed = tokio::select! {
        Err(error) = take_orders(daemon, &mut session, credentials, on_ready) => return Err(error),
        better = uplink::await_better(masters, credentials, &connection, cut_off) => {
            tracing::warn!("leaving the master {master}, which is silent or has lost its database");
            return Ok(better);
        }
        dialed = credentials.await_other_transport(resolved, (&connection, transport), *udp_pause) => dialed,
    };
    if transport == Transport::Udp {
        let is_flapping = began.elapsed() < STABLE_UDP;
        *udp_pause = if is_flapping { (2 * *udp_pause).min(LONGEST_UDP_PAUSE) } else { FIRST_UDP_PAUSE };
    }
    *previous = Some(session);
    Ok((resolved.clone(), dialed))
}

async fn take_orders(
    daemon: &Arc<Daemon>,
    session: &mut Session,
    credentials: &Credentials,
    on_ready: impl FnOnce(),
) -> Result<std::convert::Infallible, UplinkError> {
    let pending = || {
        tracing::info!("waiting for an operator to run `master key accept {}`", credentials.id);
        notify::status("waiting for its key to be accepted");
        Ok(())
    };
    let stored = session.admission(pending).await?;
    if let Some(claim) = daemon.claim() {
        claim.note_key();
        session.is_unfit = claim.is_lost.clone();
    }
    let grains = daemon.grains.encoded();
    session.get_ready(stored, grains.clone()).await?;
    on_ready();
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
