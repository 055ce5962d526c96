//! Sets the compiler to work on a job's state tree or on a pillar tree.

use std::sync::Arc;

use brine_compile::{Compiler, Progress, Unwatched};
use brine_modules::{Context, PillarRequest, templating};
use brine_proto::job::phase;
use brine_proto::{Diagnostic, Map};
use brine_render::RenderContext;
use brine_tree::Tree;

use crate::Reporter;

pub(crate) type Compiled<T> = Result<T, Vec<Diagnostic>>;

pub(crate) fn one_error(error: impl std::fmt::Display) -> Vec<Diagnostic> {
    vec![Diagnostic::error(error.to_string())]
}

pub(crate) fn compiler<'a>(
    context: &'a Context,
    render: &'a RenderContext,
    progress: &'a dyn Progress,
) -> Compiler<'a> {
    let settings = &context.job.settings;
    Compiler { render, minion_id: &settings.minion_id, nodegroups: &settings.nodegroups, progress }
}

/// Renders a minion's pillar from `tree`. `context` must not need a pillar of its own to be rendered.
pub fn compile_pillar(context: &Context, tree: Arc<dyn Tree>, request: &PillarRequest) -> Compiled<Map> {
    let render = templating::pillar_render_context(context, tree).map_err(one_error)?;
    let compiler = compiler(context, &render, &Unwatched);
    brine_compile::pillar::compile(&compiler, request.pillarenv.as_deref(), &request.overrides)
}

/// Times each file's render, and passes warnings on.
pub(crate) struct Reported<'a> {
    pub(crate) context: &'a Context,
    pub(crate) reporter: &'a dyn Reporter,
}

impl Progress for Reported<'_> {
    fn render_started(&self, _saltenv: &str, path: &str) {
        self.reporter.enter_phase(phase::RENDER, Some(path));
    }

    fn render_ended(&self, _saltenv: &str, _path: &str) {
        self.reporter.leave_phase();
    }

    fn warning(&self, warning: Diagnostic) {
        self.context.warn(&warning.to_string());
    }
}
