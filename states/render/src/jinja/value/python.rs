//! What passes between a template and the tree's Python.
//!
//! Plain data is copied. Any other object stays in Python, which does to it what the template asks. Both travel as a
//! [`Value`] in which a list may start with a mark; `brine_host/objects.py` lists the marks.

use std::sync::Arc;

use brine_proto::{Map, Value};

use super::{Dict, Key, Object, Val};
use crate::Functions;
use crate::jinja::budget;
use crate::jinja::fault::{Fault, Outcome, bail};
use crate::limits::footprint;

/// An operation costs as many steps as a call of a function.
const STEPS_PER_OPERATION: usize = 20;

pub(crate) struct PythonObject {
    pub(crate) python: Arc<dyn Functions>,
    /// The list, marked `$object`, that stands for it.
    pub(super) reference: Value,
    pub(crate) is_iterable: bool,
    pub(crate) is_callable: bool,
}

impl PythonObject {
    /// Python's answer, which is a list that starts with the result.
    pub(crate) fn ask(&self, operation: &str, operands: &[&Val]) -> Outcome<Vec<Value>> {
        budget::spend(STEPS_PER_OPERATION)?;
        let operands = operands.iter().map(|operand| operand.to_python()).collect::<Outcome<_>>()?;
        let answer = self.python.operate(operation, operands).map_err(Fault::new)?;
        budget::scan(footprint(&answer))?;
        match answer {
            Value::List(parts) if !parts.is_empty() => Ok(parts),
            other => bail!("Python answered with {}", other.kind()),
        }
    }

    pub(crate) fn operate(&self, operation: &str, operands: &[&Val]) -> Outcome {
        Ok(Val::from_python(&self.ask(operation, operands)?[0], &self.python))
    }
}

impl Val {
    pub(crate) fn as_python(&self) -> Option<&PythonObject> {
        if let Object::Python(object) = self.as_object()? { Some(object) } else { None }
    }

    pub(crate) fn from_python(value: &Value, python: &Arc<dyn Functions>) -> Self {
        let all = |items: &[Value]| items.iter().map(|item| Self::from_python(item, python)).collect::<Vec<_>>();
        let dict = |map: &Map, is_ordered| {
            Dict::new(
                map.iter().map(|(key, value)| (Key::from_data(key), Self::from_python(value, python))),
                is_ordered,
            )
        };
        let items = match value {
            Value::List(items) => items,
            Value::Map(map) => return dict(map, false).into(),
            scalar => return Self::from_data(scalar, false),
        };
        match (items.first().and_then(Value::as_str), &items[..]) {
            (Some("$list"), [_, items @ ..]) => all(items).into(),
            (Some("$tuple"), [_, items @ ..]) => Self::tuple(all(items)),
            (Some("$ordered"), [_, Value::Map(map)]) => dict(map, true).into(),
            (Some("$object"), &[_, _, Value::Bool(is_iterable), Value::Bool(is_callable)]) => {
                Object::Python(PythonObject {
                    python: python.clone(),
                    reference: value.clone(),
                    is_iterable,
                    is_callable,
                })
                .into()
            }
            _ => all(items).into(),
        }
    }

    /// Makes this list or dict hold what `changed` holds, and returns it. Those inside it stay the same objects too.
    pub(crate) fn become_like(&self, changed: Val) -> Outcome {
        let kept = |old: Option<Val>, new: Val| old.map_or(Ok(new.clone()), |old| old.become_like(new));
        match (self, &changed) {
            (Self::Dict(dict), Self::Dict(new)) => {
                let pairs = new.pairs()?.into_iter().map(|(key, new)| Ok((key.clone(), kept(dict.get(&key), new)?)));
                let pairs = pairs.collect::<Outcome<_>>()?;
                drop(dict.edit(|entries| std::mem::replace(entries, pairs)));
            }
            (Self::List(list), Self::List(new)) => {
                // Items may have moved, so an item is recognised only by equality.
                let item = |(at, new): (usize, Val)| match list.get(at) {
                    Some(old) if old.kind() == new.kind() && old.equals(&new)? => Ok(old),
                    _ => Ok(new),
                };
                let items = new.iter().enumerate().map(item).collect::<Outcome<_>>()?;
                drop(list.edit(|old| std::mem::replace(old, items)));
            }
            _ => return Ok(changed),
        }
        Ok(self.clone())
    }
}
