//! What this minion can do.

use std::collections::{BTreeMap, BTreeSet};

use brine_api::function::{Function, computes};
use brine_api::hints::Kind;
use brine_api::{Call, Context, Result, Subject, reference};
use brine_proto::{Map, Value, glob};

pub(crate) const SUBJECT: Subject = Subject { functions: &[FUNCTIONS], ..Subject::EMPTY };

const FUNCTIONS: &[Function] = &[
    computes(
        "sys.doc",
        "*args",
        "The reference of execution functions, by name, module or glob. For a name that is only a state's, \
         that of the state.",
        |context, call| {
            let found = select(call, functions(context)?);
            Ok(if found.is_empty() { select(call, state_functions(context)?) } else { found }.into())
        },
    ),
    computes(
        "sys.state_doc",
        "*args",
        "The reference of state functions, by name, module or glob.",
        |context, call| Ok(select(call, state_functions(context)?).into()),
    ),
    computes(
        "sys.list_functions",
        "*args, **kwargs",
        "The names of execution functions, by module or glob.",
        |context, call| Ok(select(call, functions(context)?).keys().cloned().collect()),
    ),
    computes(
        "sys.list_state_functions",
        "*args, **kwargs",
        "The names of state functions, by module or glob.",
        |context, call| Ok(select(call, state_functions(context)?).keys().cloned().collect()),
    ),
    computes("sys.reload_modules", "", "The same as `saltutil.refresh_modules`.", |context, _| {
        context.job.registry.extensions.reload(context);
        Ok(true.into())
    }),
    computes("sys.list_modules", "*args", "The modules of execution functions.", |context, call| {
        Ok(modules(&select(call, functions(context)?)))
    }),
    computes("sys.list_state_modules", "*args", "The modules of state functions.", |context, call| {
        Ok(modules(&select(call, state_functions(context)?)))
    }),
];

fn functions(context: &Context) -> Result<BTreeMap<String, String>> {
    let above = context.job.services.functions().into_iter().map(|(name, doc)| (name, doc.to_owned()));
    let built_in =
        context.job.registry.functions().map(|function| (function.name, reference::of_function(function))).chain(above);
    with_the_trees(context, Kind::Function, built_in)
}

fn state_functions(context: &Context) -> Result<BTreeMap<String, String>> {
    with_the_trees(
        context,
        Kind::State,
        context.job.registry.states().map(|state| (state.name(), reference::of_state(state))),
    )
}

fn with_the_trees<'a>(
    context: &Context,
    kind: Kind,
    built_in: impl Iterator<Item = (&'a str, String)>,
) -> Result<BTreeMap<String, String>> {
    Ok(built_in
        .map(|(name, doc)| (name.to_owned(), doc))
        .chain(context.job.registry.extensions.documented(context, kind)?)
        .collect())
}

fn select(call: &Call, all: BTreeMap<String, String>) -> Map {
    let patterns: Vec<_> = call.rest.iter().map(Value::to_string).collect();
    let fits = |name: &str, pattern: &String| {
        glob::matches(pattern, name) || name.split('.').next() == Some(pattern.trim_end_matches('.'))
    };
    all.into_iter()
        .filter(|(name, _)| patterns.is_empty() || patterns.iter().any(|pattern| fits(name, pattern)))
        .collect()
}

fn modules(selected: &Map) -> Value {
    selected.keys().filter_map(|name| name.as_str()?.split('.').next()).collect::<BTreeSet<_>>().into_iter().collect()
}
