//! What the health check last wrote, in the table `probes`.

use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::cells;
use crate::sql::put::Put;

const PROBES: Put = Put::new("probes", &[], "bytes");

#[derive(Debug)]
pub enum HealthWrite {
    /// Writes this many bytes, to see whether that works.
    Probe { bytes: usize },
}

impl Subject for HealthWrite {
    const TABLES_OF_MINION: &[&str] = &[];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, _: &mut Commit<'_>, (): &()) -> Result<Condition> {
        let Self::Probe { .. } = self;
        Ok(Condition::Holds)
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        let Self::Probe { bytes } = self;
        // The bytes are random, since a database skips a write that changes nothing, and compresses what it can.
        let mut random = vec![0; *bytes];
        fastrand::Rng::new().fill(&mut random);
        commit.execute("DELETE FROM probes", &[])?;
        commit.put(&PROBES, cells![random])
    }
}
