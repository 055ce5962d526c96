//! An entry of `publisher_acl`, in Salt's two forms.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::OneOrMany;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Permit {
    /// A compound expression.
    pub target: String,
    pub functions: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a function, or `TARGET: [FUNCTION, ...]`")]
enum Written {
    Everywhere(String),
    On(BTreeMap<String, OneOrMany<String>>),
}

impl TryFrom<Written> for Permit {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Everywhere(function) => Ok(Self { target: "*".to_owned(), functions: vec![function] }),
            Written::On(mut targets) => match targets.pop_first() {
                Some((target, OneOrMany(functions))) if targets.is_empty() => Ok(Self { target, functions }),
                _ => Err("each entry names one target; begin the next with `- `"),
            },
        }
    }
}
