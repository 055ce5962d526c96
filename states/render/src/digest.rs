//! The digests that filters and `hashutil` offer.

use aws_lc_rs::{digest, hmac};
use md5::Digest;

/// `algorithm` is named as in Python's `hashlib`.
pub fn digest(algorithm: &str, data: &[u8]) -> Result<Vec<u8>, String> {
    let algorithm = match algorithm {
        "md5" => return Ok(md5::Md5::digest(data).to_vec()),
        "sha1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "sha224" => &digest::SHA224,
        "sha256" => &digest::SHA256,
        "sha384" => &digest::SHA384,
        "sha512" => &digest::SHA512,
        _ => return Err(format!("`{algorithm}` is not a digest; use md5, sha1, sha224, sha256, sha384 or sha512")),
    };
    Ok(digest::digest(algorithm, data).as_ref().to_vec())
}

pub fn hex_digest(algorithm: &str, data: &[u8]) -> Result<String, String> {
    digest(algorithm, data).map(hex::encode)
}

pub fn hmac_sha256(key: &[u8], data: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data).as_ref().to_vec()
}

/// From the system's secure source, since templates make passwords of them.
pub fn random_bytes(count: usize) -> Result<Vec<u8>, String> {
    let mut bytes = vec![0; count];
    aws_lc_rs::rand::fill(&mut bytes).map(|()| bytes).map_err(|_| "the system has no random numbers to give".to_owned())
}

/// `length` characters, each drawn evenly from `alphabet`.
pub fn random_text(alphabet: &[char], length: usize) -> Result<String, String> {
    if alphabet.is_empty() || length > 1 << 20 {
        return Err("random text needs some characters to draw from, and a length of at most 1048576".to_owned());
    }
    let pick = |bytes: &[u8; 8]| alphabet[(u64::from_ne_bytes(*bytes) % alphabet.len() as u64) as usize];
    Ok(random_bytes(length * 8)?.as_chunks().0.iter().map(pick).collect())
}
