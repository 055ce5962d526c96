//! `install-service`: makes the running binary a systemd service. Run again, it upgrades the service to that binary.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use brine_config::{MasterConfig, MinionConfig};
use brine_console::{Failure, print, warn};
use brine_proto::job::Exit;
use brine_secrets::key_files::gpg_keydir;
use clap::Args;

use crate::account::MASTER_USER;
use crate::program::{File, PACKAGE_PREFIX, Program, cannot};
use crate::{links, sandbox};

const LOCAL_PREFIX: &str = "/usr/local";
const RECEIVE_BUFFER_LIMIT: &str = "/proc/sys/net/core/rmem_max";
const RECEIVE_BUFFER_BYTES: u64 = 4 << 20;

const ABOUT: &str = "\
Unless it came in a package, the program is copied to /usr/local/bin, with its manual pages and completions. An
existing configuration is kept. Run this again to upgrade to another binary, or after moving folders in the
configuration.";

#[derive(Args, Default)]
#[command(after_help = ABOUT)]
#[group(skip)]
pub struct InstallService {
    /// Enable the service, but do not start it now
    #[arg(long)]
    no_start: bool,
}

fn run(program: &str, arguments: &[&str]) -> Result<(), Failure> {
    let failed =
        |cause: &str| Failure::new(Exit::Failure, format!("`{program} {}` failed: {cause}", arguments.join(" ")));
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.map_err(|error| failed(&error.to_string()))?;
    if output.status.success() { Ok(()) } else { Err(failed(String::from_utf8_lossy(&output.stderr).trim())) }
}

fn systemd_runs() -> bool {
    sd_notify::booted().unwrap_or(false)
}

impl InstallService {
    pub(crate) fn master(&self, config: &MasterConfig, command_line: &clap::Command) -> Result<(), Failure> {
        config.validate()?;
        place_files(Program::Master, &config.folder, &sandbox::for_master(config)?, command_line)?;
        run("systemd-sysusers", &["brine-master.conf"])?;
        brine_transport::DataDir::create(&config.data_dir).map_err(Failure::usage)?;
        hand_to_master(&config.data_dir, &["pki/master.key", "pki/age.key"])?;
        match gpg_keydir(&config.opts().into()) {
            keys if !keys.exists() => {}
            keys if keys.starts_with(&config.folder) => hand_to_master(&keys, &["private-keys-v1.d", "secring.gpg"])?,
            keys if keys.metadata().is_ok_and(|folder| folder.uid() == 0) => {
                warn(&format!("gpg needs {} to belong to the user {MASTER_USER}", keys.display()));
            }
            _ => {}
        }
        let limit = fs::read_to_string(RECEIVE_BUFFER_LIMIT).ok().and_then(|limit| limit.trim().parse::<u64>().ok());
        if !self.no_start && limit.is_some_and(|limit| limit < RECEIVE_BUFFER_BYTES) {
            // A container may not be allowed to raise the limit. The master then warns of that itself.
            let _ = fs::write(RECEIVE_BUFFER_LIMIT, RECEIVE_BUFFER_BYTES.to_string());
        }
        set_up_pam_helper(config.external_auth.pam.is_some())?;
        self.activate(Program::Master, None)
    }

    pub fn minion(&self, config: &MinionConfig, command_line: &clap::Command) -> Result<(), Failure> {
        place_files(Program::Minion, &config.folder, &sandbox::for_configuration_in(&config.folder)?, command_line)?;
        let unready = config.masters().err().map(|_| "It starts when you run `minion join MASTER --token TOKEN`.");
        self.activate(Program::Minion, unready)
    }

    fn activate(&self, program: Program, unready: Option<&str>) -> Result<(), Failure> {
        let unit = program.unit_name();
        if systemd_runs() {
            run("systemctl", &["daemon-reload"])?;
        }
        run("systemctl", &["enable", &unit])?;
        if self.no_start || unready.is_some() || !systemd_runs() {
            print(&format!("{unit} is enabled. {}\n", unready.unwrap_or("It starts with the host.")));
        } else {
            run("systemctl", &["restart", &unit])?;
            print(&format!("{unit} is enabled and running.\n"));
        }
        Ok(())
    }
}

fn running_from(program: Program, prefix: &str) -> bool {
    std::env::current_exe().is_ok_and(|running| running == Path::new(prefix).join("bin").join(program.name()))
}

fn has_package(program: Program) -> bool {
    Path::new(PACKAGE_PREFIX).join("lib/systemd/system").join(program.unit_name()).exists()
}

fn place_files(
    program: Program,
    folder: &Path,
    settings: &[String],
    command_line: &clap::Command,
) -> Result<(), Failure> {
    let name = program.name();
    if !nix::unistd::geteuid().is_root() {
        let binary = std::env::current_exe().unwrap_or_else(|_| name.into());
        return Err(Failure::usage(format!("only root can do this\nhint: sudo {} install-service", binary.display())));
    }
    if !Path::new("/etc/systemd/system").is_dir() {
        return Err(Failure::usage(format!("this host has no systemd\nhint: have its supervisor run `{name} serve`")));
    }
    rustix::process::umask(rustix::fs::Mode::from_bits_truncate(0o022));
    let mut files = Vec::new();
    if !has_package(program) {
        // A service must not depend on a home folder, and root must not run a file that a user can replace.
        files.push(program.binary(LOCAL_PREFIX)?);
        files.extend(program.service_files(LOCAL_PREFIX, "/etc"));
        files.extend(program.help_files(LOCAL_PREFIX, command_line));
    } else if !running_from(program, PACKAGE_PREFIX) {
        return Err(Failure::usage(format!(
            "the package brine-{name} is installed\nhint: remove it first, or run {PACKAGE_PREFIX}/bin/{name} install-service"
        )));
    }
    files.extend(Some(program.configuration(folder)).filter(|file| file.path.symlink_metadata().is_err()));
    let drop_in = format!("/etc/systemd/system/{}.d/folders.conf", program.unit_name());
    if settings.is_empty() {
        let _ = fs::remove_file(drop_in);
    } else {
        let text =
            format!("# Written by `{name} install-service`, which replaces it.\n[Service]\n{}\n", settings.join("\n"));
        files.push(File::new(drop_in, text));
    }
    files.iter().try_for_each(File::write)?;
    let drop_ins = folder.join(format!("{name}.d"));
    fs::create_dir_all(&drop_ins).map_err(|error| cannot("make", &drop_ins, error))
}

/// Gives a folder to the master's user. A landmark file shows that it is the intended folder, and not one such as
/// `/var/lib`.
fn hand_to_master(folder: &Path, landmarks: &[&str]) -> Result<(), Failure> {
    let is_empty = fs::read_dir(folder).map_err(|error| cannot("read", folder, error))?.next().is_none();
    if !is_empty && !landmarks.iter().any(|landmark| folder.join(landmark).exists()) {
        let why = format!("it holds other things; if it is the master's alone, give it to the user {MASTER_USER}");
        let owner = nix::unistd::User::from_name(MASTER_USER).ok().flatten().map(|user| user.uid.as_raw());
        let is_given = folder.metadata().is_ok_and(|folder| Some(folder.uid()) == owner);
        return if is_given { Ok(()) } else { Err(cannot("take over", folder, why)) };
    }
    let inside = format!("{}/", folder.display());
    run("chown", &["--recursive", "--no-dereference", "--from=root", &format!("{MASTER_USER}:"), &inside])
}

fn installed(program: Program) -> std::path::PathBuf {
    Path::new(if has_package(program) { PACKAGE_PREFIX } else { LOCAL_PREFIX }).join("bin").join(program.name())
}

/// Makes `salt-call` a link to the installed minion, unless Salt has installed its own.
pub(crate) fn link_salt_call() -> Result<(), Failure> {
    links::make(Path::new(links::USUAL_FOLDER), &["salt-call"], &installed(Program::Minion))
}

/// The units that check passwords as root exist only while the configuration needs them.
fn set_up_pam_helper(is_needed: bool) -> Result<(), Failure> {
    const SOCKET: &str = "brine-pam.socket";
    let service = include_str!("../../../packaging/systemd/brine-pam@.service");
    let service = service.replace("/usr/bin/master", &installed(Program::Master).to_string_lossy());
    let units =
        [(SOCKET, include_str!("../../../packaging/systemd/brine-pam.socket")), ("brine-pam@.service", &service)];
    let files = units.map(|(name, text)| File::new(Path::new("/etc/systemd/system").join(name), text));
    let systemctl = |verb| run("systemctl", &[verb, SOCKET, "--now"][..2 + usize::from(systemd_runs())]);
    if is_needed {
        files.iter().try_for_each(File::write)?;
        return systemctl("enable");
    }
    if files[0].path.exists() {
        systemctl("disable")?;
        files
            .iter()
            .try_for_each(|file| fs::remove_file(&file.path).map_err(|error| cannot("remove", &file.path, error)))?;
    }
    Ok(())
}
