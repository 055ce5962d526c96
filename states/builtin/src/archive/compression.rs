//! Recognises a tar archive's compression by its first bytes, and undoes it.

use std::io::{self, BufRead, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;

type Input<'a> = Box<dyn BufRead + 'a>;
type ZstdDecoder<'a> = zstd::stream::read::Decoder<'static, Input<'a>>;

pub(super) fn decompressed<'a>(mut input: Input<'a>) -> io::Result<Box<dyn Read + 'a>> {
    match input.fill_buf()? {
        start if start.get(257..262) == Some(b"ustar") => Ok(input),
        [0x1f, 0x8b, ..] => Streams::read(input, |input| Ok(GzDecoder::new(input)), GzDecoder::into_inner),
        [b'B', b'Z', b'h', ..] => Streams::read(input, |input| Ok(BzDecoder::new(input)), BzDecoder::into_inner),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Ok(Box::new(lzma_rust2::XzReader::new(input, true))),
        [0x5d, 0, 0, ..] => Ok(Box::new(lzma_rust2::LzmaReader::new_mem_limit(input, u32::MAX, None)?)),
        // The second is a skippable frame, with which `pzstd` begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Streams::read(input, |input| Ok(ZstdDecoder::with_buffer(input)?.single_frame()), ZstdDecoder::finish)
        }
        _ => Ok(input),
    }
}

/// Compressed streams, one after the other. Zeros may follow each, since `bsdtar` pads what it writes to a pipe.
struct Streams<'a, D> {
    current: Option<D>,
    open: fn(Input<'a>) -> io::Result<D>,
    close: fn(D) -> Input<'a>,
}

impl<'a, D: Read + 'a> Streams<'a, D> {
    fn read(
        input: Input<'a>,
        open: fn(Input<'a>) -> io::Result<D>,
        close: fn(D) -> Input<'a>,
    ) -> io::Result<Box<dyn Read + 'a>> {
        Ok(Box::new(Self { current: Some(open(input)?), open, close }))
    }
}

impl<D: Read> Read for Streams<'_, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = self.current.as_mut().filter(|_| !buffer.is_empty()) {
            let length = decoder.read(buffer)?;
            if length > 0 {
                return Ok(length);
            }
            if let Some(mut input) = self.current.take().map(self.close)
                && has_more_than_zeros(&mut input)?
            {
                self.current = Some((self.open)(input)?);
            }
        }
        Ok(0)
    }
}

/// Consumes the zeros.
fn has_more_than_zeros(input: &mut Input) -> io::Result<bool> {
    loop {
        let bytes = input.fill_buf()?;
        match bytes.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => input.consume(zeros),
        }
    }
}
