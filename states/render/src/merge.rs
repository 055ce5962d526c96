//! Salt's rules for laying one mapping over another, shared by pillar and the merging functions.

use std::collections::HashSet;
use std::str::FromStr;

use brine_proto::{Map, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// Mappings merge at every depth.
    #[default]
    Recurse,
    /// A top-level key replaces the whole of its namesake.
    Overwrite,
    /// A key in both becomes a list of the two values. Keys only above are dropped.
    List,
}

impl FromStr for Strategy {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "smart" | "recurse" | "none" => Ok(Self::Recurse),
            "overwrite" => Ok(Self::Overwrite),
            "list" => Ok(Self::List),
            _ => Err(format!("the merge strategy `{name}` is not supported; use `recurse`, `overwrite` or `list`")),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Merge {
    pub strategy: Strategy,
    /// Append a list's new items, instead of replacing the list.
    pub lists: bool,
}

impl Merge {
    pub fn recursive(lists: bool) -> Self {
        Self { strategy: Strategy::Recurse, lists }
    }

    pub fn apply(self, below: &mut Map, above: Map) {
        for (key, value) in above {
            match (self.strategy, below.entries_mut().get_mut(&key), value) {
                (Strategy::List, Some(old), new) => *old = Value::List(vec![std::mem::take(old), new]),
                (Strategy::List, None, _) => {}
                (Strategy::Recurse, Some(Value::Map(old)), Value::Map(new)) => self.apply(old, new),
                (Strategy::Recurse, Some(Value::List(old)), Value::List(new)) if self.lists => append_new(old, new),
                (_, _, value) => drop(below.insert(key, value)),
            }
        }
    }
}

/// Appends the items that `list` did not hold beforehand.
pub fn append_new(list: &mut Vec<Value>, mut items: Vec<Value>) {
    let known: HashSet<&Value> = list.iter().collect();
    items.retain(|item| !known.contains(item));
    list.extend(items);
}
