//! The list of subjects, and the commit that checks and applies their writes.

use std::sync::atomic::Ordering;

use crate::change::{Change, Entry};
use crate::commit::{Commit, Condition, Receipt, Subject};
use crate::error::{Fault, Result};
use crate::head::{Head, LOST_COMMITS};
use crate::postgres::log;
use crate::sql::{Access, Sql};
use crate::store::Store;
use crate::tables;

macro_rules! subjects {
    ($($variant:ident: $module:ident::$writes:ident,)+) => {
        /// One write. The writes of a submission are stored together, and only if all their conditions hold.
        #[derive(Debug)]
        pub enum Write {
            $($variant(tables::$module::$writes),)+
        }

        $(impl From<tables::$module::$writes> for Write {
            fn from(write: tables::$module::$writes) -> Self {
                Self::$variant(write)
            }
        })+

        const TABLES_OF_MINION: &[&[&str]] = &[$(tables::$module::$writes::TABLES_OF_MINION),+];
        const TABLES_OF_JOB: &[&[&str]] = &[$(tables::$module::$writes::TABLES_OF_JOB),+];

        struct Caches {
            $($module: <tables::$module::$writes as Subject>::Cache,)+
        }

        impl Caches {
            fn load(db: &mut dyn Sql, submissions: &[&[Write]]) -> Result<Self> {
                Ok(Self {
                    $($module: {
                        let all = submissions.iter().copied().flatten();
                        let own = all.filter_map(|write| if let Write::$variant(own) = write { Some(own) } else { None });
                        tables::$module::$writes::load(db, &own.collect::<Vec<_>>())?
                    },)+
                })
            }

            fn check(&self, commit: &mut Commit<'_>, write: &Write) -> Result<Condition> {
                match write {
                    $(Write::$variant(write) => write.check(commit, &self.$module),)+
                }
            }

            fn apply(&mut self, commit: &mut Commit<'_>, write: &Write) -> Result<()> {
                match write {
                    $(Write::$variant(write) => write.apply(commit, &mut self.$module),)+
                }
            }

            fn finish(self, commit: &mut Commit<'_>) -> Result<()> {
                $(tables::$module::$writes::finish(commit, self.$module)?;)+
                Ok(())
            }
        }
    };
}

subjects! {
    Audit: audit::AuditWrite,
    Cluster: cluster::ClusterWrite,
    Drift: drift::DriftWrite,
    Feed: feed::FeedWrite,
    Grains: grains::GrainsWrite,
    Health: health::HealthWrite,
    Job: jobs::JobWrite,
    Machine: machines::MachineWrite,
    Mine: mine::MineWrite,
    Minion: minions::MinionWrite,
    Orchestration: orchestrations::OrchestrationWrite,
    Remote: remotes::RemoteWrite,
    Schedule: schedules::ScheduleWrite,
    Trust: trust::TrustWrite,
}

#[derive(Debug, Default)]
pub struct Committed {
    /// Each submission's receipt, or the condition that failed.
    pub receipts: Vec<Result<Receipt>>,
    /// The commits of other masters that this one had not read yet, and then this commit.
    pub entries: Vec<Entry>,
}

/// The outer error ends the commit. The inner one is a condition that failed, and nothing was written for it.
fn submit(commit: &mut Commit<'_>, caches: &mut Caches, writes: &[Write]) -> Result<Result<Receipt>> {
    let mut failure = None;
    for write in writes {
        match caches.check(commit, write)? {
            Condition::Holds => {}
            Condition::Fails(cause) => failure = failure.or(Some(cause)),
            Condition::AlreadyStored => return Ok(Ok(Receipt::default())),
        }
    }
    if let Some(cause) = failure {
        return Ok(Err(Fault::Conflict.because(cause)));
    }
    writes.iter().try_for_each(|write| caches.apply(commit, write))?;
    Ok(Ok(std::mem::take(&mut commit.receipt)))
}

impl Store {
    /// Stores the submissions in one transaction, except for those whose conditions fail.
    pub fn commit(&self, submissions: &[&[Write]]) -> Result<Committed> {
        let (from, member) = (*self.read_up_to.lock(), self.is_shared().then(|| self.member()));
        let (committed, head) = self.transact(Access::Write, |db| {
            let head = Head::lock(db)?;
            // This also notices a SQLite file that was restored in place, where there is no log to follow.
            if head.progress() < self.progress.load(Ordering::Relaxed) {
                return Err(Fault::OutOfStep.because(LOST_COMMITS));
            }
            let mut entries = member.map_or(Ok(Vec::new()), |member| log::read(db, member, from, &head))?;
            let mut caches = Caches::load(db, submissions)?;
            let mut commit = Commit {
                db,
                head,
                member,
                now_us: self.clock.now_us(),
                policy: self.policy,
                changes: Vec::new(),
                receipt: Receipt::default(),
                tables_of_minion: TABLES_OF_MINION,
                tables_of_job: TABLES_OF_JOB,
            };
            let receipts = submissions.iter().map(|writes| submit(&mut commit, &mut caches, writes));
            let receipts = receipts.collect::<Result<_>>()?;
            caches.finish(&mut commit)?;
            let Commit { db, mut head, mut changes, now_us, .. } = commit;
            changes.push(Change::Stamped(now_us));
            if let Some(member) = member {
                log::append(db, member, &mut head, &changes)?;
            }
            head.save(db)?;
            entries.push(Entry { member: self.member(), lag_us: 0, changes });
            Ok((Committed { receipts, entries }, head))
        })?;
        *self.read_up_to.lock() = head.log;
        self.progress.store(head.progress(), Ordering::Relaxed);
        Ok(committed)
    }

    /// Returns what other masters have committed since the last call of this method or of [`Self::commit`].
    pub fn catch_up(&self) -> Result<Vec<Entry>> {
        if !self.is_shared() {
            return Ok(Vec::new());
        }
        let from = *self.read_up_to.lock();
        let (entries, position) = self.transact(Access::Read, |db| {
            let head = Head::read(db)?;
            Ok((log::read(db, self.member(), from, &head)?, head.log))
        })?;
        *self.read_up_to.lock() = position;
        Ok(entries)
    }
}
