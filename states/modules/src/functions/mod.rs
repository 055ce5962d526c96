//! The built-in execution functions.

mod data;
pub(crate) mod sharing;
pub(crate) mod system;

use crate::function::Function;

pub(crate) fn all() -> impl Iterator<Item = &'static Function> {
    data::MODULES.iter().chain(system::MODULES).copied().flatten().chain(sharing::FUNCTIONS)
}
