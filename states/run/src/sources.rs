//! Sets the compiler to work on a job's state tree or on a pillar tree.

use brine_api::Context;
use brine_compile::{Compiler, Progress};
use brine_proto::Diagnostic;
use brine_proto::job::phase;
use brine_render::RenderContext;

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
