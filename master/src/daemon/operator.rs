//! The local socket: checks who is asking, and hands their request to the service layer.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::JobId;
use brine_proto::frame::{FrameError, MAX_FRAME_BYTES, MAX_LOCAL_FRAME_BYTES};
use brine_transport::{read_frame, write_frame};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};

use super::service::Caller;
use super::submit::{Circumstances, Submitted};
use super::watch::Watch;
use super::{Master, publishers};
use crate::control::{Envelope, JobRef, Refusal, Request, Response, Start, WatchOptions};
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
    fn uid(&self) -> Outcome<u32> {
        Ok(self.0.peer_cred().map_err(|_| Halt::Gone)?.uid())
    }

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
    let uid = operator.uid()?;
    let mut _guest = None;
    if !publishers::is_owner(uid) {
        _guest =
            Some(master.guest_slots.try_acquire().map_err(|_| Refusal::unable("too many users' commands are open"))?);
    }
    let mut caller = master.local_caller(uid).await?;
    let request = tokio::time::timeout(REQUEST_PATIENCE, read_frame(&mut operator.0, MAX_FRAME_BYTES)).await;
    let Envelope { request, sudo_user } = request.map_err(|_| Halt::Gone)?.map_err(|error| {
        Refusal::unable(format!("the master cannot read the request: {error}\nhint: restart it if it was upgraded"))
    })?;
    publishers::acting_for(&mut caller, sudo_user);
    let caller = &caller;
    // What needs the database says so itself if that is away.
    let _ = master.catch_up().await;
    let response = match request {
        Request::Start { start, proposed_id, watch } => {
            return run(master, operator, *start, proposed_id, caller, watch).await;
        }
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
        Request::Masters => Response::Masters(master.masters(caller).await?),
        Request::Schedules => Response::Schedules(master.schedules(caller).await?),
        Request::Grains(target) => Response::Grains(master.all_grains(caller, &target).await?),
        Request::GrainChanges(glob) => Response::GrainChanges(master.grain_changes(caller, &glob).await?),
        Request::ApproveGrains(shown) => master.approve_grains(caller, shown).await.map(|()| Response::Done)?,
        Request::Keys => Response::Keys(master.list_keys(caller)?),
        Request::SetKeys { keys, state } => master.set_keys(caller, &keys, state).await.map(|()| Response::Done)?,
        Request::CreateToken { name, scope, lifetime } => {
            let (secret, warnings) = master.create_token(caller, name, scope, lifetime).await?;
            Response::NewToken { secret, warnings }
        }
        Request::Invite { ids, uses, lifetime, grains } => {
            let secret = master.invite(caller, ids, uses, lifetime, grains).await?.to_string();
            Response::NewToken { secret, warnings: Vec::new() }
        }
        Request::Invitations => Response::Invitations(master.invitations(caller).await?),
        Request::RevokeInvitation(id) => master.revoke_invitation(caller, &id).await.map(|()| Response::Done)?,
        Request::RotateOwnKey => Response::Fingerprint(master.rotate_own_key(caller).await?.to_string()),
        Request::RotateKeys(glob) => Response::Rotating(master.rotate_minion_keys(caller, &glob).await?),
        Request::Audit(filter) => Response::Audit(master.audit(caller, filter).await?),
        Request::Tokens => Response::Tokens(master.tokens(caller).await?),
        Request::RevokeToken(name) => master.revoke_token(caller, name).await.map(|()| Response::Done)?,
    };
    operator.send(&response).await
}

async fn run(
    master: &Arc<Master>,
    operator: &mut Operator,
    start: Start,
    proposed_id: JobId,
    caller: &Caller,
    watch: Option<WatchOptions>,
) -> Outcome {
    let follow = watch.is_some_and(|options| options.follow);
    let pending = master.pending_jobs.add(&proposed_id, caller);
    let circumstances =
        Circumstances { follow, proposed_id: pending.is_some().then_some(proposed_id), ..Circumstances::default() };
    let Submitted { job, minions, warnings, output } = master.start(caller, start, circumstances).await?;
    drop(pending);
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
        if caller.scope != Scope::EVERYTHING && master.local_caller(operator.uid()?).await?.scope != caller.scope {
            return Err(Refusal::unable("your entry in `publisher_acl` has changed; run the command again").into());
        }
    }
}
