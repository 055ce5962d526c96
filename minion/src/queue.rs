//! The queue of state runs, shared by the daemon's workers and `minion call`.
//!
//! A place in it is a file named `NUMBER-JID` that its process keeps locked. The kernel frees the lock however the
//! process ends, so nothing can leave the queue blocked, and the daemon need not be running.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use brine_proto::JobId;
use serde::{Deserialize, Serialize};

use crate::journal::is_locked;

const FOLDER: &str = "queue";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ticket(PathBuf);

impl Ticket {
    /// Takes the last place for whoever holds the lock on `locked`.
    pub(crate) fn for_locked_file(data_dir: &Path, jid: &JobId, locked: &Path) -> io::Result<Self> {
        Ok(Self::take(data_dir, jid, |path| fs::hard_link(locked, path))?.0)
    }

    /// Takes the last place, which lasts while the file is open.
    pub(crate) fn for_this_process(data_dir: &Path, jid: &JobId) -> io::Result<(Self, File)> {
        Self::take(data_dir, jid, |path| File::create_new(path).and_then(|file| file.lock().map(|()| file)))
    }

    fn take<T>(data_dir: &Path, jid: &JobId, create: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<(Self, T)> {
        let folder = data_dir.join(FOLDER);
        fs::create_dir_all(&folder)?;
        let counter = File::open(&folder)?;
        counter.lock()?;
        let last = places(&folder).pop().and_then(|name| name.split_once('-')?.0.parse::<u64>().ok());
        let path = folder.join(format!("{:020}-{jid}", last.map_or(0, |last| last + 1)));
        create(&path).map(|created| (Self(path), created))
    }

    /// The jobs that are ahead, first to last. Only the first and the last are known to be alive.
    pub(crate) fn ahead(&self) -> Vec<String> {
        let (Some(folder), Some(own)) = (self.0.parent(), self.0.file_name().and_then(|name| name.to_str())) else {
            return Vec::new();
        };
        let mut ahead: std::collections::VecDeque<_> =
            places(folder).into_iter().filter(|name| name.as_str() < own).collect();
        let has_left = |name: &mut String| {
            let path = folder.join(name);
            let left = !File::open(&path).is_ok_and(|file| is_locked(&file));
            if left {
                let _ = fs::remove_file(path);
            }
            left
        };
        while ahead.pop_front_if(has_left).is_some() {}
        while ahead.pop_back_if(has_left).is_some() {}
        ahead.iter().filter_map(|name| name.split_once('-')).map(|(_, jid)| jid.to_owned()).collect()
    }

    pub(crate) fn leave(self) {
        let _ = fs::remove_file(self.0);
    }
}

fn places(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| name.starts_with(|c: char| c.is_ascii_digit()));
    names.sort();
    names
}
