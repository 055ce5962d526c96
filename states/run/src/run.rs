//! What the states of one run share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use brine_api::{Context, Neighbour, Outcome, Result, Traits};
use brine_compile::{Graph, Requisite, RequisiteKind};
use brine_proto::{Map, Value, map};

use crate::groups::Group;
use crate::joint::Joints;
use crate::lifecycle::{self, Pass, Settled, switch};
use crate::pending::PendingReactions;
use crate::prefetch::Prefetcher;

#[derive(Clone, Debug)]
pub struct RunSettings {
    /// A dry run.
    pub test: bool,
    /// The default for each state's `failhard`.
    pub failhard: bool,
    /// The default for each state's `timeout`.
    pub state_timeout: Option<Duration>,
    pub max_parallel: usize,
    /// Schedule every state by its requisites, its written `order` and its locks alone.
    pub auto_parallel: bool,
    pub saltenv: Option<String>,
    pub pillarenv: Option<String>,
}

impl Default for RunSettings {
    fn default() -> Self {
        Self {
            test: false,
            failhard: false,
            state_timeout: None,
            max_parallel: 256,
            auto_parallel: false,
            saltenv: None,
            pillarenv: None,
        }
    }
}

pub(crate) struct Run {
    pub(crate) graph: Graph,
    pub(crate) context: Context,
    pub(crate) settings: RunSettings,
    pub(crate) pending: PendingReactions,
    pub(crate) joints: Joints,
    pub(crate) prefetcher: Prefetcher,
    /// Each state's requisites turned round: `target` is the state that has it as a requisite.
    pub(crate) dependants: Vec<Vec<Requisite>>,
    pub(crate) groups: Vec<Group>,
    settled: Vec<OnceLock<Settled>>,
    probed: Vec<OnceLock<Settled>>,
    reacts: Vec<OnceLock<bool>>,
    changes_pending: AtomicBool,
}

fn low_data(state: &brine_compile::State) -> Map {
    let mut low = state.arguments.clone();
    low.extend(map! {"state" => &state.module, "fun" => &state.function});
    low.extend(map! {"__id__" => &state.id, "__sls__" => &state.sls, "__env__" => &state.saltenv});
    low
}

impl Run {
    pub(crate) fn new(
        graph: Graph,
        mut context: Context,
        settings: RunSettings,
        pending: PendingReactions,
    ) -> Arc<Self> {
        brine_extensions::begin_history(&mut context, || graph.states.iter().map(low_data).collect());
        let count = graph.states.len();
        let mut dependants = vec![Vec::new(); count];
        for (index, state) in graph.states.iter().enumerate() {
            for requisite in &state.requisites {
                dependants[requisite.target].push(Requisite { kind: requisite.kind, target: index });
            }
        }
        Arc::new(Self {
            pending,
            joints: Joints::default(),
            prefetcher: Prefetcher::new(count),
            groups: Group::all_of(&graph.states),
            graph,
            context,
            settings,
            dependants,
            settled: vec![OnceLock::new(); count],
            probed: vec![OnceLock::new(); count],
            reacts: vec![OnceLock::new(); count],
            changes_pending: AtomicBool::new(false),
        })
    }

    pub(crate) fn settled(&self, index: usize) -> Option<Settled> {
        self.settled[index].get().copied()
    }

    pub(crate) fn settle(&self, index: usize, settled: Settled) {
        self.changes_pending.fetch_or(settled.result.is_none(), Ordering::Relaxed);
        let _ = self.settled[index].set(settled);
    }

    pub(crate) fn has_pending_changes(&self) -> bool {
        self.changes_pending.load(Ordering::Relaxed)
    }

    /// What the state would do now. It is tried only once, so that all the states with it as a `prereq` agree.
    pub(crate) fn probe(self: &Arc<Self>, index: usize) -> Settled {
        *self.probed[index].get_or_init(|| lifecycle::run_state(self, index, Pass::Probe).settled())
    }

    pub(crate) fn is_parallel(&self, index: usize) -> bool {
        switch(self.graph.states[index].arguments.get("parallel")).unwrap_or(self.settings.auto_parallel)
    }

    pub(crate) fn fails_hard(&self, index: usize) -> bool {
        switch(self.graph.states[index].arguments.get("failhard")).unwrap_or(self.settings.failhard)
    }

    /// Whether work may be done for the state before its turn: it has no guard to skip it, no slot to change its
    /// arguments, and no time limit for that work to count against.
    pub(crate) fn allows_work_ahead(&self, index: usize) -> bool {
        let arguments = &self.graph.states[index].arguments;
        ["onlyif", "unless", "creates", "timeout"].iter().all(|name| arguments.get(name).is_none_or(Value::is_null))
            && self.settings.state_timeout.is_none()
            && !lifecycle::slots::has_slots(arguments)
    }

    pub(crate) fn listens(&self, index: usize) -> bool {
        self.graph.states[index].requisites.iter().any(|requisite| requisite.kind == RequisiteKind::Listen)
    }

    /// Whether the state's pending reactions are due. A listener's are due at the end of the run, and any other's in
    /// order.
    pub(crate) fn is_reaction_due(&self, index: usize, pass: Pass) -> bool {
        pass == if self.listens(index) { Pass::Listener } else { Pass::InOrder } && !self.pending.is_empty()
    }

    pub(crate) fn traits(&self, index: usize) -> Traits {
        self.context.job.registry.traits.of(&self.graph.states[index].module)
    }

    /// The states that this one listens to and that changed.
    pub(crate) fn listen_triggers(&self, index: usize) -> Vec<usize> {
        let requisites = self.graph.states[index].requisites.iter();
        let heard = requisites.filter(|requisite| requisite.kind == RequisiteKind::Listen).map(|listen| listen.target);
        heard.filter(|&target| self.settled(target).is_some_and(|settled| settled.changed)).collect()
    }

    /// The states that listen, ordered by the first state whose `listen` or `listen_in` triggered each.
    pub(crate) fn listeners_in_order(&self) -> Vec<usize> {
        let place = |listener: &usize| {
            let place_of = |heard: usize| {
                let named = self.graph.states[heard].listeners.iter().position(|named| named == listener);
                named.map_or((*listener, 0), |at| (heard, at + 1))
            };
            self.listen_triggers(*listener).into_iter().map(place_of).min().unwrap_or((*listener, 0))
        };
        let mut listeners: Vec<usize> = (0..self.graph.states.len()).filter(|&index| self.listens(index)).collect();
        listeners.sort_by_cached_key(place);
        listeners
    }

    /// Notes that a state has run, so that no reaction stays pending for what it watched in this run.
    pub(crate) fn clear_watched(&self, index: usize) {
        use RequisiteKind::{Listen, Watch, WatchAny};
        if self.settings.test || self.pending.is_empty() {
            return;
        }
        let state = &self.graph.states[index];
        let is_heard_later = |target: usize| state.requisites.contains(&Requisite { kind: Listen, target });
        let watches = state.requisites.iter().filter(|requisite| matches!(requisite.kind, Watch | WatchAny));
        let watched = watches.map(|watch| watch.target).filter(|&target| !is_heard_later(target));
        self.pending.clear_own(state, watched.map(|target| &self.graph.states[target]));
    }

    /// The states that must react if this one changes.
    pub(crate) fn reacting_watchers(&self, index: usize) -> Vec<usize> {
        use RequisiteKind::{Listen, Watch, WatchAny};
        let reacts = |watcher: usize| {
            let state = &self.graph.states[watcher];
            *self.reacts[watcher].get_or_init(|| {
                lifecycle::prepare_built_in(self.context.job.registry, state)
                    .is_some_and(|prepared| prepared.state.reacts())
                    || brine_extensions::might_provide_state(&self.context, &lifecycle::function_name(state))
            })
        };
        let watchers = self.dependants[index].iter().filter(|edge| matches!(edge.kind, Watch | WatchAny | Listen));
        watchers.map(|edge| edge.target).filter(|&watcher| reacts(watcher)).collect()
    }

    /// Records the reactions that a change by this state will call for, and returns the names of the new records.
    pub(crate) fn record_reactions(&self, index: usize) -> Result<Vec<String>> {
        let states = &self.graph.states;
        let watchers: Vec<_> = self.reacting_watchers(index).into_iter().map(|watcher| &states[watcher]).collect();
        self.pending.record(&watchers, &states[index])
    }

    /// Cancels those records if the state changed nothing, or failed by itself.
    pub(crate) fn cancel_needless_reactions(&self, recorded: Vec<String>, outcome: &Outcome) {
        if !outcome.has_changes() || (outcome.result == Some(false) && self.context.job.stop_reason().is_none()) {
            self.pending.cancel(recorded);
        }
    }

    pub(crate) fn neighbour(&self, index: usize) -> Neighbour {
        as_neighbour(&self.graph.states[index])
    }
}

pub(crate) fn as_neighbour(state: &brine_compile::State) -> Neighbour {
    Neighbour {
        id: state.id.clone(),
        module: state.module.clone(),
        function: state.function.clone(),
        name: state.arguments.get("name").map(Value::to_string).unwrap_or_default(),
    }
}
