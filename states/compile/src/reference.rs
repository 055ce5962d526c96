//! Requisites as they are written.

use std::fmt;

use brine_proto::{Diagnostic, Value};

use crate::RequisiteKind;
use crate::declaration::Argument;

/// In the order in which Salt adds a state's requisites to its graph, which can decide the order of a run.
pub(crate) const FORWARD: [(&str, RequisiteKind); 11] = [
    ("require", RequisiteKind::Require),
    ("require_any", RequisiteKind::RequireAny),
    ("watch", RequisiteKind::Watch),
    ("watch_any", RequisiteKind::WatchAny),
    ("prereq", RequisiteKind::Prereq),
    ("onfail", RequisiteKind::OnFail),
    ("onfail_any", RequisiteKind::OnFailAny),
    ("onfail_all", RequisiteKind::OnFailAll),
    ("onchanges", RequisiteKind::OnChanges),
    ("onchanges_any", RequisiteKind::OnChangesAny),
    ("listen", RequisiteKind::Listen),
];

impl RequisiteKind {
    /// As an SLS file has it. `None` is the other end of a `prereq`.
    pub fn name(self) -> Option<&'static str> {
        FORWARD.iter().find(|(_, kind)| *kind == self).map(|(name, _)| *name)
    }

    pub fn is_name(name: &str) -> bool {
        forward_kind(name).is_some()
    }
}

pub(crate) fn forward_kind(name: &str) -> Option<RequisiteKind> {
    FORWARD.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind)
}

/// What `require_in` and the like become once turned round.
pub(crate) fn reverse_kind(name: &str) -> Option<RequisiteKind> {
    name.strip_suffix("_in").and_then(forward_kind)
}

pub(crate) fn is_requisite(name: &str) -> bool {
    matches!(name, "use" | "use_in") || forward_kind(name).or_else(|| reverse_kind(name)).is_some()
}

/// One item of a requisite: `file: /etc/motd`, `sls: web` or a bare ID.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reference {
    /// A state module, `id` or `sls`.
    pub(crate) scope: String,
    pub(crate) name: String,
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.scope, self.name)
    }
}

/// An empty requisite, which templates often leave behind, has no items.
pub(crate) fn references(requisite: &Argument) -> Result<Vec<Reference>, Diagnostic> {
    let refuse = |problem: String, hint: String| {
        Diagnostic::error(format!("`{}` {problem}", requisite.name)).at(requisite.location.clone()).with_hint(hint)
    };
    let mut references = Vec::new();
    for item in requisite.value.one_or_many().iter().filter(|item| item.is_truthy()) {
        let pairs: Vec<(String, &Value)> = match item {
            Value::Map(map) => map.iter().map(|(scope, name)| (scope.to_string(), name)).collect(),
            bare => vec![("id".to_owned(), bare)],
        };
        for (scope, name) in pairs.into_iter().filter(|(_, name)| !name.is_null()) {
            if let Some((module, _)) = scope.split_once('.') {
                return Err(refuse(
                    format!("names the function `{scope}`, not a module"),
                    format!("write `{module}: {name}`"),
                ));
            }
            if matches!(name, Value::List(_) | Value::Map(_)) {
                let hint = "write one `- module: ID` for each state".to_owned();
                return Err(refuse(format!("has {} where an ID is expected", name.kind()), hint));
            }
            references.push(Reference { scope, name: name.to_string() });
        }
    }
    Ok(references)
}
