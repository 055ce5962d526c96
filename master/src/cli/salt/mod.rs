//! The master under the names `salt`, `salt-key`, `salt-run`, `salt-ssh`, `salt-cp` and `salt-cloud`, for scripts that
//! were written for Salt.

mod cloud;
mod copy;
mod keys;
mod publish;
mod runners;
mod ssh;

use brine_config::MasterConfig;
use brine_console::salt::{SaltOptions, is_called};
use brine_console::{Failure, OutputOptions};
use brine_proto::job::Exit;
use clap::Parser;

/// `None` unless the program was started under one of those names.
pub(super) fn execute() -> Option<Result<Exit, Failure>> {
    let commands: [(&str, fn() -> _); 6] = [
        ("salt", || publish::Salt::parse().execute()),
        ("salt-key", || keys::SaltKey::parse().execute()),
        ("salt-run", || runners::SaltRun::parse().execute()),
        ("salt-ssh", ssh::SaltSsh::execute),
        ("salt-cp", || copy::SaltCp::parse().execute()),
        ("salt-cloud", || cloud::SaltCloud::parse().execute()),
    ];
    commands.into_iter().find(|(name, _)| is_called(name)).map(|(_, execute)| execute())
}

fn begin(options: &SaltOptions) -> Result<(MasterConfig, OutputOptions), Failure> {
    let output = options.begin("master")?;
    Ok((MasterConfig::load_readable(options.config_dir.as_deref())?, output))
}
