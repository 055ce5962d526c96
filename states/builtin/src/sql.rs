//! What the states for PostgreSQL and for MySQL share: argument types, and the lookup of connection options.

use std::fmt;
use std::ops::Deref;

use brine_api::arguments::Argument;
use brine_api::{Context, Error, Result, fail};
use brine_proto::Value;

/// How long a client may take to connect.
pub(crate) const CONNECT_SECONDS: u32 = 30;

/// Text that is not empty, and that can stand between quotes in SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Text(String);

impl Argument for Text {
    fn kind() -> String {
        "text".into()
    }

    /// The errors do not quote the value, which may be a password.
    fn parse(value: &Value) -> Result<Self, String> {
        match String::parse(value)? {
            text if text.is_empty() => Err("must not be empty".into()),
            text if text.contains('\0') => Err("must not hold a NUL character".into()),
            text => Ok(Self(text)),
        }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A setting, a grain or a pillar value, as `config.option` finds it.
pub(crate) fn option<T: Argument>(context: &Context, name: &str) -> Result<Option<T>> {
    let value = crate::data::setting(context, name)?;
    if value.is_null() {
        return Ok(None);
    }
    Option::parse(&value).map_err(|complaint| Error::new(format!("the option `{name}` {complaint}")))
}

/// The argument if it was given, or else the option `name`.
pub(crate) fn or_option<T: Argument + Clone>(given: Option<&T>, context: &Context, name: &str) -> Result<Option<T>> {
    given.map_or_else(|| option(context, name), |given| Ok(Some(given.clone())))
}

/// For a state that destroys data. Ignoring a misspelt connection argument would send it to the wrong server.
pub(crate) fn refuse_unknown(unknown: &[String]) -> Result<()> {
    match unknown.first() {
        Some(argument) => {
            fail!("there is no argument `{argument}`, and without it this may be the wrong server's database")
        }
        None => Ok(()),
    }
}

/// The items with commas between them.
pub(crate) fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
