//! The host's own tools, run without a shell and in the C locale so that their output can be read.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use brine_proto::Map;

use crate::change::HostChange;
use crate::error::{Error, Lack, Result};
use crate::handle::{Host, Writer};
use crate::process::{Command, Ending, Output};
use crate::{accounts, fail, system};

pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Output that is parsed must be whole.
const MAX_PARSED_BYTES: usize = 64 << 20;

/// Brine's own `PATH`, followed by the system's folders that it leaves out.
pub fn search_path() -> String {
    let own = std::env::var("PATH").unwrap_or_default();
    let mut folders: Vec<&str> = own.split(':').filter(|folder| folder.starts_with('/')).collect();
    let missing: Vec<_> = SYSTEM_PATH.split(':').filter(|folder| !folders.contains(folder)).collect();
    folders.extend(missing);
    folders.join(":")
}

pub fn which(name: &str) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| system::is_executable(path);
    if name.contains('/') {
        return Some(name.into()).filter(runnable);
    }
    search_path().split(':').map(|folder| Path::new(folder).join(name)).find(runnable)
}

/// A tool that was found on the host.
#[derive(Clone, Debug)]
pub struct Tool(Command);

impl Tool {
    pub fn with<T: Into<OsString>>(&self, arguments: impl IntoIterator<Item = T>) -> Command {
        self.0.clone().args(arguments)
    }

    pub fn map(self, adjust: impl FnOnce(Command) -> Command) -> Self {
        Self(adjust(self.0))
    }

    /// The tool, run as `user` or else as the state's `runas`.
    pub fn run_as(self, host: &Host, user: Option<&str>) -> Result<Self> {
        let Some(name) = user.or(host.runas.as_deref()) else { return Ok(self) };
        let user = host.user(name)?;
        let command = Command { credentials: accounts::credentials(&user, None)?, ..self.0 };
        Ok(Self(command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name)))
    }
}

impl Command {
    pub fn input(self, stdin: impl Into<Vec<u8>>) -> Self {
        Self { stdin: stdin.into(), ..self }
    }

    pub fn arg_if(self, condition: bool, argument: &str) -> Self {
        if condition { self.arg(argument) } else { self }
    }

    /// Adds `flag` and its value, if there is one.
    pub fn option(self, flag: &str, value: Option<impl ToString>) -> Self {
        match value {
            Some(value) => self.arg(flag).arg(value.to_string()),
            None => self,
        }
    }

    fn for_parsing(self) -> Self {
        Self { max_output_bytes: Some(MAX_PARSED_BYTES), hide_output: true, is_query: true, ..self }
    }
}

impl Host {
    pub fn tool(&self, name: &str) -> Result<Tool> {
        let path =
            which(name).ok_or_else(|| Error::lacking(Lack::Other, format!("the program {name} is not installed")))?;
        let command = Command { cwd: Some("/".into()), ..Command::new(path) };
        Ok(Tool(command.env("LC_ALL", "C").env("LANGUAGE", "C")))
    }

    /// Runs a command that changes nothing, and whose exit status is part of its answer.
    pub fn probe(&self, command: Command) -> Result<Output> {
        let command = command.for_parsing();
        let output = command.run(self)?;
        self.check_running()?;
        if !matches!(output.ending, Ending::Exited(_)) || output.truncated {
            fail!("`{}` did not finish its answer", command.program.display());
        }
        Ok(output)
    }

    /// Runs a command that changes nothing, and returns its output.
    pub fn query(&self, command: Command) -> Result<String> {
        let command = command.for_parsing();
        let output = command.run_checked(self)?;
        if output.truncated {
            fail!("the answer of `{}` is too long", command.program.display());
        }
        Ok(output.stdout_text())
    }
}

impl Writer<'_> {
    pub fn run(&self, command: &Command) -> Result<Output> {
        command.run_checked(self)
    }
}

impl HostChange for Command {
    fn describe(&self) -> String {
        format!("run {}", self.shown())
    }

    fn apply(&self, host: &Writer, _: &mut Map) -> Result<()> {
        host.run(self).map(drop)
    }
}

/// `word` as a shell reads it back unchanged.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
