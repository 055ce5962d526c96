//! Ed25519 identities, the trust decisions made about them, and the TLS configuration that proves them.
//!
//! Both sides present a raw public key (RFC 7250), so there are no certificates and no authority. An [`Identity`] is a
//! private key, kept in a [`MasterKey`] or a [`MinionKey`]. A [`MasterPin`] says which master a minion trusts, and a
//! [`JoinToken`] enrols a new minion. This crate knows nothing of QUIC, jobs or where a master keeps its list of keys.

mod content;
mod files;
mod identity;
mod join;
mod keyring;
pub mod pem;
mod pin;
mod secret;
mod succession;
pub mod tls;
mod trust;

pub use content::{ContentKey, SEALED_CONTENT};
pub use identity::{Fingerprint, Identity, PublicKey};
pub use join::JoinToken;
pub use keyring::{MasterKey, MinionKey};
pub use pin::MasterPin;
pub use secret::MasterSecret;
pub use succession::Holder;
pub use trust::{KeyState, judge_new_key};

#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("cannot use {path}: {cause}")]
    File { path: std::path::PathBuf, cause: String },
    #[error("`{0}` is not a key fingerprint: it has 64 hexadecimal digits, as `master key fingerprint` prints it")]
    Fingerprint(String),
    #[error("that is not a whole join token: `master key token` prints one, which begins with brine-join-1")]
    JoinToken,
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("a stored secret cannot be decrypted with this master's keys")]
    Sealed,
}

impl PkiError {
    fn file(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the kernel supplies randomness");
    bytes
}
