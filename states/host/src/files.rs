//! The changes that a plan can make to files.

use std::fmt;
use std::path::PathBuf;

use brine_proto::Map;

use crate::change::{Effect, HostChange};
use crate::content::Content;
use crate::error::Result;
use crate::handle::Writer;
use crate::path::RealPath;
use crate::stat::FileStat;

/// Owner and mode. One that is `None` stays as it is, or gets the system's default on something new.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mode: Option<u32>,
}

impl Attributes {
    /// The attributes of the system's own configuration files.
    pub const PUBLIC: Self = Self { uid: None, gid: None, mode: Some(0o644) };

    pub fn of(entry: &FileStat) -> Self {
        Self { uid: Some(entry.uid), gid: Some(entry.gid), mode: Some(entry.mode & 0o7777) }
    }

    pub fn with_mode(self, mode: Option<Mode>) -> Self {
        Self { mode: mode.map(|mode| mode.0), ..self }
    }

    pub fn or(self, other: Self) -> Self {
        Self { uid: self.uid.or(other.uid), gid: self.gid.or(other.gid), mode: self.mode.or(other.mode) }
    }

    /// These attributes, completed from `original`. As with chown, a change of owner clears the set-id bits.
    pub fn taking_over(self, original: Self) -> Self {
        let owner = self.or(original);
        let given_away = owner.uid != original.uid || owner.gid != original.gid;
        Self { mode: self.mode.or(original.mode.map(|mode| if given_away { mode & !0o6000 } else { mode })), ..owner }
    }

    pub fn copied_from(self, original: &FileStat) -> Self {
        if original.is_dir() { self.or(Self::of(original)) } else { self.taking_over(Self::of(original)) }
    }

    /// For the folders made above a file: whoever may use the file may enter them.
    pub fn for_parents(self, dir_mode: Option<Mode>) -> Self {
        let enterable = |mode: u32| {
            [0o700, 0o70, 0o7]
                .iter()
                .filter(|class| mode & *class != 0)
                .fold(mode & 0o777, |mode, class| mode | class & 0o111)
        };
        Self { mode: dir_mode.map(|mode| mode.0).or(self.mode.map(enterable)), ..self }
    }
}

/// Each attribute that is given, with a space before it.
impl fmt::Display for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uid.map_or(Ok(()), |uid| write!(f, " uid={uid}"))?;
        self.gid.map_or(Ok(()), |gid| write!(f, " gid={gid}"))?;
        self.mode.map_or(Ok(()), |mode| write!(f, " mode={}", Mode(mode)))
    }
}

pub enum Action {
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

pub struct FileChange {
    path: RealPath,
    action: Action,
}

impl RealPath {
    pub fn change(&self, action: Action) -> FileChange {
        FileChange { path: self.clone(), action }
    }
}

impl HostChange for FileChange {
    fn describe(&self) -> String {
        let path = self.path.display();
        match &self.action {
            Action::MakeFolder(attributes) => format!("make folder {path}{attributes}"),
            Action::Write(_, attributes) => format!("write {path}{attributes}"),
            Action::SetAttributes(attributes) => format!("set attributes of {path}{attributes}"),
            Action::Link(target, attributes) => format!("link {path} to {}{attributes}", target.display()),
            Action::Remove => format!("remove {path}"),
            Action::MoveFrom(source) => format!("move {} to {path}", source.display()),
            Action::CopyFrom(source, attributes) => format!("copy {} to {path}{attributes}", source.display()),
            Action::SetTimes(..) => format!("set times of {path}"),
        }
    }

    fn apply(&self, host: &Writer, _: &mut Map) -> Result<()> {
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

/// Permission bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u32);

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}
