//! The fleet as the web page's first screen shows it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::fleet::Minion;
use crate::fleet::{HostStatus, MinionInfo};
use crate::jobs::digest_of;

const MINIONS_PER_PAGE: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    #[default]
    All,
    Converged,
    Drifted,
    Failed,
    /// The status says neither that the host is right nor that it is wrong.
    Unknown,
    Offline,
    Approval,
    /// Connected and converged, with nothing waiting for approval and no failure in its last state run.
    Well,
}

impl Filter {
    const EACH: [Self; 8] = [
        Self::All,
        Self::Converged,
        Self::Drifted,
        Self::Failed,
        Self::Unknown,
        Self::Offline,
        Self::Approval,
        Self::Well,
    ];

    fn holds(self, minion: &MinionInfo) -> bool {
        let status = minion.status();
        match self {
            Self::All => true,
            Self::Converged => status == HostStatus::Converged,
            Self::Drifted => status == HostStatus::Drifted,
            Self::Failed => status == HostStatus::Failed,
            Self::Unknown => matches!(status, HostStatus::Lost | HostStatus::Standby | HostStatus::Unchecked),
            Self::Offline => !minion.connected,
            Self::Approval => minion.needs_approval,
            Self::Well => {
                let has_failed = minion.last_run.as_ref().is_some_and(|run| run.status.is_failure());
                status == HostStatus::Converged && minion.connected && !minion.needs_approval && !has_failed
            }
        }
    }
}

#[derive(Serialize)]
pub struct Overview {
    counts: IndexMap<Filter, usize>,
    /// Stands for the ids of all the minions, so that a job can be started on exactly those.
    digest: String,
    /// Null for a caller who may not list keys.
    pending_keys: Option<usize>,
    /// Counted from 1.
    page: usize,
    pages: usize,
    /// A list, since a browser would put the ids that look like numbers first in an object.
    minions: Vec<(String, Minion)>,
}

impl Overview {
    /// The minions that need attention come first.
    pub fn new(mut minions: Vec<MinionInfo>, pending_keys: Option<usize>, filter: Filter, page: usize) -> Self {
        let counts = Filter::EACH.map(|each| (each, minions.iter().filter(|it| each.holds(it)).count())).into();
        let digest = digest_of(minions.iter().map(|minion| &minion.id)).to_string();
        minions.retain(|minion| filter.holds(minion));
        minions.sort_by_key(|minion| (Filter::Well.holds(minion), minion.status()));
        let pages = minions.len().div_ceil(MINIONS_PER_PAGE).max(1);
        let page = page.clamp(1, pages);
        let shown = minions.into_iter().skip((page - 1) * MINIONS_PER_PAGE).take(MINIONS_PER_PAGE);
        let minions = shown.map(|minion| (minion.id.to_string(), minion.into())).collect();
        Self { counts, digest, pending_keys, page, pages, minions }
    }
}

/// A state that has `failed` or `drifted`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Finding {
    pub status: &'static str,
    pub id: String,
    pub sls: String,
    pub function: String,
}

#[derive(Serialize)]
pub struct StateFinding {
    #[serde(flatten)]
    pub state: Finding,
    pub count: usize,
    /// The first of those that `count` counts.
    pub minions: Vec<String>,
}
