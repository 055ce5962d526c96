//! Tests: what may follow `is`.

use super::{Builtin, Call, Family, find, salt_text, string_methods};
use crate::jinja::fault::Outcome;
use crate::jinja::syntax::{Comparison, Operator};
use crate::jinja::value::{Object, Val, arithmetic};

pub(super) const TESTS: &[Builtin] = &[
    Builtin("defined", "", |call| Ok((!call.value.is_undefined()).into())),
    Builtin("undefined", "", |call| Ok(call.value.is_undefined().into())),
    Builtin("none", "", |call| Ok(call.value.is_none().into())),
    Builtin("boolean", "", |call| Ok(matches!(call.value, Val::Bool(_)).into())),
    Builtin("true", "", |call| Ok(matches!(call.value, Val::Bool(true)).into())),
    Builtin("false", "", |call| Ok(matches!(call.value, Val::Bool(false)).into())),
    Builtin("integer", "", |call| Ok(matches!(call.value, Val::Int(_)).into())),
    Builtin("float", "", |call| Ok(matches!(call.value, Val::Float(_)).into())),
    Builtin("number", "", |call| Ok(call.value.as_number().is_some().into())),
    Builtin("string", "", |call| Ok(call.value.as_str().is_some().into())),
    Builtin("mapping", "", |call| Ok(matches!(call.value, Val::Dict(_)).into())),
    Builtin("list", "", |call| Ok(matches!(call.value, Val::List(_)).into())),
    Builtin("sequence", "", |call| Ok(call.value.is_iterable().into())),
    Builtin("iterable", "", |call| Ok(call.value.defined()?.is_iterable().into())),
    Builtin("callable", "", |call| {
        let is_data = |object: &Object| match object {
            Object::Python(object) => !object.is_callable,
            other => matches!(other, Object::Namespace(_) | Object::Module { .. } | Object::Cycler(..)),
        };
        Ok((call.value.is_undefined() || call.value.as_object().is_some_and(|object| !is_data(object))).into())
    }),
    Builtin("escaped", "", |_| Ok(false.into())),
    Builtin("lower", "", string_methods::is_lower),
    Builtin("upper", "", string_methods::is_upper),
    Builtin("odd", "", |call| leaves(call, &Val::Int(2), 1)),
    Builtin("even", "", |call| leaves(call, &Val::Int(2), 0)),
    Builtin("divisibleby", "num", |call| leaves(call, call.required("num")?, 0)),
    Builtin("sameas", "other", |call| Ok(call.value.is_same(call.required("other")?).into())),
    Builtin("eq equalto ==", "other", |call| compare(call, Comparison::Equal)),
    Builtin("ne !=", "other", |call| compare(call, Comparison::NotEqual)),
    Builtin("lt lessthan <", "other", |call| compare(call, Comparison::Less)),
    Builtin("le <=", "other", |call| compare(call, Comparison::LessOrEqual)),
    Builtin("gt greaterthan >", "other", |call| compare(call, Comparison::Greater)),
    Builtin("ge >=", "other", |call| compare(call, Comparison::GreaterOrEqual)),
    Builtin("in", "seq", |call| call.required("seq")?.contains(&call.value).map(Val::from)),
    Builtin("filter", "", |call| Ok(find(Family::Filter, &call.text()?).is_some().into())),
    Builtin("test", "", |call| Ok(find(Family::Test, &call.text()?).is_some().into())),
    Builtin("match", "rgx ignorecase multiline", |call| {
        Ok(salt_text::regex(call)?.match_start(&call.value.need_text()?)?.is_some().into())
    }),
];

fn compare(call: &Call<'_>, comparison: Comparison) -> Outcome {
    call.value.compare(comparison, call.required("other")?).map(Val::from)
}

fn leaves(call: &Call<'_>, divisor: &Val, remainder: i64) -> Outcome {
    arithmetic(Operator::Remainder, &call.value, divisor)?.equals(&remainder.into()).map(Val::from)
}
