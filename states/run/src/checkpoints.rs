//! Lets one process resume a run that another began.

use std::collections::BTreeSet;

use brine_compile::{Graph, Groups};
use brine_proto::{Digest, frame};

pub trait Checkpoints: Send + Sync {
    /// Whether a run of the graph with this hash may begin or resume.
    fn confirm(&self, plan: Digest) -> bool;

    /// Called when a state is about to start, before it can have any effect. `step` is its index in the schedule, and
    /// `is_resumable` is its [`Traits::is_resumable`](brine_api::Traits::is_resumable).
    fn before(&self, step: u32, is_resumable: bool) -> Resumption;

    /// Whether an earlier process started the state.
    fn had_begun(&self, step: u32) -> bool;
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Resumption {
    Begin,
    /// The state's work is under way elsewhere and its guards have passed, so it runs without them.
    Rejoin,
    /// The state's result has been reported already.
    Ended {
        result: Option<bool>,
        changed: bool,
    },
    /// The state fails with this comment.
    Refuse(String),
}

pub(crate) fn hash(graph: &Graph) -> Digest {
    let groups = Groups::of(&graph.states);
    let states = graph.states.iter().map(|state| {
        let after: BTreeSet<usize> = groups.required_by(state).chain(state.after.iter().copied()).collect();
        (&state.id, &state.sls, &state.module, &state.function, &state.arguments, after)
    });
    Digest::of(&frame::to_bytes(&states.collect::<Vec<_>>()))
}
