//! The file from which the rules are restored at boot.

use std::collections::BTreeMap;
use std::path::PathBuf;

use brine_api::arguments::{AbsolutePath, Argument};
use brine_api::text::regex_error;
use brine_api::{Change, Error, Plan, ReadHandle, Report, Result, WriteHandle, fail};
use brine_host::Effect;
use brine_host::files::{Attributes, Mode};
use brine_proto::{Map, Value, map};
use brine_render::python_regex::Regex;

use super::table::{Family, Table};
use crate::data::setting;

/// The argument `save`.
#[derive(Clone)]
pub(super) enum Save {
    No,
    ToUsualFile,
    To(AbsolutePath),
}

impl Argument for Save {
    fn kind() -> String {
        "boolean or absolute path".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        match bool::parse(value) {
            Ok(saves) => Ok(if saves { Self::ToUsualFile } else { Self::No }),
            Err(_) => AbsolutePath::parse(value).map(Self::To),
        }
    }

    fn nothing() -> Option<Self> {
        Some(Self::No)
    }
}

impl Save {
    pub(super) fn file(&self, host: &ReadHandle, family: Family) -> Result<Option<RulesFile>> {
        let path = match self {
            Self::No => return Ok(None),
            Self::To(path) => path.to_path_buf(),
            Self::ToUsualFile => usual_file(host, family)?.into(),
        };
        Ok(Some(RulesFile { path, family }))
    }

    /// Adds saving to a plan, if that changes the table or the file is already out of date.
    pub(super) fn after(&self, host: &ReadHandle, table: &Table, chain: &str, plan: Plan) -> Result<Plan> {
        match self.file(host, table.family)? {
            Some(file) if !plan.is_empty() || file.is_stale(host, &table.table, chain)? => Ok(file.add_to(plan)),
            _ => Ok(plan),
        }
    }
}

fn usual_file(host: &ReadHandle, family: Family) -> Result<String> {
    let (program, grains) = (family.program(), host.context.grains());
    Ok(match grains.get("os_family").and_then(Value::as_str).unwrap_or_default() {
        "Debian" => format!("/etc/iptables/rules.v{}", if family == Family::Ipv4 { 4 } else { 6 }),
        "RedHat" => format!("/etc/sysconfig/{program}"),
        "Arch" | "Void" => format!("/etc/iptables/{program}.rules"),
        "Gentoo" => format!("/var/lib/{program}/rules-save"),
        "Alpine" => format!("/etc/iptables/rules{}-save", if family == Family::Ipv4 { "" } else { "6" }),
        other => fail!("Brine does not know where the OS family {other:?} keeps its rules, so give the file's path"),
    })
}

/// The output of `iptables-save`, by table and chain, without its comments and counters.
#[derive(Default)]
pub(super) struct Dump<'a> {
    /// The policy of a user's chain is `-`.
    pub policies: BTreeMap<(&'a str, &'a str), &'a str>,
    rules: BTreeMap<(&'a str, &'a str), Vec<&'a str>>,
}

impl<'a> Dump<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let (mut dump, mut table) = (Self::default(), "");
        for line in text.lines().map(str::trim) {
            let line = line.strip_prefix('[').and_then(|rest| rest.split_once("] ")).map_or(line, |(_, rule)| rule);
            let mut words = line.split(' ');
            let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
            if let Some(name) = first.strip_prefix('*') {
                table = name;
            } else if let Some(chain) = first.strip_prefix(':') {
                dump.policies.insert((table, chain), second);
            } else if first == "-A" {
                dump.rules.entry((table, second)).or_default().push(line);
            }
        }
        dump
    }
}

#[derive(PartialEq)]
pub(super) struct RulesFile {
    pub path: PathBuf,
    family: Family,
}

impl RulesFile {
    /// What the file would hold if it were saved now.
    fn live_text(&self, host: &ReadHandle) -> Result<String> {
        let filters = Vec::<Regex>::parse(&setting(host.context, "iptables.save_filters")?)
            .map_err(|complaint| Error::new(format!("the setting `iptables.save_filters` {complaint}")))?;
        let dump = host.query(host.tool(&format!("{}-save", self.family.program()))?.with::<&str>([]))?;
        let mut text = String::new();
        'lines: for line in dump.split_inclusive('\n') {
            for filter in &filters {
                if filter.is_match(line).map_err(regex_error)? {
                    continue 'lines;
                }
            }
            text += line;
        }
        Ok(text)
    }

    /// Whether any rule differs, or the policy or the existence of `chain`.
    pub(super) fn is_stale(&self, host: &ReadHandle, table: &str, chain: &str) -> Result<bool> {
        let (live, saved) = (self.live_text(host)?, host.text_file(&self.path)?.text);
        let (live, saved) = (Dump::parse(&live), Dump::parse(&saved));
        // A table that nothing has used yet is not listed, and accepts everything.
        let policy = |dump: &Dump| dump.policies.get(&(table, chain)).map_or("ACCEPT", |policy| policy).to_owned();
        Ok(live.rules != saved.rules || policy(&live) != policy(&saved))
    }

    pub(super) fn add_to(self, plan: Plan) -> Plan {
        let changes = map! {"saved" => vec![self.path.display().to_string()]};
        plan.with(self, changes)
    }
}

impl Change for RulesFile {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        let fresh = Attributes::default().with_mode(Some(Mode(0o640)));
        host.text_file(&self.path)?.plan_write(&self.live_text(host)?, fresh, Map::new())?.carry_out(host).map(drop)
    }

    fn describe(&self) -> String {
        format!("save the {} rules to {}", self.family.program(), self.path.display())
    }

    fn effect(&self) -> Effect<'_> {
        Effect::Path(&self.path)
    }
}
