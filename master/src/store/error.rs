use std::fmt::{self, Display};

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
    /// The database went away during a commit. If that took effect, its changes come with the next ones.
    Doubtful,
    /// Too many writes were waiting, so nothing was written.
    Overloaded,
    /// A condition did not hold.
    Conflict,
    /// What this master holds in memory no longer follows from the store, so it must start afresh.
    OutOfStep,
}

impl Fault {
    pub fn because(self, cause: impl Display) -> StoreError {
        StoreError { fault: self, cause: cause.to_string() }
    }
}

impl StoreError {
    pub(super) fn at(self, place: impl Display) -> Self {
        self.fault.because(format_args!("{place}: {}", self.cause))
    }

    /// Whether the database is away or behind, rather than at fault.
    pub fn is_outage(&self) -> bool {
        matches!(self.fault, Fault::Unreachable | Fault::Overloaded | Fault::Doubtful | Fault::OutOfStep)
    }
}

impl Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = match self.fault {
            Fault::Failed => "the job store failed: ",
            Fault::Unreachable => "the database is down or cannot be reached: ",
            Fault::Doubtful => "the database went away before it confirmed a write: ",
            Fault::Overloaded => "the job store is not keeping up: ",
            Fault::Conflict => "",
            Fault::OutOfStep => "this master is out of step with the database: ",
        };
        write!(f, "{lead}{}", self.cause)
    }
}

pub(super) fn damaged(cause: impl Display) -> StoreError {
    Fault::Failed.because(format_args!("a stored row is damaged: {cause}"))
}
