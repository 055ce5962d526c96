//! The job that a minion gets when it connects for the first time.

use std::sync::Arc;
use std::time::Duration;

use brine_master_api::{Caller, Refusal, Submission, TargetExpression};
use brine_proto::{Arguments, MinionId};

use super::create::SubmitOptions;
use super::submit::Submitter;

const HIGHSTATE_USER: &str = "highstate_on_join";
const START_ACTION_USER: &str = "start_action";
/// A new minion is about to get ready, but it or the master may restart first.
const TTL: Duration = Duration::from_secs(3600);

impl Submitter {
    /// Starts a cloud machine's `start_action`, or the highstate of `highstate_on_join`, for a minion whose grains are
    /// not stored yet. The job is stored before the grains are, so a crash cannot lose it.
    pub async fn first_job(self: &Arc<Self>, id: &MinionId) -> Result<(), String> {
        let (this, id) = (self.clone(), id.clone());
        // This runs in a task of its own, so that a minion that hangs up cannot cut the submission short.
        let submitted = tokio::spawn(async move { this.submit_first_job(id).await });
        let submitted = submitted.await.map_err(|error| error.to_string())?;
        submitted.map_err(|refusal| format!("the master cannot start the first highstate: {refusal}"))
    }

    async fn submit_first_job(&self, id: MinionId) -> Result<(), Refusal> {
        let mut options = SubmitOptions::default();
        let (user, function, arguments) = match self.machines.start_action(&id).await? {
            Some(Some(action)) => {
                options.with_job = Some(Box::new(move |_| (action.started)()));
                (START_ACTION_USER, action.function, action.arguments)
            }
            None if self.needs_highstate(&id).await? => {
                (HIGHSTATE_USER, "state.apply".to_owned(), Arguments::default())
            }
            _ => return Ok(()),
        };
        let plain = Submission::plain(TargetExpression::list(&[id]), &function, arguments);
        self.submit(&Caller::unlimited(user), Submission { offline_ttl: Some(TTL), ..plain }, options).await.map(drop)
    }

    async fn needs_highstate(&self, id: &MinionId) -> Result<bool, Refusal> {
        let has_one = || {
            let jobs = self.creator.dispatch.open_jobs();
            jobs.iter().any(|job| job.spec.user == HIGHSTATE_USER && job.status_of(id).is_some())
        };
        if !self.creator.config.get().highstate_on_join.0 || has_one() {
            return Ok(false);
        }
        let minion = id.clone();
        Ok(!self.creator.database.read(move |store| store.is_standby(&minion)).await?)
    }
}
