//! The folder `extension_modules`, whose `pillar/`, `modules/` and so on the master uses as the tree's `_pillar/` and
//! `_modules/`. Minions never get them.

use std::path::Path;
use std::sync::Arc;

use brine_tree::{FolderTree, Listing, Roots, Tree, TreeError, TreeFile};

const KINDS: [&str; 4] = ["pillar", "modules", "states", "utils"];

/// Where both have a file, the tree's wins.
pub(super) struct WithExtensionModules {
    tree: Arc<dyn Tree>,
    modules: FolderTree,
}

/// The path in `extension_modules` that stands for a path of the tree.
fn among_modules<'a>(environment: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix('_')
        .filter(|path| environment == "base" && KINDS.contains(&path.split('/').next().unwrap_or_default()))
}

impl WithExtensionModules {
    pub(super) fn new(tree: Arc<dyn Tree>, folder: &Path) -> Self {
        Self { tree, modules: FolderTree::new(Roots::from([("base".to_owned(), vec![folder.to_owned()])])) }
    }

    fn holder<'a>(&self, environment: &str, path: &'a str) -> Result<(&dyn Tree, &'a str), TreeError> {
        Ok(match among_modules(environment, path) {
            Some(own) if !self.tree.contains(environment, path)? => (&self.modules, own),
            _ => (&*self.tree, path),
        })
    }
}

impl Tree for WithExtensionModules {
    fn environments(&self) -> Result<Vec<String>, TreeError> {
        self.tree.environments()
    }

    fn contains(&self, environment: &str, path: &str) -> Result<bool, TreeError> {
        self.holder(environment, path).and_then(|(tree, path)| tree.contains(environment, path))
    }

    fn read(&self, environment: &str, path: &str) -> Result<Option<Vec<u8>>, TreeError> {
        self.holder(environment, path).and_then(|(tree, path)| tree.read(environment, path))
    }

    fn locate(&self, environment: &str, path: &str) -> Result<Option<TreeFile>, TreeError> {
        self.holder(environment, path).and_then(|(tree, path)| tree.locate(environment, path))
    }

    fn listing(&self, environment: &str) -> Result<Arc<Listing>, TreeError> {
        self.tree.listing(environment)
    }

    fn files_below(&self, environment: &str, folder: &str) -> Result<Vec<String>, TreeError> {
        let mut paths = self.tree.files_below(environment, folder)?;
        if let Some(own) = among_modules(environment, folder) {
            paths.extend(self.modules.files_below(environment, own)?.iter().map(|path| format!("_{path}")));
        }
        Ok(paths)
    }
}
