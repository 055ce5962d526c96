//! The job's side: keeps a pool of launchers, and watches one command to its end.

use std::io::{self, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use brine_proto::frame::{self, FrameError, MAX_LOCAL_FRAME_BYTES};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use super::capture::Capture;
use super::command::{Command, Ending, Output};
use super::messages::{FromLauncher, LAUNCHER_NAME, ToLauncher};
use super::milestones::Milestones;
use crate::error::{Error, Result};
use crate::handle::{Host, STOP_POLL, Variable};
use crate::observer::Stream;
use crate::{fail, system};

#[derive(Default)]
struct JobProcesses {
    idle_launchers: Mutex<Vec<Launcher>>,
    variables: Mutex<Vec<Variable>>,
}

/// Sets or removes an environment variable for every later command of the job.
pub fn set_job_variable(host: &Host, name: &str, value: Option<&str>) {
    host.shared::<JobProcesses>().variables.lock().push((name.into(), value.map(Into::into)));
}

pub fn job_variables(host: &Host) -> Vec<Variable> {
    host.shared::<JobProcesses>().variables.lock().clone()
}

/// Another copy of the running program, which is told its role as `argv[0]`.
pub fn own_program(role: &str) -> std::process::Command {
    // This path names the running binary even after an upgrade has replaced the file.
    let mut command = std::process::Command::new("/proc/self/exe");
    command.arg0(role);
    // Only the daemon may notify systemd on behalf of its unit.
    for name in ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "INVOCATION_ID", "SYSTEMD_EXEC_PID"] {
        command.env_remove(name);
    }
    command
}

pub(super) fn run(command: &Command, host: &Host) -> Result<Output> {
    host.check_running()?;
    if let Some(output) = system::ask(|system| system.output_of(command)) {
        return output;
    }
    let processes = host.shared::<JobProcesses>();
    let mut request = Box::new(command.clone());
    request.umask = command.umask.or(host.umask);
    if !command.clear_env {
        let own = host.variables.as_deref().unwrap_or_default().iter().cloned();
        request.env.splice(0..0, job_variables(host).into_iter().chain(own));
    }
    let cannot_start = |cause: String| Error::new(format!("cannot start `{}`: {cause}", command.shown()));
    let idle = processes.idle_launchers.lock().pop();
    let mut launcher = idle.map_or_else(Launcher::spawn, Ok).map_err(|error| cannot_start(error.to_string()))?;
    let pid = match launcher.send(&ToLauncher::Start(request)).and_then(|()| launcher.receive()) {
        Ok(FromLauncher::Started { pid }) => pid,
        Ok(FromLauncher::CannotStart(cause)) => {
            processes.idle_launchers.lock().push(launcher);
            return Err(cannot_start(cause));
        }
        _ => return Err(cannot_start("its launcher ended".to_owned())),
    };

    host.observer().command_started(host.task, &command.shown(), pid);
    let watched = watch(&mut launcher, command, host, pid);
    host.observer().command_ended(host.task);
    if !command.is_query {
        host.note_change();
    }
    let Ok((output, reusable)) = watched else {
        drop(launcher);
        kill_abandoned(pid);
        return Err(Error::new(format!("`{}` was ended because its launcher was killed", command.shown())));
    };
    if reusable {
        processes.idle_launchers.lock().push(launcher);
    }
    Ok(output)
}

/// Ends a command whose launcher was killed.
pub(super) fn kill_abandoned(pid: u32) {
    if let Some(group) = Pid::from_raw(pid as i32) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    super::cgroup::end_abandoned_commands();
}

/// Returns the output, and whether the launcher can take another command.
fn watch(launcher: &mut Launcher, command: &Command, host: &Host, pid: u32) -> Result<(Output, bool), FrameError> {
    let limit = command.max_output_bytes.unwrap_or(host.settings().max_output_bytes);
    let (mut stdout, mut stderr) = (Capture::new(limit), Capture::new(limit));
    let own_deadline = command.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let deadline = own_deadline.into_iter().chain(host.deadline).min();
    let (mut cut_short, mut milestones) = (None, Milestones::new(command.milestones));
    loop {
        if cut_short.is_none() {
            let timed_out = deadline.is_some_and(|deadline| Instant::now() >= deadline).then_some(Ending::TimedOut);
            cut_short = host.stop_reason().map(|_| Ending::Stopped).or(timed_out);
            if cut_short.is_some() {
                // A launcher that has just finished may be gone; its last messages are still there to read.
                let _ = launcher.send(&ToLauncher::Terminate { spares_before: None });
            }
        }
        if !launcher.has_message(STOP_POLL) {
            continue;
        }
        match launcher.receive()? {
            FromLauncher::Output(stream, bytes) => {
                if !command.hide_output {
                    host.observer().command_output(host.task, stream, &bytes);
                }
                if stream == Stream::Stdout {
                    milestones.push(&bytes);
                    stdout.push(&bytes);
                } else {
                    stderr.push(&bytes);
                }
            }
            FromLauncher::Ended { ending, cpu, reusable } => {
                host.add_cpu_time(cpu);
                let ending = if ending == Ending::Stopped { cut_short.unwrap_or(ending) } else { ending };
                let truncated = stdout.is_truncated() || stderr.is_truncated();
                let (stdout, stderr, milestones) = (stdout.into_bytes(), stderr.into_bytes(), milestones.times);
                return Ok((Output { pid, ending, stdout, stderr, truncated, milestones }, reusable));
            }
            FromLauncher::Started { .. } | FromLauncher::CannotStart(_) => return Err(FrameError::Closed),
        }
    }
}

pub(super) struct Launcher {
    socket: BufReader<UnixStream>,
    process: Option<Child>,
}

impl Launcher {
    pub(super) fn spawn() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let process = own_program(LAUNCHER_NAME)
            .env_remove("JOURNAL_STREAM")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { socket: BufReader::new(ours), process: Some(process) })
    }

    pub(super) fn socket(&self) -> &UnixStream {
        self.socket.get_ref()
    }

    pub(super) fn send(&mut self, message: &ToLauncher) -> Result<(), FrameError> {
        frame::write(self.socket.get_mut(), message)
    }

    pub(super) fn receive(&mut self) -> Result<FromLauncher, FrameError> {
        frame::read(&mut self.socket, MAX_LOCAL_FRAME_BYTES)
    }

    pub(super) fn has_message(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).unwrap_or_default();
        !self.socket.buffer().is_empty()
            || poll(&mut [PollFd::new(self.socket.get_ref(), PollFlags::IN)], Some(&timeout))
                .is_ok_and(|ready| ready > 0)
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Both);
        // The launcher may stay to drain a daemon's output, so it is reaped in the background.
        if let Some(mut process) = self.process.take() {
            let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || process.wait());
        }
    }
}

impl Command {
    /// Runs the command until its own process exits. Only a failure to start is an error.
    pub fn run(&self, host: &Host) -> Result<Output> {
        run(self, host)
    }

    /// Like [`Command::run`], but any ending other than exit status 0 is an error that quotes the command's complaint.
    pub fn run_checked(&self, host: &Host) -> Result<Output> {
        let output = self.run(host)?;
        let how = match output.ending {
            Ending::Exited(0) | Ending::Detached => return Ok(output),
            Ending::Exited(code) => format!("failed with exit status {code}"),
            Ending::Signalled(signal) => format!("was ended by signal {signal}"),
            Ending::TimedOut => "timed out".to_owned(),
            Ending::Stopped => "was stopped with its job".to_owned(),
        };
        let complaint = if output.stderr.trim_ascii().is_empty() { output.stdout_text() } else { output.stderr_text() };
        let separator = if complaint.trim().is_empty() { "" } else { ": " };
        fail!("`{}` {how}{separator}{}", self.shown(), complaint.trim())
    }
}
