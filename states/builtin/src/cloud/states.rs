//! `cloud.present`, `cloud.profile` and `cloud.absent`.

use brine_api::arguments::Others;
use brine_api::cloud::{Blueprint, Cloud, Goal, Verdict, machine_name};
use brine_api::state::Documented;
use brine_api::{
    Change, Context, Declared, Error, Outcome, Plan, ReadHandle, Report, Result, State, WriteHandle, arguments, fail,
};
use brine_proto::{Arguments, Map, MinionId, Value};

use super::ask_master;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("cloud.present", "name: web1, cloud_provider: aws, image: ami-0a1b2c3d, size: t3.small"),
    &Declared::<FromProfile>::new("cloud.profile", "name: web1, profile: web, grains: {role: web}"),
    &Declared::<Absent>::new("cloud.absent", "name: web1"),
];

/// The cloud as a minion reaches it, through the master's runners.
struct ThroughMaster;

impl ThroughMaster {
    /// The runner's entry for the machine.
    fn ask(context: &Context, name: &MinionId, goal: &Goal, is_dry: bool) -> Result<Map> {
        let arguments = Arguments::default().with("instances", name.as_str()).with("test", is_dry);
        let (runner, arguments) = match goal.clone() {
            Goal::Absent => ("cloud.destroy", arguments),
            Goal::Present(Blueprint { profile: Some(profile), settings, .. }) => {
                ("cloud.profile", arguments.with("prof", profile).with("vm_overrides", settings))
            }
            Goal::Present(Blueprint { provider, settings, .. }) => {
                ("cloud.create", arguments.with("provider", provider).with("vm_overrides", settings))
            }
        };
        let entry = ask_master(context, runner, arguments)?.get(name.as_str()).and_then(Value::as_map).cloned();
        entry.ok_or_else(|| Error::new(format!("the master's answer does not mention {name}")))
    }

    fn verdict(entry: &mut Map) -> Result<Verdict> {
        if let Some(error) = entry.remove("Error") {
            fail!("{error}");
        }
        let is_pending = entry.remove("changed").is_some_and(|changed| changed.is_truthy());
        Ok(Verdict { is_pending, comment: entry.remove("comment").unwrap_or_default().to_string() })
    }
}

impl Cloud for ThroughMaster {
    fn check(&self, context: &Context, name: &MinionId, goal: &Goal) -> Result<Verdict> {
        Self::verdict(&mut Self::ask(context, name, goal, true)?)
    }

    fn apply(&self, context: &Context, name: &MinionId, goal: &Goal, report: &mut Report) -> Result<()> {
        let mut entry = Self::ask(context, name, goal, false)?;
        let verdict = Self::verdict(&mut entry);
        report.changes.extend((!entry.is_empty()).then(|| (name.as_str(), entry)));
        report.comment = Some(verdict?.comment);
        Ok(())
    }
}

fn cloud(context: &Context) -> &dyn Cloud {
    context.job.services.cloud().unwrap_or(&ThroughMaster)
}

/// What one state has found, and is to do about it.
struct Checked {
    name: MinionId,
    goal: Goal,
    verdict: Verdict,
}

impl Checked {
    fn new(host: &ReadHandle, name: &str, goal: Goal) -> Result<Self> {
        let name = machine_name(name)?;
        Ok(Self { verdict: cloud(host.context).check(host.context, &name, &goal)?, name, goal })
    }

    fn into_plan(self) -> Plan {
        if !self.verdict.is_pending {
            return Plan::nothing(self.verdict.comment);
        }
        // The change waits until it has seen its own effect. A second check could meet a provider's stale list.
        Plan::new(&self.name, "changed").with_self_reporting(self, Map::new()).acting_every_time(true)
    }
}

impl Change for Checked {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        cloud(host.context).apply(host.context, &self.name, &self.goal, report)
    }

    fn predict(&self, _: &WriteHandle) -> Option<Outcome> {
        Some(Outcome::pending(&self.verdict.comment, Map::new()))
    }
}

/// Implements [`State`] for a struct with a `name`, given its goal.
macro_rules! state_with_goal {
    ($state:ident, |$this:ident| $goal:expr) => {
        impl State for $state {
            type Facts = Checked;

            fn validate(&self, _: &[String]) -> Result<()> {
                machine_name(&self.name).map(drop)
            }

            fn check(&$this, host: &ReadHandle) -> Result<Checked> {
                Checked::new(host, &$this.name, $goal)
            }

            fn plan(&self, checked: Checked) -> Result<Plan> {
                Ok(checked.into_plan())
            }
        }
    };
}

arguments! {
    /// Creates a machine at a provider, waits for it to join, and runs its highstate.
    ///
    /// A machine of that name is left as it is, whatever its settings. A dry run asks the provider for its list, and
    /// cannot tell whether it would accept the request. See [Cloud machines](../../cloud.md).
    struct Present {
        /// The machine's name, which is also its minion's id.
        name: String,
        /// A provider of the master's, or any label if `driver` is given here.
        cloud_provider: String,
        /// Any [setting](../../cloud.md#settings) of a provider or a profile, such as `image` and `size`.
        settings: Others,
    }
}

state_with_goal!(Present, |self| Goal::Present(Blueprint {
    provider: Some(self.cloud_provider.clone()),
    profile: None,
    settings: self.settings.0.clone(),
}));

arguments! {
    /// Does what `cloud.present` does, with the settings of a profile.
    struct FromProfile {
        /// The machine's name, which is also its minion's id.
        name: String,
        /// A profile of the master's.
        profile: String,
        /// Any [setting](../../cloud.md#settings), which is laid over the profile's.
        settings: Others,
    }
}

state_with_goal!(FromProfile, |self| Goal::Present(Blueprint {
    provider: None,
    profile: Some(self.profile.clone()),
    settings: self.settings.0.clone(),
}));

arguments! {
    /// Destroys a machine that Brine made, and deletes its key and its mine entries. It fails for any other machine.
    struct Absent {
        /// The machine's name.
        name: String,
    }
}

state_with_goal!(Absent, |self| Goal::Absent);
