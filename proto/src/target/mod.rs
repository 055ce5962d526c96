//! Target expressions: one implementation for the command line, top files and `match.*`.

mod compound;
mod data;
mod shown;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use fancy_regex::{Regex, RegexBuilder};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use self::data::DataPattern;
pub use self::shown::shown;
use crate::{Value, glob};

/// The longest expression, in bytes. A list of 10,000 long ids fits.
pub const MAX_TARGET_BYTES: usize = 1 << 20;

/// Only a pattern with back-references or look-around backtracks at all.
const BACKTRACK_LIMIT: usize = 50_000;

/// Named expressions. Each is a compound expression, or a list of its words or of ids.
pub type Nodegroups = BTreeMap<String, Value>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TargetKind {
    #[default]
    Glob,
    Pcre,
    List,
    Grain,
    GrainPcre,
    Pillar,
    PillarPcre,
    PillarExact,
    Ipcidr,
    Nodegroup,
    Compound,
}

const KIND_NAMES: [(TargetKind, &str); 11] = [
    (TargetKind::Glob, "glob"),
    (TargetKind::Pcre, "pcre"),
    (TargetKind::List, "list"),
    (TargetKind::Grain, "grain"),
    (TargetKind::GrainPcre, "grain_pcre"),
    (TargetKind::Pillar, "pillar"),
    (TargetKind::PillarPcre, "pillar_pcre"),
    (TargetKind::PillarExact, "pillar_exact"),
    (TargetKind::Ipcidr, "ipcidr"),
    (TargetKind::Nodegroup, "nodegroup"),
    (TargetKind::Compound, "compound"),
];

/// Reads the name in a top file's `match:` line.
impl FromStr for TargetKind {
    type Err = TargetError;

    fn from_str(name: &str) -> Result<Self, TargetError> {
        KIND_NAMES.iter().find(|(_, known)| *known == name).map(|(kind, _)| *kind).ok_or_else(|| {
            let known = KIND_NAMES.map(|(_, known)| known).join(", ");
            TargetError(format!("`{name}` is not a kind of target; the kinds are {known}"))
        })
    }
}

impl fmt::Display for TargetKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        KIND_NAMES.iter().filter(|(kind, _)| kind == self).try_for_each(|(_, name)| f.write_str(name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TargetError(String);

/// What a target is tested against.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub id: &'a str,
    pub grains: &'a Value,
    pub pillar: &'a Value,
}

/// A parsed expression, with its nodegroups expanded.
#[derive(Debug)]
pub struct Target(Node);

#[derive(Debug)]
enum Node {
    Glob(String),
    Regex(Regex),
    List(std::collections::BTreeSet<String>),
    Grain(DataPattern),
    Pillar(DataPattern),
    Subnet(IpNet),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
}

impl Target {
    pub fn parse(kind: TargetKind, expression: &str, nodegroups: &Nodegroups) -> Result<Self, TargetError> {
        if expression.len() > MAX_TARGET_BYTES {
            return Err(TargetError(format!("the target is longer than {MAX_TARGET_BYTES} bytes")));
        }
        compound::Parser::new(nodegroups).single(kind, expression, ":").map(Self)
    }

    /// Fails if a regular expression reached its limit, since neither answer is safe under `not`.
    pub fn decide(&self, candidate: Candidate<'_>) -> Result<bool, TargetError> {
        let gave_up = Cell::new(false);
        let matched = self.0.matches(candidate, &gave_up);
        if gave_up.get() {
            return Err(TargetError(format!("a regular expression backtracks too much on {}", candidate.id)));
        }
        Ok(matched)
    }

    pub fn matches(&self, candidate: Candidate<'_>) -> bool {
        self.decide(candidate) == Ok(true)
    }

    /// Whether the answer can depend on grains, which a minion controls.
    pub fn reads_grains(&self) -> bool {
        self.0.contains(&|node| matches!(node, Node::Grain(_) | Node::Subnet(_)))
    }

    pub fn reads_pillar(&self) -> bool {
        self.0.contains(&|node| matches!(node, Node::Pillar(_)))
    }

    /// The ids that the expression names literally, in order to match them.
    pub fn named_ids(&self) -> Vec<&str> {
        self.0.named_ids()
    }

    /// The ids of a plain list target.
    pub fn listed_ids(&self) -> impl Iterator<Item = &str> {
        let ids = if let Node::List(ids) = &self.0 { Some(ids) } else { None };
        ids.into_iter().flatten().map(String::as_str)
    }
}

impl Node {
    fn matches(&self, candidate: Candidate<'_>, gave_up: &Cell<bool>) -> bool {
        match self {
            Self::Glob(pattern) => glob::matches(pattern, candidate.id),
            Self::Regex(regex) => is_match(regex, candidate.id, gave_up),
            Self::List(ids) => ids.contains(candidate.id),
            Self::Grain(pattern) => pattern.matches(candidate.grains, gave_up),
            Self::Pillar(pattern) => pattern.matches(candidate.pillar, gave_up),
            Self::Subnet(subnet) => ["ipv4", "ipv6"]
                .iter()
                .filter_map(|grain| candidate.grains.get(grain))
                .flat_map(Value::one_or_many)
                .filter_map(|address| address.as_str()?.parse::<IpAddr>().ok())
                .any(|address| subnet.contains(&address)),
            Self::Not(node) => !node.matches(candidate, gave_up),
            Self::All(nodes) => nodes.iter().all(|node| node.matches(candidate, gave_up)),
            Self::Any(nodes) => nodes.iter().any(|node| node.matches(candidate, gave_up)),
        }
    }

    fn named_ids(&self) -> Vec<&str> {
        match self {
            Self::Glob(id) if !glob::is_pattern(id) => vec![id],
            Self::List(ids) => ids.iter().map(String::as_str).collect(),
            Self::All(nodes) | Self::Any(nodes) => nodes.iter().flat_map(Self::named_ids).collect(),
            _ => Vec::new(),
        }
    }

    fn contains(&self, wanted: &dyn Fn(&Node) -> bool) -> bool {
        match self {
            Self::Not(node) => node.contains(wanted),
            Self::All(nodes) | Self::Any(nodes) => nodes.iter().any(|node| node.contains(wanted)),
            leaf => wanted(leaf),
        }
    }
}

/// Anchored at the start only, like Python's `re.match`.
fn prefix_regex(pattern: &str, ignore_case: bool) -> Result<Regex, TargetError> {
    let invalid = |error| TargetError(format!("`{pattern}` is not a valid regular expression: {error}"));
    // Parsed alone first, so that a stray `)` cannot pair with the group added here.
    fancy_regex::Expr::parse_tree(pattern).map_err(invalid)?;
    RegexBuilder::new(&format!("^(?:{pattern})"))
        .case_insensitive(ignore_case)
        .backtrack_limit(BACKTRACK_LIMIT)
        .build()
        .map_err(invalid)
}

fn is_match(regex: &Regex, text: &str, gave_up: &Cell<bool>) -> bool {
    !gave_up.get() && regex.is_match(text).inspect_err(|_| gave_up.set(true)).unwrap_or(false)
}

fn subnet(text: &str) -> Result<IpNet, TargetError> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| TargetError(format!("`{text}` is not an IP address or a subnet such as 10.0.0.0/24")))
}

/// Reads Salt's `tgt` and `tgt_type`. A list is one of ids, or the words of a compound expression.
pub fn from_arguments(target: &Value, kind: Option<&Value>) -> Result<(TargetKind, String), String> {
    let kind = kind.filter(|kind| !kind.is_null()).map(|kind| kind.to_string().parse::<TargetKind>()).transpose();
    let joined = |separator| target.one_or_many().iter().map(Value::to_string).collect::<Vec<_>>().join(separator);
    Ok(match (kind.map_err(|error| error.to_string())?.unwrap_or_default(), target) {
        (_, Value::Map(_)) => return Err("a target is text or a list, not a mapping".to_owned()),
        (TargetKind::Compound, _) => (TargetKind::Compound, joined(" ")),
        (_, Value::List(_)) => (TargetKind::List, joined(",")),
        (kind, _) => (kind, joined(",")),
    })
}
