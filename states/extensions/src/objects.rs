//! Calls from Jinja into the tree's Python, whose objects the template may go on to use.

use brine_api::hints::Kind;
use brine_api::{Context, Error, Result, fail};
use brine_proto::{Arguments, Value, map};

use crate::catalog::is_python;
use crate::lookup::find_in_tree;
use crate::provided::function_request;
use crate::session::{ask, runs_in_salt};

/// The name that an error uses when the request is about no particular file.
const OBJECT: &str = "a Python object";

/// An error in finding the function is ignored here, since calling it reports the error.
pub(crate) fn is_python_function(context: &Context, name: &str) -> bool {
    let has_objects = |file: &str| is_python(file) && !runs_in_salt(context, file);
    matches!(find_in_tree(context, Kind::Function, name, context.has_built_in_function(name)), Ok(Ok(found)) if has_objects(&found.file))
}

pub(crate) fn call_for_objects(context: &Context, name: &str, arguments: Arguments) -> Result<Value> {
    let Ok(provided) = find_in_tree(context, Kind::Function, name, context.has_built_in_function(name))? else {
        fail!("the function `{name}` is no longer available");
    };
    let mut request = function_request(provided.function(), arguments);
    request.insert("request", "template_function");
    let label = format!("{} of {}", provided.function(), provided.file);
    ask(context, &provided.file, &label, request)?.result.map_err(Error::from)
}

pub(crate) fn operate(context: &Context, operation: &str, operands: Vec<Value>) -> Result<Value> {
    let request = map! {"request" => "object", "operation" => operation, "operands" => operands};
    ask(context, OBJECT, OBJECT, request)?.result.map_err(Error::from)
}
