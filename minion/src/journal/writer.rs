//! The worker's end of a journal.

use std::fs::File;
use std::io::{self, Write};

use brine_proto::job::{Ending, Event, Status};
use brine_proto::wire::{MAX_EVENT_BYTES, MAX_EVENT_ITEMS, MAX_JOB_BYTES};
use brine_proto::{Value, frame, map};

use super::format::{Kind, append_record};

/// How much is kept of each text in a result that is over a limit.
const ABRIDGED_CHARACTERS: usize = 1000;

pub(crate) struct JournalWriter {
    file: File,
    /// Bytes that could not be written yet. The journal's size limit bounds them too.
    unwritten: Vec<u8>,
    weight: u64,
    unsynced: bool,
    ended: bool,
}

impl JournalWriter {
    pub(crate) fn new(file: File) -> Self {
        Self { file, unwritten: Vec::new(), weight: 0, unsynced: false, ended: false }
    }

    pub(crate) fn event(&mut self, mut event: Event) {
        let too_deep = matches!(&event, Event::State(state) if state.changes.iter().flat_map(|changes| changes.values()).any(Value::is_too_deep));
        let mut body = frame::to_bytes(&event);
        if too_deep || is_too_large(&body) || self.weight + frame::weight(&body) > MAX_JOB_BYTES {
            match &mut event {
                Event::State(state) => {
                    state.changes =
                        state.changes.take().map(|_| map! {"truncated" => "the changes are over a size limit"});
                    [&mut state.id, &mut state.name, &mut state.comment].into_iter().for_each(abridge);
                    state.warnings.clear();
                }
                Event::Warning(warning) => abridge(warning),
                _ => {}
            }
            body = frame::to_bytes(&event);
        }
        self.append(Kind::Event, &body);
    }

    /// Writes the last record.
    pub(crate) fn end(&mut self, ending: &Ending) {
        let mut body = frame::to_bytes(ending);
        if is_too_large(&body) || ending.value.as_ref().is_some_and(Value::is_too_deep) {
            let (size, depth) = (MAX_EVENT_BYTES >> 20, Value::MAX_DEPTH);
            let error = format!(
                "the job {}, but its return is over {size} MiB, {MAX_EVENT_ITEMS} items or {depth} levels deep",
                ending.status
            );
            body = frame::to_bytes(&Ending { elapsed_us: ending.elapsed_us, ..Ending::aborted(Status::Failed, error) });
        }
        self.append(Kind::Ending, &body);
        self.ended = true;
    }

    fn append(&mut self, kind: Kind, body: &[u8]) {
        if !self.ended {
            self.weight += frame::weight(body);
            append_record(&mut self.unwritten, kind, body);
            // What fails now is tried again by the next flush.
            let _ = self.flush();
        }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            let written = self.file.write(&self.unwritten)?;
            self.unwritten.drain(..written);
            self.unsynced = true;
        }
        Ok(())
    }

    /// A handle for syncing new data, if there is any. The caller syncs through it without holding up writing.
    pub(crate) fn take_unsynced(&mut self) -> Option<File> {
        std::mem::take(&mut self.unsynced).then(|| self.file.try_clone().ok()).flatten()
    }
}

fn is_too_large(body: &[u8]) -> bool {
    body.len() > MAX_EVENT_BYTES || (body.len() > MAX_EVENT_ITEMS && frame::items(body) > MAX_EVENT_ITEMS)
}

fn abridge(text: &mut String) {
    if let Some((end, _)) = text.char_indices().nth(ABRIDGED_CHARACTERS) {
        text.replace_range(end.., " [truncated]");
    }
}
