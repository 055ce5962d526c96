use std::sync::Arc;

use indexmap::IndexMap;

use crate::{Listing, Tree, TreeError, TreeFile, normalize};

/// A tree held in memory, for text that has no folder.
#[derive(Default)]
pub struct MemoryTree(IndexMap<String, IndexMap<String, Vec<u8>>>);

impl MemoryTree {
    pub fn with(mut self, environment: &str, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.0.entry(environment.to_owned()).or_default().insert(path.to_owned(), content.into());
        self
    }

    fn content(&self, environment: &str, path: &str) -> Option<&Vec<u8>> {
        self.0.get(environment)?.get(&normalize(path)?)
    }
}

impl Tree for MemoryTree {
    fn environments(&self) -> Result<Vec<String>, TreeError> {
        Ok(self.0.keys().cloned().collect())
    }

    fn contains(&self, environment: &str, path: &str) -> Result<bool, TreeError> {
        Ok(self.content(environment, path).is_some())
    }

    fn read(&self, environment: &str, path: &str) -> Result<Option<Vec<u8>>, TreeError> {
        Ok(self.content(environment, path).cloned())
    }

    fn locate(&self, environment: &str, path: &str) -> Result<Option<TreeFile>, TreeError> {
        self.content(environment, path).map_or(Ok(None), |_| Err(TreeError(format!("{path} is not on disk"))))
    }

    fn listing(&self, environment: &str) -> Result<Arc<Listing>, TreeError> {
        let mut listing = Listing::default();
        for path in self.0.get(environment).into_iter().flat_map(IndexMap::keys) {
            listing.folders.extend(path.match_indices('/').map(|(end, _)| path[..end].to_owned()));
            listing.files.insert(path.clone());
        }
        Ok(Arc::new(listing))
    }
}
