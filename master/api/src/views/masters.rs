//! Masters and their schedules as JSON.

use brine_proto::Digest;
use brine_proto::text::utc_time;
use indexmap::IndexMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::jobs::JobSummary;
use crate::fleet::MasterInfo;
use crate::jobs::ScheduleInfo;

#[derive(Serialize, ToSchema)]
pub struct Master {
    name: String,
    /// Whether it is the master that was asked.
    this: bool,
    /// `online`, or `silent` if it has missed heartbeats.
    pub status: &'static str,
    release: String,
    #[schema(format = DateTime)]
    started: String,
    minions: usize,
    /// The short hashes of its file roots and its pillar roots, once it has read them.
    pub states: Option<String>,
    pub pillar: Option<String>,
    /// Whether either hash differs from that of the master that was asked.
    differs: bool,
    duties: Vec<String>,
}

pub fn masters(masters: &[MasterInfo]) -> Vec<Master> {
    let own = masters.iter().find(|master| master.is_this).map(|master| master.trees).unwrap_or_default();
    let short = |digest: Option<Digest>| digest.map(|digest| format!("{:012x}", digest.prefix() >> 16));
    let view = |master: &MasterInfo| Master {
        name: master.name.clone(),
        this: master.is_this,
        status: if master.is_silent { "silent" } else { "online" },
        release: master.release.clone(),
        started: utc_time(master.started_us),
        minions: master.minions,
        states: short(master.trees.states),
        pillar: short(master.trees.pillar),
        differs: own.difference(master.trees).is_some(),
        duties: master.leases.clone(),
    };
    masters.iter().map(view).collect()
}

#[derive(Serialize, ToSchema)]
pub struct Schedule {
    when: String,
    runs: String,
    #[schema(format = DateTime)]
    next: Option<String>,
    last_job: Option<JobSummary>,
}

/// Each schedule under its name.
pub fn schedules(schedules: Vec<ScheduleInfo>) -> IndexMap<String, Schedule> {
    let view = |ScheduleInfo { name, when, what, next_us, last }| {
        (
            name,
            Schedule { when, runs: what, next: next_us.map(utc_time), last_job: last.as_ref().map(JobSummary::from) },
        )
    };
    schedules.into_iter().map(view).collect()
}
