use brine_proto::frame::{self, FrameError, HEADER_BYTES};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Not safe to cancel and call again: a partly read frame is lost.
pub async fn read_frame<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<T, FrameError> {
    let length = read_length(stream, limit).await?;
    frame::from_bytes(&read_body(stream, length).await?)
}

pub async fn read_length(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> Result<usize, FrameError> {
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header).await?;
    frame::body_length(header, limit)
}

pub async fn read_body(stream: &mut (impl AsyncRead + Unpin), length: usize) -> Result<Vec<u8>, FrameError> {
    // Memory follows the bytes that arrive, not the length that a peer claims.
    let mut body = Vec::with_capacity(length.min(64 << 10));
    if stream.take(length as u64).read_to_end(&mut body).await? < length {
        return Err(FrameError::Closed);
    }
    Ok(body)
}

pub async fn write_frame(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
    limit: usize,
) -> Result<(), FrameError> {
    Ok(stream.write_all(&frame::encode(message, limit)?).await?)
}
