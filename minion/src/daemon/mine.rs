//! Refreshes this minion's part of the mine between jobs. The daemon calls no function itself, so `minion call` does.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use brine_config::MinionConfig;
use brine_host::process::own_program;

use super::state::Daemon;

const USUAL_INTERVAL: Duration = Duration::from_secs(3600);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a failure, or until checking whether a reload has added something to refresh.
const RETRY_PAUSE: Duration = Duration::from_secs(60);

pub(super) async fn keep_fresh(daemon: Arc<Daemon>) {
    loop {
        daemon.await_data_dir().await;
        let configured = daemon.configured();
        let config = &configured.config;
        let usual = (!config.mine_functions.is_empty()).then_some(USUAL_INTERVAL);
        let pause = match config.mine_interval.map(|interval| interval.0).or(usual) {
            None => RETRY_PAUSE,
            Some(_) if daemon.uplink.current().is_none() => SHORTEST_INTERVAL,
            Some(interval) => match update(config).await {
                Ok(()) => interval,
                Err(cause) => {
                    tracing::warn!("cannot update the mine: {}", brine_proto::text::one_line(&cause, 500));
                    interval.min(RETRY_PAUSE)
                }
            },
        };
        tokio::time::sleep(pause.max(SHORTEST_INTERVAL)).await;
    }
}

async fn update(config: &MinionConfig) -> Result<(), String> {
    let mut command = own_program("minion");
    command
        .arg("-c")
        .arg(&config.folder)
        .args(["call", "mine.update", "--upkeep", "--time-limit", "10m"])
        .stdin(Stdio::null());
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await;
    let output = output.map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(());
    }
    Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}
