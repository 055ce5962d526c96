//! Decides what is old enough to remove, without trusting the wall clock.
//!
//! Rows and files carry wall-clock times, and that clock can jump either way. So a daemon counts its own running time,
//! and notes the lowest time that the clock has shown since each moment of it. Whatever is stamped lower than that was
//! made before that moment, however the clock has moved. Time during which the daemon does not run is not counted.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use brine_proto::duration::micros;
use parking_lot::Mutex;

const FILE: &str = "retention";
const FORMAT: &str = "brine-retention-1";
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
/// Callers tick more often than this, so a longer step is a fault of the monotonic clock.
const LONGEST_STEP: Duration = Duration::from_secs(600);
const SHORTEST_SPACING_US: u64 = 250_000;
/// An item outlives its limit by at most one part in this many, which bounds the marks to some hundreds.
const PRECISION: u64 = 32;
/// Clocks of masters differ by less than this. A larger step back is saved at once.
const NOTABLE_STEP_US: i64 = 10_000_000;

#[derive(Clone, Copy)]
struct Mark {
    running_us: u64,
    /// The lowest wall-clock time since then.
    lowest_us: i64,
}

/// Oldest first.
#[derive(Default)]
struct Marks {
    running_us: u64,
    marks: Vec<Mark>,
}

impl Marks {
    /// Returns how far `wall_us` is below the latest mark.
    fn lower_to(&mut self, wall_us: i64) -> i64 {
        let step_us = self.marks.last().map_or(0, |mark| mark.lowest_us.saturating_sub(wall_us));
        for mark in self.marks.iter_mut().rev().take_while(|mark| mark.lowest_us > wall_us) {
            mark.lowest_us = wall_us;
        }
        step_us
    }

    fn advance(&mut self, step: Duration, wall_us: i64) {
        self.running_us += micros(step.min(LONGEST_STEP));
        let now = self.running_us;
        if self.marks.last().is_none_or(|last| now - last.running_us >= SHORTEST_SPACING_US) {
            self.marks.push(Mark { running_us: now, lowest_us: wall_us });
        }
        for middle in (1..self.marks.len().saturating_sub(1)).rev() {
            let Some(later) = self.marks.get(middle + 1) else { continue };
            if later.running_us - self.marks[middle - 1].running_us < (now - later.running_us) / PRECISION {
                self.marks.remove(middle);
            }
        }
    }

    fn cutoff_us(&self, keep: Duration) -> Option<i64> {
        let then = self.running_us.checked_sub(micros(keep))?;
        self.marks.iter().rfind(|mark| mark.running_us <= then).map(|mark| mark.lowest_us)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.strip_prefix(FORMAT)?.lines();
        let running_us = lines.next()?.trim().parse().ok()?;
        let mark = |line: &str| {
            let (running, lowest) = line.split_once(' ')?;
            Some(Mark { running_us: running.parse().ok()?, lowest_us: lowest.parse().ok()? })
        };
        let marks: Vec<Mark> = lines.map(mark).collect::<Option<_>>()?;
        let times = marks.iter().map(|mark| mark.running_us).chain([running_us]);
        times.is_sorted().then_some(Self { running_us, marks })
    }

    fn text(&self) -> String {
        let lines: Vec<_> = self.marks.iter().map(|mark| format!("{} {}\n", mark.running_us, mark.lowest_us)).collect();
        format!("{FORMAT} {}\n{}", self.running_us, lines.concat())
    }
}

struct State {
    marks: Marks,
    read_at: Instant,
    /// `None` while a save is due.
    saved_at: Option<Instant>,
}

pub struct RetentionClock {
    path: PathBuf,
    state: Mutex<State>,
}

fn wall_us() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

impl RetentionClock {
    /// Without a readable file every age starts at zero, which only keeps things for longer.
    pub fn open(data_dir: &Path) -> Self {
        let path = data_dir.join(FILE);
        let mut marks = fs::read_to_string(&path).ok().and_then(|text| Marks::parse(&text)).unwrap_or_default();
        // Whatever the previous daemon stored after its last mark starts ageing now.
        marks.lower_to(wall_us());
        marks.marks.push(Mark { running_us: marks.running_us, lowest_us: wall_us() });
        let clock = Self { path, state: Mutex::new(State { marks, read_at: Instant::now(), saved_at: None }) };
        clock.tick();
        clock
    }

    /// Reads both clocks. Call this every few seconds.
    pub fn tick(&self) {
        let wall_us = wall_us();
        self.observe(wall_us);
        let state = &mut *self.state.lock();
        let step = std::mem::replace(&mut state.read_at, Instant::now()).elapsed();
        state.marks.advance(step, wall_us);
    }

    /// Notes a timestamp that was just stored, perhaps from another host's clock.
    pub fn observe(&self, wall_us: i64) {
        let mut state = self.state.lock();
        if state.marks.lower_to(wall_us) > NOTABLE_STEP_US {
            state.saved_at = None;
        }
    }

    /// What is stamped before this time is certainly older than `keep`.
    pub fn cutoff_us(&self, keep: Duration) -> i64 {
        self.tick();
        self.state.lock().marks.cutoff_us(keep).unwrap_or(i64::MIN)
    }

    /// [`RetentionClock::cutoff_us`], expressed as an age by the current wall clock.
    pub fn safe_age(&self, keep: Duration) -> Duration {
        let cutoff_us = self.cutoff_us(keep);
        Duration::from_micros(wall_us().abs_diff(cutoff_us)).max(keep)
    }

    /// Saves at most once a minute, and blocks on the disk when it does.
    pub fn save_if_due(&self) {
        if self.state.lock().saved_at.is_none_or(|at| at.elapsed() >= SAVE_INTERVAL) {
            self.save();
        }
    }

    /// A failure only loses running time.
    pub fn save(&self) {
        let text = {
            let mut state = self.state.lock();
            state.saved_at = Some(Instant::now());
            state.marks.text()
        };
        let draft = self.path.with_extension("new");
        let mut options = fs::File::options();
        let file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft);
        let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
        if let Err(error) = written.and_then(|()| fs::rename(&draft, &self.path)) {
            tracing::debug!("cannot write {}: {error}", self.path.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_expires_early_however_the_clock_jumps_and_little_is_kept_late_once_it_is_steady() {
        const STEP: Duration = Duration::from_secs(100);
        const DAY_US: i64 = 86_400_000_000;
        let (keep, mut marks, mut stamps) = (1000 * STEP, Marks::default(), Vec::new());
        for step in 0..6000 {
            let jump_us = match step {
                1500..1510 => 400 * DAY_US,
                3000..3010 => -400 * DAY_US,
                _ => 0,
            };
            let wall_us = 1000 * DAY_US + step * micros(STEP).cast_signed() + jump_us;
            stamps.push(wall_us);
            marks.lower_to(wall_us);
            marks.advance(STEP, wall_us);
            let cutoff_us = marks.cutoff_us(keep).unwrap_or(i64::MIN);
            assert!(stamps.iter().rev().take(1000).all(|stamp| *stamp >= cutoff_us), "at step {step}");
        }
        let marks = Marks::parse(&marks.text()).unwrap();
        assert!(marks.cutoff_us(keep).unwrap() > stamps[stamps.len() - 1040]);
        assert!(marks.marks.len() < 400, "{} marks", marks.marks.len());
    }
}
