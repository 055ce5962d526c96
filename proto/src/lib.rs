//! What every part of Brine agrees on: the shared [`Value`], target expressions, the job record and the wire
//! messages with their limits. This crate does no I/O and reads no clock.

mod arguments;
mod diagnostic;
mod digest;
pub mod frame;
pub mod glob;
pub mod target;
mod value;

pub use arguments::Arguments;
pub use diagnostic::{Diagnostic, Location, Severity};
pub use digest::Digest;
pub use value::{Map, Value};
