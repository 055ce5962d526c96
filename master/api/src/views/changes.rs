//! Changes to hosts as JSON.

use brine_proto::Map;
use brine_proto::job::JobSpec;
use brine_proto::text::utc_time;
use serde::Serialize;
use utoipa::ToSchema;

use super::jobs::Call;
use crate::changes::{HostChange, JobChanges};

#[derive(Serialize, ToSchema)]
pub struct Change {
    #[schema(format = DateTime)]
    time: String,
    minion: String,
    user: String,
    jid: String,
    /// The commit of the first git remote that served the job's states, or null.
    commit: Option<String>,
    /// The master's folders were part of the job's tree, so the state may have come from them.
    folders: bool,
    /// That of each remote of the states and of the pillar.
    commits: Vec<SourceCommit>,
    /// The state's ID. It is null, as are `sls`, `name` and `changes`, for a function such as `cmd.run` that
    /// was called directly.
    id: Option<String>,
    sls: Option<String>,
    function: String,
    name: Option<String>,
    result: bool,
    #[schema(value_type = Option<Object>)]
    changes: Option<Map>,
    job: Call,
}

#[derive(Serialize, ToSchema)]
struct SourceCommit {
    url: String,
    /// `states` or `pillar`.
    tree: &'static str,
    #[serde(rename = "ref")]
    reference: String,
    commit: String,
}

impl Change {
    fn new(spec: &JobSpec, HostChange { minion, at_us, state, has_failed }: &HostChange) -> Self {
        let commits = spec.commits().map(|(remote, commit)| SourceCommit {
            url: remote.url.clone(),
            tree: if remote.is_pillar { "pillar" } else { "states" },
            reference: commit.reference.clone(),
            commit: commit.id.clone(),
        });
        let state = state.as_ref();
        Self {
            time: utc_time(*at_us),
            minion: minion.to_string(),
            user: spec.user.clone(),
            jid: spec.jid.to_string(),
            commit: spec
                .commits()
                .find(|(remote, _)| !remote.is_pillar && state.is_some_and(|state| !state.sls.is_empty()))
                .map(|(_, commit)| commit.id.clone()),
            folders: spec.has_folders(),
            commits: commits.collect(),
            id: state.map(|state| state.id.clone()),
            sls: state.map(|state| state.sls.clone()),
            function: state.map_or_else(|| spec.function.clone(), brine_proto::job::StateResult::full_function),
            name: state.map(|state| state.name.clone()),
            result: !has_failed,
            changes: state.and_then(|state| state.changes.clone()),
            job: spec.into(),
        }
    }
}

pub fn changes(jobs: &[JobChanges]) -> Vec<Change> {
    jobs.iter().flat_map(|job| job.changes.iter().map(|change| Change::new(&job.spec, change))).collect()
}
