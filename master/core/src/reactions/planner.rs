//! Finds an event's reaction files, and has the worker process render them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_master_api::{ErrorKind, Refusal};
use brine_proto::duration::describe;
use brine_proto::{frame, glob};
use brine_transport::blocking;
use brine_tree::Snapshot;
use serde_bytes::ByteBuf;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::steps::Step;
use super::worker::{RENDER_TIMEOUT, ReactionWorker, Task};
use crate::config::LiveConfig;
use crate::events::TaggedEvent;
use crate::pillar::PillarPool;
use crate::process::WorkerProcess;

const MAX_DATA_BYTES: usize = 16 << 20;
const MAX_FILE_BYTES: u64 = 4 << 20;
/// A render that is not blocked gets this much longer, to say where it was.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

pub struct Planner {
    pub(crate) config: LiveConfig,
    pub(crate) pillar_pool: Arc<PillarPool>,
    /// The process, and the configuration that it was started under.
    pub(crate) worker: Mutex<Option<(WorkerProcess<ReactionWorker>, Arc<MasterConfig>)>>,
}

/// What one file asks for, or what is wrong with it.
pub struct Reaction {
    pub file: String,
    pub steps: Result<Vec<Step>, String>,
    /// Whether its render used up all the time that one may take.
    pub has_timed_out: bool,
}

pub fn has_rule(config: &MasterConfig, tag: &str) -> bool {
    config.reactor.iter().any(|rule| glob::matches(&rule.tag, tag))
}

/// The files that a path names, each with its content.
fn read_files(pattern: &Path) -> std::io::Result<Vec<(String, Option<ByteBuf>)>> {
    let (name, mut paths) = (pattern.file_name().unwrap_or_default().to_string_lossy(), vec![pattern.to_owned()]);
    if let Some(folder) = pattern.parent().filter(|_| glob::is_pattern(&name)) {
        let is_meant = |found: &str| glob::matches(&name, found) && !found.starts_with('.');
        let entries = folder.read_dir()?.flatten().filter(|entry| is_meant(&entry.file_name().to_string_lossy()));
        paths = entries.map(|entry| entry.path()).collect();
        paths.sort();
    }
    let read = |path: &std::path::PathBuf| {
        if !path.metadata().is_ok_and(|found| !found.is_file() || found.len() > MAX_FILE_BYTES) {
            return Ok((path.display().to_string(), Some(std::fs::read(path)?.into())));
        }
        Err(std::io::Error::other(format!("{} is not a file of at most {} MiB", path.display(), MAX_FILE_BYTES >> 20)))
    };
    paths.iter().map(read).collect()
}

impl Planner {
    /// An error here is the master's own, so the event is to be tried again. `admit` may keep a file from rendering.
    pub async fn reactions(
        &self,
        event: &TaggedEvent,
        snapshot: Snapshot,
        admit: &(dyn Fn(&str) -> Result<(), String> + Sync),
    ) -> Result<Vec<Reaction>, Refusal> {
        let (config, mut reactions) = (self.config.get(), Vec::<Reaction>::new());
        let is_too_large = frame::to_bytes(&event.data).len() > MAX_DATA_BYTES;
        for written in
            config.reactor.iter().filter(|rule| glob::matches(&rule.tag, &event.tag)).flat_map(|rule| &rule.files)
        {
            let files = match written {
                _ if is_too_large => Err(format!("the event's data is larger than {} MiB", MAX_DATA_BYTES >> 20)),
                address if address.starts_with("salt://") => Ok(vec![(address.clone(), None)]),
                path => {
                    let pattern = config.folder.join(path);
                    let read = timeout(RENDER_TIMEOUT, blocking(move || read_files(&pattern))).await;
                    read.map_err(|_| Refusal::unable(format!("{path} does not answer")))?
                        .map_err(|error| format!("it cannot be read: {error}"))
                }
            };
            for (file, source) in files.clone().unwrap_or_else(|_| vec![(written.clone(), None)]) {
                // A file that two rules name reacts once.
                if reactions.iter().all(|reaction| reaction.file != file) {
                    let began = Instant::now();
                    let steps = match files.as_ref().map_err(String::clone).and_then(|_| admit(&file)) {
                        Ok(()) => {
                            self.render(&config, Task { file: file.clone(), source, event: event.clone(), snapshot })
                                .await?
                        }
                        Err(cause) => Err(cause),
                    };
                    reactions.push(Reaction { file, steps, has_timed_out: began.elapsed() >= RENDER_TIMEOUT });
                }
            }
        }
        Ok(reactions)
    }

    async fn render(&self, config: &Arc<MasterConfig>, task: Task) -> Result<Result<Vec<Step>, String>, Refusal> {
        let mut slot = self.worker.lock().await;
        loop {
            let kept = slot.take().filter(|(_, its)| Arc::ptr_eq(its, config));
            let is_new = kept.is_none();
            let mut worker = match kept {
                Some((worker, _)) => worker,
                None => {
                    WorkerProcess::start(self.pillar_pool.setup(config.clone()).await).await.map_err(Refusal::unable)?
                }
            };
            let rendered = async {
                worker.sender.order(task.clone()).await;
                self.pillar_pool.await_report(config, &mut worker, &AtomicBool::default()).await
            };
            match timeout(RENDER_TIMEOUT + GRACE_PERIOD, rendered).await {
                Ok(Ok(steps)) => {
                    *slot = Some((worker, config.clone()));
                    return Ok(steps);
                }
                Ok(Err(errors)) if errors.is_outage => return Err(ErrorKind::Outage.refuse(errors.detail)),
                Ok(Err(errors)) if is_new => return Ok(Err(errors.detail)),
                // A process that has been idle ends by itself.
                Ok(Err(_)) => {}
                Err(_) => return Ok(Err(format!("it had not rendered after {}", describe(RENDER_TIMEOUT)))),
            }
        }
    }
}
