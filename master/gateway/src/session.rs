//! One minion's connection, from its greeting to its end.

use std::sync::Arc;
use std::time::Duration;

use brine_core::fleet::KeyWatch;
use brine_master_api::SshTarget;
use brine_pki::KeyState;
use brine_proto::frame::MAX_GREETING_BYTES;
use brine_proto::wire::{Admission, PROTOCOL_VERSIONS, negotiate};
use brine_proto::{Map, MinionId};
use brine_transport::{quic, write_frame};
use quinn::{Connection, ConnectionError};
use tokio::time::timeout;

use crate::orders;
use crate::requests::{self, Requester};
use crate::shared::{Peer, Shared, Via};

/// A peer has this long for its handshake and greeting, and again to read why it is refused.
pub(crate) const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const LEAVING_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn serve(shared: Arc<Shared>, mut peer: Peer) {
    let (connection, id) = (peer.connection.clone(), peer.hello.id.clone());
    if let Via::Ssh(target) = peer.via.clone() {
        return Box::pin(serve_over_ssh(&shared, peer, &target)).await;
    }
    let admitted = tokio::select! {
        admitted = Box::pin(admit(&shared, &mut peer)) => admitted,
        _ = connection.closed() => return,
    };
    let mut key = match admitted {
        Ok(key) => key,
        Err(reason) => return Box::pin(refuse(&shared, peer, reason)).await,
    };
    if let Via::Tcp { admitted } = &peer.via {
        admitted.notify_one();
    }
    quic::open_up(&connection);
    let reason = tokio::select! {
        () = answer_requests(&shared, &connection, &id, true) => "",
        reason = orders::give(&shared, &mut peer) => reason,
        _ = key.wait_for(|state| *state != KeyState::Accepted) => "the minion's key is no longer accepted",
    };
    let has_timed_out = connection.close_reason() == Some(ConnectionError::TimedOut);
    connection.close(0_u8.into(), reason.as_bytes());
    let silence = if has_timed_out { quic::IDLE_TIMEOUT } else { Duration::ZERO };
    shared.core.dispatch.disconnect(&id, connection.stable_id(), silence);
}

async fn serve_over_ssh(shared: &Arc<Shared>, mut peer: Peer, target: &SshTarget) {
    let (core, connection, id) = (&shared.core, peer.connection.clone(), &target.minion);
    let Some(protocol) = negotiate(&peer.hello.protocol).filter(|_| peer.hello.id == *id) else {
        return refuse(shared, peer, "this is not the minion that the master expects".to_owned()).await;
    };
    // The grains of an installed minion are the ones that targets must go on seeing.
    let owns_grains = !core.enrolment.is_installed(id);
    let grains = core.grains.digest(id).await.unwrap_or_default();
    if tell(&mut peer, &Admission::Accepted { protocol, grains, fixed_grains: Map::new() }).await.is_err() {
        return;
    }
    quic::open_up(&connection);
    let until_done = async {
        orders::give(shared, &mut peer).await;
        // The host leaves by itself, once it has heard that its result is stored.
        let _ = timeout(LEAVING_TIME, connection.closed()).await;
    };
    tokio::select! {
        () = answer_requests(shared, &connection, id, owns_grains) => {}
        () = until_done => {}
    }
    connection.close(0_u8.into(), b"");
    core.dispatch.detach(id, connection.stable_id());
}

/// Waits until the key is accepted. Until then the peer has no stream on which to ask for anything.
async fn admit(shared: &Shared, peer: &mut Peer) -> Result<KeyWatch, String> {
    let (core, theirs, id) = (&shared.core, &peer.hello.protocol, peer.hello.id.clone());
    let protocol = negotiate(theirs)
        .ok_or_else(|| format!("the master speaks protocol versions {PROTOCOL_VERSIONS:?}, the minion {theirs:?}"))?;
    if id.as_str() == MinionId::MASTER {
        return Err(format!("the id {id} is the master's own; choose another"));
    }
    let public_key = quic::peer_key(&peer.connection).ok_or("the minion showed no key")?;
    let mut key = core.enrolment.enrol(&peer.hello, public_key).await?;
    loop {
        let state = *key.borrow_and_update();
        let _slot = match state {
            KeyState::Accepted => break,
            KeyState::Pending => shared.unaccepted_slots.try_acquire().map_err(|_| "too many minions are waiting")?,
            KeyState::Rejected => return Err("an operator rejected this minion's key".to_owned()),
            KeyState::Denied => {
                return Err(format!(
                    "duplicate id: {id} has another key; give this host another `id`, or if that key is obsolete, \
                     run `master key delete {id}`"
                ));
            }
        };
        tell(peer, &Admission::Pending).await?;
        key.changed().await.map_err(|_| "this minion's key was deleted")?;
    }
    if peer.hello.takes_jobs {
        core.enrolment.refuse_clone(&id, &peer.connection.remote_address().to_string()).await?;
    }
    let grains = core.grains.digest(&id).await;
    if peer.hello.takes_jobs && matches!(grains, Ok(None)) {
        core.submitter.first_job(&id).await?;
    }
    let fixed_grains = core.enrolment.fixed_grains(&peer.hello).await?;
    tell(peer, &Admission::Accepted { protocol, grains: grains.unwrap_or_default(), fixed_grains }).await?;
    Ok(key)
}

async fn tell(peer: &mut Peer, admission: &Admission) -> Result<(), String> {
    write_frame(&mut peer.orders, admission, MAX_GREETING_BYTES).await.map_err(|error| error.to_string())
}

async fn refuse(shared: &Shared, mut peer: Peer, reason: String) {
    tracing::debug!("refused {}: {reason}", peer.hello.id);
    // Closing at once could discard the reason before it is delivered, so that is done only under load.
    let Ok(_slot) = shared.unaccepted_slots.try_acquire() else {
        return peer.connection.close(0_u8.into(), reason.as_bytes());
    };
    let _ = timeout(GREETING_TIMEOUT, async {
        let _ = tell(&mut peer, &Admission::Refused { reason }).await;
        peer.connection.closed().await
    })
    .await;
}

async fn answer_requests(shared: &Arc<Shared>, connection: &Connection, id: &MinionId, owns_grains: bool) {
    let limits = shared.limits.of(id);
    while let Ok((replies, request)) = connection.accept_bi().await {
        let requester =
            Requester { minion: id.clone(), limits: limits.clone(), connection: connection.clone(), owns_grains };
        tokio::spawn(requests::answer(shared.clone(), requester, request, replies));
    }
}
