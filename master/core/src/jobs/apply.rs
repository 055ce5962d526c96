//! Applies a dry run: the same call with the same trees, on the minions where it found something to change.

use brine_master_api::{Application, Caller, ErrorKind, Hint, JobRef, Refusal, Submission};
use brine_proto::job::Status;
use brine_proto::text::{count, some_of};

use super::create::{SubmitOptions, Submitted};
use super::retry::out_of_date;
use super::submit::Submitter;

const MINIONS_NAMED: usize = 5;

impl Submitter {
    pub(super) async fn apply(
        &self,
        caller: &Caller,
        Application { plan, rollout, include_failed }: Application,
        options: SubmitOptions,
    ) -> Result<Submitted, Refusal> {
        let is_last = matches!(plan, JobRef::Last);
        let (spec, targets) = self.find_ended(caller, plan).await?;
        let jid = spec.jid.clone();
        // A schedule or another user may have made a dry run since the one that the caller has read.
        if is_last && spec.user != caller.name {
            let refusal = format!("the last job, {jid}, is by {}, so give the id of the dry run to apply", spec.user);
            return Err(Refusal::invalid(refusal).hint(Hint::ListJobs));
        }
        if !spec.is_plan() {
            let refusal = Refusal::invalid(format!("job {jid} is not a dry run of states alone"));
            return Err(refusal.hint("make one, such as `state.apply test=True`"));
        }
        let plan = jid.clone();
        let changing = self.creator.database.read(move |store| store.started_on(&plan, true)).await?;
        let (mut minions, mut left_out) = (Vec::new(), Vec::new());
        for target in targets {
            let is_reviewed = target.status == Status::Succeeded || (include_failed && target.status == Status::Failed);
            if is_reviewed && changing.binary_search(&target.minion).is_ok() {
                minions.push(target.minion);
            } else if target.status != Status::Succeeded {
                left_out.push(target.minion);
            }
        }
        let warning = (!left_out.is_empty()).then(|| {
            let (number, names) = (count(left_out.len(), "minion"), some_of(&left_out, MINIONS_NAMED));
            format!("this leaves out {number} on which the dry run did not succeed: {names}")
        });
        if minions.is_empty() {
            let refusal = Refusal::invalid(format!("job {jid} found nothing to change"));
            return Err(warning.as_deref().into_iter().fold(refusal, Refusal::hint));
        }
        if let Some(later) = self.drop_repeated(&spec, &mut minions, false).await? {
            return Err(ErrorKind::Conflict.refuse(format!("job {jid} has been applied, as job {later}")));
        }
        // The hosts are no longer as they were reviewed, and the plan's files may be older than that run's.
        if let Some(other) = self.overtaking(&spec, &minions).await?.first() {
            return Err(out_of_date(&spec, other));
        }
        let (request, options) = self.like(&spec, &minions, options).await?;
        // A minion whose settings say `test: True` would otherwise make another dry run.
        let arguments = request.arguments.with("test", false);
        let request = Submission { function: spec.applying_function().to_owned(), arguments, rollout, ..request };
        let submitted = self.submit(caller, request, SubmitOptions { plan: Some(jid), ..options }).await?;
        Ok(submitted.with_warnings(warning.into_iter().collect()))
    }
}
