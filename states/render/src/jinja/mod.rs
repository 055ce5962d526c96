//! Jinja as Salt runs it.
//!
//! minijinja parses; its tree is lowered into [`syntax`]'s own and run by [`eval`], whose [`value`]s behave as
//! Python's do. Most real trees change lists and dicts in place, which minijinja's own machine cannot.

mod budget;
mod builtins;
mod cache;
mod eval;
mod fault;
mod syntax;
mod value;

use brine_proto::{Diagnostic, Map};
pub(crate) use cache::Cache;
pub use cache::Parses;

use crate::document::LineMap;
use crate::renderer::location_variables;
use crate::untrusted::Placeholders;
use crate::{Origin, RenderContext};

pub(crate) fn render(
    context: &RenderContext,
    text: &str,
    origin: Origin<'_>,
    variables: Map,
) -> Result<(String, LineMap), Diagnostic> {
    evaluate(context, text, origin, variables, None).map(|(output, lines, _)| (output, lines))
}

/// Writes placeholders for the texts in `untrusted`, except for those in `trusted`.
pub(crate) fn render_untrusted(
    context: &RenderContext,
    text: &str,
    origin: Origin<'_>,
    untrusted: &Map,
    trusted: Vec<String>,
) -> Result<(String, LineMap, Placeholders), Diagnostic> {
    let _tracking = value::taint::Tracking::start(trusted);
    evaluate(context, text, origin, location_variables(origin), Some(untrusted))
}

fn evaluate(
    context: &RenderContext,
    text: &str,
    origin: Origin<'_>,
    variables: Map,
    untrusted: Option<&Map>,
) -> Result<(String, LineMap, Placeholders), Diagnostic> {
    let run = || {
        let _allowance = budget::Allowance::start()?;
        let (settings, text, skipped_lines) = syntax::Settings::for_template(&context.opts, origin, text)?;
        let template = context.renderer.jinja.parse(origin.path, &text, skipped_lines, &settings)?;
        let newline = settings.newline.clone();
        let evaluator = eval::Evaluator::new(context, origin, variables, settings, template);
        let (mut output, lines, placeholders) = evaluator.run(untrusted)?;
        // Jinja drops a template's last line end, and Salt puts one back.
        if text.ends_with('\n') {
            output.push('\n');
        }
        Ok((if newline == "\n" { output } else { output.replace('\n', &newline) }, lines, placeholders))
    };
    run().map_err(fault::Fault::into_diagnostic)
}

/// Counts a render by another engine against the depth to which renders may start each other.
pub(crate) fn nested_render() -> Result<impl Drop, Diagnostic> {
    budget::Allowance::start().map_err(fault::Fault::into_diagnostic)
}
