//! What a minion gives a job: its tree, its pillar and the `state.*` functions.

use std::fs::File;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use brine_api::{Context, DaemonRequest, Error, Job, PillarRequest, Result, RunningJob, Services, fail};
use brine_builtin::grains::{self, GrainSources};
use brine_proto::wire::{self, Sharing};
use brine_proto::{Arguments, Diagnostic, Digest, JobId, Map, Value};
use brine_run::RunSettings;
use brine_tree::{BlobStore, FolderTree, Roots, SnapshotTree, Tree};

use super::Monitor;
use super::master::{Dial, MasterFiles, MasterLink, WaitLimit};
use crate::control::{self, Message};
use crate::registry::REGISTRY;
use crate::running;
use crate::settings::Settings;

/// Where a job's files and pillar come from.
pub(crate) enum Source {
    Master { dial: Dial, jid: Option<JobId>, snapshot: Option<Digest>, wait_limit: Option<Arc<WaitLimit>> },
    Local { file_roots: Roots, pillar_roots: Roots, ext_pillar: Vec<Map> },
}

enum Pillar {
    Master(Arc<MasterLink>),
    Local { roots: Roots, ext_pillar: Vec<Map> },
}

struct MinionServices {
    pillar: Pillar,
    grain_sources: GrainSources,
    runs: RunSettings,
    /// Gets the time limit of the reboot that the job asks for. `None` if it cannot wait for one.
    reboot: Option<Arc<OnceLock<Duration>>>,
}

pub(crate) fn cache(data_dir: &std::path::Path) -> BlobStore {
    BlobStore::new(data_dir.join("cache"))
}

/// The job's context. The caller still has to set its grains.
pub(super) fn context(
    settings: &Settings,
    source: Source,
    monitor: &Arc<Monitor>,
    reboot: Option<Arc<OnceLock<Duration>>>,
) -> Context {
    let (tree, pillar, link): (Arc<dyn Tree>, _, _) = match source {
        Source::Local { file_roots, pillar_roots, ext_pillar } => {
            (Arc::new(FolderTree::new(file_roots)), Pillar::Local { roots: pillar_roots, ext_pillar }, None)
        }
        Source::Master { dial, jid, snapshot, wait_limit } => {
            let link = Arc::new(MasterLink {
                dial,
                jid,
                snapshot,
                wait_limit,
                monitor: monitor.clone(),
                job: OnceLock::new(),
            });
            let tree = SnapshotTree::new(MasterFiles(link.clone()), cache(&settings.data_dir));
            (Arc::new(tree), Pillar::Master(link.clone()), Some(link))
        }
    };
    let services =
        MinionServices { pillar, grain_sources: settings.grain_sources(), runs: settings.for_runs(), reboot };
    let job =
        Job::new(settings.for_job(link.is_none()), &REGISTRY, Map::new(), tree, Arc::new(services), monitor.clone());
    if let Some(link) = link {
        link.job.get_or_init(|| Arc::downgrade(&job));
    }
    let mut context = Context::new(job).with_pillar_request(PillarRequest::new(settings.pillarenv.clone(), Map::new()));
    context.saltenv = settings.saltenv.clone().unwrap_or(context.saltenv);
    context
}

impl Services for MinionServices {
    fn pillar(&self, context: &Context, request: &PillarRequest) -> Result<wire::Pillar> {
        let saltenv = context.opts.get("saltenv").and_then(Value::as_str);
        match &self.pillar {
            Pillar::Master(link) => link.pillar(context, request, saltenv),
            Pillar::Local { roots, ext_pillar } => {
                let tree = Arc::new(FolderTree::new(roots.clone()));
                let (pillar, errors) = brine_run::PillarJob { context, tree, request, saltenv, ext_pillar }.render();
                let errors: Vec<String> = errors.iter().map(Diagnostic::to_string).collect();
                if errors.is_empty() {
                    Ok(pillar)
                } else {
                    Err(Error::new(format!("Pillar failed to render: {}", errors.join("\n"))))
                }
            }
        }
    }

    fn grains(&self, context: &Context) -> Result<Map> {
        Ok(super::grains::assemble(context, &grains::detect(&self.grain_sources), &self.grain_sources, true))
    }

    /// A master sends a snapshot with every job whose tree has extensions, so no other job need ask for one.
    fn extension_tree(&self, job: &Job) -> Option<Arc<dyn Tree>> {
        match &self.pillar {
            Pillar::Master(link) if link.snapshot.is_none() => None,
            _ => Some(job.tree.clone()),
        }
    }

    fn call(&self, context: &Context, function: &str, arguments: Arguments) -> Option<Result<Value>> {
        brine_run::call_nested(context, &self.runs, function, arguments)
    }

    fn share(&self, sharing: Sharing) -> Result<Map> {
        match &self.pillar {
            Pillar::Master(link) => link.share(sharing),
            Pillar::Local { .. } => Ok(Map::new()),
        }
    }

    fn push(&self, file: &File, length: u64, path: &str) -> Result<()> {
        let Pillar::Master(link) = &self.pillar else { fail!("under `--local` there is no master to send a file to") };
        link.push(file, length, path)
    }

    fn running_jobs(&self) -> Result<Vec<RunningJob>> {
        Ok(running::jobs(&self.grain_sources.data_dir))
    }

    fn kill_job(&self, job: &RunningJob) -> Result<()> {
        running::kill(job)
    }

    fn reboot_afterwards(&self, limit: Duration) -> Result<()> {
        let Some(reboot) = &self.reboot else {
            fail!("`minion call` would end with the host, so it cannot wait for a reboot")
        };
        reboot.get_or_init(|| limit);
        Ok(())
    }

    fn ask_daemon(&self, request: DaemonRequest) -> Result<Value> {
        let answer: Result<Value, String> = control::ask(&self.grain_sources.data_dir, &Message::Ask(request))
            .map_err(|error| Error::new(format!("the minion's daemon does not answer: {error}")))?;
        answer.map_err(Error::new)
    }

    fn pillar_tree(&self) -> Option<Arc<dyn Tree>> {
        let Pillar::Local { roots, .. } = &self.pillar else { return None };
        Some(Arc::new(FolderTree::new(roots.clone())))
    }

    fn functions(&self) -> Vec<(&'static str, &'static str)> {
        brine_run::documented_functions()
    }
}
