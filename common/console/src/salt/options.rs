//! The flags that every one of Salt's commands takes.

use std::path::{Path, PathBuf};

use brine_config::LogLevel;
use clap::Args;

use super::SaltOutput;
use crate::{Failure, Format, OutputOptions, start_logging};

/// Scripts read Salt's release from `--version`.
pub const VERSION: &str = concat!("3008 (Brine ", env!("CARGO_PKG_VERSION"), ")");

/// Whether this process was started under that name.
pub fn is_called(name: &str) -> bool {
    std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with(name))
}

#[derive(Args)]
pub struct SaltOptions {
    /// The folder of Brine's configuration
    #[arg(short, long, env = "BRINE_CONFIG_DIR", value_name = "DIR")]
    pub config_dir: Option<PathBuf>,

    #[command(flatten)]
    pub output: SaltOutput,

    /// Accepted, and without effect
    #[arg(long = "log-file", visible_alias = "log-file-level", value_name = "VALUE")]
    _log_file: Option<String>,

    /// Accepted, and without effect
    #[arg(long = "hard-crash")]
    _hard_crash: bool,

    #[arg(long, value_parser = log_level, value_name = "LEVEL", short)]
    pub log_level: Option<LogLevel>,
}

fn log_level(name: &str) -> Result<LogLevel, String> {
    match name {
        "all" | "garbage" => "trace",
        "profile" => "info",
        other => other,
    }
    .parse()
}

impl SaltOptions {
    /// Starts the log and opens `--out-file`. `program` is `master` or `minion`.
    pub fn begin(&self, program: &str) -> Result<OutputOptions, Failure> {
        let own_files = [format!("{program}.yaml"), format!("{program}.d/00-salt.yaml")];
        let is_salts = |folder: &&PathBuf| {
            folder.join(program).is_file() && !own_files.iter().any(|own| folder.join(own).exists())
        };
        if let Some(folder) = self.config_dir.as_ref().filter(is_salts) {
            return Err(Failure::usage(format!(
                "{0} holds Salt's configuration, not Brine's\nhint: leave out -c, or run: {program} -c {0} import-config {0} --write",
                folder.display()
            )));
        }
        start_logging(self.log_level);
        self.output.redirect()?;
        let SaltOutput { state_output, state_verbose, no_color, .. } = self.output;
        // Nothing but the returns belongs on standard output, as with a format for data.
        Ok(OutputOptions {
            format: Format::Json,
            state_output,
            state_verbose,
            no_color,
            salt: Some(self.output.clone()),
        })
    }
}
