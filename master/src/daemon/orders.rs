//! The stream on which a minion that takes jobs gets its orders, and answers them.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::frame::{self, MAX_FRAME_BYTES, MAX_GREETING_BYTES};
use brine_proto::job::Ending;
use brine_proto::wire::{Answer, Order, Report, Upkeep};
use brine_proto::{JobId, MinionId};
use brine_transport::{Direction, read_frame, unless_stalled};
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use super::session::Peer;
use super::{Master, reports};
use crate::store::Sighting;

/// A job for more minions than this goes out as fast as they answer, or their answers would overflow the socket.
pub(super) const DELIVERIES: usize = 1024;
/// So that distant or dead minions slow a broadcast to no less than ten thousand a second.
const LONGEST_DELIVERY: Duration = Duration::from_millis(100);
/// With a few round trips, how long a minion has to show that it is alive before a new connection replaces it.
const PROBE_PATIENCE: Duration = Duration::from_millis(500);
const STORE_RETRY: Duration = Duration::from_secs(2);

/// A handle to a minion that takes jobs.
pub(super) struct Session {
    pub(super) connection: Connection,
    release: String,
    /// Holds shared handles to the orders of open jobs, each with whether it waits for a turn among the deliveries.
    outbox: mpsc::UnboundedSender<(Arc<[u8]>, bool)>,
    heard: Arc<Heard>,
}

#[derive(Default)]
struct Heard {
    ready: Notify,
    taken: Notify,
}

impl Session {
    pub(super) fn sighting(&self, at_us: i64) -> Sighting {
        Sighting { at_us, address: self.connection.remote_address().to_string(), release: self.release.clone() }
    }

    pub(super) fn send(&self, order: &Order) {
        if let Ok(frame) = frame::encode(order, MAX_FRAME_BYTES) {
            self.deliver(frame.into(), false);
        }
    }

    pub(super) fn deliver(&self, order: Arc<[u8]>, paced: bool) {
        let _ = self.outbox.send((order, paced));
    }

    /// Whether the minion still answers.
    pub(super) fn probe(&self) -> impl Future<Output = bool> + use<> {
        let (heard, outbox) = (self.heard.clone(), self.outbox.clone());
        let patience = PROBE_PATIENCE + 4 * self.connection.rtt();
        async move {
            let answered = heard.ready.notified();
            let probe = frame::encode(&Order::Upkeep(Upkeep::Probe), MAX_GREETING_BYTES);
            probe.is_ok_and(|probe| outbox.send((probe.into(), false)).is_ok())
                && timeout(patience, answered).await.is_ok()
        }
    }
}

/// Returns why the connection should close.
pub(super) async fn give(master: &Master, peer: &mut Peer) -> &'static str {
    let Peer { connection, orders, answers, hello } = peer;
    if !hello.takes_jobs {
        return std::future::pending().await;
    }
    // It may have to upload its grains first.
    let ready = Box::pin(unless_stalled(connection, Direction::Receiving, read_frame(answers, MAX_GREETING_BYTES)));
    if !matches!(ready.await, Some(Ok(Answer::Ready))) {
        return "the minion did not get ready";
    }
    let ((outbox, queue), heard) = (mpsc::unbounded_channel(), Arc::new(Heard::default()));
    let release = brine_console::one_line(&hello.release, 40);
    let session = Session { connection: connection.clone(), release, outbox, heard: heard.clone() };
    master.dispatch.connect(&hello.id, session);
    if master.keys.due_for_rotation(&hello.id).is_some() {
        master.dispatch.rotate_key(&hello.id);
    }
    tokio::select! {
        reason = write_orders(master, connection, orders, queue, &heard) => reason,
        () = read_answers(master, &hello.id, connection, answers, &heard) => "the minion has stopped answering",
    }
}

async fn write_orders(
    master: &Master,
    connection: &Connection,
    orders: &mut SendStream,
    mut queue: mpsc::UnboundedReceiver<(Arc<[u8]>, bool)>,
    heard: &Heard,
) -> &'static str {
    while let Some((order, paced)) = queue.recv().await {
        let turn = if paced { master.deliveries.acquire().await.ok() } else { None };
        let taken = heard.taken.notified();
        let end_turn = async {
            if let Some(_turn) = turn {
                let _ = timeout(LONGEST_DELIVERY, taken).await;
            }
        };
        let written = unless_stalled(connection, Direction::Sending, orders.write_all(&order));
        // It is disconnected, and gets its jobs again when it is back.
        if !matches!(tokio::join!(written, end_turn).0, Some(Ok(()))) {
            return "the minion takes no orders";
        }
    }
    "another connection has the same id and key"
}

async fn read_answers(
    master: &Master,
    id: &MinionId,
    connection: &Connection,
    answers: &mut RecvStream,
    heard: &Heard,
) {
    while let Ok(answer) = read_frame(answers, MAX_GREETING_BYTES).await {
        match answer {
            Answer::Ready => heard.ready.notify_waiters(),
            Answer::Taken => heard.taken.notify_waiters(),
            Answer::Pong(jid) => {
                heard.taken.notify_waiters();
                Box::pin(store_pong(master, id, jid, connection.rtt())).await;
            }
        }
    }
}

async fn store_pong(master: &Master, id: &MinionId, jid: JobId, rtt: Duration) {
    let ending = Some(Ending::returned(true, true.into()));
    let report = Report { jid, first: 0, events: Vec::new(), ending, age_us: Some(0) };
    while master.dispatch.job_of(id, &report.jid).is_some()
        && reports::store_report(master, id.clone(), report.clone(), rtt).await.is_err()
    {
        sleep(STORE_RETRY).await;
    }
}
