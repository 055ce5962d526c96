//! Every Salt minion can read every file of the master's tree. So a secret for one minion is encrypted to the RSA key
//! under which the Salt master has accepted it.

use std::path::Path;

use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der};
use aws_lc_rs::rsa::{
    KeyPair, OAEP_SHA256_MGF1SHA256, OaepPrivateDecryptingKey, OaepPublicEncryptingKey, PrivateDecryptingKey,
    PublicEncryptingKey,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer};

/// Keeps the key from being used to open anything but such a secret.
const LABEL: &[u8] = b"brine join token";

fn unusable(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot use the key {}: {cause}", path.display())
}

/// Returns Base64.
pub fn seal(public_key: &Path, secret: &str) -> Result<String, String> {
    let der = SubjectPublicKeyInfoDer::from_pem_file(public_key).map_err(|error| unusable(public_key, error))?;
    let key = PublicEncryptingKey::from_der(&der).ok().and_then(|key| OaepPublicEncryptingKey::new(key).ok());
    let key = key.ok_or_else(|| unusable(public_key, "it is no RSA key of at least 2048 bits"))?;
    let mut buffer = vec![0; key.ciphertext_size()];
    let sealed = key.encrypt(&OAEP_SHA256_MGF1SHA256, secret.as_bytes(), &mut buffer, Some(LABEL));
    Ok(BASE64_STANDARD.encode(sealed.map_err(|_| unusable(public_key, "it is too short"))?))
}

pub fn unseal(private_key: &Path, sealed: &str) -> Result<String, String> {
    let der = PrivateKeyDer::from_pem_file(private_key).map_err(|error| unusable(private_key, error))?;
    let open = || {
        let pair = KeyPair::from_der(der.secret_der()).or_else(|_| KeyPair::from_pkcs8(der.secret_der())).ok()?;
        let pkcs8: Pkcs8V1Der<'_> = pair.as_der().ok()?;
        let key = OaepPrivateDecryptingKey::new(PrivateDecryptingKey::from_pkcs8(pkcs8.as_ref()).ok()?).ok()?;
        let (sealed, mut buffer) = (BASE64_STANDARD.decode(sealed.trim()).ok()?, vec![0; key.min_output_size()]);
        String::from_utf8(key.decrypt(&OAEP_SHA256_MGF1SHA256, &sealed, &mut buffer, Some(LABEL)).ok()?.to_vec()).ok()
    };
    open().ok_or_else(|| unusable(private_key, "the token was not encrypted to it"))
}
