//! `-t` for a command that has nothing to tidy up or to show when its time is over.

use std::time::Duration;

use brine_proto::duration::describe;
use brine_proto::job::Exit;

use crate::note;

/// Ends the process after `timeout`, whatever it is then blocked on.
pub fn exit_after(timeout: Option<Duration>, exit: Exit) {
    let Some(timeout) = timeout else { return };
    std::thread::spawn(move || {
        std::thread::sleep(timeout);
        note(&format!("error: the command has not finished within {}", describe(timeout)));
        std::process::exit(exit as i32);
    });
}
