//! The states that create and remove named volumes.

use brine_api::arguments::Word;
use brine_api::state::Documented;
use brine_api::{Declared, Error, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::accounts;
use brine_proto::{Value, map};

use super::engine::{Engine, USUAL_TIMEOUT, at, entries, text_at};
use super::forms::{self, Name};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("docker_volume.present", "name: database").by_position("driver driver_opts force"),
    &Declared::<Absent>::new("docker_volume.absent", "name: database"),
];

fn find(host: &ReadHandle, name: &Name) -> Result<(Engine, Option<Value>)> {
    let engine = Engine::connect(host, USUAL_TIMEOUT)?;
    engine.find(host, &format!("/volumes/{name}")).map(|found| (engine, found))
}

fn with_removal(plan: Plan, engine: &Engine, name: &Name) -> Plan {
    let target = format!("/volumes/{name}");
    let step =
        engine.step(format_args!("remove {name}"), move |engine, host, _| engine.delete(host, &target).map(drop));
    plan.with(step, map! {"removed" => true})
}

arguments! {
    /// Creates a volume.
    struct Present {
        /// The volume.
        name: Name,
        /// The driver. Absent: `local` for a new volume, and any for one that exists.
        driver: Option<Word>,
        /// The driver's options. A volume that exists keeps its own, and the state warns if they differ.
        driver_opts: Value,
        /// If the volume has another driver, remove it **with its data** and create it again.
        force: bool,
    }
}

impl Present {
    fn options(&self) -> Result<Value> {
        forms::options(&self.driver_opts).map_err(|complaint| Error::new(format!("`driver_opts` {complaint}")))
    }

    /// A plugin's name may be given without its tag.
    fn is_driver(&self, found: &str) -> bool {
        self.driver
            .as_ref()
            .is_none_or(|driver| driver.trim_end_matches(":latest") == found.trim_end_matches(":latest"))
    }
}

impl State for Present {
    type Facts = (Engine, Option<Value>);

    fn validate(&self, unknown: &[String]) -> Result<()> {
        super::refuse_unknown::<Self>(unknown)
    }

    fn resources(&self) -> Vec<Resource> {
        super::resources("volume", &self.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let (options, (engine, found)) = (self.options()?, find(host, &self.name)?);
        let Some(volume) = &found else { return Ok((engine, None)) };
        let (name, driver) = (&self.name, text_at(volume, "Driver"));
        if self.is_driver(driver) {
            if entries(&options).any(|(key, value)| at(volume, "Options").get(&key) != Some(value)) {
                host.warn(&format!("the volume {name} has other options than `driver_opts`, and keeps them"));
            }
        } else if !self.force {
            fail!("the volume {name} has the driver {driver}\nhint: `force: True` replaces it, and deletes its data");
        } else {
            // The data must not go for the sake of a driver that is misspelt or not installed.
            let info = engine.read(host, "/info")?;
            if !at(&info, "Plugins.Volume").one_or_many().iter().any(|known| self.is_driver(&known.to_string())) {
                return Err(accounts::no_such("volume driver", self.driver.as_deref().unwrap_or_default()));
            }
        }
        Ok((engine, found))
    }

    fn plan(&self, (engine, found): Self::Facts) -> Result<Plan> {
        let subject = format!("Volume {}", self.name);
        let plan = match found {
            None => Plan::new(subject, "created"),
            Some(volume) if self.is_driver(text_at(&volume, "Driver")) => return Ok(Plan::new(subject, "")),
            Some(_) => with_removal(Plan::new(subject, "replaced"), &engine, &self.name),
        };
        let driver = self.driver.as_deref().unwrap_or("local");
        let body = map! {"Name" => &*self.name, "Driver" => driver, "DriverOpts" => self.options()?};
        let step = engine.step(format_args!("create {}", self.name), move |engine, host, _| {
            engine.post(host, "/volumes/create", Some(body.clone())).map(drop)
        });
        Ok(plan.with(step, map! {"created" => map! {"Name" => &*self.name, "Driver" => driver}}))
    }
}

arguments! {
    /// Removes a volume with its data. It fails while a container uses the volume, which a dry run does not notice.
    struct Absent {
        /// The volume.
        name: Name,
    }
}

impl State for Absent {
    type Facts = (Engine, Option<Value>);
    const INERT: &[&str] = &["driver"];

    fn resources(&self) -> Vec<Resource> {
        super::resources("volume", &self.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        find(host, &self.name)
    }

    fn plan(&self, (engine, found): Self::Facts) -> Result<Plan> {
        let plan = Plan::new(format_args!("Volume {}", self.name), "removed");
        Ok(if found.is_some() { with_removal(plan, &engine, &self.name) } else { plan })
    }
}
