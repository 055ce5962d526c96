//! Which jobs are pinned to a snapshot. The others start whatever state the trees are in.

use brine_extensions::has_extensions;
use brine_proto::{Arguments, Value};

use super::{Master, blocking};

/// The modules whose functions read the state tree or the pillar.
const READERS: [&str; 8] = ["state", "pillar", "config", "cp", "defaults", "match", "mine", "slsutil"];

pub(super) async fn needs_snapshot(master: &Master, function: &str, arguments: &Arguments) -> bool {
    // A ping must say whether a minion is there.
    if function == "test.ping" {
        return false;
    }
    let names_tree =
        |value: &Value| value.one_or_many().iter().filter_map(Value::as_str).any(|text| text.contains("salt://"));
    if function.split('.').next().is_some_and(|module| READERS.contains(&module))
        || arguments.named.get("template").is_some_and(Value::is_truthy)
        || arguments.positional.iter().chain(arguments.named.values()).any(names_tree)
    {
        return true;
    }
    // If a root does not answer, taking the snapshot says which.
    let config = master.config();
    tokio::time::timeout(config.snapshot_timeout.0, blocking(move || has_extensions(&config.file_roots)))
        .await
        .unwrap_or(true)
}
