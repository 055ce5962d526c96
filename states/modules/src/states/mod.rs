//! The built-in state functions.

use crate::state::StateFunction;

const MODULES: &[&[&dyn StateFunction]] = &[];

/// The state function called `name`, such as `file.managed`.
pub fn find_state(name: &str) -> Option<&'static dyn StateFunction> {
    MODULES.iter().copied().flatten().copied().find(|state| state.name() == name)
}

pub fn state_names() -> impl Iterator<Item = &'static str> {
    MODULES.iter().copied().flatten().map(|state| state.name())
}
