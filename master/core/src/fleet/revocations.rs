//! Keeps a copy of every revocation outside the store, so that restoring an older store revives no key and no token.
//!
//! The file has a first line that names its format, then one revocation on each line, as MessagePack in hex.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write as _};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use brine_master_api::Refusal;
use brine_proto::frame;
use brine_proto::text::count;
use brine_store::Store;
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::trust::{Revocation, Revoked, TrustWrite};
use parking_lot::Mutex;

use super::keys::Keys;
use crate::database::Database;
use crate::dispatch::Dispatch;

const FILE: &str = "revocations";
const FORMAT: &str = "brine-revocations-1";

pub(crate) struct RevocationLog {
    path: PathBuf,
    /// The revocations that could not be written yet.
    unwritten: Mutex<Vec<Revocation>>,
}

impl RevocationLog {
    pub(crate) fn new(data_dir: &Path) -> Self {
        Self { path: data_dir.join(FILE), unwritten: Mutex::default() }
    }

    /// Returns each revocation once, oldest first. A line that a crash cut short is skipped, and the store supplies it.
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

    /// This blocks on the disk. What cannot be written is tried again by the next call.
    pub(crate) fn add(&self, revocations: Vec<Revocation>) {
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

    /// Gives the store and the file each what only the other has. A master that notices a restore restarts, so it is
    /// enough to do this before it serves anyone.
    pub(crate) async fn reconcile(
        &self,
        database: &Database,
        keys: &Keys,
        dispatch: &Dispatch,
        master: &str,
    ) -> Result<(), Refusal> {
        let mut lost =
            self.read().map_err(|error| Refusal::invalid(format!("cannot read {}: {error}", self.path.display())))?;
        let mut stored = database.read(Store::revocations).await?;
        let ids = |all: &[Revocation]| all.iter().map(|revocation| revocation.id).collect::<HashSet<_>>();
        let (in_file, in_store) = (ids(&lost), ids(&stored));
        stored.retain(|revocation| !in_file.contains(&revocation.id));
        self.add(stored);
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
        let audit = AuditWrite::record(master, "revocations repeated", finding).into();
        database
            .write_all(lost.into_iter().map(|lost| TrustWrite::Repeat(lost).into()).chain([audit]).collect())
            .await?;
        minions.retain(|minion| !keys.has_accepted_key(minion));
        Ok(dispatch.close_all_for(&minions).await?)
    }
}
