//! Judges whether a minion has converged, by its own highstate alone.

use brine_proto::job::{Event, JobSpec, Status};
use brine_proto::wire::SETTINGS_IN_GRAINS;
use brine_proto::{JobId, Map, MinionId};

use super::Ledger;
use crate::store::sql::{Put, cells};
use crate::store::{Result, Verdict};

// A late result of an older run does not replace that of a newer one.
const NOT_CONVERGED: Put =
    Put::new("convergence", &["minion"], "jid, verdict, checked_us").only_if("convergence.jid < excluded.jid");
const CONVERGED: Put = Put::new("convergence", &["minion"], "jid, verdict, checked_us, converged_us")
    .only_if("convergence.jid < excluded.jid");

/// The environments that a highstate names, each under its setting's name.
pub(super) struct Highstate(Map);

impl Highstate {
    pub(super) fn of(spec: &JobSpec) -> Option<Self> {
        let named = ["saltenv", "pillarenv"].into_iter().filter_map(|name| {
            Some((name, spec.arguments.named.get(name).filter(|environment| !environment.is_null())?.clone()))
        });
        spec.is_highstate().then(|| Self(named.collect()))
    }
}

impl Ledger<'_> {
    pub(super) fn judge_drift(
        &mut self,
        jid: &JobId,
        minion: &MinionId,
        status: Status,
        would_change: bool,
    ) -> Result<()> {
        let Some(verdict) = Verdict::of(status, would_change) else { return Ok(()) };
        let Some(Highstate(environments)) = &self.jobs[jid].highstate else { return Ok(()) };
        if !self.are_own(minion, &environments.clone())?
            || (verdict == Verdict::Failed && !self.has_started(jid, minion)?)
        {
            return Ok(());
        }
        if verdict == Verdict::Converged {
            self.put(&CONVERGED, cells![minion, jid, verdict.name(), self.now_us, self.now_us])
        } else {
            self.put(&NOT_CONVERGED, cells![minion, jid, verdict.name(), self.now_us])
        }
    }

    fn are_own(&mut self, minion: &MinionId, environments: &Map) -> Result<bool> {
        if environments.is_empty() {
            return Ok(true);
        }
        let sql = "SELECT grains FROM grains WHERE minion = ?1";
        let grains: Map = self.db.rows(sql, &cells![minion], |row| row.decoded(0))?.pop().unwrap_or_default();
        let own = |name: &str| grains.get(SETTINGS_IN_GRAINS)?.get(name);
        Ok(environments.iter().all(|(name, environment)| name.as_str().and_then(own) == Some(environment)))
    }

    /// A run that never left the queue, as with `queue=False`, says nothing of the host.
    fn has_started(&mut self, jid: &JobId, minion: &MinionId) -> Result<bool> {
        // Only warnings can come before the start.
        let sql = "SELECT events FROM events WHERE jid = ?1 AND minion = ?2 ORDER BY first LIMIT 4";
        let batches =
            self.db.rows(sql, &cells![jid, minion], |row| Ok(row.decoded::<Vec<Event>>(0).unwrap_or_default()))?;
        Ok(batches.iter().any(|events| events.contains(&Event::Started)))
    }
}
