//! Between a template's values and the plain data of the rest of Brine.

use std::sync::Arc;

use brine_proto::{Map, Value};

use super::{Dict, Key, List, Object, Val};
use crate::jinja::budget;
use crate::jinja::fault::{Outcome, bail};
use crate::limits::footprint;
use crate::yaml::sorted_entries;

/// A mapping somewhere in shared data. Grains and pillar are converted only as far as a template looks into them.
#[derive(Clone)]
pub(super) struct SharedMap {
    root: Arc<Value>,
    path: Vec<usize>,
}

impl SharedMap {
    pub(super) fn map(&self) -> &Map {
        let found = self.path.iter().fold(&*self.root, |value, &index| match value {
            Value::Map(map) => &map.entries()[index],
            other => &other.one_or_many()[index],
        });
        found.as_map().expect("the path was made by walking to a mapping")
    }

    pub(super) fn child(&self, index: usize, is_ordered: bool) -> Val {
        // What a view holds is never tainted, whatever chose it.
        super::taint::operation(false, || {
            view(&self.root, &self.map().entries()[index], &self.path, Some(index), is_ordered)
        })
    }

    pub(super) fn field(&self, name: &str, is_ordered: bool) -> Option<Val> {
        Some(self.child(self.map().entries().get_index_of(&Value::from(name))?, is_ordered))
    }
}

fn view(root: &Arc<Value>, value: &Value, parent: &[usize], index: Option<usize>, is_ordered: bool) -> Val {
    let path = || parent.iter().copied().chain(index).collect::<Vec<_>>();
    match value {
        Value::Map(_) => Dict::view(SharedMap { root: root.clone(), path: path() }, is_ordered).into(),
        Value::List(items) => {
            let path = path();
            items.iter().enumerate().map(|(index, item)| view(root, item, &path, Some(index), is_ordered)).collect()
        }
        scalar => Val::from_data(scalar, is_ordered),
    }
}

impl Val {
    /// A private copy of `data` that costs only as much as is looked at.
    pub(crate) fn view(data: &Arc<Value>, is_ordered: bool) -> Self {
        // A view makes its texts later, when it is no longer known that they are tainted.
        if super::taint::was_read() {
            Self::from_data(data, is_ordered)
        } else {
            view(data, data, &[], None, is_ordered)
        }
    }

    pub(crate) fn from_data(data: &Value, is_ordered: bool) -> Self {
        match data {
            Value::Null => Self::None,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Int(number) => Self::Int(*number),
            Value::Float(number) => Self::Float(*number),
            Value::Str(text) => text.as_str().into(),
            Value::Bytes(bytes) => Self::bytes(bytes),
            Value::List(items) => items.iter().map(|item| Self::from_data(item, is_ordered)).collect(),
            Value::Map(map) => {
                let pairs = map.iter().map(|(key, value)| (Key::from_data(key), Self::from_data(value, is_ordered)));
                Dict::new(pairs, is_ordered).into()
            }
        }
    }

    pub(crate) fn to_data(&self) -> Outcome<Value> {
        Exporter::default().export(self, 0)
    }

    /// With the keys in the order in which Salt's YAML dumper writes them.
    pub(crate) fn to_sorted_data(&self) -> Outcome<Value> {
        Exporter { sorts_plain_dicts: true, ..Exporter::default() }.export(self, 0)
    }

    /// With the marks that [`Val::from_python`] reads.
    pub(crate) fn to_python(&self) -> Outcome<Value> {
        Exporter { marks: true, ..Exporter::default() }.export(self, 0)
    }

    pub(crate) fn deep_copy(&self, depth: usize) -> Outcome {
        let depth = budget::descend(depth)?;
        let copy_all = |list: &List| list.iter().map(|item| item.deep_copy(depth)).collect::<Outcome<Vec<_>>>();
        Ok(match self {
            Self::List(list) => copy_all(list)?.into(),
            Self::Tuple(list) => Self::tuple(copy_all(list)?),
            Self::Dict(dict) if let Some(shared) = dict.untouched() => Dict::view(shared, dict.is_ordered).into(),
            Self::Dict(dict) => {
                let pairs = dict.pairs()?.into_iter().map(|(key, value)| Ok((key, value.deep_copy(depth)?)));
                Dict::new(pairs.collect::<Outcome<Vec<_>>>()?, dict.is_ordered).into()
            }
            other => other.clone(),
        })
    }
}

/// Shared parts are written out once for each place that holds them, so the size is watched on the way.
#[derive(Default)]
struct Exporter {
    marks: bool,
    sorts_plain_dicts: bool,
    bytes: usize,
}

impl Exporter {
    fn grow(&mut self, bytes: usize) -> Outcome<()> {
        self.bytes += bytes;
        budget::scan(bytes)?;
        budget::reserve(self.bytes)
    }

    fn export(&mut self, value: &Val, depth: usize) -> Outcome<Value> {
        let inner = budget::descend(depth)?;
        self.grow(2 * size_of::<Value>() + value.as_str().map_or(0, str::len))?;
        Ok(match value.defined()? {
            Val::Undefined(_) | Val::None => Value::Null,
            Val::Bool(flag) => Value::Bool(*flag),
            Val::Int(number) => Value::Int(*number),
            Val::Float(number) => Value::Float(*number),
            Val::Str(text) => Value::from(&**text),
            Val::Bytes(bytes) => self.grow(bytes.len()).and_then(|()| value.to_bytes()).map(Value::Bytes)?,
            Val::List(list) | Val::Tuple(list) => {
                let mark = match value {
                    _ if !self.marks => None,
                    Val::Tuple(_) => Some("$tuple"),
                    _ => list
                        .get(0)
                        .filter(|first| first.as_str().is_some_and(|text| text.starts_with('$')))
                        .and(Some("$list")),
                };
                let items = list.iter().map(|item| self.export(&item, inner));
                mark.map(|mark| Ok(mark.into())).into_iter().chain(items).collect::<Outcome<Value>>()?
            }
            Val::Dict(dict)
                if let Some(shared) =
                    dict.untouched().filter(|_| depth < 8 && !self.sorts_plain_dicts && !self.marks) =>
            {
                let copy = Value::Map(shared.map().clone());
                self.grow(footprint(&copy))?;
                copy
            }
            Val::Dict(dict) => {
                let mut map = Map::new();
                for (key, value) in dict.pairs()? {
                    let key = if self.marks { key.value().to_data() } else { self.export(key.value(), inner) }?;
                    map.insert(key, self.export(&value, inner)?);
                }
                if self.sorts_plain_dicts && !dict.is_ordered {
                    let keys: Vec<Value> = sorted_entries(&map, true).into_iter().map(|(key, _)| key.clone()).collect();
                    map = keys.into_iter().filter_map(|key| map.entries_mut().swap_remove_entry(&key)).collect();
                }
                map.into()
            }
            Val::Object(object) => match &**object {
                Object::Module { output, .. } => self.export(output, inner)?,
                Object::Python(object) if self.marks => object.reference.clone(),
                Object::Python(object) => object.ask("data", &[value])?.swap_remove(0),
                other => bail!("{} is not data", other.kind()),
            },
        })
    }
}
