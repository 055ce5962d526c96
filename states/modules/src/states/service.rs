//! Services under systemd.

use std::time::Duration;

use brine_proto::map;

use crate::host::systemd::{Control, DaemonReload, Enablement, Unit};
use crate::host::{Host, accounts};
use crate::state::{Neighbour, Resource};
use crate::typed::{Declared, Documented, Plan, State, Word, arguments};
use crate::{Result, fail};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Running>::new("service.running", "name: nginx, enable: True, reload: True"),
    &Declared::<Dead>::new("service.dead", "name: apache2, enable: False"),
    &Declared::<Enabled>::new("service.enabled", "name: fstrim.timer"),
    &Declared::<Disabled>::new("service.disabled", "name: cups"),
    &Declared::<Masked>::new("service.masked", "name: ctrl-alt-del.target"),
    &Declared::<Unmasked>::new("service.unmasked", "name: nginx"),
];

const INERT: &[&str] = &["sig", "full_restart", "skip_verify"];

fn resources(name: &str) -> Vec<Resource> {
    vec![Resource::Named(format!("the service {}", name.trim_end_matches(".service")))]
}

fn plan_for(name: &str, participle: &str) -> Plan {
    Plan::new(format_args!("Service {name}"), participle)
}

/// The verb that makes a unit start at boot, or not.
fn switch(enablement: &Enablement, enable: bool) -> Option<&'static str> {
    match enable {
        true if !enablement.is_enabled() => Some("enable"),
        false if enablement.0 == "enabled" => Some("disable"),
        _ => None,
    }
}

struct Facts {
    unit: Unit,
    /// Only looked up if it matters.
    enablement: Option<Enablement>,
}

fn look(host: &Host, name: &str, with_enablement: bool) -> Result<Facts> {
    let unit = host.unit(name)?;
    let enablement = (with_enablement || unit.is_masked()).then(|| host.enablement(unit.id())).transpose()?;
    Ok(Facts { unit, enablement })
}

impl Facts {
    fn switch(&self, enable: Option<bool>) -> Option<&'static str> {
        switch(self.enablement.as_ref()?, enable?)
    }
}

arguments! {
    /// Starts a service. When a state that it watches or listens to has changed, it is restarted or reloaded. If its
    /// unit files have changed, systemd rereads them first. A failure shows the unit's last log lines.
    ///
    /// A dry run cannot predict whether the service would come up.
    struct Running {
        /// The unit.
        name: Word,
        /// Whether it starts at boot. Absent: as it is.
        enable: Option<bool>,
        /// React with a reload instead of a restart.
        reload: bool,
        /// With `reload`, restart a service that cannot reload.
        force: bool,
        /// How long after its start the service must still be running. Absent: 0.15 seconds.
        init_delay: Option<Duration>,
        /// Do not wait for the start.
        no_block: bool,
        /// Unmask the unit if it is masked.
        unmask: bool,
        /// The same for a mask that lasts until the next boot.
        unmask_runtime: bool,
    }
}

impl Running {
    fn plan_with(&self, facts: &Facts, verb: Option<(&'static str, &str)>) -> Result<Plan> {
        let (name, unit) = (&*self.name, &facts.unit);
        if !unit.exists() {
            return Err(accounts::no_such("service", name));
        }
        let switch = facts.switch(self.enable);
        let participles: Vec<_> = verb
            .map(|(_, participle)| participle.to_owned())
            .into_iter()
            .chain(switch.map(|verb| format!("{verb}d")))
            .collect();
        let mut plan = plan_for(name, &participles.join(" and "));
        if unit.is_masked() && (verb.is_some() || switch.is_some()) {
            let runtime = facts.enablement.as_ref().is_some_and(|enablement| enablement.0 == "masked-runtime");
            if !(if runtime { self.unmask_runtime } else { self.unmask }) {
                let hint = if runtime { "unmask_runtime" } else { "unmask" };
                return Err(crate::Error::lacking(
                    crate::error::Lack::Other,
                    format!("the service {name} is masked\nhint: `{hint}` lifts that"),
                ));
            }
            plan.add(Control { runtime, ..Control::new("unmask", name) }, map! {name => true});
        }
        if let Some((verb, _)) = verb {
            plan.add(
                Control { no_block: self.no_block, delay: self.init_delay, ..Control::new(verb, name) },
                map! {name => true},
            );
        }
        if let Some(verb) = switch {
            plan.add(Control::new(verb, unit.id()), map! {name => true});
        }
        Ok(plan.still_reacting(verb.is_none()).after(unit.is_stale().then_some(DaemonReload), ""))
    }
}

impl State for Running {
    type Facts = Facts;
    const INERT: &[&str] = INERT;
    const REACTS: bool = true;

    fn resources(&self) -> Vec<Resource> {
        resources(&self.name)
    }

    fn check(&self, host: &Host) -> Result<Facts> {
        look(host, &self.name, self.enable.is_some())
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        self.plan_with(&facts, (!facts.unit.is_running()).then_some(("start", "started")))
    }

    fn react(&self, host: &Host, _: &[Neighbour]) -> Result<Plan> {
        let facts = Facts { enablement: None, ..look(host, &self.name, false)? };
        let verb = match (facts.unit.is_running(), self.reload, self.force) {
            (false, ..) => ("start", "started"),
            (true, true, true) => ("force-reload", "reloaded"),
            (true, true, false) => ("reload", "reloaded"),
            (true, false, _) => ("restart", "restarted"),
        };
        self.plan_with(&facts, Some(verb))
    }
}

arguments! {
    /// Stops a service. One that does not exist counts as stopped.
    struct Dead {
        /// The unit.
        name: Word,
        /// Whether it starts at boot. Absent: as it is.
        enable: Option<bool>,
        /// Do not wait for the stop.
        no_block: bool,
    }
}

impl State for Dead {
    type Facts = Facts;
    const INERT: &[&str] = &["sig", "init_delay"];
    const REACTS: bool = true;

    fn resources(&self) -> Vec<Resource> {
        resources(&self.name)
    }

    fn check(&self, host: &Host) -> Result<Facts> {
        look(host, &self.name, self.enable.is_some())
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        let (name, unit) = (&*self.name, &facts.unit);
        let switch = facts.switch(self.enable).filter(|_| unit.exists());
        let mut plan =
            plan_for(name, &switch.filter(|_| unit.is_stopped()).map_or("stopped".into(), |verb| format!("{verb}d")));
        if !unit.is_stopped() {
            plan.add(Control { no_block: self.no_block, ..Control::new("stop", name) }, map! {name => true});
        }
        if let Some(verb) = switch {
            plan.add(Control::new(verb, unit.id()), map! {name => true});
        }
        Ok(plan.after(unit.is_stale().then_some(DaemonReload), ""))
    }
}

macro_rules! switch_state {
    ($(#[doc = $doc:literal])* $name:ident, $enable:literal, $participle:literal) => {
        arguments! {
            $(#[doc = $doc])*
            struct $name {
                /// The unit.
                name: Word,
            }
        }

        impl State for $name {
            type Facts = (String, Enablement);
            const INERT: &[&str] = INERT;

            fn resources(&self) -> Vec<Resource> {
                resources(&self.name)
            }

            fn check(&self, host: &Host) -> Result<Self::Facts> {
                host.real_enablement(&self.name)
            }

            fn plan(&self, (unit, enablement): Self::Facts) -> Result<Plan> {
                let plan = plan_for(&self.name, $participle);
                match switch(&enablement, $enable) {
                    Some(_) if !enablement.exists() => Err(accounts::no_such("service", &self.name)),
                    Some(_) if enablement.0.starts_with("masked") => fail!("the service {} is masked", self.name),
                    Some(verb) => Ok(plan.with(Control::new(verb, &unit), map! {&*self.name => true})),
                    None => Ok(plan),
                }
            }
        }
    };
}

switch_state! {
    /// Makes a service start at boot. A static unit is left as it is.
    Enabled, true, "enabled"
}
switch_state! {
    /// Keeps a service from starting at boot. A static unit, or a missing one, is left as it is.
    Disabled, false, "disabled"
}

macro_rules! mask_state {
    ($(#[doc = $doc:literal])* $name:ident, $mask:literal, $verb:literal) => {
        arguments! {
            $(#[doc = $doc])*
            struct $name {
                /// The unit.
                name: Word,
                /// Mean the mask that lasts until the next boot.
                runtime: bool,
            }
        }

        impl State for $name {
            type Facts = bool;

            fn resources(&self) -> Vec<Resource> {
                resources(&self.name)
            }

            fn check(&self, host: &Host) -> Result<bool> {
                host.is_masked(&self.name, self.runtime)
            }

            fn plan(&self, is_masked: bool) -> Result<Plan> {
                let mut plan = plan_for(&self.name, concat!($verb, "ed"));
                if is_masked != $mask {
                    let changes = map! {"masked" => map! {"old" => is_masked, "new" => $mask}};
                    plan.add(Control { runtime: self.runtime, ..Control::new($verb, &self.name) }, changes);
                }
                Ok(plan)
            }
        }
    };
}

mask_state! {
    /// Masks a unit, so that nothing can start it.
    Masked, true, "mask"
}
mask_state! {
    /// Lifts a unit's mask.
    Unmasked, false, "unmask"
}
