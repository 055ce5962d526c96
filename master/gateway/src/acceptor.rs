//! Accepts handshakes and greetings, and limits what anyone who can reach the port may cost the master.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Weak};

use brine_proto::frame::MAX_GREETING_BYTES;
use brine_proto::wire::{Greeting, MAX_CHAIN_BYTES};
use brine_transport::{read_frame, write_frame};
use quinn::{Endpoint, Incoming};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::session::{self, GREETING_TIMEOUT};
use crate::shared::{Peer, Shared};

/// Further handshakes wait, so that a fleet that reconnects at once cannot starve those under way.
const HANDSHAKES: usize = 512;
/// One host must not take all the slots. A whole site may share an address, so this is generous.
const HANDSHAKES_PER_SOURCE: usize = HANDSHAKES / 2;
const WAITING_PER_SOURCE: usize = 4096;

pub(crate) async fn accept(shared: Arc<Shared>, endpoint: Endpoint) {
    let slots = Arc::new(Semaphore::new(HANDSHAKES));
    let mut sources: HashMap<IpAddr, Weak<Semaphore>> = HashMap::new();
    while let Some(incoming) = endpoint.accept().await {
        // Under load, a forged source address must not be able to take a slot.
        if slots.available_permits() <= HANDSHAKES / 4 && !incoming.remote_address_validated() {
            let _ = incoming.retry();
            continue;
        }
        if sources.len() == sources.capacity() {
            sources.retain(|_, source_slots| source_slots.strong_count() > 0);
            sources.reserve(sources.len());
        }
        let known = sources.entry(source(incoming.remote_address().ip())).or_default();
        if known.strong_count() >= WAITING_PER_SOURCE {
            incoming.ignore();
            continue;
        }
        let source_slots = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(HANDSHAKES_PER_SOURCE)));
        *known = Arc::downgrade(&source_slots);
        let (shared, slots) = (shared.clone(), slots.clone());
        tokio::spawn(async move {
            let address = incoming.remote_address();
            let greeted = Box::pin(timeout(GREETING_TIMEOUT, async {
                let _slots = (source_slots.acquire().await?, slots.acquire().await?);
                greet(&shared, incoming).await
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

async fn greet(shared: &Shared, incoming: Incoming) -> Result<Option<Peer>, Box<dyn std::error::Error + Send + Sync>> {
    let connection = incoming.await?;
    let (mut orders, mut answers) = connection.accept_bi().await?;
    match read_frame(&mut answers, MAX_GREETING_BYTES).await? {
        Greeting::Hello(hello) => return Ok(Some(Peer { connection, orders, answers, hello })),
        Greeting::WhichKey => write_frame(&mut orders, &shared.core.master_keys.chain(), MAX_CHAIN_BYTES).await?,
        Greeting::IsServing => {
            write_frame(&mut orders, &shared.core.database.is_reachable(), MAX_GREETING_BYTES).await?
        }
    }
    connection.closed().await;
    Ok(None)
}
