//! Resolves the name of a function or a state: an extension's comes before Brine's own.

use crate::call::{Call, bind_with_advice};
use crate::context::Context;
use crate::dry_run;
use crate::function::Function;
use crate::hints::{self, Kind};
use crate::state::StateFunction;
use brine_host::{Error, Result, fail};
use brine_proto::{Arguments, Value};
use std::ops::Deref;
use std::sync::Arc;

/// The length of a DES hash. Anything shorter in /etc/shadow only marks an account as having no password.
const SHORTEST_HASH: usize = 13;

#[derive(Clone)]
pub enum FoundState {
    BuiltIn(&'static dyn StateFunction),
    Extension(Arc<dyn StateFunction>),
}

impl Deref for FoundState {
    type Target = dyn StateFunction;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::BuiltIn(function) => *function,
            Self::Extension(function) => &**function,
        }
    }
}

impl Context {
    /// Calls an execution function by name.
    pub fn call(&self, name: &str, arguments: Arguments) -> Result<Value> {
        match self.job.registry.extensions.find_function(self, name, self.has_built_in_function(name))? {
            Ok(function) => function(self, arguments).inspect(|value| self.note_secret_result(name, value)),
            Err(reasons) => self.call_built_in(name, arguments, &reasons),
        }
    }

    /// Passes over the extensions. `reasons` say why none of them has the function.
    pub fn call_built_in(&self, name: &str, arguments: Arguments, reasons: &str) -> Result<Value> {
        let Some(function) = self.job.registry.function(name) else {
            let called = self.job.services.call(&dry_run::for_state_function(self, name), name, arguments);
            return called.unwrap_or_else(|| Err(self.missing_function(name, reasons)));
        };
        let call = self.bind_built_in(function, arguments)?;
        if function.reach > self.job.settings.reach {
            return self.job.services.out_of_reach(name);
        }
        (function.run)(self, &call).inspect(|value| self.note_secret_result(name, value))
    }

    /// Makes the job's output hide a password's hash, whether Brine, Salt or the tree has looked it up.
    fn note_secret_result(&self, name: &str, result: &Value) {
        let hash = result.get("passwd").and_then(Value::as_str).filter(|_| name == "shadow.info");
        if let Some(hash) = hash.map(|hash| hash.trim_start_matches('!')).filter(|hash| hash.len() >= SHORTEST_HASH) {
            self.job.secrets.add(hash.as_bytes());
        }
    }

    /// Fails if a call would reach a built-in function that does not take these arguments. It calls nothing.
    pub fn check_arguments(&self, name: &str, arguments: &Arguments) -> Result<()> {
        let extensions = self.job.registry.extensions;
        let Some(function) = self.job.registry.function(name) else { return Ok(()) };
        if extensions.might_replace_function(self, name) || extensions.leaves_call_to_salt(self, name, arguments)? {
            return Ok(());
        }
        self.bind_built_in(function, arguments.clone()).map(drop)
    }

    fn bind_built_in(&self, function: &Function, arguments: Arguments) -> Result<Call> {
        bind_with_advice(function.name, function.parameters, arguments, || {
            (!self.job.registry.extensions.has_salt(self)).then(|| hints::for_unknown_argument(function.name))?
        })
    }

    pub fn has_built_in_function(&self, name: &str) -> bool {
        self.job.registry.function(name).is_some()
            || self.job.services.functions().iter().any(|(known, _)| *known == name)
    }

    /// A function whose extension cannot be asked counts as present, so that calling it reports the cause.
    pub(crate) fn has_function(&self, name: &str) -> bool {
        self.has_built_in_function(name) || self.job.registry.extensions.has_function(self, name).unwrap_or(true)
    }

    /// Fails with the cause if neither Brine nor an extension has the function.
    pub fn require_function(&self, name: &str) -> Result<()> {
        if self.has_built_in_function(name) {
            return Ok(());
        }
        let found = self.job.registry.extensions.find_function(self, name, false)?;
        found.map(drop).map_err(|reasons| self.missing_function(name, &reasons))
    }

    fn missing_function(&self, name: &str, reasons: &str) -> Error {
        let of_services = self.job.services.functions().into_iter().map(|(known, _)| known);
        let known = self.job.registry.functions().map(|function| function.name).chain(of_services);
        let hint = self.hint(Kind::Function, name, known, reasons);
        Error::new(format!("the function `{name}` is not available{reasons}{hint}"))
    }

    fn hint<'a>(&self, kind: Kind, name: &str, known: impl Iterator<Item = &'a str>, reasons: &str) -> String {
        let (hint, extensions) =
            (hints::for_missing(kind, name, known.filter(|_| reasons.is_empty())), self.job.registry.extensions);
        let needs_salt =
            hint.is_empty() && reasons.is_empty() && hints::is_left_to_salt(kind, name) && !extensions.has_salt(self);
        if needs_salt { hints::for_missing_salt(kind, name) } else { hint }
    }

    /// The state function called `name`, such as `file.managed`.
    pub fn find_state(&self, name: &str) -> Result<FoundState> {
        let registry = self.job.registry;
        match registry.extensions.find_state(self, name, registry.state(name).is_some())? {
            Ok(function) => Ok(FoundState::Extension(function)),
            Err(reasons) => self.find_built_in_state(name, &reasons),
        }
    }

    /// Passes over the extensions. `reasons` say why none of them has the state.
    pub fn find_built_in_state(&self, name: &str, reasons: &str) -> Result<FoundState> {
        let Some(function) = self.job.registry.state(name) else {
            let hint = self.hint(Kind::State, name, self.job.registry.states().map(StateFunction::name), reasons);
            fail!("the state function `{name}` is not available{reasons}{hint}");
        };
        Ok(FoundState::BuiltIn(function))
    }
}
