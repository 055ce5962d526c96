//! The states that store a scheduled job or a beacon.

use brine_api::arguments::Others;
use brine_api::state::Documented;
use brine_api::{Change, Context, Declared, Plan, ReadHandle, Report, Result, State, WriteHandle, arguments, fail};
use brine_proto::{Map, Value, map};

use super::definitions::{Definitions, Kind, Stored};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<JobPresent>::new("schedule.present", "name: highstate, function: state.apply, minutes: 30, splay: 300"),
    &Declared::<JobAbsent>::new("schedule.absent", "name: highstate"),
    &Declared::<JobEnabled>::new("schedule.enabled", "name: highstate"),
    &Declared::<JobDisabled>::new("schedule.disabled", "name: highstate"),
    &Declared::<BeaconPresent>::new("beacon.present", "name: memusage, percent: 90%, interval: 60"),
    &Declared::<BeaconAbsent>::new("beacon.absent", "name: memusage"),
    &Declared::<BeaconEnabled>::new("beacon.enabled", "name: memusage"),
    &Declared::<BeaconDisabled>::new("beacon.disabled", "name: memusage"),
];

/// Options of Salt's that say where a definition is kept. Here it is always kept.
const INERT: &[&str] = &["persist", "offline", "save"];

#[derive(Clone)]
pub(super) enum Wanted {
    Present(Value),
    Absent,
    Enabled(bool),
}

#[derive(Clone)]
pub(super) struct Edit {
    pub(super) kind: Kind,
    pub(super) name: String,
    pub(super) wanted: Wanted,
}

/// A definition as it is stored, from the named arguments of a state or a function.
pub(super) fn definition(kind: Kind, mut options: Map) -> Value {
    let is_kept = |name: &str| !name.starts_with("__") && !INERT.contains(&name) && !["name", "test"].contains(&name);
    options.entries_mut().retain(|name, value| !value.is_null() && is_kept(&name.to_string()));
    // Salt writes these out, and they mean the same as none.
    let defaults = [("maxrunning", Value::Int(1)), ("jid_include", true.into()), ("enabled", true.into())];
    options.entries_mut().retain(|name, value| {
        kind != Kind::Schedule
            || !defaults.iter().any(|(known, default)| name.as_str() == Some(known) && value == default)
    });
    let renamed = |(name, value): (Value, Value)| (name.to_string().trim_start_matches("job_").to_owned(), value);
    match kind {
        Kind::Schedule => Value::Map(options.into_iter().map(renamed).collect()),
        Kind::Beacons => options.into_iter().map(|option| Value::Map(Map::from_iter([option]))).collect(),
    }
}

impl Edit {
    /// The word for what must be done, unless it is so already.
    pub(super) fn needed(&self, context: &Context) -> Result<Option<&'static str>> {
        let (Self { kind, name, wanted }, all) = (self, Definitions::of_job(context, self.kind)?);
        let (found, noun) = (all.find(name), kind.noun());
        Ok(match (wanted, found) {
            (Wanted::Present(definition), _) => {
                kind.validate(name, definition)?;
                found.map_or(Some("added"), |(known, _)| (known != definition).then_some("modified"))
            }
            (Wanted::Absent, None) => None,
            (Wanted::Absent, Some((_, "stored"))) => Some("removed"),
            (Wanted::Absent, Some((_, source))) => {
                fail!("the {noun} `{name}` comes from {source}; remove it there, or disable it")
            }
            (Wanted::Enabled(_), None) => fail!("there is no {noun} `{name}`"),
            (Wanted::Enabled(on), _) => {
                (all.is_enabled(name) != *on).then_some(if *on { "enabled" } else { "disabled" })
            }
        })
    }

    pub(super) fn make(&self, context: &Context) -> Result<()> {
        Stored::edit(context, self.kind, |Stored { entries, switches }| match &self.wanted {
            Wanted::Present(definition) => {
                switches.remove(&self.name);
                entries.insert(&self.name, definition.clone());
            }
            Wanted::Absent => drop([entries, switches].map(|stored| stored.remove(&self.name))),
            Wanted::Enabled(on) => drop(switches.insert(&self.name, *on)),
        })
    }

    fn plan(self, needed: Option<&'static str>) -> Plan {
        let subject = format!("The {} {}", self.kind.noun(), self.name);
        let Some(done) = needed else { return Plan::nothing(format!("{subject} is as it should be")) };
        let changes = map! {&self.name => done};
        Plan::new(subject, done).with(self, changes)
    }
}

impl Change for Edit {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        self.make(host.context)
    }
}

macro_rules! editing_state {
    ($(#[doc = $doc:literal])* $state:ident { $($fields:tt)* }, $kind:expr, $wanted:expr) => {
        arguments! {
            $(#[doc = $doc])*
            struct $state {
                /// Its name.
                name: String,
                $($fields)*
            }
        }

        impl $state {
            fn edit(&self) -> Edit {
                let wanted: fn(&Self) -> Wanted = $wanted;
                Edit { kind: $kind, name: self.name.clone(), wanted: wanted(self) }
            }
        }

        impl State for $state {
            type Facts = Option<&'static str>;
            const INERT: &[&str] = INERT;

            fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
                self.edit().needed(host.context)
            }

            fn plan(&self, needed: Self::Facts) -> Result<Plan> {
                Ok(self.edit().plan(needed))
            }
        }
    };
}

editing_state! {
    /// Keeps a job in the minion's own schedule.
    JobPresent {
        /// The job's options, as under `schedule`, with `job_args` and `job_kwargs` for the function's arguments.
        options: Others,
    },
    Kind::Schedule,
    |state| Wanted::Present(definition(Kind::Schedule, state.options.0.clone()))
}
editing_state! {
    /// Removes a job that a state or a function has put in the minion's schedule.
    JobAbsent {}, Kind::Schedule, |_| Wanted::Absent
}
editing_state! {
    /// Lets a scheduled job run, wherever it is defined.
    JobEnabled {}, Kind::Schedule, |_| Wanted::Enabled(true)
}
editing_state! {
    /// Keeps a scheduled job from running, wherever it is defined.
    JobDisabled {}, Kind::Schedule, |_| Wanted::Enabled(false)
}
editing_state! {
    /// Keeps a beacon running on the minion.
    BeaconPresent {
        /// The beacon's options, as under `beacons`.
        options: Others,
    },
    Kind::Beacons,
    |state| Wanted::Present(definition(Kind::Beacons, state.options.0.clone()))
}
editing_state! {
    /// Removes a beacon that a state or a function has added.
    BeaconAbsent {}, Kind::Beacons, |_| Wanted::Absent
}
editing_state! {
    /// Lets a beacon run, wherever it is defined.
    BeaconEnabled {}, Kind::Beacons, |_| Wanted::Enabled(true)
}
editing_state! {
    /// Keeps a beacon from running, wherever it is defined.
    BeaconDisabled {}, Kind::Beacons, |_| Wanted::Enabled(false)
}
