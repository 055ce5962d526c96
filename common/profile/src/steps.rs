//! Follows an orchestration's critical path down into the jobs of its steps.

use std::cmp::Reverse;

use brine_console::Table;
use brine_proto::JobId;
use brine_proto::duration::{describe_micros as time, milliseconds};
use brine_proto::job::{JobRecord, StateResult, phase};
use brine_proto::text::one_line;
use serde::Serialize;
use utoipa::ToSchema;

use crate::causes::place;
use crate::{Host, Profile};

/// A step's job, as seen from the minion that ended it last.
pub struct Step {
    id: String,
    jid: JobId,
    minion: String,
    wall_us: u64,
    held_us: u64,
    critical_path: Vec<StateResult>,
}

/// Each step's id and job, in order. Empty for a job that is no orchestration.
pub fn jobs_on_critical_path(job: &JobRecord) -> Vec<(String, JobId)> {
    let own = job.minions.iter().filter(|_| job.spec.is_orchestration());
    let path = own.flat_map(|(id, record)| Host::new(id.as_str(), record).critical_path());
    path.filter_map(|step| Some((step.id.clone(), step.job.clone()?))).collect()
}

impl Step {
    /// `None` if no minion began the job.
    pub fn new(id: String, job: &JobRecord) -> Option<Self> {
        let profile = Profile::new(job);
        let host = profile.hosts.first()?;
        Some(Self {
            id,
            jid: job.spec.jid.clone(),
            minion: host.id.to_owned(),
            wall_us: host.wall_us,
            held_us: host.phase_us(phase::ROLLOUT),
            critical_path: host.critical_path().into_iter().cloned().collect(),
        })
    }

    pub(crate) fn data(&self) -> StepData {
        StepData {
            id: self.id.clone(),
            jid: self.jid.to_string(),
            slowest_minion: self.minion.clone(),
            wall_ms: milliseconds(self.wall_us),
            rollout_ms: milliseconds(self.held_us),
            critical_path: self.critical_path.iter().map(|state| state.id.clone()).collect(),
        }
    }
}

/// The job of an orchestration's step, as seen from the minion that ended it last.
#[derive(Serialize, ToSchema)]
#[schema(as = Step)]
pub(crate) struct StepData {
    id: String,
    jid: String,
    slowest_minion: String,
    wall_ms: f64,
    /// How long a rollout held that minion back.
    rollout_ms: f64,
    critical_path: Vec<String>,
}

pub(crate) fn text(steps: &[Step], top: usize) -> String {
    let mut text = String::new();
    for Step { id, jid, minion, wall_us, held_us, critical_path } in steps {
        let held = if *held_us > 0 { format!(", whose turn came after {}", time(*held_us)) } else { String::new() };
        text += &format!("Step `{}` (job {jid}) took {}, set by {minion}{held}\n", one_line(id, 40), time(*wall_us));
        let mut longest: Vec<&StateResult> = critical_path.iter().collect();
        longest.sort_by_key(|state| Reverse(state.timing.duration_us));
        let mut table = Table::new(&[">", "", "", ""]);
        for state in longest.into_iter().take(top) {
            let duration = format!("  {}", time(state.timing.duration_us));
            table.row([duration, one_line(&state.id, 40), one_line(&state.shown_function(), 30), place(state)]);
        }
        text += &table.to_string();
    }
    text
}
