//! The bridge from a job's [`Context`] to the renderer.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use brine_host::Result;
use brine_proto::{Arguments, Diagnostic, Map, Value};
use brine_render::{Cipher, Engine, Functions, Origin, Parses, RenderContext, Renderer, Script};
use brine_tree::Tree;

use crate::context::Context;

/// Where a file's template came from.
#[derive(Clone, Copy, Debug)]
pub struct TemplateOrigin<'a> {
    /// A path in the tree, with or without `salt://`, or any label for text from elsewhere.
    pub path: &'a str,
    /// Where its imports are looked up.
    pub saltenv: &'a str,
}

/// Renders the template of `file.managed` and the like with the named engine. Binary content comes back untouched.
pub(crate) fn render_file_template(
    context: &Context,
    engine: &str,
    source: &[u8],
    origin: TemplateOrigin<'_>,
    variables: &Map,
) -> Result<Vec<u8>> {
    let engine = Engine::named(engine, || context.job.registry.extensions.has_salt(context))?;
    if source.contains(&0) && str::from_utf8(source).is_err() {
        return Ok(source.to_vec());
    }
    let path = origin.path.strip_prefix("salt://").unwrap_or(origin.path);
    let origin = Origin { saltenv: origin.saltenv, path, sls: "" };
    Ok(render_context(context)?.render_text(engine, source, origin, variables)?.into_bytes())
}

#[derive(Default)]
struct JobRenderer(OnceLock<Arc<Renderer>>);

/// Lets a job that has rendered nothing yet use the parsed templates of other jobs with the same snapshot.
pub fn use_renderer(context: &Context, renderer: Arc<Renderer>) {
    context.shared::<JobRenderer>().0.get_or_init(|| renderer);
}

/// What the templates of the job's state tree see. Renders the pillar, if that has not happened yet.
pub fn render_context(context: &Context) -> Result<RenderContext> {
    let renderer = context.shared::<JobRenderer>().0.get_or_init(|| Renderer::new(context.job.tree.clone())).clone();
    with_renderer(context, renderer)
}

#[derive(Default)]
struct PillarParses(OnceLock<Arc<Parses>>);

/// Lets a pillar render use what the renders for other minions have parsed.
pub fn share_pillar_parses(context: &Context, parses: Arc<Parses>) {
    context.shared::<PillarParses>().0.get_or_init(|| parses);
}

/// What the templates of a pillar tree see. `context` is the one that [`crate::context::Services::pillar`] is handed.
pub fn pillar_render_context(context: &Context, pillar_tree: Arc<dyn Tree>) -> Result<RenderContext> {
    let renderer = match context.shared::<PillarParses>().0.get() {
        Some(parses) => Renderer::sharing(pillar_tree, parses.clone()),
        None => Renderer::new(pillar_tree),
    };
    with_renderer(context, renderer)
}

fn with_renderer(context: &Context, renderer: Arc<Renderer>) -> Result<RenderContext> {
    Ok(RenderContext {
        renderer,
        grains: context.grains(),
        pillar: context.pillar()?,
        opts: context.opts.clone(),
        functions: Arc::new(TemplateFunctions(context.clone(), None)),
        default_pipeline: context.job.settings.renderer.clone(),
    })
}

struct TemplateFunctions(
    Context,
    #[expect(dead_code, reason = "held until it is dropped")] Option<Box<dyn std::any::Any + Send + Sync>>,
);

impl TemplateFunctions {
    /// A command that fails in a template does not fail the state around it.
    fn apart<T>(&self, work: impl FnOnce(&Context) -> Result<T>) -> Result<T, String> {
        let mut context = self.0.with_fresh_tally();
        context.called_directly = false;
        let result = work(&context);
        self.0.host.add_cpu_time(context.host.cpu_time());
        result.map_err(|error| error.to_string())
    }

    fn timed(&self, name: &str, arguments: &Arguments, call: Caller) -> Result<Value, String> {
        let started = Instant::now();
        let result = self.apart(|context| call(context, name, arguments.clone()));
        self.0.job.observer.template_call(self.0.host.task, name, arguments, started.elapsed());
        result
    }
}

type Caller = fn(&Context, &str, Arguments) -> Result<Value>;

impl Functions for TemplateFunctions {
    fn call(&self, name: &str, arguments: Arguments) -> Result<Value, String> {
        self.timed(name, &arguments, Context::call)
    }

    fn is_python(&self, name: &str) -> bool {
        self.0.job.registry.extensions.is_python_function(&self.0, name)
    }

    fn keep_python(&self) -> Option<Arc<dyn Functions>> {
        let mut context = self.0.clone();
        let lease = self.0.job.registry.extensions.keep_python(&mut context)?;
        Some(Arc::new(Self(context, Some(lease))))
    }

    fn call_python(&self, name: &str, arguments: Arguments) -> Result<Value, String> {
        self.timed(name, &arguments, |context, name, arguments| {
            context.job.registry.extensions.call_for_objects(context, name, arguments)
        })
    }

    fn operate(&self, operation: &str, operands: Vec<Value>) -> Result<Value, String> {
        self.apart(|context| self.0.job.registry.extensions.operate(context, operation, operands))
    }

    fn exists(&self, name: &str) -> bool {
        self.0.has_function(name)
    }

    fn run_python(&self, script: &Script<'_>) -> Result<Value, Diagnostic> {
        let mut context = self.0.with_own_failure_mark();
        context.called_directly = false;
        script.origin.saltenv.clone_into(&mut context.saltenv);
        context.job.registry.extensions.render_python(&context, script)
    }

    fn has_salt(&self) -> bool {
        self.0.job.registry.extensions.has_salt(&self.0)
    }

    fn apply_salt_filter(&self, name: &str, arguments: Arguments) -> Result<Option<Value>, String> {
        self.apart(|context| context.job.registry.extensions.apply_salt_filter(context, name, arguments))
    }

    fn check_running(&self) -> Result<(), String> {
        self.0.check_running().map_err(|error| error.to_string())
    }

    fn decrypt(&self, cipher: Cipher, body: &str) -> Result<Vec<u8>, String> {
        self.0.job.services.decrypt(&self.0, cipher, body).map_err(|error| error.to_string())
    }

    fn conceal(&self, secret: &[u8]) {
        self.0.job.secrets.add(secret);
    }
}
