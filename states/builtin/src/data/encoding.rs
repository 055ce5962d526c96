//! Digests, base64 and random values.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use brine_api::function::{Function, computes};
use brine_api::{Call, Context, Error, Result, fail};
use brine_proto::Value;
use brine_render::digest::{hex_digest, hmac_sha256, random_bytes, random_text};

use super::lookup::integer;

const PUNCTUATION: &str = "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~";

pub(super) const FUNCTIONS: &[Function] = &[
    computes("hashutil.digest", "instr, checksum='md5'", "The digest of text, in hexadecimal.", |_, call| {
        digest(&call.optional_text("checksum")?.unwrap_or_else(|| "md5".to_owned()), &bytes(call, "instr"))
    }),
    computes("hashutil.md5_digest", "instr", "The MD5 digest of text.", |_, call| digest("md5", &bytes(call, "instr"))),
    computes("hashutil.sha256_digest", "instr", "The SHA-256 digest of text.", |_, call| {
        digest("sha256", &bytes(call, "instr"))
    }),
    computes("hashutil.sha512_digest", "instr", "The SHA-512 digest of text.", |_, call| {
        digest("sha512", &bytes(call, "instr"))
    }),
    computes("hashutil.base64_b64encode", "instr", "Text in base64.", |_, call| {
        Ok(STANDARD.encode(bytes(call, "instr")).into())
    }),
    computes("hashutil.base64_encodestring", "instr", "Text in base64, in lines of 76 characters.", |_, call| {
        Ok(bytes(call, "instr").chunks(57).map(|line| STANDARD.encode(line) + "\n").collect::<String>().into())
    }),
    computes("hashutil.base64_b64decode", "instr", "What base64 text stands for.", decode),
    computes("hashutil.base64_decodestring", "instr", "The same as `hashutil.base64_b64decode`.", decode),
    computes(
        "hashutil.hmac_compute",
        "string, shared_secret",
        "The HMAC-SHA256 of text, in hexadecimal.",
        |_, call| Ok(hex::encode(signature(call)).into()),
    ),
    computes(
        "hashutil.hmac_signature",
        "string, shared_secret, challenge_hmac",
        "Whether a base64 HMAC-SHA256 is that of the text.",
        |_, call| Ok((STANDARD.encode(signature(call)) == call.text("challenge_hmac")?).into()),
    ),
    computes("random.hash", "value, algorithm='sha512'", "The digest of a value.", |_, call| {
        digest(&call.optional_text("algorithm")?.unwrap_or_else(|| "sha512".to_owned()), &bytes(call, "value"))
    }),
    computes(
        "random.get_str",
        "length=20, chars=None, lowercase=True, uppercase=True, digits=True, punctuation=True, whitespace=False",
        "Random text, fit for a password.",
        random_string,
    ),
    computes(
        "random.rand_int",
        "start=1, end=10, seed=None",
        "A random integer between two others, inclusive.",
        |_, call| {
            let seed =
                call.get("seed").map_or_else(|| random_bytes(16).map_err(Error::new), |_| Ok(bytes(call, "seed")))?;
            draw(&seed, integer(call, "start", 1)?, integer(call, "end", 10)?)
        },
    ),
    computes(
        "random.seed",
        "range=10, hash=None",
        "An integer below `range` that is always the same for this minion.",
        |context, call| {
            let seed = call.optional_text("hash")?.unwrap_or_else(|| context.job.settings.minion_id.clone());
            draw(seed.as_bytes(), 0, integer(call, "range", 10)?.saturating_sub(1))
        },
    ),
];

fn bytes(call: &Call, name: &str) -> Vec<u8> {
    call.value(name).as_bytes().map_or_else(|| call.value(name).to_string().into_bytes(), <[u8]>::to_vec)
}

fn digest(algorithm: &str, data: &[u8]) -> Result<Value> {
    hex_digest(algorithm, data).map(Value::Str).map_err(Error::new)
}

fn signature(call: &Call) -> Vec<u8> {
    hmac_sha256(&bytes(call, "shared_secret"), &bytes(call, "string"))
}

fn decode(_: &Context, call: &Call) -> Result<Value> {
    let digits = call.text("instr")?.replace(|c: char| c.is_whitespace() || c == '=', "");
    STANDARD_NO_PAD.decode(digits).map(Value::from_bytes).map_err(|_| Error::new("the text is not valid base64"))
}

fn random_string(_: &Context, call: &Call) -> Result<Value> {
    let classes = [
        ("lowercase", true, ('a'..='z').collect()),
        ("uppercase", true, ('A'..='Z').collect()),
        ("digits", true, ('0'..='9').collect()),
        ("punctuation", true, PUNCTUATION.to_owned()),
        ("whitespace", false, " \t".to_owned()),
    ];
    let chosen = || {
        classes
            .iter()
            .filter(|(name, default, _)| call.flag(name, *default))
            .map(|(.., class)| class.as_str())
            .collect::<String>()
    };
    let alphabet: Vec<char> = call.optional_text("chars")?.unwrap_or_else(chosen).chars().collect();
    random_text(&alphabet, integer(call, "length", 20)?.unsigned_abs() as usize).map(Value::Str).map_err(Error::new)
}

fn draw(seed: &[u8], low: i64, high: i64) -> Result<Value> {
    if low > high {
        fail!("there is no integer from {low} up to {high}");
    }
    let random = hmac_sha256(seed, b"").first_chunk().map_or(0, |&bytes| u128::from_be_bytes(bytes));
    Ok(low.wrapping_add((random % (u128::from(low.abs_diff(high)) + 1)) as i64).into())
}
