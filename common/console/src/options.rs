//! The flags that both programs take.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use brine_config::LogLevel;
use brine_proto::Arguments;
use clap::{Args, ValueEnum};

use crate::Paint;

#[derive(Args, Debug)]
#[command(next_help_heading = "Global options")]
pub struct CommonOptions {
    /// The folder of the configuration file [default: /etc/brine]
    #[arg(short, long, global = true, env = "BRINE_CONFIG_DIR", value_name = "DIR")]
    pub config_dir: Option<PathBuf>,

    /// quiet, error, warning, info, debug or trace
    #[arg(short, long, global = true, value_name = "LEVEL")]
    pub log_level: Option<LogLevel>,

    /// Stop waiting after this long; a job that the master has goes on
    #[arg(short, long, global = true, value_parser = brine_proto::duration::parse, value_name = "DURATION")]
    pub timeout: Option<Duration>,

    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args, Clone, Debug)]
pub struct OutputOptions {
    /// How results are written
    #[arg(long = "out", alias = "output", global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub format: Format,

    /// Which states get a whole block; the others get one line
    #[arg(long, global = true, value_enum, default_value_t, value_name = "WHICH")]
    pub state_output: StateOutput,

    /// With `false`, leave out the states that succeeded without a change
    #[arg(long, global = true, default_value = "true", value_name = "BOOL", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    pub state_verbose: bool,

    /// Use no colour, even on a terminal
    #[arg(long, global = true)]
    pub no_color: bool,
}

impl OutputOptions {
    pub fn paint(&self) -> Paint {
        let refused = self.no_color || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Paint(!refused && std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Text for people
    #[default]
    #[value(alias = "nested", alias = "text")]
    Highstate,
    /// One JSON document
    Json,
    /// A line of JSON for each minion as it ends
    Jsonl,
    /// One YAML document
    Yaml,
    /// A command's output, byte for byte
    Raw,
}

impl Format {
    pub fn is_data(self) -> bool {
        matches!(self, Self::Json | Self::Jsonl | Self::Yaml)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum StateOutput {
    /// All
    #[default]
    Full,
    /// Those that changed or failed
    Changes,
    /// Those that failed
    Mixed,
    /// None
    Terse,
}

/// Parses the words after a function's name, each `ARG` or `KEY=VALUE`.
pub fn parse_call(words: &[String]) -> Arguments {
    brine_render::parse_arguments(words)
}
