//! The states and functions that a program offers. The program fills the registry, so this crate names none of them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use brine_host::Result;
use brine_proto::{Arguments, Diagnostic, Value};
use brine_render::Script;

use crate::context::Context;
use crate::function::Function;
use crate::hints::Kind;
use crate::state::{Documented, StateFunction};
use crate::traits::{Traits, TraitsTable};

/// The built-in states and functions of one subject, such as packages.
pub struct Subject {
    pub states: &'static [&'static [&'static dyn Documented]],
    pub functions: &'static [&'static [Function]],
    /// By the name of a state module. A module that is not listed has [`Traits::NONE`].
    pub traits: &'static [(&'static str, Traits)],
}

impl Subject {
    pub const EMPTY: Self = Self { states: &[], functions: &[], traits: &[] };
}

/// What was looked for, or else the reasons why it is not there, as lines to append to an error.
pub type Found<T> = Result<T, String>;

pub type ExtensionFunction = Box<dyn FnOnce(&Context, Arguments) -> Result<Value>>;

/// The source of states and functions that are not built in. It is asked first, and is told whether Brine has the
/// name too, so it can both replace a built-in name and supply a missing one.
pub trait Extensions: Sync {
    fn find_function(&self, context: &Context, name: &str, is_built_in: bool) -> Result<Found<ExtensionFunction>>;

    fn find_state(&self, context: &Context, name: &str, is_built_in: bool) -> Result<Found<Arc<dyn StateFunction>>>;

    /// Calls a function of the tree's `_runners`.
    fn call_runner(&self, context: &Context, name: &str, arguments: Arguments) -> Result<Found<Value>>;

    /// Whether a Salt is installed that may serve what Brine lacks. Starts no process.
    fn has_salt(&self, context: &Context) -> bool;

    /// The filtered value is the first argument. The result is `None` if Salt has no such Jinja filter.
    fn apply_salt_filter(&self, context: &Context, name: &str, arguments: Arguments) -> Result<Option<Value>>;

    /// For a template that only asks. A broken file gives a warning.
    fn has_function(&self, context: &Context, name: &str) -> Result<bool>;

    /// Whether an extension might turn out to replace the built-in function `name`. Starts no process.
    fn might_replace_function(&self, context: &Context, name: &str) -> bool;

    /// Whether Salt would serve this call of a built-in function, for an argument that Brine lacks.
    fn leaves_call_to_salt(&self, context: &Context, name: &str, arguments: &Arguments) -> Result<bool>;

    /// The name and the reference text of each function that can be used here.
    fn documented(&self, context: &Context, kind: Kind) -> Result<Vec<(String, String)>>;

    /// Makes the rest of the job load each module afresh.
    fn reload(&self, context: &Context);

    /// Whether the function is Python, and so may return objects to a template.
    fn is_python_function(&self, context: &Context, name: &str) -> bool;

    /// Keeps the context's calls in one Python process until the result is dropped. `None` if they are kept already.
    fn keep_python(&self, context: &mut Context) -> Option<Box<dyn Any + Send + Sync>>;

    /// Calls a Python function, and returns references to the objects in its result.
    fn call_for_objects(&self, context: &Context, name: &str, arguments: Arguments) -> Result<Value>;

    /// Performs a template's operation on such objects.
    fn operate(&self, context: &Context, operation: &str, operands: Vec<Value>) -> Result<Value>;

    /// Runs a `#!py` file or a `template: py`, or has Salt render a file.
    fn render_python(&self, context: &Context, script: &Script<'_>) -> Result<Value, Diagnostic>;
}

/// Every state and function that a program offers.
pub struct Registry {
    subjects: &'static [Subject],
    functions: BTreeMap<&'static str, &'static Function>,
    pub traits: TraitsTable,
    pub extensions: &'static dyn Extensions,
}

impl Registry {
    pub fn new(subjects: &'static [Subject], extensions: &'static dyn Extensions) -> Self {
        let functions = subjects.iter().flat_map(|subject| subject.functions).copied().flatten();
        let traits = TraitsTable(subjects.iter().flat_map(|subject| subject.traits).copied().collect());
        Self { subjects, traits, functions: functions.map(|function| (function.name, function)).collect(), extensions }
    }

    pub fn function(&self, name: &str) -> Option<&'static Function> {
        self.functions.get(name).copied()
    }

    /// The parameters of the built-in function `name`.
    pub fn parameters(&self, name: &str) -> Option<&'static str> {
        self.function(name).map(|function| function.parameters)
    }

    /// Every built-in function, sorted by name.
    pub fn functions(&self) -> impl Iterator<Item = &'static Function> {
        self.functions.values().copied()
    }

    pub fn state(&self, name: &str) -> Option<&'static dyn Documented> {
        self.states().find(|state| state.name() == name)
    }

    /// Every built-in state, in the order of declaration.
    pub fn states(&self) -> impl Iterator<Item = &'static dyn Documented> {
        self.subjects.iter().flat_map(|subject| subject.states).copied().flatten().copied()
    }
}
