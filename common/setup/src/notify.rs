//! Tells systemd how a daemon is doing. Without systemd, each of these does nothing.

use sd_notify::NotifyState;

fn tell(state: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!("cannot reach systemd: {error}");
    }
}

/// Reports that the daemon is ready. From now on the watchdog is fed each time `check` returns, so systemd restarts a
/// daemon that is stuck in its runtime, or in anything that `check` waits for.
pub fn ready<F: Future<Output = ()> + Send>(check: impl Fn() -> F + Send + 'static) {
    tell(&[NotifyState::Ready]);
    if let Some(limit) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            loop {
                check().await;
                tell(&[NotifyState::Watchdog]);
                tokio::time::sleep(limit / 4).await;
            }
        });
    }
}

/// The line that `systemctl status` shows.
pub fn status(text: &str) {
    tell(&[NotifyState::Status(&brine_proto::text::one_line(text, 300))]);
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}
