//! Whether the change touches what a piece of the tree uses, for the pieces that cannot be evaluated without the host.
//!
//! What such a piece would read is not known, so this goes by the names that its text mentions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use brine_tree::Tree;
use parking_lot::Mutex;

/// A larger file is data, and is not searched for names.
const MAX_SEARCHED_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Uses {
    /// The files that differ between the sides.
    pub(super) edited: BTreeSet<String>,
    /// The other SLS files that are named. What those use is not followed.
    pub(super) sls_files: BTreeSet<String>,
    /// The words of all the texts, among which are the pillar keys that they read.
    pub(super) words: BTreeSet<String>,
}

pub(super) struct Edits {
    /// Each side's tree, and the environment that stands in for all others on that side.
    sides: [(Arc<dyn Tree>, Option<String>); 2],
    /// By environment and path.
    known: Mutex<HashMap<(String, String), Arc<Uses>>>,
    /// The edited files, by environment and folder.
    folders: Mutex<HashMap<(String, &'static str), Vec<String>>>,
}

impl Edits {
    pub(super) fn new(sides: [(Arc<dyn Tree>, Option<String>); 2]) -> Self {
        Self { sides, known: Mutex::default(), folders: Mutex::default() }
    }

    fn trees<'a>(&'a self, saltenv: &'a str) -> [(&'a dyn Tree, &'a str); 2] {
        self.sides.each_ref().map(|(tree, own)| (&**tree, own.as_deref().unwrap_or(saltenv)))
    }

    /// Both sides are in one store, where a file's path is the hash of its content.
    pub(super) fn is_edited(&self, saltenv: &str, path: &str) -> bool {
        let [old, new] = self.trees(saltenv).map(|(tree, saltenv)| Some(tree.locate(saltenv, path).ok()??.local_path));
        old != new
    }

    fn files_below(&self, saltenv: &str, folder: &str) -> BTreeSet<String> {
        self.trees(saltenv).iter().flat_map(|(tree, own)| tree.files_below(own, folder).unwrap_or_default()).collect()
    }

    pub(super) fn edited_below(&self, saltenv: &str, folder: &'static str) -> Vec<String> {
        let find = || self.files_below(saltenv, folder).into_iter().filter(|it| self.is_edited(saltenv, it)).collect();
        self.folders.lock().entry((saltenv.to_owned(), folder)).or_insert_with(find).clone()
    }

    /// What the file at `path` uses, itself included.
    pub(super) fn used_by_file(&self, saltenv: &str, path: &str) -> Arc<Uses> {
        let key = (saltenv.to_owned(), path.to_owned());
        if let Some(uses) = self.known.lock().get(&key) {
            return uses.clone();
        }
        let (mut uses, mut seen, mut waiting) = (Uses::default(), BTreeSet::new(), vec![path.to_owned()]);
        // A formula reads the pillar key that its folder is named after.
        uses.words.extend(path.split('/').next().map(str::to_owned));
        while let Some(file) = waiting.pop() {
            if !seen.insert(file.clone()) {
                continue;
            }
            if file != path && is_sls(&file) {
                uses.sls_files.insert(file);
                continue;
            }
            for text in self.texts(saltenv, &file) {
                waiting.extend(self.named_in(saltenv, &file, &text));
                uses.words.extend(words(&text).map(str::to_owned));
            }
            uses.edited.extend(self.is_edited(saltenv, &file).then_some(file));
        }
        self.known.lock().entry(key).or_insert(Arc::new(uses)).clone()
    }

    fn texts(&self, saltenv: &str, path: &str) -> BTreeSet<String> {
        let read = |(tree, saltenv): (&dyn Tree, &str)| {
            let file = tree.locate(saltenv, path).ok()?.filter(|file| file.size <= MAX_SEARCHED_BYTES)?;
            std::fs::read_to_string(file.local_path).ok()
        };
        self.trees(saltenv).into_iter().filter_map(read).collect()
    }

    /// The files that `text` names, which stands in the file at `path`.
    pub(super) fn named_in(&self, saltenv: &str, path: &str, text: &str) -> BTreeSet<String> {
        let is_in_path = |c: char| c.is_alphanumeric() || "_-./".contains(c);
        let names: BTreeSet<_> = text.split(|c| !is_in_path(c)).map(|name| name.trim_matches(['/', '.'])).collect();
        let mut named = BTreeSet::new();
        for name in &names {
            let (sls, module) = (name.replace('.', "/"), name.strip_prefix("salt.").unwrap_or(name).split('.').next());
            let script = format!("_modules/{}.py", module.unwrap_or_default());
            named.extend([(*name).to_owned(), format!("{sls}.sls"), format!("{sls}/init.sls"), script]);
        }
        for relative in text.split(|c| !is_in_path(c)).filter(|name| name.starts_with('.')) {
            let sls = relative.trim_matches('.').replace('.', "/");
            let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
            named
                .extend(folders.flat_map(|folder| [format!("{folder}/{sls}.sls"), format!("{folder}/{sls}/init.sls")]));
        }
        named.retain(|path| self.trees(saltenv).iter().any(|(tree, own)| tree.contains(own, path).unwrap_or(false)));
        // Near the file, a path is often put together, so its last part is all that is written.
        let last_parts: BTreeSet<_> = names.iter().filter_map(|name| name.rsplit('/').next()).collect();
        let neighbours = path.split_once('/').map(|(top, _)| self.files_below(saltenv, top)).unwrap_or_default();
        named.extend(
            neighbours.into_iter().filter(|it| it.rsplit('/').next().is_some_and(|it| last_parts.contains(it))),
        );
        for address in text.split("salt://").skip(1) {
            let folder = address.split(|c| !is_in_path(c)).next().unwrap_or_default().trim_end_matches('/');
            named.extend(if folder.is_empty() { BTreeSet::new() } else { self.files_below(saltenv, folder) });
        }
        named
    }
}

pub(super) fn is_sls(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, ending)| ending == "sls")
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).filter(|word| !word.is_empty())
}
