//! Where the content of one tree's snapshots goes. The pillar's is sealed.

use std::io;
use std::sync::Arc;

use brine_proto::{Digest, frame};
use serde::Serialize;

use crate::{BlobStore, Seal, TreeError};

#[derive(Clone)]
pub struct ContentStore {
    pub blobs: BlobStore,
    pub seal: Option<Arc<dyn Seal>>,
}

impl ContentStore {
    /// Content that is there already is not written again.
    pub fn put(&self, content: Vec<u8>) -> io::Result<Digest> {
        let content = match &self.seal {
            Some(seal) => seal.seal(content),
            None => content,
        };
        let digest = Digest::of(&content);
        if self.blobs.verify(digest) { Ok(digest) } else { self.blobs.insert(&content) }
    }

    /// Stores a manifest or an environment.
    pub fn put_encoded(&self, value: &impl Serialize) -> Result<Digest, TreeError> {
        self.put(frame::to_bytes(value)).map_err(|error| self.cannot_store(&error))
    }

    pub fn cannot_store(&self, error: &io::Error) -> TreeError {
        TreeError(format!("cannot store a snapshot of the tree in {}: {error}", self.blobs.folder().display()))
    }
}
