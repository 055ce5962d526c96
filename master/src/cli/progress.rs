//! What a waiting command shows on standard error: a live display on a terminal, else plain lines now and then.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use brine_console::{describe_activity, note};
use brine_master_api::Progress;
use brine_proto::duration::describe;
use brine_proto::job::{Activity, Status};
use brine_proto::text::one_line;
use brine_proto::{JobId, MinionId};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

const FIRST_PLAIN_REPORT: Duration = Duration::from_secs(5);
const PLAIN_REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// The display, shared with the thread that handles Ctrl-C.
static SCREEN: Mutex<Screen> = Mutex::new(Screen::Blank);

enum Screen {
    Blank,
    Showing(ProgressBar),
    Silenced,
}

pub(super) struct LiveView {
    jid: JobId,
    minions: usize,
    quiet_after: Duration,
    started: Instant,
    on_terminal: bool,
    next_plain_report: Duration,
    called_out: HashSet<(MinionId, String)>,
}

impl LiveView {
    pub(super) fn new(jid: JobId, minions: usize, quiet_after: Duration) -> Self {
        let on_terminal = std::io::stderr().is_terminal() && !ProgressDrawTarget::stderr().is_hidden();
        let (started, called_out) = (Instant::now(), HashSet::new());
        Self { jid, minions, quiet_after, started, on_terminal, next_plain_report: FIRST_PLAIN_REPORT, called_out }
    }

    /// Shows no progress unless it can be drawn on a terminal.
    pub(super) fn keep_to_terminal(&mut self) {
        (self.next_plain_report, self.quiet_after) = (Duration::MAX, Duration::MAX);
    }

    pub(super) fn show(&mut self, progress: &Progress) {
        if self.on_terminal {
            return self.draw(progress);
        }
        if self.started.elapsed() >= self.next_plain_report {
            self.next_plain_report = self.started.elapsed() + PLAIN_REPORT_INTERVAL;
            note(&self.lines(progress).join("\n"));
        }
        for (minion, _, activity) in &progress.stragglers {
            let Some((activity, running)) =
                activity.as_ref().and_then(|activity| Some((activity, activity.running.first()?)))
            else {
                continue;
            };
            if Duration::from_millis(running.quiet_ms) >= self.quiet_after
                && self.called_out.insert((minion.clone(), running.id.clone()))
            {
                note(&format!("{minion}: {}", describe_activity(activity, self.quiet_after)));
            }
        }
    }

    fn draw(&self, progress: &Progress) {
        let mut screen = SCREEN.lock();
        if matches!(*screen, Screen::Blank) {
            let style = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
            *screen = Screen::Showing(ProgressBar::new_spinner().with_style(style));
        }
        if let Screen::Showing(bar) = &*screen {
            let columns = rustix::termios::tcgetwinsize(std::io::stderr()).map_or(0, |size| usize::from(size.ws_col));
            let width = if columns > 20 { columns - 1 } else { 160 };
            let cut = |line: &String| line.chars().take(width).collect::<String>();
            bar.set_message(self.lines(progress).iter().map(cut).collect::<Vec<_>>().join("\n"));
        }
    }

    fn lines(&self, progress: &Progress) -> Vec<String> {
        let done = self.minions.saturating_sub(progress.awaited);
        let states = match progress.states_total {
            0 => String::new(),
            total => format!(", {}/{total} states done on the rest", progress.states_done),
        };
        let left = progress.remaining_ms.map(|ms| format!(", about {} left", describe(Duration::from_millis(ms))));
        let elapsed = describe(self.started.elapsed()) + &left.unwrap_or_default();
        let mut lines = vec![format!("Job {}: {done}/{} minions done{states}, {elapsed}", self.jid, self.minions)];
        let doing = |status: Status, activity: Option<&Activity>| {
            activity.map_or_else(|| status.to_string(), |activity| describe_activity(activity, self.quiet_after))
        };
        for (minion, status, activity) in &progress.stragglers {
            lines.push(format!("  {}: {}", one_line(minion.as_str(), 40), doing(*status, activity.as_ref())));
        }
        let others = progress.awaited - progress.waiting - progress.stragglers.len();
        lines.extend((others > 0).then(|| format!("  and {others} more")));
        lines.extend((progress.waiting > 0).then(|| format!("  {} waiting for a turn", progress.waiting)));
        lines
    }

    /// Call this before printing anything else.
    pub(super) fn clear(&mut self) {
        if self.on_terminal {
            Self::take_down(Screen::Blank);
        }
    }

    pub(super) fn silence() {
        Self::take_down(Screen::Silenced);
    }

    fn take_down(next: Screen) {
        let mut screen = SCREEN.lock();
        match &*screen {
            Screen::Showing(bar) => bar.finish_and_clear(),
            Screen::Silenced => return,
            Screen::Blank => {}
        }
        *screen = next;
    }
}
