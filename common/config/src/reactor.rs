//! An entry of `reactor`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::OneOrMany;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "BTreeMap<String, OneOrMany<String>>")]
pub struct ReactorRule {
    /// A glob on an event's tag.
    pub tag: String,
    /// Each is a `salt://` address, or a path on the master whose last part may be a glob.
    pub files: Vec<String>,
}

impl TryFrom<BTreeMap<String, OneOrMany<String>>> for ReactorRule {
    type Error = String;

    fn try_from(mut written: BTreeMap<String, OneOrMany<String>>) -> Result<Self, String> {
        let Some((tag, OneOrMany(files))) = written.pop_first().filter(|_| written.is_empty()) else {
            return Err("each rule names one tag; begin the next with `- `".to_owned());
        };
        let fixed_part = |file: &str| match file.strip_prefix("salt://") {
            Some(address) => address.split('?').next().unwrap_or_default().to_owned(),
            None => file.rsplit_once('/').unwrap_or_default().0.to_owned(),
        };
        match files.iter().find(|file| brine_proto::glob::is_pattern(&fixed_part(file))) {
            Some(file) => Err(format!("`{file}`: only the file's name in a path on the master can be a glob")),
            None => Ok(Self { tag, files }),
        }
    }
}
