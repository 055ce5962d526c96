//! Compiles both sides for one minion.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use brine_api::{JobObserver, Registry, templating};
use brine_extensions::SaltInventory;
use brine_host::Observer;
use brine_master_api::views::StateDiff;
use brine_proto::{Diagnostic, Digest, Map, MinionId};
use brine_render::Renderer;
use brine_run::outline::{Outline, outline};
use brine_secrets::Secrets;
use brine_tree::Tree;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::compare::compare;
use super::doubts::Doubts;
use super::edits::Edits;
use super::group::Likeness;
use super::steady;
use crate::pillar::Keys;
use crate::pillar::render::Sources;
use crate::process::RenderSettings;
use crate::simulation::{Setting, Simulation};
use crate::trees::Side;

/// What is kept of one minion's file diffs.
const MAX_DIFF_BYTES: usize = 256 << 10;
const SIDES: [&str; 2] = ["from", "to"];

#[derive(Default, Serialize, Deserialize)]
pub struct MinionDiff {
    pub(super) states: Vec<StateDiff>,
    pub(super) likeness: Likeness,
    /// The side and the error of each that does not compile.
    pub(super) errors: Vec<(String, String)>,
    /// The errors that only the new side has, and that a guessed answer about the host may have caused.
    pub(super) possible_errors: Vec<String>,
    pub(super) unknown: BTreeSet<String>,
    /// Whether the change touches something that could not be compared.
    pub(super) may_change: bool,
}

impl MinionDiff {
    pub fn without_grains() -> Self {
        Self {
            unknown: ["the minion has never sent its grains".to_owned()].into(),
            may_change: true,
            ..Self::default()
        }
    }

    pub(super) fn failed(cause: String) -> Self {
        Self { errors: vec![("both".to_owned(), cause)], ..Self::default() }
    }
}

struct OpenSide {
    side: Side,
    sources: Sources,
    /// It keeps the parsed templates from one minion to the next.
    renderer: Arc<Renderer>,
}

pub struct Differ {
    settings: RenderSettings,
    registry: &'static Registry,
    sides: [OpenSide; 2],
    assumed_salt: Option<SaltInventory>,
    edits: Edits,
    /// The differences that have come out the same when they were compiled again.
    steady: Mutex<HashSet<Digest>>,
}

/// Both sides note their secrets in one place, since either may show what only the other knows to be secret.
struct SharedSecrets(Arc<Secrets>);

impl Observer for SharedSecrets {}

impl JobObserver for SharedSecrets {
    fn secrets(&self) -> Arc<Secrets> {
        self.0.clone()
    }
}

impl Differ {
    /// Each side comes with its state tree and its pillar tree.
    pub fn new(
        settings: RenderSettings,
        registry: &'static Registry,
        sides: [(Side, [Arc<dyn Tree>; 2]); 2],
        keys: &Arc<dyn Keys>,
        assumed_salt: Option<SaltInventory>,
    ) -> Self {
        let sides = sides.map(|(side, [states, pillar]): (Side, [Arc<dyn Tree>; 2])| OpenSide {
            side,
            renderer: Renderer::new(states.clone()),
            sources: Sources { states, pillar, keys: keys.clone() },
        });
        let edits = Edits::new(sides.each_ref().map(|it| (it.sources.states.clone(), it.side.saltenv.clone())));
        Self { settings, registry, sides, assumed_salt, edits, steady: Mutex::default() }
    }

    fn compile(
        &self,
        open: &OpenSide,
        minion: &MinionId,
        grains: &Map,
        secrets: &Arc<Secrets>,
    ) -> (Simulation, Outline) {
        let setting = Setting {
            settings: &self.settings,
            registry: self.registry,
            sources: open.sources.clone(),
            saltenv: open.side.saltenv.as_deref(),
            pillarenv: open.side.pillarenv.as_deref(),
            assumed_salt: self.assumed_salt.as_ref(),
            observer: Arc::new(SharedSecrets(secrets.clone())),
        };
        let mut simulation = setting.simulate(minion, grains.clone());
        let errors = std::mem::take(&mut simulation.pillar_errors);
        if !errors.is_empty() {
            return (simulation, Outline { errors, ..Outline::default() });
        }
        templating::use_renderer(&simulation.context, open.renderer.clone());
        let outline = outline(&simulation.context, simulation.saltenv.as_deref(), &*simulation.host);
        (simulation, outline)
    }

    /// This renders templates, and so needs a large stack.
    pub fn diff(&self, minion: &MinionId, grains: &Map) -> MinionDiff {
        let (secrets, mut diff) = (Arc::new(Secrets::default()), MinionDiff::default());
        let compile = || self.sides.each_ref().map(|side| self.compile(side, minion, grains, &secrets));
        let [(from, before), (to, after)] = compile();
        let (mut outlines, shown) = ([before, after], |error: &Diagnostic| secrets.redact_diagnostic(error.clone()));
        for (side, outline) in SIDES.iter().zip(&outlines) {
            diff.errors.extend(outline.errors.iter().map(|error| ((*side).to_owned(), shown(error).to_string())));
        }
        let notes = [&from, &to].map(|simulation| simulation.host.take_notes());
        let doubts = Doubts::new(&self.edits, &outlines, &notes, [&from.host.pillar, &to.host.pillar]);
        if diff.errors.is_empty() {
            for error in doubts.new_errors() {
                match shown(error).to_string() {
                    text if doubts.is_mistake(error) => diff.errors.push((SIDES[1].to_owned(), text)),
                    text => diff.possible_errors.push(text),
                }
            }
        }
        if !diff.errors.is_empty() {
            return MinionDiff { errors: diff.errors, ..MinionDiff::default() };
        }
        let doubts = doubts.all();
        diff.may_change = !diff.possible_errors.is_empty() || doubts.iter().any(|doubt| !doubt.touched_by.is_empty());
        diff.states = compare(&outlines, &secrets);
        diff.unknown.extend(doubts.iter().map(|doubt| secrets.redact(&doubt.sentence())));
        diff.likeness = Likeness::of(&diff.states, minion);
        if !diff.states.is_empty() && !self.steady.lock().contains(&diff.likeness.loose) {
            let unsteady = steady::mask(&mut outlines, &compile().map(|(_, again)| again));
            if unsteady.is_empty() {
                self.steady.lock().insert(diff.likeness.loose);
            }
            for (id, is_whole) in &unsteady {
                let part = if *is_whole { "a whole file" } else { "a part" };
                diff.unknown.insert(format!("{part} of `{}` differs in every run", secrets.redact(id)));
                diff.may_change |= is_whole;
            }
            if !unsteady.is_empty() {
                diff.states = compare(&outlines, &secrets);
                diff.likeness = Likeness::of(&diff.states, minion);
            }
        }
        let mut left = MAX_DIFF_BYTES;
        for file in diff.states.iter_mut().flat_map(|state| &mut state.files) {
            match left.checked_sub(file.diff.len()) {
                Some(rest) => left = rest,
                None => file.diff = "The difference is too long to show".to_owned(),
            }
        }
        diff
    }
}
