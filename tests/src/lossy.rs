//! A UDP relay on loopback that loses packets, delays them and can be cut.

use std::collections::{HashMap, VecDeque};
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The connections whose replies are still relayed. A minion takes a new port for each.
const CLIENTS_REMEMBERED: usize = 16;

#[derive(Default)]
struct Shared {
    cut: AtomicBool,
    ended: AtomicBool,
    bytes_to_clients: AtomicU64,
}

pub struct LossyLink {
    /// Where a minion should send.
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

impl LossyLink {
    /// Loses each packet, in either direction, with the probability `loss`, and holds the others for `delay`.
    pub fn to(server: SocketAddr, loss: f64, delay: Duration, seed: u64) -> Self {
        let front = bind();
        let link = Self { address: front.local_addr().unwrap(), shared: Arc::default() };
        let shared = link.shared.clone();
        std::thread::spawn(move || {
            relay(&Arc::new(front), server, loss, delay, fastrand::Rng::with_seed(seed), &shared)
        });
        link
    }

    pub fn set_cut(&self, cut: bool) {
        self.shared.cut.store(cut, Relaxed);
    }

    pub fn bytes_to_clients(&self) -> u64 {
        self.shared.bytes_to_clients.load(Relaxed)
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
    let mut held: VecDeque<(Instant, Arc<UdpSocket>, SocketAddr, Vec<u8>)> = VecDeque::new();
    let mut buffer = vec![0; 1 << 16];
    while !shared.ended.load(Relaxed) {
        let wait =
            held.front().map_or(Duration::from_millis(100), |(due, ..)| due.saturating_duration_since(Instant::now()));
        let mut sockets: Vec<_> =
            backs.values().chain([front]).map(|socket| PollFd::new(&**socket, PollFlags::IN)).collect();
        let _ = poll(&mut sockets, Timespec::try_from(wait).ok().as_ref());
        let mut carry = |socket: &Arc<UdpSocket>, to, packet: &[u8]| {
            if !shared.cut.load(Relaxed) && random.f64() >= loss {
                held.push_back((Instant::now() + delay, socket.clone(), to, packet.to_vec()));
            }
        };
        while let Ok((length, client)) = front.recv_from(&mut buffer) {
            let back = backs.entry(client).or_insert_with(|| {
                arrivals.push_back(client);
                Arc::new(bind())
            });
            carry(back, server, &buffer[..length]);
        }
        for (&client, back) in &backs {
            while let Ok(length) = back.recv(&mut buffer) {
                shared.bytes_to_clients.fetch_add(length as u64, Relaxed);
                carry(front, client, &buffer[..length]);
            }
        }
        while let Some((_, socket, to, packet)) = held.pop_front_if(|(due, ..)| *due <= Instant::now()) {
            let _ = socket.send_to(&packet, to);
        }
        for forgotten in arrivals.drain(..arrivals.len().saturating_sub(CLIENTS_REMEMBERED)) {
            backs.remove(&forgotten);
        }
    }
}
