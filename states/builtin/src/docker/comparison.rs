//! Finds the differences between what a state asks for and what the Engine reports.
//!
//! The Engine reports its own defaults as if they had been asked for, and its API does not tell all of them. So Brine
//! keeps a record of which settings a state gave. With it, a setting that was taken out differs from a default.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use brine_host::{Host, own_files};
use brine_proto::job::HIDDEN;
use brine_proto::{Digest, Map, Value, map};

use super::engine::{at, entries, text_at};

/// A path such as `HostConfig`, `Ulimits`, `nofile`.
pub(super) type Key = Vec<String>;

/// Settings in a normal form, in which one that is off or empty is left out.
#[derive(Default)]
pub(super) struct Items(pub BTreeMap<Key, Value>);

pub(super) fn key(path: &[&str]) -> Key {
    path.iter().map(|&part| part.to_owned()).collect()
}

fn without_empty_parts(value: &Value) -> Value {
    match value {
        Value::Map(map) => {
            let parts = map.iter().map(|(key, value)| (key.clone(), without_empty_parts(value)));
            parts.filter(|(_, value)| value.is_truthy()).collect::<Map>().into()
        }
        Value::List(items) => items.iter().map(without_empty_parts).collect(),
        other => other.clone(),
    }
}

impl Items {
    /// Adds a setting even if it is zero or empty.
    pub(super) fn put(&mut self, path: &[&str], value: impl Into<Value>) {
        self.0.insert(key(path), value.into());
    }

    pub(super) fn add(&mut self, path: &[&str], value: &Value) {
        let value = without_empty_parts(value);
        if value.is_truthy() {
            self.put(path, value);
        }
    }

    /// Adds a list whose order means nothing.
    pub(super) fn add_set(&mut self, path: &[&str], members: impl IntoIterator<Item = Value>) {
        let mut members: Vec<Value> = members.into_iter().map(|member| without_empty_parts(&member)).collect();
        members.sort_by_cached_key(|member| {
            entries(member).map(|(key, value)| (key, value.to_string())).collect::<BTreeMap<_, _>>()
        });
        members.sort_by(|one, other| one.as_str().cmp(&other.as_str()));
        members.dedup();
        self.add(path, &members.into());
    }

    /// Adds each entry of a mapping as a setting of its own.
    pub(super) fn add_each(&mut self, path: &[&str], mapping: &Value) {
        for (name, value) in entries(mapping) {
            self.put(&[path, &[name.as_str()]].concat(), value.clone());
        }
    }
}

/// What Brine remembers of one container or network. It holds names and digests, and no values.
pub(super) struct Record {
    path: PathBuf,
    id: String,
    /// The settings that the state gave when the object last matched it.
    asked: BTreeSet<String>,
    /// The differences that the Engine itself made when it created the object.
    accepted: BTreeSet<String>,
}

impl Record {
    fn path(host: &Host, kind: &str, name: &str) -> PathBuf {
        host.settings().data_dir.join("docker").join(format!("{kind}-{name}.json"))
    }

    /// It is empty if the object was made by something else.
    pub(super) fn load(host: &Host, kind: &str, name: &str, id: &str) -> Self {
        let path = Self::path(host, kind, name);
        let stored = host.read_system_file(&path).ok().flatten().and_then(|text| serde_json::from_str(&text).ok());
        let stored: Value = stored.filter(|stored| text_at(stored, "id") == id).unwrap_or_default();
        let set = |key| at(&stored, key).one_or_many().iter().map(Value::to_string).collect();
        Self { path, id: id.to_owned(), asked: set("asked"), accepted: set("accepted") }
    }

    pub(super) fn was_asked(&self, path: &[&str]) -> bool {
        self.asked.contains(&path.join(" "))
    }

    /// Hands the record to an object that was created again with the old one's settings.
    pub(super) fn pass_on(self, host: &Host, id: &str) {
        Self { id: id.to_owned(), ..self }.store(host);
    }

    pub(super) fn forget(host: &Host, kind: &str, name: &str) {
        own_files::discard(&Self::path(host, kind, name));
    }

    fn store(&self, host: &Host) {
        let list = |set: &BTreeSet<String>| set.iter().collect::<Value>();
        let stored = map! {"id" => &self.id, "asked" => list(&self.asked), "accepted" => list(&self.accepted)};
        let text = serde_json::to_vec(&stored).unwrap_or_default();
        if let Err(cause) = own_files::replace_durably(&self.path, &text) {
            host.warn(&format!("cannot write {}: {cause}", self.path.display()));
        }
    }
}

pub(super) struct Comparison {
    pub wanted: Items,
    pub found: Items,
    /// The settings in `found` that the Engine may have filled in by itself.
    pub defaults: BTreeSet<Key>,
    pub record: Record,
}

impl Comparison {
    fn digest(&self, key: &Key) -> String {
        Digest::of(format!("{:?}", (key, self.wanted.0.get(key), self.found.0.get(key))).as_bytes()).to_string()
    }

    fn asked(&self) -> BTreeSet<String> {
        self.wanted.0.keys().map(|key| key.join(" ")).collect()
    }

    pub(super) fn differences(&self) -> Vec<&Key> {
        let keys: BTreeSet<&Key> = self.wanted.0.keys().chain(self.found.0.keys()).collect();
        let differs = |key: &&Key| match self.wanted.0.get(*key) {
            wanted if wanted == self.found.0.get(*key) => false,
            None if self.defaults.contains(*key) && !self.record.asked.contains(&key.join(" ")) => false,
            _ => !self.record.accepted.contains(&self.digest(key)),
        };
        keys.into_iter().filter(differs).collect()
    }

    /// Accepts a difference in an object that Brine sees for the first time. Returns whether there was one.
    pub(super) fn accept_at_first(&mut self, key: &Key) -> bool {
        self.record.asked.is_empty()
            && self.differences().contains(&key)
            && self.record.accepted.insert(self.digest(key))
    }

    /// Notes which settings the state gives, if the object matches it.
    pub(super) fn remember_if_same(&mut self, host: &Host) {
        if self.differences().is_empty() && self.record.asked != self.asked() {
            self.record.asked = self.asked();
            self.record.store(host);
        }
    }

    /// For an object that was just made from `wanted`: making it again would give the same, so nothing differs.
    pub(super) fn remember_as_new(mut self, host: &Host) {
        self.record.asked = self.asked();
        let differences = self.differences();
        for key in differences.iter().filter(|key| self.wanted.0.contains_key(**key)) {
            host.warn(&format!("Docker has changed or discarded the setting {}", key.join(".")));
        }
        self.record.accepted = differences.into_iter().map(|key| self.digest(key)).collect();
        self.record.store(host);
    }

    /// The old and the new value of each of `keys`, nested as their paths are. Variables' values are hidden.
    pub(super) fn changes(&self, keys: &[&Key]) -> Map {
        let mut changes = Map::new();
        for &key in keys {
            let is_secret = key.starts_with(&self::key(&["Config", "Env"]));
            let shown =
                |items: &Items| items.0.get(key).map(|value| if is_secret { HIDDEN.into() } else { value.clone() });
            let change = map! {"old" => shown(&self.found), "new" => shown(&self.wanted)};
            changes.merge(key.iter().rev().fold(change, |inner, part| map! {part => inner}));
        }
        changes
    }
}
