//! Names the temporary files in which new content is written, and removes those that a killed job left behind.
//!
//! A job that writes keeps a locked record of the folders that hold its drafts. The next job that writes cleans up
//! after each record that is no longer locked. None of this may fail a write, since that write may be freeing the disk.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::handle::Writer;

const PREFIX: &str = ".brine-";

struct Drafts {
    /// Every draft's name starts with this, which is also the name of the record.
    stem: String,
    record: Option<NamedTempFile>,
    folders: HashSet<PathBuf>,
}

impl Writer<'_> {
    /// An unused name in `folder`.
    pub(crate) fn draft_name(&self, folder: &Path) -> OsString {
        let shared = self.shared::<Mutex<Option<Drafts>>>();
        let mut drafts = shared.lock();
        let drafts = drafts.get_or_insert_with(|| {
            let stem = format!("{PREFIX}{:012x}", fastrand::u64(..1 << 48));
            Drafts { record: self.start_record(&stem), stem, folders: HashSet::new() }
        });
        if let Some(record) = &mut drafts.record
            && drafts.folders.insert(folder.to_owned())
        {
            let _ = record.write_all(&[folder.as_os_str().as_bytes(), b"\0"].concat());
        }
        format!("{}{:012x}", drafts.stem, fastrand::u64(..1 << 48)).into()
    }

    fn start_record(&self, stem: &str) -> Option<NamedTempFile> {
        let records = self.data_folder("drafts").ok()?;
        for record in fs::read_dir(&records).ok()?.flatten() {
            self.clear_up_after(&record.path());
        }
        let record = tempfile::Builder::new().prefix(stem).rand_bytes(0).tempfile_in(records).ok()?;
        record.as_file().lock().ok().map(|()| record)
    }

    fn clear_up_after(&self, record: &Path) -> Option<()> {
        let stem = record.file_name()?.to_str().filter(|stem| stem.starts_with(PREFIX))?;
        let _lock = File::open(record).ok().filter(|file| file.try_lock().is_ok())?;
        for folder in fs::read(record).ok()?.split(|byte| *byte == 0).filter(|folder| !folder.is_empty()) {
            let Ok(folder) = self.inspect(Path::new(OsStr::from_bytes(folder))) else { continue };
            let names = fs::read_dir(&folder.path).into_iter().flatten().flatten().map(|entry| entry.file_name());
            for name in names.filter(|name| name.as_bytes().starts_with(stem.as_bytes())) {
                let _ = self.remove(&folder.path.below(name));
            }
        }
        fs::remove_file(record).ok()
    }
}
