//! Whether a call belongs to a dry run.

use std::sync::Arc;

use brine_api::Context;
use brine_proto::Value;

pub(crate) fn is_dry(context: &Context) -> bool {
    context.opts.get("test").is_some_and(Value::is_truthy)
}

/// `context` with `test` set. A `prereq` needs that in a real run too.
pub(crate) fn dry(context: &Context) -> Context {
    let mut context = context.clone();
    if !is_dry(&context)
        && let Value::Map(opts) = Arc::make_mut(&mut context.opts)
    {
        opts.insert("test", true);
    }
    context
}
