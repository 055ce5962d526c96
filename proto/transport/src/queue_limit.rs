//! Decides how much a connection in a tunnel may have in flight.
//!
//! A stream loses nothing, so the usual signal never comes, and a download would fill every buffer on the way. An urgent
//! message cannot overtake what is in those. So the window follows the time that packets spend waiting.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory};
use quinn_proto::RttEstimator;

use crate::tunnel::DATAGRAM_BYTES;

const LONGEST_WAIT: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_secs(1);
const SMALLEST_WINDOW: u64 = 3 * DATAGRAM_BYTES as u64;
const FIRST_WINDOW: u64 = 2 * SMALLEST_WINDOW;

#[derive(Clone)]
pub(crate) struct QueueLimit {
    window: u64,
    largest: u64,
    last_ack: Option<Instant>,
}

impl QueueLimit {
    pub(crate) fn up_to(largest: u64) -> Self {
        Self { window: FIRST_WINDOW, largest, last_ack: None }
    }

    /// The link may have become slower or busier since the last download.
    fn forget_after_pause(&mut self, now: Instant) {
        if self.last_ack.replace(now).is_some_and(|last| now.saturating_duration_since(last) > PAUSE) {
            self.window = self.window.min(FIRST_WINDOW);
        }
    }

    fn adjust(&mut self, waited: Duration, bytes: u64, is_window_unused: bool) {
        if waited > LONGEST_WAIT {
            self.window = self.window.saturating_sub(bytes / 2).max(SMALLEST_WINDOW);
        } else if !is_window_unused {
            self.window = (self.window + bytes).min(self.largest);
        }
    }
}

impl Controller for QueueLimit {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, rtt: &RttEstimator) {
        self.forget_after_pause(now);
        self.adjust(now.saturating_duration_since(sent).saturating_sub(rtt.min()), bytes, app_limited);
    }

    fn on_congestion_event(&mut self, _: Instant, _: Instant, _: bool, _: u64) {}

    fn on_mtu_update(&mut self, _: u16) {}

    fn window(&self) -> u64 {
        self.window
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn initial_window(&self) -> u64 {
        FIRST_WINDOW
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

impl ControllerFactory for QueueLimit {
    fn build(self: Arc<Self>, _: Instant, _: u16) -> Box<dyn Controller> {
        self.clone_box()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest window during a long download, on a link where a window's worth of bytes waits in a queue.
    fn largest_window(bytes_per_second: f64) -> u64 {
        let mut limit = QueueLimit::up_to(2 << 20);
        let step = |_| {
            limit.adjust(Duration::from_secs_f64(limit.window as f64 / bytes_per_second), DATAGRAM_BYTES.into(), false);
            limit.window
        };
        (0..1000).map(step).skip(10).max().unwrap()
    }

    #[test]
    fn a_slow_link_gets_a_short_queue_and_a_fast_one_the_whole_window() {
        assert_eq!(largest_window(32e3), SMALLEST_WINDOW);
        assert!((240_000..270_000).contains(&largest_window(1e6)));
        assert_eq!(largest_window(1e8), 2 << 20);
    }

    #[test]
    fn a_window_that_has_grown_does_not_outlast_a_pause() {
        let (mut limit, now) = (QueueLimit { window: 1 << 20, ..QueueLimit::up_to(2 << 20) }, Instant::now());
        let windows = [now, now + PAUSE / 2, now + 2 * PAUSE].map(|at| {
            limit.forget_after_pause(at);
            limit.window
        });
        assert_eq!(windows, [1 << 20, 1 << 20, FIRST_WINDOW]);
    }
}
