use serde::{Deserialize, Serialize};

/// What a job is doing now. It is shown, but neither journalled nor stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    pub phase: String,
    /// The SLS being rendered, or what the phase is waiting for.
    pub detail: Option<String>,
    pub phase_ms: u64,
    /// The time since the minion received the job.
    pub elapsed_ms: u64,
    /// Longest-running first.
    pub running: Vec<Running>,
    pub states_done: u32,
    pub states_total: u32,
    /// The minion is about to disconnect for a reboot, and is not to count as lost for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub absence_ms: Option<u64>,
}

/// A state in progress, or a command that belongs to no state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Running {
    pub id: String,
    pub function: String,
    pub elapsed_ms: u64,
    /// The time since it last wrote output or started another command.
    pub quiet_ms: u64,
    pub command: Option<String>,
    pub pid: Option<u32>,
    pub waiting_for: Option<String>,
    /// The end of the command's output.
    pub output: String,
    /// `None` for a command that belongs to no state.
    pub state: Option<StateLocation>,
}

/// Where a running state stands in its graph and its tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateLocation {
    pub index: u32,
    pub sls: String,
    pub file: String,
    pub line: u32,
}

impl Activity {
    /// The same activity, `ms` later.
    pub fn aged(mut self, ms: u64) -> Self {
        let clocks = self.running.iter_mut().flat_map(|running| [&mut running.elapsed_ms, &mut running.quiet_ms]);
        for clock in clocks.chain([&mut self.phase_ms, &mut self.elapsed_ms]) {
            *clock = clock.saturating_add(ms);
        }
        self
    }
}
