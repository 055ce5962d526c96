//! The entry points for each kind of [`Start`], with and without an idempotency key.

use brine_master_api::{Caller, ErrorKind, JobRef, Refusal, Start};
use brine_proto::{Digest, JobId, MinionId, frame};

use super::create::{Idempotency, SubmitOptions, Submitted};
use super::submit::Submitter;

pub struct Accepted {
    pub jid: JobId,
    pub minions: Vec<MinionId>,
    pub warnings: Vec<String>,
    /// An earlier request with the same idempotency key started the job.
    pub replayed: bool,
}

impl Submitter {
    pub async fn start(&self, caller: &Caller, start: Start, mut options: SubmitOptions) -> Result<Submitted, Refusal> {
        let pending = options.proposed_id.as_ref().and_then(|jid| self.creator.pending.add(jid, caller));
        options.proposed_id.take_if(|_| pending.is_none());
        match start {
            Start::Job(request) => self.submit(caller, request, options).await,
            Start::Retry { job, rollout } => Box::pin(self.retry(caller, job, rollout, options)).await,
            Start::Apply(request) => Box::pin(self.apply(caller, request, options)).await,
            Start::Orchestration { sls, options: named, time_limit } => {
                Box::pin(self.orchestrate(caller, sls, named, time_limit, options)).await
            }
            Start::Runner { function, arguments } => Box::pin(self.runner(caller, &function, arguments, options)).await,
            Start::OverSsh { job, hosts } => Box::pin(self.submit_over_ssh(caller, job, hosts, options)).await,
            Start::WithTrees { job, trees: [states, pillar] } => {
                caller.must_be_unlimited("hand files to a job")?;
                let snapshot = Some(brine_tree::Snapshot { states, pillar });
                Box::pin(self.submit(caller, job, SubmitOptions { snapshot, ..options })).await
            }
        }
    }

    /// Starts the job, unless this caller has started it under the same key before.
    pub async fn start_once(
        &self,
        caller: &Caller,
        start: Start,
        key: Option<&[u8]>,
        options: SubmitOptions,
    ) -> Result<Accepted, Refusal> {
        // The key salts the request's hash, since a request can hold a secret.
        let idempotency = key.map(|key| Idempotency {
            key: Digest::of(&frame::to_bytes(&(&caller.name, key))),
            request: Digest::of(&frame::to_bytes(&(key, &start))),
        });
        let mut _alone = None;
        if let Some(Idempotency { key, .. }) = idempotency {
            _alone = Some(self.idempotency_locks[key.prefix() as usize % self.idempotency_locks.len()].lock().await);
        }
        if let Some(earlier) = self.replay(caller, idempotency).await? {
            return Ok(earlier);
        }
        match self.start(caller, start, SubmitOptions { idempotency, ..options }).await {
            Ok(Submitted { job, minions, warnings, .. }) => {
                Ok(Accepted { jid: job.spec.jid.clone(), minions, warnings, replayed: false })
            }
            // The same request may have reached another master.
            Err(refusal) if refusal.kind == ErrorKind::Conflict => {
                self.replay(caller, idempotency).await?.ok_or(refusal)
            }
            Err(refusal) => Err(refusal),
        }
    }

    async fn replay(&self, caller: &Caller, idempotency: Option<Idempotency>) -> Result<Option<Accepted>, Refusal> {
        let Some(Idempotency { key, request }) = idempotency else { return Ok(None) };
        let found = self.creator.database.read(move |store| store.job_with_key(key)).await?;
        let Some((jid, earlier)) = found else { return Ok(None) };
        if earlier != request {
            return Err(
                ErrorKind::Conflict.refuse(format!("this idempotency key started job {jid}, with a different request"))
            );
        }
        let (spec, minions) = self.jobs.find(caller, JobRef::Id(jid)).await?;
        Ok(Some(Accepted { jid: spec.jid, minions, warnings: Vec::new(), replayed: true }))
    }
}
