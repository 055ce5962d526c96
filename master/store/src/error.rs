use std::fmt::{self, Display};

use brine_master_api::{ErrorKind, Refusal};

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
pub struct StoreError {
    pub fault: Fault,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Failed,
    /// Nothing was written, and it is worth trying again.
    Unreachable,
    /// The database went away during a commit. If the commit took effect, its changes arrive with the next ones.
    Unconfirmed,
    /// Too many writes were waiting, so nothing was written.
    Overloaded,
    /// A write's condition did not hold.
    Conflict,
    /// What this master holds in memory no longer follows from the store, so the master must restart.
    OutOfStep,
}

impl Fault {
    pub fn because(self, cause: impl Display) -> StoreError {
        StoreError { fault: self, cause: cause.to_string() }
    }
}

impl StoreError {
    /// Names the file or the server in the cause.
    pub(crate) fn at(self, location: impl Display) -> Self {
        self.fault.because(format_args!("{location}: {}", self.cause))
    }

    /// Whether the database is unreachable or behind, rather than at fault.
    pub fn is_outage(&self) -> bool {
        matches!(self.fault, Fault::Unreachable | Fault::Overloaded | Fault::Unconfirmed | Fault::OutOfStep)
    }
}

impl Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = match self.fault {
            Fault::Failed => "the job store failed: ",
            Fault::Unreachable => "the database is down or cannot be reached: ",
            Fault::Unconfirmed => "the database went away before it confirmed a write: ",
            Fault::Overloaded => "the job store is not keeping up: ",
            Fault::Conflict => "",
            Fault::OutOfStep => "this master is out of step with the database: ",
        };
        write!(f, "{lead}{}", self.cause)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error.fault {
            Fault::Conflict => ErrorKind::Conflict,
            _ if error.is_outage() => ErrorKind::Outage,
            _ => ErrorKind::Unable,
        }
        .refuse(error)
    }
}

pub(crate) fn damaged(cause: impl Display) -> StoreError {
    Fault::Failed.because(format_args!("a stored row is damaged: {cause}"))
}
