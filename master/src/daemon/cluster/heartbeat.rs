//! Shows the other masters that this one lives, and expels those that do not. No two clocks are compared: a master
//! counts its own heartbeats, during which another has had none.

use std::collections::HashMap;
use std::time::Duration;

use super::trees::Comparison;
use crate::daemon::Master;
use crate::store::{Fault, Heartbeat, Member, MemberId, Write};

const INTERVAL: Duration = Duration::from_secs(1);
const BEATS_UNTIL_SILENT: u32 = 2;
const BEATS_UNTIL_EXPELLED: u32 = 6;
/// A restart of the database is over before minions are sent looking for another master.
const FAILURES_UNTIL_CUT_OFF: u32 = 3;

pub(super) fn run(master: &Master) {
    let writer = master.writer.clone();
    let Some(mut heartbeat) = master.store.heartbeat(move || writer.wake()) else { return };
    let (mut missed, mut failures, mut comparison) = (HashMap::new(), 0, Comparison::default());
    loop {
        let own_trees = master.cluster.state.lock().own_trees;
        let trouble = match heartbeat.beat(own_trees) {
            Ok((mut members, stall)) => {
                // In case a notification was missed.
                master.writer.wake();
                members.retain(|member| member.id != master.store.member());
                judge(master, &mut heartbeat, &members, &mut missed);
                master.cluster.state.lock().differences = comparison.update(own_trees, &members);
                let _ = heartbeat.prune_changes();
                stall
            }
            Err(error) if error.fault == Fault::OutOfStep => return master.start_afresh(&error),
            Err(error) => {
                // The others could not show a sign of life either.
                missed.clear();
                Some(error)
            }
        };
        match (&trouble, failures) {
            (Some(error), 0) => tracing::error!("{error}; running jobs go on, and new ones are refused"),
            (None, 1..) => tracing::info!("the database is back"),
            _ => {}
        }
        failures = if trouble.is_some() { failures + 1 } else { 0 };
        master.dispatch.set_cut_off(failures >= FAILURES_UNTIL_CUT_OFF);
        heartbeat.rest(INTERVAL);
    }
}

/// `missed` has each peer's latest beat, and how many of this master's it has lasted.
fn judge(master: &Master, heartbeat: &mut Heartbeat<'_>, peers: &[Member], missed: &mut HashMap<MemberId, (i64, u32)>) {
    let count =
        |peer: &Member| missed.get(&peer.id).filter(|(beat, _)| *beat == peer.beat).map_or(0, |(_, count)| count + 1);
    *missed = peers.iter().map(|peer| (peer.id, (peer.beat, count(peer)))).collect();
    let silent = missed.iter().filter(|(_, (_, count))| *count >= BEATS_UNTIL_SILENT);
    master.cluster.state.lock().silent = silent.map(|(member, _)| *member).collect();
    for (&member, &(beat, _)) in missed.iter().filter(|(_, (_, count))| *count >= BEATS_UNTIL_EXPELLED) {
        if let Err(error) = heartbeat.disconnect(member) {
            tracing::warn!("cannot end the connections of a silent master: {error}");
        }
        master.writer.write_in_background("a master's expulsion", vec![Write::Expel { member, beat: Some(beat) }]);
    }
}
