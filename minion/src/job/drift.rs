//! A job's part in watching for drift: a state run tells the daemon what it did, and a worker checks or repairs for it.

use std::collections::HashSet;
use std::fs::File;

use brine_api::{Context, DISABLED_GRAIN, Error, Result};
use brine_config::DriftMode;
use brine_proto::job::{Ending, Status, phase};
use brine_proto::{Digest, JobId, Map, Value};
use brine_run::RunSettings;
use brine_run::drift::{Baseline, FinishedRun};
use serde_bytes::ByteBuf;

use super::Monitor;
use crate::control::{self, Connection, Message, RunEnd};
use crate::drift::{self, PackedBaseline, Record, Task};
use crate::settings::Settings;

/// A real state run that is under way, as the daemon knows it.
pub(super) struct AnnouncedRun<'a> {
    settings: &'a Settings,
    connection: Option<Connection>,
}

impl<'a> AnnouncedRun<'a> {
    pub(super) fn begin(settings: &'a Settings) -> Self {
        let mut connection = Connection::open(&settings.data_dir).ok();
        connection.take_if(|connection| connection.ask::<()>(&Message::RunBegins).is_err());
        // The folder is there only once a highstate is watched.
        let _ = File::create(drift::unsettled_mark(&settings.data_dir));
        Self { settings, connection }
    }

    /// `snapshot` is `None` for a run without a master, whose highstate is not watched.
    pub(super) fn end(self, context: &Context, jid: &JobId, snapshot: Option<Digest>, run: Option<&FinishedRun>) {
        let mut end = RunEnd::default();
        if let Some(run) = run.filter(|run| !run.is_dry()) {
            end.changes = run.changes();
            end.pillar_settings = snapshot.and(run.pillar().ok()).map(|pillar| control::settings_digest(&pillar));
            if let Some(snapshot) = snapshot.filter(|_| run.is_highstate && self.settings.drift != DriftMode::Off) {
                let packed = self.keep_baseline(run, jid, snapshot);
                end.baseline = packed.inspect_err(|error| context.warn(&format!("drift is not watched: {error}"))).ok();
            }
        }
        let message = Message::RunEnded(Box::new(end));
        // The run may have restarted the daemon.
        if self.connection.is_none_or(|mut connection| connection.ask::<()>(&message).is_err()) {
            let _ = control::ask::<()>(&self.settings.data_dir, &message);
        }
    }

    fn keep_baseline(&self, run: &FinishedRun, jid: &JobId, snapshot: Digest) -> Result<PackedBaseline> {
        let ((baseline, states), data_dir) = (run.baseline()?, &self.settings.data_dir);
        let record = Record {
            highstate: jid.clone(),
            snapshot,
            tree: self.settings.tree.clone(),
            saltenv: baseline.saltenv.clone(),
            pillarenv: baseline.pillarenv.clone(),
            pillar: baseline.pillar_digest(),
            watched: states.iter().map(|state| state.key).collect(),
            failed: baseline.failed.clone(),
        };
        if let Err(error) = record.save(data_dir) {
            tracing::warn!(
                "drift will not be watched after a restart, since {} cannot be written: {error}",
                data_dir.display()
            );
        }
        Ok(PackedBaseline { record, states, packed: drift::pack(&baseline).map_err(as_error)? })
    }
}

fn as_error(error: impl ToString) -> Error {
    Error::new(error.to_string())
}

fn fetch_baseline(settings: &Settings, generation: u64) -> Result<Option<Baseline>> {
    let packed: Option<ByteBuf> =
        control::ask(&settings.data_dir, &Message::WantBaseline(generation)).map_err(as_error)?;
    packed.map(|packed| drift::unpack(&packed).map_err(as_error)).transpose()
}

fn recompile(context: &Context, settings: &Settings, mut record: Record) -> Result<Box<PackedBaseline>> {
    let mut grains = context.grains().as_map().cloned().unwrap_or_default();
    grains.remove(DISABLED_GRAIN);
    context.set_grains(grains);
    let runs =
        RunSettings { saltenv: record.saltenv.clone(), pillarenv: record.pillarenv.clone(), ..settings.for_runs() };
    let baseline = brine_run::compile_baseline(context, &runs, record.failed.clone())?;
    let (mut states, watched) = (baseline.watchable(context), record.watched.iter().collect::<HashSet<_>>());
    states.retain(|state| watched.contains(&state.key));
    // What a newer pillar asks for has not been applied yet. It is no drift, and a repair must not roll it out.
    let pillar = baseline.pillar_digest();
    states.iter_mut().for_each(|state| state.is_doubtful = pillar != record.pillar);
    record.pillar = pillar;
    Ok(Box::new(PackedBaseline { record, states, packed: drift::pack(&baseline).map_err(as_error)? }))
}

/// While the host shuts down, its services are meant to stop.
fn is_shutting_down(context: &Context) -> bool {
    let asked = brine_proto::Arguments::positional(["systemctl is-system-running"]).with("ignore_retcode", true);
    context
        .with_own_failure_mark()
        .call_built_in("cmd.run_stdout", asked, "")
        .is_ok_and(|state| state == "stopping".into())
}

pub(super) fn perform(task: Task, context: &Context, settings: &Settings, monitor: &Monitor) -> Ending {
    let (data_dir, runs) = (&settings.data_dir, settings.for_runs());
    let disabled = || brine_builtin::grains::layer(Map::new(), &settings.grain_sources()).grains.remove(DISABLED_GRAIN);
    let done = |succeeded| Ending { value: None, ..Ending::returned(succeeded, Value::Null) };
    let performed = || match task {
        Task::Recompile(record) => {
            let recompiled =
                recompile(context, settings, *record).map_err(|error| context.job.secrets.redact(&error.to_string()));
            control::ask(data_dir, &Message::Recompiled(recompiled)).map(|()| done(true)).map_err(as_error)
        }
        Task::Check { generation, states } => {
            let Some(baseline) = fetch_baseline(settings, generation)? else { return Ok(done(true)) };
            let mut findings = baseline.check(context, &runs, &states, disabled());
            let is_of_service = |found: &brine_run::drift::Finding| {
                found.drifted.as_ref().is_some_and(|it| it.function.starts_with("service."))
            };
            if findings.iter().any(is_of_service) && is_shutting_down(context) {
                findings.clear();
            }
            control::ask(data_dir, &Message::Checked(findings)).map(|()| done(true)).map_err(as_error)
        }
        Task::Repair { generation, states } => {
            let Some(baseline) = fetch_baseline(settings, generation)? else {
                return Ok(Ending::returned(true, "Nothing was repaired, since another state run came first".into()));
            };
            let announced = AnnouncedRun::begin(settings);
            monitor.switch_phase(phase::STATES);
            let succeeded = baseline.repair(context, &runs, monitor, &states, disabled());
            // What a repair changes supersedes nothing.
            if let Some(mut connection) = announced.connection {
                let _ = connection.ask::<()>(&Message::RunEnded(Box::default()));
            }
            succeeded.map(done)
        }
    };
    performed().unwrap_or_else(|error| Ending::aborted(Status::Failed, error.to_string()))
}
