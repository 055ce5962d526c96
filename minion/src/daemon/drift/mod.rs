//! Watches what the last highstate manages, reports the states that no longer hold, and has them repaired.
//!
//! A touched path only says which states to look at. A worker then makes a dry run of those, so the answer is the one
//! that a highstate would give. All this has a thread of its own, since watching a path can block on a dead mount.

mod paths;
mod tracker;
mod watched;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use brine_config::DriftMode;
use brine_proto::drift::Drift;
use brine_proto::job::{Cause, REPAIR};
use brine_proto::text::{one_line, utc_time};
use brine_proto::wire::Sharing;
use brine_proto::{Arguments, Value, map};
use brine_run::drift::{Changes, Finding};
use rustix::event::EventfdFlags;
use serde_bytes::ByteBuf;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use self::watched::Watched;
use super::own_jobs::OwnJob;
use super::state::Daemon;
use crate::control::RunEnd;
use crate::drift::{PackedBaseline, Record, Task, unsettled_mark};
use crate::{inotify, running};

const RECOMPILE_PAUSE: Duration = Duration::from_secs(600);
/// How often a daemon that has just started looks whether the runs of the last one have ended.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum Input {
    RunBegan(oneshot::Sender<()>),
    /// `end` is `None` if the run died.
    RunEnded {
        end: Option<Box<RunEnd>>,
        was_announced: bool,
        done: oneshot::Sender<()>,
    },
    WantBaseline(u64, oneshot::Sender<Option<ByteBuf>>),
    Checked(Vec<Finding>),
    Recompiled(Result<Box<PackedBaseline>, String>),
    WorkerEnded,
    Reloaded,
    Describe(oneshot::Sender<Value>),
}

pub(super) struct Inbox {
    sender: mpsc::Sender<Input>,
    /// Wakes the thread.
    bell: OwnedFd,
}

impl Inbox {
    pub(super) fn new() -> io::Result<(Self, mpsc::Receiver<Input>)> {
        let ((sender, inputs), bell) =
            (mpsc::channel(), rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        Ok((Self { sender, bell }, inputs))
    }

    pub(super) fn tell(&self, input: Input) {
        let _ = self.sender.send(input);
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }

    pub(super) async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.tell(input(answer));
        answered.await.ok()
    }
}

/// What the one worker is doing. Numbers are places in [`Watched::states`].
enum Work {
    Check { states: Vec<usize>, began: Instant, findings: Vec<Finding> },
    Repair(Vec<usize>),
    Recompile,
}

struct Watcher {
    daemon: Arc<Daemon>,
    runtime: Handle,
    watched: Option<Watched>,
    /// When the record on the disk is to be compiled again, while there is one and nothing is watched.
    recompile_at: Option<Instant>,
    /// Why nothing is watched.
    trouble: Option<String>,
    /// How many real state runs are under way. Nothing is checked meanwhile.
    runs: usize,
    /// It grows with each run that may have changed the host, which outdates the work that was begun before.
    generation: u64,
    /// The work, and the generation in which it began.
    work: Option<(Work, u64)>,
    /// The states whose repair is under way, or has not been checked yet.
    being_repaired: Vec<usize>,
    /// Nothing is known yet of the states of an earlier daemon, so its report stands.
    is_unchecked: bool,
    report: watch::Sender<Option<Drift>>,
}

pub(super) fn start(daemon: &Arc<Daemon>, inputs: mpsc::Receiver<Input>) -> io::Result<()> {
    let (report, reports) = watch::channel(None);
    tokio::spawn(keep_reporting(daemon.clone(), reports));
    let (watched, recompile_at, trouble, runs, generation, work, being_repaired, is_unchecked) = Default::default();
    let (daemon, runtime) = (daemon.clone(), Handle::current());
    let watcher = Watcher {
        daemon,
        runtime,
        watched,
        recompile_at,
        trouble,
        runs,
        generation,
        work,
        being_repaired,
        is_unchecked,
        report,
    };
    std::thread::Builder::new().name("drift".to_owned()).spawn(move || watcher.run(&inputs)).map(drop)
}

/// Only the latest report matters, so one that is outdated is not sent.
async fn keep_reporting(daemon: Arc<Daemon>, mut reports: watch::Receiver<Option<Drift>>) {
    while reports.changed().await.is_ok() {
        daemon.uplink.connected().await;
        let Some(drift) = reports.borrow_and_update().clone() else { continue };
        daemon.share(Sharing::Drift(drift)).await;
    }
}

impl Watcher {
    fn mode(&self) -> DriftMode {
        let config = &self.daemon.configured().config;
        if brine_api::standby::is_on(&config.data_dir) { DriftMode::Off } else { config.drift }
    }

    fn data_dir(&self) -> std::path::PathBuf {
        self.daemon.configured().config.data_dir.clone()
    }

    fn run(mut self, inputs: &mpsc::Receiver<Input>) {
        self.recompile_at = Record::load(&self.data_dir()).map(|_| Instant::now());
        self.follow_mode();
        let daemon = self.daemon.clone();
        loop {
            self.start_work();
            self.update_report();
            let (timeout, bell) =
                (self.next_due().map(|at| at.saturating_duration_since(Instant::now())), daemon.drift.bell.as_fd());
            match &self.watched {
                Some(watched) => watched.paths.inotify.wait(Some(bell), timeout),
                None => inotify::await_readable([bell], timeout),
            }
            let _ = rustix::io::read(bell, &mut [0; 8]);
            self.note_touches();
            while let Ok(input) = inputs.try_recv() {
                // What was touched before a run began or ended must be put on the right side of that.
                self.note_touches();
                self.take(input);
            }
        }
    }

    fn note_touches(&mut self) {
        self.watched.iter_mut().for_each(|watched| watched.note_touches(self.runs > 0));
    }

    fn follow_mode(&mut self) {
        if self.mode() == DriftMode::Off && (self.watched.take().is_some() | self.recompile_at.take().is_some()) {
            Record::remove(&self.data_dir());
            self.generation += 1;
            self.report.send_replace(Some(Drift::default()));
        }
        self.watched.iter_mut().for_each(Watched::check_drifted);
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::RunBegan(done) => {
                self.runs += 1;
                // A check must not see a run's work half done. A repair that is waiting may still be right afterwards.
                self.generation += u64::from(!matches!(self.work, Some((Work::Repair(_), _))));
                let _ = done.send(());
            }
            Input::RunEnded { end, was_announced, done } => {
                self.runs -= usize::from(was_announced);
                self.end_run(end.map_or_else(
                    || RunEnd { changes: Changes { has_others: true, ..Changes::default() }, ..RunEnd::default() },
                    |end| *end,
                ));
                let _ = done.send(());
            }
            Input::WantBaseline(generation, answer) => {
                let _ = answer
                    .send(self.watched.as_ref().filter(|_| generation == self.generation).map(|it| it.packed.clone()));
            }
            Input::Checked(found) => {
                if let Some((Work::Check { findings, .. }, _)) = &mut self.work {
                    *findings = found;
                }
            }
            Input::Recompiled(recompiled) if self.work.as_ref().is_some_and(|(_, it)| *it == self.generation) => {
                self.resume(recompiled)
            }
            Input::Recompiled(_) => {}
            Input::WorkerEnded => self.end_work(),
            Input::Reloaded => self.follow_mode(),
            Input::Describe(answer) => drop(answer.send(self.describe())),
        }
    }

    fn end_run(&mut self, RunEnd { changes, baseline, .. }: RunEnd) {
        self.generation += u64::from(baseline.is_some() || changes.has_others || !changes.paths.is_empty());
        if let Some(baseline) = baseline.filter(|_| self.mode() != DriftMode::Off) {
            self.adopt(baseline);
        } else if let Some(watched) = &mut self.watched {
            watched.note_own_changes(&changes);
            // A repair that is waiting must not undo what the run has found to be right.
            self.generation += u64::from(watched.note_confirmed(&changes.subjects));
            watched.states.iter_mut().for_each(|state| state.was_touched_in_run &= self.runs > 0);
        }
        self.clear_mark();
    }

    fn adopt(&mut self, baseline: PackedBaseline) {
        let watched = Watched::new(baseline, self.watched.take().map(|earlier| earlier.paths), &self.data_dir());
        self.trouble = watched.as_ref().err().map(|error| format!("inotify is not available: {error}"));
        self.trouble.iter().for_each(|trouble| tracing::warn!("drift is not watched, since {trouble}"));
        (self.watched, self.recompile_at, self.being_repaired) = (watched.ok(), None, Vec::new());
        self.is_unchecked = false;
        // The work that is under way names the states of the earlier baseline.
        if let Some((Work::Check { states, .. } | Work::Repair(states), _)) = &mut self.work {
            states.clear();
        }
    }

    /// Goes on with the baseline of an earlier daemon. Anything may have changed since that one stopped.
    fn resume(&mut self, recompiled: Result<Box<PackedBaseline>, String>) {
        let mut baseline = match recompiled {
            Ok(baseline) => baseline,
            Err(cause) => {
                let trouble = self
                    .trouble
                    .insert(format!("the last highstate does not compile again: {}", one_line(&cause, 500)));
                return tracing::warn!("drift is not watched, since {trouble}");
            }
        };
        let is_unsettled = unsettled_mark(&self.data_dir()).exists();
        baseline.states.iter_mut().for_each(|state| state.is_doubtful |= is_unsettled);
        self.adopt(*baseline);
        self.watched
            .iter_mut()
            .flat_map(|watched| &mut watched.states)
            .for_each(|state| state.check_soon(Instant::now()));
        self.is_unchecked = self.watched.as_ref().is_some_and(|watched| !watched.states.is_empty());
    }

    fn clear_mark(&self) {
        if self.runs == 0 && self.watched.as_ref().is_some_and(|it| !it.states.iter().any(|state| state.is_doubtful)) {
            let _ = std::fs::remove_file(unsettled_mark(&self.data_dir()));
        }
    }

    fn end_work(&mut self) {
        let (Some((work, generation)), now, data_dir) = (self.work.take(), Instant::now(), self.data_dir()) else {
            return;
        };
        let is_outdated = generation != self.generation;
        match (work, &mut self.watched) {
            (Work::Check { states, began, findings }, Some(watched)) if !is_outdated => {
                let mut findings: HashMap<usize, Finding> =
                    findings.into_iter().map(|finding| (finding.index, finding)).collect();
                let (took, now_us) = (began.elapsed(), jiff::Timestamp::now().as_microsecond());
                let was_doubtful = states.iter().any(|place| watched.states[*place].is_doubtful);
                let checked: std::collections::HashSet<usize> = states.iter().copied().collect();
                for place in states {
                    let state = &mut watched.states[place];
                    state.checked(findings.remove(&state.index), took, now, now_us);
                }
                self.is_unchecked = false;
                self.being_repaired.retain(|place| !checked.contains(place) && watched.states[*place].has_drifted());
                if was_doubtful {
                    watched.record.watched =
                        watched.states.iter().filter(|it| it.is_watched).map(|it| it.key).collect();
                    let _ = watched.record.save(&data_dir);
                    self.clear_mark();
                }
            }
            (Work::Check { states, .. } | Work::Repair(states), Some(watched)) => {
                states.iter().for_each(|place| watched.states[*place].check_soon(now));
            }
            (Work::Recompile, None) if self.recompile_at.is_some() => {
                self.recompile_at = Some(now + if is_outdated { Duration::ZERO } else { RECOMPILE_PAUSE });
            }
            _ => {}
        }
    }

    fn repairs(&self) -> bool {
        self.mode() == DriftMode::Repair
    }

    fn next_due(&self) -> Option<Instant> {
        let repairs = self.repairs() && self.being_repaired.is_empty();
        let of_states = self.watched.iter().flat_map(|it| &it.states).filter_map(|state| state.next_due(repairs));
        of_states.chain(self.recompile_at).min().filter(|_| self.work.is_none() && self.runs == 0)
    }

    fn next_work(&mut self, now: Instant) -> Option<(Work, Task, Record)> {
        let (generation, repairs) = (self.generation, self.repairs() && self.being_repaired.is_empty());
        let Some(watched) = &mut self.watched else {
            let data_dir = self.data_dir();
            let is_busy = running::jobs(&data_dir).iter().any(brine_api::RunningJob::is_state_run);
            if is_busy || self.daemon.uplink.current().is_none() {
                self.recompile_at = Some(now + LOOK_INTERVAL);
                return None;
            }
            let record = Record::load(&data_dir);
            self.recompile_at.take_if(|_| record.is_none());
            return record.map(|record| (Work::Recompile, Task::Recompile(Box::new(record.clone())), record));
        };
        let mut due = |is_due: fn(&mut tracker::Tracked, Instant) -> bool| -> Vec<usize> {
            (0..watched.states.len()).filter(|place| is_due(&mut watched.states[*place], now)).collect()
        };
        let repaired = if repairs { due(tracker::Tracked::take_repair) } else { Vec::new() };
        if !repaired.is_empty() {
            self.being_repaired.clone_from(&repaired);
            let superseded = watched.states.iter().filter(|it| !it.is_watched || it.is_doubtful).map(|it| it.index);
            let task = Task::Repair {
                generation,
                states: watched.with_neighbours(&repaired),
                superseded: superseded.collect(),
            };
            return Some((Work::Repair(repaired), task, watched.record.clone()));
        }
        let states = Some(due(tracker::Tracked::take_check)).filter(|states| !states.is_empty())?;
        let task =
            Task::Check { generation, states: states.iter().map(|place| watched.states[*place].index).collect() };
        Some((Work::Check { states, began: now, findings: Vec::new() }, task, watched.record.clone()))
    }

    fn start_work(&mut self) {
        let now = Instant::now();
        let Some((work, task, record)) = self.next_due().filter(|at| *at <= now).and_then(|_| self.next_work(now))
        else {
            return;
        };
        let cause = matches!(work, Work::Repair(_)).then_some(Cause::Drift { highstate: record.highstate });
        let function = if cause.is_some() { REPAIR } else { "drift.check" }.to_owned();
        let job = OwnJob {
            function,
            arguments: Arguments::default(),
            cause,
            drift: Some((task, record.snapshot, record.tree)),
        };
        self.work = Some((work, self.generation));
        let daemon = self.daemon.clone();
        self.runtime.spawn(async move {
            job.run(&daemon).await;
            daemon.drift.tell(Input::WorkerEnded);
        });
    }

    fn current_report(&self) -> Option<Drift> {
        let watched = self.watched.as_ref()?;
        Some(tracker::report(&watched.states, self.repairs(), &self.being_repaired, Instant::now()))
    }

    fn update_report(&self) {
        if let Some(new) = self.current_report().filter(|_| !self.is_unchecked) {
            self.report.send_if_modified(|old| old.replace(new) != *old);
        }
    }

    fn describe(&self) -> Value {
        let mut status = map! {"mode" => Value::of(&self.mode())};
        let Some((watched, drift)) = self.watched.as_ref().zip(self.current_report()) else {
            let waits = if self.recompile_at.is_some() {
                "the last highstate is being compiled again"
            } else {
                "there has been no highstate"
            };
            status.insert("watched", 0);
            status
                .extend((self.mode() != DriftMode::Off).then(|| ("trouble", self.trouble.as_deref().unwrap_or(waits))));
            return status.into();
        };
        let count = watched.states.iter().filter(|state| state.is_watched).count() as i64;
        status.extend(map! {"highstate" => watched.record.highstate.as_str(), "watched" => count, "superseded" => watched.states.len() as i64 - count});
        let is_checking =
            self.work.is_some() || watched.states.iter().any(|state| state.is_doubtful) || self.is_unchecked;
        let drifted = drift.states.into_iter().map(|state| {
            let described =
                map! {"id" => state.id, "sls" => state.sls, "function" => state.function, "name" => state.name};
            described
                .into_iter()
                .chain(map! {"since" => utc_time(state.since_us), "repair" => state.repair.name()})
                .collect::<brine_proto::Map>()
        });
        status.extend(map! {"checking" => is_checking, "drifted" => drifted.collect::<Value>()});
        status.extend(watched.paths.trouble.as_ref().map(|trouble| ("trouble", trouble)));
        status.into()
    }
}
