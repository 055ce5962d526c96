//! Keeps the definitions of the schedule and the beacons up to date. Those of the pillar are only ever in memory.

use std::sync::Arc;
use std::time::Duration;

use brine_api::standby;
use brine_builtin::schedule::{Definitions, Kind};
use brine_proto::text::one_line;
use brine_proto::wire::{PROTOCOL_WITH_REACTIONS, Pillar, PillarQuery, Reply, Request, SETTINGS_IN_GRAINS, Sharing};
use brine_proto::{Digest, Map, Value, frame, map};
use brine_transport::blocking;
use parking_lot::Mutex;
use serde_bytes::ByteBuf;
use tokio::sync::{Notify, watch};

use super::configured::Configured;
use super::state::Daemon;
use crate::control::settings_digest;
use crate::uplink::ask;

const RETRY_PAUSE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Sources {
    pillar: Mutex<Pillar>,
    is_stale: Notify,
    /// Keeps an older reading from overtaking a newer one.
    reading: tokio::sync::Mutex<()>,
    pub(super) schedule: watch::Sender<Definitions>,
    pub(super) beacons: watch::Sender<Definitions>,
    pub(super) beacon_code_changed: Notify,
}

impl Sources {
    /// The secrets that the pillar's definitions hold.
    pub(super) fn secrets(&self) -> Vec<ByteBuf> {
        self.pillar.lock().secrets.clone()
    }

    pub(super) fn refresh(&self) {
        self.is_stale.notify_one();
    }

    pub(super) fn refresh_unless(&self, digest: Digest) {
        if settings_digest(&self.pillar.lock().data.clone().into()) != digest {
            self.refresh();
        }
    }

    pub(super) async fn read(&self, configured: &Configured) {
        let _alone = self.reading.lock().await;
        for (kind, current) in [(Kind::Schedule, &self.schedule), (Kind::Beacons, &self.beacons)] {
            let (pillar, data_dir) = (self.pillar.lock().data.clone().into(), configured.config.data_dir.clone());
            let opts = configured.config.opts(&configured.settings.id).into();
            let read = move || {
                if standby::is_on(&data_dir) {
                    Ok(Definitions::default())
                } else {
                    Definitions::read(kind, &pillar, &opts, &data_dir)
                }
            };
            match blocking(read).await {
                Ok(new) => drop(current.send_if_modified(|old| std::mem::replace(old, new) != *old)),
                Err(error) => tracing::error!("the {} stays as it was: {error}", kind.key()),
            }
        }
    }
}

pub(super) async fn follow_pillar(daemon: Arc<Daemon>) {
    let sources = &daemon.definitions;
    sources.read(&daemon.configured()).await;
    loop {
        let (link, configured) = (daemon.uplink.connected().await, daemon.configured());
        let mut grains: Map = frame::from_bytes(&daemon.grains.encoded()).unwrap_or_default();
        grains.remove(SETTINGS_IN_GRAINS);
        let (saltenv, pillarenv) = (configured.settings.saltenv.clone(), configured.settings.pillarenv.clone());
        let request = Request::PillarSettings(PillarQuery { grains, saltenv, pillarenv, ..PillarQuery::default() });
        let reply = if link.protocol >= PROTOCOL_WITH_REACTIONS {
            ask(&link.connection, &request).await
        } else {
            Ok(Reply::Done)
        };
        drop(request);
        match reply {
            Ok(Reply::Pillar(pillar)) => {
                *sources.pillar.lock() = pillar;
                sources.read(&daemon.configured()).await;
                daemon.worked.notify_one();
                sources.is_stale.notified().await;
            }
            Ok(other) => {
                if let Reply::Failed(cause) = other {
                    tracing::warn!("the pillar's schedule and beacons stay as they were: {}", one_line(&cause, 300));
                }
                let _ = tokio::time::timeout(RETRY_PAUSE, sources.is_stale.notified()).await;
            }
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

/// Nobody waits for a schedule or a beacon, so one that cannot run says so in an event too.
pub(super) fn report_invalid(daemon: &Arc<Daemon>, kind: Kind, name: &str, cause: &str) {
    let secrets = brine_secrets::Secrets::default();
    daemon.definitions.secrets().iter().for_each(|secret| secrets.add(secret));
    let cause = one_line(&secrets.redact(cause), 500);
    tracing::error!("{cause}");
    let data =
        map! {"setting" => kind.key(), "name" => one_line(&secrets.redact(name), 100), "error" => Value::from(cause)};
    let tag = format!("salt/minion/{}/invalid", daemon.configured().settings.id);
    let daemon = daemon.clone();
    tokio::spawn(async move { daemon.share(Sharing::Event { tag, data, of_state: false }).await });
}
