//! Freeing values that nest deeply or refer to themselves. The master renders pillar for years, so neither may
//! overflow the stack or leak.

use std::cell::{Cell, RefCell};
use std::rc::Weak;

use super::Val;

const MAX_DROP_DEPTH: usize = 64;

/// A container that was changed after it was made, which is the only way into a cycle.
pub(super) trait Clear {
    fn clear(&self);
}

thread_local! {
    static DROP_DEPTH: Cell<usize> = const { Cell::new(0) };
    static POSTPONED: RefCell<Vec<Val>> = const { RefCell::new(Vec::new()) };
    static CHANGED: RefCell<Vec<Weak<dyn Clear>>> = const { RefCell::new(Vec::new()) };
}

/// Drops a container's content, postponing what lies too deep.
pub(super) fn discard(values: impl IntoIterator<Item = Val>) {
    let depth = DROP_DEPTH.get();
    if depth >= MAX_DROP_DEPTH {
        let values: Vec<Val> = values.into_iter().collect();
        return POSTPONED.with_borrow_mut(|postponed| postponed.extend(values));
    }
    DROP_DEPTH.set(depth + 1);
    drop(values);
    while depth == 0 && POSTPONED.with_borrow_mut(Vec::pop).is_some() {}
    DROP_DEPTH.set(depth);
}

pub(super) fn watch(container: Weak<dyn Clear>) {
    CHANGED.with_borrow_mut(|changed| {
        if changed.len() == changed.capacity() {
            changed.retain(|container| container.strong_count() > 0);
            changed.reserve(changed.len());
        }
        changed.push(container);
    });
}

/// When dropped, empties the containers that were changed since it was made.
pub(crate) struct Teardown {
    of_outer_render: Vec<Weak<dyn Clear>>,
}

impl Teardown {
    pub(crate) fn new() -> Self {
        Self { of_outer_render: CHANGED.take() }
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        let changed = CHANGED.replace(std::mem::take(&mut self.of_outer_render));
        changed.iter().filter_map(Weak::upgrade).for_each(|container| container.clear());
    }
}
