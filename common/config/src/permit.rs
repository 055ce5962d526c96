//! An entry of one of Salt's access lists, in its two forms.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::OneOrMany;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Permit {
    /// A compound expression.
    pub target: String,
    pub functions: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a function, or `TARGET: [FUNCTION, ...]`")]
enum Written {
    Everywhere(String),
    On(BTreeMap<String, OneOrMany<String>>),
}

impl TryFrom<Written> for Permit {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Everywhere(function) => Ok(Self { target: "*".to_owned(), functions: vec![function] }),
            Written::On(mut targets) => match targets.pop_first() {
                Some((target, OneOrMany(functions))) if targets.is_empty() => Ok(Self { target, functions }),
                _ => Err("each entry names one target; begin the next with `- `"),
            },
        }
    }
}

/// An entry of `publisher_acl` or of `external_auth`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub enum Allowance {
    /// Its functions are globs.
    Jobs(Permit),
    /// Globs on `runner.NAME` and `wheel.NAME`.
    Runners(Vec<String>),
}

/// Salt's lists hold regular expressions. The common ones mean a glob, and the others are refused.
fn as_glob(written: &str) -> Result<String, String> {
    let plain = written.replace("\\.", ".");
    let glob = match plain.split_once('.') {
        Some(("", "*")) => "*".to_owned(),
        Some((module, function)) => format!("{module}.{}", function.replace(".*", "*")),
        None => plain,
    };
    if glob.contains(['.', '*']) && glob.chars().all(|c| c.is_alphanumeric() || "._-*?".contains(c)) {
        Ok(glob)
    } else {
        Err(format!("`{written}` names no function; write it like `test.*` or `state.apply`"))
    }
}

impl TryFrom<Written> for Allowance {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let is_bare = matches!(written, Written::Everywhere(_));
        let Permit { target, functions } = written.try_into()?;
        let (group, functions) = match (target.strip_prefix('@'), functions.as_slice()) {
            (Some(group), _) => (group, functions.as_slice()),
            (None, [only]) if is_bare && only.starts_with('@') => (&only[1..], &[".*".to_owned()][..]),
            _ => {
                let functions = functions.iter().map(|function| as_glob(function)).collect::<Result<_, _>>()?;
                return Ok(Self::Jobs(Permit { target, functions }));
            }
        };
        let mut globs = Vec::new();
        for function in functions {
            globs.push(match group.trim_end_matches('s') {
                kind @ ("runner" | "wheel") => format!("{kind}.{}", as_glob(function)?),
                "key" | "config" | "minion" => format!("wheel.{}", as_glob(&format!("{group}.{function}"))?),
                _ => format!("runner.{}", as_glob(&format!("{group}.{function}"))?),
            });
        }
        Ok(Self::Runners(globs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn salts_entries_become_globs_or_are_refused() {
        let read = |text: &str| match serde_yaml::from_str(text) {
            Ok(Allowance::Jobs(permit)) => format!("{} on {}", permit.functions.join(" "), permit.target),
            Ok(Allowance::Runners(globs)) => globs.join(" "),
            Err(_) => "refused".to_owned(),
        };
        let cases = [
            (".*", "* on *"),
            (r"web*: [test.*, 'pkg\.list_.*', 'cmd\..*']", "test.* pkg.list_* cmd.* on web*"),
            ("'@runner'", "runner.*"),
            ("'@jobs'", "runner.jobs.*"),
            ("'@wheel': [key.list_all]", "wheel.key.list_all"),
            ("'@manage': [up]", "runner.manage.up"),
            ("state.(apply|sls)", "refused"),
            ("web*: [{cmd.run: {args: [uptime]}}]", "refused"),
        ];
        cases.into_iter().for_each(|(text, meant)| assert_eq!(read(text), meant, "{text}"));
    }
}
