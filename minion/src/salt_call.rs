//! The minion under the name `salt-call`: `minion call` with the flags and output formats that scripts pass to Salt.

use brine_config::{MinionConfig, OneOrMany};
use brine_console::Failure;
use brine_console::salt::{SaltOptions, VERSION};
use brine_proto::job::Exit;
use clap::Parser;

use crate::call::{CallArguments, call};

pub(crate) const NAME: &str = "salt-call";

/// Brine's `minion call`, for scripts that were written for Salt.
#[derive(Parser)]
#[command(name = NAME, version = VERSION, args_override_self = true, infer_long_args = true)]
struct SaltCall {
    #[command(flatten)]
    call: CallArguments,

    /// Use this master instead of the configured one
    #[arg(long)]
    master: Option<brine_config::MasterAddress>,

    /// Stop waiting for the master, or for another state run, after this long
    #[arg(short, long, value_parser = brine_proto::duration::parse, value_name = "DURATION")]
    timeout: Option<std::time::Duration>,

    /// Accepted, and without effect
    #[arg(long = "no-return-event", visible_aliases = ["refresh-grains-cache", "skip-grains"])]
    _switches: bool,

    #[command(flatten)]
    options: SaltOptions,
}

pub(crate) fn execute() -> Result<Exit, Failure> {
    // Salt has two flags that stand for a function.
    let words = std::env::args_os().map(|word| match word.to_str() {
        Some("-g" | "--grains") => "grains.items".into(),
        Some("-d" | "--doc") => "sys.doc".into(),
        _ => word,
    });
    let given = SaltCall::parse_from(words);
    let output = given.options.begin("minion")?;
    let mut config = MinionConfig::load(given.options.config_dir.as_deref())?;
    config.log_level = given.options.log_level;
    config.master = given.master.map_or(config.master, |master| OneOrMany(vec![master]));
    call(config, &output, given.timeout, given.call)
}
