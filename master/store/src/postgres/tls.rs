//! TLS to the database, with the degrees of checking that libpq's `sslmode` has. It uses OpenSSL, as libpq does,
//! so both accept the same certificates.

use std::error::Error;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use brine_pki::pem;
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509Ref, X509StoreContextRef};
use postgres_openssl::MakeTlsConnector;

/// `X509_V_ERR_HOSTNAME_MISMATCH` and `X509_V_ERR_IP_ADDRESS_MISMATCH`
const NAME_MISMATCHES: [i32; 2] = [62, 64];
/// `SSL_R_UNEXPECTED_EOF_WHILE_READING`
const UNEXPECTED_END: i32 = 294;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Check {
    Nothing,
    Issuer,
    #[default]
    IssuerAndName,
}

#[derive(Clone, Default)]
pub(super) struct Tls {
    pub(super) check: Check,
    /// Without this file, the system's authorities are trusted.
    pub(super) roots: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
}

impl Tls {
    pub(super) fn connector(&self) -> Result<MakeTlsConnector, String> {
        let mut builder = builder().map_err(|cause| format!("cannot set up TLS: {cause}"))?;
        match &self.roots {
            _ if self.check == Check::Nothing => builder.set_verify(SslVerifyMode::NONE),
            Some(path) => {
                let trusted =
                    certificates(path)?.into_iter().try_for_each(|root| builder.cert_store_mut().add_cert(root));
                trusted.map_err(|cause| format!("cannot trust {}: {cause}", path.display()))?;
            }
            None => trust_the_systems_roots(&mut builder)?,
        }
        match (&self.certificate, &self.key) {
            (None, None) => {}
            (Some(certificate), Some(key)) => {
                identify(&mut builder, certificates(certificate)?, pem::private_key(key)?.secret_der())
                    .map_err(|cause| format!("cannot use {} with {}: {cause}", certificate.display(), key.display()))?;
            }
            _ => return Err("`sslcert` and `sslkey` go together".to_owned()),
        }
        let (mut connector, checks_name) = (MakeTlsConnector::new(builder.build()), self.check == Check::IssuerAndName);
        connector.set_callback(move |connection, host| {
            connection.set_verify_hostname(checks_name);
            if checks_name {
                let host = host.to_owned();
                connection.set_verify_callback(SslVerifyMode::PEER, move |valid, chain| {
                    valid || has_name_for_libpq(chain, &host)
                });
            }
            Ok(())
        });
        Ok(connector)
    }
}

/// The builder trusts no authority yet.
fn builder() -> Result<SslConnectorBuilder, ErrorStack> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    builder.set_cert_store(X509StoreBuilder::new()?.build());
    // A certificate that the operator names is trusted, whether or not it is a root.
    builder.verify_param_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    postgres_openssl::set_postgresql_alpn(&mut builder)?;
    Ok(builder)
}

fn certificates(path: &Path) -> Result<Vec<X509>, String> {
    let parsed = pem::certificates(path)?.iter().map(|der| X509::from_der(der)).collect::<Result<_, _>>();
    parsed.map_err(|cause| format!("{} holds a damaged certificate: {cause}", path.display()))
}

fn trust_the_systems_roots(builder: &mut SslConnectorBuilder) -> Result<(), String> {
    let found = openssl_probe::probe();
    // The `openssl` crate takes only paths that are text.
    for path in found.cert_file.iter().chain(&found.cert_dir).filter(|path| path.to_str().is_some()) {
        let (file, folder) = if path.is_dir() { (None, Some(&**path)) } else { (Some(&**path), None) };
        let loaded = builder.load_verify_locations(file, folder);
        loaded.map_err(|cause| format!("cannot read the certificates in {}: {cause}", path.display()))?;
    }
    Ok(())
}

fn identify(builder: &mut SslConnectorBuilder, chain: Vec<X509>, key: &[u8]) -> Result<(), ErrorStack> {
    let mut chain = chain.into_iter();
    chain.next().map(|own| builder.set_certificate(&own)).transpose()?;
    chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer))?;
    builder.set_private_key(&*PKey::private_key_from_der(key)?)?;
    builder.check_private_key()
}

/// Unlike OpenSSL, libpq finds an IP address among the DNS names too, and takes the common name of a certificate that
/// lists no name of the host's kind.
fn has_name_for_libpq(chain: &X509StoreContextRef, host: &str) -> bool {
    let is_address = host.parse::<IpAddr>().is_ok();
    let matches = |name: &str| match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => !is_address && domain.eq_ignore_ascii_case(rest),
        _ => name.eq_ignore_ascii_case(host),
    };
    let has_it = |own: &X509Ref| {
        let names = own.subject_alt_names();
        let names = || names.iter().flatten();
        let lists_its_kind =
            names().any(|name| if is_address { name.ipaddress().is_some() } else { name.dnsname().is_some() });
        let common_name = own.subject_name().entries_by_nid(Nid::COMMONNAME).next().filter(|_| !lists_its_kind);
        names().filter_map(|name| name.dnsname()).any(matches)
            || common_name.and_then(|name| str::from_utf8(name.data().as_slice()).ok()).is_some_and(matches)
    };
    NAME_MISMATCHES.contains(&chain.error().as_raw()) && chain.current_cert().is_some_and(has_it)
}

/// Whether the connection broke, as opposed to one side refusing the other.
pub(super) fn is_network_failure(error: &(dyn Error + 'static)) -> bool {
    if let Some(tls) = error.downcast_ref::<openssl::ssl::Error>() {
        let causes = tls.ssl_error().map(ErrorStack::errors).unwrap_or_default();
        return causes.is_empty() || causes.iter().any(|cause| cause.reason_code() == UNEXPECTED_END);
    }
    match error.downcast_ref::<std::io::Error>() {
        Some(io) => {
            io.get_ref().filter(|inner| inner.is::<openssl::ssl::Error>()).is_none_or(|tls| is_network_failure(tls))
        }
        None => error.source().is_some_and(is_network_failure),
    }
}
