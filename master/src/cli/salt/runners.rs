//! `salt-run`.

use brine_console::salt::{Outputter, SaltOptions, VERSION};
use brine_console::{Failure, note, parse_call};
use brine_master_api::runners::Runner;
use brine_master_api::{Returned, Start};
use brine_proto::Value;
use brine_proto::job::Exit;
use clap::Parser;

use crate::cli::{run, runner};

/// Brine's `master runner`, for scripts that were written for Salt.
#[derive(Parser)]
#[command(name = "salt-run", version = VERSION, args_override_self = true, infer_long_args = true)]
pub(super) struct SaltRun {
    #[arg(default_value = "doc.runner")]
    function: String,

    #[arg(value_name = "ARG | KEY=VALUE", allow_negative_numbers = true)]
    arguments: Vec<String>,

    /// Start the runner as a job, and return at once
    #[arg(long = "async")]
    background: bool,

    /// List the runners
    #[arg(short, long, alias = "documentation")]
    doc: bool,

    /// Accepted, and without effect
    #[arg(short = 't', long = "timeout", value_name = "SECONDS")]
    _timeout: Option<String>,

    #[command(flatten)]
    options: SaltOptions,
}

fn is_state_return(returned: &Value) -> bool {
    returned.as_map().is_some_and(|states| states.values().any(|state| state.get("__run_num__").is_some()))
}

impl SaltRun {
    pub(super) fn execute(self) -> Result<Exit, Failure> {
        let (config, _) = super::begin(&self.options)?;
        let (function, arguments) = if self.doc {
            ("doc.runner".to_owned(), parse_call(&[]))
        } else {
            (self.function.clone(), parse_call(&self.arguments))
        };
        if let Some(events) = Runner::named(&function).filter(|runner| runner.name() == "state.event") {
            return runner::follow_events(&config, events, arguments);
        }
        if self.background {
            let started = run::submit(&config, Start::Runner { function, arguments }, None)?;
            note(&format!("The runner is job {0}, and its events have the tag salt/run/{0}.", started.jid));
            return Ok(Exit::Success);
        }
        let Returned { mut value, succeeded } = runner::call(&config, &function, arguments)?;
        if let (Value::Map(documented), true) = (&mut value, self.doc && self.function != function) {
            documented.entries_mut().retain(|name, _| name.to_string().starts_with(&self.function));
        }
        let output = &self.options.output;
        let in_wrapping =
            value.get("data").filter(|_| value.get("outputter").and_then(Value::as_str) == Some("highstate"));
        match in_wrapping.filter(|_| output.out.is_none_or(|out| out == Outputter::Highstate)) {
            Some(returns) => output.print(returns, Outputter::Highstate),
            None if value.as_map().is_some_and(|returns| returns.values().any(is_state_return)) => {
                output.print(&value, Outputter::Highstate)
            }
            None => output.print(&value, Outputter::Nested),
        }
        Ok(if succeeded { Exit::Success } else { Exit::Failure })
    }
}
