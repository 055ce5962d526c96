//! The types of argument that many functions share.

use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_host::accounts;
use brine_proto::{Map, Value};

use super::fields::Argument;
use crate::outcome::Resource;

fn expected(what: &str, value: &Value) -> String {
    format!("must be {what}, not {}", value.kind())
}

impl Argument for Value {
    const MAY_BE_EMPTY: bool = true;

    fn kind() -> String {
        "any".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        Ok(value.clone())
    }

    fn nothing() -> Option<Self> {
        Some(Self::Null)
    }
}

impl Argument for bool {
    fn kind() -> String {
        "boolean".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        match value.to_string().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" | "" | "none" => Ok(false),
            _ => Err(expected("True or False", value)),
        }
    }

    fn nothing() -> Option<Self> {
        Some(false)
    }
}

impl Argument for String {
    const MAY_BE_EMPTY: bool = true;

    fn kind() -> String {
        "text".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        match value {
            Value::Null | Value::Bytes(_) | Value::List(_) | Value::Map(_) => Err(expected("text", value)),
            scalar => Ok(scalar.to_string()),
        }
    }
}

impl Argument for i64 {
    fn kind() -> String {
        "integer".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        value.as_int().or_else(|| value.as_str()?.trim().parse().ok()).ok_or_else(|| expected("an integer", value))
    }
}

impl Argument for u32 {
    fn kind() -> String {
        "integer".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        Self::try_from(i64::parse(value)?).map_err(|_| format!("must be from 0 to {}, not {value}", Self::MAX))
    }
}

impl Argument for Duration {
    fn kind() -> String {
        "seconds".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let seconds = value.as_number().or_else(|| value.as_str()?.trim().parse().ok());
        // The bound keeps later sums with the clock from overflowing.
        let seconds = seconds.filter(|seconds| (0.0..1e9).contains(seconds));
        seconds.map(Self::from_secs_f64).ok_or_else(|| format!("must be a number of seconds, not `{value}`"))
    }
}

/// SLS files spell a mapping either way: as one, or as a list of small ones.
impl Argument for Map {
    fn kind() -> String {
        "mapping".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let mut map = Self::new();
        for part in value.one_or_many().iter().filter(|part| part.as_str() != Some("")) {
            map.extend(part.as_map().ok_or_else(|| expected("a mapping", part))?.clone());
        }
        Ok(map)
    }

    fn nothing() -> Option<Self> {
        Some(Self::new())
    }
}

/// Templates write empty text or `False` where they have no value to give.
fn is_left_out<T: Argument>(value: &Value) -> bool {
    !T::MAY_BE_EMPTY && (value.as_str() == Some("") || (*value == Value::Bool(false) && T::nothing().is_none()))
}

impl<T: Argument> Argument for Option<T> {
    fn kind() -> String {
        T::kind()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        if is_left_out::<T>(value) { Ok(None) } else { T::parse(value).map(Some) }
    }

    fn nothing() -> Option<Self> {
        Some(None)
    }
}

/// A single value stands for a list of one.
impl<T: Argument> Argument for Vec<T> {
    fn kind() -> String {
        format!("{}, or a list", T::kind())
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let items = value.one_or_many().iter().filter(|item| !is_left_out::<T>(item));
        items.map(T::parse).collect()
    }

    fn nothing() -> Option<Self> {
        Some(Self::new())
    }
}

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $may_be_empty:literal, $accepts:expr, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(String);

        impl Argument for $name {
            const MAY_BE_EMPTY: bool = $may_be_empty;

            fn kind() -> String {
                $kind.into()
            }

            fn parse(value: &Value) -> Result<Self, String> {
                let text = String::parse(value)?;
                let accepts: fn(&str) -> bool = $accepts;
                if accepts(&text) { Ok(Self(text)) } else { Err(format!(concat!($rule, ": {:?}"), text)) }
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

text_type! {
    /// A name that a program cannot mistake for an option, and that a configuration file cannot read as two fields.
    Word, "name", false,
    |text| !text.is_empty() && !text.starts_with('-') && !text.contains(|c: char| c.is_whitespace() || c.is_control()),
    "must be one word that does not start with `-`"
}

text_type! {
    /// Text that cannot add a line to the file that it is written into.
    Line, "one line", true,
    |text| !text.contains(['\n', '\r', '\0']),
    "must be a single line"
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AbsolutePath(PathBuf);

impl AbsolutePath {
    pub fn resources(&self) -> Vec<Resource> {
        vec![Resource::Path(self.0.clone())]
    }
}

impl Argument for AbsolutePath {
    fn kind() -> String {
        "absolute path".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let text = String::parse(value)?;
        let path = accounts::expand_home(&text);
        if !path.is_absolute() || text.contains('\0') {
            return Err(format!("must be an absolute path, not {text:?}"));
        }
        Ok(Self(path.components().collect()))
    }
}

impl Deref for AbsolutePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl fmt::Display for AbsolutePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
