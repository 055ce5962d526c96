use std::path::{Component, Path, PathBuf};

use brine_api::arguments::{AbsolutePath, Line};
use brine_api::files::{Ownership, Wanted};
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::accounts;
use brine_host::files::{Action, Mode};
use brine_host::path::{PathInfo, unready};
use brine_proto::{Map, map};

arguments! {
    pub(super) struct Obstacle {
        /// Remove something of another kind that is in the way, or an older backup.
        pub force: bool,
        /// Move what is in the way here instead. A relative name is beside it.
        backupname: Option<Line>,
    }
}

impl Obstacle {
    pub(super) fn backup_place(&self, host: &ReadHandle, path_info: &PathInfo) -> Result<Option<PathInfo>> {
        let name = self.backupname.as_deref().filter(|name| !name.is_empty());
        name.map(|name| host.inspect_link(&path_info.path.folder().join(name))).transpose()
    }

    /// Gets what is at `path_info` out of the way. `overwritten` says that the next step replaces it anyway.
    pub(super) fn clear(
        &self,
        plan: &mut Plan,
        path_info: &PathInfo,
        backup: Option<PathInfo>,
        overwritten: bool,
    ) -> Result<()> {
        match backup {
            Some(backup) if backup.entry.is_some() && !self.force => {
                fail!(
                    "{} is in the way, and its backup {} exists\nhint: `force` replaces the backup",
                    path_info.path.display(),
                    backup.path.display()
                )
            }
            Some(backup) => plan.add(
                backup.path.change(Action::MoveFrom(path_info.path.clone())),
                map! {"backup" => backup.path.text()},
            ),
            None if !self.force => {
                return Err(unready(
                    &path_info.path,
                    format!(
                        "{} is in the way\nhint: `force` removes it, and `backupname` moves it",
                        path_info.path.display()
                    ),
                ));
            }
            None if overwritten => {}
            None => plan.add(
                path_info.path.change(Action::Remove),
                map! {"forced" => format!("{} was replaced", path_info.path.display())},
            ),
        }
        Ok(())
    }
}

arguments! {
    /// Makes a symbolic link, or points an existing one elsewhere in one step.
    pub(super) struct Symlink {
        /// The link.
        name: AbsolutePath,
        /// What it leads to, as written. It need not exist.
        target: Line,
        ownership: Ownership,
        /// Where `user` or `group` is absent, take that of the folder it is in.
        inherit_user_and_group: bool,
        /// Make the folders above it, with its owner.
        makedirs: bool,
        /// The mode of those folders.
        mode: Option<Mode>,
        obstacle: Obstacle,
    }
}

pub(super) struct Facts {
    path_info: PathInfo,
    target: Option<PathBuf>,
    backup: Option<PathInfo>,
    wanted: Wanted,
}

impl State for Symlink {
    type Facts = Facts;
    const INERT: &[&str] = &["atomic", "disallow_copy_and_unlink", "follow_symlinks"];

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let path_info = host.inspect_link(&self.name)?;
        let mut wanted = self.ownership.look_up(host)?;
        if self.inherit_user_and_group {
            let folder = host.inspect(&path_info.missing_parents.first().unwrap_or(&path_info.path).folder())?;
            wanted = wanted.or_owner(Some(folder.existing()?.uid), folder.existing()?.gid);
        } else if let (Some(user), None) = (&self.ownership.user, wanted.attributes.gid)
            && let Some(user) = accounts::find_user(user)?
        {
            wanted = wanted.or_owner(None, user.gid.as_raw());
        }
        let target = path_info.is_link().then(|| host.link_target(&path_info.path)).transpose()?;
        Ok(Facts { backup: self.obstacle.backup_place(host, &path_info)?, path_info, target, wanted })
    }

    fn plan(&self, Facts { path_info, target, backup, wanted }: Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Symlink {} -> {}", self.name, self.target), "set");
        let steps = |path: &Path| path.components().filter(|step| *step != Component::CurDir).collect::<PathBuf>();
        if target.as_deref().map(steps) == Some(steps(Path::new(&*self.target))) {
            let differences: Map = wanted.differences(path_info.entry.as_ref());
            if !differences.is_empty() {
                let owner: Vec<_> = differences.values().map(ToString::to_string).collect();
                plan.add(
                    path_info.path.change(Action::SetAttributes(wanted.attributes)),
                    map! {"ownership" => owner.join(":")},
                );
            }
            return Ok(plan);
        }
        if path_info.entry.is_some() && !path_info.is_link() {
            self.obstacle.clear(&mut plan, &path_info, backup, !path_info.is_folder())?;
        }
        plan.make_parents(&path_info, self.makedirs, wanted.attributes.with_mode(self.mode))?;
        let link = Action::Link(PathBuf::from(&*self.target), wanted.attributes);
        Ok(plan.with(path_info.path.change(link), map! {"new" => self.name.to_string()}))
    }
}
