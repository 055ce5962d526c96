use std::fmt::Display;
use std::path::Path;

/// Why a function or a state failed, worded for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// "cannot `action` `path`: `cause`"
    pub fn cannot(action: &str, path: impl AsRef<Path>, cause: impl Display) -> Self {
        Self(format!("cannot {action} {}: {cause}", path.as_ref().display()))
    }
}

impl From<brine_tree::TreeError> for Error {
    fn from(error: brine_tree::TreeError) -> Self {
        Self(error.0)
    }
}

impl From<brine_proto::Diagnostic> for Error {
    fn from(diagnostic: brine_proto::Diagnostic) -> Self {
        Self(diagnostic.to_string())
    }
}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::Error::new(format!($($message)*)))
    };
}
