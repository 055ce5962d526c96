//! Walks a commit as a checkout of it would be walked. A link is followed as long as it stays within the repository.

use std::collections::{BTreeMap, BTreeSet};

use brine_host::{Result, fail};

use crate::import::{Blob, Entry};

/// The kernel gives up after as many.
const MAX_LINKS_IN_PATH: usize = 40;
/// Links between folders can multiply a small commit without end.
const MAX_PATHS: usize = 1_000_000;
const MAX_DEPTH: usize = 200;

type Entries = BTreeMap<String, Entry>;

/// The paths are relative to the root.
#[derive(Default)]
pub(crate) struct Found<'a> {
    pub(crate) files: Vec<(String, &'a Blob)>,
    pub(crate) folders: BTreeSet<String>,
    pub(crate) links: BTreeMap<String, String>,
}

fn joined(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

fn lies_in(path: &str, folder: &str) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// `path` with its links resolved, or `None` if it leads nowhere or out of the repository.
fn resolve(entries: &Entries, path: &str) -> Option<String> {
    let (mut real, mut ahead, mut links) = (Vec::new(), path.rsplit('/').collect::<Vec<_>>(), 0);
    while let Some(name) = ahead.pop() {
        match name {
            "" | "." => {}
            ".." => drop(real.pop()?),
            _ => match entries.get(&joined(&real.join("/"), name))? {
                Entry::Link(target) if target.starts_with('/') || links == MAX_LINKS_IN_PATH => return None,
                Entry::Link(target) => {
                    links += 1;
                    ahead.extend(target.rsplit('/'));
                }
                _ => real.push(name),
            },
        }
    }
    Some(real.join("/"))
}

pub(crate) fn walk<'a>(
    entries: &'a Entries,
    root: &str,
    hidden: &[&str],
    is_served: &dyn Fn(&str) -> bool,
) -> Result<Found<'a>> {
    let Some(root) = resolve(entries, root) else { return Ok(Found::default()) };
    let mut children: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for path in entries.keys() {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        children.entry(folder).or_default().push(name);
    }
    // A root may itself lie inside a hidden folder, and is then meant to be served.
    let hidden = hidden.iter().filter_map(|folder| resolve(entries, folder));
    let hidden = hidden.filter(|folder| *folder == root || !lies_in(&root, folder)).collect();
    let mut walk = Walk { entries, children, hidden, is_served, open: Vec::new(), paths: 0, found: Found::default() };
    walk.folder(root, "").map(|()| walk.found)
}

struct Walk<'a, 'b> {
    entries: &'a Entries,
    children: BTreeMap<&'a str, Vec<&'a str>>,
    hidden: Vec<String>,
    is_served: &'b dyn Fn(&str) -> bool,
    /// The folders that are being walked.
    open: Vec<String>,
    paths: usize,
    found: Found<'a>,
}

impl Walk<'_, '_> {
    fn folder(&mut self, real_folder: String, served_folder: &str) -> Result<()> {
        let names = self.children.get(real_folder.as_str()).cloned().unwrap_or_default();
        self.paths += names.len();
        if self.paths > MAX_PATHS || self.open.len() > MAX_DEPTH {
            fail!("it has more than {MAX_PATHS} paths, or folders more than {MAX_DEPTH} deep");
        }
        let written: Vec<_> =
            names.iter().map(|name| (joined(&real_folder, name), joined(served_folder, name))).collect();
        self.open.push(real_folder);
        for (mut real, served) in written.into_iter().filter(|(_, served)| (self.is_served)(served)).collect::<Vec<_>>()
        {
            if let Some(Entry::Link(target)) = self.entries.get(&real) {
                self.found.links.insert(served.clone(), target.clone());
                let Some(followed) = resolve(self.entries, &real) else { continue };
                real = followed;
            }
            match self.entries.get(&real) {
                _ if self.hidden.iter().any(|folder| lies_in(&real, folder)) || self.open.contains(&real) => {}
                Some(Entry::File(blob)) => self.found.files.push((served, blob)),
                _ => {
                    self.folder(real, &served)?;
                    self.found.folders.insert(served);
                }
            }
        }
        self.open.pop();
        Ok(())
    }
}
