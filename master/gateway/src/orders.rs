//! The stream on which a minion that takes jobs gets its orders, and answers them.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use brine_core::MinionService;
use brine_core::dispatch::Session;
use brine_proto::frame::{self, MAX_GREETING_BYTES};
use brine_proto::job::Ending;
use brine_proto::text::one_line;
use brine_proto::wire::{Answer, Order, Report, Transport, Upkeep};
use brine_proto::{JobId, MinionId};
use brine_transport::{Direction, read_frame, unless_stalled};
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use crate::shared::{DELIVERIES, Peer, Shared, Via};

/// A delivery holds its slot for at most this long, so distant or dead minions slow a broadcast to no less than ten
/// thousand a second.
const LONGEST_DELIVERY: Duration = Duration::from_millis(100);
/// A minion has this long, plus a few round trips, to show that it is alive before a new connection replaces it.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
const STORE_RETRY: Duration = Duration::from_secs(2);

/// An encoded order, and whether it must wait for one of the delivery slots.
type Queued = (Arc<[u8]>, bool);

struct QuicSession {
    connection: Connection,
    via: Via,
    release: String,
    /// This holds only shared handles to the orders of open jobs, so it needs no limit of its own.
    outbox: mpsc::UnboundedSender<Queued>,
    heard: Arc<Heard>,
}

#[derive(Default)]
struct Heard {
    ready: Notify,
    taken: Notify,
}

impl Session for QuicSession {
    fn id(&self) -> usize {
        self.connection.stable_id()
    }

    fn address(&self) -> String {
        match &self.via {
            Via::Ssh(target) => target.address.clone(),
            _ => self.connection.remote_address().to_string(),
        }
    }

    fn transport(&self) -> Transport {
        self.via.transport()
    }

    fn release(&self) -> String {
        self.release.clone()
    }

    fn deliver(&self, order: Arc<[u8]>, recipients: usize) {
        let _ = self.outbox.send((order, recipients > DELIVERIES));
    }

    fn probe(&self) -> Pin<Box<dyn Future<Output = bool> + Send>> {
        let (heard, outbox) = (self.heard.clone(), self.outbox.clone());
        let limit = PROBE_TIMEOUT + 4 * self.connection.rtt();
        Box::pin(async move {
            let answered = heard.ready.notified();
            let probe = frame::encode(&Order::Upkeep(Upkeep::Probe), MAX_GREETING_BYTES);
            probe.is_ok_and(|probe| outbox.send((probe.into(), false)).is_ok())
                && timeout(limit, answered).await.is_ok()
        })
    }

    fn close(&self, reason: &str) {
        self.connection.close(0_u8.into(), reason.as_bytes());
    }
}

/// Returns why the connection should close.
pub(crate) async fn give(shared: &Shared, peer: &mut Peer) -> &'static str {
    let Peer { connection, orders, answers, hello, via } = peer;
    if !hello.takes_jobs {
        return std::future::pending().await;
    }
    // The minion may have to upload its grains first.
    let ready = Box::pin(unless_stalled(connection, Direction::Receiving, read_frame(answers, MAX_GREETING_BYTES)));
    if !matches!(ready.await, Some(Ok(Answer::Ready))) {
        return "the minion did not get ready";
    }
    let ((outbox, queue), heard) = (mpsc::unbounded_channel(), Arc::new(Heard::default()));
    let session = QuicSession {
        connection: connection.clone(),
        via: via.clone(),
        release: one_line(&hello.release, 40),
        outbox,
        heard: heard.clone(),
    };
    match via {
        Via::Ssh(target) => shared.core.enrolment.begin_ssh_session(target, &(Arc::new(session) as Arc<dyn Session>)),
        _ => shared.core.enrolment.begin_session(&hello.id, Arc::new(session)),
    }
    // Such a minion does not say when it has started, so each of its sessions counts as a start.
    if *hello.protocol.end() < brine_proto::wire::PROTOCOL_WITH_REACTIONS {
        let (exchange, origin) = (
            shared.core.exchange.clone(),
            brine_core::fleet::Origin { minion: hello.id.clone(), jid: None, request: None },
        );
        tokio::spawn(async move { exchange.share(&origin, brine_proto::wire::Sharing::Started).await });
    }
    tokio::select! {
        reason = write_orders(shared, connection, orders, queue, &heard) => reason,
        () = read_answers(&shared.core, &hello.id, connection, answers, &heard) => "the minion has stopped answering",
    }
}

async fn write_orders(
    shared: &Shared,
    connection: &Connection,
    orders: &mut SendStream,
    mut queue: mpsc::UnboundedReceiver<Queued>,
    heard: &Heard,
) -> &'static str {
    while let Some((order, needs_slot)) = queue.recv().await {
        let slot = if needs_slot { shared.deliveries.acquire().await.ok() } else { None };
        let taken = heard.taken.notified();
        let free_slot = async {
            if let Some(_slot) = slot {
                let _ = timeout(LONGEST_DELIVERY, taken).await;
            }
        };
        let written = unless_stalled(connection, Direction::Sending, orders.write_all(&order));
        // The minion is disconnected, and gets its jobs again when it is back.
        if !matches!(tokio::join!(written, free_slot).0, Some(Ok(()))) {
            return "the minion takes no orders";
        }
    }
    // The core has dropped this session: for a newer one, or over SSH because its job has ended.
    "another connection has the same id and key"
}

async fn read_answers(
    core: &MinionService,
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
                Box::pin(store_pong(core, id, jid, connection.rtt())).await;
            }
        }
    }
}

/// A minion keeps no journal of a ping, so the master itself repeats the write until it succeeds.
async fn store_pong(core: &MinionService, id: &MinionId, jid: JobId, rtt: Duration) {
    let ending = Some(Ending::returned(true, true.into()));
    let report = Report { jid, first: 0, events: Vec::new(), ending, age_us: Some(0) };
    while core.dispatch.job_of(id, &report.jid).is_some() && core.reports.store(id, report.clone(), rtt).await.is_err()
    {
        sleep(STORE_RETRY).await;
    }
}
