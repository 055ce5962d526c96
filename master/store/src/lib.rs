//! Everything that a master remembers, in SQLite or in PostgreSQL.
//!
//! Each module in [`tables`] is one subject. It has that subject's types, its reads as methods of [`Store`], and an
//! enum of its writes with their conditions. Reads block, so the daemon makes them off its runtime.
//!
//! Writes go through the [`Writer`], which commits them in groups. Commits happen one at a time. Each yields the
//! [`Change`]s that a master applies to what it holds in memory, and masters that share a store get each other's
//! changes in the same order.
//!
//! A statement outside `sqlite` and `postgres` runs unchanged on both databases. What a job's result means is left to
//! the [`JobPolicy`](tables::jobs::JobPolicy) that the store is handed.

mod change;
mod clock;
mod commit;
mod copy;
mod error;
mod head;
mod member;
mod postgres;
mod schema;
mod sql;
mod sqlite;
mod startup;
mod store;
pub mod tables;
mod write;
mod writer;

pub use change::{Change, Entry, Notice};
pub use clock::Clock;
pub use commit::Receipt;
pub use copy::{Copied, copy};
pub use error::{Fault, Result, StoreError};
pub use member::MemberId;
pub use postgres::address::Address;
pub use postgres::heartbeat::Heartbeat;
pub use sqlite::back_up;
pub use startup::InitialState;
pub use store::{SQLITE_FILE, Store};
pub use write::{Committed, Write};
pub use writer::{Committer, Writer};
