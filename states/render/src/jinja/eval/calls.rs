//! Calls: gathering arguments, and handing them to a macro or whatever else can be called.

use super::Evaluator;
use crate::jinja::fault::{Fault, Outcome, bail};
use crate::jinja::syntax::{Argument, Macro, Name};
use crate::jinja::value::{Closure, Dict, Object, Val};

#[derive(Clone, Default)]
pub(crate) struct Arguments {
    pub(crate) positional: Vec<Val>,
    pub(crate) named: Vec<(Name, Val)>,
}

impl Arguments {
    pub(crate) fn of(positional: impl IntoIterator<Item = Val>) -> Self {
        Self { positional: positional.into_iter().collect(), named: Vec::new() }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Val> {
        self.named.iter().find(|(known, _)| &**known == name).map(|(_, value)| value)
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<Val> {
        let position = self.named.iter().position(|(known, _)| &**known == name)?;
        Some(self.named.remove(position).1)
    }

    /// Takes out a value for each of `names`, by position or by name, and leaves the rest.
    pub(crate) fn bind<'a>(&mut self, names: impl Iterator<Item = &'a str>) -> Vec<Option<Val>> {
        let mut positional = std::mem::take(&mut self.positional).into_iter();
        let bound = names.map(|name| positional.next().or_else(|| self.take(name))).collect();
        self.positional = positional.collect();
        bound
    }

    /// Fails if [`Arguments::bind`] left something that `callee` does not take.
    pub(crate) fn refuse_rest<'a>(
        &self,
        callee: &str,
        names: impl Iterator<Item = &'a str> + Clone,
        [takes_positional, takes_named]: [bool; 2],
    ) -> Outcome<()> {
        if !takes_positional && !self.positional.is_empty() {
            bail!("`{callee}` takes at most {} arguments", names.count());
        }
        match self.named.first().filter(|_| !takes_named) {
            Some((name, _)) if names.clone().any(|known| known == &**name) => {
                bail!("`{callee}` was given `{name}` twice")
            }
            Some((name, _)) => Err(Fault::new(format!("`{callee}` has no argument `{name}`")).suggest(name, names)),
            None => Ok(()),
        }
    }

    pub(crate) fn named_dict(&self) -> Val {
        Dict::of(self.named.iter().map(|(name, value)| (&**name, value.clone()))).into()
    }
}

impl Evaluator {
    pub(super) fn arguments(&mut self, written: &[Argument]) -> Outcome<Arguments> {
        let mut arguments = Arguments::default();
        for argument in written {
            match argument {
                Argument::Positional(expr) => arguments.positional.push(self.evaluate(expr)?),
                Argument::Named(name, expr) => arguments.named.push((name.clone(), self.evaluate(expr)?)),
                Argument::Spread(expr) => arguments.positional.extend(self.evaluate(expr)?.items()?),
                Argument::SpreadNamed(expr) => {
                    for (name, value) in self.evaluate(expr)?.need_dict()?.pairs()? {
                        arguments.named.push((Name::from(&*name.value().need_text()?), value));
                    }
                }
            }
        }
        Ok(arguments)
    }

    pub(crate) fn call(&mut self, callee: &Val, arguments: Arguments) -> Outcome {
        match callee.as_object() {
            Some(Object::Builtin(builtin, receiver)) => builtin.call(self, receiver.clone(), arguments),
            Some(Object::Macro(closure)) => self.call_macro(closure, arguments),
            Some(Object::Salt(name)) => self.call_function(name, arguments),
            Some(Object::Python(object)) => self.call_object(callee, object, &arguments),
            Some(Object::Joiner(separator, is_started)) => {
                Ok(if is_started.replace(true) { separator.clone() } else { "".into() })
            }
            Some(Object::Block(name, level)) => Ok(self.capture(|this| this.run_block(name, *level))?.0),
            Some(Object::Loop(state)) => {
                let (Some(closure), [items]) = (&state.recursion, &arguments.positional[..]) else {
                    bail!("`loop(items)` needs a loop that is marked `recursive`");
                };
                let run = |this: &mut Self| this.capture(|this| this.run_loop(&closure.code, items, state.depth + 1));
                Ok(self.enter(&closure.template, closure.scope.clone(), run)?.0)
            }
            // The registry words the error for a function that it lacks.
            _ if let Some(name) = super::salt::missing_function(callee) => self.call_function(&name, arguments),
            _ => Err(callee.mismatch("something that can be called")),
        }
    }

    fn call_macro(&mut self, Closure { code, template, scope }: &Closure<Macro>, mut arguments: Arguments) -> Outcome {
        let names = code.parameters.iter().map(|(name, _)| &**name);
        let bound = arguments.bind(names.clone());
        let scope = scope.child();
        if let Some(caller) = arguments.take("caller") {
            scope.set(&"caller".into(), caller);
        }
        arguments.refuse_rest(&code.name, names, [code.takes_varargs, code.takes_kwargs])?;
        if code.takes_kwargs {
            scope.set(&"kwargs".into(), arguments.named_dict());
        }
        if code.takes_varargs {
            scope.set(&"varargs".into(), Val::tuple(arguments.positional));
        }
        self.enter(template, scope, |this| {
            for ((name, default), value) in code.parameters.iter().zip(bound) {
                let value = match (value, default) {
                    (Some(value), _) => value,
                    (None, Some(default)) => this.evaluate(default)?,
                    (None, None) => Val::undefined(&**name),
                };
                this.scope.set(name, value);
            }
            Ok(this.capture(|this| this.body(&code.body))?.0)
        })
    }
}
