//! What the process that runs an operator's `ssh` asks of the master.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use brine_master_api::local::Response;
use brine_master_api::{Caller, ErrorKind, Refusal, SshFailure, SshTarget};
use brine_proto::job::Status;
use brine_proto::text::one_line;
use brine_proto::{JobId, MinionId, glob};
use brine_store::Store;
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::jobs::TargetStatus;
use brine_store::tables::minions::MinionWrite;

use super::lookup::Jobs;
use super::watch::Watcher;
use crate::dispatch::{Attendance, LiveJob};

/// The changes of a large job are gathered for this long, since each look goes through all its hosts.
const GATHERING_TIME: Duration = Duration::from_millis(5);
const LONGEST_REASON: usize = 1000;

impl Jobs {
    /// Whoever carries a session can ask for that host's pillar, so only a caller without limits may.
    fn job_over_ssh(&self, caller: &Caller, jid: &JobId) -> Result<Arc<LiveJob>, Refusal> {
        caller.must_be_unlimited("reach hosts over SSH")?;
        let job = self.dispatch.job(jid).filter(|job| job.spec.over_ssh);
        job.ok_or_else(|| ErrorKind::Missing.refuse(format!("job {jid} is not waiting for any host over SSH")))
    }

    /// Says which hosts' turns have come, and which have ended, until none is left.
    pub async fn attend<W: Watcher>(&self, caller: &Caller, jid: &JobId, watcher: &mut W) -> Result<(), W::Error> {
        let job = self.job_over_ssh(caller, jid)?;
        let (_attendance, mut changed) = (Attendance::begin(job.clone()), job.changed.subscribe());
        let mut told = BTreeSet::new();
        loop {
            let (due, is_over): (BTreeSet<MinionId>, _) = {
                let targets = &job.state.lock().targets;
                let due = targets.iter().filter(|(_, target)| target.status != Status::Waiting);
                (due.map(|(minion, _)| minion.clone()).collect(), targets.is_empty())
            };
            let (begun, ended) = (due.difference(&told).cloned().collect(), told.difference(&due).cloned().collect());
            watcher.send(&Response::SshTurns { begun, ended }).await?;
            if is_over {
                return watcher.send(&Response::Done).await;
            }
            told = due;
            tokio::select! {
                _ = changed.changed() => tokio::time::sleep(GATHERING_TIME).await,
                () = watcher.stopped_waiting() => return Ok(()),
            }
        }
    }

    /// Returns once somebody attends the job, or it has ended.
    pub async fn await_attendance(&self, jid: &JobId) {
        let is_awaited =
            || self.dispatch.job(jid).is_some_and(|job| job.is_under_way() && job.state.lock().attendants == 0);
        while is_awaited() {
            tokio::time::sleep(GATHERING_TIME).await;
        }
    }

    /// Whether the caller may now carry a session of this host.
    pub fn admit_over_ssh(&self, caller: &Caller, SshTarget { jid, minion, .. }: &SshTarget) -> Result<(), Refusal> {
        match self.job_over_ssh(caller, jid)?.status_of(minion) {
            None | Some(Status::Waiting) => {
                Err(ErrorKind::Missing.refuse(format!("job {jid} is not open for {minion}")))
            }
            Some(_) => Ok(()),
        }
    }

    /// Ends the job for a host that has not been given it.
    pub async fn fail_over_ssh(&self, caller: &Caller, target: SshTarget, failure: SshFailure) -> Result<(), Refusal> {
        let job = self.job_over_ssh(caller, &target.jid)?;
        let status = if failure.is_unreachable { Status::Offline } else { Status::Failed };
        let status = TargetStatus::closed(status, one_line(&failure.reason, LONGEST_REASON));
        Ok(self.dispatch.close_for(&job, &[target.minion], &status).await?)
    }

    /// Deletes the grains and the mine of the matching hosts, and returns their ids.
    pub async fn forget_ssh_hosts(&self, caller: &Caller, pattern: &str) -> Result<Vec<MinionId>, Refusal> {
        caller.must_be_unlimited("forget hosts")?;
        let mut hosts = self.database.read(Store::ssh_hosts).await?;
        hosts.retain(|host| glob::matches(pattern, host.as_str()) && !self.access.keys.has_accepted_key(host));
        let writes = |minion: &MinionId| {
            let audit = AuditWrite::record(&caller.name, "host forgotten", minion);
            [MinionWrite::Forget { minion: minion.clone() }.into(), audit.into()]
        };
        self.database.write_all(hosts.iter().flat_map(writes).collect()).await?;
        Ok(hosts)
    }
}
