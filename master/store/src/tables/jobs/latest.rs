//! Each minion's latest state run, and what its latest highstate has shown.
//!
//! A row is replaced by a higher job id, or by a run that ended later on the minion, as one may that a rollout held back.
//! So a result that was only slow to arrive does not replace that of a newer run.

use brine_master_api::{Convergence, LastRun, Verdict};
use brine_proto::job::{Event, REPAIR, Status, Transit};
use brine_proto::{JobId, Map, MinionId};

use super::cache::{JobRow, TargetRow};
use super::policy::EndedRun;
use crate::commit::Commit;
use crate::error::Result;
use crate::sql::Sql;
use crate::sql::cell::cells;
use crate::sql::put::Put;
use crate::store::Store;
use crate::tables::grains;

const LAST_RUNS: Put = Put::new("last_runs", &["minion"], "jid, ended_us")
    .only_if("last_runs.jid < excluded.jid OR last_runs.ended_us < excluded.ended_us");
/// A dry run cannot show that what has failed would now work.
const REPLACES_VERDICT: &str = "(convergence.jid < excluded.jid OR convergence.checked_us < excluded.checked_us) \
    AND NOT (excluded.is_dry = 1 AND convergence.is_dry = 0 AND convergence.verdict = 'failed')";
const NOT_CONVERGED: Put =
    Put::new("convergence", &["minion"], "jid, verdict, is_dry, checked_us").only_if(REPLACES_VERDICT);
const CONVERGED: Put =
    Put::new("convergence", &["minion"], "jid, verdict, is_dry, checked_us, converged_us").only_if(REPLACES_VERDICT);

struct Run<'a> {
    db: &'a mut dyn Sql,
    jid: &'a JobId,
    minion: &'a MinionId,
    target: &'a TargetRow,
}

impl EndedRun for Run<'_> {
    fn status(&self) -> Status {
        self.target.status
    }

    fn would_change(&self) -> bool {
        self.target.would_change
    }

    fn has_started(&mut self) -> Result<bool> {
        // Only warnings can come before the start.
        let sql = "SELECT events FROM events WHERE jid = $1 AND minion = $2 ORDER BY first LIMIT 4";
        let batches = self.db.rows(sql, &cells![self.jid, self.minion], |row| {
            Ok(row.decoded::<Vec<Event>>("events").unwrap_or_default())
        })?;
        Ok(batches.iter().any(|events| events.contains(&Event::Started)))
    }

    fn grains(&mut self) -> Result<Map> {
        grains::reported(self.db, self.minion).map(Option::unwrap_or_default)
    }
}

/// `target` has the status that the minion ended the job with.
pub(super) fn record(
    commit: &mut Commit<'_>,
    job: &JobRow,
    minion: &MinionId,
    target: &TargetRow,
    transit: &Transit,
) -> Result<()> {
    let (jid, ended_us) = (&job.jid, commit.now_us.saturating_sub_unsigned(transit.return_us));
    if commit.policy.is_state_run(&job.function) {
        commit.put(&LAST_RUNS, cells![minion, jid, ended_us])?;
    }
    // A repair may have put a file right, and then failed before its service was restarted.
    if job.function == REPAIR && target.status.is_failure() && target.changed != 0 {
        let sql = "UPDATE convergence SET verdict = 'drifted' WHERE minion = $1 AND verdict = 'converged'";
        commit.execute(sql, &cells![minion])?;
    }
    let Some(highstate) = &job.highstate else { return Ok(()) };
    let Some(verdict) = commit.policy.verdict(highstate, &mut Run { db: commit.db, jid, minion, target })? else {
        return Ok(());
    };
    if verdict == Verdict::Converged {
        commit.put(&CONVERGED, cells![minion, jid, verdict.name(), highstate.is_dry(), ended_us, ended_us])
    } else {
        commit.put(&NOT_CONVERGED, cells![minion, jid, verdict.name(), highstate.is_dry(), ended_us])
    }
}

impl Store {
    pub fn last_runs(&self) -> Result<Vec<(MinionId, LastRun)>> {
        let sql = "SELECT last.minion AS minion, last.jid AS jid, function, created_us, status, wall_us
                   FROM last_runs AS last CROSS JOIN targets CROSS JOIN jobs
                   WHERE targets.jid = last.jid AND targets.minion = last.minion AND jobs.jid = last.jid";
        self.rows(sql, &[], |row| {
            let run = LastRun {
                jid: row.get("jid")?,
                function: row.get("function")?,
                created_us: row.get("created_us")?,
                status: row.get("status")?,
                wall_us: row.get("wall_us")?,
            };
            Ok((row.get("minion")?, run))
        })
    }

    /// Only minions that have ended a highstate are listed.
    pub fn convergence(&self) -> Result<Vec<(MinionId, Convergence)>> {
        self.rows("SELECT minion, jid, verdict, checked_us, converged_us FROM convergence", &[], |row| {
            let latest = Convergence {
                verdict: row.cell("verdict")?.named(&Verdict::ALL, Verdict::name)?,
                jid: row.get("jid")?,
                checked_us: row.get("checked_us")?,
                converged_us: row.get("converged_us")?,
            };
            Ok((row.get("minion")?, latest))
        })
    }
}
