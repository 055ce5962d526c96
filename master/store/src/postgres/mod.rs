//! The database that several masters share, and all the SQL that only PostgreSQL understands.

pub(crate) mod address;
mod connection;
mod content;
pub(crate) mod heartbeat;
pub(crate) mod log;
pub(crate) mod pool;
mod stalls;
mod tls;
mod transaction;
