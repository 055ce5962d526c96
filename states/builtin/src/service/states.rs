//! Services under systemd.

use std::time::Duration;

use brine_api::arguments::Word;
use brine_api::state::Documented;
use brine_api::{Declared, Neighbour, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::systemd::{Control, DaemonReload, Enablement, Unit};
use brine_host::{Host, accounts};
use brine_proto::{Map, Value, map};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Running>::new("service.running", "name: nginx, enable: True, reload: True")
        .by_position("enable sig init_delay"),
    &Declared::<Dead>::new("service.dead", "name: apache2, enable: False").by_position("enable sig init_delay"),
    &Declared::<Enabled>::new("service.enabled", "name: fstrim.timer"),
    &Declared::<Disabled>::new("service.disabled", "name: cups"),
    &Declared::<Masked>::new("service.masked", "name: ctrl-alt-del.target").by_position("runtime"),
    &Declared::<Unmasked>::new("service.unmasked", "name: nginx").by_position("runtime"),
];

const INERT: &[&str] = &["sig", "full_restart", "skip_verify"];

pub(super) fn resources(name: &str) -> Vec<Resource> {
    vec![Resource::Named(format!("the service {}", name.trim_end_matches(".service")))]
}

pub(super) fn expect(host: &Host, function: &str, arguments: &Map) {
    let is_switch = matches!(function, "enabled" | "disabled");
    let name = arguments.get("name").and_then(Value::as_str);
    if let Some(name) = name.filter(|_| is_switch || matches!(function, "running" | "dead")) {
        host.expect_unit(name, is_switch || arguments.get("enable").is_some_and(|enable| !enable.is_null()));
    }
}

fn plan_for(name: &str, participle: &str) -> Plan {
    Plan::new(format_args!("Service {name}"), participle)
}

struct Facts {
    /// The name by which systemd knows the unit now.
    name: String,
    /// Absent where systemd is not running.
    unit: Option<Unit>,
    /// Only looked up if it matters.
    enablement: Option<Enablement>,
    /// What it takes to have the unit start at boot, or not, as the state asks.
    switches: Vec<Control>,
    is_started: bool,
}

fn look(host: &ReadHandle, name: &str, enable: Option<bool>) -> Result<Facts> {
    let name = host.unit_meant_by(name)?;
    let unit = host.live_unit(&name)?;
    let matters = enable.is_some() || unit.as_ref().is_none_or(Unit::is_masked);
    let enablement = matters.then(|| host.enablement(&name)).transpose()?;
    let switches = enablement.as_ref().zip(enable).map(|(enablement, enable)| enablement.switches(host, enable));
    let is_started = unit.as_ref().is_some_and(|unit| unit.is_started(host));
    Ok(Facts { name, unit, enablement, switches: switches.transpose()?.unwrap_or_default(), is_started })
}

impl Facts {
    fn exists(&self) -> bool {
        self.unit.as_ref().map_or_else(|| self.enablement.as_ref().is_some_and(Enablement::exists), Unit::exists)
    }

    fn switch_participle(&self) -> Option<String> {
        self.switches.first().map(|switch| format!("{}d", switch.verb))
    }

    /// Ends `plan` with the switches, and has systemd reread changed unit files before it.
    fn finish(self, plan: Plan, name: &str) -> Plan {
        let is_stale = self.unit.as_ref().is_some_and(Unit::is_stale);
        let plan = self.switches.into_iter().fold(plan, |plan, switch| plan.with(switch, map! {name => true}));
        plan.after(is_stale.then_some(DaemonReload), "")
    }
}

arguments! {
    /// Starts a service. When a state that it watches or listens to has changed, it is restarted or reloaded. If its
    /// unit files have changed, systemd rereads them first. A failure shows the unit's last log lines.
    ///
    /// A one-shot service without `RemainAfterExit` is started unless it has succeeded since the boot. Where systemd is
    /// installed but not running, as in an image that is being built, only `enable` has an effect, with a warning.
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
    fn plan_with(&self, facts: Facts, verb: Option<(&'static str, &str)>) -> Result<Plan> {
        let (name, verb) = (&*self.name, verb.filter(|_| facts.unit.is_some()));
        if crate::cutover::is_held(&facts.name) {
            return Ok(Plan::nothing(format!("Service {name} stays stopped, since this host was switched to Brine")));
        }
        if !facts.exists() {
            return Err(accounts::no_such("service", name));
        }
        let participles: Vec<_> =
            verb.map(|(_, participle)| participle.to_owned()).into_iter().chain(facts.switch_participle()).collect();
        if participles.is_empty() && facts.unit.is_none() {
            return Ok(Plan::nothing(format!("Service {name} was not started, because systemd is not running")));
        }
        let mut plan = plan_for(name, &participles.join(" and "));
        if let Some(runtime) = facts.enablement.as_ref().and_then(Enablement::mask).filter(|_| !participles.is_empty())
        {
            if !(if runtime { self.unmask_runtime } else { self.unmask }) {
                let hint = if runtime { "unmask_runtime" } else { "unmask" };
                return Err(brine_api::Error::lacking(
                    brine_host::Lack::Other,
                    format!("the service {name} is masked\nhint: `{hint}` lifts that"),
                ));
            }
            plan.add(Control { runtime, ..Control::new("unmask", &facts.name) }, map! {name => true});
            // A mask hides whether the unit is enabled.
            if self.enable == Some(false) {
                plan.add(Control::new("disable", &facts.name), map! {name => true});
            }
        }
        if let Some((verb, _)) = verb {
            plan.add(
                Control { no_block: self.no_block, delay: self.init_delay, ..Control::new(verb, &facts.name) },
                map! {name => true},
            );
        }
        // Without waiting, a second check would come too early.
        let plan = plan.still_reacting(verb.is_none()).acting_every_time(self.no_block && verb.is_some());
        Ok(facts.finish(plan, name))
    }
}

impl State for Running {
    type Facts = Facts;
    const INERT: &[&str] = INERT;
    const REACTS: bool = true;

    fn resources(&self) -> Vec<Resource> {
        resources(&self.name)
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let facts = look(host, &self.name, self.enable)?;
        if facts.unit.is_none() {
            host.context.warn("systemd is not running, so no service is started");
        }
        Ok(facts)
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        let verb = (!facts.is_started).then_some(("start", "started"));
        self.plan_with(facts, verb)
    }

    fn react(&self, host: &ReadHandle, _: &[Neighbour]) -> Result<Plan> {
        let facts = look(host, &self.name, self.enable)?;
        let verb = match (facts.unit.as_ref().is_some_and(Unit::is_running), self.reload, self.force) {
            (false, ..) => ("start", "started"),
            (true, true, true) => ("force-reload", "reloaded"),
            (true, true, false) => ("reload", "reloaded"),
            (true, false, _) => ("restart", "restarted"),
        };
        self.plan_with(facts, Some(verb))
    }
}

arguments! {
    /// Stops a service. One that does not exist counts as stopped, and so does any where systemd is not running.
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

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        look(host, &self.name, self.enable)
    }

    fn plan(&self, mut facts: Facts) -> Result<Plan> {
        let (name, stops) = (&*self.name, facts.unit.as_ref().is_some_and(|unit| !unit.is_stopped()));
        if !facts.exists() {
            facts.switches.clear();
        }
        let mut plan = plan_for(name, &facts.switch_participle().filter(|_| !stops).unwrap_or("stopped".into()));
        if stops {
            plan.add(Control { no_block: self.no_block, ..Control::new("stop", &facts.name) }, map! {name => true});
        }
        Ok(facts.finish(plan.acting_every_time(self.no_block && stops), name))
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
            type Facts = (Enablement, Vec<Control>);
            const INERT: &[&str] = INERT;

            fn resources(&self) -> Vec<Resource> {
                resources(&self.name)
            }

            fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
                let enablement = host.enablement(&host.unit_meant_by(&self.name)?)?;
                enablement.switches(host, $enable).map(|switches| (enablement, switches))
            }

            fn plan(&self, (enablement, switches): Self::Facts) -> Result<Plan> {
                if !switches.is_empty() && !enablement.exists() {
                    return Err(accounts::no_such("service", &self.name));
                }
                if !switches.is_empty() && enablement.mask().is_some() {
                    fail!("the service {} is masked", self.name);
                }
                let add = |plan: Plan, switch| plan.with(switch, map! {&*self.name => true});
                Ok(switches.into_iter().fold(plan_for(&self.name, $participle), add))
            }
        }
    };
}

switch_state! {
    /// Makes a service start at boot. For an alias, that is the unit behind it, and for a unit that only has `Also=`,
    /// the units named there. A static unit is left as it is.
    Enabled, true, "enabled"
}
switch_state! {
    /// Keeps a service from starting at boot, and undoes `enable --runtime` too. For a template such as `getty@`, that
    /// is every instance. A static unit, or a missing one, is left as it is.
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

            fn check(&self, host: &ReadHandle) -> Result<bool> {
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
