//! Many minions in one process. Each has a key and a QUIC connection of its own and speaks through the real minion's
//! session code, but touches no host: it answers a state run with made-up results, and anything else with `True`.
#![allow(clippy::print_stderr, reason = "it is a command")]

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use brine_config::MasterAddress;
use brine_minion::uplink::{self, Backoff, Dial, Dialed, Purpose, Session, Uplink, UplinkError};
use brine_pki::Identity;
use brine_proto::duration::micros;
use brine_proto::job::{Blocker, Ending, Event, PhaseTime, Schedule, StateResult, Status, Timing, phase};
use brine_proto::wire::{Order, PillarQuery, Reply, Report, Request};
use brine_proto::{JobId, Map, MinionId, frame, map};
use brine_tests::crowd;
use clap::Parser;

const STATES_PER_REPORT: usize = 50;

#[derive(Parser)]
struct Options {
    /// Once for each master
    #[arg(long, value_name = "HOST:PORT", required = true)]
    master: Vec<MasterAddress>,
    /// Their ids are sim00000 and so on. Their keys are new each time
    #[arg(long)]
    count: usize,
    /// The results of each state run
    #[arg(long, default_value_t = 200)]
    states: u32,
}

struct Swarm {
    options: Options,
    crowd: crowd::Crowd,
    connected: AtomicUsize,
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let options = Options::parse();
    let addresses = (options.master[0].host.as_str(), options.master[0].port).to_socket_addrs()?;
    let master = addresses.min_by_key(SocketAddr::is_ipv6).ok_or(std::io::ErrorKind::AddrNotAvailable)?;
    let swarm =
        Arc::new(Swarm { crowd: crowd::Crowd::new(master, options.count)?, options, connected: AtomicUsize::new(0) });
    for number in 0..swarm.options.count {
        tokio::spawn(live(swarm.clone(), number));
    }
    let mut shown = 0;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let connected = swarm.connected.load(Ordering::Relaxed);
        if std::mem::replace(&mut shown, connected) != connected {
            eprintln!("{connected} of {} connected", swarm.options.count);
        }
    }
}

struct Minion {
    id: MinionId,
    grains: Map,
    uplink: Uplink,
    at_work: parking_lot::Mutex<Vec<JobId>>,
}

async fn live(swarm: Arc<Swarm>, number: usize) {
    let id: MinionId = format!("sim{number:05}").parse().expect("a valid id");
    let grains = map! {"id" => id.as_str(), "os" => "Debian", "os_family" => "Debian", "kernel" => "Linux", "rack" => number / 40};
    let minion = Arc::new(Minion { id, grains, uplink: Uplink::default(), at_work: parking_lot::Mutex::default() });
    let dialer = Dialer { swarm: swarm.clone(), number, identity: Arc::new(Identity::generate()) };
    let (masters, mut backoff) = (&swarm.options.master, Backoff::default());
    let (mut last, mut better) = (None, None);
    loop {
        let reached = match better.take() {
            Some(better) => Ok(better),
            None => Box::pin(uplink::reach(masters, &dialer, last.as_ref())).await,
        };
        let joined = match reached {
            Ok((place, dialed)) => {
                last = Some(place);
                Box::pin(join(&minion, dialed)).await
            }
            Err(mut failures) => Err(failures.swap_remove(0).1),
        };
        let error = match joined {
            Ok(mut session) => {
                swarm.connected.fetch_add(1, Ordering::Relaxed);
                backoff = Backoff::default();
                let (connection, cut_off) = (session.connection.clone(), session.cut_off());
                minion.uplink.set(Some(session.link()));
                let ended = tokio::select! {
                    error = obey(&swarm, &minion, &mut session) => Some(error),
                    found = uplink::await_better(masters, &dialer, &connection, cut_off) => {
                        better = Some(found);
                        None
                    }
                };
                minion.uplink.set(None);
                swarm.connected.fetch_sub(1, Ordering::Relaxed);
                let Some(error) = ended else { continue };
                error
            }
            Err(error) => error,
        };
        backoff.pause(&error).await;
    }
}

#[derive(Clone)]
struct Dialer {
    swarm: Arc<Swarm>,
    number: usize,
    identity: Arc<Identity>,
}

impl Dial for Dialer {
    async fn dial(&self, _: &MasterAddress, address: SocketAddr) -> Result<Dialed, UplinkError> {
        let connection = self.swarm.crowd.connect(address, self.number, &self.identity).await;
        Ok(Dialed {
            connection: connection.map_err(UplinkError::Unreachable)?,
            transport: brine_proto::wire::Transport::Udp,
            succession: None,
        })
    }
}

async fn join(minion: &Minion, dialed: Dialed) -> Result<Session, UplinkError> {
    let mut session = Session::greet(dialed.connection, minion.id.clone(), Purpose::TakeJobs, None).await?;
    let stored = session.admission(|| Ok(())).await?;
    session.get_ready(stored, frame::to_bytes(&minion.grains)).await?;
    Ok(session)
}

async fn obey(swarm: &Swarm, minion: &Arc<Minion>, session: &mut Session) -> UplinkError {
    loop {
        let (jid, function) = match session.next_order().await {
            Ok(Order::Run(order)) => (order.jid, Some(order.function)),
            Ok(Order::Collect { jid } | Order::Kill { jid }) => (jid, None),
            Ok(Order::Upkeep(_)) => continue,
            Err(error) => return error,
        };
        let mut at_work = minion.at_work.lock();
        if !at_work.contains(&jid) {
            at_work.push(jid.clone());
            let (minion, states) = (minion.clone(), swarm.options.states);
            tokio::spawn(async move {
                work(&minion, &jid, function.as_deref(), states).await;
                minion.at_work.lock().retain(|other| *other != jid);
            });
        }
    }
}

async fn work(minion: &Minion, jid: &JobId, function: Option<&str>, states: u32) {
    let received = Instant::now();
    let (events, ending) = match function {
        Some(function) if function.starts_with("state.") => {
            let pillar = || {
                Request::Pillar(PillarQuery {
                    jid: Some(jid.clone()),
                    grains: minion.grains.clone(),
                    pillarenv: None,
                    overrides: Map::new(),
                    ..PillarQuery::default()
                })
            };
            let Reply::Pillar(pillar) = minion.uplink.ask_until_answered(pillar).await else { return };
            made_up_run(states, pillar.data.len(), micros(received.elapsed()))
        }
        Some(_) => (Vec::new(), Ending::returned(true, true.into())),
        None => (Vec::new(), Ending::aborted(Status::Expired, "a simulated minion keeps no journal")),
    };
    let mut first = 0;
    loop {
        let batch = &events[first..events.len().min(first + STATES_PER_REPORT)];
        let is_last = first + batch.len() == events.len();
        let report = || Report {
            jid: jid.clone(),
            first: first as u64,
            events: batch.iter().map(|event| frame::to_bytes(event).into()).collect(),
            ending: is_last.then(|| ending.clone()),
            age_us: Some(micros(received.elapsed())),
        };
        minion.uplink.ask_until_answered(|| Request::Report(report())).await;
        if is_last {
            return;
        }
        first += batch.len();
    }
}

fn made_up_run(states: u32, pillar_keys: usize, pillar_us: u64) -> (Vec<Event>, Ending) {
    let spent =
        |phase: &str, us| Event::Phases(vec![PhaseTime { phase: phase.to_owned(), us, ..PhaseTime::default() }]);
    let mut events = vec![Event::Started, spent(phase::PILLAR, pillar_us), Event::Planned { states }];
    let mut now_us = pillar_us;
    for index in 0..states {
        let (sls, duration_us) = (format!("app{:03}", index / 10), fastrand::u64(10..100));
        let name = format!("/etc/{sls}/part{index}.conf");
        events.push(Event::State(Box::new(StateResult {
            job: None,
            served_by: None,
            id: format!("{sls}-part{index}"),
            module: "file".to_owned(),
            function: "managed".to_owned(),
            result: Some(true),
            comment: format!("{name} was simulated, with {pillar_keys} pillar keys"),
            changes: (index % 10 == 0).then(|| map! {"diff" => "--- \n+++ \n@@ -1 +1 @@\n-port = 80\n+port = 8080\n"}),
            file: format!("{sls}/init.sls"),
            line: 1 + index % 10 * 8,
            run_number: index,
            start_time: "00:00:00.000000".to_owned(),
            timing: Timing { started_us: now_us, duration_us, ..Timing::default() },
            schedule: Schedule {
                index,
                after: (index % 10 > 0).then_some(index - index % 10).into_iter().collect(),
                released_by: index.checked_sub(1).map(|previous| (previous, Blocker::Order)),
                ..Schedule::default()
            },
            warnings: Vec::new(),
            sls,
            name,
        })));
        now_us += duration_us;
    }
    events.push(spent(phase::STATES, now_us - pillar_us));
    (events, Ending { status: Status::Succeeded, elapsed_us: now_us, ..Ending::default() })
}
