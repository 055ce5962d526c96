//! Ending things that Brine did not start: the host's own run, and its processes.

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use crate::error::Result;
use crate::fail;
use crate::handle::Writer;

#[derive(Clone, Copy)]
pub enum Power {
    Reboot,
    Off,
    Halt,
}

impl Writer<'_> {
    /// Has the init system begin the shutdown, at a time as `shutdown` takes it. Returns what that printed.
    pub fn shut_down(&self, power: Power, time: &str) -> Result<String> {
        let flag = match power {
            Power::Reboot => "-r",
            Power::Off => "-P",
            Power::Halt => "-H",
        };
        let output = self.run(&self.tool("shutdown")?.with([flag, time]))?;
        Ok((output.stdout_text() + &output.stderr_text()).trim().to_owned())
    }

    /// Sends a signal to one process, and returns whether that existed.
    pub fn signal(&self, pid: u32, signal: u32) -> Result<bool> {
        let Some(process) = i32::try_from(pid).ok().and_then(Pid::from_raw) else {
            fail!("{pid} cannot be the id of a process")
        };
        let sent = match i32::try_from(signal).ok().and_then(Signal::from_named_raw) {
            Some(signal) => kill_process(process, signal),
            None if signal == 0 => test_kill_process(process),
            None => fail!("there is no signal {signal}"),
        };
        match sent {
            Ok(()) => Ok(true),
            Err(Errno::SRCH) => Ok(false),
            Err(cause) => fail!("cannot send a signal to process {pid}: {cause}"),
        }
    }
}
