//! What a module of states declares about itself, so that the lifecycle need not know it by name.

use brine_host::Host;
use brine_proto::Map;

use crate::outcome::Resource;
use crate::watch::Watched;

/// What the lifecycle may assume of a module's states. It also holds for a tree's own states in that module.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// A reaction that failed or was interrupted is safe to try again, as a restart is and an arbitrary command is not.
    pub reaction_is_repeatable: bool,
    /// A change may install something that an extension imports, so extensions are loaded again after it.
    pub installs_software: bool,
    /// Whether an interrupted state of this function can be resumed, because it only waits or starts a job on record.
    pub is_resumable: fn(&str) -> bool,
    /// The keys of its changes are names, such as a package `passwd`, and so do not mark their values as secret.
    pub changes_are_keyed_by_name: bool,
    /// Whether the built-in module knows this host's tools. If it does not, an installed Salt takes its place.
    pub works_on: fn(&Host) -> bool,
    /// The locks that one of Salt's states in this module takes, given its `name`.
    pub resources: fn(&str) -> Vec<Resource>,
    /// What is watched for the drift of a state, given its function and its arguments as they are written.
    pub watched: fn(&Host, &str, &Map) -> Option<Watched>,
    /// Changes the function and the arguments of a state that is checked for drift, or repaired.
    pub adapt_to_drift: fn(&mut String, &mut Map),
    /// Whether a state of this function only supplies text to those that require it, which are wrong without it.
    pub supplies_text: fn(&str) -> bool,
    /// Whether a state of this function acts in every run unless it has a guard.
    pub acts_every_time: fn(&str) -> bool,
    /// Whether a state with this function and these arguments installs packages from the repositories.
    pub installs_by_name: fn(&str, &Map) -> bool,
    /// Whether such a state may have something to download ahead of its turn.
    pub may_download: fn(&str, &Map) -> bool,
    /// Is told of each state before the run begins, so that the host can be asked about several at once.
    pub expect: fn(&Host, &str, &Map),
}

impl Traits {
    pub const NONE: Self = Self {
        reaction_is_repeatable: false,
        installs_software: false,
        is_resumable: |_| false,
        changes_are_keyed_by_name: false,
        works_on: |_| true,
        resources: |_| Vec::new(),
        watched: |_, _, _| None,
        adapt_to_drift: |_, _| {},
        supplies_text: |_| false,
        acts_every_time: |_| false,
        installs_by_name: |_, _| false,
        may_download: |_, _| false,
        expect: |_, _, _| {},
    };
    pub const ACTS_EVERY_TIME: Self = Self { acts_every_time: |_| true, ..Self::NONE };
}

/// The traits of every module that declares any.
pub struct TraitsTable(pub(crate) Vec<(&'static str, Traits)>);

impl TraitsTable {
    pub const EMPTY: Self = Self(Vec::new());

    pub fn of(&self, module: &str) -> Traits {
        self.0.iter().find(|(name, _)| *name == module).map_or(Traits::NONE, |(_, traits)| *traits)
    }

    /// The modules that do not know this host's tools.
    pub fn modules_unfit_for(&self, host: &Host) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter(|(_, traits)| !(traits.works_on)(host)).map(|(name, _)| *name)
    }
}
