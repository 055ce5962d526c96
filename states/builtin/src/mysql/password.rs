//! Compares a password with what an authentication plugin has stored. Trying to log in would not do: the account may be
//! for another host, and failures can lock it.

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use curve25519_dalek::EdwardsPoint;

pub(super) const NATIVE: &str = "mysql_native_password";
pub(super) const CACHING_SHA2: &str = "caching_sha2_password";
const SHA256_PASSWORD: &str = "sha256_password";
pub(super) const ED25519: &str = "ed25519";

const SALT_BYTES: usize = 20;

/// Whether the plugin keeps a password of its own, rather than asking the system or a directory.
pub(super) fn takes_password(plugin: &str) -> bool {
    [NATIVE, CACHING_SHA2, SHA256_PASSWORD, ED25519, "parsec", "mysql_old_password"].contains(&plugin)
}

/// What a plugin that uses no salt stores.
pub(super) fn hash(plugin: &str, password: &str) -> Option<String> {
    match plugin {
        NATIVE => {
            let once = digest(&SHA1_FOR_LEGACY_USE_ONLY, password.as_bytes());
            Some(format!("*{}", hex::encode_upper(digest(&SHA1_FOR_LEGACY_USE_ONLY, once.as_ref()))))
        }
        ED25519 => {
            let scalar = *digest(&SHA512, password.as_bytes()).as_ref().first_chunk()?;
            Some(STANDARD_NO_PAD.encode(EdwardsPoint::mul_base_clamped(scalar).compress().as_bytes()))
        }
        _ => None,
    }
}

/// `None` if Brine does not know the plugin's hash.
pub(super) fn matches(plugin: &str, password: &str, stored: &[u8]) -> Option<bool> {
    // `$A$`, the thousands of rounds as three hexadecimal digits, `$`, the salt and the digest.
    let caching_sha2 = || {
        let (rounds, rest) = stored.strip_prefix(b"$A$")?.split_at_checked(3)?;
        let rounds = usize::from_str_radix(str::from_utf8(rounds).ok()?, 16).ok()? * 1000;
        let (salt, digest) = rest.strip_prefix(b"$")?.split_at_checked(SALT_BYTES)?;
        Some(sha256_crypt(password.as_bytes(), salt, rounds) == digest)
    };
    // `$5$`, the salt, `$` and the digest.
    let sha256 = || {
        let (salt, rest) = stored.strip_prefix(b"$5$")?.split_at_checked(SALT_BYTES)?;
        Some(sha256_crypt(password.as_bytes(), salt, 5000) == rest.strip_prefix(b"$")?)
    };
    match plugin {
        CACHING_SHA2 => Some(caching_sha2() == Some(true)),
        SHA256_PASSWORD => Some(sha256() == Some(true)),
        _ => hash(plugin, password).map(|hash| hash.as_bytes() == stored),
    }
}

/// The encoded digest of SHA-crypt. The `sha-crypt` crate cuts a salt at the standard's 16 bytes, and MySQL's has 20.
fn sha256_crypt(password: &[u8], salt: &[u8], rounds: usize) -> Vec<u8> {
    const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let sum = |parts: &[&[u8]]| {
        let mut context = Context::new(&SHA256);
        parts.iter().for_each(|part| context.update(part));
        context.finish().as_ref().to_vec()
    };
    let stretched = |bytes: &[u8], length: usize| bytes.iter().copied().cycle().take(length).collect::<Vec<u8>>();

    let alternate = sum(&[password, salt, password]);
    let mut start = [password, salt, &stretched(&alternate, password.len())].concat();
    for bit in 0..usize::BITS - password.len().leading_zeros() {
        start.extend(if password.len() >> bit & 1 == 1 { &alternate } else { password });
    }
    let mut state = sum(&[&start]);
    let password = stretched(&sum(&[&password.repeat(password.len())]), password.len());
    let salt = stretched(&sum(&[&salt.repeat(16 + usize::from(state[0]))]), salt.len());
    for round in 0..rounds {
        let (first, last) = if round % 2 == 1 { (&password, &state) } else { (&state, &password) };
        state =
            sum(&[first, if round % 3 == 0 { &[] } else { &salt }, if round % 7 == 0 { &[] } else { &password }, last]);
    }

    let triples = (0..10).map(|group| ([0, 10, 20].map(|offset| state[(group * 21 + offset) % 30]), 4));
    let encode = |([high, middle, low], digits): ([u8; 3], u32)| {
        (0..digits)
            .map(move |digit| ALPHABET[(u32::from_be_bytes([0, high, middle, low]) >> (6 * digit) & 63) as usize])
    };
    triples.chain([([0, state[31], state[30]], 3)]).flat_map(encode).collect()
}
