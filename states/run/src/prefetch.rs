//! Downloads what later states need while earlier ones run.
//!
//! It starts with the run's first change, so a run that changes nothing pays nothing. It only fills caches, whose
//! content each state verifies in its own turn. So its failures are not reported.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use brine_api::state::Prefetched;
use brine_api::{Context, Result};
use brine_compile::RequisiteKind::{Listen, Require, Watch};
use brine_compile::State;
use brine_host::Background;
use brine_proto::job::part;
use parking_lot::{Condvar, Mutex};

use crate::run::Run;
use crate::{joint, lifecycle, preflight, spawn_with_stack};

const POLL: Duration = Duration::from_millis(10);
/// A download that is being cancelled gets this long to remove its files.
const LONGEST_WIND_DOWN: Duration = Duration::from_secs(5);

pub(crate) struct Prefetcher {
    queue: Mutex<Queue>,
    has_stopped: Condvar,
    /// The states that change what the package manager would install.
    barriers: OnceLock<Vec<usize>>,
}

struct Queue {
    /// The states that have neither started nor been dealt with.
    waiting: BTreeSet<usize>,
    current: Option<(usize, Arc<Background>)>,
    is_running: bool,
    /// A change has begun since the thread last started at the top.
    is_woken: bool,
}

/// Whether its requisites and the settings let the state run unless another fails.
fn is_certain(run: &Run, state: &State) -> bool {
    state.requisites.iter().all(|requisite| matches!(requisite.kind, Require | Watch | Listen))
        && preflight::disabled(&run.context, "", &lifecycle::function_name(state)).is_none()
}

impl Prefetcher {
    pub(crate) fn new(states: usize) -> Self {
        let queue = Queue { waiting: (0..states).collect(), current: None, is_running: false, is_woken: false };
        Self { queue: Mutex::new(queue), has_stopped: Condvar::new(), barriers: OnceLock::new() }
    }

    /// Takes a state out of the queue, or waits for its download if that is under way.
    pub(crate) fn claim(&self, index: usize, context: &Context) -> Result<()> {
        let is_under_way = || {
            let mut queue = self.queue.lock();
            queue.waiting.remove(&index);
            let Some((_, download)) = queue.current.as_ref().filter(|(current, _)| *current == index) else {
                return false;
            };
            // It may have been sent before an earlier state made the server reachable.
            if !download.has_progressed() {
                download.cancel();
            }
            download.has_progressed()
        };
        if !is_under_way() {
            return Ok(());
        }
        let wait = || {
            while is_under_way() {
                context.sleep(POLL)?;
            }
            Ok(())
        };
        context.host.timed(part::DOWNLOAD, || context.waiting_for("a download that began earlier", wait))
    }

    /// Call this when a state is about to change the host.
    pub(crate) fn wake(run: &Arc<Run>) {
        let mut queue = run.prefetcher.queue.lock();
        queue.is_woken = true;
        if !queue.is_running && !queue.waiting.is_empty() {
            let run = run.clone();
            queue.is_running = spawn_with_stack(move || run.prefetcher.work(&run)).is_ok();
        }
    }

    pub(crate) fn stop(&self) {
        let mut queue = self.queue.lock();
        queue.current.iter().for_each(|(_, download)| download.cancel());
        queue.waiting.clear();
        self.has_stopped.wait_while_for(&mut queue, |queue| queue.is_running, LONGEST_WIND_DOWN);
    }

    fn work(&self, run: &Run) {
        let mut from = 0;
        loop {
            let mut queue = self.queue.lock();
            from = if std::mem::take(&mut queue.is_woken) { 0 } else { from };
            let Some(&index) = queue.waiting.range(from..).next() else {
                queue.is_running = false;
                self.has_stopped.notify_all();
                return;
            };
            drop(queue);
            from = index + 1;
            if self.fetch(run, index) == Prefetched::Done {
                self.queue.lock().waiting.remove(&index);
            }
        }
    }

    fn fetch(&self, run: &Run, index: usize) -> Prefetched {
        let state = &run.graph.states[index];
        let is_candidate = (run.traits(index).may_download)(&state.function, &state.arguments)
            && run.settled(index).is_none()
            && run.allows_work_ahead(index)
            && is_certain(run, state);
        if !is_candidate {
            return Prefetched::Done;
        }
        if (run.traits(index).installs_by_name)(&state.function, &state.arguments) {
            let all = || (0..run.graph.states.len()).filter(|&it| joint::prepares_package_manager(run, it)).collect();
            if self.barriers.get_or_init(all).iter().any(|&barrier| barrier < index && run.settled(barrier).is_none()) {
                return Prefetched::NotYet;
            }
        }
        let Some(prepared) = lifecycle::prepare_built_in(run.context.job.registry, state) else {
            return Prefetched::Done;
        };
        let mut queue = self.queue.lock();
        if !queue.waiting.contains(&index) {
            return Prefetched::Done;
        }
        let (download, mut context) = (Arc::<Background>::default(), run.context.with_fresh_tally());
        context.host = context.host.in_background(download.clone());
        queue.current = Some((index, download));
        drop(queue);
        // A panic must not leave the state waiting.
        let fetched = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| prepared.state.prefetch(&context)));
        self.queue.lock().current = None;
        fetched.ok().and_then(Result::ok).unwrap_or(Prefetched::Done)
    }
}
