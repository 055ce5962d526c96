//! The master's record of each machine that it has asked a cloud for.

use std::time::Duration;

use brine_proto::{Arguments, Digest, JobId, Map, MinionId, Value, map};
use serde::{Deserialize, Serialize};

/// A join token's grains must fit into the answer to a greeting.
pub const MAX_FIXED_GRAINS_BYTES: usize = 2 << 10;

/// The store keeps this type, encrypted. It is written before the provider is asked, and stays after the machine has gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    pub name: MinionId,
    /// Counts the writes. A write succeeds only if it follows the stored one.
    pub serial: i64,
    pub stage: Stage,
    /// A random number. It is the provider's idempotency token, and part of the machine's tag.
    pub request: String,
    /// When the request was last sent.
    pub requested_us: i64,
    /// The job that sent the request.
    pub requester: Option<JobId>,
    /// The job that waits for the machine to join, and then starts its first job.
    pub waiter: Option<JobId>,
    pub origin: Origin,
    /// What was sent. It is kept until the provider has answered, so that a repeat is the same request.
    pub order: Option<Order>,
    /// The provider's id for the machine.
    pub id: Option<String>,
    /// The account in which it was last seen.
    pub account: Option<String>,
    /// `None` for a machine without a minion.
    pub join: Option<Join>,
    /// The earlier requests under this name. An instance that has the tag of one is not Brine's.
    pub retired: Vec<String>,
    /// The id of the machine that Brine last destroyed, which a provider may list for a while.
    pub destroyed: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The provider may or may not have made it.
    Requested,
    Created,
    /// Its minion has connected, and its first job has not succeeded.
    Joined,
    /// Nothing more is to be done for it.
    Done,
    Gone,
    /// It may exist, and an operator has said that it is no longer Brine's.
    Forgotten,
}

/// Where a machine is. The credentials are read anew from its provider and its profile each time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub provider: String,
    pub profile: Option<String>,
    pub driver: String,
    /// Its region, which a later edit of the provider must not change.
    pub region: Map,
    /// The settings for the connection that a state or a map gave.
    pub inline: Map,
    /// Those that its profile had, which count once that profile is gone.
    pub of_profile: Map,
    /// A keyed hash of all settings for the connection. It stands in for the account, if the driver names none.
    pub connection: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub settings: Map,
    #[serde(with = "serde_bytes")]
    pub user_data: Vec<u8>,
    /// The minion's id, masters, token and settings, for a driver whose machines have no cloud-init.
    pub join: Option<Map>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub minion: MinionId,
    /// The hash of the token's secret.
    pub token: Digest,
    pub lifetime: Duration,
    pub grains: Map,
    /// The function and the arguments of its first job.
    pub start_action: Option<(String, Arguments)>,
}

impl Stage {
    /// Whether the machine may exist, and be Brine's.
    pub fn is_live(self) -> bool {
        !matches!(self, Self::Gone | Self::Forgotten)
    }
}

/// What the master knows under one name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MachineStatus {
    pub record: Option<Machine>,
    /// When the machine first fetched the minion.
    pub booted_us: Option<i64>,
    /// Whether the accepted key of its minion came from its own token.
    pub has_joined: bool,
    pub is_connected: bool,
    /// Whether the job that sent the request is still running.
    pub is_requester_running: bool,
    pub now_us: i64,
}

impl MachineStatus {
    /// The record, if its machine may exist and be Brine's.
    pub fn live(&self) -> Option<&Machine> {
        self.record.as_ref().filter(|record| record.stage.is_live())
    }

    /// How long ago the machine's request was last sent, by the master's clock.
    pub fn age_of(&self, machine: &Machine) -> Duration {
        Duration::from_micros((self.now_us - machine.requested_us).max(0) as u64)
    }
}

/// What a job needs of the daemon in order to make machines.
#[derive(Clone, Serialize, Deserialize)]
pub struct CloudSetup {
    /// Tags and join tokens are derived from this.
    pub key: [u8; 32],
    pub fingerprint: String,
    /// The address that the master listens on, unless it listens on all.
    pub interface: Option<String>,
    pub port: u16,
    pub folder: std::path::PathBuf,
    pub minion_binaries: Vec<std::path::PathBuf>,
}

/// Turns the return of a job of `cloud.*` states into that of a runner, which has an entry for each machine. Any
/// other return stays as it is.
pub fn by_machine(returned: Value) -> Value {
    let is_state = |state: &Value| state.get("__run_num__").is_some();
    let Some(states) = returned.as_map().filter(|states| states.values().all(is_state)) else { return returned };
    let entry = |state: &Value| {
        let field = |key| state.get(key).cloned().unwrap_or_default();
        let (name, changes) = (field("name").to_string(), field("changes"));
        let mut entry = changes.get(&name).and_then(Value::as_map).cloned().unwrap_or_default();
        entry.extend(match field("result") {
            Value::Bool(false) => map! {"Error" => field("comment")},
            result => map! {"changed" => result.is_null() || changes.is_truthy(), "comment" => field("comment")},
        });
        (name, entry)
    };
    let mut entries: Vec<_> = states.values().map(entry).collect();
    entries.sort_by(|(one, _), (other, _)| one.cmp(other));
    Value::Map(entries.into_iter().collect())
}
