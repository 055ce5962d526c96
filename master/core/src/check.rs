//! What a minion's highstate would run into, found on the master from the minion's grains.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use brine_api::{Context, PillarRequest, Reach, Registry, Result, Services, TraitsTable, Unobserved, fail};
use brine_compile::Progress;
use brine_config::MasterConfig;
use brine_extensions::{SaltInventory, needs_of_salt};
use brine_host::http::Proxy;
use brine_host::{Host, HostSettings};
use brine_proto::wire::{SETTINGS_IN_GRAINS, Sharing};
use brine_proto::{Arguments, Diagnostic, Location, Map, MinionId, Severity, Value};
use brine_render::Cipher;
use brine_run::check::{Fault, Witness, check_states};
use brine_tree::Tree;
use parking_lot::Mutex;

use crate::pillar::render::{self, Decrypt, Sources};
use crate::process::{RenderSettings, SimulatedMinion};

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
    pub decrypts: bool,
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

pub fn check(config: &MasterConfig, minion: &MinionId, mut grains: Map, options: &CheckOptions) -> Vec<Finding> {
    let minion_settings = grains.remove(SETTINGS_IN_GRAINS).unwrap_or_default();
    let own = |name| minion_settings.get(name).and_then(Value::as_str);
    let saltenv = options.saltenv.as_deref().or(own("saltenv"));
    let pillarenv = options.pillarenv.as_deref().or(own("pillarenv"));

    let in_pillar = |found: Diagnostic| Diagnostic {
        message: format!("pillar: {}", found.message.trim_start_matches("pillar: ")),
        ..found
    };
    let mut settings = RenderSettings::of(config);
    let tree = settings.roots.state_tree();
    let sources = Sources {
        pillar: settings.roots.pillar_tree(),
        states: tree.clone(),
        decrypt: options.decrypts.then(|| {
            Box::new(|context: &Context, cipher, body: &str| {
                brine_api::decrypt::with_own_keys(&context.host, &context.opts, cipher, body)
            }) as Decrypt
        }),
    };
    let pillar_context = render::context(&settings, options.registry, minion, grains.clone(), sources);
    let request = PillarRequest { pillarenv: pillarenv.map(str::to_owned), overrides: Map::new() };
    let (pillar, errors) = render::render(&pillar_context, &settings, &request);
    let has_whole_pillar = errors.is_empty();
    let mut findings: Vec<Finding> = errors.into_iter().map(|error| (Kind::Error, in_pillar(error))).collect();

    let host =
        Arc::new(AbsentHost { pillar: pillar.data, has_whole_pillar, tree: tree.clone(), notes: Mutex::default() });
    settings.opts.extend([("__role", "minion"), ("__cli", "salt-minion")]);
    settings.opts.extend([("saltenv", saltenv), ("pillarenv", pillarenv)]);
    let simulated =
        SimulatedMinion { settings: &settings, registry: options.registry, minion, grains, reach: Reach::Data };
    let mut context = simulated.into_context(tree, host.clone(), Arc::new(Unobserved));
    context.saltenv = saltenv.map_or(context.saltenv, str::to_owned);
    pillar.secrets.iter().for_each(|secret| context.job.secrets.add(secret));
    if let Some(salt) = minion_settings.get("salt").cloned().map(SaltInventory).or_else(|| options.assumed_salt.clone())
    {
        salt.assume(&context);
    }
    let faults = check_states(&context, saltenv, &options.only, &*host);

    // The files are the same for every minion that uses the same environments.
    let in_python = brine_extensions::inspect_once(&context, &options.inspected);
    findings.extend(in_python.into_iter().map(|warning| (Kind::Warning, warning)));

    let notes = std::mem::take(&mut *host.notes.lock());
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

#[derive(Default)]
struct Notes {
    rendering: String,
    /// The environment of each file that was rendered.
    environments: HashMap<String, String>,
    /// Each file whose template asked the host, and with what function.
    questions: BTreeSet<(String, String)>,
    guesses: usize,
    warnings: Vec<Diagnostic>,
}

/// Stands in for the minion's host, and notes where it was asked something.
struct AbsentHost {
    pillar: Map,
    /// If this is false, the pillar has only what the files without errors gave.
    has_whole_pillar: bool,
    tree: Arc<dyn Tree>,
    notes: Mutex<Notes>,
}

impl Witness for AbsentHost {
    fn doubts(&self, path: &str) -> bool {
        let notes = self.notes.lock();
        let may_read_pillar = || {
            let source = notes.environments.get(path).and_then(|saltenv| self.tree.read(saltenv, path).ok()?);
            let source = String::from_utf8_lossy(source.as_deref().unwrap_or_default());
            ["pillar", "config.", "import", "extends", "include '", "include \""]
                .iter()
                .any(|word| source.contains(word))
        };
        notes.questions.iter().any(|(file, _)| file == path) || (!self.has_whole_pillar && may_read_pillar())
    }

    fn guesses(&self) -> usize {
        self.notes.lock().guesses
    }

    fn has_whole_pillar(&self) -> bool {
        self.has_whole_pillar
    }
}

impl Services for AbsentHost {
    fn pillar(&self, _: &Context, _: &PillarRequest) -> Result<Map> {
        Ok(self.pillar.clone())
    }

    fn grains(&self, _: &Context) -> Result<Map> {
        fail!("a minion's grains cannot be collected on the master")
    }

    fn call(&self, _: &Context, function: &str, _: Arguments) -> Option<Result<Value>> {
        self.functions()
            .into_iter()
            .find(|(known, _)| *known == function)
            .map(|(known, _)| Ok(self.made_up_answer(known)))
    }

    fn functions(&self) -> Vec<(&'static str, &'static str)> {
        brine_run::documented_functions()
    }

    fn out_of_reach(&self, function: &str) -> Result<Value> {
        Ok(self.made_up_answer(function))
    }

    fn share(&self, _: Sharing) -> Result<Map> {
        self.made_up_answer("mine.get");
        Ok(Map::new())
    }

    /// An SLS file is decrypted with the minion's keys.
    fn decrypt(&self, _: &Context, _: Cipher, _: &str) -> Result<Vec<u8>> {
        self.made_up_answer("decryption");
        Ok(Vec::new())
    }
}

impl AbsentHost {
    fn made_up_answer(&self, function: &str) -> Value {
        let notes = &mut *self.notes.lock();
        notes.guesses += 1;
        notes.questions.insert((notes.rendering.clone(), function.to_owned()));
        "".into()
    }
}

impl Progress for AbsentHost {
    fn render_started(&self, saltenv: &str, path: &str) {
        let notes = &mut *self.notes.lock();
        path.clone_into(&mut notes.rendering);
        notes.environments.insert(path.to_owned(), saltenv.to_owned());
    }

    fn warning(&self, warning: Diagnostic) {
        self.notes.lock().warnings.push(warning);
    }
}
