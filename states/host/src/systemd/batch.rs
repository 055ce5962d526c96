//! Asks systemd about the next units of a run together, since starting `systemctl` costs more than an answer.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use indexmap::IndexSet;

use crate::handle::Host;

/// A unit can also stop by itself, so no answer is used for longer than this.
const ANSWER_LIFE: Duration = Duration::from_secs(1);
const LARGEST_BATCH: usize = 64;

pub(super) struct Batch<T> {
    /// The units that the run's states name, in the order of the run.
    expected: IndexSet<String>,
    answers: HashMap<String, T>,
    /// The job's count of changes when systemd was last asked, and the time.
    asked: Option<(u64, Instant)>,
    used: HashSet<String>,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        let (expected, answers, asked, used) = Default::default();
        Self { expected, answers, asked, used }
    }
}

impl<T: Clone> Batch<T> {
    pub(super) fn expect(&mut self, unit: &str) {
        self.expected.insert(unit.to_owned());
    }

    /// `None` if the caller must ask about this unit alone. `ask` leaves out the units that it has no answer for.
    pub(super) fn answer(
        &mut self,
        host: &Host,
        unit: &str,
        ask: impl FnOnce(&[String]) -> HashMap<String, T>,
    ) -> Option<T> {
        let position = self.expected.get_index_of(unit)?;
        let changes = host.change_count();
        let is_current = self.asked.is_some_and(|(then, at)| then == changes && at.elapsed() < ANSWER_LIFE);
        if !is_current || !self.answers.contains_key(unit) {
            // A run that keeps changing things would throw most of a large batch away.
            let size = match self.asked {
                None => LARGEST_BATCH,
                Some(_) if is_current => 4 * self.used.len(),
                Some(_) => self.used.len(),
            };
            let end = self.expected.len().min(position + size.clamp(1, LARGEST_BATCH));
            (self.asked, self.used) = (Some((changes, Instant::now())), HashSet::new());
            self.answers = ask(&self.expected[position..end].iter().cloned().collect::<Vec<_>>());
        }
        self.used.insert(unit.to_owned());
        self.answers.get(unit).cloned()
    }
}
