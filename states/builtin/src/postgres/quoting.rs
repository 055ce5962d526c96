//! Names and values in SQL. Between quotes, `psql` looks for neither backslash commands nor variables.

use std::fmt;
use std::ops::Deref;

use brine_api::arguments::Argument;
use brine_proto::Value;

use crate::sql::Text;

/// The server cuts a longer name short, and would then act on some other object.
const MAX_NAME_BYTES: usize = 63;

/// The name of a role, a database or another object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name(Text);

impl Argument for Name {
    fn kind() -> String {
        "name".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        match Text::parse(value)? {
            text if text.len() > MAX_NAME_BYTES => {
                Err(format!("must be at most {MAX_NAME_BYTES} bytes long: {:?}", &*text))
            }
            text => Ok(Self(text)),
        }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(super) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// It means the same whatever `standard_conforming_strings` is.
pub(super) fn literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

pub(super) fn literal_or_null(text: Option<&str>) -> String {
    text.map_or_else(|| "NULL".into(), literal)
}

/// ` KEYWORD value`, or nothing.
pub(super) fn clause(keyword: &str, value: Option<&str>, quote: fn(&str) -> String) -> String {
    value.map(|value| format!(" {keyword} {}", quote(value))).unwrap_or_default()
}
