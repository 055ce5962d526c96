//! Functions that inspect or manage the host: commands, files, packages, services and users.

mod cmd;

use brine_proto::Value;

use crate::function::{Call, Function, Reach};
use crate::{Context, Result};

pub(super) const MODULES: &[&[Function]] = &[cmd::FUNCTIONS];

type Run = fn(&Context, &Call) -> Result<Value>;

const fn acts(name: &'static str, parameters: &'static str, doc: &'static str, run: Run) -> Function {
    Function { name, parameters, doc, reach: Reach::Acts, run }
}

const fn reads(name: &'static str, parameters: &'static str, doc: &'static str, run: Run) -> Function {
    Function { reach: Reach::ReadsHost, ..acts(name, parameters, doc, run) }
}

const fn computes(name: &'static str, parameters: &'static str, doc: &'static str, run: Run) -> Function {
    Function { reach: Reach::Data, ..acts(name, parameters, doc, run) }
}

/// The context in the environment that the call's `saltenv` names.
fn in_environment(context: &Context, call: &Call) -> Result<Context> {
    let mut context = context.clone();
    if let Some(saltenv) = call.optional_text("saltenv")? {
        context.saltenv = saltenv;
    }
    Ok(context)
}
