//! What the compiler hands to the scheduler.

use brine_proto::{Diagnostic, Location, Map};
use serde::{Deserialize, Serialize};

/// The states of one run, in the order in which a serial run executes them.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub states: Vec<State>,
    pub warnings: Vec<Diagnostic>,
}

/// One call of a state function: `names`, `extend` and `use` are already applied.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub id: String,
    pub sls: String,
    pub saltenv: String,
    /// `file`
    pub module: String,
    /// `managed`
    pub function: String,
    /// `name` (always there), the function's own arguments, and those of the lifecycle, such as `unless` and
    /// `parallel`. Requisites, `order` and `names` are not here.
    pub arguments: Map,
    /// The `_in` forms are turned round, and each glob or `sls:` gives one entry per state that it matches, unless it is
    /// among `required_groups`.
    pub requisites: Vec<Requisite>,
    /// The [`Groups`](crate::Groups) whose members it requires. They are not in `requisites` or `after`.
    pub required_groups: Vec<usize>,
    /// The groups that it is a member of.
    pub groups: Vec<usize>,
    /// Where only a part of a graph runs, the states that it requires or watches in the whole.
    #[serde(skip)]
    pub dependencies_in_whole: Vec<State>,
    /// The states that its `listen_in` names, in the order written.
    pub listeners: Vec<usize>,
    /// The states that must be settled before this one starts, without repeats. All come earlier in the graph.
    pub after: Vec<usize>,
    /// The rank of a written `order`, lowest first. States without one share the rank `None`, which lies between
    /// [`Order::Early`] and [`Order::Late`].
    pub order: Option<Order>,
    pub location: Location,
}

/// A written `order`: `first` and numbers are early; `last` and negative numbers are late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Order {
    Early(i64),
    Late(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requisite {
    pub kind: RequisiteKind,
    /// An index into [`Graph::states`].
    pub target: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RequisiteKind {
    Require,
    RequireAny,
    Watch,
    WatchAny,
    OnChanges,
    OnChangesAny,
    OnFail,
    OnFailAny,
    OnFailAll,
    /// This state runs before the target, and only if the target is about to change. What the target itself waits
    /// for is in this state's `after`, so that the target can be tried dry.
    Prereq,
    /// The other end of a [`RequisiteKind::Prereq`]: the target prepares for this state.
    Prerequired,
    /// Orders nothing: this state reacts at the end of the run if the target changed.
    Listen,
}
