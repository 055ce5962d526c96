//! Functions that inspect or manage the host: commands, files, packages, services and users.

use crate::function::Function;

pub(super) const MODULES: &[&[Function]] = &[];
