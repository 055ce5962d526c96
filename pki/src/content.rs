//! Encrypts content so that equal content comes out equal, and can be stored and compared by its hash.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};

/// What all such content begins with.
pub const SEALED_CONTENT: &[u8] = b"brine-sealed-1\0";

#[derive(Clone, Serialize, Deserialize)]
pub struct ContentKey(pub(crate) [u8; 32]);

impl ContentKey {
    /// For content that lasts only as long as this process.
    pub fn random() -> Self {
        Self(crate::random())
    }

    pub fn seal(&self, mut plain: Vec<u8>) -> Vec<u8> {
        // A nonce that is a keyed hash of the content repeats only when the content does.
        let hash = blake3::keyed_hash(&blake3::derive_key("brine content nonce 1", &self.0), &plain);
        let nonce: [u8; NONCE_LEN] = *hash.as_bytes().first_chunk().expect("a hash is longer than a nonce");
        self.cipher()
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut plain)
            .expect("content is far below the cipher's limit");
        [SEALED_CONTENT, &nonce, &plain].concat()
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, encrypted) = sealed.strip_prefix(SEALED_CONTENT)?.split_first_chunk()?;
        let mut buffer = encrypted.to_vec();
        let plain = self.cipher().open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut buffer);
        let length = plain.ok()?.len();
        buffer.truncate(length);
        Some(buffer)
    }

    fn cipher(&self) -> LessSafeKey {
        let key = UnboundKey::new(&AES_256_GCM, &blake3::derive_key("brine content cipher 1", &self.0));
        LessSafeKey::new(key.expect("the key has the cipher's length"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_content_under_one_key_comes_out_equal() {
        let (key, other) = (ContentKey([1; 32]), ContentKey([2; 32]));
        let sealed = key.seal(b"password: one".to_vec());
        assert_eq!(sealed, key.seal(b"password: one".to_vec()));
        let nonce = SEALED_CONTENT.len()..SEALED_CONTENT.len() + NONCE_LEN;
        assert_ne!(sealed[nonce.clone()], key.seal(b"password: two".to_vec())[nonce]);
        assert_eq!((key.open(&sealed), other.open(&sealed)), (Some(b"password: one".to_vec()), None));
    }
}
