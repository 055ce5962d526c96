//! `master runner`.

use brine_api::Context;
use brine_config::MasterConfig;
use brine_console::{Failure, Format, OutputOptions, nested, parse_call, print, print_data};
use brine_core::pillar::{Keys, RenderRequest};
use brine_master_api::local::{Request, Response};
use brine_master_api::runners::{Effect, Runner};
use brine_master_api::{Returned, Start};
use brine_proto::job::{Exit, ORCHESTRATE};
use brine_proto::{Arguments, Value};
use clap::Args;

use super::client::{Client, unexpected};
use super::deadline;

const EXAMPLES: &str = "\
Examples:
  master runner doc.runner                                   list the runners
  master runner manage.down                                  list the minions that are not connected
  master runner fileserver.update                            fetch every git remote now
  master runner state.event 'salt/beacon/*'                  follow events as reaction files see them
  master runner reactor.show myco/deploy minion=web1 data='{version: 2}'     show what an event would start";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct RunnerArguments {
    /// Such as manage.up, jobs.active, or one of the tree's `_runners`
    function: String,

    /// The function's arguments, each read as YAML
    #[arg(value_name = "ARG | KEY=VALUE", allow_negative_numbers = true)]
    arguments: Vec<String>,
}

pub(super) fn call(config: &MasterConfig, function: &str, arguments: Arguments) -> Result<Returned, Failure> {
    let request = Request::Runner { function: function.to_owned(), arguments };
    let Response::Returned(returned) = Client::ask(config, &request)? else { return Err(unexpected()) };
    Ok(returned)
}

/// The runners that pillar templates call while a command renders them in its own process.
pub(super) struct DaemonsRunners(pub(super) MasterConfig);

impl Keys for DaemonsRunners {
    fn answer(&self, _: &Context, request: RenderRequest) -> brine_api::Result<Value> {
        let RenderRequest::Runner { name, arguments } = request else {
            brine_api::fail!("only runners are asked of the daemon")
        };
        match Runner::named(&name).map(|runner| runner.effect) {
            None => Ok(Value::Null),
            Some(Effect::Reads)
                if !arguments.named.contains_key("removekeys")
                    && (name != "manage.down" || arguments.positional.is_empty()) =>
            {
                let returned = call(&self.0, &name, arguments)
                    .map_err(|failure| format!("the runner `{name}`: {}", failure.message));
                Ok(returned.map_err(brine_api::Error::new)?.into_pair().into())
            }
            Some(_) => brine_api::fail!("a template may not run {name}"),
        }
    }
}

/// Prints each event on a line: its tag, a tab, and its data as JSON.
pub(super) fn follow_events(config: &MasterConfig, runner: &Runner, arguments: Arguments) -> Result<Exit, Failure> {
    let given = brine_api::bind(runner.name(), runner.parameters, arguments).map_err(Failure::usage)?;
    let mut left = given.value("count").as_int().and_then(|count| usize::try_from(count).ok()).unwrap_or(usize::MAX);
    let is_counted = left != usize::MAX;
    let (mut named, format) =
        (given.named.clone(), if given.flag("pretty", false) { Format::Json } else { Format::Jsonl });
    while left > 0 && !super::events::reader_has_gone() {
        if deadline::has_passed() {
            return Ok(if is_counted { Exit::Incomplete } else { Exit::Success });
        }
        // The master answers an idle request only after a while, so it is told how long there is.
        named.insert("timeout", deadline::time_left().map(|left| left.as_secs_f64()));
        let found = call(config, runner.name(), Arguments { positional: Vec::new(), named: named.clone() })?.value;
        named.insert("after", found.get("position").cloned());
        for event in found.get("events").into_iter().flat_map(Value::one_or_many).take(left) {
            left -= 1;
            if let (Some(tag), Some(data), false) = (event.get("tag"), event.get("data"), given.flag("quiet", false)) {
                print(&format!("{}\t", brine_proto::text::printable(&tag.to_string())));
                print_data(format, data);
            }
        }
    }
    Ok(Exit::Success)
}

pub(super) fn run(config: &MasterConfig, output: &OutputOptions, written: &RunnerArguments) -> Result<Exit, Failure> {
    let arguments = parse_call(&written.arguments);
    match Runner::named(&written.function) {
        Some(runner) if runner.name() == "state.event" => return follow_events(config, runner, arguments),
        // As data, it has the shape that Salt's runner gives.
        Some(runner) if runner.name() == ORCHESTRATE && !output.format.is_data() => {
            return super::run::start_and_wait(
                config,
                output,
                Start::Runner { function: ORCHESTRATE.to_owned(), arguments },
            );
        }
        _ => {}
    }
    let Returned { value, succeeded } = call(config, &written.function, arguments)?;
    match output.format {
        format if format.is_data() => print_data(format, &value),
        Format::Txt => print(&brine_console::txt(&value)),
        Format::Table => print(&brine_console::table(&value)),
        Format::Quiet => {}
        _ => print(&nested(&value, 0)),
    }
    Ok(if succeeded { Exit::Success } else { Exit::Failure })
}
