//! Sets the compiler to work on a job's state tree or on a pillar tree.

use std::collections::BTreeSet;
use std::sync::Arc;

use brine_api::{Context, PillarRequest, templating};
use brine_compile::pillar::ExternalPillar;
use brine_compile::{Compiler, Progress, Unwatched};
use brine_proto::job::phase;
use brine_proto::{Diagnostic, Map, Value, frame};
use brine_render::RenderContext;
use brine_tree::Tree;

use crate::Reporter;

/// A master takes overrides from minions, and searching for their secrets costs far more memory than they do.
const MAX_SEARCHED_OVERRIDE_BYTES: usize = 256 << 10;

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

/// Renders a minion's pillar from `tree` and the sources in `ext_pillar`.
/// `context` must not need a pillar of its own to be rendered.
pub fn compile_pillar(
    context: &Context,
    tree: Arc<dyn Tree>,
    request: &PillarRequest,
    ext_pillar: &[Map],
) -> Compiled<Map> {
    let mut pillar = Map::new();
    compile_pillar_into(&mut pillar, context, tree, request, ext_pillar).map(|()| pillar)
}

/// After an error, `pillar` holds what the other files gave.
pub fn compile_pillar_into(
    pillar: &mut Map,
    context: &Context,
    tree: Arc<dyn Tree>,
    request: &PillarRequest,
    ext_pillar: &[Map],
) -> Compiled<()> {
    let render = templating::pillar_render_context(context, tree).map_err(one_error)?;
    let compiler = compiler(context, &render, &Unwatched);
    let fetch = |name: &str, settings: &Value, pillar: &Map| {
        brine_extensions::external_pillar(context, name, settings, pillar).map_err(|error| error.to_string())
    };
    let external = ExternalPillar { entries: ext_pillar, fetch: &fetch };
    brine_compile::pillar::compile_into(pillar, &compiler, request.pillarenv.as_deref(), &request.overrides, external)
        .map_err(|errors| {
            if frame::to_bytes(&request.overrides).len() > MAX_SEARCHED_OVERRIDE_BYTES {
                let place_only = |error: Diagnostic| Diagnostic {
                    location: error.location,
                    ..Diagnostic::error(
                        "pillar: the cause is not shown, since it may quote so large a `pillar=` argument",
                    )
                };
                return errors.into_iter().map(place_only).collect();
            }
            context.job.secrets.add_from_pillar(&request.overrides, &context.opts);
            context.job.secrets.add_from_pillar(pillar, &context.opts);
            errors.into_iter().map(|error| without_secrets(error, context, render.tree())).collect()
        })
}

/// An error's message may quote a value, and there is no pillar yet to say which values are secret. So secrets are
/// looked for in the file's source, and in the files that it imports.
fn without_secrets(error: Diagnostic, context: &Context, tree: &dyn Tree) -> Diagnostic {
    let secrets = &context.job.secrets;
    for environment in tree.environments().unwrap_or_default() {
        let read = |path: &str| Some(String::from_utf8_lossy(&tree.read(&environment, path).ok()??).into_owned());
        let Some(source) = error.location.as_ref().and_then(|at| read(&at.file)) else { continue };
        let imports = source.lines().filter(|line| line.contains("{%") && line.contains("import"));
        let paths: BTreeSet<&str> = imports.filter_map(|line| line.split(['\'', '"']).nth(1)).collect();
        paths.into_iter().filter_map(read).for_each(|imported| secrets.add_from_source(&imported));
        secrets.add_from_source(&source);
    }
    secrets.redact_pillar_diagnostic(error)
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
