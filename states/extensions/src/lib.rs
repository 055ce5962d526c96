//! A tree's own functions, states, grains, pillar, runners and beacons, which run in child processes. docs/extending.md has the protocol.
//!
//! [`TreeExtensions`] offers them to a registry. The catalog says which files might provide a name, without running
//! any, and a lookup then asks those files what they do provide. Each request is an exchange in a session, during
//! which the child may call back. One process, the Python host in `python/`, serves all of a job's Python files.
//!
//! What neither the tree nor Brine has is left to an installed Salt, if there is one.
//!
//! This crate names no built-in state, and reaches them through the job's registry. `brine-host` starts the processes.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod callbacks;
mod catalog;
mod clouds;
mod data;
mod history;
mod interpreter;
mod job;
mod lookup;
mod mode;
mod named;
mod objects;
mod provided;
mod provider;
mod python;
mod salt;
mod scope;
mod session;
mod state;
mod unpack;
mod values;

pub use catalog::{has_extensions, is_for_minions};
pub use clouds::{call_cloud_driver, call_libcloud};
pub use data::{external_pillar, grains, has_own_pillar_source};
pub use history::{add_to_history, begin_history};
pub use job::{finish, reload, retry_unavailable, use_environments};
pub use lookup::{depends_on_the_host, might_provide_state};
pub use named::{PythonBeacon, find_runner};
pub use provider::TreeExtensions;
pub use python::{Inspected, inspect_once, warn_of_broken_files};
pub use salt::{SaltInventory, needs_of_salt};
