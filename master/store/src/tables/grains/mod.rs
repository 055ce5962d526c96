//! The grains that each minion has reported, in `grains`, and those that its pillar is approved under, in `approvals`.

mod approval;

use brine_proto::wire::SETTINGS_IN_GRAINS;
use brine_proto::{Digest, Map, MinionId, frame};

pub use self::approval::{Approval, ApprovalChange, GrainAction, GrainEdit, PillarClaim, pillarenv_of};
use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::{Encoded, cells};
use crate::sql::put::Put;
use crate::sql::{Access, Sql};
use crate::store::Store;

const GRAINS: Put = Put::new("grains", &["minion"], "digest, grains");
const APPROVALS: Put = Put::new("approvals", &["minion"], "approval");

#[derive(Debug)]
pub enum GrainsWrite {
    /// Make this with [`Self::report`].
    Report {
        minion: MinionId,
        encoded: Vec<u8>,
        pillarenv: Option<String>,
    },
    Approval {
        minion: MinionId,
        change: Box<ApprovalChange>,
    },
}

impl GrainsWrite {
    /// Decodes the grains here, so that the commit does not have to.
    pub fn report(minion: MinionId, encoded: Vec<u8>) -> std::result::Result<Self, frame::FrameError> {
        let pillarenv = frame::from_bytes::<Map>(&encoded)?.get(SETTINGS_IN_GRAINS).and_then(pillarenv_of);
        Ok(Self::Report { minion, encoded, pillarenv })
    }

    pub fn approval(minion: &MinionId, change: ApprovalChange) -> Self {
        Self::Approval { minion: minion.clone(), change: Box::new(change) }
    }
}

impl Subject for GrainsWrite {
    const TABLES_OF_MINION: &[&str] = &["grains", "approvals"];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, _: &mut Commit<'_>, (): &()) -> Result<Condition> {
        match self {
            Self::Report { .. } | Self::Approval { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Report { minion, encoded, pillarenv } => {
                // The first render may have come before this report, or from a release that reports no settings.
                if let Some(name) = pillarenv {
                    change_approval(commit.db, minion, &ApprovalChange::Pillarenv(name.clone()))?;
                }
                commit.put(&GRAINS, cells![minion, Digest::of(encoded), encoded])
            }
            Self::Approval { minion, change } => change_approval(commit.db, minion, change),
        }
    }
}

fn approval(db: &mut dyn Sql, minion: &MinionId) -> Result<Approval> {
    let found = db.value("SELECT approval FROM approvals WHERE minion = $1", &cells![minion])?;
    Ok(found.map(|Encoded(approval)| approval).unwrap_or_default())
}

pub(super) fn change_approval(db: &mut dyn Sql, minion: &MinionId, change: &ApprovalChange) -> Result<()> {
    let before = approval(db, minion)?;
    let mut approval = before.clone();
    approval.change(change);
    if approval == before {
        return Ok(());
    }
    db.put(&APPROVALS, cells![minion, frame::to_bytes(&approval)].into())
}

pub(super) fn reported(db: &mut dyn Sql, minion: &MinionId) -> Result<Option<Map>> {
    Ok(db.value("SELECT grains FROM grains WHERE minion = $1", &cells![minion])?.map(|Encoded(grains)| grains))
}

impl Store {
    /// The grains as the minion reported them, with its settings under [`SETTINGS_IN_GRAINS`].
    pub fn grains(&self, minion: &MinionId) -> Result<Option<Map>> {
        self.transact(Access::Autocommit, |db| reported(db, minion))
    }

    /// The hash of a minion's encoded grains.
    pub fn grains_digest(&self, minion: &MinionId) -> Result<Option<Digest>> {
        self.value("SELECT digest FROM grains WHERE minion = $1", &cells![minion])
    }

    pub fn approval(&self, minion: &MinionId) -> Result<Approval> {
        self.transact(Access::Autocommit, |db| approval(db, minion))
    }
}
