//! What a caller may do, whoever the caller is and however that was proved.

use std::fmt;
use std::str::FromStr;

use brine_proto::glob;
use brine_proto::job::functions;
use brine_proto::target::{TargetKind, shown};
use serde::{Deserialize, Serialize};

/// The store keeps this type with each token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// The caller may start, end and change nothing.
    pub read_only: bool,
    /// `None` covers every function and minion, and the master itself.
    pub grants: Option<Vec<Grant>>,
    /// Globs on `runner.NAME` and `wheel.NAME`. The caller may call those runners as one without limits would.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runners: Vec<String>,
}

/// Some functions on some minions, written `test.*,state.apply on web* and not web1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// Globs on function names.
    pub functions: Vec<String>,
    /// A compound expression.
    pub target: String,
}

impl Scope {
    pub const EVERYTHING: Self = Self { read_only: false, grants: None, runners: Vec::new() };

    /// Whether its lists leave out no function, minion or runner.
    pub fn lists_everything(&self) -> bool {
        let is_whole = |grant: &Grant| grant.target == "*" && grant.functions.iter().any(|glob| glob == "*");
        self.grants.iter().flatten().any(is_whole)
            && ["runner.*", "wheel.*"].iter().all(|all| self.runners.iter().any(|glob| glob == all))
    }

    pub fn of_grants(grants: Vec<Grant>) -> Self {
        Self { grants: Some(grants), ..Self::EVERYTHING }
    }
}

impl Grant {
    /// Whether it allows each function of a job.
    pub fn allows(&self, function: &str) -> bool {
        functions(function).all(|function| self.functions.iter().any(|pattern| glob::matches(pattern, function)))
    }
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (functions, target) = text.split_once(" on ").unwrap_or((text, "*"));
        let functions: Vec<String> = functions.split(',').map(|function| function.trim().to_owned()).collect();
        let is_glob = |function: &str| {
            function.contains(['.', '*']) && function.chars().all(|c| c.is_alphanumeric() || "._-*?".contains(c))
        };
        match functions.iter().find(|function| !is_glob(function)) {
            Some(wrong) => Err(format!("`{wrong}` names no function; write it like 'test.*,state.apply on web*'")),
            None if target.trim().is_empty() => Err("a target must follow `on`".to_owned()),
            None => Ok(Self { functions, target: target.trim().to_owned() }),
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.functions.join(","), shown(TargetKind::Compound, &self.target))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(grants) = &self.grants else {
            return f.write_str(if self.read_only { "read-only" } else { "everything" });
        };
        let grants: Vec<String> = grants.iter().map(Grant::to_string).chain(self.runners.clone()).collect();
        write!(f, "{}{}", if self.read_only { "read-only: " } else { "" }, grants.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_is_read_as_it_is_written() {
        let grant: Grant = "test.*, state.apply on web* and not web1".parse().unwrap();
        assert_eq!(grant.to_string(), "test.*,state.apply on web* and not web1");
        assert!(grant.allows("test.ping") && !grant.allows("state.apply_more"));
        assert_eq!("cmd.run".parse::<Grant>().unwrap().target, "*");
    }

    #[test]
    fn a_slip_never_widens_a_grant_to_every_minion() {
        for text in ["", "cmd", "cmd.run web*", "cmd.run on", "cmd.run on  ", "cmd.run,", "on web*"] {
            assert!(text.parse::<Grant>().is_err(), "{text:?} was accepted");
        }
    }
}
