//! What a minion's highstate would run into, found on the master from the minion's grains.

use std::sync::Arc;

use brine_api::{Registry, TraitsTable, Unobserved};
use brine_config::MasterConfig;
use brine_extensions::{SaltInventory, needs_of_salt};
use brine_host::http::Proxy;
use brine_host::{Host, HostSettings};
use brine_proto::{Diagnostic, Location, Map, MinionId, Severity};
use brine_run::check::{Fault, check_states};
use brine_tree::Tree;

use crate::pillar::Keys;
use crate::pillar::render::Sources;
use crate::process::RenderSettings;
use crate::simulation::{Setting, Simulation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Error,
    Warning,
    /// The answer depends on the minion's host.
    Unknown,
    /// No fault: the message is something that an installed Salt would serve.
    NeedsSalt,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Unknown => "unknown",
            Self::NeedsSalt => "needs Salt",
        }
    }
}

pub type Finding = (Kind, Diagnostic);

pub struct CheckOptions {
    /// The SLS files to check. If this is empty, the top file decides.
    pub only: Vec<String>,
    /// These two replace the minion's own.
    pub saltenv: Option<String>,
    pub pillarenv: Option<String>,
    pub settings: RenderSettings,
    /// The state tree and the pillar tree.
    pub trees: [Arc<dyn Tree>; 2],
    pub keys: Arc<dyn Keys>,
    /// The Salt to assume for grains that do not say what the minion has.
    pub assumed_salt: Option<SaltInventory>,
    pub registry: &'static Registry,
    pub inspected: brine_extensions::Inspected,
}

/// What the Salt on this machine has.
pub fn own_salt(config: &MasterConfig) -> Option<SaltInventory> {
    let settings = HostSettings { data_dir: config.data_dir.clone(), max_output_bytes: 0, proxy: Proxy::default() };
    let host = Host::new(settings, Arc::new(Unobserved));
    SaltInventory::take(&host, config.salt_python.0.as_deref()?, &TraitsTable::EMPTY)
}

pub fn check(minion: &MinionId, grains: Map, options: &CheckOptions) -> Vec<Finding> {
    let [states, pillar] = options.trees.clone();
    let setting = Setting {
        settings: &options.settings,
        registry: options.registry,
        sources: Sources { pillar, states, keys: options.keys.clone() },
        saltenv: options.saltenv.as_deref(),
        pillarenv: options.pillarenv.as_deref(),
        assumed_salt: options.assumed_salt.as_ref(),
        observer: Arc::new(Unobserved),
    };
    let Simulation { context, pillar_context, pillar_errors, saltenv, host } = setting.simulate(minion, grains);
    let in_pillar = |found: Diagnostic| Diagnostic {
        message: format!("pillar: {}", found.message.trim_start_matches("pillar: ")),
        ..found
    };
    let mut findings: Vec<Finding> = pillar_errors.into_iter().map(|error| (Kind::Error, in_pillar(error))).collect();
    let faults = check_states(&context, saltenv.as_deref(), &options.only, &*host);

    // The files are the same for every minion that uses the same environments.
    let in_python = brine_extensions::inspect_once(&context, &options.inspected);
    findings.extend(in_python.into_iter().map(|warning| (Kind::Warning, warning)));

    let notes = host.take_notes();
    let warnings = notes.warnings.into_iter().map(|diagnostic| Fault { diagnostic, is_doubtful: false });
    for Fault { diagnostic, is_doubtful } in faults.into_iter().chain(warnings) {
        let text = diagnostic.to_string();
        let kind = match diagnostic.severity {
            Severity::Warning => Kind::Warning,
            Severity::Error if brine_extensions::depends_on_the_host(&text) => Kind::Unknown,
            Severity::Error if is_doubtful && !is_missing_feature(&text) => Kind::Unknown,
            Severity::Error => Kind::Error,
        };
        findings.push((kind, context.job.secrets.redact_diagnostic(diagnostic)));
    }
    for (file, function) in notes.questions {
        let question = Diagnostic::warning(format!("`{function}` asks the host, so it was taken to return nothing"));
        findings.push((Kind::Unknown, question.at(Location { file, ..Location::default() })));
    }
    let on_master = needs_of_salt(&pillar_context).into_iter().map(|need| format!("{need}, for pillar on the master"));
    let needs = needs_of_salt(&context).into_iter().chain(on_master);
    findings
        .extend(needs.map(|need| (Kind::NeedsSalt, context.job.secrets.redact_diagnostic(Diagnostic::warning(need)))));
    findings
}

/// A feature that Brine lacks is an error whatever the host would answer.
fn is_missing_feature(text: &str) -> bool {
    text.contains("is not available") || text.contains("does not support")
}
