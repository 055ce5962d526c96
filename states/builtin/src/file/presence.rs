//! States about whether a path is there at all.

use brine_api::arguments::AbsolutePath;
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::files::{Action, Attributes};
use brine_host::path::{PathInfo, not_found, unready};
use brine_proto::map;

arguments! {
    /// Removes a file, a folder with all that it holds, or a link but never what it leads to.
    pub(super) struct Absent {
        /// The path. It is not a glob.
        name: AbsolutePath,
    }
}

impl State for Absent {
    type Facts = PathInfo;

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<PathInfo> {
        host.inspect_link(&self.name)
    }

    fn plan(&self, path_info: PathInfo) -> Result<Plan> {
        if path_info.path.parent().is_none() {
            fail!("refusing to remove /");
        }
        if path_info.entry.is_none() {
            return Ok(Plan::nothing(format!("{} is not present", self.name)));
        }
        Ok(Plan::new(&self.name, "removed")
            .with(path_info.path.change(Action::Remove), map! {"removed" => self.name.to_string()}))
    }
}

arguments! {
    /// Fails unless a path exists. It follows links and changes nothing.
    pub(super) struct Exists {
        /// The path.
        name: AbsolutePath,
    }
}

impl State for Exists {
    type Facts = bool;

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<bool> {
        host.leads_somewhere(&self.name)
    }

    fn plan(&self, exists: bool) -> Result<Plan> {
        if exists { Ok(Plan::nothing(format!("Path {} exists", self.name))) } else { Err(not_found(&self.name)) }
    }
}

arguments! {
    /// Fails if a path exists. It follows links and changes nothing.
    pub(super) struct Missing {
        /// The path.
        name: AbsolutePath,
    }
}

impl State for Missing {
    type Facts = bool;

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<bool> {
        host.leads_somewhere(&self.name)
    }

    fn plan(&self, exists: bool) -> Result<Plan> {
        if exists {
            return Err(unready(&self.name, format!("{} exists", self.name)));
        }
        Ok(Plan::nothing(format!("Path {} is missing", self.name)))
    }
}

arguments! {
    /// Makes an empty file, or sets the times of what is there. Without given times it acts on every run.
    pub(crate) struct Touch {
        /// The path.
        name: AbsolutePath,
        /// The time of access, in seconds since 1970.
        atime: Option<i64>,
        /// The time of modification, in seconds since 1970.
        mtime: Option<i64>,
        /// Make the folders above it.
        makedirs: bool,
    }
}

impl State for Touch {
    type Facts = PathInfo;

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<PathInfo> {
        host.inspect(&self.name)
    }

    fn plan(&self, path_info: PathInfo) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("File {}", self.name), "touched")
            .acting_every_time(self.atime.is_none() && self.mtime.is_none());
        let stamp = path_info.path.change(Action::SetTimes(self.atime, self.mtime));
        let Some(entry) = &path_info.entry else {
            plan.make_parents(&path_info, self.makedirs, Attributes::default())?;
            let changes = map! {"new" => self.name.to_string()};
            return Ok(plan
                .with(path_info.path.change(Action::Write("".into(), Attributes::default())), changes.clone())
                .with(stamp, changes));
        };
        // Any reader changes the access time, so it is compared only if no modification time is given.
        let settled = self.mtime.map_or(self.atime == Some(entry.atime), |mtime| mtime == entry.mtime);
        Ok(if settled { plan } else { plan.with(stamp, map! {"touched" => self.name.to_string()}) })
    }
}
