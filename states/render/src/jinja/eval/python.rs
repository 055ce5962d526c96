//! Calling the tree's Python, and the objects that it returns.

use brine_proto::Value;

use super::{Arguments, Evaluator};
use crate::jinja::fault::Outcome;
use crate::jinja::value::{PythonObject, Val};

impl Evaluator {
    /// Whether `name` is a Python function of the tree. From the first such call, the template keeps to one Python
    /// process.
    pub(super) fn is_python(&mut self, name: &str) -> bool {
        let is_python = self.context.functions.is_python(name);
        if is_python && let Some(kept) = self.context.functions.keep_python() {
            self.context.functions = kept;
        }
        is_python
    }

    pub(super) fn call_object(&mut self, callee: &Val, object: &PythonObject, arguments: &Arguments) -> Outcome {
        let answer = object.ask("call", &[callee, &arguments.positional.clone().into(), &arguments.named_dict()])?;
        self.take_answer(&answer, arguments)
    }

    /// The result of a call. What Python has done to the arguments is done to the template's own.
    pub(super) fn take_answer(&self, answer: &[Value], arguments: &Arguments) -> Outcome {
        let imported = |value| Val::from_python(value, &self.context.functions);
        for change in answer.iter().skip(1) {
            let (old, new) = match change.one_or_many() {
                [Value::Int(position), new] => (arguments.positional.get(*position as usize), new),
                [Value::Str(name), new] => (arguments.get(name), new),
                _ => continue,
            };
            old.map(|old| old.become_like(imported(new))).transpose()?;
        }
        Ok(answer.first().map(imported).into())
    }
}
