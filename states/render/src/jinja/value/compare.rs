//! Equality, order, membership and hashing, by Python's rules.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use brine_proto::Value;
use indexmap::Equivalent;

use super::Val;
use crate::jinja::budget;
use crate::jinja::fault::{Outcome, bail};
use crate::jinja::syntax::Comparison;

const MAX_KEY_PARTS: usize = 1_000;

/// A value that cannot change, and so can be a dict's key.
#[derive(Clone)]
pub(crate) struct Key(Val);

impl Key {
    pub(crate) fn new(value: &Val) -> Outcome<Self> {
        fn check(value: &Val, parts: &mut usize) -> Outcome<()> {
            *parts += 1;
            match value.defined()? {
                Val::Tuple(_) if *parts > MAX_KEY_PARTS => bail!("the tuple is too large to be a key"),
                Val::Tuple(items) => items.iter().try_for_each(|item| check(&item, parts)),
                Val::List(_) | Val::Dict(_) | Val::Object(_) => bail!("{} cannot be a key", value.kind()),
                other => budget::scan(other.as_str().map_or(0, str::len)),
            }
        }
        // As in a dict that Python returns.
        if value.as_python().is_some() {
            return Ok(Self(Val::Str(value.to_text()?)));
        }
        check(value, &mut 0).map(|()| Self(value.clone()))
    }

    pub(crate) fn from_data(key: &Value) -> Self {
        match key {
            Value::List(_) | Value::Map(_) => Self(key.to_string().into()),
            scalar => Self(Val::from_data(scalar, false)),
        }
    }

    pub(crate) fn value(&self) -> &Val {
        &self.0
    }
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Val::Tuple(a), Val::Tuple(b)) => a.iter().map(Key).eq(b.iter().map(Key)),
            (a, b) => scalars_equal(a, b),
        }
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Val::Str(text) | Val::Bytes(text) => (**text).hash(state),
            Val::Tuple(items) => items.iter().for_each(|item| Key(item).hash(state)),
            // 1, 1.0 and True are one key. Adding zero does the same for 0.0 and -0.0.
            other => other.as_number().map(|number| (number + 0.0).to_bits()).hash(state),
        }
    }
}

/// Looks up a text key without making one.
#[derive(Hash)]
pub(super) struct TextKey<'a>(pub(super) &'a str);

impl Equivalent<Key> for TextKey<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        key.0.as_str() == Some(self.0)
    }
}

fn number_order(a: &Val, b: &Val) -> Option<Ordering> {
    match (a.as_int(), b.as_int()) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => a.as_number()?.partial_cmp(&b.as_number()?),
    }
}

fn scalars_equal(a: &Val, b: &Val) -> bool {
    match (a, b) {
        (Val::Str(a), Val::Str(b)) | (Val::Bytes(a), Val::Bytes(b)) => **a == **b,
        (Val::None, Val::None) | (Val::Undefined(_), Val::Undefined(_)) => true,
        _ => number_order(a, b) == Some(Ordering::Equal),
    }
}

impl Val {
    /// Python's `is`, taking equal scalars of one type for the same object.
    pub(crate) fn is_same(&self, other: &Val) -> bool {
        match (self, other) {
            (Val::List(a), Val::List(b)) | (Val::Tuple(a), Val::Tuple(b)) => Rc::ptr_eq(a, b),
            (Val::Dict(a), Val::Dict(b)) => Rc::ptr_eq(a, b),
            (Val::Object(a), Val::Object(b)) => Rc::ptr_eq(a, b),
            (Val::Undefined(a), Val::Undefined(b)) => Rc::ptr_eq(a, b),
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b) && scalars_equal(a, b),
        }
    }

    pub(crate) fn equals(&self, other: &Val) -> Outcome<bool> {
        self.equals_at(other, 0)
    }

    fn equals_at(&self, other: &Val, depth: usize) -> Outcome<bool> {
        let depth = budget::descend(depth)?;
        match (self.defined()?, other.defined()?) {
            (Val::Str(a), Val::Str(b)) => budget::spend(a.len().min(b.len()) >> 12).map(|()| **a == **b),
            (a, b) if a.is_same(b) => Ok(true),
            (Val::List(a), Val::List(b)) | (Val::Tuple(a), Val::Tuple(b)) if a.len() == b.len() => {
                for (a, b) in a.iter().zip(b.iter()) {
                    if !a.equals_at(&b, depth)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (Val::Dict(a), Val::Dict(b)) if a.len() == b.len() => {
                for (key, a) in a.pairs()? {
                    if !b.get(&key).map_or(Ok(false), |b| a.equals_at(&b, depth))? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (a, b) if let Some(object) = a.as_python().or(b.as_python()) => object.operate("eq", &[a, b])?.is_true(),
            (a, b) => Ok(scalars_equal(a, b)),
        }
    }

    /// `None` where one side is not-a-number.
    fn order(&self, other: &Val, depth: usize) -> Outcome<Option<Ordering>> {
        let depth = budget::descend(depth)?;
        match (self.defined()?, other.defined()?) {
            (Val::Str(a), Val::Str(b)) | (Val::Bytes(a), Val::Bytes(b)) => {
                budget::spend(a.len().min(b.len()) >> 12).map(|()| Some((**a).cmp(b)))
            }
            // Grains such as `osrelease_info` are tuples in Salt and lists here, so the two compare.
            (Val::List(a) | Val::Tuple(a), Val::List(b) | Val::Tuple(b)) => {
                for (a, b) in a.iter().zip(b.iter()) {
                    if !a.equals_at(&b, depth)? {
                        return a.order(&b, depth);
                    }
                }
                Ok(Some(a.len().cmp(&b.len())))
            }
            (a, b) if a.as_number().is_some() && b.as_number().is_some() => Ok(number_order(a, b)),
            (a, b) if let Some(object) = a.as_python().or(b.as_python()) => {
                Ok(Some(object.operate("order", &[a, b])?.need_int()?.cmp(&0)))
            }
            (a, b) => bail!("cannot compare {} with {}", a.kind(), b.kind()),
        }
    }

    pub(crate) fn contains(&self, item: &Val) -> Outcome<bool> {
        match self.defined()? {
            Val::Str(text) => budget::scan(text.len()).and_then(|()| Ok(text.contains(&*item.need_text()?))),
            Val::List(list) | Val::Tuple(list) => Ok(list.position(item)?.is_some()),
            Val::Dict(dict) => Ok(dict.get(&Key::new(item)?).is_some()),
            Val::Undefined(_) => Ok(false),
            other if let Some(object) = other.as_python() => object.operate("contains", &[self, item])?.is_true(),
            other => bail!("cannot look for a value in {}", other.kind()),
        }
    }

    pub(crate) fn compare(&self, comparison: Comparison, other: &Val) -> Outcome<bool> {
        let ordered = |test: fn(Ordering) -> bool| Ok(self.order(other, 0)?.is_some_and(test));
        match comparison {
            Comparison::Equal => self.equals(other),
            Comparison::NotEqual => Ok(!self.equals(other)?),
            Comparison::Less => ordered(Ordering::is_lt),
            Comparison::LessOrEqual => ordered(Ordering::is_le),
            Comparison::Greater => ordered(Ordering::is_gt),
            Comparison::GreaterOrEqual => ordered(Ordering::is_ge),
            Comparison::In => other.contains(self),
            Comparison::NotIn => Ok(!other.contains(self)?),
        }
    }
}

/// A stable sort of `(key, item)` pairs. The standard library's cannot be told that a comparison failed.
pub(crate) fn sort_by_keys(mut pairs: Vec<(Val, Val)>, reverse: bool) -> Outcome<Vec<(Val, Val)>> {
    if pairs.len() < 2 {
        return Ok(pairs);
    }
    let overtakes = if reverse { Comparison::Greater } else { Comparison::Less };
    let mut later = sort_by_keys(pairs.split_off(pairs.len() / 2), reverse)?.into_iter().peekable();
    let mut sorted = Vec::with_capacity(pairs.len() + later.len());
    for earlier in sort_by_keys(pairs, reverse)? {
        while later.peek().map_or(Ok(false), |(key, _)| key.compare(overtakes, &earlier.0))? {
            sorted.extend(later.next());
        }
        sorted.push(earlier);
    }
    sorted.extend(later);
    Ok(sorted)
}
