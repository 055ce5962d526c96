//! Logs in to one host, and gets as far as a minion that waits for its session.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use brine_host::program::quote;
use brine_master_api::SshFailure;
use brine_proto::JobId;
use brine_proto::duration::describe;
use brine_proto::frame::{self, MAX_FRAME_BYTES};
use brine_proto::text::one_line;
use brine_proto::wire::{SSH_MARK, SshSetup};
use brine_transport::blocking;
use brine_transport::quic::IDLE_TIMEOUT;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::binaries::Binaries;
use crate::host::Host;

/// A login script may print, but not without end.
const MAX_CHATTER_BYTES: u64 = 1 << 20;
const PIECE_BYTES: usize = 32 << 10;
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// What `ssh` says, whether that means that nothing has answered, and what to do about it.
const CAUSES: [(&str, bool, &str); 10] = [
    (
        "REMOTE HOST IDENTIFICATION HAS CHANGED",
        false,
        "its host key has changed; if that is intended, remove the old one with `ssh-keygen -R`",
    ),
    ("REVOKED HOST KEY", false, "its host key is revoked"),
    ("Host key verification failed", false, "its host key is not known; add it to known_hosts, or pass --accept-new"),
    ("Permission denied (", false, "it refused the login"),
    ("Too many authentication failures", false, "it refused the login"),
    ("Could not resolve hostname", true, "its name does not resolve"),
    ("ssh: connect to host", true, "it cannot be reached"),
    ("timed out", true, "it does not answer"),
    ("open failed", true, "the jump host cannot reach it"),
    ("_exchange_identification", true, DROPPED),
];
/// An sshd does this when too many logins are under way, as they are at a jump host.
const DROPPED: &str = "it closed the connection before the login";

struct Program {
    content: Vec<u8>,
    hash: String,
}

type ReadOnce = OnceCell<Result<Arc<Program>, String>>;

/// The minion's programs. Each is read when the first host needs it.
pub(crate) struct Programs(BTreeMap<String, (PathBuf, ReadOnce)>);

impl Programs {
    pub(crate) fn new(Binaries(files): Binaries) -> Self {
        Self(files.into_iter().map(|(architecture, path)| (architecture, (path, OnceCell::new()))).collect())
    }

    /// `system` is what `uname -sm` says.
    async fn fitting(&self, system: &str) -> Result<Arc<Program>, String> {
        let machine =
            system.strip_prefix("Linux ").ok_or_else(|| format!("it runs {system}, and Brine runs on Linux"))?;
        let (path, program) = self.0.get(machine).ok_or_else(|| {
            format!("its architecture is {machine}, for which the master has no minion; add one to `minion_binaries`")
        })?;
        let path = path.clone();
        let read = move || {
            let content = std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            Ok(Arc::new(Program { hash: hex::encode(digest(&SHA256, &content)), content }))
        };
        program.get_or_init(|| blocking(read)).await.clone()
    }

    /// Reads the likeliest one while the first logins are under way.
    pub(crate) async fn prepare(&self) {
        let _ = self.fitting(&format!("Linux {}", std::env::consts::ARCH)).await;
    }
}

/// A running `ssh`. Dropping it ends the process.
pub(crate) struct Login {
    process: Child,
    pub(crate) input: ChildStdin,
    pub(crate) output: BufReader<ChildStdout>,
    /// The end of what `ssh` itself has said.
    complaints: JoinHandle<String>,
    /// The last lines from the host that were not meant for this process.
    chatter: Vec<String>,
    silence_limit: Duration,
    uses_kept_program: bool,
}

enum Stop {
    Ended,
    Silent,
    Unfit(String),
}

fn refused(reason: String) -> SshFailure {
    SshFailure { is_unreachable: false, reason }
}

pub(crate) fn is_worth_repeating(failure: &SshFailure) -> bool {
    failure.reason.starts_with(DROPPED)
}

/// The commands for the host's `sh`. They are one compound command, so that it has read them all before it runs any.
fn script(host: &Host) -> String {
    let mut lines = vec![format!("folder={}", quote(host.folder.as_deref().unwrap_or_default()))];
    lines.extend(host.umask.as_ref().map(|umask| format!("umask {}", quote(umask))));
    lines.extend(host.path.as_ref().map(|path| format!("export PATH={}", quote(path).replace("$PATH", "'\"$PATH\"'"))));
    let commands = include_str!("start.sh").lines().map(str::trim).filter(|line| !line.starts_with('#'));
    lines.extend(commands.map(str::to_owned));
    let sudo = match (&host.sudo_user, &host.sudo_password) {
        (None, _) => String::new(),
        (Some(user), None) => format!("sudo -n -H -u {} --", quote(user)),
        (Some(user), Some(_)) => format!("sudo -S -p '\n{SSH_MARK}password\n' -H -u {} --", quote(user)),
    };
    format!("{{ exec {sudo} /bin/sh -c {} 2>&1; }}\n", quote(&lines.join("\n")))
}

async fn last_words(mut stream: impl AsyncRead + Unpin) -> String {
    let (mut kept, mut piece) = (Vec::new(), [0; 1024]);
    while let Ok(length @ 1..) = stream.read(&mut piece).await {
        kept.extend_from_slice(&piece[..length]);
        kept.drain(..kept.len().saturating_sub(PIECE_BYTES));
    }
    String::from_utf8_lossy(&kept).into_owned()
}

impl Login {
    pub(crate) async fn open(host: &Host, jid: &JobId, programs: &Programs) -> Result<Self, SshFailure> {
        if let Some(problem) = &host.problem {
            return Err(refused(problem.clone()));
        }
        // Hashing the kept program would take longer than most jobs, so that is done once it has failed to start.
        let mut check = "size";
        loop {
            let mut login = Self::spawn(host).map_err(|error| refused(format!("cannot run ssh: {error}")))?;
            match login.start_minion(host, jid, programs, check).await {
                Ok(()) => return Ok(login),
                Err(Stop::Ended) if login.uses_kept_program && check == "size" => check = "hash",
                Err(stop) => return Err(login.explain(stop).await),
            }
        }
    }

    fn spawn(host: &Host) -> std::io::Result<Self> {
        let mut ssh = std::process::Command::new("ssh");
        // Of two options the first counts.
        crate::askpass::set_up(&mut ssh, host);
        ssh.args(["-T", "-o", "RemoteCommand=none"]).args(&host.options);
        // This process ends with its job, so no other may depend on it, and all hosts would want the same local port.
        ssh.args(["-o", "ControlMaster=no", "-o", "ExitOnForwardFailure=no", "--", &host.address, "/bin/sh"]);
        let mut ssh = Command::from(ssh);
        let mut process =
            ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (Some(input), Some(output), Some(errors)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            unreachable!("all three are piped")
        };
        let (output, complaints) = (BufReader::with_capacity(PIECE_BYTES, output), tokio::spawn(last_words(errors)));
        Ok(Self {
            process,
            input,
            output,
            complaints,
            chatter: Vec::new(),
            silence_limit: host.timeout,
            uses_kept_program: false,
        })
    }

    async fn send(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        for piece in bytes.chunks(PIECE_BYTES) {
            // After a failed write, the host's own last words say more.
            if timeout(self.silence_limit, self.input.write_all(piece)).await.map_err(|_| Stop::Silent)?.is_err() {
                break;
            }
        }
        Ok(())
    }

    /// The next line that is meant for this process.
    async fn hear(&mut self) -> Result<String, Stop> {
        let mut rest = (&mut self.output).take(MAX_CHATTER_BYTES);
        loop {
            let mut line = Vec::new();
            if !matches!(rest.read_until(b'\n', &mut line).await, Ok(1..)) {
                return Err(Stop::Ended);
            }
            let line = String::from_utf8_lossy(line.trim_ascii()).into_owned();
            match line.strip_prefix(SSH_MARK) {
                Some(message) => return Ok(message.to_owned()),
                None if line.is_empty() => {}
                None => {
                    self.chatter.drain(..self.chatter.len().saturating_sub(1));
                    self.chatter.push(line);
                }
            }
        }
    }

    async fn start_minion(&mut self, host: &Host, jid: &JobId, programs: &Programs, check: &str) -> Result<(), Stop> {
        self.send(script(host).as_bytes()).await?;
        let (mut password, mut program, mut limit) = (host.sudo_password.as_ref(), None, self.silence_limit);
        loop {
            let message = timeout(limit, self.hear()).await.map_err(|_| Stop::Silent)??;
            match (message.split_once(' ').unwrap_or((&message, "")), &program) {
                (("password", _), None) => {
                    let password =
                        password.take().ok_or_else(|| Stop::Unfit("sudo refused the password".to_owned()))?;
                    self.send(format!("{password}\n").as_bytes()).await?;
                }
                (("host", system), None) => {
                    let fitting = program.insert(programs.fitting(system).await.map_err(Stop::Unfit)?);
                    self.chatter.clear();
                    self.send(format!("{} {} {check}\n", fitting.hash, fitting.content.len()).as_bytes()).await?;
                    self.uses_kept_program = true;
                }
                (("send", _), Some(program)) => {
                    self.uses_kept_program = false;
                    self.send(&program.content).await?;
                    // Megabytes may still be on their way.
                    limit = 10 * self.silence_limit;
                }
                (("ready", _), Some(_)) => {
                    let (id, settings, join_token) = (host.id.clone(), host.settings.clone(), host.join_token.clone());
                    let setup =
                        frame::encode(&SshSetup { jid: jid.clone(), id, settings, join_token }, MAX_FRAME_BYTES);
                    self.send(&setup.map_err(|error| Stop::Unfit(error.to_string()))?).await?;
                    // The process of an earlier connection may first have to time out.
                    limit = self.silence_limit + 2 * IDLE_TIMEOUT;
                }
                (("session", _), Some(_)) => return Ok(()),
                (("failed", cause), _) => {
                    return Err(Stop::Unfit(
                        self.chatter.last().map_or(cause.to_owned(), |said| format!("{cause} ({said})")),
                    ));
                }
                _ => return Err(Stop::Unfit(format!("it answered `{}`", one_line(&message, 100)))),
            }
        }
    }

    async fn explain(mut self, stop: Stop) -> SshFailure {
        match stop {
            Stop::Unfit(reason) => return refused(reason),
            Stop::Silent => {
                let reason = format!("it has not answered for {}", describe(self.silence_limit));
                return SshFailure { is_unreachable: true, reason };
            }
            Stop::Ended => drop(timeout(EXIT_TIMEOUT, self.process.wait()).await),
        }
        let complaints = timeout(EXIT_TIMEOUT, self.complaints).await.ok().and_then(Result::ok).unwrap_or_default();
        for (words, is_unreachable, meaning) in CAUSES {
            if let Some(line) = complaints.lines().find(|line| line.contains(words)) {
                let said = line.trim_matches(['@', ' ', '\r']);
                return SshFailure { is_unreachable, reason: format!("{meaning} ({said})") };
            }
        }
        let last_complaint = complaints.lines().rfind(|line| !line.trim().is_empty()).map(str::to_owned);
        let said = self.chatter.into_iter().chain(last_complaint).collect::<Vec<_>>().join("; ");
        let what = if said.contains("sudo:") { "sudo failed" } else { "the minion did not start" };
        refused(format!("{what}: {}", if said.is_empty() { "the connection ended without a word" } else { &said }))
    }
}
