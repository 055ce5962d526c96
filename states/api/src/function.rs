//! Execution functions: what `master run`, `minion call`, templates, guards and slots call.

use brine_host::Result;
use brine_proto::{Arguments, Value};

use crate::call::{Call, bind};
use crate::context::Context;
use crate::settings::Reach;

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

impl Function {
    pub fn bind(&self, arguments: Arguments) -> Result<Call> {
        bind(self.name, self.parameters, arguments)
    }
}

type Run = fn(&Context, &Call) -> Result<Value>;

/// Declares a function with [`Reach::Acts`].
pub const fn acts(name: &'static str, parameters: &'static str, doc: &'static str, run: Run) -> Function {
    Function { name, parameters, doc, reach: Reach::Acts, run }
}

/// Declares a function with [`Reach::ReadsHost`].
pub const fn reads(name: &'static str, parameters: &'static str, doc: &'static str, run: Run) -> Function {
    Function { reach: Reach::ReadsHost, ..acts(name, parameters, doc, run) }
}

/// Declares a function with [`Reach::Data`].
pub const fn computes(name: &'static str, parameters: &'static str, doc: &'static str, run: Run) -> Function {
    Function { reach: Reach::Data, ..acts(name, parameters, doc, run) }
}

/// The context in the environment that the call's `saltenv` names.
pub fn in_environment(context: &Context, call: &Call) -> Result<Context> {
    let mut context = context.clone();
    if let Some(saltenv) = call.optional_text("saltenv")? {
        context.saltenv = saltenv;
    }
    Ok(context)
}
