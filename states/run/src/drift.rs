//! Checks and repairs single states of a highstate that has ended, without compiling it again.
//!
//! A [`Baseline`] is all that this needs. It holds the pillar, so whoever keeps it keeps it in memory.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use brine_api::watch::Watched;
use brine_api::{Context, DISABLED_GRAIN, PillarRequest, Result};
use brine_compile::{Graph, RequisiteKind, State};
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
use crate::{Reporter, RunSettings, preflight};

/// `state.disable` with this name pauses repairs, and nothing else.
const DRIFT: &str = "drift";

/// A run of states that has ended.
pub struct FinishedRun {
    pub(crate) run: Arc<Run>,
    pub is_highstate: bool,
}

/// What a run has changed on the host.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    pub paths: Vec<PathBuf>,
    /// Whether it also made changes of unknown extent, as a command does.
    pub has_others: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    states: Vec<State>,
    /// The [keys](key) of the states that did not succeed. A repair runs none of them.
    pub failed: Vec<u64>,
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
    pub watched: Watched,
    /// A later state of the run changed the same thing, so this one may never have held at the end.
    pub is_doubtful: bool,
}

/// What was found of one state. It holds unless there is a `drifted`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub index: usize,
    /// Its `repair` says what could be done, and its time is left to the caller.
    pub drifted: Option<DriftedState>,
}

/// Names a state from one compile to the next.
fn key(state: &State) -> u64 {
    let identity = (&state.module, &state.function, &state.id, state.arguments.get("name"));
    Digest::of(&frame::to_bytes(&identity)).prefix()
}

fn has_requisite(state: &State, is_meant: fn(RequisiteKind) -> bool) -> bool {
    state.requisites.iter().any(|requisite| is_meant(requisite.kind))
}

/// Such a state runs only if another fails or is about to change, which a repair does not find out.
fn is_precaution(kind: RequisiteKind) -> bool {
    use RequisiteKind::{OnFail, OnFailAll, OnFailAny, Prereq};
    matches!(kind, OnFail | OnFailAny | OnFailAll | Prereq)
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

    /// The pillar that the run used.
    pub fn pillar(&self) -> Result<Arc<Value>> {
        self.run.context.pillar()
    }

    fn has_changed(&self, index: usize) -> bool {
        self.run.settled(index).is_some_and(|settled| settled.changed || (settled.ran && settled.result == Some(false)))
    }

    pub fn changes(&self) -> Changes {
        let mut changes = Changes::default();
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
        let has_succeeded = |index| self.run.settled(index).is_some_and(|settled| settled.result == Some(true));
        let failed = graph.states.iter().enumerate().filter(|(index, _)| !has_succeeded(*index));
        let baseline = Baseline::new(context, settings, graph.clone(), failed.map(|(_, state)| key(state)).collect())?;
        let (mut states, mut changed_later) = (baseline.watchable(context), HashSet::new());
        let mut earlier = states.iter_mut().rev().peekable();
        for (index, state) in graph.states.iter().enumerate().rev() {
            if let Some(own) = earlier.next_if(|own| own.index == index) {
                let is_changed = |path: &std::path::Path| path.ancestors().any(|above| changed_later.contains(above));
                own.is_doubtful = own.watched.own.iter().any(|watch| is_changed(&watch.path));
            }
            let changed = self.has_changed(index).then(|| watched(context, state)).flatten();
            changed_later.extend(changed.into_iter().flat_map(|watched| watched.own).map(|watch| watch.path));
        }
        Ok((baseline, states))
    }
}

impl Baseline {
    pub(crate) fn new(context: &Context, settings: &RunSettings, graph: Graph, failed: Vec<u64>) -> Result<Self> {
        Ok(Self {
            states: graph.states,
            failed,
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

    /// The states that are meant to hold all the time, and whose drift shows on the host.
    pub fn watchable(&self, context: &Context) -> Vec<WatchedState> {
        let failed: HashSet<&u64> = self.failed.iter().collect();
        let describe = |(index, state): (usize, &State)| {
            let is_conditional = has_requisite(state, |kind| is_precaution(kind) || is_on_changes(kind));
            let (watched, key) = (watched(context, state).filter(|_| !is_conditional)?, key(state));
            (!failed.contains(&key)).then_some(WatchedState { index, key, watched, is_doubtful: false })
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
        for index in (0..kept.len()).rev().filter(|index| kept[*index]).collect::<Vec<_>>() {
            for requisite in &self.states[index].requisites {
                let other = &self.states[requisite.target];
                kept[requisite.target] |= (traits(other).supplies_text)(&other.function);
            }
        }
        let mut graph = Graph::part_of(&self.states, &kept);
        for state in &mut graph.states {
            (traits(state).adapt_to_drift)(&mut state.function, &mut state.arguments);
        }
        (graph, (0..kept.len()).filter(|index| kept[*index]).collect())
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
        for state in &mut graph.states {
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

    /// Runs these states and their handlers. Returns whether none failed. A state that is paused is left out.
    pub fn repair(
        &self,
        outer: &Context,
        defaults: &RunSettings,
        reporter: &dyn Reporter,
        indices: &[usize],
        disabled: Option<Value>,
    ) -> Result<bool> {
        let settings = self.settings(defaults, false);
        let context = self.context(outer, &settings, disabled);
        let mut kept = vec![false; self.states.len()];
        for &index in indices {
            kept[index] = self.possible_repair(&context, index) == Repair::Pending;
        }
        self.add_handlers(&context, &mut kept);
        let (graph, _) = self.part(&context, kept);
        let pending = PendingReactions::load(&context)?;
        Ok(run_graph(graph, context, settings, pending, reporter).is_some_and(|(succeeded, _)| succeeded))
    }

    fn add_handlers(&self, context: &Context, kept: &mut [bool]) {
        use RequisiteKind::{Listen, Watch, WatchAny};
        let failed: HashSet<&u64> = self.failed.iter().collect();
        let is_handler = |state: &State, kept: &[bool]| {
            let follows = |is_meant: fn(RequisiteKind) -> bool| {
                state.requisites.iter().any(|requisite| is_meant(requisite.kind) && kept[requisite.target])
            };
            // Without any of its `onchanges` in the repair, such a state would run in any case.
            let is_due = if has_requisite(state, is_on_changes) {
                follows(is_on_changes)
            } else {
                follows(|kind| matches!(kind, Watch | WatchAny | Listen))
            };
            is_due
                && !has_requisite(state, is_precaution)
                && !failed.contains(&key(state))
                && preflight::disabled(context, "", &state.sls).is_none()
        };
        // A listener may stand before what it listens to, so one pass is not enough.
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for (index, state) in self.states.iter().enumerate() {
                if !kept[index] && is_handler(state, kept) {
                    (kept[index], has_grown) = (true, true);
                }
            }
        }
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
