//! Finds out why a master's handshake gets no answer.
//!
//! QUIC ignores any first packet under 1200 bytes, so by itself it cannot tell a path that drops large packets from one
//! that drops all. A master therefore answers one small datagram, with one that is no larger.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};
use rustix::net::sockopt;

const QUESTION: &[u8] = b"\0brine?";
const ANSWER: &[u8] = b"\0brine!";
const TRIES: usize = 3;
const ANSWER_TIMEOUT: Duration = Duration::from_millis(400);
/// What QUIC pads a handshake's datagrams to.
const HANDSHAKE_BYTES: u32 = 1200;

/// Says what keeps a handshake with `master` from being answered. It takes about a second at most.
pub async fn explain_silence(master: SocketAddr) -> String {
    let needed = needed_mtu(master);
    match probe(master, needed).await {
        Ok(Finding::SmallMtu(mtu)) => {
            format!("the MTU of the path to UDP {master} is {mtu}, and QUIC needs at least {needed}; raise it")
        }
        Ok(Finding::Answered) => format!(
            "the master at UDP {master} answers small packets but not a handshake: \
             the MTU of the path is below the {needed} that QUIC needs, or the master is overloaded"
        ),
        Ok(Finding::Silence) => format!(
            "no answer from UDP {master}: it is blocked, or the host is down; a firewall must let UDP through both ways"
        ),
        Ok(Finding::Stranger) => format!("something answers on UDP {master}, but not as a master"),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
            format!("nothing listens on UDP {master}, or a firewall rejects it; start the master, or check its `port`")
        }
        Err(error) => format!("cannot send to UDP {master}: {error}"),
    }
}

/// Whether a master answers small datagrams, on a path that could carry a handshake.
pub async fn is_answering(master: SocketAddr) -> bool {
    matches!(probe(master, needed_mtu(master)).await, Ok(Finding::Answered))
}

fn needed_mtu(master: SocketAddr) -> u32 {
    HANDSHAKE_BYTES + header_bytes(master)
}

fn header_bytes(master: SocketAddr) -> u32 {
    if master.is_ipv4() { 28 } else { 48 }
}

/// The MTU that the kernel knows for the route of a connected socket.
fn route_mtu(socket: &UdpSocket, master: SocketAddr) -> Option<u32> {
    if master.is_ipv4() { sockopt::ip_mtu(socket) } else { sockopt::ipv6_mtu(socket) }.ok()
}

/// The most that a datagram can hold on the route to `master`.
pub(crate) fn largest_datagram(master: SocketAddr) -> Option<u16> {
    let socket = crate::quic::client_socket(master).ok()?;
    socket.connect(master).ok()?;
    Some(route_mtu(&socket, master)?.saturating_sub(header_bytes(master)).try_into().unwrap_or(u16::MAX))
}

enum Finding {
    SmallMtu(u32),
    Answered,
    Stranger,
    Silence,
}

async fn probe(master: SocketAddr, needed_mtu: u32) -> io::Result<Finding> {
    let socket = crate::quic::client_socket(master)?;
    socket.connect(master)?;
    if let Some(mtu) = route_mtu(&socket, master).filter(|mtu| *mtu < needed_mtu) {
        return Ok(Finding::SmallMtu(mtu));
    }
    socket.set_nonblocking(true)?;
    let socket = tokio::net::UdpSocket::from_std(socket)?;
    let mut answer = [0; 2 * ANSWER.len()];
    for _ in 0..TRIES {
        // A refusal of the previous datagram is reported here.
        socket.send(QUESTION).await?;
        if let Ok(length) = tokio::time::timeout(ANSWER_TIMEOUT, socket.recv(&mut answer)).await {
            return Ok(if answer[..length?] == *ANSWER { Finding::Answered } else { Finding::Stranger });
        }
    }
    Ok(Finding::Silence)
}

/// A master's socket, which answers probes and passes everything on to QUIC.
#[derive(Debug)]
pub(crate) struct AnsweringSocket(pub(crate) Arc<dyn AsyncUdpSocket>);

impl AsyncUdpSocket for AnsweringSocket {
    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        received: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.0.poll_recv(context, buffers, received))?;
        for (buffer, datagram) in buffers.iter().zip(&received[..count]) {
            if buffer[..datagram.len] == *QUESTION {
                let (destination, src_ip) = (datagram.addr, datagram.dst_ip);
                let _ =
                    self.try_send(&Transmit { destination, ecn: None, contents: ANSWER, segment_size: None, src_ip });
            }
        }
        Poll::Ready(Ok(count))
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.0.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.0.try_send(transmit)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.0.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.0.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.0.may_fragment()
    }
}
