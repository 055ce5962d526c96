//! Grains that are stored on the host and outlast the job.

use std::sync::Arc;

use brine_api::state::Documented;
use brine_api::{
    Change, Declared, Offline, Plan, ReadHandle, Report, Resource, Result, State, WriteHandle, arguments, fail,
};
use brine_host::Effect;
use brine_proto::{Map, Value, map};
use parking_lot::Mutex;

use super::persisted;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("grains.present", "name: 'backup:hour', value: 3").by_position("value delimiter force"),
    &Declared::<Absent>::new("grains.absent", "name: tier, destructive: True")
        .by_position("destructive delimiter force"),
    &Declared::<Exists>::new("grains.exists", "name: role").by_position("delimiter"),
    &Declared::<ListPresent>::new("grains.list_present", "name: roles, value: [web, cache]")
        .by_position("value delimiter"),
    &Declared::<ListAbsent>::new("grains.list_absent", "name: roles, value: cache").by_position("value delimiter"),
    &Declared::<Append>::new("grains.append", "name: roles, value: web").by_position("value convert delimiter"),
];

/// Stores one top-level grain, or with `None` forgets it.
pub(crate) struct Store {
    pub key: String,
    pub value: Option<Value>,
}

impl Change for Store {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        /// Keeps parallel states from overwriting each other's grains.
        #[derive(Default)]
        struct StoreLock(Mutex<()>);

        let lock = host.shared::<StoreLock>();
        let _held = lock.0.lock();
        let data_dir = &host.context.job.settings.data_dir;
        let mut stored = persisted::load(data_dir)?;
        let Some(value) = &self.value else { return self.delete(host, stored) };
        stored.grains.insert(&self.key, value.clone());
        persisted::store(data_dir, stored)?;
        let mut live = host.context.grains().as_map().cloned().unwrap_or_default();
        live.insert(&self.key, value.clone());
        host.context.set_grains(live);
        Ok(())
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}

impl Store {
    fn delete(&self, host: &WriteHandle, mut stored: persisted::Stored) -> Result<()> {
        let (context, settings) = (host.context, &host.context.job.settings);
        let config_dir = settings.opts.get("config_dir").map(Value::to_string).unwrap_or_default();
        let setting = settings.opts.get("grains").and_then(Value::as_map).cloned().unwrap_or_default();
        let configured = super::collect::configured(config_dir.as_ref(), setting)?.remove(&self.key);
        let was_ours = stored.grains.remove(&self.key).is_some()
            || configured.as_ref().is_some_and(|value| stored.deleted.get(&self.key) != Some(value));
        if !was_ours && context.grains().get(&self.key).is_some() {
            fail!("the grain {} comes from the host or from the tree's `_grains`, so it cannot be deleted", self.key);
        }
        stored.deleted.extend(configured.map(|value| (&self.key, value)));
        persisted::store(&settings.data_dir, stored)?;
        // The deleted grain may have hidden a detected one.
        context.set_grains(context.job.services.grains(context)?);
        Ok(())
    }
}

/// `old` with `value` at `path` below it. With `None`, that path is removed.
fn with_value(old: Option<&Value>, path: &[&str], value: Option<Value>, force: bool) -> Result<Option<Value>> {
    let Some((step, rest)) = path.split_first() else { return Ok(value) };
    let mut map = match old {
        Some(Value::Map(map)) => map.clone(),
        Some(Value::List(items)) => {
            let mut items = items.clone();
            match items.iter().position(|item| item.get(step).is_some() || item.as_str() == Some(step)) {
                Some(index) => items[index] = with_value(Some(&items[index]), path, value, true)?.unwrap_or_default(),
                None => items.extend(with_value(None, path, value, force)?),
            }
            return Ok(Some(Value::List(items)));
        }
        Some(other) if !other.is_null() && !force && other.as_str() != Some(step) => {
            fail!("`{step}` cannot be set below a grain that holds {}\nhint: `force` replaces it", other.kind())
        }
        _ => Map::new(),
    };
    match with_value(map.get(step), rest, value, force)? {
        Some(value) => map.insert(*step, value),
        None => map.remove(step),
    };
    Ok(Some(map.into()))
}

arguments! {
    pub(crate) struct Key {
        /// The grain, or a path such as `backup:hour`.
        pub name: String,
        /// What separates the parts of that path.
        pub delimiter: String = ":",
    }
}

impl Key {
    pub(crate) fn find<'a>(&self, grains: &'a Value) -> Option<&'a Value> {
        grains.traverse(&self.name, &self.delimiter)
    }

    pub(crate) fn store(&self, grains: &Value, value: Option<Value>, force: bool) -> Result<Store> {
        if self.name.is_empty() || self.delimiter.is_empty() {
            fail!("neither the name of a grain nor the delimiter can be empty");
        }
        let path: Vec<_> = self.name.split(&self.delimiter).collect();
        Ok(Store { key: path[0].to_owned(), value: with_value(grains.get(path[0]), &path[1..], value, force)? })
    }

    fn plan(&self) -> Plan {
        Plan::new(format_args!("Grain {}", self.name), "updated")
    }

    pub(crate) fn list(&self, grains: &Value) -> Result<Vec<Value>> {
        match self.find(grains) {
            Some(Value::List(items)) => Ok(items.clone()),
            Some(other) if other.is_truthy() => fail!("the grain {} holds {}, not a list", self.name, other.kind()),
            _ => Ok(Vec::new()),
        }
    }

    pub(super) fn refuse_replacing_structure(&self, old: Option<&Value>, new: &Value, force: bool) -> Result<()> {
        let is_structure = |value: &Value| matches!(value, Value::List(_) | Value::Map(_));
        match old {
            Some(old) if !force && !old.is_null() && (is_structure(old) || is_structure(new)) => {
                fail!(
                    "the grain {} holds {}, and would become {}\nhint: `force` allows that",
                    self.name,
                    old.kind(),
                    new.kind()
                )
            }
            _ => Ok(()),
        }
    }
}

/// For the states that can give a later template the grain that it needs.
const SUPPLIES_GRAIN: Offline = Offline { might_prevent: might_supply_grain, ..Offline::NONE };

/// Every state here reads the job's grains, and locks the one file that stores them.
macro_rules! grain_state {
    ($name:ident, $offline:expr, |$self:ident, $grains:ident| $plan:block) => {
        impl State for $name {
            type Facts = Arc<Value>;
            const OFFLINE: Offline = $offline;

            fn resources(&self) -> Vec<Resource> {
                vec![Resource::Named("the stored grains".into())]
            }

            fn check(&self, host: &ReadHandle) -> Result<Arc<Value>> {
                Ok(host.context.grains())
            }

            fn plan(&$self, $grains: Arc<Value>) -> Result<Plan> $plan
        }
    };
}

arguments! {
    /// Sets a grain.
    struct Present {
        key: Key,
        /// Its value.
        value: Value,
        /// Replace a list or a mapping, or replace a value with one.
        force: bool,
    }
}

grain_state!(Present, SUPPLIES_GRAIN, |self, grains| {
    let old = self.key.find(&grains);
    if old == Some(&self.value) {
        return Ok(self.key.plan());
    }
    self.key.refuse_replacing_structure(old, &self.value, self.force)?;
    let store = self.key.store(&grains, Some(self.value.clone()), self.force)?;
    let changes = map! {&store.key => store.value.clone()};
    Ok(self.key.plan().with(store, changes))
});

arguments! {
    /// Empties a grain, or removes it. One from the configuration stays removed until it gets another value there.
    /// A detected grain cannot be removed.
    struct Absent {
        key: Key,
        /// Remove the key too.
        destructive: bool,
        /// Do so even if it holds a list or a mapping.
        force: bool,
    }
}

grain_state!(Absent, Offline::NONE, |self, grains| {
    let old = self.key.find(&grains);
    if old.is_none_or(|old| old.is_null() && !self.destructive) {
        return Ok(self.key.plan());
    }
    self.key.refuse_replacing_structure(old, &Value::Null, self.force)?;
    let changes = if self.destructive {
        map! {"deleted" => &self.key.name}
    } else {
        map! {"grain" => &self.key.name, "value" => Value::Null}
    };
    Ok(self.key.plan().with(self.key.store(&grains, (!self.destructive).then_some(Value::Null), true)?, changes))
});

arguments! {
    /// Fails unless a grain exists.
    struct Exists {
        key: Key,
    }
}

grain_state!(Exists, Offline::NONE, |self, grains| {
    match self.key.find(&grains) {
        Some(_) => Ok(Plan::nothing(format!("Grain {} exists", self.key.name))),
        None => Err(brine_host::accounts::no_such("grain", &self.key.name)),
    }
});

arguments! {
    /// Adds values to a list, making the grain if needed.
    struct ListPresent {
        key: Key,
        /// The values.
        value: Vec<Value>,
    }
}

grain_state!(ListPresent, SUPPLIES_GRAIN, |self, grains| {
    let mut items = self.key.list(&grains)?;
    let before = items.len();
    for value in &self.value {
        if !items.contains(value) {
            items.push(value.clone());
        }
    }
    if items.len() == before {
        return Ok(self.key.plan());
    }
    let store = self.key.store(&grains, Some(Value::List(items)), false)?;
    let changes = map! {"new" => map! {&store.key => store.value.clone()}};
    Ok(self.key.plan().with(store, changes))
});

arguments! {
    /// Removes values from a list.
    struct ListAbsent {
        key: Key,
        /// The values.
        value: Vec<Value>,
    }
}

grain_state!(ListAbsent, Offline::NONE, |self, grains| {
    let (deleted, kept): (Vec<_>, Vec<_>) =
        self.key.list(&grains)?.into_iter().partition(|item| self.value.contains(item));
    if deleted.is_empty() {
        return Ok(self.key.plan());
    }
    Ok(self.key.plan().with(self.key.store(&grains, Some(Value::List(kept)), false)?, map! {"deleted" => deleted}))
});

arguments! {
    /// Adds a value to a list that exists.
    struct Append {
        key: Key,
        /// The value.
        value: Value,
        /// Turn a grain that holds something else into a list first.
        convert: bool,
    }
}

grain_state!(Append, Offline::NONE, |self, grains| {
    let Some(old) = self.key.find(&grains) else { return Err(brine_host::accounts::no_such("grain", &self.key.name)) };
    let mut items = if self.convert { old.one_or_many().to_vec() } else { self.key.list(&grains)? };
    if items.contains(&self.value) {
        return Ok(self.key.plan());
    }
    items.push(self.value.clone());
    Ok(self
        .key
        .plan()
        .with(self.key.store(&grains, Some(Value::List(items)), false)?, map! {"added" => self.value.clone()}))
});

/// Whether `error` seems to be about the grain that a state with these `arguments` sets.
fn might_supply_grain(arguments: &Map, _: &Map, error: &str) -> bool {
    let name = arguments.get("name").map(Value::to_string).unwrap_or_default();
    let cause = error.lines().next().unwrap_or_default();
    error.contains("grain") && name.split(':').any(|part| cause.contains(part))
}
