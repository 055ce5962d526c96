//! `salt-ssh`, with its Saltfile.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use brine_config::{DEFAULT_DIR, MasterConfig};
use brine_console::salt::{Outputter, SaltOptions, VERSION};
use brine_console::{Failure, parse_call};
use brine_master_api::{Submission, TargetExpression};
use brine_proto::job::Exit;
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, Digest, Map, Value, map};
use brine_salt::SaltConfig;
use brine_setup::Import;
use brine_ssh::Host;
use clap::{CommandFactory, Parser};

use crate::cli::on_demand;
use crate::cli::ssh::LoginFlags;
use crate::cli::target::TargetFlags;
use crate::cli::wait::WaitFlags;

/// Brine's `master ssh`, for scripts that were written for Salt.
#[derive(Parser)]
#[command(name = "salt-ssh", version = VERSION, args_override_self = true, infer_long_args = true)]
pub(super) struct SaltSsh {
    #[arg(required_unless_present = "hosts")]
    target: Option<String>,

    /// A function and its arguments, or with -r a command
    #[arg(required_unless_present = "hosts", allow_negative_numbers = true, value_name = "FUNCTION [ARG]")]
    call: Vec<String>,

    /// Run a shell command instead of a function
    #[arg(short, long = "raw-shell", alias = "raw")]
    raw: bool,

    /// List the roster's hosts
    #[arg(short = 'H', long)]
    hosts: bool,

    /// Print all returns as one document at the end
    #[arg(short = 's', long = "static")]
    is_static: bool,

    /// Trust a host key that is not known yet. A changed one is still refused
    #[arg(short, long)]
    ignore_host_keys: bool,

    /// Check no host key, and remember none
    #[arg(long)]
    no_host_keys: bool,

    #[arg(long, value_name = "PASSWORD")]
    passwd: Option<String>,

    #[arg(long, value_name = "PASSPHRASE")]
    priv_passwd: Option<String>,

    #[arg(long)]
    identities_only: bool,

    /// How long a host may be silent while it is being logged in to
    #[arg(short, long, value_name = "SECONDS")]
    timeout: Option<u32>,

    /// Both kinds are recognised by their content
    #[arg(long = "roster", value_parser = ["flat", "ansible"])]
    _roster: Option<String>,

    #[arg(long = "saltfile", env = "SALT_SALTFILE", value_name = "FILE")]
    _saltfile: Option<PathBuf>,

    /// Accepted, and without effect
    #[arg(short = 'v', long = "verbose", visible_short_aliases = ['w', 'W'])]
    #[arg(visible_aliases = ["wipe", "rand-thin-dir", "regen-thin", "refresh", "refresh-cache"])]
    _switches: bool,

    /// Accepted, and without effect
    #[arg(long = "thin-extra-modules", visible_aliases = ["min-extra-modules", "python3-bin", "extra-filerefs"], value_name = "VALUE")]
    _for_the_archive: Option<String>,

    #[command(flatten)]
    options: SaltOptions,

    #[command(flatten)]
    login: LoginFlags,

    #[command(flatten)]
    kind: TargetFlags,
}

/// The flag that a key of a Saltfile stands for.
fn flag_of(key: &str) -> String {
    match key {
        "ssh_options" => "ssh-option",
        "output" => "out",
        "output_indent" => "out-indent",
        "output_file" => "out-file",
        other => other.trim_start_matches("ssh_"),
    }
    .replace('_', "-")
}

/// The section `salt-ssh` of the Saltfile, as flags. Keys that are no flags are passed over.
fn saltfile_flags() -> Result<Vec<OsString>, Failure> {
    let given = SaltSsh::command().ignore_errors(true).get_matches().get_one::<PathBuf>("_saltfile").cloned();
    let usual = [Some("Saltfile".into()), std::env::home_dir().map(|home| home.join(".salt/Saltfile"))];
    let Some(path) = given.or_else(|| usual.into_iter().flatten().find(|path| path.is_file())) else {
        return Ok(Vec::new());
    };
    let unusable = |cause: &dyn std::fmt::Display| Failure::usage(format!("cannot read {}: {cause}", path.display()));
    let text = std::fs::read_to_string(&path).map_err(|error| unusable(&error))?;
    let written = brine_render::yaml::load(text.trim_start_matches('\u{feff}')).map_err(|error| unusable(&error))?;
    let (command, mut flags) = (SaltSsh::command(), Vec::new());
    for (key, value) in written.get("salt-ssh").and_then(Value::as_map).into_iter().flatten() {
        let flag = flag_of(&key.to_string());
        match command.get_arguments().find(|known| known.get_long() == Some(&flag)) {
            Some(known) if known.get_action().takes_values() => {
                flags.extend(
                    value.one_or_many().iter().filter(|it| !it.is_null()).map(|it| format!("--{flag}={it}").into()),
                );
            }
            Some(_) if value.is_truthy() => flags.push(format!("--{flag}").into()),
            _ => {}
        }
    }
    Ok(flags)
}

/// Salt's folder, if that is what the command is to go by.
fn salts_folder(chosen: Option<&Path>) -> Option<PathBuf> {
    let has = |folder: &Path, names: &[&str]| names.iter().any(|name| folder.join(name).exists());
    let own = chosen.unwrap_or(Path::new(DEFAULT_DIR));
    let salts = chosen.unwrap_or(Path::new(brine_salt::DEFAULT_DIR));
    (!has(own, &["master.yaml", "master.d/00-salt.yaml"]) && has(salts, &["master", "roster"]))
        .then(|| salts.to_owned())
}

/// Translates Salt's settings afresh for each command, into a folder of the user's that also holds the store.
fn translate(folder: &Path) -> Result<PathBuf, Failure> {
    let folder = std::path::absolute(folder).map_err(Failure::usage)?;
    let home = brine_config::state_home()
        .ok_or_else(|| Failure::usage("HOME is not set, so there is no place for the store"))?;
    let name = Digest::of(folder.as_os_str().as_encoded_bytes()).to_string();
    let own = home.join("brine/salt-ssh").join(&name[..16]);
    let salt = SaltConfig::read(&folder.join("master")).map_err(Failure::usage)?;
    let mut import = Import::for_salt_ssh(&salt);
    import.settings.insert("data_dir", "data");
    import.replace(&own)?;
    Ok(own)
}

impl SaltSsh {
    pub(super) fn execute() -> Result<Exit, Failure> {
        let mut words = std::env::args_os();
        let mut this = Self::parse_from(words.next().into_iter().chain(saltfile_flags()?).chain(words));
        if let Some(folder) = salts_folder(this.options.config_dir.as_deref()) {
            this.options.config_dir = Some(translate(&folder)?);
        }
        let (mut config, output): (MasterConfig, _) = super::begin(&this.options)?;
        on_demand::choose_data_dir(&mut config, true);
        this.login.accept_new |= this.ignore_host_keys;
        if this.no_host_keys {
            this.login
                .ssh_option
                .extend(["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"].map(str::to_owned));
        }
        let mut flags = map! {"passwd" => this.passwd, "priv_passwd" => this.priv_passwd, "timeout" => this.timeout};
        flags.insert("identities_only", this.identities_only);
        flags.entries_mut().retain(|_, value| value.is_truthy());
        let everyone = || TargetExpression { kind: TargetKind::Glob, text: "*".to_owned() };
        let target = this.target.filter(|_| !this.hosts).map_or_else(everyone, |text| this.kind.expression(text));
        let mut hosts = this.login.hosts(&config, &target, [map! {"user" => "root"}, flags])?;
        let Some((function, rest)) = this.call.split_first().filter(|_| !this.hosts) else {
            let listed: Map = hosts.iter().map(|host| (host.id.as_str(), host.address())).collect();
            let file = this.login.roster_file.unwrap_or(config.roster_file).display().to_string();
            this.options.output.print(&map! {file => listed}.into(), Outputter::Nested);
            return Ok(Exit::Success);
        };
        let job = if this.raw {
            hosts.iter_mut().for_each(Host::leave_out_sudo);
            Submission::plain(target, "cmd.run_all", Arguments::positional([this.call.join(" ")]).with("rstrip", false))
        } else {
            Submission::plain(target, function, parse_call(rest))
        };
        let wait = WaitFlags::for_salt(this.is_static, false);
        this.login.start(&config, job, hosts, Some(&wait))?.wait(&config, &output, &wait)
    }
}
