//! Reports the calls that their own process could not report, because it was killed or the master was unavailable.

use std::sync::Arc;

use brine_proto::JobId;
use brine_proto::wire::{Call, Order, PROTOCOL_WITH_UPLOADS, Recording, Reply, Request};
use brine_transport::blocking;

use super::jobs;
use super::state::Daemon;
use crate::journal::{JournalReader, Journals};
use crate::uplink::ask;

/// Each journal whose process has gone, with its call if that has no job yet.
fn left_behind(journals: &Journals) -> Vec<(JobId, Option<Box<Call>>)> {
    let look = |jid: JobId| {
        let reader = JournalReader::open(&journals.call_path(&jid)).ok()?;
        // A journal without a header may be one that its process is about to lock.
        let header = reader.header.clone().filter(|_| !reader.worker_is_alive())?;
        Some((jid, header.unrecorded))
    };
    journals.calls().into_iter().filter_map(look).collect()
}

pub(super) async fn adopt(daemon: &Arc<Daemon>) {
    let Some(link) = daemon.uplink.current().filter(|link| link.protocol >= PROTOCOL_WITH_UPLOADS) else { return };
    let journals = daemon.journals.clone();
    for (name, unrecorded) in blocking(move || left_behind(&journals)).await {
        let jid = match unrecorded {
            None if daemon.jobs.not_to_report.lock().contains(&name) => continue,
            None => name.clone(),
            Some(call) => match ask(&link.connection, &Request::Call(call)).await {
                Ok(Reply::Called { recording: Recording::Job(jid), .. }) => jid,
                Ok(Reply::Called { recording: Recording::Never(cause), .. }) => {
                    tracing::warn!("the master does not record a call: {cause}");
                    let _ = std::fs::remove_file(daemon.journals.call_path(&name));
                    continue;
                }
                _ => return,
            },
        };
        match daemon.journals.adopt_call(&name, &jid) {
            Ok(()) => jobs::handle_order(daemon, Order::Collect { jid }),
            Err(error) => tracing::debug!("cannot take over the journal of a call: {error}"),
        }
    }
}
