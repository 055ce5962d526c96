use serde::{Deserialize, Serialize};

use crate::{Map, Value};

/// The arguments of a function call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub positional: Vec<Value>,
    pub named: Map,
}

impl Arguments {
    pub fn positional<T: Into<Value>>(values: impl IntoIterator<Item = T>) -> Self {
        Self { positional: values.into_iter().map(Into::into).collect(), named: Map::new() }
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.named.insert(name, value);
        self
    }
}
