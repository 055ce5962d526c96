//! A token with which a new minion proves that an operator invited it, and learns which master to trust.

use std::fmt;
use std::str::FromStr;

use brine_proto::Digest;

use crate::{Fingerprint, PkiError, random};

const FORMAT: &str = "brine-join-1";
const SECRET_BYTES: usize = 16;

#[derive(Clone)]
pub struct JoinToken {
    pub master: Fingerprint,
    /// The part that is sent, once the master has proved its key.
    pub secret: String,
}

impl JoinToken {
    pub fn generate(master: Fingerprint) -> Self {
        Self { master, secret: hex::encode(random::<SECRET_BYTES>()) }
    }

    /// The master stores only this digest of a secret.
    pub fn digest(secret: &str) -> Digest {
        Digest::of(secret.as_bytes())
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT}.{}.{}", self.master, self.secret)
    }
}

impl FromStr for JoinToken {
    type Err = PkiError;

    fn from_str(text: &str) -> Result<Self, PkiError> {
        match text.trim_start_matches('\u{feff}').trim().split('.').collect::<Vec<_>>()[..] {
            [FORMAT, master, secret] if hex::decode(secret).is_ok_and(|bytes| bytes.len() == SECRET_BYTES) => {
                Ok(Self { master: master.parse().map_err(|_| PkiError::JoinToken)?, secret: secret.to_lowercase() })
            }
            _ => Err(PkiError::JoinToken),
        }
    }
}
