//! The launcher process: runs one command at a time for the job on its standard input.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use brine_proto::frame::{self, MAX_LOCAL_FRAME_BYTES};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, setsid, wait};

use super::cgroup::Cgroup;
use super::command::{Command, Ending};
use super::messages::{FromLauncher, LAUNCHER_NAME, ToLauncher, receive_streams};
use super::spawn::{Spawned, spawn};
use super::tree::{Moment, descendants, descendants_but_daemons, has_daemons};
use crate::observer::Stream;

/// The time between TERM and KILL.
pub const KILL_GRACE: Duration = Duration::from_secs(2);
/// How long to keep sending KILL to a process that is stuck in the kernel or belongs to another user.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
/// Joining a cgroup takes a lock on the whole kernel for milliseconds, which most commands need not pay.
const CGROUP_AFTER: Duration = Duration::from_millis(100);
const CHUNK_BYTES: usize = 64 << 10;
/// This is more chunks than the largest pipe holds, so any further output comes from a daemon.
const FINAL_CHUNKS: usize = 32;

/// Call this first in `main`. It does not return in a process that was started as a launcher.
pub fn serve_if_launcher() {
    if std::env::args_os().next().is_some_and(|name| name == LAUNCHER_NAME) {
        std::process::exit(i32::from(Launcher::new().map(Launcher::serve).is_err()));
    }
}

struct Launcher {
    job: UnixStream,
    job_is_gone: bool,
    child_signals: UnixStream,
    pipes: Vec<(Stream, PipeReader)>,
    /// The pipes that the job reads itself while it is connected.
    job_pipes: Vec<(Stream, PipeReader)>,
    spares_before: Option<Moment>,
    buffer: Vec<u8>,
    cpu_reported: Duration,
}

impl Launcher {
    fn new() -> io::Result<Self> {
        // A session of its own has no terminal, so nothing can prompt and Ctrl-C reaches only the job.
        setsid()?;
        set_child_subreaper(Some(getpid()))?;
        rustix::thread::set_name(c"brine-launcher")?;
        let (child_signals, notifier) = UnixStream::pair()?;
        child_signals.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(signal_hook::consts::SIGCHLD, notifier)?;
        let job = io::stdin().as_fd().try_clone_to_owned()?.into();
        let (buffer, (pipes, job_pipes, spares_before, cpu_reported)) = (vec![0; CHUNK_BYTES], Default::default());
        Ok(Self { job, job_is_gone: false, child_signals, pipes, job_pipes, spares_before, buffer, cpu_reported })
    }

    fn serve(mut self) {
        while let Ok(message) = frame::read(&mut self.job, MAX_LOCAL_FRAME_BYTES) {
            let (spawned, background) = match message {
                ToLauncher::Start(command) => (spawn(&command, None), command.background),
                ToLauncher::StartWithStreams(command) => (self.spawn_with_streams(&command), false),
                ToLauncher::Terminate { .. } => continue,
            };
            if !self.run(spawned, background) {
                break;
            }
        }
        // The job may still want a command's remaining output.
        while !self.job_pipes.is_empty() && frame::read::<ToLauncher>(&mut self.job, MAX_LOCAL_FRAME_BYTES).is_ok() {}
        // A daemon that still holds the command's pipes would die of SIGPIPE if they closed.
        self.job_is_gone = true;
        self.pipes.append(&mut self.job_pipes);
        while !self.pipes.is_empty() {
            self.wait_for_news(None);
            reap(None);
        }
    }

    fn spawn_with_streams(&mut self, command: &Command) -> io::Result<Spawned> {
        let [input, output, errors, job_output, job_errors] = receive_streams(&self.job)?;
        self.job_pipes = vec![(Stream::Stdout, job_output.into()), (Stream::Stderr, job_errors.into())];
        spawn(command, Some([input, output, errors]))
    }

    /// Returns whether another command may follow.
    fn run(&mut self, spawned: io::Result<Spawned>, background: bool) -> bool {
        let Spawned { pid, pipes } = match spawned {
            Ok(spawned) => spawned,
            Err(error) => {
                self.tell(&FromLauncher::CannotStart(error.to_string()));
                return true;
            }
        };
        self.pipes = pipes;
        self.tell(&FromLauncher::Started { pid: pid.as_raw_pid() as u32 });
        let ending = if background { Ending::Detached } else { self.supervise(pid) };
        for _ in 0..FINAL_CHUNKS {
            if !self.forward_output() {
                break;
            }
        }
        let reusable = !background && !reap(None).children_left;
        if reusable {
            self.pipes.clear();
        }
        let cpu = children_cpu_time().saturating_sub(self.cpu_reported);
        self.cpu_reported += cpu;
        self.tell(&FromLauncher::Ended { ending, cpu, reusable });
        reusable
    }

    fn supervise(&mut self, pid: Pid) -> Ending {
        let mut cgroup_due = Some(Instant::now() + CGROUP_AFTER);
        let mut cgroup = None;
        loop {
            let told_to_end = self.wait_for_news(cgroup_due.map(|due| due.saturating_duration_since(Instant::now())));
            if let Some(ending) = reap(Some(pid)).ending {
                return ending;
            }
            if told_to_end || self.job_is_gone {
                self.terminate(pid, cgroup.as_ref());
                return Ending::Stopped;
            }
            if cgroup_due.take_if(|due| Instant::now() >= *due).is_some() {
                cgroup = Cgroup::around_descendants();
            }
        }
    }

    fn terminate(&mut self, command: Pid, cgroup: Option<&Cgroup>) {
        let (started, spares_before) =
            (Instant::now(), self.spares_before.filter(|&moment| has_daemons(command, moment)));
        let doomed = || spares_before.map_or_else(descendants, |moment| descendants_but_daemons(command, moment));
        // CONT lets a stopped process act on the TERM.
        signal_each(&doomed(), &[Signal::TERM, Signal::CONT]);
        while reap(None).children_left
            && (spares_before.is_none() || !doomed().is_empty())
            && started.elapsed() < KILL_GRACE + KILL_TIMEOUT
        {
            if started.elapsed() >= KILL_GRACE {
                cgroup.filter(|_| spares_before.is_none()).inspect(|cgroup| cgroup.kill());
                signal_each(&doomed(), &[Signal::KILL]);
            }
            self.wait_for_news(Some(Duration::from_millis(20)));
        }
    }

    /// Sleeps until there is output, a child ends or the job sends a message. Returns whether the job did.
    fn wait_for_news(&mut self, timeout: Option<Duration>) -> bool {
        let mut watched = vec![PollFd::new(&self.child_signals, PollFlags::IN)];
        watched.extend(self.pipes.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN)));
        if !self.job_is_gone {
            watched.push(PollFd::new(&self.job, PollFlags::IN));
        }
        let _ = poll(&mut watched, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());
        let job_spoke = !self.job_is_gone && watched.last().is_some_and(|job| !job.revents().is_empty());
        let _ = self.child_signals.read(&mut self.buffer);
        self.forward_output();
        if job_spoke {
            match frame::read(&mut self.job, MAX_LOCAL_FRAME_BYTES) {
                Ok(ToLauncher::Terminate { spares_before }) => self.spares_before = spares_before,
                other => self.job_is_gone |= other.is_err(),
            }
        }
        job_spoke
    }

    /// Passes on one chunk of each pipe, and drops those that have ended. Returns whether there was output.
    fn forward_output(&mut self) -> bool {
        let mut chunks = Vec::new();
        self.pipes.retain_mut(|(stream, pipe)| match pipe.read(&mut self.buffer) {
            Ok(0) => false,
            Ok(length) => {
                chunks.push(FromLauncher::Output(*stream, self.buffer[..length].to_vec()));
                true
            }
            Err(error) => matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted),
        });
        for chunk in &chunks {
            self.tell(chunk);
        }
        !chunks.is_empty()
    }

    fn tell(&mut self, message: &FromLauncher) {
        self.job_is_gone = self.job_is_gone || frame::write(&mut self.job, message).is_err();
    }
}

struct Reaped {
    /// How the process that was asked about ended, if it has.
    ending: Option<Ending>,
    children_left: bool,
}

fn reap(wanted: Option<Pid>) -> Reaped {
    let mut ending = None;
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if Some(pid) == wanted => {
                ending =
                    status.exit_status().map(Ending::Exited).or(status.terminating_signal().map(Ending::Signalled));
            }
            Ok(Some(_)) => {}
            Ok(None) => return Reaped { ending, children_left: true },
            Err(_) => return Reaped { ending, children_left: false },
        }
    }
}

fn signal_each(processes: &[Pid], signals: &[Signal]) {
    for &pid in processes {
        for &signal in signals {
            let _ = kill_process(pid, signal);
        }
    }
}

fn children_cpu_time() -> Duration {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else { return Duration::ZERO };
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}
