//! Reading grains.

use brine_api::function::{Function, computes};
use brine_api::{Call, Context, Result};
use brine_proto::Value;

use crate::data::lookup::{default_of, filter_by, keys_of, look_up, look_up_each};

pub(super) const FUNCTIONS: &[Function] = &[
    computes("grains.items", "", "All grains.", |context, _| Ok(Value::clone(&context.grains()))),
    computes("grains.item", "*args, default='', delimiter=':'", "The named grains.", |context, call| {
        Ok(look_up_each(&context.grains(), call))
    }),
    computes(
        "grains.get",
        "key, default='', delimiter=':', ordered=True",
        "One grain, or a part of one such as `site:dc`.",
        get,
    ),
    computes("grains.fetch", "key, default='', delimiter=':', ordered=True", "The same as `grains.get`.", get),
    computes("grains.ls", "", "The names of all grains.", |context, _| {
        let mut names = keys_of(&context.grains());
        names.sort_by_cached_key(Value::to_string);
        Ok(names.into())
    }),
    computes("grains.has_value", "key", "Whether the grain exists.", |context, call| {
        Ok(look_up(&context.grains(), call.value("key"), call).is_some().into())
    }),
    computes("grains.equals", "key, value", "Whether the grain, as text, is the value.", |context, call| {
        Ok((get(context, call)?.to_string() == call.value("value").to_string()).into())
    }),
    computes(
        "grains.filter_by",
        "lookup_dict, grain='os_family', merge=None, default='default', base=None",
        "The entry of a table whose key matches a grain.",
        |context, call| {
            filter_by(look_up(&context.grains(), call.get("grain").unwrap_or(&"os_family".into()), call), call)
        },
    ),
];

#[expect(clippy::unnecessary_wraps, reason = "every function has the same signature")]
fn get(context: &Context, call: &Call) -> Result<Value> {
    Ok(look_up(&context.grains(), call.value("key"), call).cloned().unwrap_or_else(|| default_of(call)))
}
