//! Salt's filters for digests, base64, random values and dates.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::{Builtin, Call};
use crate::digest::{digest, hex_digest, hmac_sha256, random_bytes, random_text};
use crate::jinja::budget;
use crate::jinja::fault::{Fault, Outcome, bail};
use crate::jinja::value::Val;

/// The namespace from which Salt's `uuid` filter derives its results.
const UUID_NAMESPACE: u128 = 0x9163_3ebf_1c86_5e33_935a_2806_1f4b_480e;

pub(super) const FILTERS: &[Builtin] = &[
    Builtin("md5", "", hash),
    Builtin("sha1", "", hash),
    Builtin("sha256", "", hash),
    Builtin("sha512", "", hash),
    Builtin("hmac", "shared_secret challenge_hmac", |call| {
        Ok((STANDARD.encode(signature(call)?) == *call.string("challenge_hmac")?).into())
    }),
    Builtin("hmac_compute", "shared_secret", |call| Ok(hex::encode(signature(call)?).into())),
    Builtin("to_bytes", "encoding errors", super::charsets::encode),
    Builtin("base64_encode", "", |call| Ok(STANDARD.encode(call.value.to_bytes()?).into())),
    Builtin("base64_decode", "", |call| {
        let digits = call.text()?.replace(|c: char| c.is_whitespace() || c == '=', "");
        let bytes = STANDARD_NO_PAD.decode(digits).map_err(|_| Fault::new("the text is not valid base64"))?;
        Ok(str::from_utf8(&bytes).map_or_else(|_| Val::bytes(&bytes), Val::from))
    }),
    Builtin("uuid", "", |call| {
        let mut bytes = digest("sha1", &[&UUID_NAMESPACE.to_be_bytes()[..], &call.value.to_bytes()?].concat())
            .map_err(Fault::new)?;
        (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x50, bytes[8] & 0x3f | 0x80);
        Ok([0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-").into())
    }),
    Builtin("random_hash rand_str", "hash_type", |call| {
        let algorithm = call.string_or("hash_type", "md5")?;
        random_bytes(32).and_then(|seed| hex_digest(&algorithm, &seed)).map(Val::from).map_err(Fault::new)
    }),
    Builtin("random_str", "", |call| {
        let alphabet: Vec<char> = ('a'..='z').chain('A'..='Z').chain('0'..='9').collect();
        random_text(&alphabet, call.value.need_int()?.unsigned_abs() as usize).map(Val::from).map_err(Fault::new)
    }),
    Builtin("random_shuffle", "seed", |call| shuffled(call).map(Val::from)),
    Builtin("random_sample", "size seed", |call| {
        let (items, size) = (shuffled(call)?, call.size("size", 1)?);
        items
            .get(..size)
            .map(|sample| sample.to_vec().into())
            .ok_or_else(|| Fault::new("the sample is larger than the list"))
    }),
    Builtin("strftime date_format", "format", |call| {
        let format = call.string_or("format", "%Y-%m-%d")?.replace("%f", "%6f");
        let text = jiff::fmt::strtime::format(&format, &moment(&call.value)?);
        text.map(Val::from).map_err(|error| Fault::new(format!("cannot format the date: {error}")))
    }),
];

fn hash(call: &mut Call<'_>) -> Outcome {
    let data = call.value.to_bytes()?;
    budget::spend(data.len() / 64)?;
    hex_digest(call.builtin.name(), &data).map(Val::from).map_err(Fault::new)
}

fn signature(call: &Call<'_>) -> Outcome<Vec<u8>> {
    Ok(hmac_sha256(&call.required("shared_secret")?.to_bytes()?, &call.value.to_bytes()?))
}

/// A seed gives the same order on every run, though not the one that Python's generator gives.
fn shuffled(call: &Call<'_>) -> Outcome<Vec<Val>> {
    let seed = call
        .optional("seed")
        .map_or_else(|| Ok(random_bytes(16)), |seed| seed.to_bytes().map(Ok))?
        .map_err(Fault::new)?;
    let mut items: Vec<_> = (0_u64..).zip(call.value.items()?).collect();
    budget::spend(items.len() * 8)?;
    items.sort_by_cached_key(|(index, _)| hmac_sha256(&seed, &index.to_be_bytes()));
    Ok(items.into_iter().map(|(_, item)| item).collect())
}

fn moment(value: &Val) -> Outcome<ZonedDateTime> {
    let text = value.to_text()?;
    let local = |time: Timestamp| time.to_zoned_datetime(TimeZone::system());
    let from_seconds = || Timestamp::from_microsecond((text.parse::<f64>().ok()? * 1e6) as i64).ok().map(local);
    let from_date = || text.replace('/', "-").parse::<DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok();
    match &*text {
        "None" | "now" | "today" => Ok(local(Timestamp::now())),
        _ if let Some(moment) = from_seconds().or_else(from_date) => Ok(moment),
        other => bail!("`{other}` is not a date; write it as 2024-01-31 10:20:30, or as seconds since 1970"),
    }
}
