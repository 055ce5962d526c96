use indexmap::{Equivalent, IndexMap};

use super::Value;

/// An ordered mapping. Most keys are text, so the short methods take `&str`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Map(Box<IndexMap<Value, Value>>);

/// Builds a [`Map`]: `map! {"old" => 1, "new" => "two"}`.
#[macro_export]
macro_rules! map {
    ($($key:expr => $value:expr),* $(,)?) => {
        <$crate::Map as ::core::iter::FromIterator<($crate::Value, $crate::Value)>>::from_iter([
            $(($crate::Value::from($key), $crate::Value::from($value))),*
        ])
    };
}

#[derive(Hash)]
struct TextKey<'a>(&'a str);

impl Equivalent<Value> for TextKey<'_> {
    fn equivalent(&self, key: &Value) -> bool {
        key.as_str() == Some(self.0)
    }
}

impl Map {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(&TextKey(key))
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.0.get_mut(&TextKey(key))
    }

    /// Like [`Map::get`], but `80` also finds a number key and `True` a boolean one.
    pub fn get_spelled(&self, key: &str) -> Option<&Value> {
        self.get(key).or_else(|| {
            self.0.get(&match key {
                "True" | "true" => Value::Bool(true),
                "False" | "false" => Value::Bool(false),
                _ => key.parse().map(Value::Int).or_else(|_| key.parse().map(Value::Float)).ok()?,
            })
        })
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// A key that is already there keeps its place.
    pub fn insert(&mut self, key: impl Into<Value>, value: impl Into<Value>) -> Option<Value> {
        self.0.insert(key.into(), value.into())
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.shift_remove(&TextKey(key))
    }

    pub fn iter(&self) -> indexmap::map::Iter<'_, Value, Value> {
        self.0.iter()
    }

    pub fn keys(&self) -> indexmap::map::Keys<'_, Value, Value> {
        self.0.keys()
    }

    pub fn values(&self) -> indexmap::map::Values<'_, Value, Value> {
        self.0.values()
    }

    /// The underlying map, for keys that are not text.
    pub fn entries(&self) -> &IndexMap<Value, Value> {
        &self.0
    }

    pub fn entries_mut(&mut self) -> &mut IndexMap<Value, Value> {
        &mut self.0
    }

    /// Lays `other` over this: mappings merge at every depth, and anything else is replaced.
    pub fn merge(&mut self, other: Map) {
        for (key, value) in other {
            match (self.0.get_mut(&key), value) {
                (Some(Value::Map(below)), Value::Map(above)) => below.merge(above),
                (_, value) => drop(self.0.insert(key, value)),
            }
        }
    }
}

impl<K: Into<Value>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut map = Self::new();
        map.extend(pairs);
        map
    }
}

impl<K: Into<Value>, V: Into<Value>> Extend<(K, V)> for Map {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, pairs: I) {
        self.0.extend(pairs.into_iter().map(|(key, value)| (key.into(), value.into())));
    }
}

impl IntoIterator for Map {
    type Item = (Value, Value);
    type IntoIter = indexmap::map::IntoIter<Value, Value>;

    fn into_iter(self) -> Self::IntoIter {
        (*self.0).into_iter()
    }
}

impl<'a> IntoIterator for &'a Map {
    type Item = (&'a Value, &'a Value);
    type IntoIter = indexmap::map::Iter<'a, Value, Value>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
