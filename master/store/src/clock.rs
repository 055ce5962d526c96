//! The wall clock. It is handed in, so that tests can run on a paused one.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::duration::micros;

#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> i64 + Send + Sync>);

impl Clock {
    pub fn new(now_us: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        Self(Arc::new(now_us))
    }

    pub fn system() -> Self {
        Self::new(|| jiff::Timestamp::now().as_microsecond())
    }

    /// Microseconds since the Unix epoch.
    pub fn now_us(&self) -> i64 {
        self.0()
    }

    /// The time that lies `age` before now.
    pub fn ago_us(&self, age: Duration) -> i64 {
        self.now_us().saturating_sub_unsigned(micros(age))
    }

    /// The time that lies `span` after now.
    pub fn after_us(&self, span: Duration) -> i64 {
        self.now_us().saturating_add_unsigned(micros(span))
    }

    /// How long ago a time was. A time in the future gives zero.
    pub fn since(&self, at_us: i64) -> Duration {
        Duration::from_micros(self.now_us().saturating_sub(at_us).max(0).cast_unsigned())
    }
}
