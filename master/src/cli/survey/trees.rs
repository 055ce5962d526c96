//! Surveys the state and pillar trees and the reaction files: every file's source, and each minion's compiled highstate.

use std::path::Path;
use std::sync::Arc;

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_core::check::{CheckOptions, Kind, own_salt};
use brine_core::pillar::NoKeys;
use brine_core::process::RenderSettings;
use brine_extensions::Inspected;
use brine_proto::text::some_of;
use brine_setup::Survey;
use brine_setup::Verdict::{Attention, Native, ThroughSalt, WillNotRun};
use brine_tree::{Tree, TreeError};

use super::names::{KEEP_SALT, Names, OwnModules};
use super::scan::{has_extension, uses};
use crate::cli::check::{check_all, open_trees};
use crate::cli::offline::Minions;
use crate::registry::REGISTRY;

/// A larger file is no template.
const LARGEST_SOURCE: u64 = 1 << 20;
const RUNNING_FOLDERS: &str = "_modules _states _grains _utils _pillar _runners _beacons";
const OTHER_FOLDERS: &str = "_renderers _returners _engines _proxy _auth _fileserver _tops _sdb _output _thorium _matchers _executors \
                             _log_handlers _wheel _netapi _serializers _roster _clouds _queues _cache _tokens _wrapper";

struct Source {
    /// The path, behind its environment unless that is `base`.
    place: String,
    path: String,
    text: String,
}

/// Of a repository's branches, only `base` is read.
fn sources(tree: &dyn Tree, lead: &str) -> Result<Vec<Source>, TreeError> {
    let mut all = Vec::new();
    for environment in tree.environments()? {
        if environment != "base" && tree.is_from_git(&environment)? {
            continue;
        }
        for path in tree.listing(&environment)?.files.iter().filter(|path| !path.starts_with(".git/")) {
            if tree.locate(&environment, path)?.is_some_and(|file| file.size > LARGEST_SOURCE) {
                continue;
            }
            let Some(text) = tree.read(&environment, path)?.and_then(|bytes| String::from_utf8(bytes).ok()) else {
                continue;
            };
            let place =
                if environment == "base" { format!("{lead}{path}") } else { format!("{lead}{environment}:{path}") };
            all.push(Source { place, path: path.clone(), text });
        }
    }
    Ok(all)
}

fn own_modules(sources: &[Source], survey: &mut Survey) -> OwnModules {
    let mut own = OwnModules::new();
    for Source { place, path, text } in sources {
        let Some((folder, rest)) = path.split_once('/') else { continue };
        let subject = format!("the tree's own `{folder}`");
        match [RUNNING_FOLDERS, OTHER_FOLDERS].map(|known| known.split_whitespace().any(|known| known == folder)) {
            [true, _] => survey.add(Native, subject, "", place),
            [_, true] => survey.add(
                WillNotRun,
                subject,
                format!("Brine runs only {}", RUNNING_FOLDERS.replace(' ', ", ")),
                place,
            ),
            _ => continue,
        }
        let declared = text.lines().filter_map(|line| line.strip_prefix("__virtualname__")?.split(['\'', '"']).nth(1));
        own.extend(declared.chain(rest.split(['.', '/']).next()).map(|name| (folder.to_owned(), name.to_owned())));
    }
    own
}

/// Returns the reaction files that lie outside the tree.
fn reaction_files(config: &MasterConfig, tree: &dyn Tree, survey: &mut Survey) -> Vec<Source> {
    let mut outside = Vec::new();
    for (rule, file) in config.reactor.iter().flat_map(|rule| rule.files.iter().map(move |file| (rule, file))) {
        let exists = if let Some(address) = file.strip_prefix("salt://") {
            let (path, environment) = address.split_once("?saltenv=").unwrap_or((address, "base"));
            tree.contains(environment, path).unwrap_or(false)
        } else {
            let paths = brine_salt::matching_files(Path::new("/"), file);
            let read =
                paths.iter().filter_map(|path| Some((path.display().to_string(), std::fs::read_to_string(path).ok()?)));
            outside.extend(read.map(|(path, text)| Source { place: path.clone(), path, text }));
            !paths.is_empty()
        };
        let subject = format!("the reaction to `{}`", rule.tag);
        if exists {
            survey.add(Native, subject, "", file);
        } else {
            survey.add(WillNotRun, subject, "its file does not exist; correct the rule, or remove it", file);
        }
    }
    outside
}

fn compile(
    config: &MasterConfig,
    trees: [Arc<dyn Tree>; 2],
    minions: Minions,
    survey: &mut Survey,
) -> Result<(), Failure> {
    let options = CheckOptions {
        only: Vec::new(),
        saltenv: None,
        pillarenv: None,
        settings: RenderSettings::of(config),
        trees,
        keys: Arc::new(NoKeys),
        assumed_salt: own_salt(config),
        registry: &REGISTRY,
        inspected: Inspected::default(),
    };
    let mut findings = check_all(minions, options)?;
    findings.retain(|((kind, found), _)| *kind != Kind::Unknown || found.severity == brine_proto::Severity::Error);
    for ((kind, found), minions) in findings {
        let location = found.location.as_ref().map(|at| format!("{at} ")).unwrap_or_default();
        let (place, hint) = (format!("{location}for {}", some_of(&minions, 3)), found.hint.as_deref());
        // Without a Salt on this machine, what Salt would serve comes as an error.
        let is_left_to_salt = found.to_string().contains("`salt_python: ");
        let named = found.message.split('`').skip(1).step_by(2);
        let is_known = named.into_iter().any(|name| {
            ["state", "function", "renderer"].iter().any(|noun| survey.has(&format!("the {noun} `{name}`")))
        });
        match kind {
            Kind::NeedsSalt if survey.has(&found.message) => {}
            Kind::NeedsSalt => survey.add(ThroughSalt, found.message, KEEP_SALT, place),
            _ if is_left_to_salt && is_known && found.message.contains("is not available") => {}
            _ if is_left_to_salt => survey.add(ThroughSalt, found.message, KEEP_SALT, place),
            Kind::Error => survey.add(
                WillNotRun,
                &found.message,
                hint.unwrap_or("correct the file, which `master check` confirms"),
                place,
            ),
            Kind::Warning => survey.add(Attention, &found.message, hint.unwrap_or_default(), place),
            Kind::Unknown => survey.add(
                Attention,
                &found.message,
                "this may depend on the host, where `state.compare_salt` tells",
                place,
            ),
        }
    }
    Ok(())
}

/// `settings` is the text of a master's configuration file.
pub(super) fn survey(settings: &str, minions: Minions, survey: &mut Survey) -> Result<(), Failure> {
    let folder = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()
        .map_err(Failure::usage)?;
    std::fs::write(folder.path().join("master.yaml"), settings).map_err(Failure::usage)?;
    let mut config = MasterConfig::load(Some(folder.path()))?;
    config.data_dir = folder.path().join("data");
    for root in config.file_roots.values().chain(config.pillar_roots.values()).flatten() {
        if !root.exists() && !["/srv/salt", "/srv/pillar"].iter().any(|usual| root == Path::new(usual)) {
            survey.add(
                Attention,
                "a root that does not exist",
                "nothing in it was surveyed",
                root.display().to_string(),
            );
        }
    }
    let (_fetched, [states, pillar]) = open_trees(&config)?;
    let mut with_states = sources(&*states, "").map_err(Failure::usage)?;
    let own = own_modules(&with_states, survey);
    with_states.extend(reaction_files(&config, &*states, survey));
    let with_data = sources(&*pillar, "pillar ").map_err(Failure::usage)?;
    let mut names = Names { own: &own, survey };
    for (Source { place, path, text }, is_pillar) in
        with_states.iter().map(|it| (it, false)).chain(with_data.iter().map(|it| (it, true)))
    {
        if let Some(line) = text.lines().position(|line| line.trim_start().starts_with("minion_blackout:")) {
            let remedy = "Brine refuses state runs on those hosts, but runs other functions";
            names.survey.add(Attention, "`minion_blackout`", remedy, format!("{place}:{}", line + 1));
        }
        // A formula keeps the pillar of its tests among its states.
        let is_pillar = is_pillar || path.split('/').any(|folder| folder == "pillar");
        let has_states = !is_pillar && has_extension(path, "sls") && !path.ends_with("top.sls");
        if has_extension(path, "sls") || path.starts_with('_') || text.contains("{{") || text.contains("{%") {
            uses(path, text, has_states)
                .into_iter()
                .for_each(|(line, found)| names.add(found, format!("{place}:{line}")));
        }
    }
    compile(&config, [states, pillar], minions, survey)
}
