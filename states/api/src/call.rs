//! The arguments of one call of an execution function.

use crate::arguments::Argument;
use crate::hints::closest_hint;
use brine_host::{Error, Result, fail};
use brine_proto::{Arguments, Map, Value};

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

    /// The argument as one of the types that states take.
    pub fn parsed<T: Argument>(&self, name: &str) -> Result<T> {
        let parsed = self.get(name).map_or_else(|| T::nothing().map_or_else(|| T::parse(&Value::Null), Ok), T::parse);
        parsed.map_err(|complaint| Error::new(format!("`{name}` of `{}` {complaint}", self.function)))
    }

    /// The named arguments for a state that calls some of them otherwise. Each pair has the function's name first.
    pub fn renamed(&self, pairs: &[(&str, &str)]) -> Map {
        let rename =
            |name: &Value| pairs.iter().find(|(own, _)| name.as_str() == Some(own)).map(|(_, new)| Value::from(*new));
        self.named.iter().map(|(name, value)| (rename(name).unwrap_or_else(|| name.clone()), value.clone())).collect()
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.get(name).map_or(default, Value::is_truthy)
    }

    pub fn wrong_type(&self, name: &str, wanted: &str) -> Error {
        Error::new(format!("`{name}` of `{}` must be {wanted}, not {}", self.function, self.value(name).kind()))
    }
}

/// Binds `arguments` to `parameters`, which are written as in [`Function::parameters`](crate::function::Function::parameters).
pub fn bind(function: &'static str, parameters: &str, arguments: Arguments) -> Result<Call> {
    bind_with_advice(function, parameters, arguments, || None)
}

/// Like [`bind`]. `advice` joins the hint for an argument that the function does not take.
pub(crate) fn bind_with_advice(
    function: &'static str,
    parameters: &str,
    arguments: Arguments,
    advice: impl Fn() -> Option<String>,
) -> Result<Call> {
    let advised = |hint: String| match advice() {
        Some(advice) if hint.is_empty() => format!("\nhint: {advice}"),
        Some(advice) => format!("{hint}. {advice}"),
        None => hint,
    };
    let mut call = Call { function, ..Call::default() };
    let declared = || parameters.split(',').map(str::trim).filter(|parameter| !parameter.is_empty());
    let names = || declared().map(|parameter| parameter.split_once('=').map_or(parameter, |(name, _)| name));
    let mut positional = arguments.positional.into_iter();
    call.named.extend(names().take_while(|name| !name.starts_with('*')).zip(positional.by_ref()));
    call.rest = positional.collect();
    if !call.rest.is_empty() && !names().any(|name| name.len() > 1 && name.rfind('*') == Some(0)) {
        fail!("too many arguments for `{function}({parameters})`{}", advised(String::new()));
    }
    let takes_any_name = names().any(|name| name.starts_with("**"));
    for (key, value) in arguments.named {
        let key = key.to_string();
        if !takes_any_name && !names().any(|name| name == key) {
            fail!("`{function}` has no argument `{key}`{}", advised(closest_hint("argument", &key, names())));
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
