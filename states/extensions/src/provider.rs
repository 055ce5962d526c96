//! Offers a tree's extensions to the registry.

use std::any::Any;
use std::sync::Arc;

use brine_api::hints::Kind;
use brine_api::state::StateFunction;
use brine_api::{Context, ExtensionFunction, Extensions, Found, Result};
use brine_proto::{Arguments, Diagnostic, Value};
use brine_render::Script;

use crate::provided::Origin;
use crate::salt::{self, SaltState};
use crate::session::Lease;
use crate::state::ExtensionState;
use crate::{job, lookup, objects, python};

/// The Python files and executables in the job's own tree, and an installed Salt.
pub struct TreeExtensions;

impl Extensions for TreeExtensions {
    fn find_function(&self, context: &Context, name: &str, is_built_in: bool) -> Result<Found<ExtensionFunction>> {
        let name = name.to_owned();
        Ok(match lookup::find(context, Kind::Function, &name, is_built_in)? {
            Ok(provided) => {
                if provided.origin != Origin::Tree {
                    salt::note_need(context, format!("the function `{name}`"));
                }
                Ok(Box::new(move |context, arguments| provided.call(context, arguments)))
            }
            Err(_) if is_built_in && salt::may_serve(context, Kind::Function, &name) => {
                Ok(Box::new(move |context, arguments| match salt::find_for_argument(context, &name, &arguments)? {
                    Some(provided) => provided.call(context, arguments),
                    None => context.call_built_in(&name, arguments, ""),
                }))
            }
            Err(reasons) => Err(reasons),
        })
    }

    fn find_state(&self, context: &Context, name: &str, is_built_in: bool) -> Result<Found<Arc<dyn StateFunction>>> {
        Ok(match lookup::find(context, Kind::State, name, is_built_in)? {
            Ok(provided) if provided.origin == Origin::Tree => Ok(Arc::new(ExtensionState(provided))),
            Ok(provided) => {
                salt::note_need(context, format!("the state `{name}`"));
                Ok(Arc::new(SaltState::new(context, provided)))
            }
            Err(reasons) => salt::with_fallback(context, name).ok_or(reasons),
        })
    }

    fn call_runner(&self, context: &Context, name: &str, arguments: Arguments) -> Result<Found<Value>> {
        crate::named::call_runner(context, name, arguments)
    }

    fn has_salt(&self, context: &Context) -> bool {
        salt::has_salt(context)
    }

    fn apply_salt_filter(&self, context: &Context, name: &str, arguments: Arguments) -> Result<Option<Value>> {
        python::apply_salt_filter(context, name, arguments)
    }

    fn has_function(&self, context: &Context, name: &str) -> Result<bool> {
        lookup::has_function(context, name)
    }

    fn might_replace_function(&self, context: &Context, name: &str) -> bool {
        lookup::might_provide(context, Kind::Function, name, true)
    }

    fn leaves_call_to_salt(&self, context: &Context, name: &str, arguments: &Arguments) -> Result<bool> {
        Ok(salt::may_serve(context, Kind::Function, name)
            && salt::find_for_argument(context, name, arguments)?.is_some())
    }

    fn documented(&self, context: &Context, kind: Kind) -> Result<Vec<(String, String)>> {
        lookup::documented(context, kind)
    }

    fn reload(&self, context: &Context) {
        job::reload(context);
    }

    fn is_python_function(&self, context: &Context, name: &str) -> bool {
        objects::is_python_function(context, name)
    }

    fn keep_python(&self, context: &mut Context) -> Option<Box<dyn Any + Send + Sync>> {
        Some(Box::new(Lease::begin(context)?))
    }

    fn call_for_objects(&self, context: &Context, name: &str, arguments: Arguments) -> Result<Value> {
        objects::call_for_objects(context, name, arguments)
    }

    fn operate(&self, context: &Context, operation: &str, operands: Vec<Value>) -> Result<Value> {
        objects::operate(context, operation, operands)
    }

    fn render_python(&self, context: &Context, script: &Script<'_>) -> Result<Value, Diagnostic> {
        python::render(context, script)
    }
}
