//! The operator's own commands: what `cmd` states, `cmd` functions and guards have in common.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_api::arguments::Line;
use brine_api::text::Encoding;
use brine_api::{Error, ReadHandle, Result, WriteHandle, arguments, fail};
use brine_host::content::Content;
use brine_host::files::Mode;
use brine_host::process::{Command, Ending};
use brine_host::program::{SYSTEM_PATH, search_path};
use brine_host::{Lack, accounts, system};
use brine_proto::{Map, Value, map};
use nix::unistd::User;
use parking_lot::Mutex;

const LOCALE_CATEGORIES: [&str; 13] = [
    "LC_CTYPE",
    "LC_NUMERIC",
    "LC_TIME",
    "LC_COLLATE",
    "LC_MONETARY",
    "LC_MESSAGES",
    "LC_PAPER",
    "LC_NAME",
    "LC_ADDRESS",
    "LC_TELEPHONE",
    "LC_MEASUREMENT",
    "LC_IDENTIFICATION",
    "LANGUAGE",
];

arguments! {
    pub(crate) struct CommandOptions {
        /// The working folder. Absent: the home of the user who runs the command.
        cwd: Option<Line>,
        /// The user to run as, with that user's groups and login environment.
        runas: Option<Line>,
        /// The group to run as.
        group: Option<Line>,
        /// The umask of the command.
        umask: Option<Mode>,
        /// The shell. Absent: the `shell` grain.
        shell: Option<Line>,
        /// Environment variables. Their values are not expanded.
        env: Map,
        /// Start from an empty environment.
        clean_env: bool,
        /// Folders to put in front of `PATH`.
        prepend_path: Option<Line>,
        /// Set the `LC_*` variables to `C`, so that output is the same on every host.
        reset_system_locale: bool = true,
        /// A folder that becomes the command's root. Nothing is mounted in it.
        root: Option<Line>,
        /// What the command reads. A backslash and an `n` stand for a line break.
        stdin: Value,
        /// Leave `\n` in `stdin` as it is.
        stdin_raw_newlines: bool,
        /// End the command, and all that it started, after this long.
        timeout: Option<Duration>,
        /// Start the command and do not wait for it.
        bg: bool,
        /// Leave the output out of the result and of live progress.
        hide_output: bool,
        /// `quiet` keeps the command and its output out of live progress. Other levels change nothing.
        output_loglevel: Option<Line>,
        /// The encoding of the output. Absent: UTF-8, and anything else is kept as bytes.
        output_encoding: Option<Encoding>,
        /// Send standard error to standard output.
        redirect_stderr: bool,
        /// Drop white space from the end of the output.
        rstrip: bool = true,
        /// Exit statuses that count as 0.
        success_retcodes: Vec<i64>,
        /// The command succeeded if its standard output holds one of these.
        success_stdout: Vec<String>,
        /// The command succeeded if its standard error holds one of these.
        success_stderr: Vec<String>,
    }
}

fn given(text: Option<&Line>) -> Option<&str> {
    text.map(|text| &**text).filter(|text| !text.is_empty())
}

/// A command with its user and folder looked up, and the way to read its result.
#[derive(Clone)]
pub(crate) struct Invocation {
    command: Command,
    shell: String,
    /// Whose login environment it gets.
    login: Option<User>,
    prepend_path: Option<String>,
    script: Option<Content>,
    reading: Reading,
}

#[derive(Clone)]
struct Reading {
    hide_output: bool,
    rstrip: bool,
    encoding: Option<Encoding>,
    retcodes: Vec<i64>,
    stdout: Vec<String>,
    stderr: Vec<String>,
}

pub(crate) struct Finished {
    pub pid: u32,
    pub retcode: i32,
    pub stdout: Value,
    pub stderr: Value,
    pub timed_out: bool,
}

impl Finished {
    pub(crate) fn to_map(&self) -> Map {
        let (stdout, stderr) = (self.stdout.clone(), self.stderr.clone());
        map! {"pid" => self.pid, "retcode" => self.retcode, "stdout" => stdout, "stderr" => stderr}
    }
}

impl CommandOptions {
    /// Everything of an invocation but what it runs.
    pub(crate) fn look_up(&self, host: &ReadHandle) -> Result<Invocation> {
        let runas = given(self.runas.as_ref()).or(host.runas.as_deref());
        let login = runas.map(|name| host.user(name)).transpose()?;
        let gid = given(self.group.as_ref()).map(|name| host.gid(name)).transpose()?;
        let user = login.clone().or_else(accounts::current_user);
        let credentials = match &user {
            Some(user) if login.is_some() || gid.is_some() => accounts::credentials(user, gid)?,
            _ => None,
        };
        let root = given(self.root.as_ref()).map(PathBuf::from);
        let is_folder = |path: &Path| {
            root.as_ref()
                .map_or(system::is_dir(path), |root| system::is_dir(root.join(path.strip_prefix("/").unwrap_or(path))))
        };
        let cwd = match given(self.cwd.as_ref()).map(accounts::expand_home) {
            Some(cwd) if !cwd.is_absolute() => fail!("`cwd` must be an absolute path, not {}", cwd.display()),
            Some(cwd) if !is_folder(&cwd) => {
                return Err(Error::lacking(
                    Lack::Folder,
                    format!("the working folder {} does not exist", cwd.display()),
                ));
            }
            Some(cwd) => cwd,
            None => user.map(|user| user.dir).filter(|home| is_folder(home)).unwrap_or_else(|| "/".into()),
        };
        let quiet = self.output_loglevel.as_deref() == Some("quiet");
        let mut command = Command {
            cwd: Some(cwd),
            credentials,
            chroot: root,
            umask: self.umask.map(|mask| mask.0),
            clear_env: self.clean_env,
            merge_stderr: self.redirect_stderr,
            background: self.bg,
            timeout: self.timeout.filter(|timeout| !timeout.is_zero()),
            hide_output: self.hide_output || quiet,
            label: quiet.then(|| "a quiet command".into()),
            stdin: self.input(),
            ..Command::default()
        };
        if self.reset_system_locale && !self.clean_env {
            command.env.extend(LOCALE_CATEGORIES.map(|name| (name.into(), Some("C".into()))));
        }
        for (name, value) in &self.env {
            let name = name.to_string();
            if name.is_empty() || name.contains(['=', '\0']) {
                fail!("{name:?} cannot be the name of an environment variable");
            }
            command = command.env(name, if value.is_null() { String::new() } else { value.to_string() });
        }
        let grains = host.context.grains();
        let shell =
            given(self.shell.as_ref()).or_else(|| grains.get("shell")?.as_str()).unwrap_or("/bin/sh").to_owned();
        let reading = Reading {
            hide_output: self.hide_output,
            rstrip: self.rstrip,
            encoding: self.output_encoding,
            retcodes: self.success_retcodes.clone(),
            stdout: self.success_stdout.clone(),
            stderr: self.success_stderr.clone(),
        };
        let prepend_path = given(self.prepend_path.as_ref()).map(str::to_owned);
        Ok(Invocation { command, shell, login, prepend_path, script: None, reading })
    }

    fn input(&self) -> Vec<u8> {
        match &self.stdin {
            Value::Null => Vec::new(),
            Value::Bytes(bytes) => bytes.clone(),
            text if self.stdin_raw_newlines => text.to_string().into(),
            text => text.to_string().replace("\\n", "\n").into(),
        }
    }
}

type Environment = Vec<(OsString, Option<OsString>)>;

#[derive(Default)]
struct LoginEnvironments(Mutex<HashMap<String, Environment>>);

impl Invocation {
    pub(crate) fn shell_line(mut self, line: &str) -> Self {
        self.command.program = self.shell.clone().into();
        self.command.args = vec!["-c".into(), line.into()];
        self.command.label.get_or_insert_with(|| line.to_owned());
        self
    }

    pub(crate) fn words(mut self, words: &[String]) -> Result<Self> {
        let Some((program, arguments)) = words.split_first() else { fail!("the command is empty") };
        self.command.program = program.into();
        self.command.args = arguments.iter().map(Into::into).collect();
        Ok(self)
    }

    /// Runs a temporary copy of `script`. `arguments` is text for the shell.
    pub(crate) fn script(mut self, name: &str, script: Content, arguments: &str) -> Self {
        self.command.label.get_or_insert_with(|| format!("{name} {arguments}").trim_end().to_owned());
        Self { script: Some(script), ..self.shell_line(arguments) }
    }

    /// What a login shell of `user` exports, asked once per job.
    fn login_environment(&self, host: &WriteHandle, user: &User) -> Environment {
        const MARK: &str = "BRINE_ENVIRONMENT";
        let known = host.context.shared::<LoginEnvironments>();
        let key = format!("{} {}", user.name, self.shell);
        if let Some(environment) = known.0.lock().get(&key) {
            return environment.clone();
        }
        let login = Command {
            clear_env: true,
            credentials: self.command.credentials.clone(),
            cwd: Some("/".into()),
            timeout: Some(Duration::from_secs(30)),
            hide_output: true,
            ..Command::new(&self.shell).args(["-l", "-c", &format!("printf '\\0{MARK}\\0'; exec env -0")])
        };
        let login = login.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        let login = login.env("SHELL", &self.shell).env("PATH", SYSTEM_PATH);
        let exported = login.run(host).map(|output| output.stdout).unwrap_or_default();
        let mut environment = login.env;
        for pair in exported.split(|byte| *byte == 0).skip_while(|part| *part != MARK.as_bytes()) {
            if let Some(split) = pair.iter().position(|byte| *byte == b'=').filter(|split| *split > 0) {
                let (name, value) = (OsStr::from_bytes(&pair[..split]), OsStr::from_bytes(&pair[split + 1..]));
                if !["PWD", "OLDPWD", "SHLVL", "_"].iter().any(|transient| name == *transient) {
                    environment.push((name.into(), Some(value.into())));
                }
            }
        }
        known.0.lock().insert(key, environment.clone());
        environment
    }

    pub(crate) fn run(&self, host: &WriteHandle) -> Result<Finished> {
        let mut command = self.command.clone();
        if let Some(user) = self.login.as_ref().filter(|_| !command.clear_env) {
            // Another user must not see Brine's own environment.
            command.clear_env = command.credentials.is_some();
            command.env.splice(..0, self.login_environment(host, user));
        }
        if let Some(front) = &self.prepend_path {
            let set = command.env.iter().rev().find(|(name, _)| name == "PATH").and_then(|(_, value)| value.clone());
            let rest = set.map_or_else(search_path, |path| path.to_string_lossy().into_owned());
            command = command.env("PATH", format!("{front}:{rest}"));
        }
        let _copy = self
            .script
            .as_ref()
            .map(|script| brine_host::script::stage(&host.writer(), script, &mut command))
            .transpose()?;
        let output = command.run(host)?;
        let timed_out = output.ending == Ending::TimedOut;
        let reading = &self.reading;
        let holds = |output: &[u8], wanted: &[String]| {
            !wanted.is_empty() && {
                let output = String::from_utf8_lossy(output);
                wanted.iter().any(|text| output.contains(text))
            }
        };
        let excused = reading.retcodes.contains(&output.retcode().into())
            || holds(&output.stdout, &reading.stdout)
            || holds(&output.stderr, &reading.stderr);
        let retcode = if excused && !timed_out && output.ending != Ending::Stopped { 0 } else { output.retcode() };
        let (mut stdout, mut stderr) = (output.stdout, output.stderr);
        if timed_out {
            let after = command.timeout.map(|timeout| format!(" after {} seconds", timeout.as_secs_f64()));
            let errors = if command.merge_stderr { &mut stdout } else { &mut stderr };
            errors.extend(
                format!("{}Timed out{}", if errors.is_empty() { "" } else { "\n" }, after.unwrap_or_default()).bytes(),
            );
        }
        Ok(Finished {
            pid: output.pid,
            retcode,
            stdout: reading.value(stdout),
            stderr: reading.value(stderr),
            timed_out,
        })
    }
}

impl Reading {
    fn value(&self, mut output: Vec<u8>) -> Value {
        if self.hide_output {
            return "".into();
        }
        if let Some(text) = self.encoding.and_then(|encoding| encoding.decode(&output).ok()) {
            output = text.into();
        }
        if self.rstrip {
            output.truncate(output.trim_ascii_end().len());
        }
        Value::from_bytes(output)
    }
}
