//! Explains where a job's time went, from its record alone.
//!
//! [`Profile`] is the analysis; [`text`], [`data`], [`chart`] and [`export`] are views of it, and [`compare`] sets two side by
//! side. Nothing here reads a store, a clock or a socket.

mod causes;
pub mod chart;
pub mod compare;
pub mod data;
mod estimate;
pub mod export;
mod fleet;
mod host;
mod parts;
mod steps;
pub mod text;
mod timeline;
mod what_if;

use brine_proto::job::{JobRecord, phase};

pub use self::causes::Cause;
pub use self::estimate::Pace;
pub use self::fleet::{StateKey, StateStats, Total};
pub use self::host::{Host, complete};
pub use self::steps::{Step, jobs_on_critical_path};
pub use self::what_if::Prediction;

pub struct Profile<'a> {
    pub job: &'a JobRecord,
    /// The minions that began the job, slowest first.
    pub hosts: Vec<Host<'a>>,
    /// By their longest duration, slowest first.
    pub states: Vec<StateStats<'a>>,
    /// The jobs on an orchestration's critical path. They have records of their own, so the caller fills this in.
    pub steps: Vec<Step>,
}

impl<'a> Profile<'a> {
    /// Call [`complete`] on the record first.
    pub fn new(job: &'a JobRecord) -> Self {
        let began = job
            .minions
            .iter()
            .filter(|(_, record)| record.elapsed_us > 0 || record.status == brine_proto::job::Status::Succeeded);
        let mut hosts: Vec<_> = began.map(|(id, record)| Host::new(id.as_str(), record)).collect();
        hosts.sort_by_key(|host| std::cmp::Reverse(host.wall_us));
        Self { job, states: fleet::state_stats(&hosts), hosts, steps: Vec::new() }
    }

    pub fn wall_us(&self) -> u64 {
        self.hosts.first().map_or(0, |host| host.wall_us)
    }

    pub fn median_wall_us(&self) -> u64 {
        self.hosts.get(self.hosts.len() / 2).map_or(0, |host| host.wall_us)
    }

    /// The hosts that took at least half as long again as the median one, and noticeably longer. A wait for a turn in
    /// a rollout does not count.
    pub fn outliers(&self) -> Vec<&Host<'a>> {
        let own_us = |host: &Host<'_>| host.wall_us - host.phase_us(phase::ROLLOUT).min(host.wall_us);
        let mut hosts: Vec<_> = self.hosts.iter().collect();
        hosts.sort_by_cached_key(|host| std::cmp::Reverse(own_us(host)));
        let median = hosts.get(hosts.len() / 2).map_or(0, |host| own_us(host));
        let threshold = (median + median / 2).max(median + 100_000);
        hosts.retain(|host| own_us(host) >= threshold);
        hosts
    }
}
