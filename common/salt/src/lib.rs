//! What an installed Salt has on this host: its configuration, its keys, its cached grains and its running jobs.
//!
//! [`SaltConfig`] leads to all of them. This crate only reads, and starts no process. Its errors are sentences.

mod config;
mod keys;
mod minion;

pub use self::config::{SaltConfig, matching_files};
pub use self::keys::{seal, unseal};
pub use self::minion::{SaltJob, cached_grains};

pub const DEFAULT_DIR: &str = "/etc/salt";
