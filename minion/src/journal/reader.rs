//! The daemon's end of a journal, which it reads while the worker writes.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use brine_proto::frame;
use brine_proto::job::Ending;
use brine_proto::wire::{REPORT_BATCH_BYTES, SMALL_REQUEST_BYTES};
use serde_bytes::ByteBuf;

use super::format::{Header, Kind, MAGIC, read_record};
use super::is_locked;

pub(crate) struct JournalReader {
    file: File,
    /// `None` if even the beginning is damaged.
    pub(crate) header: Option<Header>,
    first_event: u64,
    position: u64,
    events_read: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Batch {
    /// How many events come before this batch.
    pub(crate) first: u64,
    pub(crate) events: Vec<ByteBuf>,
    pub(crate) end: Option<End>,
    /// More has been written than this batch holds.
    pub(crate) has_more: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum End {
    Written(Ending),
    /// The worker is gone, and left no ending. `torn` if bytes follow the last intact record.
    Abandoned {
        torn: bool,
    },
}

impl JournalReader {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut magic = Vec::new();
        (&mut file).take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        let record = if magic == MAGIC { read_record(&mut file)? } else { None };
        let header =
            record.filter(|(kind, ..)| *kind == Kind::Header).and_then(|(_, body, _)| frame::from_bytes(&body).ok());
        let first_event = if header.is_some() { file.stream_position()? } else { 0 };
        Ok(Self { file, header, first_event, position: first_event, events_read: 0 })
    }

    pub(crate) fn worker_is_alive(&self) -> bool {
        is_locked(&self.file)
    }

    pub(crate) fn rewind(&mut self) {
        (self.position, self.events_read) = (self.first_event, 0);
    }

    /// What has been written since the last call, up to the size of a report. A large record comes alone, so that a
    /// slow link does not hold up what is before it, and so that a restarted daemon makes the same upload of it.
    pub(crate) fn next_batch(&mut self) -> io::Result<Batch> {
        // This is checked before reading, so that everything a dead worker wrote is seen.
        let alive = self.worker_is_alive();
        let mut batch = Batch { first: self.events_read, ..Batch::default() };
        let mut reader = BufReader::new(&self.file);
        let mut position = reader.seek(SeekFrom::Start(self.position))?;
        loop {
            match read_record(&mut reader)? {
                Some((_, body, _)) if body.len() > SMALL_REQUEST_BYTES && !batch.events.is_empty() => {
                    batch.has_more = true
                }
                Some((Kind::Event, body, size)) => {
                    position += size;
                    batch.has_more =
                        body.len() > SMALL_REQUEST_BYTES || position - self.position >= REPORT_BATCH_BYTES as u64;
                    batch.events.push(body.into());
                    if !batch.has_more {
                        continue;
                    }
                }
                Some((Kind::Ending, body, _)) => {
                    batch.end = Some(frame::from_bytes(&body).map_or(End::Abandoned { torn: true }, End::Written));
                }
                _ if alive => {}
                _ => batch.end = Some(End::Abandoned { torn: self.file.metadata()?.len() > position }),
            }
            break;
        }
        self.position = position;
        self.events_read += batch.events.len() as u64;
        Ok(batch)
    }
}
