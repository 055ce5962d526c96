//! Answers jobs on the control socket.

use std::sync::Arc;

use brine_api::DaemonRequest;
use brine_proto::Value;
use brine_proto::frame::{FrameError, MAX_LOCAL_FRAME_BYTES};
use brine_transport::{read_frame, write_frame};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::drift::Input;
use super::schedule;
use super::state::Daemon;
use crate::control::Message;

pub(super) async fn serve(daemon: Arc<Daemon>, mut connections: mpsc::UnboundedReceiver<UnixStream>) {
    while let Some(mut stream) = connections.recv().await {
        let daemon = daemon.clone();
        tokio::spawn(async move {
            let mut is_in_run = false;
            while answer(&daemon, &mut stream, &mut is_in_run).await.is_ok() {}
            if is_in_run {
                daemon.drift.ask(|done| Input::RunEnded { end: None, was_announced: true, done }).await;
            }
            daemon.worked.notify_one();
        });
    }
}

async fn answer(daemon: &Arc<Daemon>, stream: &mut UnixStream, is_in_run: &mut bool) -> Result<(), FrameError> {
    let drift = &daemon.drift;
    match read_frame(stream, MAX_LOCAL_FRAME_BYTES).await? {
        Message::Ask(request) => {
            return write_frame(stream, &carry_out(daemon, request).await, MAX_LOCAL_FRAME_BYTES).await;
        }
        Message::WantBaseline(generation) => {
            let packed = drift.ask(|answer| Input::WantBaseline(generation, answer)).await.flatten();
            return write_frame(stream, &packed, MAX_LOCAL_FRAME_BYTES).await;
        }
        Message::RunBegins if std::mem::replace(is_in_run, true) => {}
        Message::RunBegins => drop(drift.ask(Input::RunBegan).await),
        Message::RunEnded(end) => {
            end.pillar_settings.inspect(|digest| daemon.definitions.refresh_unless(*digest));
            let was_announced = std::mem::take(is_in_run);
            drift.ask(|done| Input::RunEnded { end: Some(end), was_announced, done }).await;
        }
        Message::Checked(findings) => drift.tell(Input::Checked(findings)),
        Message::Recompiled(baseline) => drift.tell(Input::Recompiled(baseline)),
    }
    write_frame(stream, &(), MAX_LOCAL_FRAME_BYTES).await
}

async fn carry_out(daemon: &Arc<Daemon>, request: DaemonRequest) -> Result<Value, String> {
    match request {
        DaemonRequest::ReadDefinitions => daemon.definitions.read(&daemon.configured()).await,
        DaemonRequest::RefreshPillar => daemon.definitions.refresh(),
        DaemonRequest::RestartBeacons => {
            daemon.definitions.refresh();
            daemon.definitions.beacon_code_changed.notify_one();
        }
        DaemonRequest::FollowStandby => {
            daemon.grains.update(false, &daemon.uplink).await;
            daemon.definitions.read(&daemon.configured()).await;
            daemon.definitions.refresh();
            daemon.drift.tell(Input::Reloaded);
        }
        DaemonRequest::RunScheduled(name) => schedule::run_now(daemon, &name)?,
        DaemonRequest::DescribeDrift => {
            return daemon.drift.ask(Input::Describe).await.ok_or_else(|| "drift is not watched".to_owned());
        }
    }
    Ok(true.into())
}
