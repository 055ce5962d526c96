//! Tells systemd how a daemon is doing. Without systemd, each of these does nothing.

use sd_notify::NotifyState;

fn tell(state: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!("cannot reach systemd: {error}");
    }
}

/// The daemon serves. From now on a task of the calling runtime feeds the watchdog, so a stuck runtime is restarted.
pub fn ready() {
    tell(&[NotifyState::Ready]);
    if let Some(limit) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            loop {
                tell(&[NotifyState::Watchdog]);
                tokio::time::sleep(limit / 4).await;
            }
        });
    }
}

/// The line that `systemctl status` shows.
pub fn status(text: &str) {
    tell(&[NotifyState::Status(&brine_console::one_line(text, 300))]);
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}
