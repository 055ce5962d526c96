//! Lanes of text that show what overlapped.

use brine_proto::job::{StateResult, phase};

use crate::Host;

pub(crate) const COLUMNS: usize = 60;
pub(crate) const HOST_LEGEND: &str = ". waiting  - preparing  = one state  # several states  > returning";
pub(crate) const STATE_LEGEND: &str = ". waiting  r retries  g guards  = work";

/// The moment in the middle of each column.
fn moments(wall_us: u64) -> impl Iterator<Item = u64> {
    (0..COLUMNS as u64).map(move |column| wall_us * (2 * column + 1) / (2 * COLUMNS as u64))
}

pub(crate) fn host_lane(host: &Host<'_>, wall_us: u64) -> String {
    let spans: Vec<_> = host.record.states.iter().map(|state| host.span_of(state)).collect();
    let returning = host.wall_us - host.record.transit.return_us;
    let working =
        spans.iter().map(|(start, _)| *start).min().unwrap_or(returning.saturating_sub(host.phase_us(phase::FUNCTION)));
    let mark = |moment: u64| match moment {
        _ if moment >= host.wall_us => ' ',
        _ if moment >= returning => '>',
        _ if moment < host.start_us() => '.',
        _ if moment < working => '-',
        _ if spans.iter().filter(|(start, end)| (*start..*end).contains(&moment)).count() > 1 => '#',
        _ => '=',
    };
    format!("|{}|", moments(wall_us).map(mark).collect::<String>())
}

pub(crate) fn state_lane(host: &Host<'_>, state: &StateResult) -> String {
    let ((start, end), timing) = (host.span_of(state), &state.timing);
    let mark = |moment: u64| match moment {
        _ if moment >= end || moment + timing.waited_us < start => ' ',
        _ if moment < start => '.',
        _ if moment < start + timing.retries_us => 'r',
        _ if moment < start + timing.retries_us + timing.guards_us => 'g',
        _ if moment < end - timing.work_us() => '.',
        _ => '=',
    };
    let mut lane: Vec<char> = moments(host.wall_us).map(mark).collect();
    // A state that falls between two columns is still shown.
    let own = (start * COLUMNS as u64 / host.wall_us.max(1)).min(COLUMNS as u64 - 1) as usize;
    if lane.iter().all(|&mark| mark == ' ' || mark == '.') {
        lane[own] = '=';
    }
    format!("|{}|", lane.into_iter().collect::<String>())
}
