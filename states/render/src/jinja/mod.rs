//! Jinja as Salt runs it.

use brine_proto::{Diagnostic, Map};

use crate::document::LineMap;
use crate::{Origin, RenderContext};

#[derive(Default)]
pub(crate) struct Cache;

pub(crate) fn render(context: &RenderContext, _: &str, _: Origin<'_>, _: Map) -> Result<(String, LineMap), Diagnostic> {
    let _ = &context.renderer.jinja;
    Err(Diagnostic::error("Jinja templates cannot be evaluated yet"))
}
