//! What it means for the open jobs when a minion connects or leaves.

use std::sync::Arc;
use std::time::Duration;

use brine_master_api::LastSeen;
use brine_proto::MinionId;
use brine_proto::job::Status;
use brine_store::tables::jobs::TargetStatus;
use brine_store::{MemberId, Write};
use tokio::time::Instant;

use super::session::Session;
use super::table::{Dispatch, Table};

const EXPECTED_POLL: Duration = Duration::from_millis(20);

impl Table {
    /// Tells the open jobs whether the minion is connected to any master.
    fn update_absence(&self, minion: &MinionId) {
        let is_connected = self.presence.is_connected(minion);
        // A call does not depend on the daemon's connection.
        for job in self.jobs.values().filter(|job| job.follows_presence()) {
            if let Some(target) = job.state.lock().targets.get_mut(minion) {
                target.away_since = (!is_connected).then(|| target.away_since.unwrap_or_else(Instant::now));
            }
        }
    }
}

impl Dispatch {
    /// Adds a minion's session, and sends it what it has missed.
    pub fn connect(&self, minion: &MinionId, session: Arc<dyn Session>) {
        tracing::info!("{minion} connected from {}", session.address());
        let mut table = self.table.lock();
        table.presence.store_connection(minion, session.seen_at(self.database.clock().now_us()), true);
        for job in table.jobs.values().filter(|job| !job.spec.over_ssh) {
            if let Some(target) = job.state.lock().targets.get_mut(minion) {
                target.away_since.get_or_insert_with(Instant::now);
                self.deliver(job, minion, target, &*session);
            }
        }
        table.presence.add_session(minion, session);
    }

    /// Removes the session with this [id](Session::id), unless a newer one has replaced it. `silence` is how long ago
    /// the minion was last heard.
    pub fn disconnect(&self, minion: &MinionId, session_id: usize, silence: Duration) {
        let mut table = self.table.lock();
        let Some(session) = table.presence.session(minion).filter(|session| session.id() == session_id) else { return };
        tracing::info!("{minion} disconnected");
        let seen = session.seen_at(self.database.clock().ago_us(silence));
        table.presence.store_connection(minion, seen, false);
        table.presence.remove_session(minion);
        table.update_absence(minion);
    }

    /// The store now lists the minion at a master, or no longer does.
    pub(crate) fn connection_stored(&self, member: MemberId, minion: &MinionId, seen: LastSeen, is_connected: bool) {
        let mut table = self.table.lock();
        table.presence.connection_stored(member, minion, seen, is_connected);
        if member != self.database.member() {
            table.update_absence(minion);
        }
    }

    pub(crate) fn master_left(&self, member: MemberId) {
        let mut table = self.table.lock();
        for minion in table.presence.master_left(member) {
            table.update_absence(&minion);
        }
    }

    /// Whether the minion is connected to any master.
    pub fn is_connected(&self, minion: &MinionId) -> bool {
        self.presence().is_connected(minion)
    }

    /// The writes that record all minions here as seen now. They keep "last seen" close even if the master crashes.
    pub fn seen_now(&self) -> Vec<Write> {
        self.presence().seen_now()
    }

    /// Waits for the minions that are reconnecting after a master's start or end, or after a key rotation. A healthy
    /// minion must not be taken for offline and miss a job.
    pub(crate) async fn await_expected(&self, minions: &[MinionId]) {
        while self.presence().expects_any(minions) {
            tokio::time::sleep(EXPECTED_POLL).await;
        }
    }

    /// The status that each minion gets in a job that is submitted now.
    pub(crate) fn first_statuses(&self, minions: &[MinionId], awaits_offline: bool) -> Vec<(MinionId, TargetStatus)> {
        let presence = self.presence();
        let status = |minion| {
            if presence.is_connected(minion) {
                return TargetStatus::open(Status::Queued);
            }
            let seen = presence.describe_absence(minion).unwrap_or_else(|| "it has never connected".to_owned());
            let plan = if awaits_offline { "; it gets the job if it returns in time" } else { "" };
            let reason = Some(format!("not connected; {seen}{plan}"));
            TargetStatus { status: Status::Offline, reason, open: awaits_offline }
        };
        minions.iter().map(|minion| (minion.clone(), status(minion))).collect()
    }
}
