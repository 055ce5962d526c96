//! The subcommands that this crate adds to the two programs.

use std::path::{Path, PathBuf};

use brine_config::{DEFAULT_DIR, MasterConfig, MinionConfig};
use brine_console::{Failure, OutputOptions, print, print_bytes};
use brine_proto::job::Exit;
use brine_salt::SaltConfig;
use clap::Subcommand;
use clap_complete::Shell;

use crate::encrypt::Encrypt;
use crate::import::{Import, ImportConfig};
use crate::install::{InstallService, link_salt_call};
use crate::links::Link;
use crate::program::{PACKAGE_PREFIX, Program};

#[derive(Subcommand)]
pub enum MasterCommand {
    /// Encrypt a pillar value from standard input with this master's age key
    Encrypt(Encrypt),
    /// Set this program up as a systemd service, and start it
    InstallService(InstallService),
    /// Link salt, salt-key, salt-run, salt-ssh, salt-cp and salt-cloud to this program, for scripts that call those
    Link(Link),
    #[command(flatten)]
    Shared(SharedCommand),
}

#[derive(Subcommand)]
pub enum MinionCommand {
    /// Set this program up as a systemd service, and start it
    InstallService {
        #[command(flatten)]
        service: InstallService,

        /// Also link /usr/local/bin/salt-call to it, for scripts and formulas that call that
        #[arg(long)]
        salt_call: bool,
    },
    #[command(flatten)]
    Shared(SharedCommand),
}

#[derive(Subcommand)]
pub enum SharedCommand {
    /// Turn Salt's configuration into Brine's, and say what becomes of each part
    ImportConfig(ImportConfig),
    /// Say whether the daemon would accept its configuration
    CheckConfig,
    /// Print a shell's completion script
    Completions { shell: Shell },
    /// Write what a package holds into a folder that stands for /
    #[command(hide = true)]
    PackageFiles { root: PathBuf },
}

impl MasterCommand {
    /// `command_line` is the whole program's, for manual pages and completions.
    pub fn run(
        self,
        config: &MasterConfig,
        output: &OutputOptions,
        command_line: &clap::Command,
        validate: impl Fn() -> Result<(), Failure>,
        survey: fn(&SaltConfig, &mut Import),
    ) -> Result<Exit, Failure> {
        match self {
            Self::Encrypt(encrypt) => encrypt.run(config),
            Self::InstallService(service) => service.master(config, command_line),
            Self::Link(link) => link.run(),
            Self::Shared(command) => {
                command.run(Program::Master, &config.folder, output, command_line, validate, survey)
            }
        }
        .map(|()| Exit::Success)
    }
}

impl MinionCommand {
    /// `command_line` is the whole program's, for manual pages and completions.
    pub fn run(
        self,
        config: &MinionConfig,
        output: &OutputOptions,
        command_line: &clap::Command,
    ) -> Result<Exit, Failure> {
        // The unit tells a host that has not joined yet from a broken one by this exit code.
        let validate = || {
            config.minion_id()?;
            config.masters().map(drop).map_err(|error| Failure::new(Exit::Incomplete, error))
        };
        match self {
            Self::InstallService { service, salt_call } => {
                service.minion(config, command_line).and_then(|()| if salt_call { link_salt_call() } else { Ok(()) })
            }
            Self::Shared(command) => {
                command.run(Program::Minion, &config.folder, output, command_line, validate, |_, _| {})
            }
        }
        .map(|()| Exit::Success)
    }
}

impl SharedCommand {
    fn run(
        self,
        program: Program,
        folder: &Path,
        output: &OutputOptions,
        command_line: &clap::Command,
        validate: impl Fn() -> Result<(), Failure>,
        survey: fn(&SaltConfig, &mut Import),
    ) -> Result<(), Failure> {
        match self {
            Self::ImportConfig(import) => import.run(program, folder, output, survey)?,
            Self::CheckConfig => {
                validate()?;
                print(&format!("The configuration in {} is valid.\n", folder.display()));
            }
            Self::Completions { shell } => print_bytes(&program.completions(shell, command_line)),
            Self::PackageFiles { root } => {
                let mut files = vec![program.binary(PACKAGE_PREFIX)?, program.configuration(Path::new(DEFAULT_DIR))];
                files.extend(program.service_files(PACKAGE_PREFIX, "/usr/lib"));
                files.extend(program.help_files(PACKAGE_PREFIX, command_line));
                files.into_iter().try_for_each(|file| file.under(&root).write())?;
            }
        }
        Ok(())
    }
}
