//! Accepts handshakes and greetings, and limits what anyone who can reach the port may cost the master.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Weak};

use brine_proto::frame::MAX_GREETING_BYTES;
use brine_proto::wire::{Greeting, MAX_CHAIN_BYTES};
use brine_transport::{read_frame, write_frame};
use parking_lot::Mutex;
use quinn::{Endpoint, Incoming};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::session::{self, GREETING_TIMEOUT};
use crate::shared::{Peer, Shared, Via};

/// Further handshakes wait, so that a fleet that reconnects at once cannot starve those under way.
const HANDSHAKES: usize = 512;
/// One host must not take all the slots. A whole site may share an address, so this is generous.
const HANDSHAKES_PER_SOURCE: usize = HANDSHAKES / 2;
const WAITING_PER_SOURCE: usize = 4096;

/// A semaphore for each source address, which exists while someone holds it.
pub(crate) struct SlotsBySource {
    slots: usize,
    sources: HashMap<IpAddr, Weak<Semaphore>>,
}

impl SlotsBySource {
    pub(crate) fn new(slots: usize) -> Self {
        Self { slots, sources: HashMap::new() }
    }

    pub(crate) fn of(&mut self, address: IpAddr) -> Arc<Semaphore> {
        if self.sources.len() == self.sources.capacity() {
            self.sources.retain(|_, slots| slots.strong_count() > 0);
            self.sources.reserve(self.sources.len());
        }
        let known = self.sources.entry(source(address)).or_default();
        let slots = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(self.slots)));
        *known = Arc::downgrade(&slots);
        slots
    }
}

/// The handshakes that are under way, by whichever transport.
pub(crate) struct Handshakes {
    slots: Semaphore,
    sources: Mutex<SlotsBySource>,
}

impl Default for Handshakes {
    fn default() -> Self {
        Self { slots: Semaphore::new(HANDSHAKES), sources: Mutex::new(SlotsBySource::new(HANDSHAKES_PER_SOURCE)) }
    }
}

/// Returns when the endpoint is closed.
pub(crate) async fn accept(shared: Arc<Shared>, endpoint: Endpoint, via: Via) {
    while let Some(incoming) = endpoint.accept().await {
        // Under load, a forged source address must not be able to take a slot.
        let may_be_forged = matches!(via, Via::Udp) && !incoming.remote_address_validated();
        if shared.handshakes.slots.available_permits() <= HANDSHAKES / 4 && may_be_forged {
            let _ = incoming.retry();
            continue;
        }
        let source_slots = shared.handshakes.sources.lock().of(incoming.remote_address().ip());
        if Arc::strong_count(&source_slots) > WAITING_PER_SOURCE {
            incoming.ignore();
            continue;
        }
        let (shared, via) = (shared.clone(), via.clone());
        tokio::spawn(async move {
            let address = incoming.remote_address();
            let greeted = Box::pin(timeout(GREETING_TIMEOUT, async {
                let _slots = (source_slots.acquire().await?, shared.handshakes.slots.acquire().await?);
                greet(&shared, incoming, via).await
            }));
            let greeted = greeted.await;
            drop(source_slots);
            match greeted {
                Ok(Ok(Some(peer))) => drop(tokio::spawn(session::serve(shared, peer))),
                Ok(Ok(None)) => {}
                Ok(Err(error)) => tracing::debug!("{address} did not introduce itself: {error}"),
                Err(_) => tracing::debug!("{address} did not introduce itself in time"),
            }
        });
    }
}

/// One IPv6 host has a whole /64.
fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address @ IpAddr::V4(_) => address,
    }
}

async fn greet(
    shared: &Shared,
    incoming: Incoming,
    via: Via,
) -> Result<Option<Peer>, Box<dyn std::error::Error + Send + Sync>> {
    let connection = incoming.await?;
    let (mut orders, mut answers) = connection.accept_bi().await?;
    match read_frame(&mut answers, MAX_GREETING_BYTES).await? {
        Greeting::Hello(hello) => return Ok(Some(Peer { connection, orders, answers, hello, via })),
        Greeting::WhichKey => write_frame(&mut orders, &shared.core.master_keys.chain(), MAX_CHAIN_BYTES).await?,
        Greeting::IsServing => {
            write_frame(&mut orders, &shared.core.database.is_reachable(), MAX_GREETING_BYTES).await?
        }
    }
    connection.closed().await;
    Ok(None)
}
