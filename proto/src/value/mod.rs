//! The data of grains, pillar, arguments and returns.

mod encoding;
mod map;

use std::fmt;
use std::hash::{Hash, Hasher};

pub use map::Map;

/// A YAML-like datum. Mappings keep their order, and their keys may be any value.
#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(String),
    /// Content that is not UTF-8.
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Map(Map),
}

impl Value {
    /// How deep a value may nest and still fit in a frame.
    pub const MAX_DEPTH: usize = 220;

    pub fn is_too_deep(&self) -> bool {
        fn deeper_than(value: &Value, depth: usize) -> bool {
            let check = |child| depth == 0 || deeper_than(child, depth - 1);
            match value {
                Value::List(items) => items.iter().any(check),
                Value::Map(map) => map.keys().chain(map.values()).any(check),
                _ => false,
            }
        }
        deeper_than(self, Self::MAX_DEPTH)
    }

    /// Text where `bytes` is UTF-8, else the bytes untouched.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Str)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    /// An integer or a float.
    pub fn as_number(&self) -> Option<f64> {
        match self {
            Self::Int(value) => Some(*value as f64),
            Self::Float(value) => Some(*value),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Str(value) = self { Some(value) } else { None }
    }

    /// The content of text or of bytes.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Str(value) => Some(value.as_bytes()),
            Self::Bytes(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(value) = self { Some(value) } else { None }
    }

    pub fn as_map(&self) -> Option<&Map> {
        if let Self::Map(value) = self { Some(value) } else { None }
    }

    /// A list's items, nothing for null, and any other value as the only item.
    pub fn one_or_many(&self) -> &[Value] {
        match self {
            Self::List(items) => items,
            Self::Null => &[],
            other => std::slice::from_ref(other),
        }
    }

    /// The value under `key`, if this is a mapping.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_map()?.get(key)
    }

    /// Python's idea of truth: null, zero and empty things are false.
    pub fn is_truthy(&self) -> bool {
        match self {
            Self::Null => false,
            Self::Bool(value) => *value,
            Self::Int(value) => *value != 0,
            Self::Float(value) => *value != 0.0,
            Self::Str(value) => !value.is_empty(),
            Self::Bytes(value) => !value.is_empty(),
            Self::List(value) => !value.is_empty(),
            Self::Map(value) => !value.is_empty(),
        }
    }

    /// The kind of value, worded for an error message: "a list".
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "nothing",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a number",
            Self::Str(_) => "text",
            Self::Bytes(_) => "binary data",
            Self::List(_) => "a list",
            Self::Map(_) => "a mapping",
        }
    }

    /// Follows a path such as `app:hosts:0`, as `pillar.get` does.
    pub fn traverse(&self, path: &str, delimiter: &str) -> Option<&Value> {
        path.split(delimiter).try_fold(self, Self::child)
    }

    /// One step of [`Value::traverse`]. In a list, the step is a key of one of its mappings, or else an index.
    pub fn child(&self, step: &str) -> Option<&Value> {
        match self {
            Self::Map(map) => map.get_spelled(step),
            Self::List(items) => items.iter().find_map(|item| item.as_map()?.get_spelled(step)).or_else(|| {
                let index: i64 = step.parse().ok()?;
                items.get(usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok()?)
            }),
            _ => None,
        }
    }

    fn write_repr(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Str(text) = self else { return write!(f, "{self}") };
        let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
        write!(f, "{quote}")?;
        for character in text.chars() {
            match character {
                '\n' => f.write_str("\\n")?,
                '\r' => f.write_str("\\r")?,
                '\t' => f.write_str("\\t")?,
                c if c == quote || c == '\\' => write!(f, "\\{c}")?,
                c if c.is_control() => write!(f, "\\x{:02x}", c as u32)?,
                c => write!(f, "{c}")?,
            }
        }
        write!(f, "{quote}")
    }
}

/// Python's `str()`, which trees rely on wherever a value becomes text.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = |index: usize| if index == 0 { "" } else { ", " };
        match self {
            Self::Null => f.write_str("None"),
            Self::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write_float(*value, f),
            Self::Str(value) => f.write_str(value),
            Self::Bytes(value) => write!(f, "b'{}'", value.escape_ascii()),
            Self::List(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    f.write_str(separator(index))?;
                    item.write_repr(f)?;
                }
                f.write_str("]")
            }
            Self::Map(map) => {
                f.write_str("{")?;
                for (index, (key, value)) in map.iter().enumerate() {
                    f.write_str(separator(index))?;
                    key.write_repr(f)?;
                    f.write_str(": ")?;
                    value.write_repr(f)?;
                }
                f.write_str("}")
            }
        }
    }
}

fn write_float(value: f64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    // Rust and Python switch to an exponent at the same sizes, but Python signs and pads it.
    let text = format!("{value:?}").to_lowercase();
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => write!(f, "{digits}e{exponent:+03}"),
        _ => f.write_str(&text),
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Str(a), Self::Str(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Bool(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            // Exactly as `str` hashes, so that a mapping can be searched by `&str`.
            Self::Str(value) => value.as_str().hash(state),
            Self::Bytes(value) => value.hash(state),
            Self::List(value) => value.hash(state),
            // Equal mappings may differ in order.
            Self::Map(value) => value.len().hash(state),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => |$value:ident| $body:expr;)*) => {$(
        impl From<$source> for Value {
            fn from($value: $source) -> Self {
                $body
            }
        }
    )*};
}

value_from! {
    bool => |value| Self::Bool(value);
    i32 => |value| Self::Int(value.into());
    u32 => |value| Self::Int(value.into());
    i64 => |value| Self::Int(value);
    u64 => |value| i64::try_from(value).map_or(Self::Float(value as f64), Self::Int);
    usize => |value| Self::from(value as u64);
    f64 => |value| Self::Float(value);
    &str => |value| Self::Str(value.to_owned());
    &String => |value| Self::Str(value.clone());
    String => |value| Self::Str(value);
    Map => |value| Self::Map(value);
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::map;

    #[test]
    fn prints_as_python_does() {
        let floats = vec![2.0, 1e20, 1.5e-7, 0.0001, f64::NAN];
        let value = Value::from(map! {"a" => vec!["it's", "x\ty"], 3 => Value::Null, true => floats});
        assert_eq!(value.to_string(), r#"{'a': ["it's", 'x\ty'], 3: None, True: [2.0, 1e+20, 1.5e-07, 0.0001, nan]}"#);
    }

    #[test]
    fn traverses_lists_and_number_keys() {
        let users = vec![map! {"ann" => 1}, map! {"bob" => 2}];
        let value = Value::from(map! {"ports" => map! {80 => "http"}, "users" => users, "hosts" => vec!["a", "b"]});
        assert_eq!(value.traverse("ports:80", ":"), Some(&"http".into()));
        assert_eq!(value.traverse("users:bob", ":"), Some(&2.into()));
        assert_eq!(value.traverse("hosts:-1", ":"), Some(&"b".into()));
        assert_eq!(value.traverse("hosts:2", ":"), None);
    }
}
