//! The states that add and delete rules.

use brine_api::arguments::{Argument, Field, Fields, Others, Parameter, Reader, Word};
use brine_api::state::Documented;
use brine_api::{
    Change, Declared, Error, Plan, ReadHandle, Report, Resource, Result, State, WriteHandle, arguments, fail,
};
use brine_proto::{Map, Value, map};

use super::options;
use super::saving::{RulesFile, Save};
use super::table::{Presence, Table};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Append>::new(
        "iptables.append",
        "name: web, chain: INPUT, protocol: tcp, dports: [80, 443], comment: Web traffic, jump: ACCEPT, save: True",
    )
    .by_position("table family"),
    &Declared::<Insert>::new("iptables.insert", "name: loopback, chain: INPUT, position: 1, if: lo, jump: ACCEPT")
        .by_position("table family"),
    &Declared::<Delete>::new("iptables.delete", "name: telnet, chain: INPUT, protocol: tcp, dport: 23, jump: ACCEPT")
        .by_position("table family"),
];

arguments! {
    struct Written {
        /// Only a label. It is not part of the rule.
        name: Value,
        table: Table,
        /// The chain. Every rule needs one.
        chain: Option<Word>,
        /// The rule's number in the chain, from 1. A negative number counts back from the end.
        position: Value,
        /// Whether to save all rules for the next boot, or the file to save them in.
        save: Save,
        /// Several rules, each a mapping of these arguments. The state's `table`, `family`, `chain` and `save` are
        /// their defaults.
        rules: Vec<Map>,
        /// The [rule's options](../../guides/firewall.md#write-a-rule), such as `source`, `match`, `dport` and `jump`.
        options: Others,
    }
}

#[derive(Clone)]
pub(super) struct Rule {
    pub table: Table,
    pub chain: Word,
    pub position: Value,
    pub words: Vec<String>,
}

/// The one rule of a state, or its `rules`.
struct Rules(Vec<(Rule, Save)>);

impl Written {
    fn into_rule(self) -> Result<(Rule, Save)> {
        let Self { name: _label, table, chain, position, save, rules, options } = self;
        if !rules.is_empty() {
            fail!("a rule in `rules` cannot have `rules` of its own");
        }
        let chain = chain.ok_or_else(|| Error::new("a rule needs the argument `chain`"))?;
        Ok((Rule { table, chain, position, words: options::words(&options.0)? }, save))
    }
}

impl Field for Rules {
    fn take(reader: &mut Reader, name: &'static str, default: Option<Value>) -> Result<Self> {
        let is_shared = |key: &Value| matches!(key.as_str(), Some("table" | "family" | "chain" | "save"));
        let shared = reader.left_over().filter(|(key, _)| is_shared(key));
        let shared: Map = shared.map(|(key, value)| (key.clone(), value.clone())).collect();
        let is_listed = reader.left_over().any(|(key, _)| key.as_str() == Some("rules"));
        let written = Written::take(reader, name, default)?;
        if !is_listed {
            return Ok(Self(vec![written.into_rule()?]));
        }
        if !options::words(&written.options.0)?.is_empty() || !written.position.is_null() {
            fail!("with `rules`, give each rule its own options and `position`");
        }
        let parse = |rule: Map| Written::from_named("rules", &shared.clone().into_iter().chain(rule).collect());
        written.rules.into_iter().map(|rule| parse(rule)?.into_rule()).collect::<Result<_>>().map(Self)
    }

    fn describe(name: &'static str, doc: &'static str, default: Option<Value>, into: &mut Vec<Parameter>) {
        <Written as Field>::describe(name, doc, default, into);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    Append,
    Insert,
    Delete,
}

impl Rule {
    fn position(&self) -> Result<Option<i64>> {
        match Option::<i64>::parse(&self.position) {
            _ if self.position.is_null() => Ok(None),
            Ok(Some(0)) => fail!("`position` counts from 1"),
            position => position.map_err(|complaint| Error::new(format!("`position` {complaint}"))),
        }
    }

    /// The rule's number in a chain of `length` rules. One that is out of range is left for the caller to refuse.
    fn number(&self, length: usize) -> Result<i64> {
        Ok(self.position()?.map_or(1, |position| if position < 0 { length as i64 + position + 1 } else { position }))
    }

    /// One rule for each pair of a source and a destination. iptables holds them separately, so some may be missing.
    pub(super) fn expanded(&self) -> impl Iterator<Item = Self> {
        options::for_each_address(&self.words).into_iter().map(|words| Self { words, ..self.clone() })
    }

    pub(super) fn is_present(&self, host: &ReadHandle) -> Result<bool> {
        Ok(matches!(self.table.presence(host, &self.chain, &self.words)?, Presence::Present))
    }

    pub(super) fn validate(&self, verb: Verb) -> Result<()> {
        let has_position = verb != Verb::Append && self.position()?.is_some();
        if self.words.is_empty() && !(verb == Verb::Delete && has_position) {
            fail!("the rule has no options; give at least `jump`");
        }
        Ok(())
    }

    /// The rule as the changes show it, if `verb` has anything to do.
    pub(super) fn pending(&self, host: &ReadHandle, verb: Verb) -> Result<Option<String>> {
        let Self { table, chain, words, .. } = self;
        if words.is_empty() {
            let rules = table.chain(host, chain)?.map(|chain| chain.rules).unwrap_or_default();
            let index = usize::try_from(self.number(rules.len())? - 1).ok();
            return Ok(index.and_then(|index| rules.into_iter().nth(index)));
        }
        let is_pending = match (table.presence(host, chain, words)?, verb) {
            (Presence::Present, _) => (verb == Verb::Delete) != table.would_be_flushed(host, chain),
            (_, Verb::Delete) => false,
            (Presence::Dangling(error), _) => return Err(error),
            (Presence::Absent, _) => table.existing_chain(host, chain).map(|_| true)?,
        };
        Ok(is_pending.then(|| format!("-A {chain} {}", crate::words::join(words))))
    }
}

pub(super) struct Edit(pub Verb, pub Rule);

impl Change for Edit {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        let Self(verb, rule) = self;
        let Rule { table, chain, words, .. } = rule;
        let run = |command: &[&str]| host.writer().run(&table.command(host, command)?.args(words)).map(drop);
        // An earlier rule of the same state may have moved this one's place, or be this one in other words.
        let number =
            || Result::<_>::Ok(rule.number(table.existing_chain(host, chain)?.rules.len())?.max(1).to_string());
        match verb {
            Verb::Delete if words.is_empty() => run(&["-D", chain, &number()?]),
            Verb::Delete => {
                while rule.is_present(host)? {
                    run(&["-D", chain])?;
                }
                Ok(())
            }
            _ if rule.is_present(host)? => Ok(()),
            Verb::Append => run(&["-A", chain]),
            Verb::Insert => run(&["-I", chain, &number()?]),
        }
    }

    fn describe(&self) -> String {
        let Self(verb, Rule { table, chain, position, words }) = self;
        let command = match verb {
            Verb::Append => format!("-A {chain}"),
            Verb::Insert => format!("-I {chain} {}", if position.is_null() { &Value::Int(1) } else { position }),
            Verb::Delete if words.is_empty() => format!("-D {chain} {position}"),
            Verb::Delete => format!("-D {chain}"),
        };
        format!("{} -t {} {command} {}", table.family.program(), table.table, crate::words::join(words))
            .trim_end()
            .into()
    }
}

/// The rules that are still to be added or deleted, and the files that are to be saved.
struct Pending {
    rules: Vec<(Rule, String)>,
    files: Vec<RulesFile>,
}

impl Rules {
    fn check(&self, host: &ReadHandle, verb: Verb) -> Result<Pending> {
        let (mut rules, mut files) = (Vec::new(), Vec::new());
        for rule in self.0.iter().flat_map(|(rule, _)| rule.expanded()) {
            rules.extend(rule.pending(host, verb)?.map(|shown| (rule, shown)));
        }
        for (rule, save) in &self.0 {
            if let Some(file) = save.file(host, rule.table.family)?.filter(|file| !files.contains(file))
                && (!rules.is_empty() || file.is_stale(host, "", "")?)
            {
                files.push(file);
            }
        }
        Ok(Pending { rules, files })
    }

    fn plan(&self, Pending { rules, files }: Pending, verb: Verb) -> Plan {
        let done = if verb == Verb::Delete { "deleted" } else { "added" };
        let subject = if self.0.len() == 1 { "The rule" } else { "The list of rules" };
        let by_number = rules.iter().any(|(rule, _)| rule.words.is_empty());
        let mut plan = Plan::new(subject, if rules.is_empty() { "saved" } else { done }).acting_every_time(by_number);
        for (rule, shown) in rules {
            let shown = format!("{} -t {} {shown}", rule.table.family.program(), rule.table.table);
            plan.add(Edit(verb, rule), map! {done => vec![shown]});
        }
        files.into_iter().fold(plan, |plan, file| file.add_to(plan))
    }
}

macro_rules! rule_state {
    ($(#[doc = $doc:literal])* $name:ident) => {
        arguments! {
            $(#[doc = $doc])*
            struct $name {
                rules: Rules,
            }
        }

        impl State for $name {
            type Facts = Pending;
            /// It is an option of the `SET` target.
            const OWNS: &[&str] = &["timeout"];

            fn validate(&self, _: &[String]) -> Result<()> {
                self.rules.0.iter().try_for_each(|(rule, _)| rule.validate(Verb::$name))
            }

            fn resources(&self) -> Vec<Resource> {
                super::resources()
            }

            fn check(&self, host: &ReadHandle) -> Result<Pending> {
                self.rules.check(host, Verb::$name)
            }

            fn plan(&self, pending: Pending) -> Result<Plan> {
                Ok(self.rules.plan(pending, Verb::$name))
            }
        }
    };
}

rule_state! {
    /// Adds a rule at the end of a chain, unless the chain has it anywhere. `position` has no effect.
    Append
}

rule_state! {
    /// Adds a rule at `position`, which defaults to 1, unless the chain has it anywhere. A dry run does not notice a
    /// position beyond the end of the chain.
    Insert
}

rule_state! {
    /// Deletes every copy of a rule. Given a `position` and no options, it deletes whichever rule is there, in every run.
    Delete
}
