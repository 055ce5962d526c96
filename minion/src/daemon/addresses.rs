//! Learns from the kernel when this host's addresses change, so that the master stops targeting by the old ones.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::net::UdpSocket;

use super::state::Daemon;

const GROUPS: u32 = (libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR) as u32;
/// One change is often several messages.
const SETTLING_TIME: Duration = Duration::from_millis(200);
/// The pause grows to this on a host whose addresses keep changing, such as one that runs containers.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A netlink socket, which is read like any other datagram socket.
pub(super) struct AddressChanges(UdpSocket);

impl AddressChanges {
    /// Call this before the grains are first detected, so that no change falls between the two.
    pub(super) fn subscribe() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, GROUPS))?;
        UdpSocket::from_std(socket.into()).map(Self)
    }

    pub(super) async fn follow(self, daemon: Arc<Daemon>) {
        let (mut pause, mut last) = (SETTLING_TIME, Instant::now());
        while is_change(self.0.recv(&mut [0]).await) {
            pause = if last.elapsed() < 2 * pause { (2 * pause).min(LONGEST_PAUSE) } else { SETTLING_TIME };
            tokio::time::sleep(pause).await;
            while is_change(self.0.try_recv(&mut [0])) {}
            daemon.grains.update(true, &daemon.uplink).await;
            daemon.worked.notify_one();
            last = Instant::now();
        }
    }
}

/// Any message means a change, whatever it says. So does an error that reports lost messages.
fn is_change(received: io::Result<usize>) -> bool {
    received.err().is_none_or(|error| error.raw_os_error() == Some(libc::ENOBUFS))
}
