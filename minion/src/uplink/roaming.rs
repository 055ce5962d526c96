//! Which of several masters to be connected to. Names are resolved afresh each time.

use std::net::SocketAddr;
use std::time::Duration;

use brine_config::MasterAddress;
use brine_proto::frame::MAX_GREETING_BYTES;
use brine_proto::wire::{Greeting, Succession, Transport};
use quinn::Connection;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{UplinkError, handshake};

/// How long one master has to answer before the next is tried beside it.
const HEAD_START: Duration = Duration::from_secs(1);
const SILENCE_CHECK: Duration = Duration::from_secs(1);
/// A live master acknowledges a keep-alive every three seconds.
const SILENT_CHECKS: u32 = 5;
/// If the database itself is down, every master is cut off, and the whole fleet keeps asking.
const LONGEST_CUT_OFF_PAUSE: Duration = Duration::from_secs(30);

pub trait Dial: Clone + Send + Sync + 'static {
    fn dial(
        &self,
        master: &MasterAddress,
        address: SocketAddr,
    ) -> impl Future<Output = Result<Dialed, UplinkError>> + Send;

    /// Dials a master whose name this host cannot resolve, if there is a way.
    fn dial_by_name(
        &self,
        _: &MasterAddress,
        unresolved: UplinkError,
    ) -> impl Future<Output = Result<Dialed, UplinkError>> + Send {
        async { Err(unresolved) }
    }
}

pub struct Dialed {
    pub connection: Connection,
    pub transport: Transport,
    /// Present while the connection's key is replacing the accepted one.
    pub succession: Option<Succession>,
}

/// A master's name, and the address at which it answered.
pub type ResolvedMaster = (MasterAddress, SocketAddr);

/// Why each master could not be used. There is at least one.
pub type Failures = Vec<(MasterAddress, UplinkError)>;

/// Returns the first attempt that succeeds. Each starts when the one before has failed or has had its head start.
async fn race<T: Send + 'static, E: Send + 'static>(
    attempts: impl IntoIterator<Item = impl Future<Output = Result<T, E>> + Send + 'static>,
    head_start: Duration,
) -> Result<T, Vec<E>> {
    let (mut waiting, mut running, mut failures) = (attempts.into_iter(), JoinSet::new(), Vec::new());
    loop {
        let has_started = waiting.next().map(|attempt| running.spawn(attempt)).is_some();
        match timeout(if has_started { head_start } else { Duration::MAX }, running.join_next()).await {
            Ok(Some(Ok(Ok(won)))) => return Ok(won),
            Ok(Some(Ok(Err(failure)))) => failures.push(failure),
            Ok(None) => return Err(failures),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

/// Prefers a refusal to a timeout, since it tells the operator more.
fn most_telling(failures: Vec<UplinkError>) -> UplinkError {
    let telling = failures.into_iter().min_by_key(|failure| !matches!(failure, UplinkError::Refused(_)));
    telling.unwrap_or_else(|| UplinkError::Unreachable("it has no other address".to_owned()))
}

/// A name may stand for several masters. Its IPv4 and IPv6 addresses are tried side by side.
pub(super) async fn reach_one(
    master: &MasterAddress,
    dial: &impl Dial,
    last: Option<SocketAddr>,
) -> Result<Dialed, UplinkError> {
    let mut addresses = match handshake::resolve(master).await {
        Ok(addresses) => addresses,
        Err(unresolved) => return dial.dial_by_name(master, unresolved).await,
    };
    fastrand::shuffle(&mut addresses);
    addresses.sort_by_key(|address| Some(*address) == last);
    let family = |addresses: Vec<SocketAddr>| {
        let attempt = |address| {
            let (dial, master) = (dial.clone(), master.clone());
            async move { dial.dial(&master, address).await }
        };
        race(addresses.into_iter().map(attempt).collect::<Vec<_>>(), HEAD_START)
    };
    let families = <[_; 2]>::from(addresses.into_iter().partition::<Vec<_>, _>(SocketAddr::is_ipv4)).map(family);
    race(families, Duration::ZERO).await.map_err(|failures| most_telling(failures.into_iter().flatten().collect()))
}

/// Connects to one of the masters at random, so that a fleet spreads over them. The one that failed `last` is tried
/// last.
pub async fn reach(
    masters: &[MasterAddress],
    dial: &impl Dial,
    last: Option<&ResolvedMaster>,
) -> Result<(ResolvedMaster, Dialed), Failures> {
    let mut masters = masters.to_vec();
    fastrand::shuffle(&mut masters);
    masters.sort_by_key(|master| last.is_some_and(|(failed, _)| failed == master));
    let attempt = |master: MasterAddress| {
        let (dial, last) = (dial.clone(), last.map(|(_, address)| *address));
        async move {
            match reach_one(&master, &dial, last).await {
                Ok(dialed) => Ok(((master, dialed.connection.remote_address()), dialed)),
                Err(error) => Err((master, error)),
            }
        }
    };
    race(masters.into_iter().map(attempt).collect::<Vec<_>>(), HEAD_START).await
}

/// Notices that nothing comes on a connection, well before it times out.
pub(super) struct Silence<'a> {
    connection: &'a Connection,
    last_heard: u64,
    checks: u32,
}

impl<'a> Silence<'a> {
    pub(super) fn of(connection: &'a Connection) -> Self {
        Self { connection, last_heard: connection.stats().udp_rx.datagrams, checks: 0 }
    }

    /// Whether nothing has come since the last check.
    pub(super) fn goes_on(&self) -> bool {
        self.connection.stats().udp_rx.datagrams == self.last_heard
    }

    /// Returns after a check that finds the connection silent.
    pub(super) async fn wait(&mut self) {
        loop {
            sleep(SILENCE_CHECK).await;
            *self = if self.goes_on() { Self { checks: self.checks + 1, ..*self } } else { Self::of(self.connection) };
            if self.checks >= SILENT_CHECKS {
                return;
            }
        }
    }
}

/// Dials any master but the present one.
#[derive(Clone)]
struct Elsewhere<D> {
    dial: D,
    present: SocketAddr,
    must_serve: bool,
}

impl<D: Dial> Dial for Elsewhere<D> {
    async fn dial(&self, master: &MasterAddress, address: SocketAddr) -> Result<Dialed, UplinkError> {
        let unfit = || UplinkError::Unreachable("it is no better".to_owned());
        if address == self.present {
            return Err(unfit());
        }
        if self.must_serve {
            let asked = self.dial.dial(master, address).await?.connection;
            let answer =
                timeout(5 * HEAD_START, handshake::question(&asked, &Greeting::IsServing, MAX_GREETING_BYTES)).await;
            if !matches!(answer, Ok(Ok(true))) {
                return Err(unfit());
            }
        }
        self.dial.dial(master, address).await
    }
}

/// Returns a connection to another master, once the present one is silent or has lost its database. As long as no other
/// is healthier, the present one is kept.
pub async fn await_better(
    masters: &[MasterAddress],
    dial: &impl Dial,
    present: &Connection,
    mut cut_off: watch::Receiver<bool>,
) -> (ResolvedMaster, Dialed) {
    let elsewhere = |must_serve| Elsewhere { dial: dial.clone(), present: present.remote_address(), must_serve };
    let after_silence = async {
        let mut silence = Silence::of(present);
        loop {
            silence.wait().await;
            if let Ok(found) = Box::pin(reach(masters, &elsewhere(false), None)).await
                && silence.goes_on()
            {
                return found;
            }
        }
    };
    let after_cut_off = async {
        while cut_off.wait_for(|is_cut_off| *is_cut_off).await.is_ok() {
            let mut pause = 2 * HEAD_START;
            while *cut_off.borrow() {
                sleep(pause.mul_f64(fastrand::f64())).await;
                if let Ok(found) = Box::pin(reach(masters, &elsewhere(true), None)).await
                    && *cut_off.borrow()
                {
                    return found;
                }
                pause = (2 * pause).min(LONGEST_CUT_OFF_PAUSE);
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        found = after_silence => found,
        found = after_cut_off => found,
    }
}
