//! One connection, used from blocking code. It has a runtime of its own, so a busy daemon cannot hold it up.

use std::collections::HashMap;
use std::error::Error as _;
use std::future::poll_fn;
use std::time::Duration;

use postgres_openssl::MakeTlsConnector;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{AsyncMessage, Client, Socket, Statement};

use super::address::Address;
use crate::error::{Fault, Result, StoreError};
use crate::member::MemberId;

/// This includes the handshake, since a server that is frozen still accepts connections.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const CACHED_STATEMENTS: usize = 256;

/// Every statement has an index to use, and a table may have grown a thousandfold since the planner last saw it.
/// A confirmed commit must survive a crash, since the minion then drops its copy.
const SETTINGS: &str = "
    SET enable_seqscan = off; SET jit = off; SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '2min'; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = '30s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The name under which the server lists a master's connections.
pub(super) fn application_name(member: MemberId) -> String {
    format!("brine-master {member}")
}

/// How long to wait for an answer.
pub(super) struct Timeout {
    pub(super) limit: Duration,
    /// An outage ends the wait sooner.
    pub(super) outage: Option<watch::Receiver<Option<String>>>,
}

impl Timeout {
    async fn end(&self) -> StoreError {
        let outage = async {
            match self.outage.clone() {
                Some(mut outage) => outage.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()),
                None => std::future::pending().await,
            }
        };
        let cause = tokio::time::timeout(self.limit, outage).await.ok().flatten();
        Fault::Unreachable.because(cause.as_deref().unwrap_or("it does not answer"))
    }
}

/// A runtime that may be dropped in asynchronous code, which a plain one may not.
struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("only `drop` takes it").block_on(work)
    }

    fn within<T>(&self, timeout: &Timeout, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.block_on(async {
            tokio::select! {
                biased;
                result = work => result,
                error = timeout.end() => Err(error),
            }
        })
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub(super) struct Connection {
    client: Client,
    runtime: OwnRuntime,
    pub(super) timeout: Timeout,
    pub(super) statements: HashMap<String, Statement>,
    pub(super) is_broken: bool,
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            // Lost connections, shutdowns and timeouts, too many clients, a standby, and a transaction that stood still.
            let is_passing =
                ["08", "57", "53300", "25006", "25P03"].iter().any(|code| refusal.code().code().starts_with(code));
            return if is_passing { Fault::Unreachable } else { Fault::Failed }.because(refusal.message());
        }
        let is_network = error.source().is_some_and(super::tls::is_network_failure);
        let fault = if is_network || error.is_closed() { Fault::Unreachable } else { Fault::Failed };
        fault.because(error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}")))
    }
}

type Connected = (Client, tokio_postgres::Connection<Socket, <MakeTlsConnector as MakeTlsConnect<Socket>>::Stream>);

/// Takes the first host that accepts writes. While a host is slow to answer, the next is tried as well.
async fn connect(address: &Address, member: MemberId) -> Result<Connected> {
    let tls = address.connector().map_err(|cause| Fault::Failed.because(cause))?;
    let (mut hosts, mut attempts, mut head_start) = (address.hosts(), JoinSet::new(), Duration::ZERO);
    let mut failure = Fault::Unreachable.because("it does not answer");
    loop {
        if let Some((number, mut config)) = hosts.next() {
            head_start = config.get_connect_timeout().copied().unwrap_or_default();
            let tls = tls.clone();
            attempts
                .spawn(async move { (number, config.application_name(application_name(member)).connect(tls).await) });
        }
        match tokio::time::timeout(head_start, attempts.join_next()).await {
            Ok(Some(Ok((number, Ok(connected))))) => {
                address.choose(number);
                return Ok(connected);
            }
            Ok(Some(Ok((_, Err(error))))) => failure = error.into(),
            Ok(None) => return Err(failure),
            _ => {}
        }
    }
}

impl Connection {
    /// `notified` gets the payload of each notification.
    pub(super) fn open(
        address: &Address,
        member: MemberId,
        timeout: Timeout,
        notified: impl Fn(&str) + Send + 'static,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = OwnRuntime(Some(runtime.map_err(|error| Fault::Failed.because(error))?));
        let client = runtime.within(&timeout, async {
            let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect(address, member)).await;
            let (client, mut connection) =
                connected.map_err(|_| Fault::Unreachable.because("it does not answer"))??;
            if let Some(other) =
                connection.parameter("server_encoding").filter(|name| !["UTF8", "SQL_ASCII"].contains(name))
            {
                return Err(Fault::Failed
                    .because(format!("its encoding is {other}; create it with `createdb --encoding UTF8`")));
            }
            tokio::spawn(async move {
                while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                    if let AsyncMessage::Notification(notification) = message {
                        notified(notification.payload());
                    }
                }
            });
            Ok(client)
        })?;
        let mut opened = Self { client, runtime, timeout, statements: HashMap::new(), is_broken: false };
        opened.script(SETTINGS)?;
        Ok(opened)
    }

    pub(super) fn run<T>(&mut self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        let result = self.runtime.within(&self.timeout, work(&self.client));
        self.is_broken |= result.as_ref().is_err_and(StoreError::is_outage);
        if self.statements.len() > CACHED_STATEMENTS {
            self.statements.clear();
        }
        result
    }

    pub(super) fn script(&mut self, sql: &str) -> Result<()> {
        self.run(async |client| Ok(client.batch_execute(sql).await?))
    }

    /// Polls the connection first, so that it notices if the server closed it while it was idle.
    pub(super) fn is_open(&self) -> bool {
        self.runtime.block_on(async {
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        });
        !self.is_broken && !self.client.is_closed()
    }

    pub(super) fn listen_for(&self, duration: Duration) {
        self.runtime.block_on(async { tokio::time::sleep(duration).await });
    }
}
