//! A long-running command that exchanges lines with the job over its own pipes.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};

use super::capture::Capture;
use super::client::{Launcher, job_variables, kill_abandoned};
use super::command::{Command, Ending};
use super::launcher::KILL_GRACE;
use super::messages::{FromLauncher, ToLauncher, send_streams};
use super::tree::Moment;
use crate::error::{Error, Result};
use crate::fail;
use crate::handle::{Host, STOP_POLL};
use crate::observer::Stream;

const MAX_LINE_BYTES: usize = 64 << 20;
const KEPT_ERROR_OUTPUT_BYTES: usize = 16 << 10;
/// More than the largest pipe holds, so that a command that never stops writing cannot hold up a kill.
const READS_AT_ONCE: usize = 32;

/// Any error ends the command and everything that it started, except the daemons that are spared.
pub struct Conversation {
    launcher: Launcher,
    pid: u32,
    input: Option<PipeWriter>,
    /// `None` once it has ended.
    output: Option<PipeReader>,
    errors: Option<PipeReader>,
    /// How much of the last line went into the pipe.
    sent: u64,
    received: Vec<u8>,
    /// How much of `received` is known to hold no end of line.
    searched: usize,
    error_output: Capture,
    ending: Option<Ending>,
    spares_before: Option<Moment>,
}

impl Conversation {
    pub fn start(command: &Command, host: &Host) -> Result<Self> {
        host.check_running()?;
        let mut request = Box::new(command.clone());
        request.env.splice(0..0, job_variables(host));
        let start = || -> io::Result<Self> {
            let ((their_input, input), (output, their_output)) = (io::pipe()?, io::pipe()?);
            let (errors, their_errors) = io::pipe()?;
            for ours in [input.as_fd(), output.as_fd(), errors.as_fd()] {
                fcntl_setfl(ours, OFlags::NONBLOCK)?;
            }
            let mut launcher = Launcher::spawn()?;
            launcher.send(&ToLauncher::StartWithStreams(request)).map_err(io::Error::other)?;
            let streams =
                [their_input.as_fd(), their_output.as_fd(), their_errors.as_fd(), output.as_fd(), errors.as_fd()];
            send_streams(launcher.socket(), streams)?;
            match launcher.receive() {
                Ok(FromLauncher::Started { pid }) => Ok(Self {
                    launcher,
                    pid,
                    input: Some(input),
                    output: Some(output),
                    errors: Some(errors),
                    sent: 0,
                    received: Vec::new(),
                    searched: 0,
                    error_output: Capture::new(KEPT_ERROR_OUTPUT_BYTES),
                    ending: None,
                    spares_before: None,
                }),
                Ok(FromLauncher::CannotStart(cause)) => Err(io::Error::other(cause)),
                _ => Err(io::Error::other("its launcher ended")),
            }
        };
        start().map_err(|error| Error::new(format!("cannot start `{}`: {error}", command.shown())))
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Spares the daemons started so far. Their work has finished, so cutting later work short leaves them running.
    pub fn spare_daemons_so_far(&mut self) {
        self.spares_before = Some(Moment::now());
    }

    pub fn has_ended(&mut self) -> bool {
        self.await_ending(Duration::ZERO);
        self.ending.is_some()
    }

    /// Whether it exited by itself before it had read any of the last line.
    pub fn left_unread(&self) -> bool {
        let unread = self.input.as_ref().and_then(|input| rustix::io::ioctl_fionread(input).ok());
        matches!(self.ending, Some(Ending::Exited(_))) && unread.is_some_and(|unread| unread >= self.sent)
    }

    /// The CPU time of the command and of the children that it has waited for.
    pub fn cpu_time(&self) -> Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap_or_default();
        let fields = stat.rsplit_once(')').map_or("", |(_, fields)| fields).split_whitespace();
        let ticks: u64 = fields.skip(11).take(4).filter_map(|field| field.parse::<u64>().ok()).sum();
        // The kernel reports in hundredths of a second, whatever its own tick is.
        Duration::from_millis(ticks * 10)
    }

    /// What it has written to standard error since this was last asked.
    pub fn take_error_output(&mut self) -> String {
        let taken = std::mem::replace(&mut self.error_output, Capture::new(KEPT_ERROR_OUTPUT_BYTES));
        String::from_utf8_lossy(&taken.into_bytes()).into_owned()
    }

    pub fn send(&mut self, host: &Host, mut line: &[u8]) -> Result<()> {
        self.sent = 0;
        while !line.is_empty() {
            match self.input.as_mut().map(|input| input.write(line)) {
                Some(Ok(length)) => (line, self.sent) = (&line[length..], self.sent + length as u64),
                Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    self.wait(host, true)?;
                }
                // The next `receive` reports how the command ended, which says more than this error.
                _ => break,
            }
        }
        Ok(())
    }

    pub fn receive(&mut self, host: &Host) -> Result<Vec<u8>> {
        loop {
            if let Some(length) = self.line_length() {
                self.searched = 0;
                return Ok(self.received.drain(..length).collect());
            }
            self.wait(host, false)?;
        }
    }

    fn line_length(&mut self) -> Option<usize> {
        let found = memchr::memchr(b'\n', &self.received[self.searched..]);
        self.searched = found.map_or(self.received.len(), |offset| self.searched + offset);
        found.map(|_| self.searched + 1)
    }

    /// Sleeps briefly, until there is something to read or, if `to_write`, room to write.
    fn wait(&mut self, host: &Host, to_write: bool) -> Result<()> {
        match self.ending {
            Some(Ending::Exited(code)) => fail!("it exited with status {code} before it answered"),
            Some(Ending::Signalled(signal)) => {
                let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
                fail!("it was ended by {name} before it answered")
            }
            Some(_) => fail!("it was ended before it answered"),
            None => {}
        }
        let too_long = || Error::new(format!("its message is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20));
        let fits = if self.received.len() > MAX_LINE_BYTES { Err(too_long()) } else { Ok(()) };
        let late = |_| Error::new(host.stop_reason().unwrap_or_else(|| "it did not answer in time".to_owned()));
        if let Err(error) = host.check_running().map_err(late).and(fits) {
            self.terminate(host);
            return Err(error);
        }
        let mut watched = vec![PollFd::new(self.launcher.socket(), PollFlags::IN)];
        watched.extend(self.output.iter().chain(&self.errors).map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        watched.extend(self.input.iter().filter(|_| to_write).map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        let _ = poll(&mut watched, Timespec::try_from(STOP_POLL).ok().as_ref());
        self.await_ending(Duration::ZERO);
        drain(&mut self.output, |bytes| self.received.extend_from_slice(bytes));
        self.read_errors(host);
        // The last line of a command that has ended needs no end of line.
        if self.ending.is_some() && self.received.last().is_some_and(|&last| last != b'\n') {
            self.received.push(b'\n');
        }
        Ok(())
    }

    fn read_errors(&mut self, host: &Host) {
        drain(&mut self.errors, |bytes| {
            host.observer().command_output(host.task, Stream::Stderr, bytes);
            self.error_output.push(bytes);
        });
    }

    fn await_ending(&mut self, timeout: Duration) {
        if self.ending.is_none() && self.launcher.has_message(timeout) {
            self.ending = Some(if let Ok(FromLauncher::Ended { ending, .. }) = self.launcher.receive() {
                ending
            } else {
                kill_abandoned(self.pid);
                Ending::Stopped
            });
        }
    }

    /// Ends the command and what it started, and keeps its remaining error output.
    pub fn terminate(&mut self, host: &Host) {
        let _ = self.launcher.send(&ToLauncher::Terminate { spares_before: self.spares_before });
        while self.ending.is_none() {
            self.await_ending(STOP_POLL);
            self.read_errors(host);
        }
    }
}

fn drain(pipe: &mut Option<PipeReader>, mut take: impl FnMut(&[u8])) {
    let mut buffer = vec![0; 64 << 10];
    for _ in 0..READS_AT_ONCE {
        match pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(0)) => *pipe = None,
            Some(Ok(length)) => take(&buffer[..length]),
            _ => break,
        }
    }
}

/// A command that exits at the end of its input leaves its daemons running. One that does not is ended with them.
impl Drop for Conversation {
    fn drop(&mut self) {
        self.input = None;
        let started = Instant::now();
        while self.ending.is_none() && started.elapsed() < KILL_GRACE {
            self.await_ending(STOP_POLL);
            drain(&mut self.errors, |_| {});
        }
    }
}
