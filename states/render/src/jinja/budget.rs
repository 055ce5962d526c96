//! The steps and memory of the render on this thread. Values never leave their thread, so they can count
//! themselves here without carrying a reference. A render that another one starts shares its budget.

use std::cell::Cell;

use super::fault::{Fault, Outcome, bail};
use crate::limits::{MAX_CALL_DEPTH, MAX_DEPTH, MAX_MEMORY_BYTES, MAX_STEPS};

/// Making or scanning this many bytes counts as a step.
const BYTES_PER_STEP: usize = 2048;
/// A whole render nested in another counts as this many calls.
const CALLS_PER_RENDER: usize = 10;

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(0) };
    static HELD: Cell<usize> = const { Cell::new(0) };
    static CALL_DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Held for as long as a render, a macro or an included template runs.
pub(crate) struct Allowance(usize);

impl Allowance {
    pub(crate) fn start() -> Outcome<Self> {
        if CALL_DEPTH.get() == 0 {
            STEPS.set(0);
            HELD.set(0);
        }
        Self::descend(CALLS_PER_RENDER)
    }

    pub(crate) fn call() -> Outcome<Self> {
        Self::descend(1)
    }

    fn descend(levels: usize) -> Outcome<Self> {
        if CALL_DEPTH.get() + levels > MAX_CALL_DEPTH + CALLS_PER_RENDER {
            let message = format!("macros, includes and imports nest deeper than the limit of {MAX_CALL_DEPTH} levels");
            return Err(Fault::new(message).hint("look for a recursion that never ends"));
        }
        CALL_DEPTH.set(CALL_DEPTH.get() + levels);
        Ok(Self(levels))
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        CALL_DEPTH.set(CALL_DEPTH.get() - self.0);
    }
}

pub(crate) fn steps() -> usize {
    STEPS.get()
}

#[inline]
pub(crate) fn spend(steps: usize) -> Outcome<()> {
    let spent = STEPS.get().saturating_add(steps);
    STEPS.set(spent);
    if spent > MAX_STEPS || HELD.get() > MAX_MEMORY_BYTES { Err(exhausted()) } else { Ok(()) }
}

/// Pays for going through `bytes` of text.
pub(crate) fn scan(bytes: usize) -> Outcome<()> {
    spend(1 + bytes / BYTES_PER_STEP)
}

/// Pays for one level of a walk through nested values.
pub(crate) fn descend(depth: usize) -> Outcome<usize> {
    if depth > MAX_DEPTH {
        bail!("the value contains itself, or nests deeper than the limit of {MAX_DEPTH} levels");
    }
    spend(1).map(|()| depth + 1)
}

/// Fails if `bytes` more would not fit. Asked before making anything much larger than what it is made from.
pub(crate) fn reserve(bytes: usize) -> Outcome<()> {
    if HELD.get().saturating_add(bytes) > MAX_MEMORY_BYTES { Err(out_of_memory()) } else { Ok(()) }
}

pub(crate) fn hold(bytes: usize) {
    HELD.set(HELD.get() + bytes);
    STEPS.set(STEPS.get().saturating_add(bytes / BYTES_PER_STEP));
}

pub(crate) fn release(bytes: usize) {
    HELD.set(HELD.get().saturating_sub(bytes));
}

#[cold]
fn exhausted() -> Fault {
    if HELD.get() > MAX_MEMORY_BYTES {
        return out_of_memory();
    }
    Fault::new(format!("the template exceeds the limit of {MAX_STEPS} steps")).hint("look for a runaway loop")
}

fn out_of_memory() -> Fault {
    Fault::new(format!("the template exceeds the limit of {} MiB of memory", MAX_MEMORY_BYTES >> 20))
}
