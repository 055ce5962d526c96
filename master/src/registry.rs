//! The states and functions that pillar, orchestrations and `master check` can use.

use std::sync::LazyLock;

use brine_api::Registry;
use brine_extensions::TreeExtensions;

pub(crate) static REGISTRY: LazyLock<Registry> =
    LazyLock::new(|| Registry::new(brine_builtin::SUBJECTS, &TreeExtensions));
