//! Which master a minion trusts.

use std::path::PathBuf;

use brine_proto::wire::Succession;

use crate::succession::successors;
use crate::{Fingerprint, PkiError, files};

const FORMAT: &str = "brine-pin-1";

/// A minion trusts the configured fingerprint if there is one, and otherwise the first master that it saw. It also
/// trusts a key that has replaced that one. The file lists the master's keys, oldest first.
#[derive(Clone, Debug)]
pub struct MasterPin {
    pub configured: Option<Fingerprint>,
    pub path: PathBuf,
}

impl MasterPin {
    /// The fingerprint that the master must have; `None` before first contact.
    pub fn expected(&self) -> Result<Option<Fingerprint>, PkiError> {
        Ok(self.lineage()?.pop())
    }

    /// Pins `seen` unless a master is pinned already, and returns the pin that then holds.
    pub fn settle(&self, seen: Fingerprint) -> Result<Fingerprint, PkiError> {
        files::read_or_create(&self.path, || file_text(&[self.configured.unwrap_or(seen)]))?;
        Ok(self.expected()?.unwrap_or(seen))
    }

    /// Moves the pin along the master's rotations, and returns it if it moved.
    pub fn follow(&self, chain: &[Succession]) -> Result<Option<Fingerprint>, PkiError> {
        let lineage = self.lineage()?;
        let later = lineage.last().map(|&pinned| successors(pinned, chain)).unwrap_or_default();
        if !later.is_empty() {
            files::replace(&self.path, &file_text(&[lineage, later.clone()].concat()))?;
        }
        Ok(later.last().copied())
    }

    fn lineage(&self) -> Result<Vec<Fingerprint>, PkiError> {
        let stored = files::read(&self.path).and_then(|text| text.map_or(Ok(Vec::new()), |text| self.parse(&text)));
        let Some(configured) = self.configured else { return stored };
        Ok(stored.ok().filter(|stored| stored.contains(&configured)).unwrap_or_else(|| vec![configured]))
    }

    fn parse(&self, text: &str) -> Result<Vec<Fingerprint>, PkiError> {
        let keys =
            text.strip_prefix(FORMAT).and_then(|rest| rest.split_whitespace().map(|key| key.parse().ok()).collect());
        keys.filter(|keys: &Vec<_>| !keys.is_empty())
            .ok_or_else(|| PkiError::file(&self.path, "it holds no fingerprint; set `master_finger` or delete it"))
    }
}

fn file_text(lineage: &[Fingerprint]) -> String {
    format!("{FORMAT} {}\n", lineage.iter().map(Fingerprint::to_string).collect::<Vec<_>>().join(" "))
}
