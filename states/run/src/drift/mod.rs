//! Checks and repairs single states of a highstate that has ended, without compiling it again.
//!
//! A [`Baseline`] is all that this needs. It holds the pillar, so whoever keeps it keeps it in memory.

mod repair;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use brine_api::watch::{Extent, Watch, Watched};
use brine_api::{Context, DISABLED_GRAIN, PillarRequest, Result};
use brine_compile::{Graph, Groups, RequisiteKind, State};
use brine_proto::drift::{DriftedState, MAX_NAME_CHARACTERS, Repair};
use brine_proto::job::HIDDEN;
use brine_proto::text::one_line;
use brine_proto::{Digest, Map, Value, frame};
use serde::{Deserialize, Serialize};

use crate::driver::{note_secrets, run_graph};
use crate::lifecycle::{function_name, switch};
use crate::pending::PendingReactions;
use crate::reporter::Collector;
use crate::run::Run;
use crate::{RunSettings, preflight};

/// `state.disable` with this name pauses repairs, and nothing else.
const DRIFT: &str = "drift";

/// A run of states that has ended.
pub struct FinishedRun {
    pub(crate) run: Arc<Run>,
    pub(crate) is_highstate: bool,
}

/// What a run has changed on the host.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    pub paths: Vec<PathBuf>,
    /// Whether it also made changes of unknown extent, as a command does.
    pub has_others: bool,
    /// The subjects of the states that succeeded, with or without a change.
    pub subjects: HashSet<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    states: Vec<State>,
    /// The keys of the states that succeeded. A repair runs no other.
    pub succeeded: Vec<u64>,
    pillar: Arc<Value>,
    grains: Map,
    secrets: Vec<Vec<u8>>,
    pub saltenv: Option<String>,
    pub pillarenv: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WatchedState {
    /// Its place in the baseline.
    pub index: usize,
    pub key: u64,
    pub subject: u64,
    /// Whether it reads grains when it runs, as a file's template may.
    pub reads_grains: bool,
    pub watched: Watched,
    /// A later state of the run may have changed the same thing, so this one may never have held at the end.
    pub is_doubtful: bool,
}

/// What was found of one state. It holds unless there is a `drifted`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub index: usize,
    /// Its `repair` says what could be done, and its time is left to the caller.
    pub drifted: Option<DriftedState>,
}

/// Names a state from one compile to the next, for as long as it asks for the same.
fn key(state: &State) -> u64 {
    Digest::of(&frame::to_bytes(&(&state.module, &state.function, &state.id, &state.arguments))).prefix()
}

/// Names what a state looks at, whatever it wants that to be.
fn subject(state: &State) -> u64 {
    Digest::of(&frame::to_bytes(&(&state.module, &state.function, state.arguments.get("name")))).prefix()
}

fn has_requisite(state: &State, is_meant: fn(RequisiteKind) -> bool) -> bool {
    state.requisites.iter().any(|requisite| is_meant(requisite.kind))
}

/// Such a state runs only if another fails or is about to change, which a repair does not find out.
fn is_precaution(kind: RequisiteKind) -> bool {
    use RequisiteKind::{OnFail, OnFailAll, OnFailAny, Prereq};
    matches!(kind, OnFail | OnFailAny | OnFailAll | Prereq)
}

fn is_binding(kind: RequisiteKind) -> bool {
    use RequisiteKind::{Require, RequireAny, Watch, WatchAny};
    matches!(kind, Require | RequireAny | Watch | WatchAny)
}

fn is_on_changes(kind: RequisiteKind) -> bool {
    matches!(kind, RequisiteKind::OnChanges | RequisiteKind::OnChangesAny)
}

fn watched(context: &Context, state: &State) -> Option<Watched> {
    (context.job.registry.traits.of(&state.module).watched)(&context.host, &state.function, &state.arguments)
}

impl FinishedRun {
    pub fn is_dry(&self) -> bool {
        self.run.settings.test
    }

    /// Whether it is a highstate without data of its own, which got to every state.
    pub fn is_baseline(&self) -> bool {
        self.is_highstate && (0..self.run.graph.states.len()).all(|index| self.run.settled(index).is_some())
    }

    fn successes(&self) -> impl Iterator<Item = &State> {
        let has_succeeded = |index| self.run.settled(index).is_some_and(|settled| settled.result == Some(true));
        self.run.graph.states.iter().enumerate().filter(move |(index, _)| has_succeeded(*index)).map(|(_, state)| state)
    }

    /// The pillar that the run used.
    pub fn pillar(&self) -> Result<Arc<Value>> {
        self.run.context.pillar()
    }

    fn has_changed(&self, index: usize) -> bool {
        self.run.settled(index).is_some_and(|settled| settled.changed || (settled.ran && settled.result == Some(false)))
    }

    pub fn changes(&self) -> Changes {
        let mut changes = Changes { subjects: self.successes().map(subject).collect(), ..Changes::default() };
        for (_, state) in self.run.graph.states.iter().enumerate().filter(|(index, _)| self.has_changed(*index)) {
            match watched(&self.run.context, state) {
                Some(watched) => {
                    // A package brings files, accounts and services with it.
                    changes.has_others |= self.run.context.job.registry.traits.of(&state.module).installs_software;
                    changes.paths.extend(watched.all().map(|watch| watch.path.clone()));
                }
                None => changes.has_others = true,
            }
        }
        // A listener's restart is in no state's result.
        changes.has_others |=
            !changes.paths.is_empty() && (0..self.run.graph.states.len()).any(|it| self.run.listens(it));
        changes
    }

    /// The baseline, and those of its states that are to be watched.
    pub fn baseline(&self) -> Result<(Baseline, Vec<WatchedState>)> {
        let Run { graph, context, settings, .. } = &*self.run;
        let baseline = Baseline::new(context, settings, graph.clone(), self.successes().map(key).collect())?;
        let (mut states, mut changed_later) = (baseline.watchable(context), BTreeSet::<PathBuf>::new());
        // Listeners react at the end of the run.
        let mut anything_changed_later = (0..graph.states.len()).any(|it| !self.run.listen_triggers(it).is_empty());
        let mut earlier = states.iter_mut().rev().peekable();
        for (index, state) in graph.states.iter().enumerate().rev() {
            if let Some(own) = earlier.next_if(|own| own.index == index) {
                let is_changed = |Watch { path, extent }: &Watch| {
                    let is_below = |next: &PathBuf| *extent == Extent::Tree && next.starts_with(path);
                    path.ancestors().any(|above| changed_later.contains(above))
                        || changed_later.range(path.clone()..).next().is_some_and(is_below)
                };
                own.is_doubtful = anything_changed_later || own.watched.own.iter().any(is_changed);
            }
            match self.has_changed(index).then(|| watched(context, state)) {
                Some(Some(Watched { own, shared, .. })) if shared.is_empty() => {
                    changed_later.extend(own.into_iter().map(|watch| watch.path));
                }
                Some(_) => anything_changed_later = true,
                None => {}
            }
        }
        Ok((baseline, states))
    }
}

impl Baseline {
    pub(crate) fn new(context: &Context, settings: &RunSettings, graph: Graph, succeeded: Vec<u64>) -> Result<Self> {
        Ok(Self {
            states: graph.states,
            succeeded,
            pillar: context.pillar()?,
            grains: context.grains().as_map().cloned().unwrap_or_default(),
            secrets: context.job.secrets.declared(),
            saltenv: settings.saltenv.clone(),
            pillarenv: settings.pillarenv.clone(),
        })
    }

    pub fn pillar_digest(&self) -> Digest {
        Digest::of(&frame::to_bytes(&self.pillar))
    }

    /// Leaves out the one grain that differs after every restart.
    pub fn grains_digest(&self) -> Digest {
        let lasting = self.grains.iter().filter(|(name, _)| !matches!(name.as_str(), Some("pid" | DISABLED_GRAIN)));
        Digest::of(&frame::to_bytes(&lasting.collect::<Vec<_>>()))
    }

    /// The states that are meant to hold all the time, and whose drift shows on the host.
    pub fn watchable(&self, context: &Context) -> Vec<WatchedState> {
        let succeeded: HashSet<&u64> = self.succeeded.iter().collect();
        let describe = |(index, state): (usize, &State)| {
            let is_conditional = has_requisite(state, |kind| is_precaution(kind) || is_on_changes(kind));
            let (watched, key) = (watched(context, state).filter(|_| !is_conditional)?, key(state));
            let reads_grains = ["template", "contents_grains"].iter().any(|name| state.arguments.contains_key(name));
            let described =
                WatchedState { index, key, subject: subject(state), reads_grains, watched, is_doubtful: false };
            succeeded.contains(&key).then_some(described)
        };
        self.states.iter().enumerate().filter_map(describe).collect()
    }

    /// The context of the highstate. `disabled` is what `state.disable` has disabled by now.
    fn context(&self, outer: &Context, settings: &RunSettings, disabled: Option<Value>) -> Context {
        let mut grains = self.grains.clone();
        grains.remove(DISABLED_GRAIN);
        grains.extend(disabled.map(|disabled| (DISABLED_GRAIN, disabled)));
        outer.set_grains(grains);
        self.secrets.iter().for_each(|secret| outer.job.secrets.add(secret));
        self.pillar.as_map().inspect(|pillar| outer.job.secrets.add_from_pillar(pillar, &outer.opts));
        note_secrets(outer, &self.states);
        let request = PillarRequest::new(self.pillarenv.clone(), Map::new());
        let context =
            crate::functions::in_run(&outer.with_pillar_request(request), settings).with_pillar(self.pillar.clone());
        let environments: HashSet<&str> = self.states.iter().map(|state| state.saltenv.as_str()).collect();
        brine_extensions::use_environments(&context, environments);
        context
    }

    /// The marked states, with those that supply text to them. Returns the graph and each state's place in the baseline.
    fn part(&self, context: &Context, mut kept: Vec<bool>) -> (Graph, Vec<usize>) {
        let traits = |state: &State| context.job.registry.traits.of(&state.module);
        let groups = Groups::of(&self.states);
        for index in (0..kept.len()).rev().filter(|index| kept[*index]).collect::<Vec<_>>() {
            for requisite in groups.requisites(&self.states[index]) {
                let other = &self.states[requisite.target];
                kept[requisite.target] |= (traits(other).supplies_text)(&other.function);
            }
        }
        let mut graph = Graph::part_of(&self.states, &kept);
        let places: Vec<usize> = (0..kept.len()).filter(|index| kept[*index]).collect();
        for (state, place) in graph.states.iter_mut().zip(&places) {
            (traits(state).adapt_to_drift)(&mut state.function, &mut state.arguments);
            // `clean` keeps the files of these states.
            let bound = groups.requisites(&self.states[*place]).filter(|requisite| is_binding(requisite.kind));
            state.dependencies_in_whole = bound.map(|requisite| self.states[requisite.target].clone()).collect();
        }
        (graph, places)
    }

    fn settings(&self, defaults: &RunSettings, test: bool) -> RunSettings {
        RunSettings { test, saltenv: self.saltenv.clone(), pillarenv: self.pillarenv.clone(), ..defaults.clone() }
    }

    /// Makes a dry run of these states. One that it did not get to has no finding.
    pub fn check(
        &self,
        outer: &Context,
        defaults: &RunSettings,
        indices: &[usize],
        disabled: Option<Value>,
    ) -> Vec<Finding> {
        let (settings, wanted) = (self.settings(defaults, true), indices.iter().collect::<HashSet<_>>());
        let context = self.context(outer, &settings, None);
        let (mut graph, places) = self.part(&context, (0..self.states.len()).map(|it| wanted.contains(&it)).collect());
        // Each state is judged alone. A service holds although a file that it watches does not.
        for (state, place) in graph.states.iter_mut().zip(&places) {
            state.groups.retain(|_| !wanted.contains(place));
            state.requisites.retain(|requisite| !wanted.contains(&places[requisite.target]));
            state.requisites.iter_mut().for_each(|requisite| requisite.kind = RequisiteKind::Require);
        }
        let pending = PendingReactions::none(&context);
        let Some((_, run)) = run_graph(graph, context.clone(), settings.clone(), pending, &Collector::new()) else {
            return Vec::new();
        };
        let context = self.context(outer, &settings, disabled);
        // A state that was cut short has failed without saying anything about the host.
        let find = |(place, &index): (usize, &usize)| {
            let settled = run.settled(place).filter(|_| wanted.contains(&index) && context.check_running().is_ok())?;
            let holds = settled.result == Some(true) && !settled.changed;
            Some(Finding { index, drifted: (!holds).then(|| self.describe(&context, index)) })
        };
        places.iter().enumerate().filter_map(find).collect()
    }

    fn possible_repair(&self, context: &Context, index: usize) -> Repair {
        let state = &self.states[index];
        let names = [DRIFT, "highstate", &state.sls, &function_name(state)];
        if has_requisite(state, |kind| kind == RequisiteKind::Prerequired) {
            Repair::Off
        } else if names.iter().any(|name| preflight::disabled(context, "", name).is_some()) {
            Repair::Paused
        } else {
            Repair::Pending
        }
    }

    fn describe(&self, context: &Context, index: usize) -> DriftedState {
        let state = &self.states[index];
        let shown = |text: &str| one_line(&context.job.secrets.redact(text), MAX_NAME_CHARACTERS);
        let is_secret = switch(state.arguments.get("no_log")) == Some(true);
        let name = state.arguments.get("name").filter(|_| !is_secret).map_or(HIDDEN.to_owned(), Value::to_string);
        DriftedState {
            id: shown(&state.id),
            sls: shown(&state.sls),
            function: shown(&function_name(state)),
            name: shown(&name),
            since_us: 0,
            repair: self.possible_repair(context, index),
        }
    }
}
