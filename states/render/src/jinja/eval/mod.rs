//! Runs a template's statements.

mod calls;
mod expressions;
mod loops;
mod output;
mod placeholders;
mod python;
mod salt;
mod templates;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_proto::Map;
pub(crate) use calls::Arguments;
use foldhash::HashMap;

use self::output::Output;
use self::templates::{Inheritance, Loader};
use super::budget;
use super::fault::{Fault, Outcome, bail};
use super::syntax::{Action, Name, Settings, Statement, Target, Template};
use super::value::{Closure, Object, Scope, Teardown, Val};
use crate::document::LineMap;
use crate::jinja::value::taint;
use crate::limits::MAX_SECONDS;
use crate::untrusted::Placeholders;
use crate::{Origin, RenderContext};

/// How many steps pass between checks of the clock and of whether the job was stopped.
const STEPS_PER_POLL: usize = 20_000;
/// Statements and expressions inside each other, over all calls. This is what bounds the stack.
const MAX_NESTING: usize = 3_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Next,
    Break,
    Continue,
}

pub(crate) struct Evaluator {
    pub(crate) context: RenderContext,
    settings: Settings,
    /// The template whose code is running.
    template: Arc<Template>,
    pub(crate) scope: Rc<Scope>,
    /// What even a template imported without context sees.
    globals: Rc<Scope>,
    output: Output,
    /// Only a render with untrusted variables has these.
    placeholders: Option<Placeholders>,
    loader: Loader,
    inheritance: Inheritance,
    /// The body of the `filter` or `set` block whose filter is being applied.
    captured: Val,
    nesting: usize,
    next_poll: usize,
    /// It is extended by the time that execution functions take.
    deadline: Instant,
    _teardown: Teardown,
}

impl Evaluator {
    pub(super) fn new(
        context: &RenderContext,
        origin: Origin<'_>,
        variables: Map,
        settings: Settings,
        template: Arc<Template>,
    ) -> Self {
        let mut globals = HashMap::from_iter([
            ("salt".into(), Object::Salt(String::new()).into()),
            ("grains".into(), Val::view(&context.grains, false)),
            ("pillar".into(), Val::view(&context.pillar, true)),
            ("opts".into(), Val::view(&context.opts, false)),
        ]);
        let loader = Loader::new(origin, &variables);
        globals.extend(
            variables
                .into_iter()
                .map(|(name, value)| (Name::from(name.to_string()), Val::view(&Arc::new(value), true))),
        );
        let globals = Scope::new(globals, None);
        Self {
            context: context.clone(),
            settings,
            template,
            scope: globals.child(),
            globals,
            output: Output::default(),
            placeholders: None,
            loader,
            inheritance: Inheritance::default(),
            captured: Val::None,
            nesting: 0,
            next_poll: budget::steps() + STEPS_PER_POLL,
            deadline: Instant::now() + Duration::from_secs(MAX_SECONDS),
            _teardown: Teardown::new(),
        }
    }

    pub(super) fn run(mut self, untrusted: Option<&Map>) -> Outcome<(String, LineMap, Placeholders)> {
        self.placeholders = untrusted.map(|_| Placeholders::default());
        for (name, value) in untrusted.into_iter().flat_map(Map::iter) {
            self.globals.set(&Name::from(name.to_string()), taint::operation(true, || Val::from_data(value, true)));
        }
        self.run_template(&self.template.clone(), &self.scope.clone())?;
        let (text, lines) = std::mem::take(&mut self.output).finish();
        Ok((text, lines, self.placeholders.take().unwrap_or_default()))
    }

    /// Does one step of `work`, which stands on `line`.
    #[inline]
    fn step<T>(&mut self, line: u32, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.nesting += 1;
        let result = self.check_limits().and_then(|()| {
            if self.placeholders.is_some() { taint::operation(false, || work(self)) } else { work(self) }
        });
        self.nesting -= 1;
        result.map_err(|fault| fault.at(&self.template, line))
    }

    fn check_limits(&mut self) -> Outcome<()> {
        budget::spend(1)?;
        if self.nesting > MAX_NESTING {
            bail!("the template's calls, blocks and expressions nest deeper than the limit of {MAX_NESTING} levels");
        }
        if budget::steps() >= self.next_poll {
            self.next_poll = budget::steps() + STEPS_PER_POLL;
            self.context.functions.check_running().map_err(Fault::new)?;
            if Instant::now() > self.deadline {
                bail!("the template runs longer than the limit of {MAX_SECONDS} seconds");
            }
        }
        Ok(())
    }

    fn within<T>(&mut self, scope: Rc<Scope>, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        let outer = std::mem::replace(&mut self.scope, scope);
        let result = work(self);
        self.scope = outer;
        result
    }

    /// Runs code of another template, or of a macro.
    fn enter<T>(
        &mut self,
        template: &Arc<Template>,
        scope: Rc<Scope>,
        work: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let _allowance = budget::Allowance::call()?;
        let outer = std::mem::replace(&mut self.template, template.clone());
        let result = self.within(scope, work);
        self.template = outer;
        result
    }

    /// Returns what `work` writes, instead of writing it.
    fn capture<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<(Val, T)> {
        let start = self.output.start_capture();
        let result = work(self);
        let text = self.output.end_capture(start);
        let text = self.fill_in_captured(text);
        Ok((text, result?))
    }

    fn close_over<T>(&self, code: &Arc<T>) -> Closure<T> {
        Closure { code: code.clone(), template: self.template.clone(), scope: self.scope.captured() }
    }

    fn body(&mut self, body: &[Statement]) -> Outcome<Flow> {
        for statement in body {
            let flow = self.step(statement.line, |this| this.statement(statement))?;
            if flow != Flow::Next {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn statement(&mut self, &Statement { line, ref action }: &Statement) -> Outcome<Flow> {
        match action {
            Action::Text(text) => self.output.text(text, &self.template, line)?,
            Action::Print(expr) => {
                self.evaluate(expr).and_then(|value| self.print(&value, line))?;
            }
            Action::Do(expr) => drop(self.evaluate(expr)?),
            Action::If { branches, otherwise } => {
                for (condition, body) in branches {
                    if self.holds(condition)? {
                        return self.body(body);
                    }
                }
                return self.body(otherwise);
            }
            Action::For(code) => return self.evaluate(&code.items).and_then(|items| self.run_loop(code, &items, 0)),
            Action::Break => return Ok(Flow::Break),
            Action::Continue => return Ok(Flow::Continue),
            Action::Set(target, expr) => self.evaluate(expr).and_then(|value| self.assign(target, value))?,
            Action::Capture { target, filter, body } => {
                let (text, flow) = self.capture(|this| this.within(this.scope.child(), |this| this.body(body)))?;
                self.captured = text.clone();
                let value = filter.as_ref().map_or(Ok(text), |filter| self.evaluate(filter))?;
                match target {
                    Some(target) => self.assign(target, value)?,
                    None => self.print(&value, line)?,
                }
                return Ok(flow);
            }
            Action::With { assignments, body } => {
                let scope = self.scope.child();
                for (target, expr) in assignments {
                    let value = self.evaluate(expr)?;
                    self.within(scope.clone(), |this| this.assign(target, value))?;
                }
                return self.within(scope, |this| this.body(body));
            }
            Action::Macro(code) => self.scope.set(&code.name, Object::Macro(self.close_over(code)).into()),
            Action::CallBlock { callee, arguments, caller } => {
                let (callee, mut arguments) = (self.evaluate(callee)?, self.arguments(arguments)?);
                arguments.named.push(("caller".into(), Object::Macro(self.close_over(caller)).into()));
                let text =
                    self.call(&callee, arguments).map_err(|fault| fault.reached("called", &self.template, line))?;
                self.print(&text, line)?;
            }
            Action::Block(name) => self.place_block(name)?,
            Action::Extends(name) => self.evaluate(name).and_then(|name| self.extend(&name))?,
            Action::Include { name, ignore_missing, with_context } => {
                let name = self.evaluate(name)?;
                self.include(&name, *ignore_missing, *with_context)
                    .map_err(|fault| fault.reached("included", &self.template, line))?;
            }
            Action::Import { name, with_context, binding } => {
                let name = self.evaluate(name)?;
                self.import(&name, *with_context, binding)
                    .map_err(|fault| fault.reached("imported", &self.template, line))?;
            }
        }
        Ok(Flow::Next)
    }

    fn assign(&mut self, target: &Target, value: Val) -> Outcome<()> {
        match target {
            Target::Name(name) => self.scope.set(name, value),
            Target::Attribute(owner, name) => {
                let found = self.evaluate(owner)?;
                let Some(Object::Namespace(fields)) = found.defined()?.as_object() else {
                    let fault =
                        Fault::new(format!("`{}` is not a namespace, so `set` cannot change it", owner.describe()));
                    return Err(fault.hint("change a dict with `do`, as in `{% do settings.update({'port': 80}) %}`"));
                };
                fields.insert((&**name).into(), value);
            }
            Target::Unpack(targets) => {
                let values = value.items()?;
                if values.len() != targets.len() {
                    let fault = Fault::new(format!(
                        "cannot unpack {} of length {} into {} names",
                        value.kind(),
                        values.len(),
                        targets.len()
                    ));
                    return Err(if value.as_str().is_some() {
                        fault.hint("to get a dict's keys and values, loop over its `.items()`")
                    } else {
                        fault
                    });
                }
                targets.iter().zip(values).try_for_each(|(target, value)| self.assign(target, value))?;
            }
        }
        Ok(())
    }
}
