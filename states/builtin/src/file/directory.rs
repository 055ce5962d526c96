use brine_api::arguments::AbsolutePath;
use brine_api::files::{Ownership, Wanted};
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, choice, fail};
use brine_host::files::{Action, Attributes, Mode};
use brine_host::path::{PathInfo, RealPath};
use brine_proto::{Map, map};

use super::selection::{Pattern, Spared, plan_cleaning, refuse_foreign_hard_link, strays};
use super::symlink::Obstacle;

choice! {
    enum Recursion {
        User = "user",
        Group = "group",
        Mode = "mode",
        IgnoreFiles = "ignore_files",
        IgnoreDirs = "ignore_dirs",
        Silent = "silent",
    }
}

arguments! {
    /// Makes a folder and gives it, and on request what it holds, an owner and a mode.
    pub(crate) struct Directory {
        /// The folder.
        name: AbsolutePath,
        ownership: Ownership,
        /// The mode of folders.
        dir_mode: Option<Mode>,
        /// Another name of `dir_mode`.
        mode: Option<Mode>,
        /// The mode of files, with `recurse`. Absent: `dir_mode`.
        file_mode: Option<Mode>,
        /// What to enforce below the folder, what to skip, and whether to keep quiet about each path.
        recurse: Vec<Recursion>,
        /// How many levels `recurse` goes down; 1 is what lies directly in the folder.
        max_depth: Option<u32>,
        /// Leave the folder's own owner and mode alone.
        children_only: bool,
        /// With `recurse`, change what links lead to instead of the links.
        follow_symlinks: bool,
        /// Make the folders above it too, with the same owner and mode.
        makedirs: bool,
        /// Remove whatever in it is not managed by a file state that this one requires.
        clean: bool,
        /// Relative paths that `clean` spares.
        exclude_pat: Vec<Pattern>,
        /// Accept a link to a folder, unless `force` is on.
        allow_symlink: bool = true,
        obstacle: Obstacle,
    }
}

pub(crate) struct Facts {
    path_info: PathInfo,
    backup: Option<PathInfo>,
    wanted: Wanted,
    /// What is wrong below the folder.
    fixes: Vec<(RealPath, Attributes, Map)>,
    strays: Vec<RealPath>,
}

impl Directory {
    fn recurses(&self, how: Recursion) -> bool {
        self.recurse.contains(&how)
    }

    fn fixes(
        &self,
        host: &ReadHandle,
        root: &RealPath,
        wanted: &Wanted,
        strays: &[RealPath],
    ) -> Result<Vec<(RealPath, Attributes, Map)>> {
        let owner = wanted.clone().only(self.recurses(Recursion::User), self.recurses(Recursion::Group));
        let dir_mode = self.dir_mode.or(self.mode).filter(|_| self.recurses(Recursion::Mode));
        let file_mode = self.file_mode.filter(|_| self.recurses(Recursion::Mode)).or(dir_mode);
        let (for_folders, for_files) = (owner.with_mode(dir_mode), owner.with_mode(file_mode));
        let strays: std::collections::HashSet<_> = strays.iter().collect();
        let mut fixes = Vec::new();
        host.walk(root, |visited| {
            if strays.contains(visited.path) || self.max_depth.is_some_and(|limit| visited.depth >= limit) {
                return Ok(false);
            }
            let target =
                (self.follow_symlinks && visited.entry.is_symlink()).then(|| host.inspect(visited.path)).transpose()?;
            let (path, entry) = match &target {
                Some(PathInfo { path, entry: Some(entry), .. }) => (path, entry),
                _ => (visited.path, visited.entry),
            };
            let (wanted, skip) = if entry.is_dir() {
                (&for_folders, Recursion::IgnoreDirs)
            } else {
                (&for_files, Recursion::IgnoreFiles)
            };
            let differences = wanted.differences(Some(entry));
            if !differences.is_empty() && !self.recurses(skip) {
                refuse_foreign_hard_link(host, &visited)?;
                fixes.push((path.clone(), wanted.attributes, differences));
            }
            Ok(true)
        })?;
        Ok(fixes)
    }
}

impl State for Directory {
    type Facts = Facts;

    fn validate(&self, unknown: &[String]) -> Result<()> {
        if self.recurses(Recursion::IgnoreFiles) && self.recurses(Recursion::IgnoreDirs) {
            fail!("`recurse` cannot have both `ignore_files` and `ignore_dirs`");
        }
        if (self.recurses(Recursion::User) && self.ownership.user.is_none())
            || (self.recurses(Recursion::Group) && self.ownership.group.is_none())
        {
            fail!("`recurse` names `user` or `group`, but that argument is not given");
        }
        if self.clean && self.max_depth.is_some() {
            fail!("`clean` and `max_depth` cannot be combined");
        }
        super::selection::refuse_misspelt_exclusion(self.clean, unknown)
    }

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let mut path_info = host.inspect_link(&self.name)?;
        if path_info.is_link() && self.allow_symlink && !self.obstacle.force {
            path_info = Some(host.inspect(&self.name)?).filter(PathInfo::is_folder).unwrap_or(path_info);
        }
        let wanted = self.ownership.look_up(host)?.with_mode(self.dir_mode.or(self.mode));
        let strays = if self.clean && path_info.is_folder() {
            strays(host, &path_info.path, Spared::by_requisites(host)?, &self.exclude_pat)?
        } else {
            Vec::new()
        };
        let recurses = path_info.is_folder() && !self.recurse.is_empty();
        let fixes = if recurses { self.fixes(host, &path_info.path, &wanted, &strays)? } else { Vec::new() };
        Ok(Facts { backup: self.obstacle.backup_place(host, &path_info)?, path_info, wanted, fixes, strays })
    }

    fn plan(&self, Facts { path_info, backup, wanted, fixes, strays }: Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Directory {}", self.name), "updated");
        if !path_info.is_folder() {
            if path_info.entry.is_some() {
                self.obstacle.clear(&mut plan, &path_info, backup, false)?;
            }
            plan.make_parents(&path_info, self.makedirs, wanted.attributes)?;
            let attributes = if self.children_only { Attributes::default() } else { wanted.attributes };
            plan.add(
                path_info.path.change(Action::MakeFolder(attributes)),
                map! {self.name.to_string() => map! {"directory" => "new"}},
            );
            return Ok(plan);
        }
        let mut changes = wanted.differences(path_info.entry.as_ref());
        if !changes.is_empty() && !self.children_only {
            changes.insert(self.name.to_string(), changes.clone());
            plan.add(path_info.path.change(Action::SetAttributes(wanted.attributes)), changes);
        }
        plan_cleaning(&mut plan, strays);
        for (path, attributes, differences) in fixes {
            let changes = if self.recurses(Recursion::Silent) {
                map! {"recursion" => "Changes silenced"}
            } else {
                map! {path.text() => differences}
            };
            plan.add(path.change(Action::SetAttributes(attributes)), changes);
        }
        Ok(plan)
    }
}
