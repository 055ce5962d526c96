//! Lists and dicts. No borrow outlives a method, so a template may change what it is going through.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::compare::TextKey;
use super::data::SharedMap;
use super::teardown::{self, Clear};
use super::{Key, Val};
use crate::jinja::budget;
use crate::jinja::fault::Outcome;

const CONTAINER_BYTES: usize = 128;
const ENTRY_BYTES: usize = 2 * size_of::<Val>() + 16;

/// What a container counts against the render's memory.
#[derive(Default)]
struct Account {
    bytes: Cell<usize>,
    is_watched: Cell<bool>,
}

impl Account {
    fn set(&self, content_bytes: usize) {
        let (new, old) = (CONTAINER_BYTES + content_bytes, self.bytes.replace(CONTAINER_BYTES + content_bytes));
        if new > old { budget::hold(new - old) } else { budget::release(old - new) }
    }

    fn watch(&self, container: &Rc<impl Clear + 'static>) {
        if !self.is_watched.replace(true) {
            teardown::watch(Rc::downgrade(container) as _);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        budget::release(self.bytes.get());
    }
}

pub(crate) struct List {
    items: RefCell<Vec<Val>>,
    account: Account,
}

impl List {
    pub(crate) fn new(items: Vec<Val>) -> Rc<Self> {
        let account = Account::default();
        account.set(items.len() * size_of::<Val>());
        Rc::new(Self { items: RefCell::new(items), account })
    }

    pub(crate) fn len(&self) -> usize {
        self.items.borrow().len()
    }

    pub(crate) fn get(&self, index: usize) -> Option<Val> {
        self.items.borrow().get(index).cloned()
    }

    pub(crate) fn to_vec(&self) -> Vec<Val> {
        self.items.borrow().clone()
    }

    /// Sees items that are added on the way, as Python does.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Val> {
        (0..).map_while(|index| self.get(index))
    }

    /// `change` must not look at this list by another way.
    pub(crate) fn edit<T>(self: &Rc<Self>, change: impl FnOnce(&mut Vec<Val>) -> T) -> T {
        let result = change(&mut self.items.borrow_mut());
        self.account.set(self.len() * size_of::<Val>());
        self.account.watch(self);
        result
    }

    pub(crate) fn position(&self, wanted: &Val) -> Outcome<Option<usize>> {
        // Looking for a name among thousands is common, and far cheaper than a step for each.
        if let Some(name) = wanted.as_str().filter(|name| name.len() < 256) {
            let found = self.items.borrow().iter().position(|item| item.as_str() == Some(name));
            return budget::spend(found.unwrap_or(self.len()) / 16).map(|()| found);
        }
        for (index, item) in self.iter().enumerate() {
            if item.equals(wanted)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }
}

impl Clear for List {
    fn clear(&self) {
        teardown::discard(self.items.take());
    }
}

impl Drop for List {
    fn drop(&mut self) {
        self.clear();
    }
}

type Entries = IndexMap<Key, Val, RandomState>;

pub(crate) struct Dict {
    entries: RefCell<Entries>,
    /// While this is set, the dict is a view of it, and `entries` holds only the containers handed out so far.
    shared: RefCell<Option<SharedMap>>,
    /// An `OrderedDict`, whose keys the `yaml` filter does not sort.
    pub(crate) is_ordered: bool,
    account: Account,
}

impl Dict {
    pub(crate) fn new(pairs: impl IntoIterator<Item = (Key, Val)>, is_ordered: bool) -> Rc<Self> {
        let entries: Entries = pairs.into_iter().collect();
        let account = Account::default();
        account.set(entries.len() * ENTRY_BYTES);
        Rc::new(Self { entries: RefCell::new(entries), shared: RefCell::new(None), is_ordered, account })
    }

    pub(crate) fn of<'a>(pairs: impl IntoIterator<Item = (&'a str, Val)>) -> Rc<Self> {
        Self::new(pairs.into_iter().map(|(name, value)| (name.into(), value)), false)
    }

    pub(super) fn view(shared: SharedMap, is_ordered: bool) -> Rc<Self> {
        let dict = Self::new([], is_ordered);
        dict.shared.replace(Some(shared));
        dict
    }

    /// The data behind this dict, if nothing in it can have changed.
    pub(super) fn untouched(&self) -> Option<SharedMap> {
        self.shared.borrow().clone().filter(|_| self.entries.borrow().is_empty())
    }

    fn own_entries(&self) -> RefMut<'_, Entries> {
        let mut entries = self.entries.borrow_mut();
        if let Some(shared) = self.shared.take() {
            let mut handed_out = std::mem::take(&mut *entries);
            entries.reserve(shared.map().len());
            for (index, key) in shared.map().keys().enumerate() {
                let key = Key::from_data(key);
                let value = handed_out.swap_remove(&key).unwrap_or_else(|| shared.child(index, self.is_ordered));
                entries.insert(key, value);
            }
            self.account.set(entries.len() * ENTRY_BYTES);
        }
        entries
    }

    pub(crate) fn len(&self) -> usize {
        self.shared.borrow().as_ref().map_or_else(|| self.entries.borrow().len(), |shared| shared.map().len())
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Val> {
        match key.value().as_str() {
            Some(name) => self.field(name),
            None => self.own_entries().get(key).cloned(),
        }
    }

    pub(crate) fn field(&self, name: &str) -> Option<Val> {
        if let Some(value) = self.entries.borrow().get(&TextKey(name)) {
            return Some(value.clone());
        }
        let value = self.shared.borrow().as_ref()?.field(name, self.is_ordered)?;
        if matches!(value, Val::List(_) | Val::Dict(_)) {
            self.entries.borrow_mut().insert(name.into(), value.clone());
        }
        Some(value)
    }

    pub(crate) fn keys(&self) -> Vec<Val> {
        self.own_entries().keys().map(|key| key.value().clone()).collect()
    }

    pub(crate) fn pairs(&self) -> Outcome<Vec<(Key, Val)>> {
        budget::spend(self.len() / 2)?;
        Ok(self.own_entries().iter().map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// `change` must not look at this dict by another way.
    pub(crate) fn edit<T>(self: &Rc<Self>, change: impl FnOnce(&mut Entries) -> T) -> T {
        let result = change(&mut self.own_entries());
        self.account.set(self.len() * ENTRY_BYTES);
        self.account.watch(self);
        result
    }

    pub(crate) fn insert(self: &Rc<Self>, key: Key, value: Val) {
        self.edit(|entries| entries.insert(key, value));
    }

    /// The value under `key`, which `make` first supplies if `fits` refuses what is there.
    pub(crate) fn ensure(self: &Rc<Self>, key: Key, fits: fn(&Val) -> bool, make: impl FnOnce() -> Val) -> Val {
        self.get(&key).filter(fits).unwrap_or_else(|| {
            let value = make();
            self.insert(key, value.clone());
            value
        })
    }

    /// `dict.update`: takes a dict or a list of pairs.
    pub(crate) fn update(self: &Rc<Self>, source: &Val) -> Outcome<()> {
        let pair = |item: Val| match &item.items()?[..] {
            [key, value] => Ok((Key::new(key)?, value.clone())),
            _ => Err(item.mismatch("a key and a value")),
        };
        let pairs = match source {
            Val::Dict(dict) => dict.pairs()?,
            other if other.is_iterable() => other.items()?.into_iter().map(pair).collect::<Outcome<_>>()?,
            other => return Err(other.mismatch("a dict")),
        };
        self.edit(|entries| entries.extend(pairs));
        Ok(())
    }
}

impl Clear for Dict {
    fn clear(&self) {
        teardown::discard(self.entries.take().into_values());
    }
}

impl Drop for Dict {
    fn drop(&mut self) {
        self.clear();
    }
}
