//! The local socket: checks who is asking, and hands their request to the service layer.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::frame::{FrameError, MAX_FRAME_BYTES, MAX_LOCAL_FRAME_BYTES};
use brine_transport::{LocalSocket, read_frame, write_frame};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};

use super::Master;
use super::service::Caller;
use super::submit::Submitted;
use super::watch::Watch;
use crate::control::{JobRef, Refusal, Request, Response, Submission, WatchOptions};
use crate::scope::Scope;
use crate::store::StoreError;

const REQUEST_PATIENCE: Duration = Duration::from_secs(30);

pub(super) enum Halt {
    Refused(Refusal),
    /// The command line has gone, and there is nobody to tell.
    Gone,
}

pub(super) type Outcome<T = ()> = Result<T, Halt>;

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Refused(error.into())
    }
}

pub(super) struct Operator(UnixStream);

impl Operator {
    pub(super) async fn send(&mut self, response: &Response) -> Outcome {
        write_frame(&mut self.0, response, MAX_LOCAL_FRAME_BYTES).await.map_err(|error| match error {
            FrameError::TooLarge { .. } => Refusal::unable(error).into(),
            _ => Halt::Gone,
        })
    }

    pub(super) async fn stopped_waiting(&mut self) {
        let _ = self.0.read_u8().await;
    }
}

pub(super) async fn accept(master: Arc<Master>, listener: UnixListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let master = master.clone();
                tokio::spawn(async move {
                    let mut operator = Operator(stream);
                    if let Err(Halt::Refused(refusal)) = serve(&master, &mut operator).await {
                        let _ = operator.send(&Response::Refused(refusal)).await;
                    }
                });
            }
            Err(error) => {
                tracing::error!("cannot accept an operator's connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve(master: &Arc<Master>, operator: &mut Operator) -> Outcome {
    let uid = LocalSocket::trusted_peer(&operator.0)
        .ok_or_else(|| Refusal::unable("only root and the master's own user may give it orders"))?;
    let request = tokio::time::timeout(REQUEST_PATIENCE, read_frame(&mut operator.0, MAX_FRAME_BYTES)).await;
    let request = request.map_err(|_| Halt::Gone)?.map_err(|error| {
        Refusal::unable(format!("the master cannot read the request: {error}\nhint: restart it if it was upgraded"))
    })?;
    let caller = &Caller { name: user_name(uid), scope: Scope::EVERYTHING };
    let response = match request {
        Request::Submit { job, watch } => return run(master, operator, job, caller, watch).await,
        Request::Watch { job, options } => return watch(master, operator, caller, job, options).await,
        Request::Events { after, job } => return send_events(master, operator, caller, after, job).await,
        Request::Kill { job, minions } => {
            let (jid, minions) = master.kill(caller, job, minions).await?;
            Response::Killed { jid, minions }
        }
        Request::Jobs(filter) => Response::Jobs(master.jobs(caller, filter).await?),
        Request::Profile { job, options, views } => {
            Response::Documents(master.profile(caller, job, options, views).await?)
        }
        Request::Compare { jobs, top, as_data } => {
            Response::Documents(vec![master.compare(caller, jobs, top, as_data).await?])
        }
        Request::History { state, minion, runs } => {
            Response::History(master.history(caller, state, minion, runs).await?)
        }
        Request::Minions => Response::Minions(master.minions(caller, None).await?),
        Request::Grains(target) => Response::Grains(master.all_grains(caller, &target).await?),
        Request::Keys => Response::Keys(master.list_keys(caller)?),
        Request::SetKeys { keys, state } => master.set_keys(caller, &keys, state).await.map(|()| Response::Done)?,
        Request::CreateToken { name, scope, lifetime } => {
            let (secret, warnings) = master.create_token(caller, name, scope, lifetime).await?;
            Response::NewToken { secret, warnings }
        }
        Request::Tokens => Response::Tokens(master.tokens(caller).await?),
        Request::RevokeToken(name) => master.revoke_token(caller, name).await.map(|()| Response::Done)?,
    };
    operator.send(&response).await
}

/// From the local password file only, since a directory service could hang.
fn user_name(uid: u32) -> String {
    let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let entry = users.lines().find(|line| line.split(':').nth(2) == Some(&uid.to_string()));
    entry.and_then(|line| line.split(':').next()).map_or_else(|| uid.to_string(), str::to_owned)
}

async fn run(
    master: &Arc<Master>,
    operator: &mut Operator,
    job: Submission,
    caller: &Caller,
    watch: Option<WatchOptions>,
) -> Outcome {
    let follow = watch.is_some_and(|options| options.follow);
    let (Submitted { job, minions, warnings }, output) = master.submit(caller, job, follow, None).await?;
    operator.send(&Response::Submitted { jid: job.spec.jid.clone(), minions: minions.clone(), warnings }).await?;
    let Some(options) = watch else { return Ok(()) };
    Watch { spec: job.spec.clone(), minions, live: Some(job), output, options }.stream(master, operator).await
}

async fn watch(
    master: &Arc<Master>,
    operator: &mut Operator,
    caller: &Caller,
    job: JobRef,
    options: WatchOptions,
) -> Outcome {
    let (spec, minions) = master.find_job(caller, job).await?;
    let live = master.dispatch.job(&spec.jid);
    let output = live.as_ref().filter(|_| options.follow).map(|job| job.subscribe_to_output());
    Watch { spec, minions, live, output, options }.stream(master, operator).await
}

async fn send_events(
    master: &Arc<Master>,
    operator: &mut Operator,
    caller: &Caller,
    after: Option<u64>,
    job: Option<JobRef>,
) -> Outcome {
    // A pager may stop reading for as long as it likes.
    let mut subscription = master.subscribe(caller, after, job, u64::MAX).await?;
    let mut events = Vec::new();
    loop {
        operator.send(&Response::Events { events, position: subscription.position }).await?;
        events = subscription.next().await?;
    }
}
