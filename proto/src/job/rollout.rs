//! How a job is spread over its minions in time.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::duration::describe_micros;

/// A number of minions, or a percentage of a job's minions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Share {
    Count(u32),
    Percent(u32),
}

impl Share {
    /// For a number of minions to run on, which must not become zero in a small fleet.
    pub fn rounded_up(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (total * percent as usize).div_ceil(100),
        }
    }

    /// For a number of failures to tolerate.
    pub fn rounded_down(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total * percent as usize / 100,
        }
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let share = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        };
        share.ok_or_else(|| format!("`{text}` is neither a number of minions such as 10 nor a share such as 25%"))
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// The default sends the job to all its minions at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rollout {
    /// How many may have the job at a time.
    pub batch: Option<Share>,
    /// How long a minion keeps its place in the batch after it has ended.
    pub batch_wait_us: u64,
    /// How many must succeed before any other starts.
    pub canary: Option<Share>,
    /// Once more minions than this have failed, no other starts. `None` tolerates any number.
    pub max_failures: Option<Share>,
}

impl Rollout {
    /// Whether minions wait for their turn.
    pub fn is_gradual(&self) -> bool {
        self.batch.is_some() || self.canary.is_some()
    }

    pub fn validate(&self) -> Result<(), &'static str> {
        if [self.batch, self.canary].into_iter().flatten().any(Share::is_zero) {
            Err("a batch or a canary needs at least one minion")
        } else if !self.is_gradual() && !is_default(self) {
            Err("without a batch or a canary every minion starts at once, so no wait or limit on failures can apply")
        } else {
            Ok(())
        }
    }

    /// What this one sets, and the rest from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            batch: self.batch.or(other.batch),
            batch_wait_us: if self.batch_wait_us == 0 { other.batch_wait_us } else { self.batch_wait_us },
            canary: self.canary.or(other.canary),
            max_failures: self.max_failures.or(other.max_failures),
        }
    }
}

impl fmt::Display for Rollout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.canary.map(|canary| format!("canary {canary}")),
            self.batch.map(|batch| format!("batch {batch}")),
            (self.batch_wait_us > 0).then(|| format!("batch wait {}", describe_micros(self.batch_wait_us))),
            self.max_failures.map(|failures| format!("max failures {failures}")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_rounds_to_the_safe_side() {
        let tenth: Share = "10%".parse().unwrap();
        assert_eq!([3, 10, 11].map(|total| tenth.rounded_up(total)), [1, 1, 2]);
        assert_eq!([3, 10, 19].map(|total| tenth.rounded_down(total)), [0, 1, 1]);
        for text in ["", "%", "-1", "101%", "1.5", "ten"] {
            assert!(text.parse::<Share>().is_err(), "{text:?} was accepted");
        }
    }
}
