//! The states that act on a whole chain.

use brine_api::arguments::Word;
use brine_api::state::Documented;
use brine_api::{Declared, Error, Plan, ReadHandle, Resource, Result, State, arguments, choice, fail};
use brine_host::Lack;
use brine_proto::{Map, map};

use super::saving::Save;
use super::table::{self, Table};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("iptables.chain_present", "name: WEB").by_position("table family"),
    &Declared::<Absent>::new("iptables.chain_absent", "name: WEB").by_position("table family"),
    &Declared::<SetPolicy>::new("iptables.set_policy", "name: deny, chain: INPUT, policy: DROP, save: True")
        .by_position("table family"),
    &Declared::<Flush>::new("iptables.flush", "name: empty, chain: WEB").by_position("table family"),
];

arguments! {
    struct Common {
        table: Table,
        /// Whether to save all rules for the next boot, or the file to save them in.
        save: Save,
    }
}

/// Whether the file must be saved depends on what else is to be done, so these states plan as they check.
macro_rules! chain_state {
    ($name:ident, $chain:expr) => {
        impl State for $name {
            type Facts = Plan;

            /// A misspelt `table` or `chain` would aim the state at other rules.
            fn validate(&self, unknown: &[String]) -> Result<()> {
                let meant = |key| brine_api::hints::closest(key, ["table", "chain", "family"]);
                match unknown.iter().find_map(|key| Some((key, meant(key.as_str())?))) {
                    Some((key, meant)) => {
                        fail!("there is no argument `{key}`\nhint: the closest argument is `{meant}`")
                    }
                    None => Ok(()),
                }
            }

            fn resources(&self) -> Vec<Resource> {
                super::resources()
            }

            fn check(&self, host: &ReadHandle) -> Result<Plan> {
                let (Common { table, save }, chain): (_, fn(&Self) -> &str) = (&self.common, $chain);
                let plan = self.changes(host, table)?;
                let plan = if plan.is_empty() { Plan::new(subject(table, chain(self)), "saved") } else { plan };
                save.after(host, table, chain(self), plan)
            }

            fn plan(&self, plan: Plan) -> Result<Plan> {
                Ok(plan)
            }
        }
    };
}

fn subject(table: &Table, chain: &str) -> String {
    if chain.is_empty() { table.describe("Each chain") } else { format!("Chain {}", table.describe(chain)) }
}

arguments! {
    /// Creates a chain.
    pub(super) struct Present {
        /// The chain.
        name: Word,
        common: Common,
    }
}

chain_state!(Present, |state| &state.name);

impl Present {
    fn changes(&self, host: &ReadHandle, table: &Table) -> Result<Plan> {
        let plan = Plan::new(subject(table, &self.name), "created");
        Ok(match table.chain(host, &self.name)? {
            Some(_) => plan,
            None => plan.with(table.command(host, &["-N", &self.name])?, map! {"created" => &*self.name}),
        })
    }
}

arguments! {
    /// Deletes a chain with its rules. It fails, and keeps the rules, while another chain jumps to this one.
    struct Absent {
        /// The chain.
        name: Word,
        common: Common,
    }
}

chain_state!(Absent, |state| &state.name);

impl Absent {
    fn changes(&self, host: &ReadHandle, table: &Table) -> Result<Plan> {
        let (name, chains) = (&*self.name, table.chains(host)?);
        let mut plan = Plan::new(subject(table, name), "deleted");
        let Some(chain) = chains.iter().find(|chain| chain.name == name) else { return Ok(plan) };
        if chain.policy.is_some() {
            fail!("{name} is a built-in chain, which cannot be deleted");
        }
        let jumps_here = |rule: &&String| {
            let words = crate::words::split(rule).unwrap_or_default();
            matches!(&words[..], [.., option, target] if (option == "-j" || option == "-g") && target == name)
        };
        if let Some(rule) = chains.iter().flat_map(|chain| &chain.rules).find(jumps_here) {
            return Err(Error::lacking(Lack::Other, format!("the chain {name} is still used by the rule `{rule}`")));
        }
        if !chain.rules.is_empty() {
            plan.add(table.command(host, &["-F", name])?, map! {"flushed" => chain.rules.clone()});
        }
        Ok(plan.with(table.command(host, &["-X", name])?, map! {"deleted" => name}))
    }
}

choice! {
    enum Policy { Accept = "accept", Drop = "drop" }
}

arguments! {
    /// Sets what a built-in chain does with a packet that no rule decides on.
    pub(super) struct SetPolicy {
        /// The chain.
        chain: Word,
        /// The policy, in upper or lower case.
        policy: Policy,
        common: Common,
    }
}

chain_state!(SetPolicy, |state| &state.chain);

impl SetPolicy {
    fn changes(&self, host: &ReadHandle, table: &Table) -> Result<Plan> {
        let new = if self.policy == Policy::Accept { "ACCEPT" } else { "DROP" };
        let plan = Plan::new(subject(table, &self.chain), format!("set to {new}"));
        match table.existing_chain(host, &self.chain)?.policy {
            None => fail!("only a built-in chain has a policy, and {} is not one", self.chain),
            Some(old) if old == new => Ok(plan),
            Some(old) => Ok(plan.with(
                table.command(host, &["-P", &self.chain, new])?,
                map! {"policy" => map! {"old" => old, "new" => new}},
            )),
        }
    }
}

arguments! {
    /// Deletes all rules of a chain or a table. Policies stay as they are, so a chain that drops by default then drops
    /// everything.
    pub(super) struct Flush {
        /// The chain. Absent: every chain of the table.
        chain: Option<Word>,
        common: Common,
    }
}

chain_state!(Flush, |state| state.chain.as_deref().unwrap_or_default());

impl Flush {
    fn changes(&self, host: &ReadHandle, table: &Table) -> Result<Plan> {
        let only = self.chain.as_deref();
        let chains = match only {
            Some(name) => vec![table.existing_chain(host, name)?],
            None => table.chains(host)?,
        };
        let mut plan = Plan::new(subject(table, only.unwrap_or_default()), "flushed");
        let counts = chains.iter().filter(|chain| !chain.rules.is_empty());
        let counts: Map = counts.map(|chain| (&chain.name, chain.rules.len())).collect();
        if !counts.is_empty() {
            let chains = chains.iter().map(|chain| table.describe(&chain.name)).collect();
            let command = table.command(host, &["-F"])?.args(only);
            plan.add(table::Flush { command, chains }, map! {"flushed" => counts});
        }
        Ok(plan)
    }
}
