//! Lets one process go on with a run that another began.

use brine_compile::Graph;
use brine_proto::{Digest, frame};

pub trait Checkpoints: Send + Sync {
    /// Whether a run of the graph with this hash may begin, or go on.
    fn confirm(&self, plan: Digest) -> bool;

    /// Called when a state's turn has come, before it can have any effect. `step` is its place in the schedule.
    /// `is_resumable` is [`Traits::is_resumable`](brine_api::Traits::is_resumable).
    fn before(&self, step: u32, is_resumable: bool) -> Resumption;

    /// Whether its turn came in an earlier process.
    fn had_begun(&self, step: u32) -> bool;
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Resumption {
    Begin,
    /// Its work is under way elsewhere and its guards have passed, so it runs without them.
    Rejoin,
    /// Its result has been reported already.
    Ended {
        result: Option<bool>,
        changed: bool,
    },
    /// It fails with this comment.
    Refuse(String),
}

pub(crate) fn hash(graph: &Graph) -> Digest {
    let states = graph.states.iter();
    let states =
        states.map(|state| (&state.id, &state.sls, &state.module, &state.function, &state.arguments, &state.after));
    Digest::of(&frame::to_bytes(&states.collect::<Vec<_>>()))
}
