//! `master check`.

use std::collections::{BTreeSet, HashMap};

use brine_config::MasterConfig;
use brine_console::{Color, Failure, OutputOptions, print, print_data, warn};
use brine_core::check::{CheckOptions, Finding, Kind, check};
use brine_core::process::RenderSettings;
use brine_core::trees::{LocalTrees, Roots};
use brine_extensions::Inspected;
use brine_proto::job::Exit;
use brine_proto::text::{count, printable, some_of};
use brine_proto::{Diagnostic, Map, MinionId, Value, map};
use clap::Args;

use super::offline::{Minions, OfflineFlags, for_each_minion};
use crate::refusals::startup_failure;
use crate::registry::REGISTRY;

type Trees = [std::sync::Arc<dyn brine_tree::Tree>; 2];

const MINIONS_NAMED: usize = 5;

const EXAMPLES: &str = "\
Examples:
  master check                       every accepted minion, from its stored grains
  master check 'web*' --sls nginx    one SLS file instead of the top file
  master check --grains web1.json --file-root salt --pillar-root pillar    no daemon, for CI

A grains file is what `master grains export` or `minion call --local grains.items --out json` prints, or a plain
mapping.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct CheckArguments {
    /// Check these SLS files instead of those that the top file assigns
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    sls: Vec<String>,

    /// Check this environment instead of each minion's own
    #[arg(long, value_name = "NAME")]
    saltenv: Option<String>,

    /// Use this pillar environment instead of each minion's own
    #[arg(long, value_name = "NAME")]
    pillarenv: Option<String>,

    /// Fail on warnings too
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    offline: OfflineFlags,
}

pub(super) fn run(
    mut config: MasterConfig,
    output: &OutputOptions,
    arguments: CheckArguments,
) -> Result<Exit, Failure> {
    let offline = &arguments.offline;
    offline.replace_roots(&mut config)?;
    let (_fetched, trees) = open_trees(&config)?;
    for ((name, setting), tree) in
        [(&arguments.saltenv, "file_roots"), (&arguments.pillarenv, "pillar_roots")].into_iter().zip(&trees)
    {
        // The pillar's repositories say for themselves that they lack one.
        let is_known = |name: &str| {
            tree.has_environment(name).unwrap_or(false) || tree.parts().is_ok_and(|parts| !parts.is_empty())
        };
        if let Some(name) = name.as_ref().filter(|name| !is_known(name)) {
            return Err(Failure::usage(format!("`{setting}` has no environment `{name}`")));
        }
    }
    let minions = offline.minions(&config)?;
    let checked = minions.len();
    let options = CheckOptions {
        only: arguments.sls,
        saltenv: arguments.saltenv,
        pillarenv: arguments.pillarenv,
        settings: RenderSettings::of(&config),
        trees,
        keys: offline.keys(&config),
        assumed_salt: offline.assumed_salt(&config),
        registry: &REGISTRY,
        inspected: Inspected::default(),
    };
    let (needs, findings): (Vec<_>, Vec<_>) =
        check_all(minions, options)?.into_iter().partition(|((kind, _), _)| *kind == Kind::NeedsSalt);
    let total = |wanted| findings.iter().filter(|((kind, _), _)| *kind == wanted).count();
    if output.format.is_data() {
        let need =
            |((_, need), minions): &(Finding, Vec<MinionId>)| map! {"for" => &need.message, "minions" => ids(minions)};
        let (findings, needs): (Value, Value) = (findings.iter().map(data).collect(), needs.iter().map(need).collect());
        print_data(output.format, &map! {"minions" => checked, "findings" => findings, "needs_salt" => needs}.into());
    } else {
        findings.iter().for_each(|finding| print(&text(finding, output)));
        print(&needs_text(&needs, checked));
        let (errors, warnings) = (count(total(Kind::Error), "error"), count(total(Kind::Warning), "warning"));
        print(&format!(
            "Checked {}: {errors}, {warnings}, {} unknown.\n",
            count(checked, "minion"),
            total(Kind::Unknown)
        ));
    }
    let failed = total(Kind::Error) > 0 || (arguments.strict && total(Kind::Warning) > 0);
    Ok(if failed { Exit::Failure } else { Exit::Success })
}

/// The state tree and the pillar tree. They can be read for as long as what was fetched is kept.
pub(super) fn open_trees(config: &MasterConfig) -> Result<(Option<LocalTrees>, Trees), Failure> {
    let fetched =
        (!config.git.mounts.is_empty()).then(|| LocalTrees::take(config)).transpose().map_err(startup_failure)?;
    fetched.iter().flat_map(|trees| &trees.warnings).for_each(|warning| warn(warning));
    let trees = match &fetched {
        Some(trees) => trees.current(config).map_err(startup_failure)?,
        None => [Roots::of(config).state_tree(), Roots::of(config).pillar_tree()],
    };
    Ok((fetched, trees))
}

/// Each distinct finding once, with the minions that have it.
pub(super) fn check_all(minions: Minions, options: CheckOptions) -> Result<Vec<(Finding, Vec<MinionId>)>, Failure> {
    let mut grouped: HashMap<Finding, Vec<MinionId>> = HashMap::new();
    let no_grains = || vec![(Kind::Unknown, Diagnostic::warning("the minion has never sent its grains"))];
    for_each_minion(
        minions,
        move |id, grains| grains.map_or_else(no_grains, |grains| check(id, grains, &options)),
        |id, findings| findings.into_iter().for_each(|finding| grouped.entry(finding).or_default().push(id.clone())),
    )?;
    let mut findings: Vec<_> = grouped.into_iter().collect();
    for (_, minions) in &mut findings {
        minions.sort();
        minions.dedup();
    }
    findings.sort_by_cached_key(|((kind, found), _)| {
        (*kind, found.location.as_ref().map(|at| (at.file.clone(), at.line)), found.message.clone())
    });
    Ok(findings)
}

fn data(((kind, diagnostic), minions): &(Finding, Vec<MinionId>)) -> Map {
    let location = diagnostic.location.as_ref();
    map! {
        "severity" => kind.name(),
        "message" => &diagnostic.message,
        "file" => location.map(|location| &location.file),
        "line" => location.map(|location| location.line).filter(|&line| line > 0),
        "hint" => diagnostic.hint.as_deref(),
        "minions" => ids(minions),
    }
}

fn text(((kind, diagnostic), minions): &(Finding, Vec<MinionId>), output: &OutputOptions) -> String {
    let label = output.paint().apply(if *kind == Kind::Error { Color::Red } else { Color::Yellow }, kind.name());
    format!("{label}: {}\n  for {}\n\n", printable(&diagnostic.to_string()), some_of(minions, MINIONS_NAMED))
}

/// What Salt is still needed for, and by which minions.
fn needs_text(needs: &[(Finding, Vec<MinionId>)], checked: usize) -> String {
    let needing: BTreeSet<&MinionId> = needs.iter().flat_map(|(_, minions)| minions).collect();
    if needing.is_empty() {
        return String::new();
    }
    let line = |((_, need), minions): &(Finding, Vec<MinionId>)| {
        format!("  {}: {}\n", printable(&need.message), some_of(minions, MINIONS_NAMED))
    };
    let lines: String = needs.iter().map(line).collect();
    format!("Salt is still needed for {} of {}:\n{lines}\n", needing.len(), count(checked, "minion"))
}

fn ids(minions: &[MinionId]) -> Value {
    minions.iter().map(MinionId::as_str).collect()
}
