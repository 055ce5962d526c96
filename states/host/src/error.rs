use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why a function or a state failed, worded for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    lack: Option<Lack>,
}

/// Something that the host lacks at present, and that an earlier state of a dry run might have supplied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lack {
    Path(PathBuf),
    /// A parent or a working folder.
    Folder,
    /// A user, a package, a service or a program.
    Other,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), lack: None }
    }

    pub fn lacking(lack: Lack, message: impl Into<String>) -> Self {
        Self { message: message.into(), lack: Some(lack) }
    }

    pub fn lack(&self) -> Option<&Lack> {
        self.lack.as_ref()
    }

    /// "cannot `action` `path`: `cause`"
    pub fn cannot(action: &str, path: impl AsRef<Path>, cause: impl Display) -> Self {
        Self::new(format!("cannot {action} {}: {cause}", path.as_ref().display()))
    }
}

impl From<brine_tree::TreeError> for Error {
    fn from(error: brine_tree::TreeError) -> Self {
        Self::new(error.0)
    }
}

impl From<brine_proto::Diagnostic> for Error {
    fn from(diagnostic: brine_proto::Diagnostic) -> Self {
        Self::new(diagnostic.to_string())
    }
}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::Error::new(format!($($message)*)))
    };
}
