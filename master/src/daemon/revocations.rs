//! Keeps a copy of every revocation outside the store, so that restoring an older store revives no key and no token.
//!
//! The file has a first line that names its format, then one revocation on each line, as MessagePack in hex.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write as _};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use brine_console::{Failure, count};
use brine_proto::frame;
use parking_lot::Mutex;

use super::{Master, storage};
use crate::store::{AuditEntry, Revocation, Revoked, Store, Write};

const FILE: &str = "revocations";
const FORMAT: &str = "brine-revocations-1";

pub(super) struct RevocationLog {
    path: PathBuf,
    /// What the disk has not taken yet.
    unwritten: Mutex<Vec<Revocation>>,
}

impl RevocationLog {
    pub(super) fn new(data_dir: &Path) -> Self {
        Self { path: data_dir.join(FILE), unwritten: Mutex::default() }
    }

    /// Oldest first, each once. A line that a crash cut short is passed over, and copied from the store again.
    fn read(&self) -> io::Result<Vec<Revocation>> {
        let text = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            text => text?,
        };
        let lines = text.split(|byte| *byte == b'\n');
        let mut all: Vec<Revocation> =
            lines.filter_map(|line| frame::from_bytes(&hex::decode(line).ok()?).ok()).collect();
        let mut seen = HashSet::new();
        all.retain(|revocation| seen.insert(revocation.id));
        Ok(all)
    }

    /// Blocks on the disk. What cannot be written is tried again by the next call.
    pub(super) fn add(&self, revocations: Vec<Revocation>) {
        let mut unwritten = self.unwritten.lock();
        let is_news = !revocations.is_empty();
        unwritten.extend(revocations);
        if unwritten.is_empty() {
            return;
        }
        match self.append(&unwritten) {
            Ok(()) => unwritten.clear(),
            Err(error) if is_news => {
                tracing::error!("cannot write {}, and will try again: {error}", self.path.display())
            }
            Err(_) => {}
        }
    }

    fn append(&self, revocations: &[Revocation]) -> io::Result<()> {
        let mut file = File::options().append(true).create(true).mode(0o600).open(&self.path)?;
        let is_new = file.metadata()?.len() == 0;
        let mut text = if is_new { FORMAT.to_owned() } else { String::new() };
        for revocation in revocations {
            // The line break comes first, so that it also ends a line that was cut short.
            text += &format!("\n{}", hex::encode(frame::to_bytes(revocation)));
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        self.path.parent().filter(|_| is_new).map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }
}

impl Master {
    /// Gives the store and the file each what only the other has. A master that notices a restore starts afresh, so
    /// doing this before it serves anyone is enough.
    pub(super) async fn reconcile_revocations(&self) -> Result<(), Failure> {
        let log = &self.revocations;
        let mut lost =
            log.read().map_err(|error| Failure::usage(format!("cannot read {}: {error}", log.path.display())))?;
        let mut stored = self.read(Store::revocations).await.map_err(storage::failure)?;
        let ids = |all: &[Revocation]| all.iter().map(|revocation| revocation.id).collect::<HashSet<_>>();
        let (in_file, in_store) = (ids(&lost), ids(&stored));
        stored.retain(|revocation| !in_file.contains(&revocation.id));
        log.add(stored);
        lost.retain(|revocation| !in_store.contains(&revocation.id));
        if lost.is_empty() {
            return Ok(());
        }
        let finding =
            format!("the store had lost {} of keys or tokens, as after a restore", count(lost.len(), "revocation"));
        tracing::warn!("{finding}; making them again");
        let mut minions = Vec::new();
        for revocation in &lost {
            if let Revoked::RejectedKey { minion, .. } | Revoked::DeletedKey { minion, .. } = &revocation.revoked {
                minions.push(minion.clone());
            }
        }
        let audit = Write::Audit(AuditEntry::now(&self.name, "revocations repeated", finding));
        self.writer
            .write(lost.into_iter().map(Write::Revoke).chain([audit]).collect())
            .await
            .map_err(storage::failure)?;
        minions.retain(|minion| !self.keys.has_accepted_key(minion));
        self.dispatch.abandon(&minions).await.map_err(storage::failure)
    }
}
