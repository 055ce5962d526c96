//! The named parts of states' work, such as a package's download or a cloud machine's boot.

use std::cmp::Reverse;

use brine_console::Table;
use brine_proto::duration::describe_micros as time;
use brine_proto::job::StateResult;
use brine_proto::text::one_line;

use crate::Host;

const MOST_COLUMNS: usize = 8;

impl<'a> Host<'a> {
    /// The time of each part over all states, in the order in which the parts first occur.
    pub fn parts(&self) -> Vec<(&'a str, u64)> {
        let mut totals: indexmap::IndexMap<&str, u64> = indexmap::IndexMap::new();
        for (name, us) in self.record.states.iter().flat_map(|state| &state.timing.parts_us) {
            let total = totals.entry(name).or_default();
            *total = total.saturating_add(*us);
        }
        totals.into_iter().collect()
    }
}

/// A row for each of the slowest states that have parts. It is empty if none has.
pub(crate) fn text(host: &Host<'_>, most_rows: usize) -> String {
    let mut states: Vec<&StateResult> = host.record.states.iter().filter(|it| !it.timing.parts_us.is_empty()).collect();
    if states.is_empty() {
        return String::new();
    }
    states.sort_by_key(|state| Reverse(state.timing.duration_us));
    let mut totals = host.parts();
    totals.truncate(MOST_COLUMNS);
    let mut headings = vec![format!("Within states, on {}", one_line(host.id, 24))];
    headings.extend(totals.iter().map(|(name, _)| format!(">{}", one_line(name, 12))));
    let mut table = Table::new(&headings.iter().map(String::as_str).collect::<Vec<_>>());
    for state in states.iter().take(most_rows) {
        let cell = |(wanted, _): &(&str, u64)| {
            let found = state.timing.parts_us.iter().find(|(name, _)| name == wanted);
            found.map_or_else(|| "-".to_owned(), |(_, us)| time(*us))
        };
        table.row([format!("  {}", one_line(&state.id, 30))].into_iter().chain(totals.iter().map(cell)));
    }
    if states.len() > 1 {
        table.row([format!("  all {}", states.len())].into_iter().chain(totals.iter().map(|(_, us)| time(*us))));
    }
    table.to_string()
}
