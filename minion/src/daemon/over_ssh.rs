//! `minion ssh-session`: a daemon for one job, whose session runs over the standard streams of an SSH login.
//!
//! The job's worker and its journal outlive it. So after a dropped connection, the next such process goes on from there.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use brine_config::MinionConfig;
use brine_console::Failure;
use brine_pki::Identity;
use brine_proto::JobId;
use brine_proto::frame::{self, MAX_FRAME_BYTES};
use brine_proto::text::one_line;
use brine_proto::wire::{Order, SSH_MARK, SshSetup, Transport};
use brine_transport::{DataDir, quic, tunnel};
use tokio::net::UnixListener;
use tokio::net::unix::pipe;

use super::configured::Configured;
use super::data_dir::accept;
use super::grains::Grains;
use super::state::{Daemon, Home};
use super::{drift, jobs, upkeep};
use crate::journal::JournalReader;
use crate::relay::{self, Relay};
use crate::settings::Settings;
use crate::uplink::{Purpose, Session, UplinkError};

/// The process of a connection that has died leaves once that has timed out.
const CLAIM_TIMEOUT: Duration = quic::IDLE_TIMEOUT.saturating_mul(2);
const CLOSING_TIME: Duration = Duration::from_millis(5);

fn say(message: &str) -> io::Result<()> {
    let mut output = io::stdout().lock();
    writeln!(output, "\n{SSH_MARK}{message}").and_then(|()| output.flush())
}

/// Takes the session's two streams, so that no child process can disturb them or hold them open.
fn take_streams() -> io::Result<(pipe::Receiver, pipe::Sender)> {
    let own = |stream: std::os::fd::BorrowedFd<'_>| -> io::Result<OwnedFd> {
        rustix::io::ioctl_fionbio(stream, true)?;
        stream.try_clone_to_owned()
    };
    let (input, output) = (own(io::stdin().as_fd())?, own(io::stdout().as_fd())?);
    let nothing = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;
    rustix::stdio::dup2_stderr(&nothing)?;
    // Some SSH servers give sockets instead of pipes, which are read and written in the same way.
    Ok((pipe::Receiver::from_owned_fd_unchecked(input)?, pipe::Sender::from_owned_fd_unchecked(output)?))
}

async fn claim(folder: &Path) -> io::Result<DataDir> {
    let began = Instant::now();
    DataDir::create(folder)?;
    loop {
        match DataDir::claim(folder, "session") {
            Err(_) if began.elapsed() < CLAIM_TIMEOUT => tokio::time::sleep(Duration::from_millis(100)).await,
            claimed => return claimed,
        }
    }
}

/// It holds the socket at which the job's worker looks for its daemon.
fn session_folder(data_dir: &Path, jid: &JobId) -> PathBuf {
    data_dir.join("sessions").join(jid.as_str())
}

async fn relay_for(workers: UnixListener, relay: Relay) {
    accept(workers, move |stream| drop(tokio::spawn(relay.clone().carry(stream)))).await;
}

/// Serves the worker of a job whose own session has gone. It may hold up this session's job.
async fn take_over(folder: PathBuf, relay: Relay) -> io::Result<()> {
    let claimed = claim(&folder).await?;
    relay_for(relay::socket(&folder).listen(&claimed)?, relay).await;
    Ok(())
}

/// `folder` is private, and holds this program and a data folder for each id.
pub(crate) fn serve(folder: &Path) -> Result<(), Failure> {
    // Unbuffered, since the session's bytes follow.
    let mut input = std::fs::File::from(io::stdin().as_fd().try_clone_to_owned().map_err(Failure::usage)?);
    say("ready").map_err(Failure::usage)?;
    let setup: SshSetup = frame::read(&mut input, MAX_FRAME_BYTES).map_err(Failure::usage)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::usage)?;
    let result = runtime.block_on(run(folder, setup));
    runtime.shutdown_background();
    result.inspect_err(|failure| drop(say(&format!("failed {}", one_line(&failure.message, 500)))))
}

async fn run(folder: &Path, SshSetup { jid, id, settings, join_token }: SshSetup) -> Result<(), Failure> {
    let data_dir = std::path::absolute(folder.join("data").join(id.as_str())).map_err(Failure::usage)?;
    let config = MinionConfig::over_ssh(settings, &id, &data_dir)?;
    let own_folder = session_folder(&data_dir, &jid);
    DataDir::create(&data_dir).map_err(Failure::usage)?;
    let claimed = claim(&own_folder).await.map_err(Failure::usage)?;
    let workers = relay::socket(&own_folder).listen(&claimed).map_err(Failure::usage)?;
    let configured = Configured { settings: Settings::new(&config, "salt-minion")?, config };
    say("session").map_err(Failure::usage)?;
    let endpoint =
        tunnel::open(take_streams().map_err(Failure::usage)?, tunnel::NO_ADDRESS, None).map_err(Failure::usage)?;

    // SSH has proved both sides, so the keys of the handshake prove nothing more.
    let key = Identity::generate();
    let connecting = quic::connect(&endpoint, (tunnel::NO_ADDRESS, Transport::Ssh), &key, None);
    let greeted = async {
        let connection = connecting.await.map_err(|error| UplinkError::Unreachable(error.to_string()))?;
        Session::greet(connection, id, Purpose::TakeJobs, None).await
    };
    let (session, grains) = tokio::join!(greeted, Grains::detect(configured.settings.clone()));
    let program = std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned();
    let environment = join_token.into_iter().flat_map(|token| {
        [
            ("BRINE_JOIN_TOKEN", token),
            ("BRINE_PROGRAM", program.clone()),
            ("BRINE_MINION_ID", configured.settings.id.to_string()),
        ]
    });
    let home = Home::SshSession { folder: own_folder.clone(), environment: environment.collect() };
    let (drift, _) = drift::Inbox::new().map_err(Failure::usage)?;
    let daemon = Arc::new(Daemon::new(Arc::new(configured), home, grains, drift, crate::uplink::Uplink::default()));
    let relay = Relay::new(daemon.uplink.clone());
    tokio::spawn(relay_for(workers, relay.clone()));

    if let Ok(mut session) = session
        && obey(&daemon, &mut session, &jid, &relay).await.is_ok()
    {
        drop(session);
        let _ = std::fs::remove_dir_all(own_folder);
        tokio::time::sleep(CLOSING_TIME).await;
        upkeep::tidy(&daemon, true);
        daemon.retention.save();
    }
    Ok(())
}

/// Returns once the master has the ending of the job `own`, and of any other that has ended or is being killed.
async fn obey(daemon: &Arc<Daemon>, session: &mut Session, own: &JobId, relay: &Relay) -> Result<(), UplinkError> {
    let stored = session.admission(|| Ok(())).await?;
    // A ping has no journal, so nothing would show that its answer has been stored.
    session.is_unfit.store(true, Ordering::Relaxed);
    session.get_ready(stored, daemon.grains.encoded()).await?;
    daemon.uplink.set(Some(session.link()));
    let (has_own, not_awaited) = (Cell::new(false), RefCell::new(Vec::new()));
    let orders = async {
        loop {
            let order = session.next_order().await?;
            match &order {
                Order::Collect { jid } | Order::Kill { jid } if jid != own => {
                    // It may be running from another folder, such as another user's.
                    if daemon.journals.find(jid).is_none() {
                        continue;
                    }
                    let folder = session_folder(&daemon.configured().config.data_dir, jid);
                    if matches!(order, Order::Collect { .. }) && is_running(daemon, jid) {
                        not_awaited.borrow_mut().push(jid.clone());
                        tokio::spawn(take_over(folder, relay.clone()));
                    } else {
                        let _ = std::fs::remove_dir_all(folder);
                    }
                }
                _ => has_own.set(true),
            }
            jobs::handle_order(daemon, order);
        }
    };
    let all_reported = async {
        let is_awaited = |jid: &JobId| !not_awaited.borrow().contains(jid) || !is_running(daemon, jid);
        while !has_own.get() || daemon.jobs.tracked.lock().keys().any(is_awaited) {
            daemon.worked.notified().await;
        }
        for jid in not_awaited.borrow().iter().filter(|jid| !is_running(daemon, jid)) {
            let _ = std::fs::remove_dir_all(session_folder(&daemon.configured().config.data_dir, jid));
        }
    };
    tokio::select! {
        biased;
        () = all_reported => Ok(()),
        ended = orders => ended,
    }
}

fn is_running(daemon: &Daemon, jid: &JobId) -> bool {
    JournalReader::open(&daemon.journals.path(jid)).is_ok_and(|journal| journal.worker_is_alive())
}
