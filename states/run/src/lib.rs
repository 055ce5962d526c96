//! From a compiled graph to a finished run: the [`scheduler`], the one lifecycle of every state, and the `state.*`
//! functions that tie them to the compiler.
//!
//! [`call`] runs a `state.*` function under [`RunSettings`]. Results leave through a [`Reporter`], usually the job's
//! [`Monitor`], which hides secrets. [`check`] and [`outline`] examine a tree without a host.
//!
//! This crate sees states only through the job's registry, and names none of them. It knows no network, journal or
//! queue, and leaves files and processes to `brine-host`.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

pub mod check;
mod checkpoints;
pub mod drift;
mod driver;
mod functions;
mod groups;
mod joint;
mod lifecycle;
mod monitor;
pub mod outline;
mod pending;
mod pillar;
mod prefetch;
mod preflight;
mod reporter;
mod run;
pub mod scheduler;
mod sources;

use brine_api::{Error, Result};

pub use checkpoints::{Checkpoints, Resumption};
pub use functions::{Queueing, Returned, call, call_nested, compile_baseline, documented_functions, queueing};
pub use monitor::Monitor;
pub use pending::forget_pending_reactions;
pub use pillar::PillarJob;
pub use reporter::{Reporter, in_phase};
pub use run::RunSettings;

/// The stack of a thread that may render templates.
pub const STACK_BYTES: usize = 64 << 20;

/// Starts a thread that may render templates.
pub fn spawn_with_stack(work: impl FnOnce() + Send + 'static) -> Result<()> {
    // glibc's pthread_detach reads the thread's stack after letting go of it, and one this large is unmapped as soon
    // as its thread ends. So the thread stays until `_detaching` is dropped, after its handle.
    let (_detaching, detached) = std::sync::mpsc::channel::<()>();
    let spawned = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        work();
        let _ = detached.recv();
    });
    drop(spawned.map_err(|error| Error::new(format!("cannot start a thread: {error}")))?);
    Ok(())
}

/// Turns a caught panic into an error.
pub fn panic_error(panic: &(dyn std::any::Any + Send)) -> Error {
    let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    Error::new(format!("Brine has a bug: {}", message.unwrap_or("it panicked")))
}
