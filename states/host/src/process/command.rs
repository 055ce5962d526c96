//! A command to run, and what came of it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::handle::Variable;

/// Whom a command runs as.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// A program and how to run it. It gets no terminal, and its input ends after [`Command::stdin`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// Searched in the command's own `PATH` unless it has a slash.
    pub program: OsString,
    pub args: Vec<OsString>,
    /// Laid over the inherited environment.
    pub env: Vec<Variable>,
    /// Inherit no environment.
    pub clear_env: bool,
    pub cwd: Option<PathBuf>,
    #[serde(with = "serde_bytes")]
    pub stdin: Vec<u8>,
    pub credentials: Option<Credentials>,
    /// `None` means the umask of the [`Host`](crate::Host) that runs it.
    pub umask: Option<u32>,
    /// Becomes the root folder before `cwd` is entered.
    pub chroot: Option<PathBuf>,
    /// Send standard error to standard output.
    pub merge_stderr: bool,
    /// Return once it has started, and discard its output.
    pub background: bool,
    /// The deadline of the [`Host`](crate::Host) that runs it applies too.
    pub timeout: Option<Duration>,
    /// What the operator sees while it runs. The default is the program and its arguments.
    pub label: Option<String>,
    /// Keep its output out of live progress.
    pub hide_output: bool,
    /// `None` means the job's limit. Raise it for output that is parsed, and so must be whole.
    pub max_output_bytes: Option<usize>,
    /// It changes nothing, so what the job has learnt of the host still holds afterwards.
    #[serde(skip)]
    pub is_query: bool,
    /// Texts whose first appearance on standard output is timed.
    #[serde(skip)]
    pub milestones: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    /// Its own timeout or the state's ran out, and its whole tree was ended.
    TimedOut,
    /// The job was stopped, and the command's whole tree was ended.
    Stopped,
    /// It runs on in the background.
    Detached,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub pid: u32,
    pub ending: Ending,
    /// Past the limit, the middle is replaced by a line that says how much was cut.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub truncated: bool,
    /// How long after its start it printed each of [`Command::milestones`].
    pub milestones: Vec<Option<Duration>>,
}

impl Output {
    /// The exit status as Python reports it: minus the signal for a command that one ended.
    pub fn retcode(&self) -> i32 {
        match self.ending {
            Ending::Exited(code) => code,
            Ending::Signalled(signal) => -signal,
            Ending::TimedOut | Ending::Stopped => 1,
            Ending::Detached => 0,
        }
    }

    pub fn succeeded(&self) -> bool {
        self.retcode() == 0
    }

    pub fn stdout_text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn stderr_text(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }
}

impl Command {
    pub fn new(program: impl Into<OsString>) -> Self {
        Self { program: program.into(), ..Self::default() }
    }

    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn args<T: Into<OsString>>(mut self, args: impl IntoIterator<Item = T>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), Some(value.into())));
        self
    }

    /// What the operator is shown.
    pub(crate) fn shown(&self) -> String {
        self.label.clone().unwrap_or_else(|| {
            let words: Vec<_> =
                [&self.program].into_iter().chain(&self.args).map(|word| word.to_string_lossy()).collect();
            words.join(" ")
        })
    }
}
