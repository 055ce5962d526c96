//! The sockets that both daemons use: QUIC endpoints, the local socket in a data folder, and frames on either.
//!
//! [`quic`] makes the QUIC endpoints on UDP, [`tunnel`] those on a byte stream, a [`DataDir`] is a daemon's claim on its folder, and a
//! [`LocalSocket`] is the socket in it. This crate moves messages and knows nothing of what they mean.

mod data_dir;
mod frames;
mod probe;
mod queue_limit;
pub mod quic;
mod transfer;
pub mod tunnel;

pub use data_dir::{DataDir, LocalSocket};
pub use frames::{read_body, read_frame, read_length, write_frame};
pub use probe::{explain_silence, is_answering};
pub use transfer::{Direction, unless_stalled};

/// Resolves when the process is asked to end.
pub async fn shutdown_signal() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Lets this process open as many files as it may ask for. A login's usual limit is too low for hundreds of connections.
pub fn raise_file_limit() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum.map(|most| most.min(1 << 16)).max(limit.current), ..limit },
    );
}

/// Runs `work` off the runtime's threads. A panic in it goes on in the calling task.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels blocking work.
        Err(Err(_)) => std::future::pending().await,
    }
}
