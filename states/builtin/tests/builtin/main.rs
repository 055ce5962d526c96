//! Tests of the built-in states and functions as a registry holds them.

mod fake_host;
mod hints;
mod plans;
mod reference;

use std::sync::LazyLock;

use brine_api::Registry;
use brine_extensions::TreeExtensions;

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::new(brine_builtin::SUBJECTS, &TreeExtensions));
