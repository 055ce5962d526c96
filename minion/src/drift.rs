//! What jobs and the daemon both know of the last highstate.
//!
//! The compiled states and the pillar stay in the daemon's memory, packed. The disk has only a [`Record`], from which a
//! daemon that has restarted can compile them again.

use std::io;
use std::path::{Path, PathBuf};

use brine_host::own_files;
use brine_proto::wire::TreeSettings;
use brine_proto::{Digest, JobId, frame};
use brine_run::drift::{Baseline, WatchedState};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

const FOLDER: &str = "drift-1";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) highstate: JobId,
    pub(crate) snapshot: Digest,
    pub(crate) tree: TreeSettings,
    pub(crate) saltenv: Option<String>,
    pub(crate) pillarenv: Option<String>,
    /// The hashes of the whole pillar and of all grains.
    pub(crate) pillar: Digest,
    pub(crate) grains: Digest,
    /// The keys of the states that are watched, and of those that succeeded.
    pub(crate) watched: Vec<u64>,
    pub(crate) succeeded: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PackedBaseline {
    pub(crate) record: Record,
    pub(crate) states: Vec<WatchedState>,
    pub(crate) packed: ByteBuf,
}

/// What the daemon has a worker do with the baseline. Numbers are places in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Task {
    Check { generation: u64, states: Vec<usize> },
    Repair { generation: u64, states: Vec<usize>, superseded: Vec<usize> },
    Recompile(Box<Record>),
}

fn record_path(data_dir: &Path) -> PathBuf {
    data_dir.join(FOLDER).join("highstate")
}

/// While this file is there, a state run may have changed what the record's states manage, and the daemon has not yet
/// found out which of them it has superseded.
pub(crate) fn unsettled_mark(data_dir: &Path) -> PathBuf {
    data_dir.join(FOLDER).join("unsettled")
}

impl Record {
    /// A damaged record counts as none, so nothing is watched until the next highstate.
    pub(crate) fn load(data_dir: &Path) -> Option<Self> {
        frame::from_bytes(&std::fs::read(record_path(data_dir)).ok()?).ok()
    }

    /// An older record that stayed would have a repair undo the newer highstate, so after a failure there is none.
    pub(crate) fn save(&self, data_dir: &Path) -> io::Result<()> {
        let path = record_path(data_dir);
        let saved = std::fs::create_dir_all(data_dir.join(FOLDER))
            .and_then(|()| own_files::replace(&path, &frame::to_bytes(self)));
        saved.inspect_err(|_| own_files::discard(&path))
    }

    pub(crate) fn remove(data_dir: &Path) {
        own_files::discard(&record_path(data_dir));
    }
}

pub(crate) fn pack(baseline: &Baseline) -> io::Result<ByteBuf> {
    zstd::encode_all(&frame::to_bytes(baseline)[..], 1).map(ByteBuf::from)
}

pub(crate) fn unpack(packed: &[u8]) -> io::Result<Baseline> {
    frame::from_bytes(&zstd::decode_all(packed)?).map_err(io::Error::other)
}
