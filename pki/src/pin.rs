//! Which master a minion trusts.

use std::path::PathBuf;

use crate::{Fingerprint, PkiError, files};

const FORMAT: &str = "brine-pin-1 ";

/// The configured fingerprint if there is one, else that of the first master seen.
#[derive(Clone, Debug)]
pub struct MasterPin {
    pub configured: Option<Fingerprint>,
    pub path: PathBuf,
}

impl MasterPin {
    /// The fingerprint that the master must have; `None` before first contact.
    pub fn expected(&self) -> Result<Option<Fingerprint>, PkiError> {
        if self.configured.is_some() {
            return Ok(self.configured);
        }
        files::read(&self.path)?.map(|text| self.parse(&text)).transpose()
    }

    /// Pins `seen` unless a master is pinned already, and returns the pin that then holds.
    pub fn settle(&self, seen: Fingerprint) -> Result<Fingerprint, PkiError> {
        let first = self.configured.unwrap_or(seen);
        let stored = self.parse(&files::read_or_create(&self.path, || format!("{FORMAT}{first}\n"))?);
        self.configured.map_or(stored, Ok)
    }

    fn parse(&self, text: &str) -> Result<Fingerprint, PkiError> {
        let fingerprint = text.strip_prefix(FORMAT).and_then(|digits| digits.parse().ok());
        fingerprint
            .ok_or_else(|| PkiError::file(&self.path, "it holds no fingerprint; set `master_finger` or delete it"))
    }
}
