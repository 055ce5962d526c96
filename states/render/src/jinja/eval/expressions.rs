//! Expressions, and looking things up in values.

use std::rc::Rc;

use super::Evaluator;
use crate::jinja::builtins::{self, Family};
use crate::jinja::fault::Outcome;
use crate::jinja::syntax::{Comparison, Expr, Kind};
use crate::jinja::value::{Dict, Key, Object, Undefined, Val, arithmetic, negate};

impl Evaluator {
    pub(super) fn evaluate(&mut self, expr: &Expr) -> Outcome {
        self.step(expr.line, |this| this.expression(expr))
    }

    pub(super) fn holds(&mut self, condition: &Expr) -> Outcome<bool> {
        self.step(condition.line, |this| this.expression(condition)?.is_true())
    }

    fn all(&mut self, exprs: &[Expr]) -> Outcome<Vec<Val>> {
        exprs.iter().map(|expr| self.evaluate(expr)).collect()
    }

    fn expression(&mut self, expr: &Expr) -> Outcome {
        match &*expr.kind {
            Kind::Constant(value) => Ok(Val::from_data(value, false)),
            Kind::Variable(name) => Ok(self.variable(name)),
            Kind::Captured => Ok(std::mem::replace(&mut self.captured, Val::None)),
            Kind::Attribute(owner, name) => {
                let owner = self.evaluate(owner)?;
                Ok(self
                    .attribute(&owner, name)?
                    .unwrap_or_else(|| self.missing(expr.describe(), (&**name).into(), owner)))
            }
            Kind::Item(owner, key) => {
                let (owner, key) = (self.evaluate(owner)?, self.evaluate(key)?);
                Ok(self.item(&owner, &key)?.unwrap_or_else(|| self.missing(expr.describe(), key, owner)))
            }
            Kind::Slice(owner, bounds) => self.slice(owner, bounds),
            Kind::Not(operand) => Ok(Val::Bool(!self.holds(operand)?)),
            Kind::Negate(operand) => negate(&self.evaluate(operand)?),
            Kind::And(left, right) | Kind::Or(left, right) => {
                let left = self.evaluate(left)?;
                if left.is_true()? == matches!(*expr.kind, Kind::And(..)) { self.evaluate(right) } else { Ok(left) }
            }
            Kind::Arithmetic(operator, left, right) => {
                arithmetic(*operator, &self.evaluate(left)?, &self.evaluate(right)?)
            }
            Kind::Concat(parts) => {
                let mut text = String::new();
                parts.iter().try_for_each(|part| self.evaluate(part)?.write(&mut text)).map(|()| text.into())
            }
            Kind::Compare(first, rest) => self.comparisons(first, rest),
            Kind::Conditional { condition, then, otherwise } => match (self.holds(condition)?, otherwise) {
                (true, _) => self.evaluate(then),
                (false, Some(otherwise)) => self.evaluate(otherwise),
                (false, None) => Ok(Val::Undefined(Rc::new(Undefined {
                    spelling: "... if ...".to_owned(),
                    lookup: None,
                    is_lenient: true,
                }))),
            },
            Kind::Filter(operand, name, arguments) => {
                let (operand, arguments) = (self.evaluate(operand)?, self.arguments(arguments)?);
                self.apply_filter(name, operand, arguments)
            }
            Kind::Test(operand, name, arguments) => {
                let (operand, arguments) = (self.evaluate(operand)?, self.arguments(arguments)?);
                builtins::apply(self, Family::Test, name, operand, arguments)
            }
            Kind::Call(callee, arguments) => {
                let (callee, arguments) = (self.evaluate(callee)?, self.arguments(arguments)?);
                self.call(&callee, arguments).map_err(|fault| fault.reached("called", &self.template, expr.line))
            }
            Kind::List(items) => self.all(items).map(Val::from),
            Kind::Tuple(items) => self.all(items).map(Val::tuple),
            Kind::Dict(entries) => self.dict(entries),
        }
    }

    fn dict(&mut self, entries: &[(Expr, Expr)]) -> Outcome {
        let pairs = entries.iter().map(|(key, value)| Ok((Key::new(&self.evaluate(key)?)?, self.evaluate(value)?)));
        Ok(Dict::new(pairs.collect::<Outcome<Vec<_>>>()?, false).into())
    }

    fn slice(&mut self, owner: &Expr, bounds: &[Option<Expr>; 3]) -> Outcome {
        let owner = self.evaluate(owner)?;
        let mut numbers = [None; 3];
        for (number, bound) in numbers.iter_mut().zip(bounds) {
            let bound = bound.as_ref().map(|bound| self.evaluate(bound)).transpose()?;
            *number = bound.filter(|bound| !bound.is_none()).map(|bound| bound.need_int()).transpose()?;
        }
        owner.slice(numbers)
    }

    fn comparisons(&mut self, first: &Expr, rest: &[(Comparison, Expr)]) -> Outcome {
        let mut left = self.evaluate(first)?;
        for (comparison, right) in rest {
            let right = self.evaluate(right)?;
            let holds = match (comparison, right.as_object()) {
                (Comparison::In | Comparison::NotIn, Some(Object::Salt(_))) => {
                    self.context.functions.exists(&left.to_text()?) == (*comparison == Comparison::In)
                }
                _ => left.compare(*comparison, &right)?,
            };
            if !holds {
                return Ok(Val::Bool(false));
            }
            left = right;
        }
        Ok(Val::Bool(true))
    }

    fn variable(&self, name: &str) -> Val {
        let built_in = || match name {
            "self" => Some(Object::Blocks.into()),
            _ => builtins::find(Family::Global, name).map(|function| Object::Builtin(function, Val::None).into()),
        };
        self.scope.get(name).or_else(built_in).unwrap_or_else(|| {
            let around =
                Object::Module { scope: self.scope.captured(), output: Val::None, path: self.template.path.clone() };
            self.missing(name.to_owned(), name.into(), around.into())
        })
    }

    pub(crate) fn missing(&self, spelling: String, key: Val, owner: Val) -> Val {
        Val::Undefined(Rc::new(Undefined {
            spelling,
            lookup: Some((key, owner)),
            is_lenient: self.settings.allow_undefined,
        }))
    }

    /// `owner.name`: a method before a key.
    pub(crate) fn attribute(&self, owner: &Val, name: &str) -> Outcome<Option<Val>> {
        if let Some(method) = builtins::method(owner, name) {
            return Ok(Some(Object::Builtin(method, owner.clone()).into()));
        }
        Ok(match owner {
            Val::Undefined(undefined) => return Err(undefined.fault()),
            Val::Dict(dict) => dict.field(name),
            // What `groupby` returns.
            Val::Tuple(pair) if pair.len() == 2 => {
                ["grouper", "list"].iter().position(|known| *known == name).and_then(|at| pair.get(at))
            }
            Val::Object(object) => match &**object {
                Object::Namespace(fields) => fields.field(name),
                Object::Module { scope, .. } => scope.own(name),
                Object::Loop(state) => super::loops::attribute(state, name),
                Object::Salt(prefix) => self.salt_member(prefix, name)?,
                Object::Python(object) => object.operate("attribute", &[owner, &name.into()])?.items()?.pop(),
                Object::Cycler(items, position) if name == "current" => items.get(position.get()),
                Object::Blocks => Some(Object::Block(name.into(), 0).into()),
                Object::Macro(closure) if name == "name" => Some((*closure.code.name).into()),
                _ => None,
            },
            _ => None,
        })
    }

    /// `owner[key]`: a key before a method.
    pub(crate) fn item(&self, owner: &Val, key: &Val) -> Outcome<Option<Val>> {
        match (owner.item(key)?, key.as_str()) {
            (None, Some(name)) => self.attribute(owner, name),
            (found, _) => Ok(found),
        }
    }
}
