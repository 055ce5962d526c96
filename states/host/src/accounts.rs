//! Users and groups as the name service knows them.

use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::{Gid, Group, User};

use crate::error::{Error, Lack, Result};
use crate::handle::Host;
use crate::process::Credentials;
use crate::system::{self, Id};

fn answer<T>(kind: &str, name: &str, found: nix::Result<Option<T>>) -> Result<Option<T>> {
    match found {
        // Some name services say "no such entry" with an error number.
        Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
        found => found.map_err(|cause| Error::new(format!("cannot look up the {kind} {name}: {cause}"))),
    }
}

fn user_by_number(uid: u32) -> nix::Result<Option<User>> {
    system::ask(|system| system.user(Id::Number(uid)))
}

fn group_by_number(gid: u32) -> nix::Result<Option<Group>> {
    system::ask(|system| system.group(Id::Number(gid)))
}

/// By name, or else by number.
pub fn find_user(name: &str) -> Result<Option<User>> {
    match (answer("user", name, system::ask(|system| system.user(Id::Name(name))))?, name.parse()) {
        (None, Ok(uid)) => answer("user", name, user_by_number(uid)),
        (found, _) => Ok(found),
    }
}

/// By name, or else by number.
pub fn find_group(name: &str) -> Result<Option<Group>> {
    match (answer("group", name, system::ask(|system| system.group(Id::Name(name))))?, name.parse()) {
        (None, Ok(gid)) => answer("group", name, group_by_number(gid)),
        (found, _) => Ok(found),
    }
}

pub fn user_name(uid: u32) -> String {
    user_by_number(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

pub fn group_name(gid: u32) -> String {
    group_by_number(gid).ok().flatten().map_or_else(|| gid.to_string(), |group| group.name)
}

pub fn current_user() -> Option<User> {
    user_by_number(system::own_uid()).ok().flatten()
}

/// The primary group and every other that `user` is in.
pub fn group_ids(user: &User) -> Result<Vec<u32>> {
    let groups = answer("groups of", &user.name, system::ask(|system| system.groups_of(user)).map(Some))?;
    Ok(groups.into_iter().flatten().map(Gid::as_raw).collect())
}

/// `None` for the user that Brine already runs as.
pub fn credentials(user: &User, gid: Option<u32>) -> Result<Option<Credentials>> {
    if user.uid.as_raw() == system::own_uid() && gid.is_none() {
        return Ok(None);
    }
    Ok(Some(Credentials { uid: user.uid.as_raw(), gid: gid.unwrap_or(user.gid.as_raw()), groups: group_ids(user)? }))
}

/// Replaces a leading `~` or `~user` with that home folder.
pub fn expand_home(path: &str) -> PathBuf {
    let home = path.strip_prefix('~').and_then(|rest| {
        let (name, below) = rest.split_once('/').unwrap_or((rest, ""));
        let user = if name.is_empty() { current_user() } else { find_user(name).ok()? }?;
        Some(user.dir.join(below.trim_start_matches('/')))
    });
    home.unwrap_or_else(|| path.into())
}

pub fn no_such(kind: &str, name: &str) -> Error {
    Error::lacking(Lack::Other, format!("the {kind} {name} does not exist"))
}

impl Host {
    pub fn user(&self, name: &str) -> Result<User> {
        find_user(name)?.ok_or_else(|| no_such("user", name))
    }

    /// A number is accepted even if no account has it.
    pub fn uid(&self, name: &str) -> Result<u32> {
        name.parse().or_else(|_| Ok(self.user(name)?.uid.as_raw()))
    }

    /// A number is accepted even if no group has it.
    pub fn gid(&self, name: &str) -> Result<u32> {
        name.parse().or_else(|_| Ok(find_group(name)?.ok_or_else(|| no_such("group", name))?.gid.as_raw()))
    }
}
