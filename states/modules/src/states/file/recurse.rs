use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use brine_proto::{Map, map};

use super::install::{FileMode, Installation, Reporting};
use super::selection::{Pattern, Recursed, Spared, any_matches, plan_cleaning, refuse_misspelt_exclusion, strays};
use crate::host::Host;
use crate::host::files::{Action, Ownership, Wanted};
use crate::host::path::{Place, RealPath};
use crate::host::source::{Hints, Location, Source, Variables, Verification};
use crate::state::Resource;
use crate::typed::{AbsolutePath, Mode, Plan, State, Word, arguments};
use crate::{Result, fail};

arguments! {
    /// Copies a folder of the tree to the host. A link below `name` is never followed: one in a file's place is
    /// replaced, and one in a folder's place fails the state unless `clean` is on.
    pub(super) struct Recurse {
        /// The folder on the host. The folders above it are made.
        name: AbsolutePath,
        /// A `salt://` folder. Of a list, the first that exists.
        source: Vec<Source>,
        /// Take every source of the list. Where two have a path, the earlier wins.
        merge: bool,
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
        /// Make empty folders too.
        include_empty: bool,
        /// Copy only the relative paths that match.
        include_pat: Vec<Pattern>,
        /// Neither copy nor clean the relative paths that match.
        exclude_pat: Vec<Pattern>,
        /// How many folders deep to copy.
        maxdepth: Option<u32>,
        /// Copy links as links.
        keep_symlinks: bool,
        /// Let those links replace files and folders.
        force_symlinks: bool,
        reporting: Reporting,
    }
}

enum Member {
    Folder,
    File(Source),
    Link(PathBuf),
}

enum Seen {
    Folder(Place),
    File(Installation),
    /// A link that is missing or wrong.
    Link(Place, PathBuf),
}

pub(super) struct Facts {
    root: Place,
    owner: Wanted,
    members: Vec<Seen>,
    strays: Vec<RealPath>,
}

impl Recurse {
    fn selects(&self, relative: &str) -> Result<bool> {
        Ok(self.maxdepth.is_none_or(|limit| relative.matches('/').count() <= limit as usize)
            && (self.include_pat.is_empty() || any_matches(&self.include_pat, relative)?)
            && !any_matches(&self.exclude_pat, relative)?)
    }

    /// By relative path, so that a folder comes before what it holds.
    fn members(&self, host: &Host) -> Result<BTreeMap<PathBuf, Member>> {
        let (mut members, mut found) = (BTreeMap::new(), false);
        // Each link that leads to a folder of its source, with that folder.
        let mut folder_links = Vec::new();
        for source in &self.source {
            let Location::Tree { path, environment } = &source.location else {
                fail!("{source} is not a salt:// address")
            };
            let environment = environment.as_ref().unwrap_or(&host.context.saltenv);
            let listing = host.context.job.tree.listing(environment)?;
            if (found && !self.merge) || !(path.is_empty() || listing.folders.contains(path)) {
                continue;
            }
            found = true;
            let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
            let mut add = |full: &str, member: Member| -> Result<()> {
                let relative = &full[prefix.len()..];
                let folders = || Path::new(relative).ancestors().skip(1).filter(|folder| *folder != Path::new(""));
                if self.selects(relative)?
                    && folders().all(|folder| matches!(members.get(folder), None | Some(Member::Folder)))
                {
                    members.extend(folders().map(|folder| (folder.to_owned(), Member::Folder)));
                    members.entry(relative.into()).or_insert(member);
                }
                Ok(())
            };
            let inside = |full: &&String| full.starts_with(&prefix);
            for (full, target) in listing.links.iter().filter(|(full, _)| inside(full)) {
                let leads_to =
                    brine_tree::normalize(&format!("{full}/../{target}")).filter(|_| !target.starts_with('/'));
                let folder = leads_to.filter(|path| path.is_empty() || listing.folders.contains(path));
                let is_served = folder.is_some() || listing.files.contains(full) || listing.folders.contains(full);
                if self.keep_symlinks {
                    add(full, Member::Link(target.into()))?;
                    let inner = folder.as_deref().and_then(|folder| folder.strip_prefix(&prefix));
                    folder_links
                        .extend(inner.map(|inner| (PathBuf::from(&full[prefix.len()..]), PathBuf::from(inner))));
                } else if !is_served && self.selects(&full[prefix.len()..])? {
                    fail!(
                        "salt://{full} is a link to {target}, which is not in the tree\nhint: `keep_symlinks` copies it as a link"
                    );
                }
            }
            for full in listing.files.range(prefix.clone()..).take_while(inside) {
                let location = Location::Tree { path: full.clone(), environment: Some(environment.clone()) };
                add(full, Member::File(Source { url: format!("salt://{full}"), location, hash: None }))?;
            }
            for full in listing.folders.range(prefix.clone()..).take_while(inside).filter(|_| self.include_empty) {
                add(full, Member::Folder)?;
            }
        }
        if !found {
            let sources: Vec<_> = self.source.iter().map(Source::to_string).collect();
            fail!("the folder {} was not found in the environment {}", sources.join(" or "), host.context.saltenv);
        }
        // A link to a folder that is not copied would dangle, and so would a link to that link.
        while let Some(at) = folder_links
            .iter()
            .position(|(_, folder)| !self.include_empty && *folder != Path::new("") && !members.contains_key(folder))
        {
            members.remove(&folder_links.swap_remove(at).0);
        }
        Ok(members)
    }

    fn compare_file(
        &self,
        host: &Host,
        place: Place,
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
                map! {"name" => place.path.text()},
            )
        };
        let content = (self.replace || !place.is_file()).then(render).transpose()?;
        self.reporting.compare(host, place, content, wanted)
    }
}

impl State for Recurse {
    type Facts = Facts;
    const INERT: &[&str] = &["keep_source", "sym_mode"];

    fn takes_variables(&mut self) -> Option<&mut Variables> {
        self.template.as_ref().and(Some(&mut self.variables))
    }

    fn validate(&self, unknown: &[String]) -> Result<()> {
        if self.source.is_empty() {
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

    fn check(&self, host: &Host) -> Result<Facts> {
        let listed = self.members(host)?;
        let (root, owner) = (host.place(&self.name)?, self.ownership.look_up(host)?);
        if root.entry.is_some() && !root.is_folder() {
            fail!("{} is not a folder", self.name);
        }
        let mut spared = Spared::by_requisites(host)?;
        spared.managed.extend(listed.keys().map(|relative| root.path.below(relative)));
        host.context.shared::<Recursed>().0.lock().insert(root.path.clone(), spared.clone());
        let mut strays = if self.clean && root.is_folder() {
            strays(host, &root.path, spared, &self.exclude_pat)?
        } else {
            Vec::new()
        };
        let verification = Verification::by_hash(None, false)?;
        // Whatever seems to lie in a folder that is yet to be made is only seen through a link.
        let mut new_folders = HashSet::new();
        let mut members = Vec::new();
        for (relative, member) in listed {
            let mut place = host.place_below(root.path.below(relative))?;
            if new_folders.contains(&place.path.folder()) {
                place.entry = None;
            }
            let in_the_way = match member {
                Member::Folder => place.entry.is_some() && !place.is_folder(),
                Member::File(_) => place.is_folder(),
                Member::Link(_) => place.entry.is_some() && !place.is_link(),
            };
            if in_the_way {
                if !(self.clean || (self.force_symlinks && matches!(member, Member::Link(_)))) {
                    fail!("{} is in the way\nhint: `clean` removes it", place.path.display());
                }
                place.entry = None;
                strays.push(place.path.clone());
            }
            members.push(match member {
                Member::Folder => {
                    new_folders.extend(place.entry.is_none().then(|| place.path.clone()));
                    Seen::Folder(place)
                }
                Member::File(source) => Seen::File(self.compare_file(host, place, source, &owner, &verification)?),
                Member::Link(target) if place.is_link() && host.link_target(&place.path)? == target => continue,
                Member::Link(target) => Seen::Link(place, target),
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
                Seen::Folder(Place { path, entry: None, .. }) => {
                    plan.add(
                        path.change(Action::MakeFolder(for_folders.attributes)),
                        map! {path.text() => map! {"directory" => "new"}},
                    );
                }
                Seen::Folder(Place { path, entry, .. }) => {
                    let differences = for_folders.differences(entry.as_ref());
                    if !differences.is_empty() {
                        plan.add(
                            path.change(Action::SetAttributes(for_folders.attributes)),
                            map! {path.text() => differences},
                        );
                    }
                }
                Seen::File(installation) => {
                    let path = installation.place.path.text();
                    installation.plan(&mut plan, |changes: Map| map! {&path => changes});
                }
                Seen::Link(Place { path, .. }, target) => {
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
