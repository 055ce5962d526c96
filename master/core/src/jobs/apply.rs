//! Applies a dry run: the same call with the same trees, on the minions where it found something to change.

use brine_master_api::{Application, Caller, ErrorKind, JobFilter, Refusal, Submission};
use brine_proto::MinionId;
use brine_proto::job::{JobSpec, Status, functions, is_state_run};
use brine_proto::text::{count, some_of};

use super::create::{SubmitOptions, Submitted};
use super::submit::Submitter;

const MINIONS_NAMED: usize = 5;

fn name_some(minions: &[MinionId]) -> String {
    some_of(&minions.iter().map(MinionId::to_string).collect::<Vec<_>>(), MINIONS_NAMED)
}

impl Submitter {
    pub(super) async fn apply(
        &self,
        caller: &Caller,
        Application { plan, rollout, include_failed }: Application,
        options: SubmitOptions,
    ) -> Result<Submitted, Refusal> {
        let (mut spec, targets) = self.find_ended(caller, plan).await?;
        let jid = spec.jid.clone();
        if !(spec.is_dry() && is_state_run(&spec.function) && functions(&spec.function).count() == 1) {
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
            let (number, names) = (count(left_out.len(), "minion"), name_some(&left_out));
            format!("this leaves out {number} on which the dry run did not succeed: {names}")
        });
        if minions.is_empty() {
            let refusal = Refusal::invalid(format!("job {jid} found nothing to change"));
            return Err(warning.as_deref().into_iter().fold(refusal, Refusal::hint));
        }
        if spec.function == "state.test" {
            "state.apply".clone_into(&mut spec.function);
        }
        if let Some(later) = self.drop_repeated(&spec, &mut minions, |later| &later.plan).await? {
            return Err(ErrorKind::Conflict.refuse(format!("job {jid} has been applied, as job {later}")));
        }
        self.ensure_current(&spec, &minions).await?;
        let (request, options) = self.like(&spec, &minions, options).await?;
        // A minion whose settings say `test: True` would otherwise make another dry run.
        let request = Submission { arguments: request.arguments.with("test", false), rollout, ..request };
        let submitted = self.submit(caller, request, SubmitOptions { plan: Some(jid), ..options }).await?;
        Ok(submitted.with_warnings(warning.into_iter().collect()))
    }

    /// A later run may have brought a host to a newer tree, which the plan would undo without anyone having seen that.
    async fn ensure_current(&self, plan: &JobSpec, minions: &[MinionId]) -> Result<(), Refusal> {
        let (after, within) = (Some(plan.jid.clone()), Some(minions.to_vec()));
        let filter =
            JobFilter { function: Some("*state.*".into()), after, within, limit: u32::MAX, ..JobFilter::default() };
        let later = self.creator.database.read(move |store| store.jobs(&filter)).await?;
        for job in later.iter().filter(|job| job.spec.applies_states()) {
            let is_under_way = job.counts.iter().any(|(status, _)| status.is_active() || *status == Status::Lost);
            if is_under_way || job.changed != Some(0) {
                let has = if is_under_way { "is running on" } else { "has changed" };
                let message =
                    format!("job {} is out of date, since job {} {has} some of its minions", plan.jid, job.spec.jid);
                return Err(ErrorKind::Conflict.refuse(message).hint("make a new dry run"));
            }
        }
        Ok(())
    }
}
