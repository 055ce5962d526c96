//! Records `minion call` as a job. The minion runs it by itself, so the job has that one minion and is never sent.

use std::sync::Arc;
use std::time::Duration;

use brine_master_api::{Caller, Refusal, Submission, TargetExpression};
use brine_proto::job::{Cause, REPAIR, Remote, Status};
use brine_proto::wire::{Call, Recording, Reply};
use brine_proto::{Digest, JobId, MinionId, frame};
use brine_store::tables::jobs::TargetStatus;

use super::create::{ApprovedEdits, Checked, Creator, Idempotency, SubmitOptions, not_started};
use super::policy;
use crate::trees::Trees;

/// Every master holds the open jobs in memory, so each minion may have only this many calls open.
const MAX_OPEN_CALLS: usize = 64;
/// No command line is longer than this.
const MAX_CALL_BYTES: usize = 2 << 20;
const USER_CHARACTERS: usize = 64;

pub struct Calls {
    pub(crate) creator: Arc<Creator>,
    pub(crate) trees: Arc<Trees>,
}

/// The name begins with the proven id, so that no claim can pass for an operator, a token or another minion's user.
fn claimed_user(minion: &MinionId, user: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "._-@".contains(c) { c } else { '_' };
    format!("minion:{minion}/{}", user.chars().take(USER_CHARACTERS).map(plain).collect::<String>())
}

impl Calls {
    /// A call that cannot be recorded still gets a snapshot, since a host must be repairable while the store is down.
    /// `has_given_up` says whether the minion has stopped waiting for the answer.
    pub async fn answer(
        &self,
        minion: &MinionId,
        call: Call,
        has_given_up: impl Fn() -> bool,
    ) -> Result<Reply, Refusal> {
        let needs_snapshot = !call.has_ended
            && call.function != REPAIR
            && policy::needs_snapshot(&self.trees, &call.function, &call.arguments).await;
        let (tree, mut snapshot, mut remotes) = (self.creator.config.get().tree_settings(), None, Vec::new());
        let mut warnings = Vec::new();
        let recording = if let Err(refusal) = policy::check_call(&call.function, &call.arguments) {
            Recording::Never(refusal.to_string())
        } else if frame::to_bytes(&call.arguments).len() > MAX_CALL_BYTES {
            Recording::Never(format!("its arguments are larger than {} MiB", MAX_CALL_BYTES >> 20))
        } else if let Err(error) = self.creator.database.ensure_reachable().await {
            Recording::Later(not_started(error).to_string())
        } else {
            if needs_snapshot {
                match self.trees.shared_snapshot().await {
                    Ok(taken) => (snapshot, remotes) = (Some(taken.snapshot), taken.remotes),
                    Err(refusal) if refusal.is_outage() => {}
                    Err(refusal) => return Err(not_started(refusal)),
                }
            }
            warnings = Remote::warnings(&remotes, self.creator.database.clock().now_us());
            if has_given_up() {
                return Err(Refusal::unable("the call has given up"));
            }
            self.record(minion, call, SubmitOptions { snapshot, remotes, ..SubmitOptions::default() })
                .await
                .map_or_else(|refusal| Recording::Later(refusal.to_string()), Recording::Job)
        };
        if needs_snapshot && snapshot.is_none() {
            snapshot = Some(self.trees.any_snapshot().await?);
        }
        Ok(Reply::Called { recording, snapshot: snapshot.map(|snapshot| snapshot.states), tree, warnings })
    }

    async fn record(&self, minion: &MinionId, call: Call, mut options: SubmitOptions) -> Result<JobId, Refusal> {
        let (database, key) = (&self.creator.database, Digest::of(&frame::to_bytes(&("call", minion, call.id))));
        if let Some((jid, _)) = database.read(move |store| store.job_with_key(key)).await? {
            return Ok(jid);
        }
        self.make_room(minion).await?;
        let cause = self.cause_of(minion, &call);
        let mut state_snapshot = None;
        if let Some(Cause::Drift { highstate }) = cause.clone() {
            let spec = database.read(move |store| store.job(&highstate)).await?;
            (state_snapshot, options.remotes) = spec.map(|spec| (spec.snapshot, spec.remotes)).unwrap_or_default();
        }
        let caller = Caller::unlimited(&claimed_user(minion, &call.user));
        let plain =
            Submission::plain(TargetExpression::list(std::slice::from_ref(minion)), &call.function, call.arguments);
        let checked = Checked {
            request: Submission { time_limit: call.time_limit_us.map(Duration::from_micros), ..plain },
            created_us: database.clock().now_us(),
            targets: vec![(minion.clone(), TargetStatus::open(Status::Queued))],
            approved_edits: ApprovedEdits::default(),
        };
        let idempotency = Some(Idempotency { key, request: key });
        let options = SubmitOptions { idempotency, by_minion: true, cause, state_snapshot, ..options };
        Ok(self.creator.create(&caller, checked, options).await?.job.spec.jid.clone())
    }

    /// A minion cannot claim an event as the cause. A call that a reaction's command makes stays in that chain.
    fn cause_of(&self, minion: &MinionId, call: &Call) -> Option<Cause> {
        let parent = call.parent.as_ref().and_then(|jid| self.creator.dispatch.job_of(minion, jid));
        match call.cause.clone() {
            Some(Cause::Schedule { name, due_us }) => {
                Some(Cause::Schedule { name: name.chars().take(USER_CHARACTERS).collect(), due_us })
            }
            Some(Cause::Event { .. }) | None => parent?.spec.cause.clone().filter(|cause| !cause.chain().is_empty()),
            claimed => claimed,
        }
    }

    /// At the limit, this closes the minion's oldest lost call.
    async fn make_room(&self, minion: &MinionId) -> Result<(), Refusal> {
        let dispatch = &self.creator.dispatch;
        let calls = dispatch.open_jobs().into_iter().filter(|job| job.spec.by_minion);
        let open: Vec<_> = calls.filter_map(|job| Some((job.status_of(minion)?, job))).collect();
        if open.len() < MAX_OPEN_CALLS {
            return Ok(());
        }
        let Some((_, oldest)) = open.iter().find(|(status, _)| *status == Status::Lost) else {
            return Err(Refusal::unable(format!("a minion may have {MAX_OPEN_CALLS} calls under way")));
        };
        let status = TargetStatus::closed(Status::Lost, "the call never reported");
        Ok(dispatch.close_for(oldest, std::slice::from_ref(minion), &status).await?)
    }
}
