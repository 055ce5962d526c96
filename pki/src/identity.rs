use std::fmt;
use std::path::Path;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes};
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};

use crate::{PkiError, files, random};

/// A private key. It is kept as PKCS #8 PEM, which `openssl pkey` reads.
pub struct Identity(SigningKey);

impl Identity {
    pub fn generate() -> Self {
        Self(SigningKey::from_bytes(&random()))
    }

    pub fn load_or_create(path: &Path) -> Result<Self, PkiError> {
        Self::parse(path, &files::read_or_create(path, || Self::generate().pem())?)
    }

    pub(crate) fn load(path: &Path) -> Result<Option<Self>, PkiError> {
        files::read(path)?.map(|pem| Self::parse(path, &pem)).transpose()
    }

    pub(crate) fn parse(path: &Path, pem: &str) -> Result<Self, PkiError> {
        SigningKey::from_pkcs8_pem(pem)
            .map(Self)
            .map_err(|_| PkiError::file(path, "it is not an Ed25519 private key in PEM form"))
    }

    pub(crate) fn pem(&self) -> String {
        self.pkcs8().to_pkcs8_pem(LineEnding::LF).expect("any key encodes").to_string()
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }

    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub(crate) fn private_der(&self) -> Vec<u8> {
        self.pkcs8().to_pkcs8_der().expect("any key encodes").as_bytes().to_vec()
    }

    pub(crate) fn public_der(&self) -> Vec<u8> {
        self.0.verifying_key().to_public_key_der().expect("any key encodes").into_vec()
    }

    /// Leaves out the public key, since OpenSSL does not accept that form.
    fn pkcs8(&self) -> KeypairBytes {
        KeypairBytes { secret_key: self.0.to_bytes(), public_key: None }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({})", self.public_key().fingerprint())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    /// Reads the key that a TLS peer presented. A weak key is refused, since anyone can sign for it.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        VerifyingKey::from_public_key_der(der).ok().filter(|key| !key.is_weak()).map(|key| Self(key.to_bytes()))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(digest(&SHA256, &self.0).as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

/// The SHA-256 of a public key's 32 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Colons between the digits are allowed.
impl FromStr for Fingerprint {
    type Err = PkiError;

    fn from_str(text: &str) -> Result<Self, PkiError> {
        hex::FromHex::from_hex(text.trim().replace(':', "")).map(Self).map_err(|_| PkiError::Fingerprint(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_key_is_made_once_and_private() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pki/minion.key");
        let first = Identity::load_or_create(&path).unwrap();
        assert_eq!(Identity::load_or_create(&path).unwrap().public_key(), first.public_key());
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        assert_eq!(PublicKey::from_der(&first.public_der()), Some(first.public_key()));
    }

    #[test]
    fn a_damaged_key_is_reported_and_kept() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "damaged").unwrap();
        assert!(Identity::load_or_create(file.path()).unwrap_err().to_string().contains("not an Ed25519"));
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "damaged");
    }
}
