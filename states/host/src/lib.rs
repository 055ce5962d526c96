//! The only code that touches the host: files, processes, accounts, packages, services and downloads.
//!
//! A [`Host`] looks, and a [`Writer`] changes. Each module adds the methods of its subject to these two handles. A
//! [`HostChange`] is a change as a value, which a plan can hold. [`process`] is the one place where processes start.
//!
//! This crate knows nothing of states, their arguments, templates or pillar. `brine-api` builds those on top of it.

pub mod accounts;
mod change;
pub mod checksum;
pub mod content;
pub mod download;
mod drafts;
mod error;
pub mod file_test;
pub mod files;
pub mod gpg;
mod handle;
pub mod http;
pub mod labels;
pub mod locks;
pub mod mounts;
mod observer;
pub mod own_files;
pub mod packages;
pub mod path;
pub mod process;
pub mod program;
mod proxy_tunnel;
pub mod script;
pub mod shutdown;
pub mod socket;
pub mod stat;
pub mod system;
pub mod systemd;
pub mod walk;
mod write;

pub use change::{Effect, HostChange};
pub use error::{Error, Lack, Result};
pub use handle::{Background, Host, HostSettings, STOP_POLL, Variable, Writer};
pub use observer::{Observer, Stream};
