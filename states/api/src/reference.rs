//! The reference of every function, made from its declaration. `docs/reference` and `sys.doc` both come from here.

use std::collections::BTreeMap;
use std::fmt::Write;

use brine_proto::{Map, Value, map};
use brine_render::yaml;

use crate::function::Function;
use crate::registry::Registry;
use crate::settings::Reach;
use crate::state::Documented;

const NOTICE: &str = "<!-- Generated from the declarations in states/builtin. See README.md in docs/reference. -->\n";
const INTRODUCTION: &str = "# Reference

These pages are generated from the declarations in `states/builtin`, and a test fails when they are out of date. To
write them again:

```sh
UPDATE_REFERENCE=1 cargo test -p brine-builtin reference
```

On a minion, `sys.state_doc file.managed` and `sys.doc cmd.run` print the same text. A boolean without a default is
off. [States](../states.md) says what all states have in common.
";

pub fn of_function(function: &Function) -> String {
    let reach = match function.reach {
        Reach::Data => "",
        Reach::ReadsHost => " It reads the host.",
        Reach::Acts => " It can change the host.",
    };
    format!("`{}({})`\n\n{}{reach}\n", function.name, function.parameters, function.doc.trim())
}

pub fn example_arguments(state: &dyn Documented) -> Map {
    yaml::load(&format!("{{{}}}", state.example()))
        .ok()
        .and_then(|example| example.as_map().cloned())
        .unwrap_or_default()
}

/// The example as an SLS file holds it.
fn example(state: &dyn Documented) -> String {
    let mut arguments = example_arguments(state);
    let name = arguments.remove("name").unwrap_or_default();
    let arguments: Value = arguments.into_iter().map(|(key, value)| map! {key => value}).collect();
    let declaration =
        if arguments.is_truthy() { map! {state.name() => arguments}.into() } else { Value::from(state.name()) };
    yaml::dump(
        &map! {name => declaration}.into(),
        &yaml::DumpOptions { sort_keys: false, width: 200, ..yaml::DumpOptions::default() },
    )
}

pub fn of_state(state: &dyn Documented) -> String {
    let mut text: String = state.doc().lines().flat_map(|line| [line.trim(), "\n"]).collect();
    let _ = write!(
        text,
        "\n```yaml\n{}```\n\n| Argument | Type | Default | Meaning |\n|---|---|---|---|\n",
        example(state)
    );
    for parameter in state.parameters() {
        let default = match parameter.default {
            _ if parameter.required => "required".to_owned(),
            Some(default) if default.as_str() != Some("") => format!("`{default}`"),
            _ => String::new(),
        };
        let _ = writeln!(text, "| `{}` | {} | {default} | {} |", parameter.name, parameter.kind, parameter.doc.trim());
    }
    for (heading, names) in [("Accepted, with no effect", state.inert()), ("Not supported", state.lacks())] {
        if !names.is_empty() {
            let _ = writeln!(text, "\n{heading}: `{}`.", names.join("`, `"));
        }
    }
    text
}

/// Each page of `docs/reference` by its path there.
pub fn pages(registry: &Registry) -> BTreeMap<String, String> {
    let states = registry.states().map(|state| ("states", state.name(), of_state(state)));
    let functions = registry.functions().map(|function| ("functions", function.name, of_function(function)));
    let mut modules: BTreeMap<(&str, &str), Vec<(&str, String)>> = BTreeMap::new();
    for (kind, name, text) in states.chain(functions) {
        modules.entry((kind, name.split('.').next().unwrap_or(name))).or_default().push((name, text));
    }
    let mut pages = BTreeMap::new();
    let mut index = String::from(INTRODUCTION);
    for (kind, title) in [("states", "State functions"), ("functions", "Execution functions")] {
        let _ = write!(index, "\n## {title}\n\n| Module | Functions |\n|---|---|\n");
        for ((_, module), entries) in modules.iter().filter(|((own, _), _)| *own == kind) {
            let names: Vec<_> = entries.iter().map(|(name, _)| &name[module.len() + 1..]).collect();
            let _ = writeln!(index, "| [{module}]({kind}/{module}.md) | {} |", names.join(", "));
            let page = pages.entry(format!("{kind}/{module}.md")).or_insert(format!("{NOTICE}\n# {title}: {module}\n"));
            for (name, text) in entries {
                let _ = write!(page, "\n## {name}\n\n{text}");
            }
        }
    }
    pages.insert("README.md".into(), index);
    pages
}
