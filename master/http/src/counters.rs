//! The counters of the metrics. Every label's values are listed here, so no minion can add a series.

use std::sync::Arc;
use std::time::Duration;

use brine_core::Service;
use brine_core::events::{Ended, EndedWork, StateOutcome};
use brine_master_api::Refusal;
use brine_proto::job::{Exit, Status};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::Mutex;

/// Counting this often means that jobs are counted before they are pruned, and that a scrape has little left to do.
const CATCH_UP_INTERVAL: Duration = Duration::from_secs(10);
const SECONDS: [f64; 12] = [0.001, 0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];
/// The state modules that can be slow. The rest are counted as `other`.
const MODULES: [&str; 11] =
    ["archive", "cmd", "file", "git", "module", "pip", "pkg", "pkgrepo", "service", "user", "virtualenv"];
const RESULTS: [&str; 4] = ["unchanged", "changed", "would_change", "failed"];

pub(crate) type Label = [(&'static str, &'static str); 1];

pub(crate) struct Counters {
    pub(crate) counts: Counts,
    work: Mutex<EndedWork>,
}

#[derive(Clone)]
pub(crate) struct Counts {
    pub(crate) jobs: Family<Label, Counter>,
    pub(crate) returns: Family<Label, Counter>,
    pub(crate) states: Family<Label, Counter>,
    pub(crate) state_seconds: Family<Label, Histogram>,
}

fn zeroed(label: &'static str, values: impl IntoIterator<Item = &'static str>) -> Family<Label, Counter> {
    let family = Family::<Label, Counter>::default();
    values.into_iter().for_each(|value| drop(family.get_or_create(&[(label, value)])));
    family
}

impl Counters {
    /// Starts counting from zero.
    pub(crate) async fn start(service: &Service) -> Result<Arc<Self>, Refusal> {
        let endings = Status::ALL.into_iter().filter(|status| !status.is_active());
        let counts = Counts {
            jobs: zeroed("outcome", [Exit::Success, Exit::Failure, Exit::Incomplete].map(Exit::outcome)),
            returns: zeroed("status", endings.map(Status::name)),
            states: zeroed("result", RESULTS),
            state_seconds: Family::new_with_constructor(|| Histogram::new(SECONDS)),
        };
        let counters = Arc::new(Self { counts, work: Mutex::new(service.events.ended_work().await?) });
        let own = counters.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(CATCH_UP_INTERVAL).await;
                if let Err(error) = own.catch_up().await {
                    tracing::warn!("cannot count finished jobs: {error}");
                }
            }
        });
        Ok(counters)
    }

    pub(crate) async fn catch_up(&self) -> Result<(), Refusal> {
        self.work.lock().await.catch_up(|ended| self.counts.add(ended)).await
    }
}

impl Counts {
    fn add(&self, ended: Ended) {
        match ended {
            Ended::Job(exit) => drop(self.jobs.get_or_create(&[("outcome", exit.outcome())]).inc()),
            Ended::Minion(status, states) => {
                states.iter().for_each(|state| self.add_state(state));
                self.returns.get_or_create(&[("status", status.name())]).inc();
            }
        }
    }

    fn add_state(&self, state: &StateOutcome) {
        let result = match state.result {
            Some(true) => usize::from(state.has_changes),
            None => 2,
            Some(false) => 3,
        };
        self.states.get_or_create(&[("result", RESULTS[result])]).inc();
        let module = MODULES.into_iter().find(|known| *known == state.module).unwrap_or("other");
        self.state_seconds.get_or_create(&[("module", module)]).observe(state.duration_us as f64 / 1e6);
    }
}
