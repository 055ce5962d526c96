//! The id of a master in a shared store.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::sql::cell::{Cell, FromCell, IntoCell};

/// Identifies one master from its start to its stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(i64);

impl MemberId {
    pub fn random() -> Self {
        // The hasher's keys come from the kernel's randomness, so masters that start at the same moment still differ.
        Self(RandomState::new().hash_one(std::process::id()).cast_signed() & i64::MAX)
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'a> IntoCell<'a> for MemberId {
    const NULL: Cell<'static> = Cell::Number(None);

    fn into_cell(self) -> Cell<'a> {
        self.0.into_cell()
    }
}

impl FromCell for MemberId {
    fn from_cell(cell: Cell<'_>) -> Result<Self> {
        i64::from_cell(cell).map(Self)
    }
}
