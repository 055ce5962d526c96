use super::{Command, Output};
use crate::{Context, Result, fail};

pub(super) fn run(command: &Command, _context: &Context) -> Result<Output> {
    fail!("cannot start `{}`: there is no launcher", command.describe())
}

/// Sets or removes an environment variable for every later command of the job.
pub fn set_job_variable(_context: &Context, _name: &str, _value: Option<&str>) {}
