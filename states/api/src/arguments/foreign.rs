//! How an argument is parsed into a type of another crate.

use super::fields::Argument;
use brine_host::files::Mode;
use brine_host::labels;
use brine_proto::Value;
use brine_proto::job::Share;
use brine_proto::target::TargetKind;
use brine_render::python_regex::{Flags, Regex};
use std::net::IpAddr;

impl Argument for Regex {
    fn kind() -> String {
        "regular expression".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        Self::new(&String::parse(value)?, Flags::default()).map_err(|cause| format!("is wrong: {cause}"))
    }
}

impl Argument for Flags {
    fn kind() -> String {
        "names or number".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        Self::from_value(value).map_err(|cause| format!("is wrong: {cause}"))
    }
}

impl Argument for Share {
    fn kind() -> String {
        "number or percentage".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        value
            .to_string()
            .parse()
            .map_err(|_| format!("must be a number such as 10 or a share such as 25%, not `{value}`"))
    }
}

impl Argument for TargetKind {
    fn kind() -> String {
        "text".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        value.to_string().parse().map_err(|error| format!("is wrong: {error}"))
    }
}

impl Argument for IpAddr {
    fn kind() -> String {
        "IP address".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        value.to_string().parse().map_err(|_| format!("must be an IP address, not `{value}`"))
    }
}

/// The digits are octal whether YAML made text or a number of them.
impl Argument for Mode {
    fn kind() -> String {
        "octal mode".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let text = value.to_string();
        let bits = u32::from_str_radix(text.trim_matches(['"', '\'']).trim_start_matches("0o"), 8).ok();
        bits.filter(|bits| *bits <= 0o7777)
            .map(Self)
            .ok_or_else(|| format!("must be an octal mode such as 0644, not `{text}`"))
    }
}

impl Argument for labels::Flags {
    const MAY_BE_EMPTY: bool = true;

    fn kind() -> String {
        "letters".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        Self::from_letters(&String::parse(value)?)
    }
}
