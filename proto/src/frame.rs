//! Framing: a four-byte big-endian length, then that many bytes of MessagePack.
//!
//! Structs are encoded with their field names, so a later release can add fields that an earlier one skips.

use std::io::{self, Read, Write};

use rmp::Marker;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const HEADER_BYTES: usize = 4;
/// The most that a peer may send before its key is accepted.
pub const MAX_GREETING_BYTES: usize = 4 << 10;
/// The largest frame between a master and a minion.
pub const MAX_FRAME_BYTES: usize = 32 << 20;
/// The largest frame between processes of one host, where one frame holds all of a minion's results.
pub const MAX_LOCAL_FRAME_BYTES: usize = 1 << 30;
/// How deep data may nest in a frame.
pub const MAX_DEPTH: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("a message is malformed: {0}")]
    Malformed(#[from] rmp_serde::decode::Error),
    #[error("the connection ended")]
    Closed,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for FrameError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset) {
            Self::Closed
        } else {
            Self::Io(error)
        }
    }
}

/// A message without a length, as stores and journals keep it.
pub fn to_bytes(message: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(message).expect("messages are plain data, and memory takes any length")
}

pub fn from_bytes<T: DeserializeOwned>(body: &[u8]) -> Result<T, FrameError> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(body);
    decoder.set_max_depth(MAX_DEPTH);
    Ok(T::deserialize(&mut decoder)?)
}

/// How many values, keys and containers a message holds, found without decoding it. One byte can be an item that
/// takes dozens in memory, so a limit on bytes alone limits little.
pub fn items(mut body: &[u8]) -> usize {
    let mut count = 0;
    while let Some((&marker, rest)) = body.split_first() {
        let counted = |width: usize| {
            rest.iter()
                .take(width)
                .fold(0, |length: usize, &byte| length << 8 | usize::from(byte))
                .saturating_add(width)
        };
        let payload = match Marker::from_u8(marker) {
            Marker::FixStr(length) => length.into(),
            Marker::U8 | Marker::I8 => 1,
            Marker::U16 | Marker::I16 | Marker::Array16 | Marker::Map16 | Marker::FixExt1 => 2,
            Marker::FixExt2 => 3,
            Marker::U32 | Marker::I32 | Marker::F32 | Marker::Array32 | Marker::Map32 => 4,
            Marker::FixExt4 => 5,
            Marker::U64 | Marker::I64 | Marker::F64 => 8,
            Marker::FixExt8 => 9,
            Marker::FixExt16 => 17,
            Marker::Str8 | Marker::Bin8 => counted(1),
            Marker::Str16 | Marker::Bin16 => counted(2),
            Marker::Str32 | Marker::Bin32 => counted(4),
            Marker::Ext8 => counted(1) + 1,
            Marker::Ext16 => counted(2) + 1,
            Marker::Ext32 => counted(4).saturating_add(1),
            _ => 0,
        };
        body = rest.get(payload..).unwrap_or_default();
        count += 1;
    }
    count
}

/// About the memory that a message takes once it is decoded.
pub fn weight(body: &[u8]) -> u64 {
    body.len() as u64 + 32 * items(body) as u64
}

pub fn encode(message: &impl Serialize, limit: usize) -> Result<Vec<u8>, FrameError> {
    let mut frame = vec![0; HEADER_BYTES];
    rmp_serde::encode::write_named(&mut frame, message).expect("messages are plain data");
    let size = within(frame.len() - HEADER_BYTES, limit)?;
    frame[..HEADER_BYTES].copy_from_slice(&(size as u32).to_be_bytes());
    Ok(frame)
}

/// The length of the body that follows `header`.
pub fn body_length(header: [u8; HEADER_BYTES], limit: usize) -> Result<usize, FrameError> {
    within(u32::from_be_bytes(header) as usize, limit)
}

fn within(size: usize, limit: usize) -> Result<usize, FrameError> {
    if size > limit { Err(FrameError::TooLarge { size, limit }) } else { Ok(size) }
}

pub fn read<T: DeserializeOwned>(reader: &mut impl Read, limit: usize) -> Result<T, FrameError> {
    let mut header = [0; HEADER_BYTES];
    reader.read_exact(&mut header)?;
    let mut body = vec![0; body_length(header, limit)?];
    reader.read_exact(&mut body)?;
    from_bytes(&body)
}

pub fn write(writer: &mut impl Write, message: &impl Serialize) -> Result<(), FrameError> {
    Ok(writer.write_all(&encode(message, MAX_LOCAL_FRAME_BYTES)?)?)
}
