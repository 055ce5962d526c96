//! The flags that both programs take.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use brine_config::LogLevel;
use brine_proto::Arguments;
use clap::{Args, ValueEnum};

use crate::salt::SaltOutput;
use crate::{Failure, Paint};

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

    /// The program was started under one of Salt's names, and prints returns in Salt's shapes.
    #[arg(skip)]
    pub salt: Option<SaltOutput>,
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
    #[value(alias = "text")]
    Highstate,
    /// One JSON document
    Json,
    /// A line of JSON for each minion as it ends
    Jsonl,
    /// One YAML document
    Yaml,
    /// A command's output, byte for byte
    Raw,
    /// Each line of a return behind its minion's id
    Txt,
    /// The lists in a return as tables
    Table,
    /// A return as indented data, even that of a state run
    Nested,
    /// No returns; the exit code tells the outcome
    Quiet,
}

impl Format {
    pub fn is_data(self) -> bool {
        matches!(self, Self::Json | Self::Jsonl | Self::Yaml)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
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
    /// As `full`, with each state's ID in place of its name
    FullId,
    /// The same for `changes`
    ChangesId,
    /// The same for `mixed`
    MixedId,
    /// The same for `terse`
    TerseId,
}

impl StateOutput {
    /// Whether a state gets a whole block.
    pub(crate) fn shows_whole(self, is_notable: bool, has_failed: bool) -> bool {
        match self {
            Self::Full | Self::FullId => true,
            Self::Changes | Self::ChangesId => is_notable,
            Self::Mixed | Self::MixedId => has_failed,
            Self::Terse | Self::TerseId => false,
        }
    }

    pub(crate) fn shows_ids(self) -> bool {
        matches!(self, Self::FullId | Self::ChangesId | Self::MixedId | Self::TerseId)
    }
}

/// Parses the words after a function's name, each `ARG` or `KEY=VALUE`.
pub fn parse_call(words: &[String]) -> Arguments {
    brine_render::parse_arguments(words)
}

/// Does the same for a job that may have several functions, whose arguments have `separator` between them.
pub fn parse_calls(function: &str, words: &[String], separator: &str) -> Result<Arguments, Failure> {
    let functions = brine_proto::job::functions(function).count();
    if functions == 1 {
        return Ok(parse_call(words));
    }
    let mut groups = vec![Vec::new()];
    for word in words {
        for (position, part) in word.split(separator).enumerate() {
            groups.extend((position > 0).then(Vec::new));
            groups.last_mut().into_iter().for_each(|group| group.extend((!part.is_empty()).then(|| part.to_owned())));
        }
    }
    if words.is_empty() {
        groups.resize(functions, Vec::new());
    }
    if groups.len() != functions {
        return Err(Failure::usage(format!(
            "there are {functions} functions, and arguments for {}\nhint: put `{separator}` between the arguments of one function and the next, or choose another word with --args-separator",
            groups.len()
        )));
    }
    Ok(brine_proto::job::join_arguments(groups.iter().map(|words| parse_call(words)).collect()))
}
