//! The local socket. It finds out who is asking, and hands their request to the core's service.

use std::sync::Arc;
use std::time::Duration;

use brine_core::config::LiveConfig;
use brine_core::database::Database;
use brine_core::jobs::{SubmitOptions, Watcher};
use brine_core::{Core, Service};
use brine_gateway::SshGateway;
use brine_master_api::local::{Envelope, Request, Response};
use brine_master_api::{Caller, JobRef, Refusal, Scope, SshTarget};
use brine_proto::frame::{FrameError, MAX_FRAME_BYTES, MAX_LOCAL_FRAME_BYTES};
use brine_transport::{read_frame, write_frame};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::on_demand::Clients;
use super::{files, profiles, publishers};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The users in the access list may have this many commands open, so that they cannot use up the master's files.
const GUEST_COMMANDS: usize = 256;

struct Socket {
    service: Arc<Service>,
    config: LiveConfig,
    database: Database,
    guest_slots: Semaphore,
    over_ssh: SshGateway,
    /// `Some` in a master that runs on demand.
    clients: Option<Clients>,
}

enum Failed {
    Refused(Refusal),
    /// The command line has gone, and there is nobody to tell.
    Gone,
}

impl From<Refusal> for Failed {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

struct Client(UnixStream);

impl Watcher for Client {
    type Error = Failed;

    async fn send(&mut self, response: &Response) -> Result<(), Failed> {
        write_frame(&mut self.0, response, MAX_LOCAL_FRAME_BYTES).await.map_err(|error| match error {
            FrameError::TooLarge { .. } => Refusal::unable(error).into(),
            _ => Failed::Gone,
        })
    }

    async fn stopped_waiting(&mut self) {
        let _ = self.0.read_u8().await;
    }
}

pub(super) fn start(
    core: &Core,
    listener: UnixListener,
    over_ssh: SshGateway,
    clients: Option<Clients>,
) -> JoinHandle<()> {
    let (service, config, database) = (core.service.clone(), core.config.clone(), core.database.clone());
    let guest_slots = Semaphore::new(GUEST_COMMANDS);
    tokio::spawn(accept(Arc::new(Socket { service, config, database, guest_slots, over_ssh, clients }), listener))
}

async fn accept(socket: Arc<Socket>, listener: UnixListener) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let (socket, mut client) = (socket.clone(), Client(stream));
                let counted = socket.clients.as_ref().map(Clients::add);
                tokio::spawn(async move {
                    match socket.serve(&mut client).await {
                        Ok(Some(target)) => socket.over_ssh.serve(client.0, target).await,
                        Err(Failed::Refused(refusal)) => drop(client.send(&Response::Refused(refusal)).await),
                        Ok(None) | Err(Failed::Gone) => {}
                    }
                    drop(counted);
                });
            }
            Err(error) => {
                tracing::error!("cannot accept an operator's connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

impl Socket {
    /// Returns a host, if the connection is to carry its session from now on.
    async fn serve(&self, client: &mut Client) -> Result<Option<SshTarget>, Failed> {
        let uid = client.0.peer_cred().map_err(|_| Failed::Gone)?.uid();
        let mut _guest = None;
        if !publishers::is_owner(uid) {
            _guest =
                Some(self.guest_slots.try_acquire().map_err(|_| Refusal::unable("too many users' commands are open"))?);
        }
        let mut caller = publishers::caller(&self.config.get(), uid).await?;
        let request = tokio::time::timeout(REQUEST_TIMEOUT, read_frame(&mut client.0, MAX_FRAME_BYTES)).await;
        let Envelope { request, sudo_user } = request.map_err(|_| Failed::Gone)?.map_err(|error| {
            Refusal::unable(format!("the master cannot read the request: {error}"))
                .hint("restart it if it was upgraded")
        })?;
        self.clients.iter().for_each(Clients::note_request);
        publishers::acting_for(&mut caller, sudo_user);
        // A request that needs the database reports an outage by itself.
        let _ = self.database.catch_up().await;
        let session = if let Request::SshSession(target) = &request { Some(target.clone()) } else { None };
        self.answer(client, uid, &caller, request).await.map(|()| session)
    }

    async fn answer(&self, client: &mut Client, uid: u32, caller: &Caller, request: Request) -> Result<(), Failed> {
        let Service { submitter, jobs, profiles, schedules, inventory, grains, keys, tokens, .. } = &*self.service;
        let done = |()| Response::Done;
        let response = match request {
            Request::Start { start, proposed_id, watch } => {
                let follow = watch.is_some_and(|options| options.follow);
                let options = SubmitOptions { follow, proposed_id: Some(proposed_id), ..SubmitOptions::default() };
                let mut submitted = submitter.start(caller, *start, options).await?;
                let (jid, warnings) = (submitted.job.spec.jid.clone(), std::mem::take(&mut submitted.warnings));
                client.send(&Response::Submitted { jid, minions: submitted.minions.clone(), warnings }).await?;
                let Some(options) = watch else { return Ok(()) };
                return jobs.watch_submitted(submitted, options).stream(client).await;
            }
            Request::Watch { job, options, minions } => {
                return jobs.watch(caller, job, minions, options).await?.stream(client).await;
            }
            Request::Events { after, job } => return self.send_events(client, uid, caller, after, job).await,
            Request::Kill { job, minions } => {
                let (jid, minions) = jobs.kill(caller, job, minions).await?;
                Response::Killed { jid, minions }
            }
            Request::Stop(job) => {
                let (jid, minions) = jobs.stop(caller, job).await?;
                Response::Killed { jid, minions }
            }
            Request::Jobs(filter) => Response::Jobs(jobs.list(caller, filter).await?),
            Request::Profile { job, options, formats } => {
                Response::Documents(profiles::profile(&self.service, caller, job, options, formats).await?)
            }
            Request::Compare { jobs, top, as_data } => {
                Response::Documents(vec![profiles::compare(&self.service, caller, jobs, top, as_data).await?])
            }
            Request::History { state, minion, runs } => {
                Response::History(profiles.history(caller, state, minion, runs).await?)
            }
            Request::Runner { function, arguments } => {
                Response::Returned(self.service.runners.run(caller, &function, arguments).await?)
            }
            Request::Minions => Response::Minions(inventory.minions(caller, None).await?),
            Request::MatchingMinions(target) => Response::Minions(inventory.minions(caller, Some(target)).await?),
            Request::Changes(filter) => Response::Changes(self.service.history.changes(caller, filter).await?),
            Request::Masters => Response::Masters(inventory.masters(caller).await?),
            Request::Schedules => Response::Schedules(schedules.list(caller).await?),
            Request::Grains(target) => Response::Grains(inventory.all_grains(caller, &target).await?),
            Request::GrainChanges(glob) => Response::GrainChanges(grains.changes(caller, &glob).await?),
            Request::ApproveGrains(shown) => grains.approve(caller, shown).await.map(done)?,
            Request::Keys => Response::Keys(keys.list(caller)?),
            Request::SetKeys { keys: shown, state } => keys.set(caller, &shown, state).await.map(done)?,
            Request::RotateMasterKey => Response::Fingerprint(keys.rotate_master_key(caller).await?.to_string()),
            Request::RotateKeys(glob) => Response::Rotating(keys.rotate_minion_keys(caller, &glob).await?),
            Request::CreateJoinToken { ids, uses, lifetime, grains } => {
                let secret = tokens.create_join_token(caller, ids, uses, lifetime, grains).await?.to_string();
                Response::NewToken { secret, warnings: Vec::new() }
            }
            Request::JoinTokens => Response::JoinTokens(tokens.join_tokens(caller).await?),
            Request::RevokeJoinToken(id) => tokens.revoke_join_token(caller, &id).await.map(done)?,
            Request::CreateToken { name, scope, lifetime } => {
                let (secret, warnings) = tokens.create(caller, name, scope, lifetime).await?;
                Response::NewToken { secret, warnings }
            }
            Request::Tokens => Response::Tokens(tokens.list(caller).await?),
            Request::RevokeToken(name) => tokens.revoke(caller, name).await.map(done)?,
            Request::Hold(folder) => {
                if let Some(clients) = &self.clients {
                    clients.refresh_for(&folder).await?;
                }
                client.send(&Response::Held { is_on_demand: self.clients.is_some() }).await?;
                client.stopped_waiting().await;
                return Ok(());
            }
            Request::Yield => {
                let clients = self.clients.as_ref().ok_or_else(|| Refusal::unable("this master stays"))?;
                return client.send(&Response::Done).await.map(|()| clients.make_yield());
            }
            Request::AttendSsh(jid) => return jobs.attend(caller, &jid, client).await,
            Request::AwaitAttendance(jid) => {
                jobs.await_attendance(&jid).await;
                Response::Done
            }
            Request::SshSession(target) => jobs.admit_over_ssh(caller, &target).map(done)?,
            Request::SshFailed(target, failure) => jobs.fail_over_ssh(caller, target, failure).await.map(done)?,
            Request::ForgetSshHosts(glob) => Response::Forgotten(jobs.forget_ssh_hosts(caller, &glob).await?),
            Request::StoreFiles(listed) => {
                files::receive(&self.service, caller, &self.config.get().data_dir, listed, &mut client.0).await?
            }
            Request::Audit(filter) => Response::Audit(tokens.audit(caller, filter).await?),
        };
        client.send(&response).await
    }

    async fn send_events(
        &self,
        client: &mut Client,
        uid: u32,
        caller: &Caller,
        after: Option<u64>,
        job: Option<JobRef>,
    ) -> Result<(), Failed> {
        // A pager may stop reading for as long as it likes, so there is no limit on falling behind.
        let mut subscription = self.service.events.subscribe(caller, after, job, u64::MAX).await?;
        let mut events = Vec::new();
        loop {
            client.send(&Response::Events { events, position: subscription.position() }).await?;
            events = subscription.next().await?;
            if caller.scope != Scope::EVERYTHING
                && publishers::caller(&self.config.get(), uid).await?.scope != caller.scope
            {
                return Err(Refusal::unable("your entry in `publisher_acl` has changed; run the command again").into());
            }
        }
    }
}
