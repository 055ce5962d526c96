//! Copying and moving what is already on the host.

use brine_api::arguments::AbsolutePath;
use brine_api::files::{Ownership, Wanted};
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::content::Content;
use brine_host::files::{Action, Attributes, Mode};
use brine_host::path::{PathInfo, RealPath};
use brine_host::{accounts, system};
use brine_proto::map;

arguments! {
    /// Copies a local file or folder, once. With `force` it copies whenever the two differ.
    pub(crate) struct Copy {
        /// Where the copy goes.
        name: AbsolutePath,
        /// What is copied.
        source: AbsolutePath,
        /// Replace what is at `name`.
        force: bool,
        /// If `name` is a folder, copy into it.
        subdir: bool,
        /// Keep the owner and mode of the source, whatever `user`, `group` and `mode` say.
        preserve: bool,
        ownership: Ownership,
        /// The mode. Absent: that of the source.
        mode: Option<Mode>,
        /// Make the folders above it.
        makedirs: bool,
        /// Their mode. Absent: `mode`, plus `x` for whoever has any right.
        dir_mode: Option<Mode>,
    }
}

pub(crate) struct Facts {
    source: PathInfo,
    copy: PathInfo,
    wanted: Wanted,
    same_content: bool,
}

fn same_entry(host: &ReadHandle, ours: &PathInfo, theirs: &PathInfo) -> Result<bool> {
    if ours.is_file() && theirs.is_file() {
        Content::Local(ours.path.clone()).equals(&Content::Local(theirs.path.clone()), host)
    } else if ours.is_link() && theirs.is_link() {
        Ok(host.link_target(&ours.path)? == host.link_target(&theirs.path)?)
    } else {
        Ok(ours.is_folder() && theirs.is_folder())
    }
}

fn same_tree(host: &ReadHandle, source: &PathInfo, copy: &PathInfo) -> Result<bool> {
    let mut same = same_entry(host, source, copy)?;
    if same && source.is_folder() {
        let counterpart = |path: &RealPath, from: &PathInfo, to: &PathInfo| {
            host.inspect_below(to.path.below(path.strip_prefix(&from.path).unwrap_or(path)))
        };
        host.walk(&source.path, |visited| {
            same = same
                && same_entry(
                    host,
                    &host.inspect_below(visited.path.clone())?,
                    &counterpart(visited.path, source, copy)?,
                )?;
            Ok(same)
        })?;
        host.walk(&copy.path, |visited| {
            same = same && counterpart(visited.path, copy, source)?.entry.is_some();
            Ok(same)
        })?;
    }
    Ok(same)
}

fn refuse_nesting(source: &RealPath, destination: &RealPath) -> Result<()> {
    if source.starts_with(destination) || destination.starts_with(source) {
        fail!("{} and {} lie within each other", source.display(), destination.display());
    }
    Ok(())
}

impl State for Copy {
    type Facts = Facts;

    fn resources(&self) -> Vec<Resource> {
        [self.name.resources(), self.source.resources()].concat()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let source = host.inspect(&self.source)?;
        let original = source.existing()?;
        let copy = match self.source.file_name() {
            Some(name) if self.subdir && host.inspect(&self.name)?.is_folder() => {
                host.inspect_link(&self.name.join(name))
            }
            _ => host.inspect_link(&self.name),
        }?;
        let wanted = if self.preserve {
            Wanted::default().or_owner(Some(original.uid), original.gid).with_mode(Some(Mode(original.mode & 0o7777)))
        } else {
            let user = self.ownership.user.as_deref().map(accounts::find_user).transpose()?.flatten();
            let gid = user.map_or(system::own_gid(), |user| user.gid.as_raw());
            let wanted = self.ownership.look_up(host)?.or_owner(Some(system::own_uid()), gid);
            wanted.with_mode(self.mode.or(wanted.attributes.copied_from(original).mode.map(Mode)))
        };
        let same_content = self.force && same_tree(host, &source, &copy)?;
        Ok(Facts { source, copy, wanted, same_content })
    }

    fn plan(&self, Facts { source, copy, wanted, same_content }: Facts) -> Result<Plan> {
        if copy.entry.is_some() && !self.force {
            return Ok(Plan::nothing(format!("{} exists, and `force` is off", copy.path.display())));
        }
        let mut plan = Plan::new(format_args!("The copy of {} at {}", self.source, copy.path.display()), "updated");
        if same_content {
            let differences = wanted.differences(copy.entry.as_ref());
            if !differences.is_empty() {
                plan.add(copy.path.change(Action::SetAttributes(wanted.attributes)), differences);
            }
            return Ok(plan);
        }
        refuse_nesting(&source.path, &copy.path)?;
        plan.make_parents(&copy, self.makedirs, wanted.attributes.for_parents(self.dir_mode))?;
        let attributes = if self.preserve { Attributes::default() } else { wanted.attributes };
        // A source that is in use may differ again at once, and `subdir` will copy into the folder that this makes.
        let repeats = self.force || (self.subdir && source.is_folder());
        Ok(plan.acting_every_time(repeats).with(
            copy.path.change(Action::CopyFrom(source.path, attributes)),
            map! {copy.path.text() => self.source.to_string()},
        ))
    }
}

arguments! {
    /// Moves a file or a folder. A missing source counts as moved already.
    pub(super) struct Rename {
        /// The new path.
        name: AbsolutePath,
        /// The old path.
        source: AbsolutePath,
        /// Replace what is at `name`.
        force: bool,
        /// Make the folders above it.
        makedirs: bool,
    }
}

impl State for Rename {
    type Facts = (PathInfo, PathInfo);

    fn resources(&self) -> Vec<Resource> {
        [self.name.resources(), self.source.resources()].concat()
    }

    fn check(&self, host: &ReadHandle) -> Result<(PathInfo, PathInfo)> {
        Ok((host.inspect_link(&self.source)?, host.inspect_link(&self.name)?))
    }

    fn plan(&self, (source, destination): (PathInfo, PathInfo)) -> Result<Plan> {
        if source.entry.is_none() {
            return Ok(Plan::nothing(format!("{} is already gone", self.source)));
        }
        if destination.entry.is_some() && !self.force {
            return Ok(Plan::nothing(format!("{} exists, and `force` is off", self.name)));
        }
        refuse_nesting(&source.path, &destination.path)?;
        let mut plan = Plan::new(&self.source, format!("moved to {}", self.name));
        plan.make_parents(&destination, self.makedirs, Attributes::default())?;
        let changes = map! {self.name.to_string() => self.source.to_string()};
        Ok(plan.with(destination.path.change(Action::MoveFrom(source.path)), changes))
    }
}
