//! The session of `minion call`. It takes no jobs, and so does not disturb the daemon's session.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use brine_config::{MasterAddress, MinionConfig};
use brine_console::Failure;
use brine_proto::duration::describe;
use brine_proto::job::Exit;
use brine_proto::wire::{Call, PROTOCOL_WITH_UPLOADS, Recording, Reply, Request, TreeSettings};
use brine_proto::{Digest, MinionId};
use tokio::runtime::Runtime;

use crate::job::Dial;
use crate::relay::Relay;
use crate::uplink::{Backoff, Credentials, Purpose, Session, Uplink, UplinkError, ask};

pub(super) struct OwnLink {
    pub(super) runtime: Runtime,
    pub(super) uplink: Uplink,
}

/// What the master gives a call when it connects.
pub(super) struct Opening {
    pub(super) snapshot: Option<Digest>,
    pub(super) tree: TreeSettings,
    /// `None` if no record was asked for, or the master is too old to keep one.
    pub(super) recording: Option<Recording>,
}

impl OwnLink {
    /// Connects, and has the master record `call`.
    pub(super) fn open(
        config: &MinionConfig,
        id: MinionId,
        call: Option<&Call>,
        timeout: Option<Duration>,
    ) -> Result<(Self, Opening), Failure> {
        let masters = config.masters()?.to_vec();
        let credentials = crate::daemon::credentials(config, id)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .map_err(Failure::usage)?;
        let opened = runtime.block_on(async {
            let limit = timeout.unwrap_or(Duration::MAX);
            let opened = tokio::time::timeout(limit, Box::pin(begin(&masters, &credentials, call))).await;
            opened.unwrap_or_else(|_| Err(format!("the master has not answered for {}", describe(limit))))
        });
        match opened {
            Ok((session, opening)) => {
                let uplink = Uplink::default();
                uplink.set(Some(session.link()));
                runtime.spawn(stay_connected(session, masters, credentials, uplink.clone()));
                Ok((Self { runtime, uplink }, opening))
            }
            Err(cause) => {
                // Gives the close packet time to leave, so that the master does not record a call that has given up.
                runtime.block_on(async { tokio::time::sleep(Duration::from_millis(5)).await });
                // A resolver that hangs must not be waited for.
                runtime.shutdown_background();
                Err(Failure::new(Exit::Unreachable, format!("{cause}\nhint: --local needs no master")))
            }
        }
    }

    pub(super) fn dial(&self) -> Dial {
        let (relay, handle) = (Relay::new(self.uplink.clone()), self.runtime.handle().clone());
        Arc::new(move || {
            let (ours, theirs) = UnixStream::pair()?;
            theirs.set_nonblocking(true)?;
            let _within_runtime = handle.enter();
            handle.spawn(relay.clone().carry(tokio::net::UnixStream::from_std(theirs)?));
            Ok(ours)
        })
    }

    pub(super) fn close(self) {
        self.uplink.current().inspect(|link| link.connection.close(0_u8.into(), b""));
        // Gives the close packet time to leave, since the master limits a minion's connections.
        self.runtime.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
        self.runtime.shutdown_background();
    }
}

async fn begin(
    masters: &[MasterAddress],
    credentials: &Arc<Credentials>,
    call: Option<&Call>,
) -> Result<(Session, Opening), String> {
    let session = first_to_admit(masters, credentials).await.map_err(|error| error.to_string())?;
    let call = call.filter(|_| session.link().protocol >= PROTOCOL_WITH_UPLOADS);
    let request = call.map_or(Request::Snapshot, |call| Request::Call(Box::new(call.clone())));
    let opening = match ask(&session.connection, &request).await {
        Ok(Reply::Snapshot { snapshot, tree }) => Opening { snapshot: Some(snapshot), tree, recording: None },
        Ok(Reply::Called { recording, snapshot, tree, warnings }) => {
            warnings.iter().for_each(|warning| brine_console::warn(warning));
            Opening { snapshot, tree, recording: Some(recording) }
        }
        Ok(Reply::Failed(cause)) => return Err(cause),
        _ => return Err("the master went away".to_owned()),
    };
    Ok((session, opening))
}

async fn first_to_admit(masters: &[MasterAddress], credentials: &Arc<Credentials>) -> Result<Session, UplinkError> {
    let pending = || {
        Err(UplinkError::Refused(format!("this minion's key is pending; run `master key accept {}`", credentials.id)))
    };
    let (mut untried, mut failures) = (masters.to_vec(), Vec::new());
    while !untried.is_empty() {
        let failed = match crate::uplink::reach(&untried, credentials, None).await {
            Ok(((master, _), dialed)) => {
                let admitted = async {
                    let mut session = Session::over(dialed, credentials, Purpose::Ask).await?;
                    session.admission(pending).await.map(|_| session)
                };
                match admitted.await {
                    Ok(session) => return Ok(session),
                    Err(error) => vec![(master, error)],
                }
            }
            Err(failed) => failed,
        };
        for (master, error) in failed {
            untried.retain(|other| *other != master);
            failures.push(format!("cannot use the master {master}: {error}"));
        }
    }
    Err(UplinkError::Unreachable(failures.join("\n")))
}

async fn stay_connected(
    mut session: Session,
    masters: Vec<MasterAddress>,
    credentials: Arc<Credentials>,
    uplink: Uplink,
) {
    loop {
        session.connection.closed().await;
        uplink.set(None);
        let mut backoff = Backoff::default();
        session = loop {
            match first_to_admit(&masters, &credentials).await {
                Ok(session) => break session,
                Err(error) => backoff.pause(&error).await,
            }
        };
        uplink.set(Some(session.link()));
    }
}
