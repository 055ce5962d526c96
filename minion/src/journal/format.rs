//! A journal's bytes: [`MAGIC`], then records of a length, a kind, a checksum and a MessagePack body.

use std::io::{self, Read};

use brine_proto::Digest;
use brine_proto::wire::{Call, MAX_EVENT_BYTES};
use serde::{Deserialize, Serialize};

use crate::clock::{Moment, boot_id};

/// Ends in the format's version.
pub(super) const MAGIC: &[u8] = b"brine-journal-1\n";
const PREFIX_BYTES: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Header = 1,
    Event = 2,
    Ending = 3,
}

/// The first record. It leaves out the job's arguments, which may be secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) function: String,
    pub(crate) worker: u32,
    pub(crate) received: Moment,
    pub(crate) boot_id: String,
    /// A `minion call` that the master could not record when it began, less any argument that may be secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unrecorded: Option<Box<Call>>,
}

impl Header {
    pub(crate) fn new(function: String, worker: u32, received: Moment) -> Self {
        Self { function, worker, received, boot_id: boot_id().to_owned(), unrecorded: None }
    }
}

fn checksum(body: &[u8]) -> [u8; 4] {
    (Digest::of(body).prefix() as u32).to_be_bytes()
}

pub(super) fn append_record(bytes: &mut Vec<u8>, kind: Kind, body: &[u8]) {
    bytes.extend((body.len() as u32).to_be_bytes());
    bytes.push(kind as u8);
    bytes.extend(checksum(body));
    bytes.extend(body);
}

/// The next record and its size; `None` where there is no whole, intact one.
pub(super) fn read_record(reader: &mut impl Read) -> io::Result<Option<(Kind, Vec<u8>, u64)>> {
    let mut prefix = Vec::with_capacity(PREFIX_BYTES);
    reader.take(PREFIX_BYTES as u64).read_to_end(&mut prefix)?;
    let Some((length, [kind, sum @ ..])) = prefix.split_first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    let kind = [Kind::Header, Kind::Event, Kind::Ending].into_iter().find(|known| *known as u8 == *kind);
    let Some(kind) = kind.filter(|_| length <= MAX_EVENT_BYTES) else { return Ok(None) };
    let mut body = Vec::with_capacity(length);
    reader.take(length as u64).read_to_end(&mut body)?;
    Ok((body.len() == length && checksum(&body) == sum).then_some((kind, body, (PREFIX_BYTES + length) as u64)))
}
