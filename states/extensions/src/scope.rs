//! What extensions keep in a [`Context`], so that it follows a call and ends with it.

use std::sync::Arc;

use brine_api::Context;
use brine_proto::Value;
use brine_proto::job::StateResult;
use brine_tree::Tree;
use parking_lot::Mutex;

use crate::session::Callers;

/// The states of a run, and its results so far.
pub(crate) struct History {
    pub(crate) states: Value,
    pub(crate) results: Mutex<Vec<StateResult>>,
}

#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// The sessions that wait for this call, if it is a callback.
    pub(crate) callers: Callers,
    /// Present in a state run whose Python might read it.
    pub(crate) history: Option<Arc<History>>,
    /// The tree of the file that Salt is rendering, which may be the pillar's.
    pub(crate) tree: Option<Arc<dyn Tree>>,
}

impl Scope {
    pub(crate) fn of(context: &Context) -> Self {
        context.extension_data.as_ref().and_then(|data| data.downcast_ref()).cloned().unwrap_or_default()
    }

    pub(crate) fn edit(context: &mut Context, edit: impl FnOnce(&mut Self)) {
        let mut scope = Self::of(context);
        edit(&mut scope);
        context.extension_data = Some(Arc::new(scope));
    }
}
