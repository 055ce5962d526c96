//! A file for each job, made durable before the job starts. Its existence keeps the job from running twice.
//!
//! It stays in `active` until the master has stored its ending, then in `done` until it is too old or there are too
//! many. The worker holds a lock on it for life, which is how anyone can tell that the worker still runs.
//!
//! The journal of a `minion call` is in `calls`. Its process removes it once the master has it all, or leaves it to the daemon.

mod format;
mod reader;
mod writer;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_proto::{JobId, frame};

pub(crate) use self::format::Header;
use self::format::{Kind, MAGIC, append_record};
pub(crate) use self::reader::{End, JournalReader};
pub(crate) use self::writer::JournalWriter;

/// Space that is given up when the disk fills, so that a job that frees some can still be journalled.
const RESERVE_BYTES: u64 = 1 << 20;
const FREE_BYTES_BEFORE_RESERVING: u64 = 4 * RESERVE_BYTES;

pub(crate) fn is_locked(file: &File) -> bool {
    file.try_lock_shared().map(|()| file.unlock()).is_err()
}

pub(crate) fn write_header(mut file: &File, header: &Header) -> io::Result<()> {
    let mut bytes = MAGIC.to_vec();
    append_record(&mut bytes, Kind::Header, &frame::to_bytes(header));
    file.write_all(&bytes)
}

#[derive(Clone, Debug)]
pub(crate) struct Journals {
    folder: PathBuf,
}

impl Journals {
    pub(crate) fn new(data_dir: &Path) -> Self {
        Self { folder: data_dir.join("journal") }
    }

    pub(crate) fn path(&self, jid: &JobId) -> PathBuf {
        self.folder.join("active").join(jid.as_str())
    }

    fn done_path(&self, jid: &JobId) -> PathBuf {
        self.folder.join("done").join(jid.as_str())
    }

    /// The jobs whose endings the master has not confirmed.
    pub(crate) fn active(&self) -> Vec<JobId> {
        self.list("active")
    }

    /// Oldest first.
    fn list(&self, folder: &str) -> Vec<JobId> {
        let entries = fs::read_dir(self.folder.join(folder)).into_iter().flatten().flatten();
        let mut jids: Vec<JobId> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        jids.sort_unstable();
        jids
    }

    /// The journal of a job that was received before. If the lookup fails, the job counts as received, or it could run
    /// twice.
    pub(crate) fn find(&self, jid: &JobId) -> Option<PathBuf> {
        let may_exist =
            |path: &PathBuf| path.try_exists().unwrap_or_else(|error| error.kind() != io::ErrorKind::NotADirectory);
        [self.call_path(jid), self.path(jid), self.done_path(jid)].into_iter().find(may_exist)
    }

    pub(crate) fn call_path(&self, jid: &JobId) -> PathBuf {
        self.folder.join("calls").join(jid.as_str())
    }

    pub(crate) fn calls(&self) -> Vec<JobId> {
        self.list("calls")
    }

    /// A locked journal with its header.
    pub(crate) fn create_for_call(&self, jid: &JobId, header: &Header) -> io::Result<File> {
        let path = self.call_path(jid);
        let file = Self::create_at(&path)?;
        let begun = write_header(&file, header);
        begun.map(|()| file).inspect_err(|_| drop(fs::remove_file(path)))
    }

    /// Turns the journal of a call whose process has gone into that of the job `jid`.
    pub(crate) fn adopt_call(&self, call: &JobId, jid: &JobId) -> io::Result<()> {
        fs::create_dir_all(self.folder.join("active"))?;
        fs::rename(self.call_path(call), self.path(jid))
    }

    /// An empty, locked journal. The lock passes to whoever inherits the file.
    pub(crate) fn create(&self, jid: &JobId) -> io::Result<File> {
        Self::create_at(&self.path(jid))
    }

    pub(crate) fn create_at(path: &Path) -> io::Result<File> {
        let create = || OpenOptions::new().append(true).create_new(true).mode(0o600).open(path);
        let file = create().or_else(|_| fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| create()))?;
        file.lock()?;
        Ok(file)
    }

    /// Once this has returned, the job may start.
    pub(crate) fn commit(&self, file: &File, header: &Header) -> io::Result<()> {
        write_header(file, header)?;
        // Only the name has to survive a power cut: a journal without content still says that the job came.
        File::open(self.folder.join("active"))?.sync_all()
    }

    /// Removes the journal of a job that never started.
    pub(crate) fn discard(&self, jid: &JobId) {
        let _ = fs::remove_file(self.path(jid));
    }

    pub(crate) fn retire(&self, jid: &JobId) {
        let retire = || fs::rename(self.path(jid), self.done_path(jid));
        // If this fails, the job is merely reported once more after a restart.
        let _ = retire().or_else(|_| fs::create_dir_all(self.folder.join("done")).and_then(|()| retire()));
    }

    /// Returns whether that freed anything.
    pub(crate) fn release_reserve(&self) -> bool {
        fs::remove_file(self.folder.join("reserve")).is_ok()
    }

    /// Removes the oldest confirmed journals beyond the limits, and restores the reserve.
    pub(crate) fn tidy(&self, keep: Duration, max_bytes: u64) {
        // Only the ids are held, since there can be tens of thousands.
        let done = self.list("done");
        let mut kept_bytes = 0;
        for path in done.iter().rev().map(|jid| self.done_path(jid)) {
            let Ok(metadata) = path.metadata() else { continue };
            kept_bytes += metadata.len().max(metadata.blocks() * 512);
            if kept_bytes > max_bytes
                || metadata.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > keep))
            {
                let _ = fs::remove_file(path);
            }
        }
        let _ = self.make_reserve();
    }

    fn make_reserve(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let disk = rustix::fs::statvfs(&self.folder)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) >= FREE_BYTES_BEFORE_RESERVING {
            let reserve = File::create_new(self.folder.join("reserve"))?;
            rustix::fs::fallocate(reserve, rustix::fs::FallocateFlags::empty(), 0, RESERVE_BYTES)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use brine_proto::job::{Ending, Event};

    use super::*;
    use crate::clock::Moment;

    #[test]
    fn a_journal_cut_at_any_byte_gives_its_whole_events_and_no_ending() {
        let folder = tempfile::tempdir().unwrap();
        let (journals, jid) = (Journals::new(folder.path()), "20260101000000000000".parse().unwrap());
        let file = journals.create(&jid).unwrap();
        let header = Header {
            function: "a.b".into(),
            worker: 1,
            received: Moment::now(),
            boot_id: String::new(),
            unrecorded: None,
        };
        journals.commit(&file, &header).unwrap();
        let mut writer = JournalWriter::new(file);
        let mut boundaries = Vec::new();
        for event in [Event::Started, Event::Warning("careful".into())] {
            writer.event(event);
            boundaries.push(journals.path(&jid).metadata().unwrap().len() as usize);
        }
        let read = || JournalReader::open(&journals.path(&jid)).unwrap().next_batch().unwrap();
        assert_eq!((read().events.len(), read().end), (2, None), "a live worker's journal has not ended");

        let ending = Ending::returned(true, "done".into());
        writer.end(&ending);
        drop(writer);
        assert_eq!(read().end, Some(End::Written(ending)));

        let whole = fs::read(journals.path(&jid)).unwrap();
        for length in 0..whole.len() {
            fs::write(journals.path(&jid), &whole[..length]).unwrap();
            let batch = read();
            assert_eq!(batch.events.len(), boundaries.iter().filter(|&&end| end <= length).count());
            assert!(matches!(batch.end, Some(End::Abandoned { .. })), "cut at {length}: {batch:?}");
        }
    }
}
