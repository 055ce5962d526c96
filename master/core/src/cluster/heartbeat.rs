//! Shows the other masters that this one is alive, and expels those that are not.
//!
//! Each master increments a counter every second. If a peer's counter does not change during six of this master's own
//! beats, this master removes the peer and frees its leases. No two clocks are compared.

use std::collections::HashMap;
use std::time::Duration;

use brine_store::tables::cluster::{ClusterWrite, Member};
use brine_store::{Fault, Heartbeat, MemberId};

use super::comparison::TreeComparison;
use super::members::Cluster;

const INTERVAL: Duration = Duration::from_secs(1);
const BEATS_UNTIL_SILENT: u32 = 2;
const BEATS_UNTIL_EXPELLED: u32 = 6;
/// This lets a restart of the database pass before minions are sent to look for another master.
const FAILURES_UNTIL_CUT_OFF: u32 = 3;

/// Each peer's latest beat, and for how many of this master's beats it has not changed.
#[derive(Default)]
struct MissedBeats(HashMap<MemberId, (i64, u32)>);

impl MissedBeats {
    fn update(&mut self, peers: &[Member]) {
        let missed = |peer: &Member| {
            self.0.get(&peer.id).filter(|(beat, _)| *beat == peer.beat).map_or(0, |(_, count)| count + 1)
        };
        self.0 = peers.iter().map(|peer| (peer.id, (peer.beat, missed(peer)))).collect();
    }

    /// The peers that have missed at least this many beats, each with its latest.
    fn at_least(&self, beats: u32) -> impl Iterator<Item = (MemberId, i64)> {
        self.0.iter().filter(move |(_, (_, count))| *count >= beats).map(|(member, (beat, _))| (*member, *beat))
    }
}

/// Blocks for as long as the master is a member. After each beat, `set_cut_off` hears whether the database has been
/// unreachable for a while.
pub(crate) fn run(cluster: &Cluster, set_cut_off: impl Fn(bool)) {
    let (database, writer) = (&cluster.database, cluster.database.writer().clone());
    let Some(mut heartbeat) = database.store().heartbeat(move || writer.wake()) else { return };
    let (mut missed, mut failures, mut comparison) = (MissedBeats::default(), 0, TreeComparison::default());
    loop {
        let own_trees = cluster.state.lock().own_trees;
        let trouble = match heartbeat.beat(own_trees) {
            Ok((mut peers, stall)) => {
                // A notification of another master's commit may have been missed.
                database.writer().wake();
                peers.retain(|member| member.id != database.member());
                missed.update(&peers);
                expel_the_silent(cluster, &mut heartbeat, &missed);
                cluster.state.lock().differences = comparison.update(own_trees, &peers);
                let _ = heartbeat.prune_changes();
                stall
            }
            Err(error) if error.fault == Fault::OutOfStep => return database.note_out_of_step(error),
            Err(error) => {
                // The others could not have written a beat either.
                missed = MissedBeats::default();
                Some(error)
            }
        };
        match (&trouble, failures) {
            (Some(error), 0) => tracing::error!("{error}; running jobs go on, and new ones are refused"),
            (None, 1..) => tracing::info!("the database is back"),
            _ => {}
        }
        failures = if trouble.is_some() { failures + 1 } else { 0 };
        set_cut_off(failures >= FAILURES_UNTIL_CUT_OFF);
        heartbeat.listen_for(INTERVAL);
    }
}

fn expel_the_silent(cluster: &Cluster, heartbeat: &mut Heartbeat<'_>, missed: &MissedBeats) {
    cluster.state.lock().silent = missed.at_least(BEATS_UNTIL_SILENT).map(|(member, _)| member).collect();
    for (member, beat) in missed.at_least(BEATS_UNTIL_EXPELLED) {
        if let Err(error) = heartbeat.disconnect(member) {
            tracing::warn!("cannot end the connections of a silent master: {error}");
        }
        let expel = ClusterWrite::Expel { member, beat: Some(beat) };
        cluster.database.writer().write_in_background("a master's expulsion", vec![expel.into()]);
    }
}

#[cfg(test)]
mod tests {
    use brine_master_api::TreeHashes;

    use super::*;

    #[test]
    fn only_a_peer_whose_counter_stands_still_for_six_beats_is_expelled() {
        let (alive, dead, mut missed) = (MemberId::random(), MemberId::random(), MissedBeats::default());
        let (name, trees) = (String::new, TreeHashes::default());
        let member = |id, beat| Member { id, name: name(), release: name(), joined_us: 0, beat, trees };
        let expelled = (0..=6).map(|own_beat| {
            missed.update(&[member(alive, own_beat / 3), member(dead, 41)]);
            missed.at_least(BEATS_UNTIL_EXPELLED).collect::<Vec<_>>()
        });
        let expelled: Vec<_> = expelled.collect();
        assert!(expelled[..6].iter().all(Vec::is_empty));
        assert_eq!(expelled[6], [(dead, 41)]);
    }
}
