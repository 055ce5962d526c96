//! Returns free heap memory to the system when the daemon falls idle, which is nearly all its life.

use std::sync::Arc;
use std::time::Duration;

use super::state::Daemon;

const IDLE_AFTER: Duration = Duration::from_secs(2);

pub(super) async fn shrink_when_idle(daemon: Arc<Daemon>) {
    loop {
        daemon.worked.notified().await;
        while tokio::time::timeout(IDLE_AFTER, daemon.worked.notified()).await.is_ok() {}
        trim_heap();
    }
}

#[allow(unsafe_code, reason = "neither nix nor rustix has malloc_trim")]
fn trim_heap() {
    // SAFETY: it returns only free memory.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
