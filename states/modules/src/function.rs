//! Execution functions: the one registry behind `master run`, `minion call`, templates, guards and slots.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use brine_proto::{Arguments, Map, Value};

use crate::extensions::{self, Kind};
use crate::{Context, Error, Result, fail};

/// How far a function reaches beyond its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Only grains, pillar, configuration and the tree.
    Data,
    /// Looks at the host, without running a command that the caller chooses.
    ReadsHost,
    /// Changes the host, or runs a command that the caller chooses.
    Acts,
}

pub struct Function {
    /// `pillar.get`
    pub name: &'static str,
    /// As Python would write them: `key, default='', *args, **kwargs`. A parameter without `=` is required.
    /// Defaults are only documentation, and hold no comma.
    pub parameters: &'static str,
    pub doc: &'static str,
    pub reach: Reach,
    pub run: fn(&Context, &Call) -> Result<Value>,
}

/// Arguments bound to a function's parameters.
#[derive(Debug, Default)]
pub struct Call {
    pub function: &'static str,
    /// By parameter name, with whatever `**kwargs` took.
    pub named: Map,
    /// What `*args` took.
    pub rest: Vec<Value>,
}

impl Call {
    /// `None` only if the argument was left out.
    pub fn given(&self, name: &str) -> Option<&Value> {
        self.named.get(name)
    }

    /// `None` if the argument was left out or null.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.given(name).filter(|value| !value.is_null())
    }

    /// Null if the argument was left out.
    pub fn value(&self, name: &str) -> &Value {
        self.given(name).unwrap_or(&Value::Null)
    }

    /// A scalar as text.
    pub fn text(&self, name: &str) -> Result<String> {
        self.optional_text(name)?.ok_or_else(|| self.wrong_type(name, "text"))
    }

    pub fn optional_text(&self, name: &str) -> Result<Option<String>> {
        match self.get(name) {
            Some(Value::List(_) | Value::Map(_) | Value::Bytes(_)) => Err(self.wrong_type(name, "text")),
            value => Ok(value.map(Value::to_string)),
        }
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.get(name).map_or(default, Value::is_truthy)
    }

    pub fn wrong_type(&self, name: &str, wanted: &str) -> Error {
        Error::new(format!("`{name}` of `{}` must be {wanted}, not {}", self.function, self.value(name).kind()))
    }
}

impl Function {
    pub fn bind(&self, arguments: Arguments) -> Result<Call> {
        bind(self.name, self.parameters, arguments)
    }
}

/// Binds `arguments` to `parameters`, which are written as in [`Function::parameters`].
pub fn bind(function: &'static str, parameters: &str, arguments: Arguments) -> Result<Call> {
    let mut call = Call { function, ..Call::default() };
    let declared = || parameters.split(',').map(str::trim).filter(|parameter| !parameter.is_empty());
    let names = || declared().map(|parameter| parameter.split_once('=').map_or(parameter, |(name, _)| name));
    let mut positional = arguments.positional.into_iter();
    call.named.extend(names().take_while(|name| !name.starts_with('*')).zip(positional.by_ref()));
    call.rest = positional.collect();
    if !call.rest.is_empty() && !names().any(|name| name.len() > 1 && name.rfind('*') == Some(0)) {
        fail!("too many arguments for `{function}({parameters})`");
    }
    let takes_any_name = names().any(|name| name.starts_with("**"));
    for (key, value) in arguments.named {
        let key = key.to_string();
        if !takes_any_name && !names().any(|name| name == key) {
            fail!("`{function}` has no argument `{key}`{}", closest_hint("argument", &key, names()));
        }
        if call.named.insert(&key, value).is_some() {
            fail!("`{function}` was given `{key}` twice");
        }
    }
    match declared().find(|parameter| !parameter.contains(['=', '*']) && !call.named.contains_key(parameter)) {
        Some(missing) => fail!("`{function}` needs the argument `{missing}`"),
        None => Ok(call),
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.into_iter().map(|known| (strsim::normalized_damerau_levenshtein(name, known), known));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// A hint line to append to a message, or nothing if no candidate is close.
pub fn closest_hint<'a>(kind: &str, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    closest(name, candidates).map(|known| format!("\nhint: the closest {kind} is `{known}`")).unwrap_or_default()
}

static REGISTRY: LazyLock<BTreeMap<&str, &Function>> =
    LazyLock::new(|| crate::functions::all().map(|function| (function.name, function)).collect());

pub fn find(name: &str) -> Option<&'static Function> {
    REGISTRY.get(name).copied()
}

/// Every built-in function, by name.
pub fn all() -> impl Iterator<Item = &'static Function> {
    REGISTRY.values().copied()
}

pub(crate) fn is_built_in(context: &Context, name: &str) -> bool {
    find(name).is_some() || context.job.services.functions().iter().any(|(known, _)| *known == name)
}

/// A function whose file cannot be asked counts as there, so that its call says why rather than being passed over.
pub(crate) fn exists(context: &Context, name: &str) -> bool {
    is_built_in(context, name) || extensions::has_function(context, name).unwrap_or(true)
}

/// Fails with the cause if there is no such function, either built in or in the tree.
pub fn require(context: &Context, name: &str) -> Result<()> {
    if is_built_in(context, name) {
        return Ok(());
    }
    let found = extensions::find(context, Kind::Function, name, false)?;
    found.map(drop).map_err(|reasons| unavailable(context, name, &reasons))
}

fn unavailable(context: &Context, name: &str, reasons: &str) -> Error {
    let above = context.job.services.functions().into_iter().map(|(known, _)| known);
    let hint = crate::hints::for_missing(
        Kind::Function,
        name,
        REGISTRY.keys().copied().chain(above).filter(|_| reasons.is_empty()),
    );
    Error::new(format!("the function `{name}` is not available{reasons}{hint}"))
}

/// The tree's own function comes before Brine's.
pub(crate) fn call(context: &Context, name: &str, arguments: Arguments) -> Result<Value> {
    match extensions::find(context, Kind::Function, name, is_built_in(context, name))? {
        Ok(provided) => provided.call(context, arguments),
        Err(reasons) => call_built_in(context, name, arguments, &reasons),
    }
}

/// `reasons` say why the tree does not have it.
pub(crate) fn call_built_in(context: &Context, name: &str, arguments: Arguments, reasons: &str) -> Result<Value> {
    let Some(function) = find(name) else {
        let called = context.job.services.call(context, name, arguments);
        return called.unwrap_or_else(|| Err(unavailable(context, name, reasons)));
    };
    if function.reach > context.job.settings.reach {
        return context.job.services.out_of_reach(function);
    }
    (function.run)(context, &function.bind(arguments)?)
}
