//! A change to the host as a value, so that it can be planned first and made later.

use crate::error::Result;
use crate::handle::Writer;
use crate::packages::Installation;
use brine_proto::Map;
use std::path::Path;

/// One thing to do to a file, a package or a service, or one command to run.
pub trait HostChange {
    /// Adds to `changes` what is only known afterwards, such as the dependencies that came with a package.
    fn apply(&self, host: &Writer, changes: &mut Map) -> Result<()>;

    /// What it does, in one line, such as `remove /etc/motd`.
    fn describe(&self) -> String;

    fn effect(&self) -> Effect<'_> {
        Effect::Unknown
    }

    /// What it installs, if that is all that it does and another state's packages could be added to it.
    fn installation(&self) -> Option<Installation> {
        None
    }
}

/// What later states of a dry run may expect of a change that was only predicted.
pub enum Effect<'a> {
    /// Nothing that another state checks.
    None,
    /// The path, and anything below it.
    Tree(&'a Path),
    Path(&'a Path),
    /// A package or a command may do anything.
    Unknown,
}
