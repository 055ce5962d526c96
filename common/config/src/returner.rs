use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

/// An entry of `returners`: somewhere that gets each finished return.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct Returner {
    pub sink: Sink,
    pub headers: BTreeMap<String, String>,
    /// The key under which the store keeps this returner's cursor. The default is its kind and address.
    pub name: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Sink {
    File(PathBuf),
    Webhook(String),
    Otlp(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    file: Option<PathBuf>,
    webhook: Option<String>,
    otlp: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    name: Option<String>,
}

impl TryFrom<Written> for Returner {
    type Error = &'static str;

    fn try_from(Written { file, webhook, otlp, headers, name }: Written) -> Result<Self, Self::Error> {
        let sink = match (file, webhook, otlp) {
            (Some(path), None, None) => Sink::File(path),
            (None, Some(url), None) => Sink::Webhook(url),
            (None, None, Some(url)) => Sink::Otlp(url),
            _ => return Err("a returner has exactly one of `file`, `webhook` and `otlp`"),
        };
        Ok(Self { sink, headers, name })
    }
}
