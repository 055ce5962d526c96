//! The process that carries one job's sessions. It outlives the command that started it, as the job does, and it runs as
//! the operator, so that `ssh` has the operator's keys, agent and configuration.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use brine_host::process::own_program;
use brine_master_api::SshTarget;
use brine_master_api::local::{Envelope, Request, Response, SOCKET_NAME};
use brine_proto::frame::{self, FrameError, MAX_FRAME_BYTES, MAX_LOCAL_FRAME_BYTES};
use brine_proto::{JobId, MinionId};
use brine_transport::{LocalSocket, read_frame, write_frame};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::binaries::Binaries;
use crate::host::Host;
use crate::login::{Login, Programs, is_worth_repeating};

pub(crate) const PROCESS_NAME: &str = "brine-ssh";

/// A host or a master that has gone away is tried for this long.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(3600);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const LOGIN_TRIES: usize = 8;
/// A host whose job has ended gets this long to leave by itself.
const LEAVING_TIME: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub jid: JobId,
    /// The master's.
    pub data_dir: PathBuf,
    pub hosts: Vec<Host>,
    pub binaries: Binaries,
    /// How many `ssh` processes may run at once.
    pub max_connections: usize,
}

impl Plan {
    /// Starts the process, and does not wait for it.
    pub fn carry_out(&self) -> io::Result<()> {
        let mut command = own_program(PROCESS_NAME);
        let mut process =
            command.arg(self.jid.as_str()).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let plan = frame::encode(self, MAX_LOCAL_FRAME_BYTES).map_err(io::Error::other)?;
        process.stdin.take().map_or(Ok(()), |mut input| input.write_all(&plan))
    }
}

pub(crate) fn work() -> Result<(), FrameError> {
    // Without a terminal nothing can prompt, and no Ctrl-C ends the job's connections.
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"brine-ssh");
    brine_transport::raise_file_limit();
    let Plan { jid, data_dir, hosts, binaries, max_connections } =
        frame::read(&mut io::stdin(), MAX_LOCAL_FRAME_BYTES)?;
    let carrier = Carrier {
        jid,
        socket: LocalSocket { folder: data_dir, name: SOCKET_NAME },
        programs: Programs::new(binaries),
        slots: Semaphore::new(max_connections),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(Arc::new(carrier).attend(hosts));
    Ok(())
}

struct Carrier {
    jid: JobId,
    socket: LocalSocket,
    programs: Programs,
    slots: Semaphore,
}

impl Carrier {
    /// The connection and the first answer, or `None` once the master has refused or has stayed away.
    async fn ask(&self, request: &Request) -> Option<(UnixStream, Response)> {
        let attempt = async || {
            let stream = self.socket.connect()?;
            let mut stream = stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream))?;
            write_frame(&mut stream, &Envelope { request, sudo_user: None }, MAX_FRAME_BYTES).await?;
            read_frame(&mut stream, MAX_LOCAL_FRAME_BYTES).await.map(|response| (stream, response))
        };
        let began = Instant::now();
        while began.elapsed() < RECONNECT_TIMEOUT && self.socket.folder.exists() {
            match attempt().await {
                Ok((_, Response::Refused(refusal))) if !refusal.is_outage() => return None,
                Ok((_, Response::Refused(_))) | Err(_) => sleep(FIRST_PAUSE).await,
                Ok(answered) => return Some(answered),
            }
        }
        None
    }

    /// Reaches each host when its turn comes, until the job has ended everywhere.
    async fn attend(self: Arc<Self>, hosts: Vec<Host>) {
        let mut waiting: HashMap<MinionId, Host> = hosts.into_iter().map(|host| (host.id.clone(), host)).collect();
        let (mut under_way, mut tasks, own) = (HashMap::new(), JoinSet::new(), self.clone());
        tokio::spawn(async move { own.programs.prepare().await });
        'job: while let Some((mut stream, first)) = self.ask(&Request::AttendSsh(self.jid.clone())).await {
            let mut response = Ok(first);
            while let Ok(Response::SshTurns { begun, ended }) = response {
                for host in begun.iter().filter_map(|id| waiting.remove(id)) {
                    let (end, has_ended) = oneshot::channel::<()>();
                    under_way.insert(host.id.clone(), end);
                    tasks.spawn(self.clone().serve(host, has_ended));
                }
                ended.iter().for_each(|id| drop(under_way.remove(id)));
                let has_given_up = async {
                    while tasks.join_next().await.is_some() {}
                    if !waiting.is_empty() {
                        std::future::pending::<()>().await;
                    }
                };
                tokio::select! {
                    next = read_frame(&mut stream, MAX_LOCAL_FRAME_BYTES) => response = next,
                    () = has_given_up => break 'job,
                }
            }
            if response.is_ok() {
                break;
            }
        }
        drop(under_way);
        tasks.join_all().await;
    }

    async fn serve(self: Arc<Self>, host: Host, mut has_ended: oneshot::Receiver<()>) {
        let target = SshTarget { jid: self.jid.clone(), minion: host.id.clone(), address: host.address.clone() };
        let (mut pause, mut tries, mut last_session) = (FIRST_PAUSE, 1, None::<Instant>);
        loop {
            let login = async { (self.slots.acquire().await, Login::open(&host, &self.jid, &self.programs).await) };
            let (slot, opened) = tokio::select! {
                opened = login => opened,
                _ = &mut has_ended => return,
            };
            match (opened, last_session) {
                (Ok(login), _) => {
                    let (began, mut session) = (Instant::now(), std::pin::pin!(self.carry(login, &target)));
                    tokio::select! {
                        () = &mut session => {}
                        _ = &mut has_ended => return drop(tokio::time::timeout(LEAVING_TIME, session).await),
                    }
                    // Sessions that end at once are no sign of a host that will come right.
                    if last_session.is_none() || began.elapsed() > LONGEST_PAUSE {
                        (pause, last_session) = (FIRST_PAUSE, Some(Instant::now()));
                    }
                }
                (Err(failure), None) if is_worth_repeating(&failure) && tries < LOGIN_TRIES => tries += 1,
                (Err(failure), None) => return drop(self.ask(&Request::SshFailed(target, failure)).await),
                // The job may be running there, so no failure can end it now.
                (Err(_), Some(_)) => {}
            }
            drop(slot);
            if last_session.is_some_and(|ended| ended.elapsed() > RECONNECT_TIMEOUT) {
                return;
            }
            tokio::select! {
                () = sleep(pause.mul_f64(0.5 + 0.5 * fastrand::f64())) => {}
                _ = &mut has_ended => return,
            }
            pause = (2 * pause).min(if last_session.is_some() { LONGEST_PAUSE } else { 8 * FIRST_PAUSE });
        }
    }

    /// Copies the session's bytes both ways, until either side ends.
    async fn carry(&self, mut login: Login, target: &SshTarget) {
        let Some((mut master, _)) = self.ask(&Request::SshSession(target.clone())).await else { return };
        let (mut from_master, mut to_master) = master.split();
        tokio::select! {
            _ = tokio::io::copy(&mut from_master, &mut login.input) => {}
            _ = tokio::io::copy_buf(&mut login.output, &mut to_master) => {}
        }
    }
}
