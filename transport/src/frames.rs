use brine_proto::frame::{self, FrameError, HEADER_BYTES};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Not safe to cancel and call again: a partly read frame is lost.
pub async fn read_frame<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<T, FrameError> {
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header).await?;
    let length = frame::body_length(header, limit)?;
    // Memory follows the bytes that arrive, not the length that a peer claims.
    let mut body = Vec::with_capacity(length.min(64 << 10));
    if stream.take(length as u64).read_to_end(&mut body).await? < length {
        return Err(FrameError::Closed);
    }
    frame::from_bytes(&body)
}

pub async fn write_frame(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
    limit: usize,
) -> Result<(), FrameError> {
    Ok(stream.write_all(&frame::encode(message, limit)?).await?)
}
