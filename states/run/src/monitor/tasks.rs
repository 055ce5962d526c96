//! What each running state is doing, and its commands' output on the way to `--follow`.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use brine_host::Stream;
use brine_proto::job::{Running, StateLocation, StateResult};
use brine_proto::wire::OutputLines;
use brine_secrets::{Held, Redactor, Style};

const TAIL_BYTES: usize = 2048;
const LABEL_CHARACTERS: usize = 500;
/// With the two limits above, this keeps a progress report under the protocol's limit.
const TASKS_SHOWN: usize = 32;
const BACKLOG_BYTES: usize = 256 << 10;
const LONGEST_LINE_BYTES: usize = 8 << 10;
/// A prompt or a row of dots has no end of line, and is passed on after this long.
const UNFINISHED_LINE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Task {
    /// `None` for the job's own work: its function, or a template's command.
    pub(super) state: Option<StateResult>,
    pub(super) secret: bool,
    started: Duration,
    last_sign: Duration,
    command: Option<(String, u32)>,
    pub(super) waiting_for: Option<String>,
    /// The end of each stream that may turn out to begin a secret.
    held: [Held; 2],
    /// Output that has not been searched for secrets yet, oldest first.
    unsearched: VecDeque<(Stream, Vec<u8>)>,
    unsearched_bytes: usize,
    tail: Vec<u8>,
    unfinished_lines: [Vec<u8>; 2],
}

#[derive(Default)]
pub(super) struct Tasks {
    pub(super) running: BTreeMap<Option<usize>, Task>,
    /// What the job's own work is called.
    pub(super) label: String,
    pub(super) follow: bool,
    backlog: Vec<OutputLines>,
    backlog_bytes: usize,
}

fn shortened(text: &str) -> String {
    text.chars().take(LABEL_CHARACTERS).collect()
}

/// A state's output ends up in its changes, and a function's in its return.
fn style_of(task: Option<usize>) -> Style {
    if task.is_some() { Style::Changes } else { Style::Returned }
}

impl Tasks {
    pub(super) fn task(&mut self, key: Option<usize>, now: Duration) -> &mut Task {
        let task = self.running.entry(key).or_insert_with(|| Task { started: now, ..Task::default() });
        task.last_sign = now;
        task
    }

    pub(super) fn command_started(&mut self, key: Option<usize>, now: Duration, command: &str, pid: u32) {
        let task = self.task(key, now);
        task.command = Some((if task.secret { "(hidden by no_log)".to_owned() } else { command.to_owned() }, pid));
        task.tail.clear();
    }

    pub(super) fn output(
        &mut self,
        key: Option<usize>,
        now: Duration,
        stream: Stream,
        bytes: &[u8],
        redactor: &Redactor,
    ) {
        let follow = self.follow;
        let task = self.task(key, now);
        match task.unsearched.back_mut() {
            Some((last, waiting)) if *last as usize == stream as usize => waiting.extend(bytes),
            _ => task.unsearched.push_back((stream, bytes.to_vec())),
        }
        task.unsearched_bytes += bytes.len();
        if follow {
            return self.search(key, redactor);
        }
        // Only the tail is shown, so a command that prints gigabytes need not wait for all of it to be searched.
        while let Some(excess @ 1..) = task.unsearched_bytes.checked_sub(2 * TAIL_BYTES)
            && let Some((stream, oldest)) = task.unsearched.front_mut()
        {
            let length = excess.min(oldest.len());
            task.held[*stream as usize].pass_over(&oldest[..length]);
            oldest.drain(..length);
            task.unsearched_bytes -= length;
            if oldest.is_empty() {
                task.unsearched.pop_front();
            }
        }
    }

    fn search(&mut self, key: Option<usize>, redactor: &Redactor) {
        while let Some(task) = self.running.get_mut(&key)
            && let Some((stream, bytes)) = task.unsearched.pop_front()
        {
            task.unsearched_bytes -= bytes.len();
            let safe = redactor.stream(&mut task.held[stream as usize], &bytes, style_of(key));
            self.show(key, stream, &safe);
        }
    }

    /// Brings every task's tail up to date.
    pub(super) fn search_all(&mut self, redactor: &Redactor) {
        for key in self.running.keys().copied().collect::<Vec<_>>() {
            self.search(key, redactor);
        }
    }

    fn show(&mut self, key: Option<usize>, stream: Stream, bytes: &[u8]) {
        let follow = self.follow;
        let Some(task) = self.running.get_mut(&key).filter(|task| !task.secret) else { return };
        task.tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        task.tail.drain(..task.tail.len().saturating_sub(TAIL_BYTES));
        if follow {
            let pending = &mut task.unfinished_lines[stream as usize];
            pending.extend(bytes);
            let whole_lines = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            let ready = if pending.len() - whole_lines > LONGEST_LINE_BYTES { pending.len() } else { whole_lines };
            let lines: Vec<u8> = pending.drain(..ready).collect();
            self.pass_on(key, &lines);
        }
    }

    pub(super) fn command_ended(&mut self, key: Option<usize>, now: Duration, redactor: &Redactor) {
        self.search(key, redactor);
        for (stream, held) in
            [Stream::Stdout, Stream::Stderr].into_iter().zip(std::mem::take(&mut self.task(key, now).held))
        {
            self.show(key, stream, &redactor.end_stream(held, style_of(key)));
        }
        self.task(key, now).command = None;
        self.pass_on_unfinished(key);
    }

    fn pass_on_unfinished(&mut self, key: Option<usize>) {
        let lines = self.running.get_mut(&key).map(|task| std::mem::take(&mut task.unfinished_lines));
        lines.iter().flatten().for_each(|line| self.pass_on(key, line));
    }

    fn pass_on(&mut self, key: Option<usize>, lines: &[u8]) {
        if lines.is_empty() || self.backlog_bytes > BACKLOG_BYTES {
            return;
        }
        let source = shortened(
            self.running.get(&key).and_then(|task| task.state.as_ref()).map_or(&self.label, |state| &state.id),
        );
        let mut text = String::from_utf8_lossy(lines).into_owned();
        self.backlog_bytes += source.len() + text.len() + size_of::<OutputLines>();
        if self.backlog_bytes > BACKLOG_BYTES {
            text.push_str("\n[output skipped here: it comes faster than it can be followed]\n");
        }
        match self.backlog.last_mut().filter(|last| last.source == source && last.text.ends_with('\n')) {
            Some(last) => last.text += &text,
            None => self.backlog.push(OutputLines { source, text }),
        }
    }

    pub(super) fn has_output(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub(super) fn take_output(&mut self, now: Duration) -> Vec<OutputLines> {
        let stale =
            self.running.iter().filter(|(_, task)| now.saturating_sub(task.last_sign) >= UNFINISHED_LINE_TIMEOUT);
        stale.map(|(key, _)| *key).collect::<Vec<_>>().into_iter().for_each(|key| self.pass_on_unfinished(key));
        self.backlog_bytes = 0;
        std::mem::take(&mut self.backlog)
    }

    /// Longest-running first.
    pub(super) fn describe(&self, now: Duration) -> Vec<Running> {
        let mut tasks: Vec<&Task> = self.running.values().collect();
        tasks.sort_by_key(|task| task.started);
        let since = |moment: Duration| now.saturating_sub(moment).as_millis() as u64;
        let describe = |task: &Task| Running {
            id: shortened(task.state.as_ref().map_or(&self.label, |state| &state.id)),
            function: shortened(&task.state.as_ref().map_or_else(|| self.label.clone(), StateResult::full_function)),
            elapsed_ms: since(task.started),
            quiet_ms: since(task.last_sign),
            command: task.command.as_ref().map(|(command, _)| shortened(command)),
            pid: task.command.as_ref().map(|(_, pid)| *pid),
            waiting_for: task.waiting_for.as_deref().filter(|_| !task.secret).map(shortened),
            output: String::from_utf8_lossy(&task.tail).into_owned(),
            state: task.state.as_ref().map(|state| StateLocation {
                index: state.schedule.index,
                sls: shortened(&state.sls),
                file: shortened(&state.file),
                line: state.line,
            }),
        };
        tasks.into_iter().take(TASKS_SHOWN).map(describe).collect()
    }
}
