//! `salt-cloud`.

use std::path::PathBuf;

use brine_config::MasterConfig;
use brine_console::salt::{Outputter, SaltOptions, VERSION};
use brine_console::{Failure, Format, OutputOptions};
use brine_master_api::Start;
use brine_proto::job::Exit;
use brine_proto::{Arguments, Map};
use clap::{ArgGroup, Parser};

use crate::cli::cloud::{self, Plan};
use crate::cli::wait::WaitFlags;
use crate::cli::{run, runner};

/// Brine's `master cloud`, for scripts that were written for Salt.
#[derive(Parser)]
#[command(name = "salt-cloud", version = VERSION, args_override_self = true, infer_long_args = true)]
#[command(group = ArgGroup::new("task").args([
    "profile", "destroy", "action", "function", "query", "full_query", "select_query",
    "list_providers", "list_profiles", "list_images", "list_sizes", "list_locations",
]))]
pub(super) struct SaltCloud {
    /// The machines
    names: Vec<String>,

    /// Create the machines from this profile
    #[arg(short, long, conflicts_with = "map")]
    profile: Option<String>,

    /// Create the machines of this map, or destroy, query or act on them
    #[arg(short, long)]
    map: Option<PathBuf>,

    /// Destroy the machines
    #[arg(short, long)]
    destroy: bool,

    /// Do show_instance, start, stop or reboot for the machines
    #[arg(short, long)]
    action: Option<String>,

    /// List the machines
    #[arg(short = 'Q', long)]
    query: bool,

    /// List all that the providers say of the machines
    #[arg(short = 'F', long)]
    full_query: bool,

    /// List the fields that `query.selection` names
    #[arg(short = 'S', long)]
    select_query: bool,

    /// List the providers
    #[arg(long)]
    list_providers: bool,

    /// List the profiles of a provider, or of `all`
    #[arg(long, value_name = "PROVIDER")]
    list_profiles: Option<String>,

    /// List the images of a provider, or of `all`
    #[arg(long, value_name = "PROVIDER")]
    list_images: Option<String>,

    /// List the sizes of a provider, or of `all`
    #[arg(long, value_name = "PROVIDER")]
    list_sizes: Option<String>,

    /// List the locations of a provider, or of `all`
    #[arg(long, value_name = "PROVIDER")]
    list_locations: Option<String>,

    /// Create the machines in this region
    #[arg(short = 'L', long)]
    location: Option<String>,

    /// Create the machines without a minion
    #[arg(long)]
    no_deploy: bool,

    /// Do not ask
    #[arg(short = 'y', long)]
    assume_yes: bool,

    /// Accepted, and without effect: machines are always created in parallel
    #[arg(short = 'P', long = "parallel")]
    _parallel: bool,

    /// Accepted, and without effect
    #[arg(long = "script-args", value_name = "ARGUMENTS", allow_hyphen_values = true)]
    _script_args: Option<String>,

    /// Accepted, and without effect
    #[arg(short = 'k', long = "keep-tmp")]
    _keep_tmp: bool,

    #[arg(short = 'H', long, hide = true)]
    hard: bool,

    #[arg(short, long, hide = true)]
    function: Option<String>,

    #[command(flatten)]
    options: SaltOptions,
}

impl SaltCloud {
    /// The runner and its arguments, for a task that only reads.
    fn listing(&self, map: &Arguments) -> Option<(&'static str, Arguments)> {
        let of = |runner, provider: &Option<String>| {
            Some((runner, Arguments::default().with("provider", provider.clone()?)))
        };
        let queries = [
            (self.query, "cloud.query"),
            (self.full_query, "cloud.full_query"),
            (self.select_query, "cloud.select_query"),
        ];
        (queries.into_iter().find(|(is_asked, _)| *is_asked).map(|(_, runner)| (runner, map.clone())))
            .or_else(|| self.list_providers.then(|| ("cloud.list_providers", Arguments::default())))
            .or_else(|| of("cloud.list_profiles", &self.list_profiles))
            .or_else(|| of("cloud.list_images", &self.list_images))
            .or_else(|| of("cloud.list_sizes", &self.list_sizes))
            .or_else(|| of("cloud.list_locations", &self.list_locations))
    }

    /// The same for a task that may change machines.
    fn change(&self, map: Arguments) -> Result<(&'static str, Arguments), Failure> {
        let mut settings = Map::new();
        settings.extend(self.location.clone().map(|location| ("location", location)));
        settings.extend(self.no_deploy.then_some(("deploy", false)));
        let arguments = map.with("instances", self.names.clone());
        Ok(match (&self.profile, &self.action) {
            _ if self.destroy => ("cloud.destroy", arguments),
            (_, Some(action)) => ("cloud.action", arguments.with("func", action.as_str())),
            (Some(profile), _) => {
                ("cloud.profile", arguments.with("prof", profile.as_str()).with("vm_overrides", settings))
            }
            _ if self.map.is_some() => ("cloud.map_run", arguments.with("vm_overrides", settings)),
            _ => {
                return Err(Failure::usage(
                    "there is nothing to do\nhint: give -p, -m, -d, -a or -Q; see salt-cloud --help",
                ));
            }
        })
    }

    fn carry_out(
        &self,
        config: &MasterConfig,
        output: &OutputOptions,
        runner: &str,
        arguments: Arguments,
    ) -> Result<Map, Failure> {
        let plan = Plan::of(config, runner, &arguments)?;
        if plan.pending().is_empty() {
            return Ok(plan.0);
        }
        // Salt's `-p` does not ask, so a script that calls it has no `-y`.
        let arguments = plan.confirm(arguments, self.assume_yes || self.profile.is_some())?;
        let flags = WaitFlags::for_salt(true, false);
        let started = run::submit(config, Start::Runner { function: runner.to_owned(), arguments }, Some(&flags))?;
        let jid = started.jid.clone();
        started.wait(config, &OutputOptions { format: Format::Quiet, salt: None, ..output.clone() }, &flags)?;
        Ok(plan.0.into_iter().chain(cloud::outcome(config, &jid)?).collect())
    }

    pub(super) fn execute(self) -> Result<Exit, Failure> {
        if self.hard {
            return Err(Failure::usage(
                "Brine has no hard maps\nhint: `master cloud list` shows the machines, and `-d NAME` destroys one",
            ));
        }
        if self.function.is_some() {
            return Err(Failure::usage(
                "Brine's drivers have no functions for `-f`\nhint: use the provider's own command line",
            ));
        }
        let (config, output) = super::begin(&self.options)?;
        let map = cloud::map_arguments(self.map.as_deref())?;
        let returned = Plan(if let Some((runner, arguments)) = self.listing(&map) {
            cloud::entries(runner::call(&config, runner, arguments)?)?
        } else {
            let (runner, arguments) = self.change(map)?;
            self.carry_out(&config, &output, runner, arguments)?
        });
        let exit = returned.exit();
        self.options.output.print(&returned.0.into(), Outputter::Nested);
        Ok(exit)
    }
}
