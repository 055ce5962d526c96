//! The cloud drivers that run as extensions: an executable of the tree, and Apache Libcloud in the Python host.

use brine_api::{Context, Error, Found, Result};
use brine_proto::{Arguments, Map, Value, map};

use crate::catalog::Folder;
use crate::named::find_in;
use crate::python::ask_host;

/// Calls a function of `_extensions/DRIVER`. The inner error is empty if the tree has no such file.
pub fn call_cloud_driver(context: &Context, driver: &str, function: &str, named: Map) -> Result<Found<Value>> {
    match find_in(context, &[Folder::Executables], &format!("{driver}.{function}"))? {
        Ok(provided) => {
            provided.call(&context.with_own_failure_mark(), Arguments { positional: Vec::new(), named }).map(Ok)
        }
        Err(reasons) => Ok(Err(reasons)),
    }
}

/// Does the same with the driver that the Python host has for Libcloud.
pub fn call_libcloud(context: &Context, function: &str, named: Map) -> Result<Value> {
    ask_host(context, "Libcloud", "cloud", map! {"function" => function, "arguments" => named}).map_err(Error::from)
}
