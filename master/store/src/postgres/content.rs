//! The content of snapshots in a shared store, so that any master can serve a job that another accepted.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

use brine_proto::Digest;
use brine_tree::BlobStore;

use crate::error::{Fault, Result, damaged};
use crate::sql::cell::{Cell, cells};
use crate::sql::put::Put;
use crate::sql::{Access, Sql};
use crate::store::Store;

const PART_BYTES: u64 = 1 << 20;
/// A transaction takes no further file once it has this much.
const UPLOAD_BYTES: u64 = 32 << 20;
const CONTENTS: Put = Put::new("contents", &["digest"], "used_us");
const PARTS: Put = Put::new("content_parts", &["digest", "part"], "bytes");

/// Content is written outside the commits, under a lock of its own, so that a large file holds up no result.
fn lock_content(db: &mut dyn Sql) -> Result<()> {
    db.execute("SELECT pg_advisory_xact_lock('contents'::regclass::bigint)", &[]).map(drop)
}

fn upload(db: &mut dyn Sql, blobs: &BlobStore, digest: Digest, now_us: i64) -> Result<u64> {
    let unreadable = |error| Fault::Failed.because(format!("cannot read {}: {error}", blobs.path(digest).display()));
    if !blobs.verify(digest) {
        return Err(unreadable(std::io::ErrorKind::NotFound.into()));
    }
    let (mut file, mut bytes) = (File::open(blobs.path(digest)).map_err(unreadable)?, 0);
    for number in 0_i64.. {
        let mut part = Vec::new();
        let length = (&mut file).take(PART_BYTES).read_to_end(&mut part).map_err(unreadable)? as u64;
        db.put(&PARTS, cells![digest, number, part].into())?;
        bytes += length;
        if length < PART_BYTES {
            break;
        }
    }
    db.put(&CONTENTS, cells![digest, now_us].into()).map(|()| bytes)
}

impl Store {
    /// Marks the content that the store has as used now, and returns the digests that it lacks.
    fn touch_content(&self, mut digests: BTreeSet<Digest>) -> Result<BTreeSet<Digest>> {
        let [now] = cells![self.clock.now_us()];
        let parameters = [now, Cell::List(digests.iter().map(Digest::to_string).collect())];
        self.transact(Access::Write, |db| {
            lock_content(db)?;
            let sql = "UPDATE contents SET used_us = $1 WHERE digest = ANY($2) RETURNING digest";
            db.each(sql, &parameters, &mut |row| {
                digests.remove(&row.only()?);
                Ok(())
            })
        })?;
        Ok(digests)
    }

    /// Uploads whichever of these digests the store lacks.
    pub fn share_content(&self, blobs: &BlobStore, digests: BTreeSet<Digest>) -> Result<()> {
        let mut missing = self.touch_content(digests)?;
        while !missing.is_empty() {
            self.transact(Access::Write, |db| {
                lock_content(db)?;
                let mut bytes = 0;
                while let Some(digest) = (bytes < UPLOAD_BYTES).then(|| missing.pop_first()).flatten() {
                    bytes += upload(db, blobs, digest, self.clock.now_us())?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Copies content from the store into `blobs`, and returns whether the store has it.
    pub fn fetch_content(&self, blobs: &BlobStore, digest: Digest) -> Result<bool> {
        let unwritable =
            |error| Fault::Failed.because(format!("cannot write to {}: {error}", blobs.folder().display()));
        let mut blob = None;
        self.transact(Access::Autocommit, |db| {
            db.each("SELECT bytes FROM content_parts WHERE digest = $1 ORDER BY part", &cells![digest], &mut |row| {
                let blob = match &mut blob {
                    Some(blob) => blob,
                    None => blob.insert(blobs.begin().map_err(unwritable)?),
                };
                blob.write_all(&row.cell("bytes")?.bytes()?).map_err(unwritable)
            })
        })?;
        match blob {
            None => Ok(false),
            Some(blob) if blob.digest() == digest => blobs.finish(blob).map(|_| true).map_err(unwritable),
            Some(_) => Err(damaged(format!("the content {digest} does not match its hash"))),
        }
    }

    /// Removes what is not `wanted` and has not been used for `idle`.
    pub fn sweep_content(&self, wanted: BTreeSet<Digest>, idle: Duration) -> Result<()> {
        self.touch_content(wanted)?;
        self.transact(Access::Write, |db| {
            lock_content(db)?;
            let sql = "WITH unused AS (DELETE FROM contents WHERE used_us < $1 RETURNING digest)
                       DELETE FROM content_parts WHERE digest IN (SELECT digest FROM unused)";
            db.execute(sql, &cells![self.clock.ago_us(idle)]).map(drop)
        })
    }
}
