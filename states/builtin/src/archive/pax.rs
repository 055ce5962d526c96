//! What a tar member's PAX records say that the `tar` crate leaves to its caller, sparse files above all.

use std::io::{self, Read};
use std::ops::Range;

const BLOCK_BYTES: u64 = 512;
/// Bounds the memory that one sparse file's map takes.
const MAX_NUMBERS: u64 = 8 << 20;

#[derive(Default)]
pub(super) struct Records {
    /// A sparse file's real name. Its header has a made-up one.
    pub name: Option<Vec<u8>>,
    pub modified: Option<i64>,
    pub user: Option<Vec<u8>>,
    pub group: Option<Vec<u8>>,
    /// The size of a sparse file with its holes.
    pub sparse_size: Option<u64>,
    /// In version 1.0 of the sparse format, the map is at the start of the content.
    has_map_in_content: bool,
    /// The offset and the length of each run of data.
    map: Vec<u64>,
}

fn damaged() -> io::Error {
    io::Error::other("the map of a sparse file is damaged")
}

fn number(digits: &[u8]) -> io::Result<u64> {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or_else(damaged)
}

impl Records {
    pub(super) fn of(entry: &mut tar::Entry<impl Read>) -> io::Result<Self> {
        let mut records = Self::default();
        // The crate cannot split a record whose value has a line break, as an extended attribute's may.
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let value = record.value_bytes();
            match record.key().unwrap_or_default() {
                "mtime" => records.modified = record.value().ok().and_then(|time| time.split('.').next()?.parse().ok()),
                "uname" => records.user = Some(value.to_owned()),
                "gname" => records.group = Some(value.to_owned()),
                "GNU.sparse.name" => records.name = Some(value.to_owned()),
                "GNU.sparse.size" | "GNU.sparse.realsize" => records.sparse_size = Some(number(value)?),
                "GNU.sparse.major" if number(value)? > 1 => {
                    return Err(io::Error::other("it has a sparse file in a format newer than 1.0"));
                }
                "GNU.sparse.major" => records.has_map_in_content = value == b"1",
                "GNU.sparse.map" | "GNU.sparse.offset" | "GNU.sparse.numbytes" => {
                    for digits in value.split(|byte| *byte == b',').filter(|digits| !digits.is_empty()) {
                        records.map.push(number(digits)?);
                    }
                }
                _ => {}
            }
        }
        Ok(records)
    }

    /// The member's real content, given the `stored_size` bytes that the archive has for it.
    pub(super) fn content<'a>(&self, stored: &'a mut dyn Read, mut stored_size: u64) -> io::Result<Box<dyn Read + 'a>> {
        let Some(size) = self.sparse_size else { return Ok(Box::new(stored)) };
        let map = if self.has_map_in_content { &read_map(stored, &mut stored_size)? } else { &self.map };
        let (mut runs, mut end) = (Vec::new(), 0);
        for pair in map.chunks(2) {
            let &[offset, length] = pair else { return Err(damaged()) };
            end = offset.checked_add(length).filter(|next| end <= offset && *next <= size).ok_or_else(damaged)?;
            runs.push(offset..end);
        }
        if runs.iter().map(|run| run.end - run.start).sum::<u64>() != stored_size {
            return Err(damaged());
        }
        runs.push(size..size);
        runs.reverse();
        Ok(Box::new(Expanded { stored, runs, position: 0 }))
    }
}

/// Reads a count of runs and then their numbers, one to a line, padded to whole blocks. Takes those from `stored_size`.
fn read_map(stored: &mut dyn Read, stored_size: &mut u64) -> io::Result<Vec<u64>> {
    let (mut numbers, mut digits, mut block) = (Vec::<u64>::new(), Vec::new(), [0; BLOCK_BYTES as usize]);
    loop {
        *stored_size = stored_size.checked_sub(BLOCK_BYTES).ok_or_else(damaged)?;
        stored.read_exact(&mut block)?;
        for byte in block {
            if byte != b'\n' && digits.len() < 32 {
                digits.push(byte);
                continue;
            }
            numbers.push(number(&std::mem::take(&mut digits))?);
            if byte != b'\n' || numbers[0] > MAX_NUMBERS / 2 {
                return Err(damaged());
            }
            if numbers.len() as u64 > numbers[0] * 2 {
                return Ok(numbers.split_off(1));
            }
        }
    }
}

/// Runs of data, with zeros between them.
struct Expanded<'a> {
    stored: &'a mut dyn Read,
    /// The runs that are still to be read, in reverse order.
    runs: Vec<Range<u64>>,
    position: u64,
}

impl Read for Expanded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.runs.pop_if(|run| run.end <= self.position).is_some() {}
        let Some(run) = self.runs.last() else { return Ok(0) };
        let is_hole = self.position < run.start;
        let length = (if is_hole { run.start } else { run.end } - self.position).min(buffer.len() as u64);
        let part = &mut buffer[..length as usize];
        if is_hole {
            part.fill(0);
        } else {
            self.stored.read_exact(part)?;
        }
        self.position += length;
        Ok(part.len())
    }
}
