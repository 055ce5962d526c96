//! A job's part in watching for drift: a state run tells the daemon what it did, and a worker checks or repairs for it.

use std::collections::HashSet;
use std::fs::File;

use brine_api::{Context, DISABLED_GRAIN, Error, Result};
use brine_config::DriftMode;
use brine_proto::job::{Ending, Status, phase};
use brine_proto::{Digest, JobId, Map, Value};
use brine_run::RunSettings;
use brine_run::drift::{Baseline, Finding, FinishedRun};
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
            if let Some(snapshot) = snapshot.filter(|_| run.is_baseline() && self.settings.drift != DriftMode::Off) {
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
            grains: baseline.grains_digest(),
            watched: states.iter().map(|state| state.key).collect(),
            succeeded: baseline.succeeded.clone(),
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

fn as_error(error: impl std::fmt::Display) -> Error {
    Error::new(format!("{error}"))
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
    let mut baseline = brine_run::compile_baseline(context, &runs, record.succeeded.clone())?;
    let (mut states, watched) = (baseline.watchable(context), record.watched.iter().collect::<HashSet<_>>());
    // A state that was superseded must not run as a handler either.
    let superseded: HashSet<u64> =
        states.extract_if(.., |state| !watched.contains(&state.key)).map(|it| it.key).collect();
    baseline.succeeded.retain(|key| !superseded.contains(key));
    // What newer data asks for has not been applied yet. It is no drift, and a repair must not roll it out.
    let (pillar, grains) = (baseline.pillar_digest(), baseline.grains_digest());
    for state in &mut states {
        state.is_doubtful = pillar != record.pillar || (state.reads_grains && grains != record.grains);
    }
    (record.pillar, record.grains) = (pillar, grains);
    Ok(Box::new(PackedBaseline { record, states, packed: drift::pack(&baseline).map_err(as_error)? }))
}

/// Whether systemd is starting or stopping the service, as in a restart, or is shutting the host down.
fn is_in_transition(context: &Context, service: &str) -> bool {
    let ask = |words: &[&str]| {
        let command: Value = ["systemctl"].iter().chain(words).copied().collect();
        let asked = brine_proto::Arguments::positional([command]).with("ignore_retcode", true);
        context.with_own_failure_mark().call_built_in("cmd.run_stdout", asked, "").unwrap_or_default()
    };
    ask(&["show", "--property=Job", "--value", "--", service]).is_truthy()
        || ask(&["is-system-running"]) == "stopping".into()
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
            let is_of_service =
                |found: &mut Finding| found.drifted.as_ref().is_some_and(|it| it.function.starts_with("service."));
            let is_settled = |found: &Finding| found.drifted.iter().all(|it| !is_in_transition(context, &it.name));
            let services: Vec<usize> =
                findings.extract_if(.., is_of_service).filter(is_settled).map(|it| it.index).collect();
            // A restart may have ended between the check and the question to systemd.
            if !services.is_empty() {
                findings.extend(baseline.check(context, &runs, &services, disabled()));
            }
            control::ask(data_dir, &Message::Checked(findings)).map(|()| done(true)).map_err(as_error)
        }
        Task::Repair { generation, states, superseded } => {
            let Some(baseline) = fetch_baseline(settings, generation)? else {
                return Ok(Ending::returned(true, "Nothing was repaired, since another state run came first".into()));
            };
            let announced = AnnouncedRun::begin(settings);
            monitor.switch_phase(phase::STATES);
            let succeeded = baseline.repair(context, &runs, monitor, [&states, &superseded], disabled());
            // What a repair changes supersedes nothing.
            if let Some(mut connection) = announced.connection {
                let _ = connection.ask::<()>(&Message::RunEnded(Box::default()));
            }
            succeeded.map(done)
        }
    };
    performed().unwrap_or_else(|error| Ending::aborted(Status::Failed, error.to_string()))
}
