//! The answer to a minion's fetch, produced a chunk at a time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use brine_pki::SEALED_CONTENT;
use brine_proto::wire::Reply;
use brine_proto::{Digest, frame};

use super::snapshots::{GONE, Trees};

const CHUNK_BYTES: u64 = 256 << 10;

pub struct Download {
    trees: Arc<Trees>,
    /// Each file's digest, and the offset to send it from.
    wanted: std::vec::IntoIter<(Digest, u64)>,
    current: Option<Take<File>>,
}

/// The pillar's sources lie in the same folder, and no minion may fetch them.
fn is_for_minions(file: &File) -> bool {
    let mut beginning = [0; SEALED_CONTENT.len()];
    file.read_exact_at(&mut beginning, 0).is_err() || beginning != SEALED_CONTENT
}

impl Download {
    pub fn new(trees: Arc<Trees>, wanted: Vec<(Digest, u64)>) -> Self {
        Self { trees, wanted: wanted.into_iter(), current: None }
    }

    /// This blocks. The chunk after the last is empty.
    pub fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        while (chunk.len() as u64) < CHUNK_BYTES {
            if let Some(content) = self.current.as_mut().filter(|content| content.limit() > 0) {
                if content.take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                continue;
            }
            let Some((digest, offset)) = self.wanted.next() else { break };
            let reply =
                if let Some(mut file) = self.trees.open(digest).map_err(io::Error::other)?.filter(is_for_minions) {
                    let length = file.metadata()?.len().saturating_sub(offset);
                    file.seek(SeekFrom::Start(offset))?;
                    self.current = Some(file.take(length));
                    Reply::Content { length }
                } else {
                    // The minion reads nothing after a failure.
                    self.wanted = Vec::new().into_iter();
                    Reply::Failed(GONE.to_owned())
                };
            frame::write(&mut chunk, &reply).map_err(io::Error::other)?;
        }
        Ok(chunk)
    }
}
