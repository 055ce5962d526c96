//! Functions that templates lean on: grains, pillar, configuration, the tree and addresses.

use crate::function::Function;

pub(super) const MODULES: &[&[Function]] = &[];
