//! Users and groups as the name service knows them.

use std::ffi::CString;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::{Gid, Group, Uid, User};

use crate::error::{Error, Lack, Result};
use crate::handle::Host;
use crate::process::Credentials;

fn answer<T>(kind: &str, name: &str, found: nix::Result<Option<T>>) -> Result<Option<T>> {
    match found {
        // Some name services say "no such entry" with an error number.
        Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
        found => found.map_err(|cause| Error::new(format!("cannot look up the {kind} {name}: {cause}"))),
    }
}

/// By name, or else by number.
pub fn find_user(name: &str) -> Result<Option<User>> {
    match (answer("user", name, User::from_name(name))?, name.parse()) {
        (None, Ok(uid)) => answer("user", name, User::from_uid(Uid::from_raw(uid))),
        (found, _) => Ok(found),
    }
}

/// By name, or else by number.
pub fn find_group(name: &str) -> Result<Option<Group>> {
    match (answer("group", name, Group::from_name(name))?, name.parse()) {
        (None, Ok(gid)) => answer("group", name, Group::from_gid(Gid::from_raw(gid))),
        (found, _) => Ok(found),
    }
}

pub fn user_name(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

pub fn group_name(gid: u32) -> String {
    Group::from_gid(Gid::from_raw(gid)).ok().flatten().map_or_else(|| gid.to_string(), |group| group.name)
}

pub fn current_user() -> Option<User> {
    User::from_uid(Uid::effective()).ok().flatten()
}

/// The primary group and every other that `user` is in.
pub fn group_ids(user: &User) -> Result<Vec<u32>> {
    let name = CString::new(user.name.as_str()).unwrap_or_default();
    let groups = answer("groups of", &user.name, nix::unistd::getgrouplist(&name, user.gid).map(Some))?;
    Ok(groups.into_iter().flatten().map(Gid::as_raw).collect())
}

/// `None` for the user that Brine already runs as.
pub fn credentials(user: &User, gid: Option<u32>) -> Result<Option<Credentials>> {
    if user.uid == Uid::effective() && gid.is_none() {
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

#[expect(clippy::unused_self, reason = "checks reach the host through their handle")]
impl Host {
    pub fn user(&self, name: &str) -> Result<User> {
        find_user(name)?.ok_or_else(|| no_such("user", name))
    }

    /// A number needs no account.
    pub fn uid(&self, name: &str) -> Result<u32> {
        name.parse().or_else(|_| Ok(self.user(name)?.uid.as_raw()))
    }

    /// A number needs no group.
    pub fn gid(&self, name: &str) -> Result<u32> {
        name.parse().or_else(|_| Ok(find_group(name)?.ok_or_else(|| no_such("group", name))?.gid.as_raw()))
    }
}
