//! TLS 1.3 with raw public keys. There is no resumption and no early data: every session proves its key afresh.

use std::sync::{Arc, Mutex, PoisonError};

use brine_proto::wire::ALPN;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use crate::{Fingerprint, Identity, PkiError, PublicKey};

/// Lets in any peer that proves it holds an Ed25519 key. What that key may do is decided after the handshake.
pub fn server_config(identity: &Identity) -> Result<rustls::ServerConfig, PkiError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(KeyCheck::new(&provider, None)))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(certified(identity, &provider)?)));
    config.alpn_protocols = vec![ALPN.to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// Fails the handshake, before the minion has shown its own key, if the master's is not `expected`.
pub fn client_config(
    identity: &Identity,
    expected: Option<Fingerprint>,
) -> Result<(rustls::ClientConfig, Arc<KeyCheck>), PkiError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let check = Arc::new(KeyCheck::new(&provider, expected));
    let mut config = rustls::ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(check.clone())
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(certified(identity, &provider)?)));
    config.alpn_protocols = vec![ALPN.to_vec()];
    config.resumption = Resumption::disabled();
    config.enable_sni = false;
    Ok((config, check))
}

fn certified(identity: &Identity, provider: &CryptoProvider) -> Result<Arc<CertifiedKey>, Error> {
    let key = provider.key_provider.load_private_key(PrivateKeyDer::Pkcs8(identity.private_der().into()))?;
    Ok(Arc::new(CertifiedKey::new(vec![identity.public_der().into()], key)))
}

#[derive(Debug)]
pub struct KeyCheck {
    algorithms: WebPkiSupportedAlgorithms,
    expected: Option<Fingerprint>,
    refused: Mutex<Option<Fingerprint>>,
}

impl KeyCheck {
    fn new(provider: &CryptoProvider, expected: Option<Fingerprint>) -> Self {
        Self { algorithms: provider.signature_verification_algorithms, expected, refused: Mutex::default() }
    }

    /// The key that a peer showed instead of the expected one.
    pub fn refused(&self) -> Option<Fingerprint> {
        *self.refused.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        let key = PublicKey::from_der(presented).ok_or(CertificateError::BadEncoding)?;
        if self.expected.is_some_and(|expected| expected != key.fingerprint()) {
            *self.refused.lock().unwrap_or_else(PoisonError::into_inner) = Some(key.fingerprint());
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(())
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! raw_key_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = SubjectPublicKeyInfoDer::from(key.as_ref());
            verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for KeyCheck {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    raw_key_signatures!();
}

impl ClientCertVerifier for KeyCheck {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    raw_key_signatures!();
}
