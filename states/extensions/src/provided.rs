//! A function or a state function that is not built in, and a call of one.

use brine_api::{Context, Error, Reach, Result};
use brine_proto::{Arguments, Map, Value, map};

use crate::session::{Answer, ask, ask_salt};

pub(crate) const NOT_RUN_HERE: &str = "is not run on the master";
pub(crate) const NOT_LOADED: &str = "does not load";

#[derive(Clone)]
pub(crate) struct Signature {
    /// As in [`brine_api::function::Function::parameters`]. With `None`, the function takes any argument.
    pub(crate) parameters: Option<String>,
    pub(crate) doc: String,
}

/// An extension's function or state function.
#[derive(Clone)]
pub(crate) struct Provided {
    /// The path in the tree, or the name of a module in Salt's package.
    pub(crate) file: String,
    /// The function's name, including its module.
    pub(crate) name: String,
    pub(crate) signature: Signature,
    /// Whether its module has a `mod_watch`.
    pub(crate) reacts: bool,
    pub(crate) origin: Origin,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Origin {
    Tree,
    /// This holds Salt's name and release.
    Salt(String),
}

impl Signature {
    fn declared(&self) -> impl Iterator<Item = &str> {
        self.parameters.as_deref().unwrap_or("**kwargs").split(',').map(str::trim).filter(|name| !name.is_empty())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.declared().filter(|name| !name.starts_with('*')).filter_map(|name| name.split('=').next())
    }

    pub(crate) fn required(&self) -> impl Iterator<Item = &str> {
        self.declared().filter(|name| !name.contains(['=', '*']))
    }

    pub(crate) fn has(&self, parameter: &str) -> bool {
        self.names().any(|name| name == parameter)
    }

    pub(crate) fn takes_by_position(&self, count: usize) -> bool {
        count <= self.declared().take_while(|name| !name.starts_with('*')).count()
            || self.declared().any(|name| name.len() > 1 && name.rfind('*') == Some(0))
    }

    pub(crate) fn takes(&self, argument: &str) -> bool {
        self.has(argument) || self.declared().any(|name| name.starts_with("**"))
    }
}

impl Provided {
    pub(crate) fn function(&self) -> &str {
        self.name.split_once('.').map_or(&self.name, |(_, function)| function)
    }

    pub(crate) fn module(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    /// Sends a request about `function`, which is this one or another of its module.
    pub(crate) fn ask(&self, context: &Context, function: &str, request: Map) -> Result<Answer> {
        let ask = if self.origin == Origin::Tree { ask } else { ask_salt };
        ask(context, &self.file, &format!("{function} of {}", self.file), request)
    }

    pub(crate) fn call(&self, context: &Context, arguments: Arguments) -> Result<Value> {
        if self.origin != Origin::Tree && context.job.settings.reach == Reach::Data {
            return context.job.services.out_of_reach(&self.name);
        }
        returned(context, self.ask(context, self.function(), function_request(self.function(), arguments))?)
    }
}

pub(crate) fn function_request(function: &str, arguments: Arguments) -> Map {
    map! {"request" => "function", "function" => function, "args" => arguments.positional, "kwargs" => arguments.named}
}

pub(crate) fn call(context: &Context, file: &str, function: &str, arguments: Arguments) -> Result<Value> {
    returned(context, ask(context, file, &format!("{function} of {file}"), function_request(function, arguments))?)
}

fn returned(context: &Context, answer: Answer) -> Result<Value> {
    let value = answer.result.map_err(Error::from)?;
    // Salt's commands take these for a failure.
    let says_so = ["result", "success"].iter().any(|key| value.get(key) == Some(&false.into()));
    if answer.failed || (says_so && context.called_directly) {
        context.mark_failed();
    }
    Ok(value)
}
