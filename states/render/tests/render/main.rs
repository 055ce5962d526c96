//! The renderer through its public interface.

mod cases;
mod errors;
mod properties;

use std::sync::Arc;

use brine_proto::{Arguments, Diagnostic, Map, Value, map};
use brine_render::limits::STACK_BYTES;
use brine_render::{Engine, Functions, Origin, RenderContext, Renderer};
use brine_tree::MemoryTree;

const ORIGIN: Origin<'_> = Origin { saltenv: "base", path: "app/init.sls", sls: "app" };

/// Has one function, `test.arg`.
struct Echo;

impl Functions for Echo {
    fn call(&self, name: &str, arguments: Arguments) -> Result<Value, String> {
        let echo = map! {"args" => arguments.positional, "kwargs" => arguments.named};
        if self.exists(name) { Ok(echo.into()) } else { Err("it is not available".to_owned()) }
    }

    fn exists(&self, name: &str) -> bool {
        name == "test.arg"
    }
}

fn context(files: &[(&str, &str)]) -> RenderContext {
    let tree = files.iter().fold(MemoryTree::default(), |tree, (path, text)| tree.with("base", path, *text));
    RenderContext {
        renderer: Renderer::new(Arc::new(tree)),
        grains: Arc::new(map! {"os" => "Debian", "roles" => vec!["web", "db"]}.into()),
        pillar: Arc::new(map! {"app" => map! {"port" => 80, "hosts" => vec![map! {"name" => "a"}]}}.into()),
        opts: Arc::new(Map::new().into()),
        functions: Arc::new(Echo),
        default_pipeline: "jinja|yaml".to_owned(),
    }
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).unwrap().join().unwrap()
    })
}

fn render(context: &RenderContext, engine: Engine, template: &str) -> Result<String, Diagnostic> {
    on_large_stack(|| context.render_text(engine, template.as_bytes(), ORIGIN, &Map::new()))
}
