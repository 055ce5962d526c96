//! Creates and destroys cloud machines, from Salt's provider, profile and map files or from inline settings.
//!
//! [`Clouds`] lives in the process of one job on the master, and serves its `cloud.*` states and runners. The daemon
//! keeps a record of each machine behind [`Records`]. A record is written before the provider is asked, so that no
//! request is ever forgotten. The daemon also issues the join tokens and deletes the keys that go with the records.

mod config;
mod create;
mod destroy;
mod drivers;
mod join;
mod map;
mod order;
mod places;
mod query;
mod runners;
mod search;
mod settings;
mod user_data;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use brine_api::cloud::{Cloud, Goal, Verdict};
use brine_api::{Context, Report, Result, fail};
use brine_master_api::machines::{CloudSetup, Machine, MachineStatus, Stage};
use brine_proto::{JobId, MinionId, map};
use parking_lot::Mutex;

use crate::config::Config;
use crate::places::Place;
pub use crate::runners::Task;

/// What the daemon keeps about machines.
pub trait Records: Send + Sync {
    fn setup(&self) -> Result<CloudSetup>;

    fn all(&self) -> Result<Vec<Machine>>;

    fn status(&self, name: &MinionId) -> Result<MachineStatus>;

    /// Whether a key stands in the way of a new minion with this id.
    fn is_id_taken(&self, minion: &MinionId) -> Result<bool>;

    /// False if the stored record is not the one before this `serial`.
    fn save(&self, machine: Machine) -> Result<bool>;
}

/// The clouds as one job sees them.
pub struct Clouds {
    jid: JobId,
    records: Box<dyn Records>,
    setup: OnceLock<Result<CloudSetup>>,
    config: OnceLock<Result<Config>>,
    /// The lines of the join script that give the hash of each architecture's minion.
    hashes: OnceLock<Result<String>>,
    places: Mutex<Vec<Arc<Place>>>,
    /// The goals of a runner's states. They stay out of the high data, where a setting such as `unless` would be obeyed.
    planned: Mutex<HashMap<MinionId, Goal>>,
    /// The machine that has each minion id, and whether this job is to make it.
    ids: Mutex<Option<HashMap<MinionId, (MinionId, bool)>>>,
    /// Two states of one job take turns with a machine.
    locks: Mutex<HashMap<MinionId, Arc<Mutex<()>>>>,
}

impl Clouds {
    pub fn new(jid: JobId, records: impl Records + 'static) -> Self {
        Self {
            jid,
            records: Box::new(records),
            setup: OnceLock::new(),
            config: OnceLock::new(),
            hashes: OnceLock::new(),
            places: Mutex::default(),
            planned: Mutex::default(),
            ids: Mutex::default(),
            locks: Mutex::default(),
        }
    }

    fn setup(&self) -> Result<&CloudSetup> {
        self.setup.get_or_init(|| self.records.setup()).as_ref().map_err(Clone::clone)
    }

    fn config(&self, context: &Context) -> Result<&Config> {
        self.config.get_or_init(|| Config::read(context, &self.setup()?.folder)).as_ref().map_err(Clone::clone)
    }

    fn goal_of(&self, name: &MinionId, declared: &Goal) -> Goal {
        self.planned.lock().get(name).unwrap_or(declared).clone()
    }

    /// The present state of the request that `machine` records. It fails once another job has ended that request.
    fn reread(&self, machine: &Machine) -> Result<(Machine, MachineStatus)> {
        let mut status = self.records.status(&machine.name)?;
        match status.record.take() {
            Some(record) if record.request == machine.request && record.stage.is_live() => Ok((record, status)),
            _ => fail!("another job has destroyed or forgotten {} in the meantime", machine.name),
        }
    }

    /// Changes the stored record. `change` also gets the master's time.
    fn update(&self, machine: &Machine, change: impl Fn(&mut Machine, i64)) -> Result<Machine> {
        loop {
            let (mut record, status) = self.reread(machine)?;
            record.serial += 1;
            change(&mut record, status.now_us);
            if self.records.save(record.clone())? {
                return Ok(record);
            }
        }
    }

    /// Records that the machine has gone, or is no longer Brine's. Another job may have done so already.
    fn close(&self, machine: &Machine, stage: Stage) -> Result<()> {
        let closed = self.update(machine, |record, _| {
            // An unanswered request stays valid, so that a machine which appears after all is known for Brine's.
            if record.id.is_some() || stage == Stage::Forgotten {
                record.retired.push(record.request.clone());
            }
            record.destroyed = machine.destroyed.clone();
            (record.stage, record.order) = (stage, None);
            (record.origin.inline, record.origin.of_profile) = (map! {}, map! {});
        });
        let is_open = |record: &Machine| record.request == machine.request;
        match closed {
            Err(error) if self.records.status(&machine.name)?.live().is_some_and(is_open) => Err(error),
            _ => Ok(()),
        }
    }
}

impl Cloud for Clouds {
    fn check(&self, context: &Context, name: &MinionId, goal: &Goal) -> Result<Verdict> {
        match self.goal_of(name, goal) {
            Goal::Present(blueprint) => self.check_present(context, name, &blueprint),
            Goal::Absent => self.check_absent(context, name),
        }
    }

    fn apply(&self, context: &Context, name: &MinionId, goal: &Goal, report: &mut Report) -> Result<()> {
        let lock = self.locks.lock().entry(name.clone()).or_default().clone();
        let _held = lock.lock();
        match self.goal_of(name, goal) {
            Goal::Present(blueprint) => self.make_present(context, name, &blueprint, report),
            Goal::Absent => self.make_absent(context, name, report),
        }
    }
}

/// Sends `salt/cloud/NAME/{step}`. The work goes on even if that fails.
fn announce(context: &Context, machine: &Machine, step: &str) {
    let (name, origin) = (machine.name.as_str(), &machine.origin);
    let data = map! {
        "name" => name, "provider" => format!("{}:{}", origin.provider, origin.driver), "driver" => &origin.driver,
        "profile" => origin.profile.clone(), "instance_id" => machine.id.clone(),
    };
    if let Err(error) = brine_api::events::send_event(context, &format!("salt/cloud/{name}/{step}"), data, false) {
        context.warn(&error.to_string());
    }
}
