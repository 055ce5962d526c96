//! The queue of state runs, shared by the daemon's workers and `minion call`.
//!
//! Each ticket is a file named `NUMBER-JID` that its process keeps locked. The kernel frees the lock however the
//! process ends, so nothing can leave the queue blocked, and the daemon need not be running.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use brine_proto::JobId;
use serde::{Deserialize, Serialize};

use crate::journal::{Header, is_locked, write_header};

const FOLDER: &str = "queue";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ticket(PathBuf);

impl Ticket {
    /// Joins the queue on behalf of whoever holds the lock on `locked`.
    pub(crate) fn for_locked_file(data_dir: &Path, jid: &JobId, locked: &Path) -> io::Result<Self> {
        Ok(Self::take(data_dir, jid, |path| fs::hard_link(locked, path))?.0)
    }

    /// Joins the queue for as long as the returned file is open.
    pub(crate) fn for_this_process(data_dir: &Path, jid: &JobId, header: &Header) -> io::Result<(Self, File)> {
        let (ticket, file) =
            Self::take(data_dir, jid, |path| File::create_new(path).and_then(|file| file.lock().map(|()| file)))?;
        // Only `saltutil.running` reads this, so a full disk must not stop the run.
        let _ = write_header(&file, header);
        Ok((ticket, file))
    }

    pub(crate) fn queue(data_dir: &Path) -> PathBuf {
        data_dir.join(FOLDER)
    }

    /// The job and the file of every ticket. Each file begins like a journal.
    pub(crate) fn all(data_dir: &Path) -> impl Iterator<Item = (String, PathBuf)> {
        let folder = data_dir.join(FOLDER);
        let names = places(&folder).unwrap_or_default().into_iter();
        names.filter_map(move |name| Some((name.split_once('-')?.1.to_owned(), folder.join(&name))))
    }

    fn take<T>(data_dir: &Path, jid: &JobId, create: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<(Self, T)> {
        let folder = data_dir.join(FOLDER);
        fs::create_dir_all(&folder)?;
        let counter = File::open(&folder)?;
        counter.lock()?;
        let last = places(&folder)?.pop().and_then(|name| name.split_once('-')?.0.parse::<u64>().ok());
        let path = folder.join(format!("{:020}-{jid}", last.map_or(0, |last| last + 1)));
        create(&path).map(|created| (Self(path), created))
    }

    /// The jobs that are ahead, first to last. Only the first and the last are known to be alive. A ticket that cannot
    /// be checked is an error, and never counts as released.
    pub(crate) fn ahead(&self) -> io::Result<Vec<String>> {
        let (folder, own) = (self.folder(), self.0.file_name().unwrap_or_default().to_string_lossy());
        let mut ahead = VecDeque::from(places(folder)?);
        let position = ahead.iter().position(|name| *name == own);
        ahead.truncate(position.ok_or_else(|| io::Error::other("this run's place in it has been deleted"))?);
        while ahead.front().map_or(Ok(false), |name| has_left(&folder.join(name)))? {
            ahead.pop_front();
        }
        while ahead.back().map_or(Ok(false), |name| has_left(&folder.join(name)))? {
            ahead.pop_back();
        }
        Ok(ahead.iter().filter_map(|name| name.split_once('-')).map(|(_, jid)| jid.to_owned()).collect())
    }

    pub(crate) fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub(crate) fn leave(self) {
        let _ = fs::remove_file(self.0);
    }
}

/// Whether the ticket's process has ended. If so, the ticket is removed.
fn has_left(ticket: &Path) -> io::Result<bool> {
    match File::open(ticket) {
        Ok(file) if is_locked(&file) => Ok(false),
        Ok(_) => {
            let _ = fs::remove_file(ticket);
            Ok(true)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot open {}: {error}", ticket.display()))),
    }
}

fn places(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| entry.map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut names: Vec<String> = fs::read_dir(folder)?.map(name).collect::<io::Result<_>>()?;
    names.retain(|name| name.starts_with(|c: char| c.is_ascii_digit()));
    names.sort();
    Ok(names)
}
