//! Passwords are hashed and compared here, so that the server never sees one.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_api::arguments::Argument;
use brine_api::{Error, Result, fail};
use brine_proto::Value;
use md5::{Digest, Md5};

const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// A role can store its own hash, and must not be able to keep a run busy with it.
const MAX_ITERATIONS: u32 = 1_000_000;

/// The argument `encrypted`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    /// Either hash will do, and a new one follows the server's `password_encryption`.
    Any,
    Md5,
    Scram,
    Plain,
}

impl Argument for Method {
    fn kind() -> String {
        "`scram-sha-256`, `md5` or `True`".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        match value.to_string().to_lowercase().as_str() {
            "true" | "" => Ok(Self::Any),
            "md5" => Ok(Self::Md5),
            "scram-sha-256" => Ok(Self::Scram),
            "false" => Ok(Self::Plain),
            _ => Err(format!("must be {}, not `{value}`", Self::kind())),
        }
    }

    fn nothing() -> Option<Self> {
        Some(Self::Any)
    }
}

impl Method {
    /// Whether `stored` is an acceptable hash of the role's password.
    pub(super) fn matches(self, role: &str, password: &str, stored: &str) -> bool {
        if is_hash(password) {
            return password == stored;
        }
        match scram_parameters(stored) {
            Some((iterations, salt)) => {
                self != Self::Md5 && iterations.get() <= MAX_ITERATIONS && scram(password, iterations, &salt) == stored
            }
            None => self != Self::Scram && md5(role, password) == stored,
        }
    }

    /// What to store. `server_default` is the server's `password_encryption`.
    pub(super) fn hash(self, role: &str, password: &str, server_default: &str) -> Result<String> {
        match self {
            _ if is_hash(password) => Ok(password.to_owned()),
            Self::Plain => fail!("PostgreSQL stores no plain passwords, so `encrypted` cannot be False"),
            Self::Md5 => Ok(md5(role, password)),
            Self::Any if server_default != "scram-sha-256" => Ok(md5(role, password)),
            Self::Any | Self::Scram => {
                let mut salt = [0; 16];
                rand::fill(&mut salt).map_err(|_| Error::new("the system gave no random bytes"))?;
                Ok(scram(password, ITERATIONS, &salt))
            }
        }
    }
}

/// Whether the server would store the text as it is.
fn is_hash(text: &str) -> bool {
    let is_md5 =
        |digits: &str| digits.len() == 32 && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    text.strip_prefix("md5").is_some_and(is_md5) || scram_parameters(text).is_some()
}

fn md5(role: &str, password: &str) -> String {
    format!("md5{}", hex::encode(Md5::digest(format!("{password}{role}"))))
}

/// The iterations and the salt of a well-formed SCRAM verifier.
fn scram_parameters(verifier: &str) -> Option<(NonZeroU32, Vec<u8>)> {
    let (parameters, keys) = verifier.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
    let ((iterations, salt), (stored_key, server_key)) = (parameters.split_once(':')?, keys.split_once(':')?);
    let is_key = |key| STANDARD.decode(key).is_ok_and(|key| key.len() == digest::SHA256_OUTPUT_LEN);
    (is_key(stored_key) && is_key(server_key)).then_some((iterations.parse().ok()?, STANDARD.decode(salt).ok()?))
}

/// The verifier of RFC 5802. Like the server, this takes a password as it is if SASLprep refuses it.
fn scram(password: &str, iterations: NonZeroU32, salt: &[u8]) -> String {
    let prepared = stringprep::saslprep(password).ok().filter(|prepared| !prepared.is_empty());
    let mut salted = [0; digest::SHA256_OUTPUT_LEN];
    let secret = prepared.as_deref().unwrap_or(password).as_bytes();
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, secret, &mut salted);
    let key = hmac::Key::new(hmac::HMAC_SHA256, &salted);
    let stored_key = digest::digest(&digest::SHA256, hmac::sign(&key, b"Client Key").as_ref());
    let server_key = hmac::sign(&key, b"Server Key");
    let [salt, stored_key, server_key] =
        [salt, stored_key.as_ref(), server_key.as_ref()].map(|part| STANDARD.encode(part));
    format!("SCRAM-SHA-256${iterations}:{salt}${stored_key}:{server_key}")
}
