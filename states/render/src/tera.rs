//! Tera templates.

use brine_proto::{Diagnostic, Map};

use crate::document::LineMap;
use crate::{Origin, RenderContext};

pub(crate) fn render(_: &RenderContext, _: &str, _: Origin<'_>, _: &Map) -> Result<(String, LineMap), Diagnostic> {
    Err(Diagnostic::error("Tera templates cannot be evaluated yet"))
}
