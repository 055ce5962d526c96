//! The grains that each minion has reported, in `grains`, and those that its pillar is approved under, in `approvals`.
//! `standby` has the minions that say that Salt still manages them.

mod approval;

use brine_proto::wire::{SETTINGS_IN_GRAINS, STANDBY};
use brine_proto::{Digest, Map, MinionId, frame};

pub use self::approval::{Approval, ApprovalChange, GrainAction, GrainEdit, PillarClaim, pillarenv_of};
use crate::commit::{Commit, Condition, Subject};
use crate::error::Result;
use crate::sql::cell::{Encoded, cells};
use crate::sql::put::Put;
use crate::sql::{Access, Sql};
use crate::store::Store;

const GRAINS: Put = Put::new("grains", &["minion"], "digest, grains");
const APPROVALS: Put = Put::new("approvals", &["minion"], "approval, is_refused");

#[derive(Debug)]
pub enum GrainsWrite {
    /// Make this with [`Self::report`].
    Report {
        minion: MinionId,
        encoded: Vec<u8>,
        pillarenv: Option<String>,
        is_standby: bool,
    },
    /// For a minion that joins, and has reported no grains yet.
    Standby {
        minion: MinionId,
    },
    Approval {
        minion: MinionId,
        change: Box<ApprovalChange>,
    },
}

impl GrainsWrite {
    /// Decodes the grains here, so that the commit does not have to.
    pub fn report(minion: MinionId, encoded: Vec<u8>) -> std::result::Result<Self, frame::FrameError> {
        let settings = frame::from_bytes::<Map>(&encoded)?.remove(SETTINGS_IN_GRAINS).unwrap_or_default();
        Ok(Self::Report {
            minion,
            encoded,
            pillarenv: pillarenv_of(&settings),
            is_standby: settings.get(STANDBY).is_some(),
        })
    }

    /// Approves grains that an operator has given the minion.
    pub fn fix(minion: &MinionId, grains: &Map) -> Self {
        let set = |(name, value): (&brine_proto::Value, &brine_proto::Value)| GrainEdit {
            path: vec![name.to_string()],
            action: GrainAction::Set(value.clone()),
        };
        Self::approval(minion, ApprovalChange::Edit(grains.iter().map(set).collect()))
    }

    pub fn approval(minion: &MinionId, change: ApprovalChange) -> Self {
        Self::Approval { minion: minion.clone(), change: Box::new(change) }
    }
}

impl Subject for GrainsWrite {
    const TABLES_OF_MINION: &[&str] = &["grains", "approvals", "standby"];
    const TABLES_OF_JOB: &[&str] = &[];
    type Cache = ();

    fn check(&self, _: &mut Commit<'_>, (): &()) -> Result<Condition> {
        match self {
            Self::Report { .. } | Self::Standby { .. } | Self::Approval { .. } => Ok(Condition::Holds),
        }
    }

    fn apply(&self, commit: &mut Commit<'_>, (): &mut ()) -> Result<()> {
        match self {
            Self::Report { minion, encoded, pillarenv, is_standby } => {
                set_standby(commit, minion, *is_standby)?;
                // The first render may have come before this report, or from a release that reports no settings.
                if let Some(name) = pillarenv {
                    change_approval(commit.db, minion, &ApprovalChange::Pillarenv(name.clone()))?;
                }
                commit.put(&GRAINS, cells![minion, Digest::of(encoded), encoded])
            }
            Self::Standby { minion } => set_standby(commit, minion, true),
            Self::Approval { minion, change } => change_approval(commit.db, minion, change),
        }
    }
}

fn set_standby(commit: &mut Commit<'_>, minion: &MinionId, is_standby: bool) -> Result<()> {
    let sql = if is_standby {
        "INSERT INTO standby (minion) VALUES ($1) ON CONFLICT DO NOTHING"
    } else {
        "DELETE FROM standby WHERE minion = $1"
    };
    commit.execute(sql, &cells![minion])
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
    db.put(&APPROVALS, cells![minion, frame::to_bytes(&approval), approval.refused.is_some()].into())
}

pub(super) fn reported(db: &mut dyn Sql, minion: &MinionId) -> Result<Option<Map>> {
    Ok(db.value("SELECT grains FROM grains WHERE minion = $1", &cells![minion])?.map(|Encoded(grains)| grains))
}

impl Store {
    /// The minions that have been refused their pillar since their last approval, sorted by id.
    pub fn all_refused(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM approvals WHERE is_refused = 1 ORDER BY minion", &[])
    }

    /// The grains as the minion reported them, with its settings under [`SETTINGS_IN_GRAINS`].
    pub fn grains(&self, minion: &MinionId) -> Result<Option<Map>> {
        self.transact(Access::Autocommit, |db| reported(db, minion))
    }

    /// The hash of a minion's encoded grains.
    pub fn grains_digest(&self, minion: &MinionId) -> Result<Option<Digest>> {
        self.value("SELECT digest FROM grains WHERE minion = $1", &cells![minion])
    }

    pub fn is_standby(&self, minion: &MinionId) -> Result<bool> {
        Ok(self.value::<MinionId>("SELECT minion FROM standby WHERE minion = $1", &cells![minion])?.is_some())
    }

    /// The minions on standby, sorted by id.
    pub fn all_standby(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM standby ORDER BY minion", &[])
    }

    pub fn approval(&self, minion: &MinionId) -> Result<Approval> {
        self.transact(Access::Autocommit, |db| approval(db, minion))
    }
}
