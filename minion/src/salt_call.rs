//! The minion under the name `salt-call`: `minion call` with the flags and output formats that scripts pass to Salt.

use std::path::{Path, PathBuf};

use brine_config::{LogLevel, MinionConfig, OneOrMany};
use brine_console::{Failure, Format, OutputOptions, StateOutput, print, start_logging};
use brine_proto::Value;
use brine_proto::job::{Exit, MinionRecord};
use brine_proto::text::printable;
use clap::{Parser, ValueEnum};

use crate::call::{CallArguments, call};

const NAME: &str = "salt-call";

/// Brine's `minion call`, for scripts that were written for Salt.
#[derive(Parser)]
#[command(name = NAME, version = concat!("3008 (Brine ", env!("CARGO_PKG_VERSION"), ")"))]
#[command(args_override_self = true, infer_long_args = true)]
struct SaltCall {
    #[command(flatten)]
    call: CallArguments,

    /// The folder of minion.yaml
    #[arg(short, long, env = "BRINE_CONFIG_DIR", value_name = "DIR")]
    config_dir: Option<PathBuf>,

    #[arg(short, long, value_parser = log_level, value_name = "LEVEL")]
    log_level: Option<LogLevel>,

    /// Use this master instead of the configured one
    #[arg(long)]
    master: Option<brine_config::MasterAddress>,

    #[arg(long, alias = "output", value_enum, default_value_t = Outputter::Nested, value_name = "FORMAT")]
    out: Outputter,

    /// A negative number puts JSON on one line
    #[arg(long, alias = "output-indent", allow_negative_numbers = true, value_name = "SPACES")]
    out_indent: Option<i32>,

    /// Write the output to this file
    #[arg(long, alias = "output-file", value_name = "FILE")]
    out_file: Option<PathBuf>,

    /// full, changes, mixed or terse
    #[arg(long, alias = "state_output", value_parser = state_output, default_value = "full", value_name = "WHICH")]
    state_output: StateOutput,

    #[arg(long, alias = "state_verbose", default_value = "true", value_name = "BOOL", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    state_verbose: bool,

    #[arg(long, alias = "no-colour")]
    no_color: bool,

    /// Accepted, and without effect
    #[arg(long = "force-color", visible_aliases = ["force-colour", "hard-crash", "no-return-event", "refresh-grains-cache", "skip-grains"])]
    _switches: bool,

    /// Stop waiting for the master, or for another state run, after this long
    #[arg(short, long, value_parser = brine_proto::duration::parse, value_name = "DURATION")]
    timeout: Option<std::time::Duration>,

    /// Accepted, and without effect
    #[arg(long = "log-file", visible_alias = "log-file-level", value_name = "VALUE")]
    _settings: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Outputter {
    #[value(alias = "highstate")]
    Nested,
    Json,
    Yaml,
    Txt,
    #[value(alias = "pprint")]
    Raw,
    NewlineValuesOnly,
    Quiet,
}

fn log_level(name: &str) -> Result<LogLevel, String> {
    match name {
        "all" | "garbage" => "trace",
        "profile" => "info",
        other => other,
    }
    .parse()
}

fn state_output(name: &str) -> Result<StateOutput, String> {
    StateOutput::from_str(name.trim_end_matches("_id"), true)
}

pub(crate) fn is_own_name() -> bool {
    std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with(NAME))
}

pub(crate) fn execute() -> Result<Exit, Failure> {
    // Salt has two flags that stand for a function.
    let words = std::env::args_os().map(|word| match word.to_str() {
        Some("-g" | "--grains") => "grains.items".into(),
        Some("-d" | "--doc") => "sys.doc".into(),
        _ => word,
    });
    let mut given = SaltCall::parse_from(words);
    if let Some(folder) = given.config_dir.as_ref().filter(|folder| holds_only_salts_files(folder)) {
        return Err(Failure::usage(format!(
            "{0} holds Salt's configuration, not Brine's\nhint: minion -c {0} import-config {0} --write",
            folder.display()
        )));
    }
    let mut config = MinionConfig::load(given.config_dir.as_deref())?;
    config.log_level = given.log_level;
    config.master = given.master.map_or(config.master, |master| OneOrMany(vec![master]));
    start_logging(config.log_level);
    if let Some(path) = &given.out_file {
        let redirected = std::fs::File::create(path).and_then(|file| Ok(rustix::stdio::dup2_stdout(file)?));
        redirected.map_err(|error| Failure::usage(format!("cannot write {}: {error}", path.display())))?;
    }
    let mut format = Format::Highstate;
    match given.out {
        Outputter::Nested => {}
        Outputter::Yaml => format = Format::Yaml,
        Outputter::Json if given.out_indent.is_none_or(|indent| indent >= 0) => format = Format::Json,
        Outputter::Json => given.call.printer = Some(|record| brine_console::print_data(Format::Jsonl, &keyed(record))),
        Outputter::Txt => given.call.printer = Some(|record| print_lines("local: ", &record.return_or_status())),
        Outputter::Raw => given.call.printer = Some(|record| print_lines("", &keyed(record))),
        Outputter::NewlineValuesOnly => {
            given.call.printer =
                Some(|record| record.return_or_status().one_or_many().iter().for_each(|item| print_lines("", item)));
        }
        Outputter::Quiet => given.call.printer = Some(|_| {}),
    }
    let SaltCall { state_output, state_verbose, no_color, .. } = given;
    call(config, &OutputOptions { format, state_output, state_verbose, no_color }, given.timeout, given.call)
}

fn holds_only_salts_files(folder: &Path) -> bool {
    folder.join("minion").is_file()
        && !["minion.yaml", "minion.d/00-salt.yaml"].iter().any(|own| folder.join(own).exists())
}

fn keyed(record: &MinionRecord) -> Value {
    brine_proto::map! {"local" => record.return_or_status()}.into()
}

fn print_lines(lead: &str, value: &Value) {
    value.to_string().split('\n').for_each(|line| print(&format!("{lead}{}\n", printable(line))));
}
