use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The status of one job on one minion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Not connected when the job was submitted.
    Offline,
    /// Held back by its rollout, and not sent yet.
    Waiting,
    /// Sent, or waiting behind another state run.
    #[default]
    Queued,
    Running,
    Succeeded,
    Failed,
    TimedOut,
    Killed,
    /// The job's process ended without finishing it.
    Interrupted,
    /// Its rollout stopped before its turn.
    Skipped,
    /// Went away mid-job. Its result still counts if it comes.
    Lost,
    /// The job did not reach the minion in time, and never will.
    Expired,
}

impl Status {
    pub const ALL: [Self; 12] = [
        Self::Succeeded,
        Self::Failed,
        Self::TimedOut,
        Self::Killed,
        Self::Interrupted,
        Self::Running,
        Self::Queued,
        Self::Waiting,
        Self::Offline,
        Self::Lost,
        Self::Expired,
        Self::Skipped,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Offline => "offline",
            Self::Waiting => "waiting",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Killed => "killed",
            Self::Interrupted => "interrupted",
            Self::Skipped => "skipped",
            Self::Lost => "lost",
            Self::Expired => "expired",
        }
    }

    /// How many there are of each status that occurs.
    pub fn tally(statuses: impl IntoIterator<Item = Self>) -> Vec<(Self, usize)> {
        let mut counts = std::collections::BTreeMap::new();
        for status in statuses {
            *counts.entry(status).or_default() += 1;
        }
        counts.into_iter().collect()
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::Killed | Self::Interrupted)
    }

    /// Whether the minion itself has ended the job.
    pub fn has_returned(self) -> bool {
        self == Self::Succeeded || self.is_failure()
    }

    /// Whether the minion is at work on the job, or is yet to get its turn.
    pub fn is_active(self) -> bool {
        self == Self::Waiting || self.is_at_work()
    }

    /// Whether the minion is expected to be working on the job.
    pub fn is_at_work(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Status {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown = || format!("`{name}` is not a status; they are {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|status| status.name() == name).ok_or_else(unknown)
    }
}

/// The exit codes of both programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    Incomplete = 3,
    Unreachable = 4,
}

impl Exit {
    /// The exit code of a job whose minions have these statuses.
    pub fn of(statuses: impl IntoIterator<Item = Status>) -> Self {
        statuses.into_iter().fold(Self::Success, |exit, status| match status {
            Status::Succeeded => exit,
            _ if status.is_failure() || exit == Self::Failure => Self::Failure,
            _ => Self::Incomplete,
        })
    }

    /// The word for a job that ends with this exit code.
    pub fn outcome(self) -> &'static str {
        match self {
            Self::Success => "succeeded",
            Self::Failure => "failed",
            Self::Usage | Self::Incomplete | Self::Unreachable => "incomplete",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Status::*;
    use super::*;

    #[test]
    fn a_failure_outranks_an_absence() {
        assert_eq!(Exit::of([Succeeded, Succeeded]), Exit::Success);
        assert_eq!(Exit::of([Offline, Succeeded]), Exit::Incomplete);
        assert_eq!(Exit::of([Killed, Lost, Succeeded]), Exit::Failure);
        assert_eq!(Exit::of([Running, TimedOut]), Exit::Failure);
    }
}
