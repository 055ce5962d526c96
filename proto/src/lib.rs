//! What every part of Brine agrees on: the shared [`Value`], [`target`] expressions, the [`job`] record, and the
//! [`wire`] messages with their limits. This crate opens no file or socket and reads no clock.

mod arguments;
mod diagnostic;
mod digest;
pub mod drift;
pub mod duration;
pub mod frame;
pub mod glob;
mod ids;
pub mod job;
pub mod tags;
pub mod target;
pub mod text;
mod value;
pub mod wire;

pub use arguments::Arguments;
pub use diagnostic::{Diagnostic, Location, Severity};
pub use digest::Digest;
pub use ids::{InvalidId, JobId, MinionId};
pub use value::{Map, Value};

/// The default of the setting `salt_python`, which is where Salt's own packages put their Python.
pub const DEFAULT_SALT_PYTHON: &str = "/opt/saltstack/salt/bin/python3";
