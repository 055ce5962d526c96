//! What `file.recurse` finds to copy in the tree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use brine_api::source::{Location, Source};
use brine_api::{ReadHandle, Result, arguments, fail};
use brine_tree::Listing;

use super::selection::{Pattern, any_matches};

arguments! {
    pub(super) struct SourceFolders {
        /// A `salt://` folder. Of a list, the first that exists.
        pub source: Vec<Source>,
        /// Take every source of the list. Where two have a path, the earlier wins.
        merge: bool,
        /// Make empty folders too.
        include_empty: bool,
        /// Copy only the relative paths that match.
        include_pat: Vec<Pattern>,
        /// Neither copy nor clean the relative paths that match.
        pub exclude_pat: Vec<Pattern>,
        /// How many folders deep to copy.
        maxdepth: Option<u32>,
        /// Copy links as links, but for one to a folder that is not copied.
        keep_symlinks: bool,
    }
}

pub(super) enum Member {
    Folder,
    File(Source),
    Link(PathBuf),
}

/// A link that leads to something within its own source.
struct InnerLink {
    path: PathBuf,
    leads_to: PathBuf,
    leads_to_folder: bool,
}

#[derive(Default)]
struct Gathered {
    members: BTreeMap<PathBuf, Member>,
    inner_links: Vec<InnerLink>,
}

impl SourceFolders {
    /// By relative path, so that a folder comes before what it holds.
    pub(super) fn members(&self, host: &ReadHandle) -> Result<BTreeMap<PathBuf, Member>> {
        let (mut gathered, mut found) = (Gathered::default(), false);
        for source in &self.source {
            let Location::Tree { path, environment } = &source.location else {
                fail!("{source} is not a salt:// address")
            };
            let environment = environment.as_ref().unwrap_or(&host.context.saltenv);
            let listing = host.context.job.tree.listing(environment)?;
            if (self.merge || !found) && (path.is_empty() || listing.folders.contains(path)) {
                found = true;
                let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
                self.gather_links(&listing, &prefix, &mut gathered)?;
                self.gather_files(&listing, &prefix, environment, &mut gathered)?;
            }
        }
        if !found {
            let sources: Vec<_> = self.source.iter().map(Source::to_string).collect();
            fail!("the folder {} was not found in the environment {}", sources.join(" or "), host.context.saltenv);
        }
        let Gathered { mut members, mut inner_links } = gathered;
        // Leaving one link out may leave another without its target.
        while let Some(at) = inner_links.iter().position(|link| self.misleads(link, &members)) {
            members.remove(&inner_links.swap_remove(at).path);
        }
        Ok(members)
    }

    fn selects(&self, relative: &str) -> Result<bool> {
        Ok(self.maxdepth.is_none_or(|limit| relative.matches('/').count() <= limit as usize)
            && (self.include_pat.is_empty() || any_matches(&self.include_pat, relative)?)
            && !any_matches(&self.exclude_pat, relative)?)
    }

    /// Whether it was added: it is selected, and no earlier source has taken its place.
    fn add(&self, relative: &str, member: Member, members: &mut BTreeMap<PathBuf, Member>) -> Result<bool> {
        let folders = || Path::new(relative).ancestors().skip(1).filter(|folder| *folder != Path::new(""));
        let is_added = self.selects(relative)?
            && !members.contains_key(Path::new(relative))
            && folders().all(|folder| matches!(members.get(folder), None | Some(Member::Folder)));
        if is_added {
            members.extend(folders().map(|folder| (folder.to_owned(), Member::Folder)));
            members.insert(relative.into(), member);
        }
        Ok(is_added)
    }

    /// Whether the link's folder is not copied, or an earlier source has put another kind of thing in its place.
    fn misleads(&self, link: &InnerLink, members: &BTreeMap<PathBuf, Member>) -> bool {
        let is_link = |path: &Path| matches!(members.get(path), Some(Member::Link(_)));
        match members.get(&link.leads_to) {
            Some(Member::Link(_)) => false,
            Some(Member::Folder) => !link.leads_to_folder,
            Some(Member::File(_)) => link.leads_to_folder,
            None => link.leads_to_folder && !self.include_empty && !link.leads_to.ancestors().any(is_link),
        }
    }

    fn gather_links(&self, listing: &Listing, prefix: &str, gathered: &mut Gathered) -> Result<()> {
        for (full, target) in &listing.links {
            let Some(relative) = full.strip_prefix(prefix) else { continue };
            let leads_to = brine_tree::normalize(&format!("{full}/../{target}")).filter(|_| !target.starts_with('/'));
            // The listing does not enter a link to a folder above it.
            let leads_to_folder = listing.folders.contains(full)
                || leads_to.as_ref().is_some_and(|path| path.is_empty() || listing.folders.contains(path));
            let leads_somewhere = leads_to_folder || listing.files.contains(full);
            if !self.keep_symlinks {
                if !leads_somewhere && self.selects(relative)? {
                    fail!(
                        "salt://{full} is a link to {target}, which is no file or folder\nhint: `keep_symlinks` copies the link"
                    );
                }
            } else if !lies_in_link(listing, prefix, full)
                && self.add(relative, Member::Link(target.into()), &mut gathered.members)?
                && let Some(inner) = leads_to.as_deref().and_then(|path| path.strip_prefix(prefix))
                && leads_somewhere
            {
                gathered.inner_links.push(InnerLink { path: relative.into(), leads_to: inner.into(), leads_to_folder });
            }
        }
        Ok(())
    }

    fn gather_files(&self, listing: &Listing, prefix: &str, environment: &str, gathered: &mut Gathered) -> Result<()> {
        let inside = |full: &&String| full.starts_with(prefix);
        let is_own = |full: &&String| {
            !(self.keep_symlinks && (listing.links.contains_key(*full) || lies_in_link(listing, prefix, full)))
        };
        for full in listing.files.range(prefix.to_owned()..).take_while(inside).filter(is_own) {
            let location = Location::Tree { path: full.clone(), environment: Some(environment.to_owned()) };
            let file = Member::File(Source { url: format!("salt://{full}"), location, hash: None });
            self.add(&full[prefix.len()..], file, &mut gathered.members)?;
        }
        if self.include_empty {
            for full in listing.folders.range(prefix.to_owned()..).take_while(inside).filter(is_own) {
                self.add(&full[prefix.len()..], Member::Folder, &mut gathered.members)?;
            }
        }
        Ok(())
    }
}

/// Whether `full` is only seen through a link below `prefix`.
fn lies_in_link(listing: &Listing, prefix: &str, full: &str) -> bool {
    full.match_indices('/').any(|(at, _)| at > prefix.len() && listing.links.contains_key(&full[..at]))
}
