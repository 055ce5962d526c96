//! `str.encode` and `bytes.decode`.

use super::Call;
use crate::jinja::fault::{Outcome, bail};
use crate::jinja::value::Val;

#[derive(Clone, Copy)]
enum Charset {
    Utf8,
    /// Each character is one byte, which is at most this.
    Narrow(u8),
    Utf16 {
        has_mark: bool,
    },
}

fn charset(call: &Call<'_>) -> Outcome<Charset> {
    let name = call.string_or("encoding", "utf-8")?;
    Ok(match name.to_lowercase().replace(['-', '_'], "").as_str() {
        "utf8" => Charset::Utf8,
        "ascii" | "usascii" => Charset::Narrow(0x7f),
        "latin1" | "iso88591" => Charset::Narrow(0xff),
        "utf16" => Charset::Utf16 { has_mark: true },
        "utf16le" => Charset::Utf16 { has_mark: false },
        _ => bail!("a template knows the encodings utf-8, ascii, latin-1, utf-16 and utf-16-le, not `{}`", &*name),
    })
}

/// What stands for something that does not fit the encoding.
fn substitute<T>(call: &Call<'_>, replacement: T) -> Outcome<Option<T>> {
    match &*call.string_or("errors", "strict")? {
        "ignore" => Ok(None),
        "replace" => Ok(Some(replacement)),
        _ => bail!("the value does not fit its encoding, and `errors` is neither `ignore` nor `replace`"),
    }
}

pub(super) fn encode(call: &mut Call<'_>) -> Outcome {
    let bytes = match (charset(call)?, call.value.as_str()) {
        (Charset::Narrow(highest), Some(text)) => {
            let byte = |c: char| u8::try_from(c).ok().filter(|byte| *byte <= highest);
            let fitted = |c: char| byte(c).map_or_else(|| substitute(call, b'?'), |byte| Ok(Some(byte))).transpose();
            text.chars().filter_map(fitted).collect::<Outcome<_>>()?
        }
        (Charset::Utf16 { has_mark }, Some(text)) => {
            has_mark.then_some(0xfeff).into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
        }
        _ => call.value.to_bytes()?,
    };
    Ok(Val::bytes(&bytes))
}

pub(super) fn decode(call: &mut Call<'_>) -> Outcome {
    let bytes = call.value.to_bytes()?;
    let characters: Vec<Option<char>> = match charset(call)? {
        Charset::Utf8 => {
            let broken = |chunk: &std::str::Utf8Chunk<'_>| (!chunk.invalid().is_empty()).then_some(None);
            bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars().map(Some).chain(broken(&chunk))).collect()
        }
        Charset::Narrow(highest) => bytes.iter().map(|&byte| (byte <= highest).then_some(byte.into())).collect(),
        Charset::Utf16 { has_mark } => {
            let (units, odd) = bytes.strip_prefix(b"\xff\xfe").filter(|_| has_mark).unwrap_or(&bytes).as_chunks();
            let whole = char::decode_utf16(units.iter().copied().map(u16::from_le_bytes)).map(Result::ok);
            whole.chain(odd.iter().map(|_| None)).collect()
        }
    };
    let fitted = |c: Option<char>| if c.is_some() { Ok(c) } else { substitute(call, char::REPLACEMENT_CHARACTER) };
    Ok(characters.into_iter().filter_map(|c| fitted(c).transpose()).collect::<Outcome<String>>()?.into())
}
