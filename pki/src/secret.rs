//! Keys that a master derives from one stored secret, so that they outlive both a restart and its signing key.

use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::{ContentKey, PkiError, files, random};

const FILE_FORMAT: &str = "brine-secret-1 ";
const SEALED_FORMAT: u8 = 1;

pub struct MasterSecret([u8; 32]);

impl MasterSecret {
    pub fn load_or_create(path: &Path) -> Result<Self, PkiError> {
        let text = files::read_or_create(path, || format!("{FILE_FORMAT}{}\n", hex::encode(random::<32>())))?;
        let secret = text.trim().strip_prefix(FILE_FORMAT).and_then(|digits| hex::FromHex::from_hex(digits).ok());
        secret.map(Self).ok_or_else(|| PkiError::file(path, "it is not a master's secret"))
    }

    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(purpose, &self.0)
    }

    /// The key for the pillar's sources in snapshots. It decrypts nothing else, so a process that renders pillar may
    /// have it.
    pub fn pillar_key(&self) -> ContentKey {
        ContentKey(self.derive("brine pillar sources 1"))
    }

    /// Derives a different secret for each of the masters that share this one.
    pub fn for_master(&self, name: &str) -> Self {
        Self(blake3::keyed_hash(&self.derive("brine one master 1"), name.as_bytes()).into())
    }

    /// Encrypts `plain` so that it opens only for the same `owner`.
    pub fn seal(&self, owner: &str, mut plain: Vec<u8>) -> Vec<u8> {
        let nonce = random::<NONCE_LEN>();
        self.cipher()
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(owner), &mut plain)
            .expect("arguments are far below the cipher's limit");
        [&[SEALED_FORMAT], nonce.as_slice(), &plain].concat()
    }

    pub fn open(&self, owner: &str, sealed: &[u8]) -> Result<Vec<u8>, PkiError> {
        let parts = sealed.strip_prefix(&[SEALED_FORMAT]).and_then(<[u8]>::split_first_chunk);
        let (nonce, encrypted) = parts.ok_or(PkiError::Sealed)?;
        let mut buffer = encrypted.to_vec();
        let plain = self.cipher().open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(owner), &mut buffer);
        plain.map(|plain| plain.to_vec()).map_err(|_| PkiError::Sealed)
    }

    fn cipher(&self) -> LessSafeKey {
        let key = UnboundKey::new(&AES_256_GCM, &self.derive("brine sealed arguments 1"));
        LessSafeKey::new(key.expect("the key has the cipher's length"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sealed_data_opens_only_for_its_owner_and_master() {
        let secret = MasterSecret([1; 32]);
        let sealed = secret.seal("job 1", b"hunter2".to_vec());
        assert_eq!(secret.open("job 1", &sealed).unwrap(), b"hunter2");
        assert!(secret.open("job 2", &sealed).is_err());
        assert!(MasterSecret([2; 32]).open("job 1", &sealed).is_err());
    }
}
