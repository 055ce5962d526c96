//! One minion's connection, from its greeting to its end.

use std::sync::Arc;
use std::time::Duration;

use brine_pki::KeyState;
use brine_proto::MinionId;
use brine_proto::frame::{FrameError, MAX_GREETING_BYTES};
use brine_proto::wire::{Admission, Hello, PROTOCOL_VERSIONS, negotiate};
use brine_transport::{quic, write_frame};
use quinn::{Connection, ConnectionError, RecvStream, SendStream};
use tokio::time::timeout;

use super::allowance::Allowance;
use super::doorway::GREETING_PATIENCE;
use super::keys::Pass;
use super::{Master, orders, requests};

pub(super) struct Peer {
    pub(super) connection: Connection,
    pub(super) orders: SendStream,
    pub(super) answers: RecvStream,
    pub(super) hello: Box<Hello>,
}

impl Peer {
    pub(super) async fn serve(mut self, master: Arc<Master>) {
        let (connection, id) = (self.connection.clone(), self.hello.id.clone());
        let admitted = tokio::select! {
            admitted = Box::pin(self.admit(&master)) => admitted,
            _ = connection.closed() => return,
        };
        let Pass { mut state, allowance } = match admitted {
            Ok(pass) => pass,
            Err(reason) => return Box::pin(self.refuse(&master, reason)).await,
        };
        quic::open_up(&connection);
        let reason = tokio::select! {
            () = answer_requests(&master, &connection, &id, &allowance) => "",
            reason = orders::give(&master, &mut self) => reason,
            _ = state.wait_for(|state| *state != KeyState::Accepted) => "the minion's key is no longer accepted",
        };
        let silence = if connection.close_reason() == Some(ConnectionError::TimedOut) {
            quic::IDLE_TIMEOUT
        } else {
            Duration::ZERO
        };
        connection.close(0_u8.into(), reason.as_bytes());
        master.dispatch.disconnect(&id, connection.stable_id(), silence);
    }

    /// Waits until the key is accepted. Until then the peer has no stream on which to ask for anything.
    async fn admit(&mut self, master: &Arc<Master>) -> Result<Pass, String> {
        let (theirs, id) = (&self.hello.protocol, self.hello.id.clone());
        let protocol = negotiate(theirs).ok_or_else(|| {
            format!("the master speaks protocol versions {PROTOCOL_VERSIONS:?}, the minion {theirs:?}")
        })?;
        if id.as_str() == MinionId::MASTER {
            return Err(format!("the id {id} is the master's own; choose another"));
        }
        let key = quic::peer_key(&self.connection).ok_or("the minion showed no key")?;
        let mut pass = master.enrol(&self.hello, key).await?;
        loop {
            let now = *pass.state.borrow_and_update();
            let _lobby = match now {
                KeyState::Accepted => break,
                KeyState::Pending => master.lobby.try_acquire().map_err(|_| "too many minions are waiting")?,
                KeyState::Rejected => return Err("an operator rejected this minion's key".to_owned()),
                KeyState::Denied => {
                    return Err(format!(
                        "duplicate id: {id} has another key; give this host another `id`, or if that key is obsolete, \
                         run `master key delete {id}`"
                    ));
                }
            };
            self.tell(&Admission::Pending).await.map_err(|error| error.to_string())?;
            pass.state.changed().await.map_err(|_| "this minion's key was deleted")?;
        }
        if self.hello.takes_jobs {
            master.refuse_clone(&id, self.connection.remote_address()).await?;
        }
        let grains = master.read(move |store| store.grains_digest(&id)).await;
        if self.hello.takes_jobs && matches!(grains, Ok(None)) {
            super::welcome::newcomer(master, &self.hello.id).await?;
        }
        let grains = grains.unwrap_or_default();
        let fixed_grains = master.fixed_grains(&self.hello).await?;
        self.tell(&Admission::Accepted { protocol, grains, fixed_grains }).await.map_err(|error| error.to_string())?;
        Ok(pass)
    }

    async fn tell(&mut self, admission: &Admission) -> Result<(), FrameError> {
        write_frame(&mut self.orders, admission, MAX_GREETING_BYTES).await
    }

    async fn refuse(mut self, master: &Master, reason: String) {
        tracing::debug!("refused {}: {reason}", self.hello.id);
        // Closing at once could discard the reason before it is delivered.
        let Ok(_lobby) = master.lobby.try_acquire() else {
            return self.connection.close(0_u8.into(), reason.as_bytes());
        };
        let _ = timeout(GREETING_PATIENCE, async {
            let _ = self.tell(&Admission::Refused { reason }).await;
            self.connection.closed().await
        })
        .await;
    }
}

async fn answer_requests(master: &Arc<Master>, connection: &Connection, id: &MinionId, allowance: &Arc<Allowance>) {
    while let Ok((replies, request)) = connection.accept_bi().await {
        let asker =
            requests::Asker { minion: id.clone(), allowance: allowance.clone(), connection: connection.clone() };
        tokio::spawn(requests::answer(master.clone(), asker, request, replies));
    }
}
