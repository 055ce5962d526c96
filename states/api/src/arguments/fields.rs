//! One declaration of a function's arguments, from which both the parser and the reference come.

use brine_host::{Error, Result};
use brine_proto::{Map, Value};

/// A type that one argument's value is parsed into.
pub trait Argument: Sized {
    /// Whether empty text is a value. For most types it is only what a template leaves when it has no value to give.
    const MAY_BE_EMPTY: bool = false;

    /// The type as the reference names it.
    fn kind() -> String;

    /// The error completes the sentence "`mode` of `file.managed` ...".
    fn parse(value: &Value) -> Result<Self, String>;

    /// What null or a left-out argument means; `None` if that is not allowed.
    fn nothing() -> Option<Self> {
        None
    }
}

/// A member of an arguments struct: one argument, or a nested struct whose arguments are taken over.
pub trait Field: Sized {
    fn take(reader: &mut Reader, name: &'static str, default: Option<Value>) -> Result<Self>;
    fn describe(name: &'static str, doc: &'static str, default: Option<Value>, into: &mut Vec<Parameter>);
}

/// A struct declared with [`arguments!`](crate::arguments!).
pub trait Fields: Field {
    const DOC: &'static str;

    fn parameters() -> Vec<Parameter> {
        let mut parameters = Vec::new();
        Self::describe("", "", None, &mut parameters);
        parameters
    }

    /// Parses what it knows of `given`, and leaves the rest.
    fn from_named(function: &str, given: &Map) -> Result<Self> {
        Self::take(&mut Reader::new(function, given), "", None)
    }
}

pub struct Parameter {
    pub name: &'static str,
    pub kind: String,
    pub doc: &'static str,
    pub default: Option<Value>,
    pub required: bool,
}

pub struct Reader<'a> {
    function: &'a str,
    given: &'a Map,
    taken: Vec<&'static str>,
    took_all: bool,
}

impl<'a> Reader<'a> {
    pub fn new(function: &'a str, given: &'a Map) -> Self {
        Self { function, given, taken: Vec::new(), took_all: false }
    }

    pub fn left_over(&self) -> impl Iterator<Item = (&'a Value, &'a Value)> {
        self.given
            .iter()
            .filter(|(key, _)| !self.took_all && !key.as_str().is_some_and(|key| self.taken.contains(&key)))
    }

    /// Takes every argument that no earlier field took.
    fn take_rest(&mut self) -> Map {
        let rest = self.left_over().map(|(key, value)| (key.clone(), value.clone())).collect();
        self.took_all = true;
        rest
    }
}

impl<T: Argument> Field for T {
    fn take(reader: &mut Reader, name: &'static str, default: Option<Value>) -> Result<Self> {
        let name = name.trim_start_matches("r#");
        let given = reader.given.get(name);
        if given.is_some() {
            reader.taken.push(name);
        }
        let value = match (given, &default) {
            (Some(Value::Null), _) if let Some(nothing) = T::nothing() => return Ok(nothing),
            (None | Some(Value::Null), Some(default)) => default,
            (None | Some(Value::Null), None) => {
                let missing = || Error::new(format!("`{}` needs the argument `{name}`", reader.function));
                return T::nothing().ok_or_else(missing);
            }
            (Some(value), _) => value,
        };
        T::parse(value).map_err(|complaint| Error::new(format!("`{name}` of `{}` {complaint}", reader.function)))
    }

    fn describe(name: &'static str, doc: &'static str, default: Option<Value>, into: &mut Vec<Parameter>) {
        let required = default.is_none() && T::nothing().is_none();
        into.push(Parameter { name: name.trim_start_matches("r#"), kind: T::kind(), doc, default, required });
    }
}

/// Every argument that no earlier field took.
pub struct Others(pub Map);

impl Field for Others {
    fn take(reader: &mut Reader, _: &'static str, _: Option<Value>) -> Result<Self> {
        Ok(Self(reader.take_rest()))
    }

    fn describe(_: &'static str, doc: &'static str, _: Option<Value>, into: &mut Vec<Parameter>) {
        into.push(Parameter { name: "...", kind: "any".into(), doc, default: None, required: false });
    }
}

/// Declares a struct of arguments. Its doc comments are the reference, and `= literal` gives a default.
#[macro_export]
macro_rules! arguments {
    (
        $(#[doc = $summary:literal])*
        $(#[derive($derived:ident)])?
        $visibility:vis struct $name:ident {
            $($(#[doc = $doc:literal])* $field_visibility:vis $field:ident: $type:ty $(= $default:literal)?,)*
        }
    ) => {
        $(#[doc = $summary])*
        $(#[derive($derived)])?
        #[allow(clippy::struct_field_names, reason = "the names are Salt's")]
        $visibility struct $name {
            $($(#[doc = $doc])* $field_visibility $field: $type,)*
        }

        impl $crate::arguments::Fields for $name {
            const DOC: &'static str = concat!($($summary, "\n"),*);
        }

        impl $crate::arguments::Field for $name {
            fn take(
                reader: &mut $crate::arguments::Reader,
                _: &'static str,
                _: Option<brine_proto::Value>,
            ) -> $crate::Result<Self> {
                Ok(Self {$(
                    $field: $crate::arguments::Field::take(reader, stringify!($field), None$(.or(Some($default.into())))?)?,
                )*})
            }

            fn describe(
                _: &'static str,
                _: &'static str,
                _: Option<brine_proto::Value>,
                into: &mut Vec<$crate::arguments::Parameter>,
            ) {$(
                let default = None$(.or(Some($default.into())))?;
                <$type as $crate::arguments::Field>::describe(stringify!($field), concat!($($doc),*), default, into);
            )*}
        }
    };
}

/// Declares an argument that is one of a few words.
#[macro_export]
macro_rules! choice {
    ($visibility:vis enum $name:ident { $($variant:ident = $word:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($variant),*
        }

        impl $crate::arguments::Argument for $name {
            fn kind() -> String {
                format!("one of {}", [$(concat!("`", $word, "`")),*].join(", "))
            }

            fn parse(value: &brine_proto::Value) -> Result<Self, String> {
                match value.to_string().to_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("must be {}, not `{value}`", Self::kind())),
                }
            }
        }
    };
}
