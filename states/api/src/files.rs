//! Planning that the states which write files have in common: owners, parent folders and diffs.

use brine_host::content::Content;
use brine_host::files::{Action, Attributes, Mode};
use brine_host::path::{PathInfo, unready};
use brine_host::stat::FileStat;
use brine_host::{Error, Lack, Result, accounts};
use brine_proto::Map;
use brine_secrets::{MAX_DIFFED_BYTES, Secrets, diff_without_secrets};

use crate::arguments;
use crate::arguments::Line;
use crate::handle::ReadHandle;
use crate::plan::Plan;

arguments! {
    pub struct Ownership {
        /// The owner, by name or number.
        pub user: Option<Line>,
        /// The group, by name or number.
        pub group: Option<Line>,
    }
}

/// [`Attributes`], with the names by which a state asked for them.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub attributes: Attributes,
    user: String,
    group: String,
}

impl Ownership {
    pub fn look_up(&self, host: &ReadHandle) -> Result<Wanted> {
        let user = self.user.as_deref().filter(|name| !name.is_empty());
        let group = self.group.as_deref().filter(|name| !name.is_empty());
        let uid = user.map(|name| host.uid(name)).transpose()?;
        let gid = group.map(|name| host.gid(name)).transpose()?;
        let (user, group) = (user.unwrap_or_default().to_owned(), group.unwrap_or_default().to_owned());
        Ok(Wanted { attributes: Attributes { uid, gid, mode: None }, user, group })
    }
}

impl Wanted {
    pub fn with_mode(&self, mode: Option<Mode>) -> Self {
        Self { attributes: self.attributes.with_mode(mode), ..self.clone() }
    }

    /// Fills in the owner and the group where the state names none.
    pub fn or_owner(mut self, uid: Option<u32>, gid: u32) -> Self {
        if let (None, Some(uid)) = (self.attributes.uid, uid) {
            (self.attributes.uid, self.user) = (Some(uid), accounts::user_name(uid));
        }
        if self.attributes.gid.is_none() {
            (self.attributes.gid, self.group) = (Some(gid), accounts::group_name(gid));
        }
        self
    }

    pub fn only(mut self, user: bool, group: bool) -> Self {
        self.attributes.uid = self.attributes.uid.filter(|_| user);
        self.attributes.gid = self.attributes.gid.filter(|_| group);
        self
    }

    /// The `user`, `group` and `mode` in which `entry` differs, or all that are wanted of something new.
    pub fn differences(&self, entry: Option<&FileStat>) -> Map {
        let (wanted, found) = (self.attributes, entry.map(Attributes::of).unwrap_or_default());
        let mut changes = Map::new();
        if wanted.uid.is_some() && wanted.uid != found.uid {
            changes.insert("user", &self.user);
        }
        if wanted.gid.is_some() && wanted.gid != found.gid {
            changes.insert("group", &self.group);
        }
        if let Some(mode) =
            wanted.mode.filter(|mode| Some(*mode) != found.mode && !entry.is_some_and(FileStat::is_symlink))
        {
            changes.insert("mode", Mode(mode).to_string());
        }
        changes
    }
}

impl Plan {
    /// Makes the folders above a path, or fails if they are missing and may not be made.
    pub fn make_parents(&mut self, path_info: &PathInfo, allowed: bool, attributes: Attributes) -> Result<()> {
        if let Some(obstacle) = path_info.missing_parents.first().filter(|_| path_info.is_blocked) {
            return Err(unready(obstacle, format!("{} is not a folder", obstacle.display())));
        }
        if let Some(parent) = path_info.missing_parents.last().filter(|_| !allowed) {
            let message = format!("the folder {} does not exist", parent.display());
            return Err(Error::lacking(Lack::Folder, message));
        }
        for parent in &path_info.missing_parents {
            self.add(parent.change(Action::MakeFolder(attributes)), Map::new());
        }
        Ok(())
    }
}

/// How `new` differs from `old`, for a state's `changes`. With `is_secret`, it shows only which lines differ.
pub fn diff(old: &Content, new: &Content, secrets: &Secrets, is_secret: bool) -> Result<String> {
    let (Some(old), Some(new)) = (old.load_within(MAX_DIFFED_BYTES)?, new.load_within(MAX_DIFFED_BYTES)?) else {
        return Ok("Replace large file".into());
    };
    if old.contains(&0) || new.contains(&0) {
        return Ok("Replace binary file".into());
    }
    Ok(diff_without_secrets(&String::from_utf8_lossy(&old), &String::from_utf8_lossy(&new), secrets, is_secret))
}
