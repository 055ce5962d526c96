//! Starts a master for this command, if none is running.

use std::io::{ErrorKind, Read, Seek};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_host::process::own_program;
use brine_master_api::local::{Request, Response};
use brine_proto::job::Exit;

use parking_lot::Mutex;

use super::client::{Client, ClientError};
use crate::serve::marker;
use crate::socket_path::local_socket;

/// It fetches the git remotes before it serves.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const LOOK_INTERVAL: Duration = Duration::from_millis(2);

/// Keeps such a master running for as long as this process lives.
static HOLD: Mutex<Option<Client>> = Mutex::new(None);

/// An ordinary user has a store of their own, unless the configuration names one or a daemon serves this user.
pub(super) fn choose_data_dir(config: &mut MasterConfig, is_for_ssh: bool) {
    if let Some(own) = config.own_data_dir().filter(|_| local_socket(config).connect().is_err()) {
        let shared = std::mem::replace(&mut config.data_dir, own);
        if !is_for_ssh && !marker(config).exists() {
            config.data_dir = shared;
        }
    }
}

fn spawn(config: &MasterConfig, log: &std::fs::File) -> std::io::Result<Child> {
    let mut command = own_program("master");
    if config.folder.is_dir() {
        command.arg("-c").arg(&config.folder);
    }
    command.env_remove("BRINE_CONFIG_DIR").args(["serve", "--log-level", "error", "--on-demand"]).arg(&config.data_dir);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone()?).spawn()
}

/// Returns whether the master is one that runs on demand.
pub(super) fn ensure_master(config: &MasterConfig) -> Result<bool, Failure> {
    let (began, mut log) = (Instant::now(), tempfile::tempfile().map_err(Failure::usage)?);
    let mut started: Option<Child> = None;
    while began.elapsed() < START_TIMEOUT {
        let error = local_socket(config).connect().err().map(|error| error.kind());
        if !matches!(error, Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused)) {
            // A master that is just ending gives no answer.
            match Client::send(config, &Request::Hold(std::path::absolute(&config.folder).unwrap_or_default()))
                .map(|mut client| (client.receive(), client))
            {
                Ok((Ok(Response::Held { is_on_demand }), client)) => {
                    *HOLD.lock() = Some(client);
                    return Ok(is_on_demand);
                }
                Ok((Err(ClientError::Failed(failure)), _)) => return Err(failure),
                Err(failure) if error.is_some() => return Err(failure),
                _ => {}
            }
        }
        if started.as_mut().is_none_or(|process| matches!(process.try_wait(), Ok(Some(_)))) {
            let mut said = String::new();
            log.rewind().and_then(|()| log.read_to_string(&mut said)).map_err(Failure::usage)?;
            // One that is ending, or that another command is starting, still has the folder.
            if !said.is_empty() && !said.contains("already running") {
                return Err(Failure::usage(said.trim().trim_start_matches("error: ")));
            }
            log.set_len(0).and_then(|()| log.rewind()).map_err(Failure::usage)?;
            started = Some(spawn(config, &log).map_err(Failure::usage)?);
        }
        std::thread::sleep(LOOK_INTERVAL);
    }
    Err(Failure::new(Exit::Unreachable, "the master did not start in time"))
}
