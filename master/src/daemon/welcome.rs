//! The highstate that `highstate_on_join` gives a new minion.

use std::sync::Arc;
use std::time::Duration;

use brine_proto::{Arguments, MinionId};

use super::Master;
use super::service::Caller;
use super::submit::{Circumstances, submit};
use crate::control::{Submission, TargetExpression};

const USER: &str = "highstate_on_join";
/// The minion is about to get ready, but it or the master may restart first.
const PATIENCE: Duration = Duration::from_secs(3600);

/// For a minion whose grains are not stored yet. The job is stored before they are, so a crash cannot lose it.
pub(super) async fn newcomer(master: &Arc<Master>, id: &MinionId) -> Result<(), String> {
    let is_welcomed = || {
        let jobs = master.dispatch.open_jobs();
        jobs.iter().any(|job| job.spec.user == USER && job.state.lock().targets.contains_key(id))
    };
    if !master.config().highstate_on_join.0 || is_welcomed() {
        return Ok(());
    }
    let target = TargetExpression::list(std::slice::from_ref(id));
    let job =
        Submission { offline_ttl: Some(PATIENCE), ..Submission::plain(target, "state.apply", Arguments::default()) };
    // A task of its own, so that a minion that hangs up cannot cut the submission short.
    let master = master.clone();
    let submitted =
        tokio::spawn(async move { submit(&master, job, &Caller::own(USER), Circumstances::default()).await.map(drop) });
    let submitted = submitted.await.map_err(|error| error.to_string())?;
    submitted.map_err(|refusal| format!("the master cannot start the first highstate: {}", refusal.message))
}
