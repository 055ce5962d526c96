//! HTTP and HTTPS, streamed into Brine's cache.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Instant;

use brine_proto::Digest;
use brine_proto::job::part;
use http::header::{ETAG, IF_NONE_MATCH};
use http::{Method, Response};
use tempfile::TempPath;

use crate::error::{Error, Result};
use crate::handle::Host;
use crate::http::{Client, Request};
use crate::{fail, system};

/// `url` without the password that it may hold.
pub fn shown(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    // Text after a colon that is not a port is the start of a password with a `/` in it.
    let is_cut =
        authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err() && !port.contains(['@', ']']));
    match if is_cut { rest } else { authority }.rfind('@') {
        Some(at) if scheme != "salt" => format!("{scheme}://<redacted>{}", &rest[at..]),
        _ => url.to_owned(),
    }
}

pub enum Answer {
    Body { file: TempPath, etag: Option<String> },
    NotModified,
    NotFound,
}

struct Body<'a> {
    host: &'a Host,
    file: &'a mut dyn Write,
}

impl Write for Body<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.host.note_progress();
        self.file.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.file.flush()
    }
}

impl Host {
    /// A private folder of Brine's own.
    pub fn data_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.settings().data_dir.join(name);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .map_err(|cause| Error::cannot("make", &folder, cause))?;
        Ok(folder)
    }

    pub fn cache_path(&self, url: &str) -> PathBuf {
        self.settings().data_dir.join("downloads").join(Digest::of(url.as_bytes()).to_string())
    }

    pub fn has_cached(&self, url: &str) -> bool {
        system::is_file(self.cache_path(url))
    }

    pub fn cached_etag(&self, url: &str) -> Option<String> {
        let path = self.cache_path(url);
        system::read_to_string(path.with_extension("etag")).ok().filter(|_| system::is_file(&path))
    }

    pub fn keep_in_cache(&self, url: &str, file: TempPath, etag: Option<String>) -> Result<PathBuf> {
        let path = self.cache_path(url);
        let _ = fs::remove_file(path.with_extension("etag"));
        file.persist(&path).map_err(|cause| Error::cannot("write", &path, cause))?;
        if let Some(etag) = etag {
            fs::write(path.with_extension("etag"), etag)
                .map_err(|cause| Error::cannot("write beside", &path, cause))?;
        }
        Ok(path)
    }

    /// Like [`Host::keep_in_cache`], but leaves a copy alone that a running state may have verified.
    pub fn add_to_cache(&self, url: &str, file: TempPath) -> Result<()> {
        let path = self.cache_path(url);
        file.persist_noclobber(&path).map_err(|cause| Error::cannot("write", &path, cause))?;
        let _ = fs::remove_file(path.with_extension("etag"));
        Ok(())
    }

    /// Sends `request` through the minion's proxy, and gives up at a kill or at the state's deadline.
    pub fn send(&self, mut request: Request, body: &mut dyn Write) -> Result<Response<()>> {
        self.check_running()?;
        request.proxy = self.settings().proxy.clone();
        request.timeout = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        Client::default().send(&request, body, &|| self.check_running())
    }

    pub fn download(&self, url: &str, verify_tls: bool, etag: Option<&str>) -> Result<Answer> {
        let failed = |cause: &dyn std::fmt::Display| Error::new(format!("cannot download {}: {cause}", shown(url)));
        let mut request = Request { verify_tls, ..Request::new(Method::GET, url) };
        request.headers.extend(etag.and_then(|etag| Some((IF_NONE_MATCH, etag.parse().ok()?))));
        let mut file =
            tempfile::NamedTempFile::new_in(self.data_folder("downloads")?).map_err(|cause| failed(&cause))?;
        let send = || self.timed(part::DOWNLOAD, || self.send(request, &mut Body { host: self, file: &mut file }));
        let sent = self.waiting_for(&format!("the download of {}", shown(url)), send);
        let response = sent.map_err(|cause| failed(&cause))?;
        match response.status().as_u16() {
            200 | 203 => {}
            304 if etag.is_some() => return Ok(Answer::NotModified),
            404 | 410 => return Ok(Answer::NotFound),
            _ => fail!("cannot download {}: the server answered {}", shown(url), response.status()),
        }
        let etag = response.headers().get(ETAG).and_then(|etag| etag.to_str().ok()).map(str::to_owned);
        Ok(Answer::Body { file: file.into_temp_path(), etag })
    }
}
