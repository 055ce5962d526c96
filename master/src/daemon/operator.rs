//! The local socket: checks who is asking, and carries out their request.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::frame::{FrameError, MAX_FRAME_BYTES, MAX_LOCAL_FRAME_BYTES};
use brine_proto::job::JobSpec;
use brine_transport::{LocalSocket, read_frame, write_frame};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};

use super::submit::{Submitted, submit};
use super::watch::Watch;
use super::{Master, targeting};
use crate::control::{JobRef, Refusal, Request, Response, Submission, TargetExpression, WatchOptions};
use crate::store::{JobFilter, StoreError};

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
    let response = match request {
        Request::Submit { job, watch } => return run(master, operator, job, user_name(uid), watch).await,
        Request::Watch { job, options } => return watch(master, operator, job, options).await,
        Request::Kill { job, minions } => kill(master, job, minions, &user_name(uid)).await?,
        Request::Jobs(filter) => Response::Jobs(master.read(move |store| store.jobs(&filter)).await?),
        Request::Profile { job, options, views } => Response::Documents(master.profile(job, options, views).await?),
        Request::Compare { jobs, top, as_data } => Response::Documents(vec![master.compare(jobs, top, as_data).await?]),
        Request::History { state, minion, runs } => Response::History(master.history(state, minion, runs).await?),
        Request::Minions => Response::Minions(master.dispatch.describe_minions(master.keys.accepted())),
        Request::Grains(target) => {
            let mut all = Vec::new();
            for minion in targeting::resolve(master, &target).await?.0 {
                let grains = master.stored_grains(&minion).await?;
                all.push((minion, grains));
            }
            Response::Grains(all)
        }
        Request::Keys => Response::Keys(master.keys.list()),
        Request::SetKeys { keys, state } => {
            master.keys.set(&keys, state, &user_name(uid)).await?;
            Response::Done
        }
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
    user: String,
    watch: Option<WatchOptions>,
) -> Outcome {
    let follow = watch.is_some_and(|options| options.follow);
    let Submitted { job, minions, warnings } = submit(master, job, user, follow).await?;
    let output = follow.then(|| job.subscribe_to_output());
    master.dispatch.open(&job);
    operator.send(&Response::Submitted { jid: job.spec.jid.clone(), minions: minions.clone(), warnings }).await?;
    let Some(options) = watch else { return Ok(()) };
    Watch { spec: job.spec.clone(), minions, live: Some(job), output, options }.stream(master, operator).await
}

async fn watch(master: &Master, operator: &mut Operator, job: JobRef, options: WatchOptions) -> Outcome {
    let spec = master.find_job(job).await?;
    let live = master.dispatch.job(&spec.jid);
    let output = live.as_ref().filter(|_| options.follow).map(|job| job.subscribe_to_output());
    let jid = spec.jid.clone();
    let minions = master.read(move |store| store.targets(&jid)).await?;
    Watch { spec, minions, live, output, options }.stream(master, operator).await
}

async fn kill(
    master: &Arc<Master>,
    job: JobRef,
    only: Option<TargetExpression>,
    user: &str,
) -> Result<Response, Refusal> {
    let jid = master.find_job(job).await?.jid;
    let mut chosen = master
        .read({
            let jid = jid.clone();
            move |store| store.targets(&jid)
        })
        .await?;
    if let Some(target) = only {
        (chosen, _) = targeting::filter(master, &target, chosen).await?;
        if chosen.is_empty() {
            return Err(Refusal::usage(format!("no minion of job {jid} matches `{}`", target.text)));
        }
    }
    let Some(job) = master.dispatch.job(&jid) else { return Ok(Response::Killed { jid, minions: Vec::new() }) };
    chosen.retain(|minion| job.state.lock().targets.contains_key(minion));
    tracing::info!("{user} killed job {jid} on {} minions", chosen.len());
    master.dispatch.kill(&job, &chosen).await.map_err(|error| {
        Refusal::unable(format!("connected minions were told to stop, but those that are away may not be: {error}"))
    })?;
    Ok(Response::Killed { jid, minions: chosen })
}

impl Master {
    pub(super) async fn find_job(&self, job: JobRef) -> Result<JobSpec, Refusal> {
        let missing = match &job {
            JobRef::Id(jid) => format!("there is no job {jid}\nhint: `master jobs list` shows those that are kept"),
            JobRef::Last => "there are no jobs yet".to_owned(),
        };
        let found = self.read(move |store| match job {
            JobRef::Id(jid) => store.job(&jid),
            JobRef::Last => Ok(store.jobs(&JobFilter { limit: 1, ..JobFilter::default() })?.pop().map(|job| job.spec)),
        });
        found.await?.ok_or_else(|| Refusal::usage(missing))
    }
}
