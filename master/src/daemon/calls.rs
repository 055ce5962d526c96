//! Records `minion call` as a job. The minion runs it by itself, so the job has that minion alone and is never sent.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::job::Status;
use brine_proto::wire::{Call, Recording, Reply};
use brine_proto::{Digest, JobId, MinionId, frame};
use brine_tree::Snapshot;

use super::requests::Asker;
use super::service::Caller;
use super::submit::{self, Circumstances, Idempotency};
use super::{Master, blocking, pinning};
use crate::control::{Ground, Refusal, Submission, TargetExpression};
use crate::now_us;
use crate::store::Standing;

/// Of one minion. Every master holds the open jobs in memory.
const MAX_OPEN_CALLS: usize = 64;
/// No command line is longer.
const MAX_CALL_BYTES: usize = 2 << 20;
const USER_CHARACTERS: usize = 64;

/// Begins with the session's id, so that no claim can pass for an operator, a token or another minion's user.
fn claimed_user(minion: &MinionId, user: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "._-@".contains(c) { c } else { '_' };
    format!("minion:{minion}/{}", user.chars().take(USER_CHARACTERS).map(plain).collect::<String>())
}

impl Master {
    /// A call that cannot be recorded still gets a snapshot, since a host must be repairable while the store is not.
    pub(super) async fn answer_call(
        self: &Arc<Self>,
        Asker { minion, connection, .. }: &Asker,
        call: Call,
    ) -> Result<Reply, Refusal> {
        let needs_snapshot = !call.has_ended && pinning::needs_snapshot(self, &call.function, &call.arguments).await;
        let (tree, mut snapshot) = (self.config().tree_settings(), None);
        let recording = if let Err(refusal) = submit::check_call(&call.function, &call.arguments) {
            Recording::Never(refusal.message)
        } else if frame::to_bytes(&call.arguments).len() > MAX_CALL_BYTES {
            Recording::Never(format!("its arguments are larger than {} MiB", MAX_CALL_BYTES >> 20))
        } else if let Err(refusal) = submit::ensure_store(self).await {
            Recording::Later(refusal.message)
        } else {
            if needs_snapshot {
                snapshot = match submit::take_snapshot(self).await {
                    Err(refusal) if refusal.ground == Ground::Outage => None,
                    taken => Some(taken?),
                };
            }
            if connection.close_reason().is_some() {
                return Err(Refusal::unable("the call has given up"));
            }
            let recorded = self.record_call(minion, call, snapshot).await;
            recorded.map_or_else(|refusal| Recording::Later(refusal.message), Recording::Job)
        };
        if needs_snapshot && snapshot.is_none() {
            let master = self.clone();
            snapshot = Some(blocking(move || master.files.snapshot_in_any_case()).await?);
        }
        Ok(Reply::Called { recording, snapshot: snapshot.map(|snapshot| snapshot.states), tree })
    }

    async fn record_call(
        self: &Arc<Self>,
        minion: &MinionId,
        call: Call,
        snapshot: Option<Snapshot>,
    ) -> Result<JobId, Refusal> {
        let key = Digest::of(&frame::to_bytes(&("call", minion, call.id)));
        if let Some((jid, _)) = self.read(move |store| store.job_with_key(key)).await? {
            return Ok(jid);
        }
        self.make_room_for_call(minion).await?;
        let caller = Caller::own(&claimed_user(minion, &call.user));
        let target = TargetExpression::list(std::slice::from_ref(minion));
        let request = Submission {
            time_limit: call.time_limit_us.map(Duration::from_micros),
            ..Submission::plain(target, &call.function, call.arguments)
        };
        let idempotency = Some(Idempotency { key, request: key });
        let circumstances = Circumstances { idempotency, snapshot, by_minion: true, ..Circumstances::default() };
        let targets = vec![(minion.clone(), Standing { status: Status::Queued, reason: None, open: true })];
        Ok(submit::enter(self, request, &caller, circumstances, now_us(), targets).await?.job.spec.jid.clone())
    }

    /// At the limit, the oldest call that is lost is closed.
    async fn make_room_for_call(&self, minion: &MinionId) -> Result<(), Refusal> {
        let calls = self.dispatch.open_jobs().into_iter().filter(|job| job.spec.by_minion);
        let open: Vec<_> = calls.filter_map(|job| Some((job.status_of(minion)?, job))).collect();
        if open.len() < MAX_OPEN_CALLS {
            return Ok(());
        }
        let Some((_, oldest)) = open.iter().find(|(status, _)| *status == Status::Lost) else {
            return Err(Refusal::unable(format!("a minion may have {MAX_OPEN_CALLS} calls under way")));
        };
        let standing =
            Standing { status: Status::Lost, reason: Some("the call never reported".to_owned()), open: false };
        Ok(self.dispatch.settle(oldest, std::slice::from_ref(minion), &standing).await?)
    }
}
