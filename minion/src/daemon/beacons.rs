//! Keeps a process running for the beacons, while there are any.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use brine_builtin::schedule::{Beacon, Kind};
use brine_host::process::own_program;
use brine_proto::frame::MAX_LOCAL_FRAME_BYTES;
use brine_transport::write_frame;
use tokio::net::UnixStream;

use super::definitions::report_invalid;
use super::state::Daemon;
use crate::beacons::{PROCESS_NAME, Setup, is_built_in};

const RESTART_PAUSE: Duration = Duration::from_secs(10);

pub(super) async fn follow(daemon: Arc<Daemon>) {
    let mut definitions = daemon.definitions.beacons.subscribe();
    loop {
        let all = definitions.borrow_and_update().clone();
        let parse = |(name, definition)| {
            Beacon::parse(name, definition)
                .inspect_err(|error| report_invalid(&daemon, Kind::Beacons, name, &error.to_string()))
                .ok()
        };
        let beacons: Vec<Beacon> = all.enabled().filter_map(parse).collect();
        let has_python = beacons.iter().any(|beacon| !is_built_in(&beacon.module));
        let keep_running = async {
            while !beacons.is_empty() {
                let cause = run(&daemon, &beacons).await.unwrap_or_else(|error| error.to_string());
                tracing::error!("the beacons' process has ended, and will be started again: {cause}");
                tokio::time::sleep(RESTART_PAUSE).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            () = keep_running => {}
            () = daemon.definitions.beacon_code_changed.notified(), if has_python => {}
            changed = definitions.changed() => if changed.is_err() { return },
        }
    }
}

/// Returns how the process ended. Dropping the future kills it.
async fn run(daemon: &Daemon, beacons: &[Beacon]) -> io::Result<String> {
    let (socket, its_end) = std::os::unix::net::UnixStream::pair()?;
    let mut command = tokio::process::Command::from(own_program(PROCESS_NAME));
    command.current_dir("/").stdin(OwnedFd::from(its_end)).stdout(Stdio::null()).process_group(0).kill_on_drop(true);
    let mut process = command.spawn()?;
    drop(command);
    socket.set_nonblocking(true)?;
    let (mut socket, configured) = (UnixStream::from_std(socket)?, daemon.configured());
    let setup = Setup {
        settings: configured.settings.clone(),
        detected: daemon.grains.detected().0,
        beacons: beacons.to_vec(),
        secrets: daemon.definitions.secrets(),
        log_level: configured.log_level(),
    };
    write_frame(&mut socket, &setup, MAX_LOCAL_FRAME_BYTES).await.map_err(io::Error::other)?;
    drop(setup);
    process.wait().await.map(|status| status.to_string())
}
