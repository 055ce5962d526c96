//! Ends a daemon when any part of it panics, so that it is restarted whole instead of running on without that part.

/// What a Rust program exits with when its main thread panics.
const EXIT_CODE: i32 = 101;
/// The loss of one of these costs a group of grains and a warning. On an odd host it would recur at each start.
const EXPENDABLE_THREAD: &str = "grains";

/// This covers every task and thread, those of libraries too. Nothing is flushed, since both daemons survive a kill.
#[must_use = "it holds only until the guard is dropped"]
pub fn exit_on_panic() -> PanicGuard {
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        if thread.name() == Some(EXPENDABLE_THREAD) {
            return tracing::error!("the detection of some grains {panic}");
        }
        // Not through the log, which may be what has panicked.
        brine_console::note(&format!(
            "error: the daemon ends, because its thread `{}` {panic}",
            thread.name().unwrap_or("unnamed")
        ));
        std::process::exit(EXIT_CODE);
    }));
    PanicGuard(())
}

/// Drop it before the runtime, whose shutdown makes the threads that still wait on it panic.
pub struct PanicGuard(());

impl Drop for PanicGuard {
    fn drop(&mut self) {
        drop(std::panic::take_hook());
    }
}
