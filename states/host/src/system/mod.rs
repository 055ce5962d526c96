//! The lowest level of looking at the host: files, accounts and the answers of commands.
//!
//! Every check ends in these calls, so a test can [`substitute`] a made-up [`System`] and plan without a host. Nothing
//! here writes. A state should prefer the methods of [`Host`](crate::Host), which refuse planted links and word errors.

mod interface;
mod linux;

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use self::interface::{Id, Links, System};
use self::linux::Linux;
pub(crate) use self::linux::{names_in, open_without_links};
use crate::stat::FileStat;

thread_local! {
    static SUBSTITUTE: RefCell<Option<Rc<dyn System>>> = const { RefCell::new(None) };
}

/// Runs `work` while `system` answers all that this thread asks of the host. A [`Writer`](crate::Writer) is not
/// affected, so `work` must apply no plan.
pub fn substitute<T>(system: Rc<dyn System>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Rc<dyn System>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            SUBSTITUTE.set(self.0.take());
        }
    }

    let _restore = Restore(SUBSTITUTE.replace(Some(system)));
    work()
}

pub(crate) fn ask<T>(question: impl FnOnce(&dyn System) -> T) -> T {
    question(SUBSTITUTE.with_borrow(Clone::clone).as_deref().unwrap_or(&Linux))
}

/// Of the file that `path` leads to.
pub fn stat(path: impl AsRef<Path>) -> io::Result<FileStat> {
    ask(|system| system.stat(path.as_ref()))
}

/// Of `path` itself, even if it is a link.
pub fn link_stat(path: impl AsRef<Path>) -> io::Result<FileStat> {
    ask(|system| system.link_stat(path.as_ref()))
}

pub fn exists(path: impl AsRef<Path>) -> bool {
    stat(path).is_ok()
}

pub fn is_file(path: impl AsRef<Path>) -> bool {
    stat(path).is_ok_and(|found| found.is_file())
}

pub fn is_dir(path: impl AsRef<Path>) -> bool {
    stat(path).is_ok_and(|found| found.is_dir())
}

pub fn is_executable(path: impl AsRef<Path>) -> bool {
    stat(path).is_ok_and(|found| found.is_executable())
}

pub fn canonicalize(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    ask(|system| system.canonicalize(path.as_ref()))
}

pub fn open(path: impl AsRef<Path>) -> io::Result<File> {
    ask(|system| system.open(path.as_ref(), Links::Follow))
}

pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

pub fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    io::read_to_string(open(path)?)
}

/// The names in a folder, sorted.
pub fn list(folder: impl AsRef<Path>) -> io::Result<Vec<OsString>> {
    ask(|system| system.list(folder.as_ref(), Links::Follow))
}

/// The user that Brine runs as.
pub fn own_uid() -> u32 {
    ask(|system| system.own_ids()).0
}

/// The group that Brine runs as.
pub fn own_gid() -> u32 {
    ask(|system| system.own_ids()).1
}
