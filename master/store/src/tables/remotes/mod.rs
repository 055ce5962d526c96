//! What is served from each git repository, in the table `remotes`. Every master serves what is stored here, whichever
//! of them fetched it.

use brine_proto::job::Commit as GitCommit;
use brine_proto::{Digest, frame};
use serde::{Deserialize, Serialize};

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::{Encoded, cells};
use crate::sql::put::Put;
use crate::store::Store;

const REMOTES: Put = Put::new("remotes", &["remote"], "serial, written_us, state");

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RemoteState {
    /// Counts the writes.
    pub serial: i64,
    pub url: String,
    /// When a fetch last succeeded, and at which master.
    pub fetched_us: Option<i64>,
    pub fetched_by: String,
    /// Why what is served may not be the repository's latest.
    pub problem: Option<String>,
    /// One for each time that the configuration names the repository. It is empty until a fetch has succeeded.
    pub mounts: Vec<MountState>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MountState {
    pub is_pillar: bool,
    /// Tells the mount from the repository's others after a change of settings.
    pub label: String,
    pub served: Vec<Served>,
    /// The environments that must not be used without this repository, each with the reason why they lack it.
    pub faults: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Served {
    pub commit: GitCommit,
    /// The stored environment that lists the files.
    pub files: Digest,
    pub has_extensions: bool,
}

#[derive(Debug)]
pub enum RemoteWrite {
    /// Condition: the stored serial is the one before this, so that a slow fetch cannot undo a later one.
    Set { remote: Digest, state: RemoteState },
}

impl Subject for RemoteWrite {
    const TABLES_OF_MINION: &[&str] = &[];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, commit: &mut Commit<'_>, (): &()) -> Result<Condition> {
        let Self::Set { remote, state } = self;
        let stored: Option<i64> = commit.db.value("SELECT serial FROM remotes WHERE remote = $1", &cells![*remote])?;
        let is_overtaken = stored.is_some_and(|stored| stored + 1 != state.serial);
        Ok(Condition::fails_if(is_overtaken, || "another master has just fetched it".to_owned()))
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        let (Self::Set { remote, state }, now_us) = (self, commit.now_us);
        commit.put(&REMOTES, cells![*remote, state.serial, now_us, frame::to_bytes(state)])
    }
}

impl Store {
    /// The key of each is a hash of the settings that decide what is served.
    pub fn remotes(&self) -> Result<Vec<(Digest, RemoteState)>> {
        self.remotes_written_since(i64::MIN)
    }

    /// Masters write their remotes at every try, so the others belong to settings that are gone.
    pub fn remotes_written_since(&self, since_us: i64) -> Result<Vec<(Digest, RemoteState)>> {
        self.rows("SELECT remote, state FROM remotes WHERE written_us >= $1", &cells![since_us], |row| {
            let Encoded(state) = row.get("state")?;
            Ok((row.get("remote")?, state))
        })
    }
}
