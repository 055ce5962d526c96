//! The states and functions that a minion's jobs can use.

use std::sync::LazyLock;

use brine_api::Registry;
use brine_extensions::TreeExtensions;

pub(crate) static REGISTRY: LazyLock<Registry> =
    LazyLock::new(|| Registry::new(brine_builtin::SUBJECTS, &TreeExtensions));
