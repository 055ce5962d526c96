//! A UDP relay on loopback that loses packets, delays them, and can be cut, slowed or narrowed. It can relay TCP too.

use std::collections::{HashMap, VecDeque};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The connections whose replies are still relayed. A minion takes a new port for each.
const CLIENTS_REMEMBERED: usize = 16;
/// A slow link drops what would wait for longer.
const LONGEST_QUEUE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Shared {
    ended: AtomicBool,
    is_tcp_cut: AtomicBool,
    to_server: Way,
    to_clients: Way,
}

/// One direction. A limit of zero is none.
#[derive(Default)]
struct Way {
    cut: AtomicBool,
    bytes: AtomicU64,
    bytes_per_second: AtomicU64,
    largest_datagram: AtomicU64,
}

/// The packets on their way in one direction, each with when it arrives.
type Held = VecDeque<(Instant, Arc<UdpSocket>, SocketAddr, Vec<u8>)>;

impl Way {
    /// When a packet that is sent now arrives, if it does.
    fn arrival(&self, held: &Held, length: usize, delay: Duration) -> Option<Instant> {
        let (rate, largest) = (self.bytes_per_second.load(Relaxed), self.largest_datagram.load(Relaxed));
        let earliest = Instant::now() + delay;
        let start = held.back().map_or(earliest, |(due, ..)| earliest.max(*due));
        if self.cut.load(Relaxed) || (1..length as u64).contains(&largest) || start > earliest + LONGEST_QUEUE {
            return None;
        }
        self.bytes.fetch_add(length as u64, Relaxed);
        Some(start + Duration::from_micros((length as u64 * 1_000_000).checked_div(rate).unwrap_or(0)))
    }
}

pub struct LossyLink {
    /// Where a minion should send.
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

impl LossyLink {
    /// Loses each packet, in either direction, with the probability `loss`, and holds the others for `delay`.
    pub fn to(server: SocketAddr, loss: f64, delay: Duration, seed: u64) -> Self {
        Self::on(bind(), server, loss, delay, seed)
    }

    /// A link that also relays TCP on its port. It breaks a connection at each piece with the probability `breakage`.
    pub fn with_tcp(server: SocketAddr, breakage: f64, seed: u64) -> Self {
        let both = || Some(bind()).and_then(|front| Some((TcpListener::bind(front.local_addr().ok()?).ok()?, front)));
        let (listener, front) = crate::wait_for("a port that is free for UDP and TCP", both);
        let link = Self::on(front, server, 0.0, Duration::ZERO, seed);
        let (shared, mut random) = (link.shared.clone(), fastrand::Rng::with_seed(seed));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.ended.load(Relaxed)) {
                let Ok(server) = TcpStream::connect(server) else { continue };
                let (client, server) = (Arc::new(client), Arc::new(server));
                for ends in [[client.clone(), server.clone()], [server, client]] {
                    let (shared, random) = (shared.clone(), random.fork());
                    std::thread::spawn(move || relay_stream(&ends, breakage, random, &shared));
                }
            }
        });
        link
    }

    fn on(front: UdpSocket, server: SocketAddr, loss: f64, delay: Duration, seed: u64) -> Self {
        let link = Self { address: front.local_addr().unwrap(), shared: Arc::default() };
        let shared = link.shared.clone();
        std::thread::spawn(move || {
            relay(&Arc::new(front), server, loss, delay, fastrand::Rng::with_seed(seed), &shared)
        });
        link
    }

    pub fn set_cut(&self, cut: bool) {
        self.shared.is_tcp_cut.store(cut, Relaxed);
        self.set_udp_cut(cut);
    }

    pub fn set_udp_cut(&self, cut: bool) {
        self.shared.to_server.cut.store(cut, Relaxed);
        self.set_replies_cut(cut);
    }

    pub fn set_replies_cut(&self, cut: bool) {
        self.shared.to_clients.cut.store(cut, Relaxed);
    }

    /// Each way. Zero lifts the limit.
    pub fn set_bits_per_second(&self, rate: u64) {
        self.ways().for_each(|way| way.bytes_per_second.store(rate / 8, Relaxed));
    }

    /// Drops what would not fit, without telling the sender.
    pub fn set_mtu(&self, mtu: u64) {
        self.ways().for_each(|way| way.largest_datagram.store(mtu - 28, Relaxed));
    }

    fn ways(&self) -> impl Iterator<Item = &Way> {
        [&self.shared.to_server, &self.shared.to_clients].into_iter()
    }

    pub fn bytes_to_clients(&self) -> u64 {
        self.shared.to_clients.bytes.load(Relaxed)
    }

    pub fn bytes_to_server(&self) -> u64 {
        self.shared.to_server.bytes.load(Relaxed)
    }
}

impl Drop for LossyLink {
    fn drop(&mut self) {
        self.shared.ended.store(true, Relaxed);
    }
}

fn bind() -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let _ = rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20);
    socket
}

/// A cut holds the bytes back, as TCP does when its packets are lost.
fn relay_stream([from, to]: &[Arc<TcpStream>; 2], breakage: f64, mut random: fastrand::Rng, shared: &Shared) {
    let (mut buffer, _) = (vec![0; 1 << 16], to.set_nodelay(true));
    while let Ok(length @ 1..) = (&**from).read(&mut buffer) {
        while shared.is_tcp_cut.load(Relaxed) && !shared.ended.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(20));
        }
        if random.f64() < breakage || (&**to).write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

fn relay(
    front: &Arc<UdpSocket>,
    server: SocketAddr,
    loss: f64,
    delay: Duration,
    mut random: fastrand::Rng,
    shared: &Shared,
) {
    let mut backs: HashMap<SocketAddr, Arc<UdpSocket>> = HashMap::new();
    let mut arrivals = VecDeque::new();
    let (mut to_server, mut to_clients) = (Held::new(), Held::new());
    let mut buffer = vec![0; 1 << 16];
    while !shared.ended.load(Relaxed) {
        let next = [&to_server, &to_clients].into_iter().filter_map(|held| Some(held.front()?.0)).min();
        let wait = next.map_or(Duration::from_millis(100), |due| due.saturating_duration_since(Instant::now()));
        let mut sockets: Vec<_> =
            backs.values().chain([front]).map(|socket| PollFd::new(&**socket, PollFlags::IN)).collect();
        let _ = poll(&mut sockets, Timespec::try_from(wait).ok().as_ref());
        let mut carry = |way: &Way, held: &mut Held, socket: &Arc<UdpSocket>, to, packet: &[u8]| {
            if random.f64() >= loss
                && let Some(due) = way.arrival(held, packet.len(), delay)
            {
                held.push_back((due, socket.clone(), to, packet.to_vec()));
            }
        };
        while let Ok((length, client)) = front.recv_from(&mut buffer) {
            let back = backs.entry(client).or_insert_with(|| {
                arrivals.push_back(client);
                Arc::new(bind())
            });
            carry(&shared.to_server, &mut to_server, back, server, &buffer[..length]);
        }
        for (&client, back) in &backs {
            while let Ok(length) = back.recv(&mut buffer) {
                carry(&shared.to_clients, &mut to_clients, front, client, &buffer[..length]);
            }
        }
        for held in [&mut to_server, &mut to_clients] {
            while let Some((_, socket, to, packet)) = held.pop_front_if(|(due, ..)| *due <= Instant::now()) {
                let _ = socket.send_to(&packet, to);
            }
        }
        for forgotten in arrivals.drain(..arrivals.len().saturating_sub(CLIENTS_REMEMBERED)) {
            backs.remove(&forgotten);
        }
    }
}
