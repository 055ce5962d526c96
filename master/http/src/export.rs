//! One job's view of the web page, as a single file.

use brine_core::jobs::Jobs;
use brine_master_api::{Refusal, views};
use brine_profile::{Profile, chart};
use brine_proto::job::{JobRecord, StateResult};
use brine_transport::blocking;

use crate::web;

/// This keeps an exported page small enough to attach. Failed states get as much again.
const DETAIL_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct ExportedPage {
    /// Each minion's diffs and output, as one JSON object.
    details: String,
    outline: Option<views::JobOutline>,
}

impl ExportedPage {
    /// Reads the details of the job's minions, failed ones first, for as long as there is room.
    pub async fn read(jobs: &Jobs, job: &JobRecord) -> Result<Self, Refusal> {
        let mut minions: Vec<_> = job.minions.iter().collect();
        minions.sort_by_key(|(_, record)| !record.status.is_failure());
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for (minion, record) in minions {
            if bytes > DETAIL_BYTES * if record.status.is_failure() { 2 } else { 1 } {
                break;
            }
            let mut whole = jobs.records.whole(job.spec.clone(), std::slice::from_ref(minion)).await?;
            if bytes > DETAIL_BYTES {
                whole.minions.iter_mut().for_each(|(_, record)| record.states.retain(StateResult::has_failed));
            }
            let details = blocking(move || serde_json::to_string(&views::MinionDetails::new(whole))).await;
            let entry = format!("\"{minion}\":{}", details.map_err(Refusal::unable)?);
            bytes += entry.len();
            entries.push(entry);
        }
        Ok(Self { details: format!("{{{}}}", entries.join(",")), outline: Some(jobs.describe(job).await?) })
    }

    pub fn render(&self, profile: &Profile<'_>) -> String {
        web::single_page(&chart::render(profile, &self.outline), &self.details)
    }
}
