//! One table of one address family: what it holds, and the commands that change it.

use std::collections::HashSet;

use brine_api::arguments::Word;
use brine_api::{Change, Error, Outcome, ReadHandle, Report, Result, WriteHandle, arguments, choice};
use brine_host::process::Command;
use brine_host::{Host, HostChange, Lack, accounts};
use parking_lot::Mutex;

choice! {
    pub(super) enum Family { Ipv4 = "ipv4", Ipv6 = "ipv6" }
}

impl Family {
    pub(super) fn program(self) -> &'static str {
        if self == Self::Ipv4 { "iptables" } else { "ip6tables" }
    }
}

arguments! {
    #[derive(Clone)]
    pub(super) struct Table {
        /// The table, such as `nat`.
        pub table: Word = "filter",
        /// The address family.
        pub family: Family = "ipv4",
    }
}

pub(super) struct Chain {
    pub name: String,
    /// Only a built-in chain has one.
    pub policy: Option<String>,
    /// Each as iptables prints it.
    pub rules: Vec<String>,
}

/// What iptables says of a rule.
pub(super) enum Presence {
    Present,
    Absent,
    /// It names a chain or a set that does not exist, so it is absent and cannot be added.
    Dangling(Error),
}

impl Table {
    pub(super) fn command(&self, host: &Host, words: &[&str]) -> Result<Command> {
        Ok(host.tool(self.family.program())?.with(["--wait", "-t", &*self.table]).args(words))
    }

    pub(super) fn chains(&self, host: &Host) -> Result<Vec<Chain>> {
        let mut chains: Vec<Chain> = Vec::new();
        for line in host.query(self.command(host, &["-S"])?)?.lines() {
            let mut words = line.split(' ');
            match (words.next(), words.next()) {
                (Some("-P" | "-N"), Some(name)) => {
                    chains.push(Chain { name: name.into(), policy: words.next().map(Into::into), rules: Vec::new() });
                }
                (Some("-A"), Some(name)) => {
                    if let Some(chain) = chains.iter_mut().find(|chain| chain.name == name) {
                        chain.rules.push(line.into());
                    }
                }
                _ => {}
            }
        }
        Ok(chains)
    }

    pub(super) fn chain(&self, host: &Host, name: &str) -> Result<Option<Chain>> {
        Ok(self.chains(host)?.into_iter().find(|chain| chain.name == name))
    }

    pub(super) fn existing_chain(&self, host: &Host, name: &str) -> Result<Chain> {
        self.chain(host, name)?.ok_or_else(|| accounts::no_such("chain", &self.describe(name)))
    }

    /// Such as "INPUT of the ip6tables table filter".
    pub(super) fn describe(&self, chain: &str) -> String {
        format!("{chain} of the {} table {}", self.family.program(), self.table)
    }

    pub(super) fn presence(&self, host: &Host, chain: &str, rule: &[String]) -> Result<Presence> {
        let output = host.probe(self.command(host, &["-C", chain])?.args(rule))?;
        let stderr = output.stderr_text();
        let complaint = stderr.lines().filter(|line| !line.is_empty() && !line.starts_with(['#']));
        let complaint = complaint.filter(|line| !line.starts_with("Try `")).collect::<Vec<_>>().join("\n");
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
        match output.retcode() {
            0 => Ok(Presence::Present),
            1 => Ok(Presence::Absent),
            _ if mentions(&["does not exist", "doesn't exist", "Couldn't load target"]) => {
                Ok(Presence::Dangling(Error::lacking(Lack::Other, complaint)))
            }
            // An earlier state may add the user or the group.
            _ if mentions(&["id-owner"]) => Err(Error::lacking(Lack::Other, complaint)),
            _ => Err(Error::new(complaint)),
        }
    }

    /// Whether an earlier state of this dry run would have emptied the chain.
    pub(super) fn would_be_flushed(&self, host: &ReadHandle, chain: &str) -> bool {
        host.earlier_changes_pending() && host.shared::<Flushed>().0.lock().contains(&self.describe(chain))
    }
}

/// The chains that a dry run would have emptied so far.
#[derive(Default)]
struct Flushed(Mutex<HashSet<String>>);

/// Empties chains, and lets the later states of a dry run know.
pub(super) struct Flush {
    pub command: Command,
    /// As [`Table::describe`] words them.
    pub chains: Vec<String>,
}

impl Change for Flush {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        host.writer().run(&self.command).map(drop)
    }

    fn describe(&self) -> String {
        HostChange::describe(&self.command)
    }

    fn predict(&self, host: &WriteHandle) -> Option<Outcome> {
        host.shared::<Flushed>().0.lock().extend(self.chains.iter().cloned());
        None
    }
}
