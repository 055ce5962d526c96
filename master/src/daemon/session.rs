//! One minion's connection, from the handshake to its end.

use std::sync::Arc;
use std::time::Duration;

use brine_pki::KeyState;
use brine_proto::MinionId;
use brine_proto::frame::{FrameError, MAX_GREETING_BYTES};
use brine_proto::wire::{Admission, Hello, PROTOCOL_VERSIONS, Ready, negotiate};
use brine_transport::{quic, read_frame, write_frame};
use quinn::{Connection, ConnectionError, Endpoint, RecvStream, SendStream};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;

use super::dispatch::Session;
use super::{Master, requests};

/// For a handshake and the greeting after it.
const GREETING_PATIENCE: Duration = Duration::from_secs(10);
/// A minion that takes no order for this long is disconnected, and gets its jobs again when it is back.
const ORDER_PATIENCE: Duration = Duration::from_secs(120);

pub(super) async fn accept(master: Arc<Master>, endpoint: Endpoint, handshakes: usize) {
    let slots = Arc::new(Semaphore::new(handshakes));
    while let Some(incoming) = endpoint.accept().await {
        // Under load, a forged source address must not be able to take a slot.
        if slots.available_permits() < handshakes / 2 && !incoming.remote_address_validated() {
            let _ = incoming.retry();
            continue;
        }
        let Ok(slot) = slots.clone().acquire_owned().await else { return };
        let master = master.clone();
        tokio::spawn(async move {
            let address = incoming.remote_address();
            let greeted = timeout(GREETING_PATIENCE, Box::pin(greet(incoming))).await;
            drop(slot);
            match greeted {
                Ok(Ok(peer)) => peer.serve(&master).await,
                Ok(Err(error)) => tracing::debug!("{address} did not introduce itself: {error}"),
                Err(_) => tracing::debug!("{address} did not introduce itself in time"),
            }
        });
    }
}

struct Peer {
    connection: Connection,
    orders: SendStream,
    answers: RecvStream,
    hello: Hello,
}

async fn greet(incoming: quinn::Incoming) -> Result<Peer, Box<dyn std::error::Error + Send + Sync>> {
    let connection = incoming.await?;
    let (orders, mut answers) = connection.accept_bi().await?;
    let hello = read_frame(&mut answers, MAX_GREETING_BYTES).await?;
    Ok(Peer { connection, orders, answers, hello })
}

impl Peer {
    async fn serve(mut self, master: &Arc<Master>) {
        let (connection, id) = (self.connection.clone(), self.hello.id.clone());
        let admitted = tokio::select! {
            admitted = Box::pin(self.admit(master)) => admitted,
            _ = connection.closed() => return,
        };
        let mut key = match admitted {
            Ok(key) => key,
            Err(reason) => return self.refuse(reason).await,
        };
        quic::open_up(&connection);
        let reason = tokio::select! {
            () = answer_requests(master, &connection, &id) => "",
            reason = self.give_orders(master) => reason,
            _ = key.wait_for(|state| *state != KeyState::Accepted) => "the minion's key is no longer accepted",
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
    async fn admit(&mut self, master: &Master) -> Result<watch::Receiver<KeyState>, String> {
        let Hello { protocol: theirs, id, .. } = self.hello.clone();
        let protocol = negotiate(&theirs).ok_or_else(|| {
            format!("the master speaks protocol versions {PROTOCOL_VERSIONS:?}, the minion {theirs:?}")
        })?;
        let key = quic::peer_key(&self.connection).ok_or("the minion showed no key")?;
        let mut state = master.keys.offer(&id, key, master.config.auto_accept.0).await?;
        loop {
            let now = *state.borrow_and_update();
            match now {
                KeyState::Accepted => break,
                KeyState::Pending => self.tell(&Admission::Pending).await.map_err(|error| error.to_string())?,
                KeyState::Rejected => return Err("an operator rejected this minion's key".to_owned()),
                KeyState::Denied => {
                    return Err(format!(
                        "the id {id} has another key; if that is obsolete, run `master key delete {id}`"
                    ));
                }
            }
            state.changed().await.map_err(|_| "an operator deleted this minion's key")?;
        }
        let grains = master.read(move |store| store.grains_digest(&id)).await.unwrap_or_default();
        self.tell(&Admission::Accepted { protocol, grains }).await.map_err(|error| error.to_string())?;
        Ok(state)
    }

    async fn tell(&mut self, admission: &Admission) -> Result<(), FrameError> {
        write_frame(&mut self.orders, admission, MAX_GREETING_BYTES).await
    }

    async fn refuse(mut self, reason: String) {
        tracing::debug!("refused {}: {reason}", self.hello.id);
        // Closing at once could discard the reason before it is delivered.
        let _ = timeout(GREETING_PATIENCE, async {
            let _ = self.tell(&Admission::Refused { reason }).await;
            self.connection.closed().await
        })
        .await;
    }

    /// Returns why the connection should close.
    async fn give_orders(&mut self, master: &Master) -> &'static str {
        if !self.hello.takes_jobs {
            return std::future::pending().await;
        }
        if !matches!(timeout(ORDER_PATIENCE, read_frame(&mut self.answers, MAX_GREETING_BYTES)).await, Ok(Ok(Ready {})))
        {
            return "the minion did not get ready";
        }
        let (orders, mut queue) = mpsc::unbounded_channel::<Arc<[u8]>>();
        let release = brine_console::one_line(&self.hello.release, 40);
        master.dispatch.connect(&self.hello.id, Session { connection: self.connection.clone(), release, orders });
        while let Some(order) = queue.recv().await {
            if !matches!(timeout(ORDER_PATIENCE, self.orders.write_all(&order)).await, Ok(Ok(()))) {
                return "the minion takes no orders";
            }
        }
        "another connection has the same id and key"
    }
}

async fn answer_requests(master: &Arc<Master>, connection: &Connection, id: &MinionId) {
    while let Ok((replies, request)) = connection.accept_bi().await {
        tokio::spawn(requests::answer(master.clone(), id.clone(), connection.rtt(), request, replies));
    }
}
