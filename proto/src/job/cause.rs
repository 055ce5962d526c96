//! Why a job was started, if no operator asked for it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::JobId;
use crate::text::{one_line, utc_time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A step of a reaction.
    Event {
        /// The event's position in the feed.
        id: u64,
        tag: String,
        step: String,
        /// The reaction files that led to the job, one after another. The last has the step.
        chain: Vec<String>,
    },
    Schedule {
        name: String,
        due_us: i64,
    },
    /// The minion's `startup_states`.
    Startup,
    /// States of this highstate no longer held.
    Drift {
        highstate: JobId,
    },
}

impl Cause {
    pub fn chain(&self) -> &[String] {
        if let Self::Event { chain, .. } = self { chain } else { &[] }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event { id, tag, step, chain } => {
                let (file, step) = (chain.last().map_or("", String::as_str), one_line(step, 80));
                write!(f, "event {id} ({}), through `{step}` in {file}", one_line(tag, 255))
            }
            Self::Schedule { name, due_us } => {
                write!(f, "the schedule `{}`, due at {}", one_line(name, 80), utc_time(*due_us))
            }
            Self::Startup => f.write_str("`startup_states`"),
            Self::Drift { highstate } => write!(f, "drift from the highstate {highstate}"),
        }
    }
}
