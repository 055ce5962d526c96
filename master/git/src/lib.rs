//! Fetches git repositories, and turns their commits into the environments of snapshots.
//!
//! A [`Repository`] runs the `git` program, and never checks anything out. [`Repository::fetch`] keeps a bare copy of a
//! remote up to date, [`choose`] says which commit each environment gets, and an [`Importer`] stores a commit's files.
//! When to fetch, and how masters agree on the result, is left to the core. Everything here blocks.

mod choice;
mod fetch;
mod import;
mod links;
mod repository;

pub use brine_host::{Error, Result};

pub use self::choice::{Choice, Chosen, Missing, choose};
pub use self::import::{Importer, Selection};
pub use self::repository::{References, Repository};
