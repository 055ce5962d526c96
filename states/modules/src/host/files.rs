//! The changes that a plan can make to files, and the planning that states share.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use brine_proto::Map;

use super::content::Content;
use super::path::{Place, RealPath, unready};
use super::{Host, Writer, accounts};
use crate::error::Lack;
use crate::typed::{Change, Effect, Line, Mode, Plan, Report, arguments};
use crate::{Error, Result};

/// Owner and mode. What is absent is left as it is, or as the system makes it for something new.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Attributes {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mode: Option<u32>,
}

impl Attributes {
    /// Of the system's own configuration files.
    pub(crate) const PUBLIC: Self = Self { uid: None, gid: None, mode: Some(0o644) };

    pub(crate) fn of(entry: &Metadata) -> Self {
        Self { uid: Some(entry.uid()), gid: Some(entry.gid()), mode: Some(entry.mode() & 0o7777) }
    }

    pub(crate) fn with_mode(self, mode: Option<Mode>) -> Self {
        Self { mode: mode.map(|mode| mode.0), ..self }
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self { uid: self.uid.or(other.uid), gid: self.gid.or(other.gid), mode: self.mode.or(other.mode) }
    }

    /// These, and for the rest those of `original`. As with chown, a file's new owner does not get its set-id bits.
    pub(crate) fn taking_over(self, original: Self) -> Self {
        let owner = self.or(original);
        let given_away = owner.uid != original.uid || owner.gid != original.gid;
        Self { mode: self.mode.or(original.mode.map(|mode| if given_away { mode & !0o6000 } else { mode })), ..owner }
    }

    pub(crate) fn copied_from(self, original: &Metadata) -> Self {
        if original.is_dir() { self.or(Self::of(original)) } else { self.taking_over(Self::of(original)) }
    }

    /// For the folders made above a file: whoever may use the file may enter them.
    pub(crate) fn for_parents(self, dir_mode: Option<Mode>) -> Self {
        let enterable = |mode: u32| {
            [0o700, 0o70, 0o7]
                .iter()
                .filter(|class| mode & *class != 0)
                .fold(mode & 0o777, |mode, class| mode | class & 0o111)
        };
        Self { mode: dir_mode.map(|mode| mode.0).or(self.mode.map(enterable)), ..self }
    }
}

arguments! {
    pub(crate) struct Ownership {
        /// The owner, by name or number.
        pub user: Option<Line>,
        /// The group, by name or number.
        pub group: Option<Line>,
    }
}

/// [`Attributes`], with the names by which a state asked for them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {
    pub attributes: Attributes,
    user: String,
    group: String,
}

impl Ownership {
    pub(crate) fn look_up(&self, host: &Host) -> Result<Wanted> {
        let user = self.user.as_deref().filter(|name| !name.is_empty());
        let group = self.group.as_deref().filter(|name| !name.is_empty());
        let uid = user.map(|name| host.uid(name)).transpose()?;
        let gid = group.map(|name| host.gid(name)).transpose()?;
        let (user, group) = (user.unwrap_or_default().to_owned(), group.unwrap_or_default().to_owned());
        Ok(Wanted { attributes: Attributes { uid, gid, mode: None }, user, group })
    }
}

impl Wanted {
    pub(crate) fn with_mode(&self, mode: Option<Mode>) -> Self {
        Self { attributes: self.attributes.with_mode(mode), ..self.clone() }
    }

    /// Fills in the owner and the group where the state names none.
    pub(crate) fn or_owner(mut self, uid: Option<u32>, gid: u32) -> Self {
        if let (None, Some(uid)) = (self.attributes.uid, uid) {
            (self.attributes.uid, self.user) = (Some(uid), accounts::user_name(uid));
        }
        if self.attributes.gid.is_none() {
            (self.attributes.gid, self.group) = (Some(gid), accounts::group_name(gid));
        }
        self
    }

    pub(crate) fn only(mut self, user: bool, group: bool) -> Self {
        self.attributes.uid = self.attributes.uid.filter(|_| user);
        self.attributes.gid = self.attributes.gid.filter(|_| group);
        self
    }

    /// The `user`, `group` and `mode` in which `entry` differs, or all that are wanted of something new.
    pub(crate) fn differences(&self, entry: Option<&Metadata>) -> Map {
        let (wanted, found) = (self.attributes, entry.map(Attributes::of).unwrap_or_default());
        let mut changes = Map::new();
        if wanted.uid.is_some() && wanted.uid != found.uid {
            changes.insert("user", &self.user);
        }
        if wanted.gid.is_some() && wanted.gid != found.gid {
            changes.insert("group", &self.group);
        }
        if let Some(mode) =
            wanted.mode.filter(|mode| Some(*mode) != found.mode && !entry.is_some_and(Metadata::is_symlink))
        {
            changes.insert("mode", Mode(mode).to_string());
        }
        changes
    }
}

pub(crate) enum Action {
    MakeFolder(Attributes),
    /// Replaces a file or a link in one step.
    Write(Content, Attributes),
    SetAttributes(Attributes),
    /// Replaces a file or a link in one step.
    Link(PathBuf, Attributes),
    /// Removes a file, a link or a whole tree.
    Remove,
    MoveFrom(RealPath),
    /// Copies a tree with its modes. Absent owners are those of each original.
    CopyFrom(RealPath, Attributes),
    /// Access and modification time in seconds; absent means now.
    SetTimes(Option<i64>, Option<i64>),
}

pub(crate) struct FileChange {
    path: RealPath,
    action: Action,
}

impl RealPath {
    pub(crate) fn change(&self, action: Action) -> FileChange {
        FileChange { path: self.clone(), action }
    }
}

impl Change for FileChange {
    fn apply(&self, host: &Writer, _: &mut Report) -> Result<()> {
        let path = &self.path;
        match &self.action {
            Action::MakeFolder(attributes) => host.make_folder(path, *attributes),
            Action::Write(content, attributes) => host.write(path, &mut content.open()?.0, *attributes),
            Action::SetAttributes(attributes) => host.set_attributes(path, *attributes),
            Action::Link(target, attributes) => host.link(path, target, *attributes),
            Action::Remove => host.remove(path),
            Action::MoveFrom(source) => host.rename(source, path),
            Action::CopyFrom(source, owner) => host.copy_tree(source, path, *owner),
            Action::SetTimes(accessed, modified) => host.set_times(path, *accessed, *modified),
        }
    }

    fn effect(&self) -> Effect<'_> {
        match self.action {
            Action::Link(..) | Action::MoveFrom(_) | Action::CopyFrom(..) => Effect::Tree(&self.path),
            _ => Effect::Path(&self.path),
        }
    }
}

impl Plan {
    /// Makes the folders above `place`, or fails if they are missing and may not be made.
    pub(crate) fn make_parents(&mut self, place: &Place, allowed: bool, attributes: Attributes) -> Result<()> {
        if let Some(obstacle) = place.missing_parents.first().filter(|_| place.is_blocked) {
            return Err(unready(obstacle, format!("{} is not a folder", obstacle.display())));
        }
        if let Some(parent) = place.missing_parents.last().filter(|_| !allowed) {
            let message = format!("the folder {} does not exist", parent.display());
            return Err(Error::lacking(Lack::Folder, message));
        }
        for parent in &place.missing_parents {
            self.add(parent.change(Action::MakeFolder(attributes)), Map::new());
        }
        Ok(())
    }
}
