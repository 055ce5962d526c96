//! What extensions keep in a [`Context`], so that it follows a call and ends with it.

use crate::history::History;
use crate::session::Callers;
use brine_api::Context;
use std::sync::Arc;

#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// The sessions that wait for this call, if it is a callback.
    pub(crate) callers: Callers,
    /// Present in a state run whose Python might read it.
    pub(crate) history: Option<Arc<History>>,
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
