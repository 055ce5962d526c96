//! Names that cross trust boundaries. Each is checked when it is made or decoded, and is then safe in a file name,
//! a log line or a terminal.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a valid {what}: {rule}")]
pub struct InvalidId {
    text: String,
    what: &'static str,
    rule: &'static str,
}

macro_rules! checked_id {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:literal, $is_valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let is_valid: fn(&str) -> bool = $is_valid;
                if is_valid(text) {
                    Ok(Self(text.into()))
                } else {
                    Err(InvalidId { text: text.chars().take(80).collect(), what: $what, rule: $rule })
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                text.parse()
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_id!(
    MinionId,
    "minion id",
    "use 1 to 255 ASCII letters, digits and `._-:@+`, starting with a letter, a digit or `_`",
    |text| text.len() <= 255
        && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@+".contains(c))
);

checked_id!(
    /// The UTC time of submission, to the microsecond, so ids sort by age.
    JobId,
    "job id",
    "it has 20 digits",
    |text| text.len() == 20 && text.bytes().all(|byte| byte.is_ascii_digit())
);

impl MinionId {
    /// The master's own id in an orchestration. No minion is admitted under it.
    pub const MASTER: &str = "_master";

    pub fn master() -> Self {
        Self(Self::MASTER.into())
    }
}

impl JobId {
    const FORMAT: &str = "%Y%m%d%H%M%S%6f";

    /// The id for `now`, or just after `latest` if the clock has not passed that.
    pub fn after(latest: Option<&JobId>, now: Timestamp) -> Self {
        let earliest = latest.and_then(Self::time).map_or(0, |time| time.as_microsecond() + 1);
        let time = Timestamp::from_microsecond(now.as_microsecond().max(earliest)).unwrap_or(now);
        Self(time.strftime(Self::FORMAT).to_string().into())
    }

    fn time(&self) -> Option<Timestamp> {
        TimeZone::UTC.to_timestamp(DateTime::strptime(Self::FORMAT, self.as_str()).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_ids_rise_even_when_the_clock_does_not() {
        let first = JobId::after(None, "2026-01-31T23:59:59.999999Z".parse().unwrap());
        assert_eq!(first.as_str(), "20260131235959999999");
        let second = JobId::after(Some(&first), "2020-01-01T00:00:00Z".parse().unwrap());
        assert_eq!(second.as_str(), "20260201000000000000");
    }

    #[test]
    fn minion_ids_cannot_be_paths_options_or_patterns() {
        for id in ["", "..", "a/b", "-rf", "web*", "a b", "a,b", "\u{1b}[2J", &"x".repeat(256)] {
            assert!(id.parse::<MinionId>().is_err(), "{id:?} was accepted");
        }
        assert!("web-1.example.com".parse::<MinionId>().is_ok());
    }
}
