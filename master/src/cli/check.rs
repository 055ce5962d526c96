//! `master check`.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use brine_config::MasterConfig;
use brine_console::{Color, Failure, OutputOptions, print, print_data};
use brine_core::check::{CheckOptions, Finding, Kind, check, own_salt};
use brine_core::trees::Roots;
use brine_extensions::Inspected;
use brine_master_api::local::{Request, Response};
use brine_proto::job::Exit;
use brine_proto::text::{count, printable};
use brine_proto::{Diagnostic, Map, MinionId, Value, map};
use clap::Args;
use parking_lot::Mutex;

use super::client::{Client, unexpected};
use super::target::TargetFlags;
use crate::registry::REGISTRY;

const MINIONS_NAMED: usize = 5;

const EXAMPLES: &str = "\
Examples:
  master check                       every accepted minion, from its stored grains
  master check 'web*' --sls nginx    one SLS file instead of the top file
  master check --grains web1.json --file-root salt --pillar-root pillar    no daemon, for CI

A grains file is what `minion call --local grains.items --out json` prints, or a plain mapping.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct CheckArguments {
    /// Which minions; with --grains, the id to use instead of the `id` grain
    target: Option<String>,

    /// Check for a minion with the grains in this YAML or JSON file; needs no daemon. May be repeated
    #[arg(long, alias = "grains-file", value_name = "FILE")]
    grains: Vec<PathBuf>,

    /// Check these SLS files instead of those that the top file assigns
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    sls: Vec<String>,

    /// Check this environment instead of each minion's own
    #[arg(long, value_name = "NAME")]
    saltenv: Option<String>,

    /// Use this pillar environment instead of each minion's own
    #[arg(long, value_name = "NAME")]
    pillarenv: Option<String>,

    /// Use this folder as the base environment's files. May be repeated
    #[arg(long, value_name = "DIR")]
    file_root: Vec<PathBuf>,

    /// Use this folder as the base environment's pillar. May be repeated
    #[arg(long, value_name = "DIR")]
    pillar_root: Vec<PathBuf>,

    /// Take each encrypted pillar value for a row of stars, on a host without the keys
    #[arg(long)]
    no_decrypt: bool,

    /// Fail on warnings too
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    kind: TargetFlags,
}

type Minions = Vec<(MinionId, Option<Map>)>;

pub(super) fn run(
    mut config: MasterConfig,
    output: &OutputOptions,
    arguments: CheckArguments,
) -> Result<Exit, Failure> {
    brine_config::replace_base_root(&mut config.file_roots, arguments.file_root)?;
    brine_config::replace_base_root(&mut config.pillar_roots, arguments.pillar_root)?;
    let roots = Roots::of(&config);
    for (name, tree, setting) in [
        (&arguments.saltenv, roots.state_tree(), "file_roots"),
        (&arguments.pillarenv, roots.pillar_tree(), "pillar_roots"),
    ] {
        if let Some(name) = name.as_ref().filter(|name| !tree.environments().unwrap_or_default().contains(name)) {
            return Err(Failure::usage(format!("`{setting}` has no environment `{name}`")));
        }
    }
    let minions: Minions = if arguments.grains.is_empty() {
        let request = Request::Grains(arguments.kind.expression(arguments.target.unwrap_or_else(|| "*".to_owned())));
        let with_hint = |failure: Failure| match failure.exit {
            Exit::Unreachable => {
                Failure { message: failure.message + "\nhint: with --grains FILE no master is needed", ..failure }
            }
            _ => failure,
        };
        let Response::Grains(minions) = Client::ask(&config, &request).map_err(with_hint)? else {
            return Err(unexpected());
        };
        minions
    } else {
        arguments.grains.iter().map(|path| read_grains(path, arguments.target.as_deref())).collect::<Result<_, _>>()?
    };
    let checked = minions.len();
    let options = CheckOptions {
        only: arguments.sls,
        saltenv: arguments.saltenv,
        pillarenv: arguments.pillarenv,
        decrypts: !arguments.no_decrypt,
        assumed_salt: (!arguments.grains.is_empty()).then(|| own_salt(&config)).flatten(),
        registry: &REGISTRY,
        inspected: Inspected::default(),
    };
    let (needs, findings): (Vec<_>, Vec<_>) =
        check_all(config, minions, options)?.into_iter().partition(|((kind, _), _)| *kind == Kind::NeedsSalt);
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

fn read_grains(path: &Path, id: Option<&str>) -> Result<(MinionId, Option<Map>), Failure> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Failure::usage(format!("cannot use the grains file {}: {cause}", path.display()))
    };
    let text = std::fs::read_to_string(path).map_err(|error| unusable(&error))?;
    let value = brine_render::yaml::load(&text).map_err(|error| unusable(&error))?;
    let grains = value.get("local").unwrap_or(&value).as_map().ok_or_else(|| unusable(&"it holds no mapping"))?;
    let named = id.map(str::to_owned).or_else(|| grains.get("id").map(Value::to_string));
    let id = named.or_else(|| Some(path.file_stem()?.to_string_lossy().into_owned())).unwrap_or_default();
    Ok((id.parse().map_err(|error| unusable(&error))?, Some(grains.clone())))
}

/// Each distinct finding once, with the minions that have it.
fn check_all(
    config: MasterConfig,
    minions: Minions,
    options: CheckOptions,
) -> Result<Vec<(Finding, Vec<MinionId>)>, Failure> {
    let expected = minions.len();
    let work = Arc::new((config, options, Mutex::new(minions)));
    let (sender, results) = mpsc::channel();
    for _ in 0..std::thread::available_parallelism().map_or(1, usize::from).min(expected) {
        let (work, sender) = (work.clone(), sender.clone());
        let checker = move || {
            let (config, options, minions) = &*work;
            while let Some((id, grains)) = { minions.lock().pop() } {
                let no_grains = || vec![(Kind::Unknown, Diagnostic::warning("the minion has never sent its grains"))];
                let _ = sender.send((grains.map_or_else(no_grains, |grains| check(config, &id, grains, options)), id));
            }
        };
        brine_run::spawn_with_stack(checker).map_err(|error| Failure::new(Exit::Failure, error))?;
    }
    drop(sender);
    let mut grouped: HashMap<Finding, Vec<MinionId>> = HashMap::new();
    let mut received = 0;
    for (findings, id) in results {
        received += 1;
        findings.into_iter().for_each(|finding| grouped.entry(finding).or_default().push(id.clone()));
    }
    if received < expected {
        return Err(Failure::new(Exit::Failure, "the check crashed; this is a bug in Brine"));
    }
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
    format!("{label}: {}\n  for {}\n\n", printable(&diagnostic.to_string()), some_of(minions))
}

/// What Salt is still needed for, and by which minions.
fn needs_text(needs: &[(Finding, Vec<MinionId>)], checked: usize) -> String {
    let needing: BTreeSet<&MinionId> = needs.iter().flat_map(|(_, minions)| minions).collect();
    if needing.is_empty() {
        return String::new();
    }
    let line = |((_, need), minions): &(Finding, Vec<MinionId>)| {
        format!("  {}: {}\n", printable(&need.message), some_of(minions))
    };
    let lines: String = needs.iter().map(line).collect();
    format!("Salt is still needed for {} of {}:\n{lines}\n", needing.len(), count(checked, "minion"))
}

fn ids(minions: &[MinionId]) -> Value {
    minions.iter().map(MinionId::as_str).collect()
}

fn some_of(minions: &[MinionId]) -> String {
    let named: Vec<&str> = minions.iter().take(MINIONS_NAMED).map(MinionId::as_str).collect();
    let others =
        if minions.len() > named.len() { format!(" and {} more", minions.len() - named.len()) } else { String::new() };
    named.join(", ") + &others
}
