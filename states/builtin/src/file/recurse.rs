use std::collections::HashSet;
use std::path::PathBuf;

use brine_api::arguments::{AbsolutePath, Word};
use brine_api::files::{Ownership, Wanted};
use brine_api::source::{Hints, Source, Variables, Verification};
use brine_api::{Plan, ReadHandle, Resource, Result, State, Supplied, arguments, fail};
use brine_host::files::{Action, Mode};
use brine_host::path::{PathInfo, RealPath};
use brine_proto::{Map, map};

use super::install::{FileMode, Installation, Reporting};
use super::selection::{Recursed, Spared, plan_cleaning, refuse_misspelt_exclusion, strays};
use super::source_folders::{Member, SourceFolders};

arguments! {
    /// Copies a folder of the tree to the host. A link below `name` is never followed: one in a file's place is
    /// replaced, and one in a folder's place fails the state unless `clean` is on.
    pub(super) struct Recurse {
        /// The folder on the host. The folders above it are made.
        name: AbsolutePath,
        sources: SourceFolders,
        /// Remove whatever else is in the folder, unless a file state that this one requires manages it.
        clean: bool,
        ownership: Ownership,
        /// The mode of folders.
        dir_mode: Option<Mode>,
        /// The mode of files.
        file_mode: Option<FileMode>,
        /// Render each file with this engine: `jinja` or `tera`.
        template: Option<Word>,
        variables: Variables,
        /// Replace files that differ. `False` only adds the missing ones.
        replace: bool = true,
        /// Let links that are copied replace files and folders.
        force_symlinks: bool,
        reporting: Reporting,
    }
}

enum Seen {
    Folder(PathInfo),
    File(Installation),
    /// A link that is missing or wrong.
    Link(PathInfo, PathBuf),
}

pub(super) struct Facts {
    root: PathInfo,
    owner: Wanted,
    members: Vec<Seen>,
    strays: Vec<RealPath>,
}

impl Recurse {
    fn compare_file(
        &self,
        host: &ReadHandle,
        path_info: PathInfo,
        source: Source,
        owner: &Wanted,
        verification: &Verification,
    ) -> Result<Installation> {
        let fetched = verification.fetch(host, &[source], Hints::default())?;
        let wanted = owner.with_mode(self.file_mode.and_then(|mode| mode.given(fetched.mode)));
        let render = || {
            self.variables.render_file(
                host,
                self.template.as_deref(),
                fetched.content,
                &fetched.source,
                map! {"name" => path_info.path.text()},
            )
        };
        let content = (self.replace || !path_info.is_file()).then(render).transpose()?;
        self.reporting.compare(host, path_info, content, wanted, false)
    }
}

impl State for Recurse {
    type Facts = Facts;
    const INERT: &[&str] = &["keep_source", "sym_mode"];

    fn takes_variables(&mut self) -> Option<&mut Variables> {
        self.template.as_ref().and(Some(&mut self.variables))
    }

    fn validate(&self, unknown: &[String]) -> Result<()> {
        if self.sources.source.is_empty() {
            fail!("`file.recurse` needs the argument `source`");
        }
        if unknown.iter().any(|key| key == "mode") {
            fail!("`file.recurse` has no argument `mode`\nhint: use `file_mode` and `dir_mode`");
        }
        refuse_misspelt_exclusion(self.clean, unknown)
    }

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        let predict = |(relative, member): (PathBuf, Member)| {
            let name = self.name.join(relative).display().to_string();
            let supplied = match member {
                Member::File(source) => {
                    return self.variables.check_template(
                        host,
                        self.template.as_deref(),
                        &[source],
                        map! {"name" => name},
                    );
                }
                Member::Link(target) => Supplied::new(name, format!("A link to {}\n", target.display())),
                Member::Folder => Supplied::new(name + "/", "A folder\n"),
            };
            host.supply(supplied);
            Ok(())
        };
        self.sources
            .members(host)
            .map_or_else(|error| vec![Err(error)], |members| members.into_iter().map(predict).collect())
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let listed = self.sources.members(host)?;
        let (root, owner) = (host.inspect(&self.name)?, self.ownership.look_up(host)?);
        if root.entry.is_some() && !root.is_folder() {
            fail!("{} is not a folder", self.name);
        }
        let mut spared = Spared::by_requisites(host)?;
        spared.managed.extend(listed.keys().map(|relative| root.path.below(relative)));
        host.context.shared::<Recursed>().0.lock().insert(root.path.clone(), spared.clone());
        let mut strays = if self.clean && root.is_folder() {
            strays(host, &root.path, spared, &self.sources.exclude_pat)?
        } else {
            Vec::new()
        };
        let verification = Verification::by_hash(None, false)?;
        // Anything that seems to be in a folder which is still to be made is really behind a link.
        let mut new_folders = HashSet::new();
        let mut members = Vec::new();
        for (relative, member) in listed {
            let mut path_info = host.inspect_below(root.path.below(relative))?;
            if new_folders.contains(&path_info.path.folder()) {
                path_info.entry = None;
            }
            let in_the_way = match member {
                Member::Folder => path_info.entry.is_some() && !path_info.is_folder(),
                Member::File(_) => path_info.is_folder(),
                Member::Link(_) => path_info.entry.is_some() && !path_info.is_link(),
            };
            if in_the_way {
                if !(self.clean || (self.force_symlinks && matches!(member, Member::Link(_)))) {
                    fail!("{} is in the way\nhint: `clean` removes it", path_info.path.display());
                }
                path_info.entry = None;
                strays.push(path_info.path.clone());
            }
            members.push(match member {
                Member::Folder => {
                    new_folders.extend(path_info.entry.is_none().then(|| path_info.path.clone()));
                    Seen::Folder(path_info)
                }
                Member::File(source) => {
                    Seen::File(self.compare_file(host, path_info, source, &owner, &verification)?)
                }
                Member::Link(target) if path_info.is_link() && host.link_target(&path_info.path)? == target => continue,
                Member::Link(target) => Seen::Link(path_info, target),
            });
        }
        Ok(Facts { root, owner, members, strays })
    }

    fn plan(&self, Facts { root, owner, members, strays }: Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Directory {}", self.name), "updated");
        let for_folders = owner.with_mode(self.dir_mode);
        plan.make_parents(&root, true, for_folders.attributes)?;
        plan_cleaning(&mut plan, strays);
        for member in [Seen::Folder(root)].into_iter().chain(members) {
            match member {
                Seen::Folder(PathInfo { path, entry: None, .. }) => {
                    plan.add(
                        path.change(Action::MakeFolder(for_folders.attributes)),
                        map! {path.text() => map! {"directory" => "new"}},
                    );
                }
                Seen::Folder(PathInfo { path, entry, .. }) => {
                    let differences = for_folders.differences(entry.as_ref());
                    if !differences.is_empty() {
                        plan.add(
                            path.change(Action::SetAttributes(for_folders.attributes)),
                            map! {path.text() => differences},
                        );
                    }
                }
                Seen::File(installation) => {
                    let path = installation.path_info.path.text();
                    installation.plan(&mut plan, |changes: Map| map! {&path => changes});
                }
                Seen::Link(PathInfo { path, .. }, target) => {
                    plan.add(
                        path.change(Action::Link(target, owner.attributes)),
                        map! {path.text() => map! {"new" => path.text()}},
                    );
                }
            }
        }
        Ok(plan)
    }
}
