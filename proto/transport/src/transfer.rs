//! Deadlines for transfers. They depend on progress and not on size, so a slow link can carry anything.

use std::pin::pin;
use std::time::Duration;

use quinn::Connection;

const CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// The least progress in one interval: about 2 kbit/s, which is more than keep-alives and acknowledgements alone.
const LEAST_BYTES: u64 = 8 << 10;

#[derive(Clone, Copy)]
pub enum Direction {
    Sending,
    Receiving,
}

/// Awaits a transfer, or gives `None` once the connection has stood still in that direction. The connection is
/// measured and not the stream, which may be waiting for its share of a busy link.
pub async fn unless_stalled<F: Future>(
    connection: &Connection,
    direction: Direction,
    transfer: F,
) -> Option<F::Output> {
    let carried = || match direction {
        Direction::Sending => connection.stats().udp_tx.bytes,
        Direction::Receiving => connection.stats().udp_rx.bytes,
    };
    let mut transfer = pin!(transfer);
    loop {
        let before = carried();
        match tokio::time::timeout(CHECK_INTERVAL, &mut transfer).await {
            Ok(output) => return Some(output),
            Err(_) if carried() - before < LEAST_BYTES => return None,
            Err(_) => {}
        }
    }
}
