//! `master cloud`.

use std::path::{Path, PathBuf};

use brine_config::MasterConfig;
use brine_console::{Failure, OutputOptions, Table, note, parse_call, print, print_data, warn};
use brine_master_api::{Returned, Start};
use brine_proto::job::Exit;
use brine_proto::text::{count, one_line, printable};
use brine_proto::{Arguments, JobId, Map, Value, map};
use clap::{Args, Subcommand};

use super::run::{self, Attendance};
use super::{keys, runner};

#[derive(Subcommand)]
pub(super) enum CloudCommand {
    /// Create the machines of a map file that do not exist yet
    Map {
        /// A file, or a salt:// address
        map: PathBuf,

        #[command(flatten)]
        flags: CreateFlags,
    },
    /// Create machines from a profile
    Create {
        #[arg(id = "from", value_name = "PROFILE")]
        profile: String,

        /// The machines' names, and any settings to lay over the profile's
        #[arg(required = true, value_name = "NAME | KEY=VALUE")]
        machines: Vec<String>,

        #[command(flatten)]
        flags: CreateFlags,
    },
    /// List each provider's machines, and whether Brine made them
    List {
        /// Only this provider's
        provider: Option<String>,

        /// Only those of this map
        #[arg(short, long, value_name = "FILE")]
        map: Option<PathBuf>,
    },
    /// Destroy machines that Brine made, and delete their keys and their mine entries
    Destroy {
        #[arg(required_unless_present = "map", value_name = "NAME")]
        machines: Vec<String>,

        /// Destroy the machines of this map
        #[arg(short, long, value_name = "FILE")]
        map: Option<PathBuf>,

        #[command(flatten)]
        flags: RunFlags,
    },
    /// Make machines no longer Brine's to destroy; they and their keys stay
    Forget {
        #[arg(required = true, value_name = "NAME")]
        machines: Vec<String>,

        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Args)]
pub(super) struct RunFlags {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// Show the plan, and change nothing
    #[arg(long)]
    test: bool,

    /// Work on at most this many machines at a time [default: 50]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_parallel: Option<u32>,

    #[command(flatten)]
    attendance: Attendance,
}

#[derive(Args)]
pub(super) struct CreateFlags {
    /// Return once the machines exist; each still joins and runs its highstate
    #[arg(long)]
    no_wait: bool,

    #[command(flatten)]
    run: RunFlags,
}

/// The arguments that give a runner a map. A local file goes as text, since the master's user may be unable to read it.
pub(super) fn map_arguments(map: Option<&Path>) -> Result<Arguments, Failure> {
    let Some(map) = map else { return Ok(Arguments::default()) };
    if let Some(address) = map.to_str().filter(|address| address.starts_with("salt://")) {
        return Ok(Arguments::default().with("path", address));
    }
    let unreadable = |error| Failure::usage(format!("cannot read the map {}: {error}", map.display()));
    let (path, text) =
        (std::path::absolute(map).map_err(unreadable)?, std::fs::read_to_string(map).map_err(unreadable)?);
    Ok(Arguments::default().with("path", path.to_string_lossy().into_owned()).with("map_data", text))
}

/// A runner's entries, by machine or by provider. Anything else is an error that concerns none of them alone.
pub(super) fn entries(Returned { value, .. }: Returned) -> Result<Map, Failure> {
    match value {
        Value::Map(entries) => Ok(entries),
        errors => Err(Failure::usage(errors.one_or_many().iter().map(Value::to_string).collect::<Vec<_>>().join("\n"))),
    }
}

/// What a runner would do for each machine.
pub(super) struct Plan(pub(super) Map);

impl Plan {
    pub(super) fn of(config: &MasterConfig, runner: &str, arguments: &Arguments) -> Result<Self, Failure> {
        entries(runner::call(config, runner, arguments.clone().with("test", true))?).map(Self)
    }

    pub(super) fn exit(&self) -> Exit {
        if self.0.values().any(|entry| entry.get("Error").is_some()) { Exit::Failure } else { Exit::Success }
    }

    /// The machines for which something is to be done.
    pub(super) fn pending(&self) -> Vec<Value> {
        self.0
            .iter()
            .filter(|(_, entry)| entry.get("changed").is_some_and(Value::is_truthy))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub(super) fn text(&self) -> String {
        let line = |(name, entry): (&Value, &Value)| {
            let (mark, text) = match entry.get("Error") {
                Some(error) => ("!", format!("{name}: {error}")),
                None => (
                    if entry.get("changed").is_some_and(Value::is_truthy) { "*" } else { " " },
                    entry.get("comment").map(Value::to_string).unwrap_or_default(),
                ),
            };
            format!("{mark} {}\n", printable(&text).replace('\n', "\n    "))
        };
        self.0.iter().map(line).collect()
    }

    /// Shows the plan and asks. The arguments that it returns name the machines that were shown, and no others.
    pub(super) fn confirm(&self, arguments: Arguments, yes: bool) -> Result<Arguments, Failure> {
        note(self.text().trim_end());
        if self.exit() != Exit::Success {
            return Err(Failure::new(Exit::Failure, "nothing was changed, since the plan has errors"));
        }
        if !yes {
            keys::confirm(&format!("This concerns {}.", count(self.pending().len(), "machine")))?;
        }
        Ok(arguments.with("instances", self.pending()))
    }
}

/// The entries of a job that has ended, by machine.
pub(super) fn outcome(config: &MasterConfig, jid: &JobId) -> Result<Map, Failure> {
    let returns = runner::call(config, "jobs.lookup_jid", Arguments::positional([jid.to_string()]))?.value;
    let value = returns.as_map().and_then(|returns| returns.values().next()).cloned().unwrap_or_default();
    entries(Returned { value: brine_master_api::machines::by_machine(value), succeeded: true })
}

fn show(output: &OutputOptions, plan: &Plan) -> Exit {
    if output.format.is_data() {
        print_data(output.format, &plan.0.clone().into());
    } else if plan.0.is_empty() {
        note("The map has no machines.");
    } else {
        print(&plan.text());
    }
    plan.exit()
}

fn carry_out(
    config: &MasterConfig,
    output: &OutputOptions,
    runner: &str,
    arguments: Arguments,
    flags: &RunFlags,
) -> Result<Exit, Failure> {
    let arguments = arguments.with("max_parallel", flags.max_parallel);
    let plan = Plan::of(config, runner, &arguments)?;
    if flags.test || plan.pending().is_empty() {
        return Ok(show(output, &plan));
    }
    let start = Start::Runner { function: runner.to_owned(), arguments: plan.confirm(arguments, flags.yes)? };
    let started = run::submit(config, start, flags.attendance.waiting())?;
    let Some(wait) = flags.attendance.waiting().filter(|_| output.format.is_data()) else {
        return started.attend(config, output, &flags.attendance);
    };
    let jid = started.jid.clone();
    let exit = started.wait(config, &OutputOptions { format: brine_console::Format::Quiet, ..output.clone() }, wait)?;
    let mut all = plan.0;
    all.extend(outcome(config, &jid)?);
    print_data(output.format, &all.into());
    Ok(exit)
}

fn create(
    config: &MasterConfig,
    output: &OutputOptions,
    runner: &str,
    arguments: Arguments,
    mut settings: Map,
    flags: &CreateFlags,
) -> Result<Exit, Failure> {
    settings.extend(flags.no_wait.then_some(("wait", false)));
    carry_out(config, output, runner, arguments.with("vm_overrides", settings), &flags.run)
}

fn list(config: &MasterConfig, output: &OutputOptions, arguments: Arguments) -> Result<Exit, Failure> {
    let providers = Plan(entries(runner::call(config, "cloud.query", arguments)?)?);
    if output.format.is_data() {
        return Ok(show(output, &providers));
    }
    let mut table = Table::new(&["MACHINE", "PROVIDER", "ID", "STATE", "SIZE", "ADDRESSES", "BRINE'S"]);
    for (provider, drivers) in &providers.0 {
        drivers.get("Error").inspect(|error| warn(&error.to_string()));
        for (name, machine) in drivers.as_map().into_iter().flat_map(Map::values).filter_map(Value::as_map).flatten() {
            let field = |key| {
                machine.get(key).map_or(&[][..], Value::one_or_many).iter().map(Value::to_string).collect::<Vec<_>>()
            };
            let state = if machine.as_map().is_some() { field("state") } else { vec!["absent".to_owned()] };
            let is_own = machine.get("managed").map(|own| if own.is_truthy() { "yes" } else { "no" }.to_owned());
            let cells = [
                vec![name.to_string()],
                vec![provider.to_string()],
                field("id"),
                state,
                field("size"),
                [field("public_ips"), field("private_ips")].concat(),
                Vec::from_iter(is_own),
            ];
            table.row(cells.map(|words| one_line(&words.join(" "), 60)));
        }
    }
    print(&table.to_string());
    Ok(providers.exit())
}

pub(super) fn execute(config: &MasterConfig, output: &OutputOptions, command: CloudCommand) -> Result<Exit, Failure> {
    match command {
        CloudCommand::Map { map, flags } => {
            create(config, output, "cloud.map_run", map_arguments(Some(&map))?, Map::new(), &flags)
        }
        CloudCommand::Create { profile, machines, flags } => {
            // A name stays as it was typed, even if YAML would read it as a number.
            let (settings, names): (Vec<_>, Vec<_>) = machines.into_iter().partition(|word| word.contains('='));
            let Arguments { positional, named } = parse_call(&settings);
            if named.contains_key("test") {
                return Err(Failure::usage("`test` is not a machine's setting\nhint: --test shows the plan"));
            }
            if let Some(stray) = positional.first() {
                return Err(Failure::usage(format!("`{stray}` is neither a name nor KEY=VALUE")));
            }
            let arguments = Arguments { positional: Vec::new(), named: map! {"prof" => profile, "instances" => names} };
            create(config, output, "cloud.profile", arguments, named, &flags)
        }
        CloudCommand::List { provider, map } => {
            list(config, output, map_arguments(map.as_deref())?.with("provider", provider))
        }
        CloudCommand::Destroy { machines, map, flags } => carry_out(
            config,
            output,
            "cloud.destroy",
            map_arguments(map.as_deref())?.with("instances", machines),
            &flags,
        ),
        CloudCommand::Forget { machines, yes } => {
            let arguments = Arguments::default().with("instances", machines);
            let arguments = Plan::of(config, "cloud.forget", &arguments)?.confirm(arguments, yes)?;
            Ok(show(output, &Plan(entries(runner::call(config, "cloud.forget", arguments)?)?)))
        }
    }
}
