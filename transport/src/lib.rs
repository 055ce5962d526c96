//! The sockets that both daemons use: QUIC endpoints, the local socket in a data folder, and frames on either.
//!
//! This crate moves messages and knows nothing of what they mean.

mod data_dir;
mod frames;
pub mod quic;

pub use data_dir::{DataDir, LocalSocket};
pub use frames::{read_frame, write_frame};

/// Resolves when the process is asked to end.
pub async fn shutdown_signal() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
