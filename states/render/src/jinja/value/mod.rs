//! The values of a running template, which behave as Python's: lists and dicts are shared and change in place.

mod arithmetic;
mod compare;
mod containers;
mod data;
mod format;
mod object;
mod print;
mod python;
pub(crate) mod taint;
mod teardown;

use std::ops::Deref;
use std::rc::Rc;

pub(crate) use arithmetic::{arithmetic, negate, truncated};
pub(crate) use compare::{Key, sort_by_keys};
pub(crate) use containers::{Dict, List};
pub(crate) use format::{Alignment, format_braces, format_percent, pad};
pub(crate) use object::{Closure, LoopState, Object, Scope};
pub(crate) use print::append;
pub(crate) use python::PythonObject;
pub(crate) use teardown::Teardown;

use super::budget;
use super::fault::{Fault, Outcome, bail};

#[derive(Clone)]
pub(crate) enum Val {
    Undefined(Rc<Undefined>),
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(Text),
    /// Each character stands for one byte.
    Bytes(Text),
    List(Rc<List>),
    Tuple(Rc<List>),
    Dict(Rc<Dict>),
    Object(Rc<Object>),
}

/// Shared text that counts against the render's memory.
#[derive(Clone)]
pub(crate) struct Text(Rc<str>);

const TEXT_OVERHEAD: usize = 32;

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        budget::hold(text.len() + TEXT_OVERHEAD);
        let text = Self(text.into());
        if taint::was_read() {
            text.set_taint(taint::Form::Plain);
        }
        text
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        if Rc::strong_count(&self.0) == 1 {
            budget::release(self.0.len() + TEXT_OVERHEAD);
            if taint::is_active() {
                self.forget_taint();
            }
        }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        if taint::is_active() {
            self.note_read();
        }
        &self.0
    }
}

/// A name or key that was not found. It can be tested, defaulted and passed on; any other use is an error.
#[derive(Default)]
pub(crate) struct Undefined {
    /// The expression, as in `pillar.port`.
    pub(crate) spelling: String,
    /// What was looked for, and in what.
    pub(crate) lookup: Option<(Val, Val)>,
    /// Prints as nothing and is false, as the missing `else` of a conditional expression is.
    pub(crate) is_lenient: bool,
}

impl Undefined {
    #[cold]
    pub(crate) fn fault(&self) -> Fault {
        let message = format!("`{}` is undefined", self.spelling);
        let Some((key, owner)) = &self.lookup else { return Fault::new(message) };
        let (name, key) = (key.as_str().unwrap_or_default(), key.repr().unwrap_or_default());
        let guard = "test it with `is defined`, or give it a `default`";
        match owner {
            Val::Dict(dict) => {
                let keys = dict.keys();
                Fault::new(format!("{message}: the dict has no key {key}"))
                    .hint(guard)
                    .suggest(name, keys.iter().filter_map(Val::as_str))
            }
            Val::Object(object) => match &**object {
                Object::Module { scope, .. } => Fault::new(message).hint(guard).suggest(name, scope.visible().keys()),
                _ => Fault::new(message),
            },
            other => Fault::new(format!("{message}: {} has no {key}", other.kind())),
        }
    }
}

impl Val {
    pub(crate) fn undefined(spelling: impl Into<String>) -> Self {
        Self::Undefined(Rc::new(Undefined { spelling: spelling.into(), ..Undefined::default() }))
    }

    pub(crate) fn tuple(items: Vec<Val>) -> Self {
        Self::Tuple(List::new(items))
    }

    pub(crate) fn bytes(bytes: &[u8]) -> Self {
        Self::Bytes(bytes.iter().map(|&byte| char::from(byte)).collect::<String>().as_str().into())
    }

    pub(crate) fn is_undefined(&self) -> bool {
        matches!(self, Self::Undefined(_))
    }

    pub(crate) fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    /// An integer or a boolean.
    pub(crate) fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::Bool(flag) => Some(i64::from(*flag)),
            _ => None,
        }
    }

    pub(crate) fn as_number(&self) -> Option<f64> {
        if let Self::Float(number) = self { Some(*number) } else { self.as_int().map(|number| number as f64) }
    }

    /// A list or a tuple.
    pub(crate) fn as_sequence(&self) -> Option<&Rc<List>> {
        if let Self::List(list) | Self::Tuple(list) = self { Some(list) } else { None }
    }

    pub(crate) fn as_object(&self) -> Option<&Object> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }

    /// Worded for a message: "a list".
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Undefined(_) => "an undefined value",
            Self::None => "None",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Str(_) => "a string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "a list",
            Self::Tuple(_) => "a tuple",
            Self::Dict(_) => "a dict",
            Self::Object(object) => object.kind(),
        }
    }

    /// Fails for a value that is strictly undefined.
    pub(crate) fn defined(&self) -> Outcome<&Self> {
        match self {
            Self::Undefined(undefined) if !undefined.is_lenient => Err(undefined.fault()),
            _ => Ok(self),
        }
    }

    /// The error for finding this value where `wanted` is needed.
    pub(crate) fn mismatch(&self, wanted: &str) -> Fault {
        match self {
            Self::Undefined(undefined) => undefined.fault(),
            _ => Fault::new(format!("expected {wanted}, not {}", self.kind())),
        }
    }

    pub(crate) fn need_text(&self) -> Outcome<Text> {
        let Self::Str(text) = self else { return Err(self.mismatch("a string")) };
        budget::scan(text.len()).map(|()| text.clone())
    }

    pub(crate) fn need_int(&self) -> Outcome<i64> {
        self.as_int().ok_or_else(|| self.mismatch("an integer"))
    }

    pub(crate) fn need_number(&self) -> Outcome<f64> {
        self.as_number().ok_or_else(|| self.mismatch("a number"))
    }

    pub(crate) fn need_dict(&self) -> Outcome<Rc<Dict>> {
        if let Self::Dict(dict) = self { Ok(dict.clone()) } else { Err(self.mismatch("a dict")) }
    }

    pub(crate) fn need_list(&self) -> Outcome<Rc<List>> {
        self.as_sequence().cloned().ok_or_else(|| self.mismatch("a list"))
    }

    /// The content of bytes, or any other value's text as UTF-8.
    pub(crate) fn to_bytes(&self) -> Outcome<Vec<u8>> {
        Ok(match self {
            Self::Bytes(bytes) => bytes.chars().map(|byte| byte as u8).collect(),
            other => other.to_text()?.as_bytes().to_vec(),
        })
    }

    pub(crate) fn is_true(&self) -> Outcome<bool> {
        Ok(match self.defined()? {
            Self::Undefined(_) | Self::None => false,
            Self::Bool(flag) => *flag,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Str(text) | Self::Bytes(text) => !text.is_empty(),
            Self::List(list) | Self::Tuple(list) => list.len() > 0,
            Self::Dict(dict) => dict.len() > 0,
            other if let Some(object) = other.as_python() => object.operate("bool", &[self])?.is_true()?,
            Self::Object(_) => true,
        })
    }

    pub(crate) fn is_iterable(&self) -> bool {
        matches!(self, Self::Str(_) | Self::Bytes(_) | Self::List(_) | Self::Tuple(_) | Self::Dict(_))
            || self.as_python().is_some_and(|object| object.is_iterable)
    }

    pub(crate) fn len(&self) -> Outcome<usize> {
        Ok(match self.defined()? {
            Self::Undefined(_) => 0,
            Self::Str(text) | Self::Bytes(text) => budget::scan(text.len()).map(|()| text.chars().count())?,
            Self::List(list) | Self::Tuple(list) => list.len(),
            Self::Dict(dict) => dict.len(),
            other if let Some(object) = other.as_python() => object.operate("len", &[self])?.need_int()? as usize,
            other => bail!("{} has no length", other.kind()),
        })
    }

    /// What a `for` goes through: items, keys or characters.
    pub(crate) fn items(&self) -> Outcome<Vec<Val>> {
        if let Some(object) = self.as_python() {
            return object.operate("list", &[self])?.items();
        }
        let count = if self.defined()?.is_iterable() { self.len()? } else { 0 };
        budget::spend(count / 4)?;
        budget::reserve(count * if self.as_str().is_some() { 64 } else { size_of::<Val>() })?;
        Ok(match self {
            Self::Undefined(_) => Vec::new(),
            Self::Str(text) => text.chars().map(Self::from).collect(),
            Self::Bytes(bytes) => bytes.chars().map(|byte| Self::Int(u32::from(byte).into())).collect(),
            Self::List(list) | Self::Tuple(list) => list.to_vec(),
            Self::Dict(dict) => dict.keys(),
            other => bail!("cannot loop over {}", other.kind()),
        })
    }

    /// `self[key]`, with no falling back on attributes.
    pub(crate) fn item(&self, key: &Val) -> Outcome<Option<Val>> {
        let position = |length: usize| {
            let index = key.as_int()?;
            usize::try_from(if index < 0 { index + length as i64 } else { index }).ok()
        };
        key.defined()?;
        Ok(match self {
            Self::Dict(dict) => Key::new(key).ok().and_then(|key| dict.get(&key)),
            Self::List(list) | Self::Tuple(list) => position(list.len()).and_then(|index| list.get(index)),
            Self::Str(text) => position(self.len()?).and_then(|index| text.chars().nth(index)).map(Self::from),
            Self::Bytes(_) => Self::from(self.items()?).item(key)?,
            Self::Undefined(undefined) => return Err(undefined.fault()),
            _ if let Some(object) = self.as_python() => object.operate("item", &[self, key])?.items()?.pop(),
            _ => None,
        })
    }

    /// `self[start:stop:step]`
    pub(crate) fn slice(&self, [start, stop, step]: [Option<i64>; 3]) -> Outcome {
        if let Some(object) = self.as_python() {
            return object.operate("slice", &[self, &start.into(), &stop.into(), &step.into()]);
        }
        let length = self.len()? as i64;
        let step = step.unwrap_or(1);
        if step == 0 {
            bail!("the step of a slice cannot be zero");
        }
        let (low, high) = if step > 0 { (0, length) } else { (-1, length - 1) };
        let clamp = |bound: i64| if bound < 0 { bound + length } else { bound }.clamp(low, high);
        let (first, end) = if step > 0 { (low, high) } else { (high, low) };
        let (first, end) = (start.map_or(first, clamp), stop.map_or(end, clamp));
        let positions = std::iter::successors(Some(first), |at| at.checked_add(step))
            .take_while(|&at| if step > 0 { at < end } else { at > end })
            .map(|at| at as usize);
        let characters = |text: &str| -> Text {
            let all: Vec<char> = text.chars().collect();
            positions.clone().map(|at| all[at]).collect::<String>().as_str().into()
        };
        let items = |list: &List| {
            let items: Vec<Val> = positions.clone().filter_map(|at| list.get(at)).collect();
            budget::spend(items.len() / 8).map(|()| items)
        };
        Ok(match self {
            Self::Str(text) => budget::spend(text.len() / 64).map(|()| Self::Str(characters(text)))?,
            Self::Bytes(bytes) => Self::Bytes(characters(bytes)),
            Self::List(list) => items(list)?.into(),
            Self::Tuple(list) => Self::tuple(items(list)?),
            other => bail!("cannot slice {}", other.kind()),
        })
    }
}

macro_rules! val_from {
    ($($source:ty => |$value:ident| $body:expr;)*) => {$(
        impl From<$source> for Val {
            fn from($value: $source) -> Self {
                $body
            }
        }
    )*};
}

val_from! {
    () => |_nothing| Self::None;
    bool => |flag| Self::Bool(flag);
    i64 => |number| Self::Int(number);
    usize => |number| Self::Int(number as i64);
    f64 => |number| Self::Float(number);
    char => |character| Self::from(&*character.encode_utf8(&mut [0; 4]));
    &str => |text| Self::Str(text.into());
    String => |text| Self::from(text.as_str());
    Vec<Val> => |items| Self::List(List::new(items));
    Rc<Dict> => |dict| Self::Dict(dict);
    Object => |object| Self::Object(Rc::new(object));
}

impl<T: Into<Val>> From<Option<T>> for Val {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}

impl<T: Into<Val>> FromIterator<T> for Val {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::from(items.into_iter().map(Into::into).collect::<Vec<Val>>())
    }
}
