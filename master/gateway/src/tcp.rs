//! Takes the connections of minions whose UDP does not get through. Each carries QUIC, and so goes on like any other.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brine_transport::tunnel;
use rustix::process::{Resource, getrlimit};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};

use crate::acceptor::{self, SlotsBySource};
use crate::bootstrap;
use crate::shared::{Shared, Via};

const BACKLOG: i32 = 4096;
/// One source may have this many connections on which no key has been accepted yet.
const STRANGERS_PER_SOURCE: usize = 1024;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

pub(crate) async fn accept(shared: Arc<Shared>, listener: TcpListener) {
    // The store, the workers and operators must never lack a file descriptor.
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24) as usize;
    let (connections, strangers) = (Arc::new(Semaphore::new(files * 3 / 4)), Arc::new(Semaphore::new(files / 8)));
    let mut sources = SlotsBySource::new(STRANGERS_PER_SOURCE);
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a TCP connection: {error}");
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
        };
        let slots = [connections.clone(), strangers.clone(), sources.of(peer.ip())].map(Semaphore::try_acquire_owned);
        let [Ok(slot), Ok(stranger), Ok(of_source)] = slots else {
            tracing::debug!("refused {peer}: there are too many TCP connections");
            continue;
        };
        let (shared, admitted) = (shared.clone(), Arc::new(Notify::new()));
        tokio::spawn(async move {
            match bootstrap::is_http(&stream).await {
                Some(false) => {}
                Some(true) => return drop(bootstrap::serve(&shared.core, stream).await),
                None => return,
            }
            let config = shared.tunnel_config.lock().clone();
            let Ok(endpoint) = tunnel::over_tcp(stream, peer, Some(config)) else { return };
            let (_slot, via) = (slot, Via::Tcp { admitted: admitted.clone() });
            let stop_counting = async move {
                admitted.notified().await;
                drop((stranger, of_source));
                std::future::pending().await
            };
            tokio::select! {
                () = acceptor::accept(shared, endpoint, via) => {}
                () = stop_counting => {}
            }
        });
    }
}
