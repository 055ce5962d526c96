//! Ends a daemon when any part of it panics, so that it is restarted whole instead of running on without that part.

/// What a Rust program exits with when its main thread panics.
const EXIT_CODE: i32 = 101;
/// A panic in a thread of this name costs only a group of grains. On an unusual host it would recur at each start.
const EXPENDABLE_THREAD: &str = "grains";

/// Ends the process at a panic in any task or thread, including those of libraries. Nothing is flushed, since both
/// daemons survive a kill.
#[must_use = "it holds only until the guard is dropped"]
pub fn exit_on_panic() -> PanicGuard {
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        if thread.name() == Some(EXPENDABLE_THREAD) {
            return tracing::error!("the detection of some grains {panic}");
        }
        // This bypasses the log, which may be what has panicked.
        brine_console::note(&format!(
            "error: the daemon ends, because its thread `{}` {panic}",
            thread.name().unwrap_or("unnamed")
        ));
        std::process::exit(EXIT_CODE);
    }));
    PanicGuard(())
}

/// Drop this guard before the runtime, whose shutdown makes the threads that still wait on it panic.
pub struct PanicGuard(());

impl Drop for PanicGuard {
    fn drop(&mut self) {
        drop(std::panic::take_hook());
    }
}
