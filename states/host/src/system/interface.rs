//! The questions that a check can ask of a host.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Group, User};

use crate::error::Result;
use crate::process::{Command, Output};
use crate::stat::FileStat;

/// What to do about symbolic links anywhere in a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Links {
    Follow,
    Refuse,
}

/// How a user or a group is looked up.
#[derive(Clone, Copy)]
pub enum Id<'a> {
    Name(&'a str),
    Number(u32),
}

pub trait System {
    fn stat(&self, path: &Path) -> io::Result<FileStat>;
    fn link_stat(&self, path: &Path) -> io::Result<FileStat>;
    fn read_link(&self, path: &Path) -> io::Result<PathBuf>;
    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf>;
    /// Whether `path` is a folder, with no link on the way to it.
    fn is_plain_folder(&self, path: &Path) -> bool;
    /// Opens a file to read.
    fn open(&self, path: &Path, links: Links) -> io::Result<File>;
    /// The names in a folder, sorted.
    fn list(&self, folder: &Path, links: Links) -> io::Result<Vec<OsString>>;

    /// The effective user and group.
    fn own_ids(&self) -> (u32, u32);
    fn user(&self, id: Id) -> nix::Result<Option<User>>;
    fn group(&self, id: Id) -> nix::Result<Option<Group>>;
    /// The primary group and every other that `user` is in.
    fn groups_of(&self, user: &User) -> nix::Result<Vec<Gid>>;

    /// What `command` gives, or `None` if it has to be run to find out.
    fn output_of(&self, command: &Command) -> Option<Result<Output>>;

    /// The status and the body that a daemon's socket gives for `GET target`, or `None` if it has to be asked.
    fn answer_to(&self, _target: &str) -> Option<Result<(u32, Vec<u8>)>> {
        None
    }
}
