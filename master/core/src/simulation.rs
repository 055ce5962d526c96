//! A minion's pillar and the context of its states, made on the master from the minion's grains.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use brine_api::{Context, JobObserver, PillarRequest, Reach, Registry, Result, Services, fail};
use brine_compile::Progress;
use brine_extensions::SaltInventory;
use brine_proto::wire::{Pillar, SETTINGS_IN_GRAINS, Sharing};
use brine_proto::{Arguments, Diagnostic, Map, MinionId, Value};
use brine_render::Cipher;
use brine_run::check::Witness;
use brine_tree::Tree;
use parking_lot::Mutex;

use crate::pillar::render::{self, Sources};
use crate::process::{RenderSettings, SimulatedMinion};

/// Templates look keys up in what these return, which an empty text would not allow.
const GIVE_MAPPINGS: [&str; 4] = ["disk.usage", "file.stats", "network.interfaces", "pkg.list_pkgs"];

pub(crate) struct Setting<'a> {
    pub(crate) settings: &'a RenderSettings,
    pub(crate) registry: &'static Registry,
    pub(crate) sources: Sources,
    /// These two replace the minion's own.
    pub(crate) saltenv: Option<&'a str>,
    pub(crate) pillarenv: Option<&'a str>,
    /// The Salt to assume for grains that do not say what the minion has.
    pub(crate) assumed_salt: Option<&'a SaltInventory>,
    pub(crate) observer: Arc<dyn JobObserver>,
}

pub(crate) struct Simulation {
    pub(crate) context: Context,
    pub(crate) pillar_context: Context,
    pub(crate) pillar_errors: Vec<Diagnostic>,
    pub(crate) saltenv: Option<String>,
    pub(crate) host: Arc<AbsentHost>,
}

impl Setting<'_> {
    /// `grains` are as the master stores them, with the minion's settings.
    pub(crate) fn simulate(self, minion: &MinionId, mut grains: Map) -> Simulation {
        let minion_settings = grains.remove(SETTINGS_IN_GRAINS).unwrap_or_default();
        let own = |name| minion_settings.get(name).and_then(Value::as_str);
        let (saltenv, pillarenv) = (self.saltenv.or(own("saltenv")), self.pillarenv.or(own("pillarenv")));
        let pillarenv = pillarenv.or(saltenv.filter(|_| self.settings.pillarenv_follows_saltenv));

        let tree = self.sources.states.clone();
        let pillar_context = render::context(self.settings, self.registry, minion, grains.clone(), self.sources);
        let request = PillarRequest { pillarenv: pillarenv.map(str::to_owned), ..PillarRequest::default() };
        let (pillar, pillar_errors) = render::render(&pillar_context, self.settings, &request, saltenv);

        let (has_whole_pillar, notes) = (pillar_errors.is_empty(), Mutex::default());
        let host = Arc::new(AbsentHost {
            pillar: pillar.data,
            has_whole_pillar,
            tree: tree.clone(),
            is_trusted: self.settings.is_trusted,
            notes,
        });
        let mut settings = self.settings.clone();
        settings.opts.extend([("__role", "minion"), ("__cli", "salt-minion")]);
        settings.opts.extend([("saltenv", saltenv), ("pillarenv", pillarenv)]);
        let simulated =
            SimulatedMinion { settings: &settings, registry: self.registry, minion, grains, reach: Reach::Data };
        let mut context = simulated.into_context(tree, host.clone(), self.observer);
        context.saltenv = saltenv.map_or(context.saltenv, str::to_owned);
        pillar.secrets.iter().for_each(|secret| context.job.secrets.add(secret));
        if let Some(salt) =
            minion_settings.get("salt").cloned().map(SaltInventory).or_else(|| self.assumed_salt.cloned())
        {
            salt.assume(&context);
        }
        Simulation { context, pillar_context, pillar_errors, saltenv: saltenv.map(str::to_owned), host }
    }
}

#[derive(Default)]
pub(crate) struct Notes {
    rendering: String,
    /// The environment of each file that was rendered.
    pub(crate) environments: HashMap<String, String>,
    /// Each file whose template asked the host, and with what function.
    pub(crate) questions: BTreeSet<(String, String)>,
    guesses: usize,
    pub(crate) warnings: Vec<Diagnostic>,
}

/// Stands in for the minion's host, and notes where it was asked something.
pub(crate) struct AbsentHost {
    pub(crate) pillar: Map,
    /// If this is false, the pillar has only what the files without errors gave.
    has_whole_pillar: bool,
    tree: Arc<dyn Tree>,
    is_trusted: bool,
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
    fn pillar(&self, _: &Context, _: &PillarRequest) -> Result<Pillar> {
        Ok(Pillar { data: self.pillar.clone(), ..Pillar::default() })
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

    fn runs_extensions(&self) -> bool {
        self.is_trusted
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
    pub(crate) fn take_notes(&self) -> Notes {
        std::mem::take(&mut *self.notes.lock())
    }

    fn made_up_answer(&self, function: &str) -> Value {
        let notes = &mut *self.notes.lock();
        notes.guesses += 1;
        notes.questions.insert((notes.rendering.clone(), function.to_owned()));
        let gives_mapping = function.split('.').nth(1) == Some("info") || GIVE_MAPPINGS.contains(&function);
        if gives_mapping { Map::new().into() } else { "".into() }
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
