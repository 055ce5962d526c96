//! QUIC over a byte stream, such as a TCP connection or the pipes of `ssh`. Each datagram follows its length in two
//! bytes. So a session has the same handshake, limits and code, whatever carries it.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, Endpoint, EndpointConfig, ServerConfig, TokioRuntime, UdpPoller};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::time::sleep;

/// Stands for a peer that has no address, or one that is not known. No host has it.
pub const NO_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(0, 0, 0, 1)), 1);
/// Larger datagrams cost less to encrypt, and smaller ones let a keep-alive through a slow link sooner.
pub(crate) const DATAGRAM_BYTES: u16 = 8 << 10;
const DATAGRAMS_PER_WRITE: usize = 8;
/// The queues are short, so that what waits does so in QUIC, which sends the urgent streams first.
const QUEUE_LENGTH: usize = 4;
const UNSENT_BYTES: u32 = 64 << 10;
/// A tunnel stays open this long without any connection in it.
const FIRST_CONNECTION_TIME: Duration = Duration::from_secs(10);
/// Once the stream has ended, QUIC gets this long to read why the peer has closed.
const DRAINING_TIME: Duration = Duration::from_millis(20);

#[derive(Debug)]
struct StreamSocket {
    peer: SocketAddr,
    outgoing: mpsc::Sender<Vec<u8>>,
    incoming: Mutex<mpsc::Receiver<Vec<u8>>>,
}

/// Waits for room in the outgoing queue.
struct RoomPoller {
    outgoing: mpsc::Sender<Vec<u8>>,
    waiting: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

impl std::fmt::Debug for RoomPoller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("RoomPoller")
    }
}

impl UdpPoller for RoomPoller {
    fn poll_writable(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { outgoing, waiting } = self.get_mut();
        let room = waiting.get_or_insert_with(|| {
            let outgoing = outgoing.clone();
            Box::pin(async move { drop(outgoing.reserve().await) })
        });
        ready!(room.as_mut().poll(context));
        *waiting = None;
        Poll::Ready(Ok(()))
    }
}

impl AsyncUdpSocket for StreamSocket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(RoomPoller { outgoing: self.outgoing.clone(), waiting: None })
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let permit = match self.outgoing.try_reserve() {
            Ok(permit) => permit,
            Err(TrySendError::Full(())) => return Err(ErrorKind::WouldBlock.into()),
            Err(TrySendError::Closed(())) => return Ok(()),
        };
        let mut bytes = Vec::with_capacity(transmit.contents.len() + 2 * DATAGRAMS_PER_WRITE);
        for datagram in transmit.contents.chunks(transmit.segment_size.unwrap_or(usize::MAX)) {
            bytes.extend((datagram.len() as u16).to_be_bytes());
            bytes.extend_from_slice(datagram);
        }
        permit.send(bytes);
        Ok(())
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        received: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        // An error would make quinn drop the endpoint without closing its connections.
        let Some(datagram) = ready!(self.incoming.lock().poll_recv(context)) else { return Poll::Pending };
        let length = datagram.len();
        buffers[0][..length].copy_from_slice(&datagram);
        received[0] = RecvMeta { addr: self.peer, len: length, stride: length, ..RecvMeta::default() };
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        // quinn looks only at the address family.
        Ok(self.peer)
    }

    fn max_transmit_segments(&self) -> usize {
        DATAGRAMS_PER_WRITE
    }
}

async fn read_datagrams(reader: impl AsyncRead + Unpin, incoming: mpsc::Sender<Vec<u8>>) -> Option<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let length = reader.read_u16().await.ok().filter(|length| (1..=DATAGRAM_BYTES).contains(length))?;
        let mut datagram = vec![0; length.into()];
        reader.read_exact(&mut datagram).await.ok()?;
        incoming.send(datagram).await.ok()?;
    }
}

async fn write_datagrams(mut writer: impl AsyncWrite + Unpin, mut outgoing: mpsc::Receiver<Vec<u8>>) {
    while let Some(bytes) = outgoing.recv().await
        && writer.write_all(&bytes).await.is_ok()
    {}
}

/// An endpoint whose one peer is at the other end of the stream. When the stream ends, so do its connections. When it
/// has no connection left, the stream is closed.
pub fn open(
    (reader, writer): (impl AsyncRead + Unpin + Send + 'static, impl AsyncWrite + Unpin + Send + 'static),
    peer: SocketAddr,
    server: Option<ServerConfig>,
) -> io::Result<Endpoint> {
    let ((outgoing, to_write), (read, incoming)) = (mpsc::channel(QUEUE_LENGTH), mpsc::channel(4 * QUEUE_LENGTH));
    let mut config = EndpointConfig::default();
    config.max_udp_payload_size(DATAGRAM_BYTES).map_err(io::Error::other)?;
    let socket = Arc::new(StreamSocket { peer, outgoing, incoming: Mutex::new(incoming) });
    let endpoint = Endpoint::new_with_abstract_socket(config, server, socket, Arc::new(TokioRuntime))?;
    let own = endpoint.clone();
    tokio::spawn(async move {
        let unused = async {
            sleep(FIRST_CONNECTION_TIME).await;
            own.wait_idle().await;
        };
        tokio::select! {
            _ = read_datagrams(reader, read) => {}
            () = write_datagrams(writer, to_write) => {}
            () = unused => {}
        }
        sleep(DRAINING_TIME).await;
        own.close(0_u8.into(), b"");
    });
    Ok(endpoint)
}

/// Does the same as [`open`] on a TCP connection. `peer` differs from the socket's if that leads to a proxy.
pub fn over_tcp(stream: TcpStream, peer: SocketAddr, server: Option<ServerConfig>) -> io::Result<Endpoint> {
    stream.set_nodelay(true)?;
    socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES)?;
    open(stream.into_split(), peer, server)
}
