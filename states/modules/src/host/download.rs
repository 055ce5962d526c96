//! HTTP and HTTPS, streamed into Brine's cache.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use brine_proto::Digest;
use tempfile::TempPath;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::Host;
use super::content::pour;
use crate::{Error, Result, fail};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// The host's trusted certificates, or Mozilla's where it has none.
static ROOTS: LazyLock<RootCerts> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs().certs;
    let certificates: Vec<_> = found.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    if certificates.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&certificates) }
});

/// `url` without the password that it may hold.
pub(crate) fn shown(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    match rest[..rest.find('/').unwrap_or(rest.len())].rfind('@') {
        Some(at) if scheme != "salt" => format!("{scheme}://<redacted>{}", &rest[at..]),
        _ => url.to_owned(),
    }
}

pub(super) enum Answer {
    Body { file: TempPath, etag: Option<String> },
    NotModified,
    NotFound,
}

/// The start of any HTTP client's settings: the host's certificate authorities, and statuses left to the caller.
pub fn http_config(verify_tls: bool) -> ureq::config::ConfigBuilder<ureq::typestate::AgentScope> {
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(ROOTS.clone())
        .disable_verification(!verify_tls);
    let config = ureq::Agent::config_builder().tls_config(tls.build()).http_status_as_error(false);
    config.user_agent(concat!("brine/", env!("CARGO_PKG_VERSION")))
}

impl Host<'_> {
    /// A private folder of Brine's own.
    pub(crate) fn data_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.context.job.settings.data_dir.join(name);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .map_err(|cause| Error::cannot("make", &folder, cause))?;
        Ok(folder)
    }

    pub(super) fn cache_path(&self, url: &str) -> PathBuf {
        self.context.job.settings.data_dir.join("downloads").join(Digest::of(url.as_bytes()).to_string())
    }

    pub(super) fn cached_etag(&self, url: &str) -> Option<String> {
        let path = self.cache_path(url);
        fs::read_to_string(path.with_extension("etag")).ok().filter(|_| path.is_file())
    }

    pub(super) fn keep_in_cache(&self, url: &str, file: TempPath, etag: Option<String>) -> Result<PathBuf> {
        let path = self.cache_path(url);
        let _ = fs::remove_file(path.with_extension("etag"));
        file.persist(&path).map_err(|cause| Error::cannot("write", &path, cause))?;
        if let Some(etag) = etag {
            fs::write(path.with_extension("etag"), etag)
                .map_err(|cause| Error::cannot("write beside", &path, cause))?;
        }
        Ok(path)
    }

    /// A client for `url` that gives up on a silent server, and at the state's deadline.
    pub(crate) fn http_agent(&self, url: &str, verify_tls: bool) -> ureq::Agent {
        http_config(verify_tls)
            .https_only(url.starts_with("https:"))
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .timeout_per_write(Some(SILENCE_TIMEOUT))
            .timeout_global(self.context.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())))
            .build()
            .new_agent()
    }

    pub(super) fn download(&self, url: &str, verify_tls: bool, etag: Option<&str>) -> Result<Answer> {
        self.context.check_running()?;
        let failed = |cause: &dyn std::fmt::Display| Error::new(format!("cannot download {}: {cause}", shown(url)));
        let agent = self.http_agent(url, verify_tls);
        self.context.waiting_for(&format!("the download of {}", shown(url)), || {
            let request = agent.get(url.replace(' ', "%20"));
            let request = if let Some(etag) = etag { request.header("If-None-Match", etag) } else { request };
            let response = request.call().map_err(|cause| failed(&cause.to_string().replace(url, &shown(url))))?;
            match response.status().as_u16() {
                200 | 203 => {}
                304 if etag.is_some() => return Ok(Answer::NotModified),
                404 | 410 => return Ok(Answer::NotFound),
                _ => fail!("cannot download {}: the server answered {}", shown(url), response.status()),
            }
            let etag = response.headers().get("etag").and_then(|etag| etag.to_str().ok()).map(str::to_owned);
            let mut file =
                tempfile::NamedTempFile::new_in(self.data_folder("downloads")?).map_err(|cause| failed(&cause))?;
            pour(self.context, &mut response.into_body().into_reader(), &mut file).map_err(|cause| failed(&cause))?;
            Ok(Answer::Body { file: file.into_temp_path(), etag })
        })
    }
}
