//! Any SLS text renders or gets located errors, within the limits of a render.

#![no_main]

use std::sync::Arc;

use brine_proto::{Arguments, Map, Value, map};
use brine_render::limits::STACK_BYTES;
use brine_render::{Functions, Origin, RenderContext, Renderer};
use brine_tree::MemoryTree;

/// Every function returns its arguments.
struct Echo;

impl Functions for Echo {
    fn call(&self, _: &str, arguments: Arguments) -> Result<Value, String> {
        Ok(map! {"args" => arguments.positional, "kwargs" => arguments.named}.into())
    }

    fn exists(&self, name: &str) -> bool {
        name.starts_with("test.")
    }
}

fn render(template: &str) {
    let tree = MemoryTree::default()
        .with("base", "self", template)
        .with("base", "data", "a: [1, {b: c}]")
        .with("base", "macros", "{% set v = {'a': 1} %}{% macro m(a, b=2) %}{{ a }}{{ b }}{% endmacro %}")
        .with("base", "layout", "{% block a %}a{% endblock %}");
    let context = RenderContext {
        renderer: Renderer::new(Arc::new(tree)),
        grains: Arc::new(map! {"os" => "Debian", "roles" => vec!["web", "db"]}.into()),
        pillar: Arc::new(map! {"app" => map! {"port" => 80, "hosts" => vec![map! {"name" => "a"}]}}.into()),
        opts: Arc::new(Map::new().into()),
        functions: Arc::new(Echo),
        default_pipeline: "jinja|yaml".to_owned(),
    };
    let origin = Origin { saltenv: "base", path: "app/init.sls", sls: "app" };
    match context.render_data(template.as_bytes(), origin, &Map::new()) {
        Ok(document) => drop(document.locate(&document.mark)),
        Err(errors) => errors.iter().for_each(|error| assert!(error.location.is_some(), "{error}")),
    }
}

libfuzzer_sys::fuzz_target!(|template: &str| {
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || render(template)).unwrap();
    });
});
