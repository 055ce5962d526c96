//! The keys that sign apt's repositories. They are plain files, so `apt-key` is not needed.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_api::arguments::Word;
use brine_api::source::Source;
use brine_api::{Error, Plan, ReadHandle, Result, arguments, fail};
use brine_host::content::Content;
use brine_host::files::{Action, Attributes, FileChange};
use brine_host::own_files;
use brine_host::path::PathInfo;
use brine_proto::{Digest, map};

use super::apt::Entry;

const TRUSTED: &str = "/etc/apt/trusted.gpg.d";

arguments! {
    pub(super) struct Key {
        /// apt: the address of the repository's key. Over HTTPS it is fetched in every run, so that a renewed key
        /// arrives. Over plain HTTP it is fetched only if the address is new or the key's file is missing.
        key_url: Option<Source>,
        /// apt: the key itself.
        key_text: Option<String>,
        /// apt: the ids of keys to fetch from `keyserver`, again whenever they change. This needs `gpg`.
        keyid: Vec<Word>,
        /// apt: the key server.
        keyserver: Option<Word>,
        /// apt: without `signed-by`, trust the key for every repository. `False` refuses that.
        aptkey: bool = true,
        /// apt: accept a `key_url` over plain HTTP.
        allow_insecure_key: bool = true,
    }
}

pub(super) struct KeyFile {
    path_info: PathInfo,
    content: Content,
    old: Option<Content>,
}

/// Brine's note of where the key in a file was fetched from.
struct Origin {
    note: PathBuf,
    wanted: String,
    /// Absent for a key that Brine has not yet seen to be right.
    recorded: Option<String>,
}

impl Origin {
    fn record(&self) -> Result<()> {
        if self.recorded.as_ref() == Some(&self.wanted) {
            return Ok(());
        }
        own_files::replace(&self.note, self.wanted.as_ref()).map_err(|cause| Error::cannot("write", &self.note, cause))
    }
}

/// The packets of every armoured block in `key`, or `key` itself if it is binary.
fn without_armour(key: &[u8]) -> Result<Vec<u8>> {
    if key.first().is_some_and(|tag| tag & 0x80 != 0) {
        return Ok(key.to_vec());
    }
    let is_checksum = |line: &str| line.starts_with('=') && line.len() == 5;
    let mut packets = Vec::new();
    for block in String::from_utf8_lossy(key).split("-----BEGIN PGP PUBLIC KEY BLOCK-----").skip(1) {
        let lines = block.lines().map(str::trim).take_while(|line| !(line.starts_with("-----") || is_checksum(line)));
        let encoded: String = lines.filter(|line| !line.contains(':')).collect();
        packets.extend(STANDARD.decode(encoded).map_err(|cause| Error::new(format!("the key is damaged: {cause}")))?);
    }
    if packets.is_empty() {
        fail!("the key is not an OpenPGP public key");
    }
    Ok(packets)
}

impl Key {
    /// A key server is not trusted: whatever it sends must be the key that was asked for, and no other.
    fn fetch_by_id(&self, host: &ReadHandle, id: &str) -> Result<Vec<u8>> {
        let Some(server) = self.keyserver.as_deref() else { fail!("`keyid` needs a `keyserver`") };
        let id = id.trim_start_matches("0x").to_uppercase();
        if id.len() < 8 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            fail!("{id:?} is not the id of a key");
        }
        let base = match server.trim_end_matches('/').split_once("://").unwrap_or(("hkps", server)) {
            ("hkp", name) if !name.contains(':') => format!("http://{name}:11371"),
            ("hkp" | "http", name) => format!("http://{name}"),
            (_, name) => format!("https://{name}"),
        };
        let key = without_armour(
            &host
                .fetch_unverified(&Source::new(&format!("{base}/pks/lookup?op=get&options=mr&search=0x{id}"))?)?
                .load()?,
        )?;
        let show =
            host.tool("gpg")?.with(["--batch", "--no-keyring", "--trust-model=always", "--with-colons", "--homedir"]);
        let listing = host.query(show.arg(host.data_folder("gnupg")?).arg("--show-keys").input(key.clone()))?;
        let fingerprints =
            listing.lines().filter_map(|line| line.strip_prefix("fpr:")).map(|rest| rest.trim_matches(':'));
        // Anyone can attach another's key as a subkey, so only the primary key's fingerprint counts.
        if listing.lines().filter(|line| line.starts_with("pub:")).count() != 1
            || !fingerprints.take(1).any(|found| found.ends_with(&id))
        {
            fail!("{server} did not answer with the key {id} alone");
        }
        Ok(key)
    }

    pub(super) fn is_given(&self) -> bool {
        self.key_url.is_some() || self.key_text.is_some() || !self.keyid.is_empty()
    }

    fn origin(&self, host: &ReadHandle, path_info: &PathInfo) -> Result<Origin> {
        let digest = |text: &str| Digest::of(text.as_bytes()).to_string();
        let note = host.data_folder("packages/key-origins")?.join(digest(&path_info.path.text()));
        let ids: Vec<&str> = self.keyid.iter().map(|id| &**id).collect();
        let wanted = match (&self.key_text, &self.key_url) {
            (Some(text), _) => digest(text),
            (_, Some(source)) => digest(&source.url),
            _ => digest(&ids.join(" ")),
        };
        Ok(Origin { recorded: host.read_system_file(&note)?, note, wanted })
    }

    /// The key as it is given, and its packets.
    fn fetch(&self, host: &ReadHandle) -> Result<(Vec<u8>, Vec<u8>)> {
        let key = match (&self.key_text, &self.key_url) {
            (Some(text), _) => text.clone().into_bytes(),
            (_, Some(source)) => host.fetch_unverified(source)?.load()?.into_owned(),
            _ => self.keyid.iter().map(|id| self.fetch_by_id(host, id)).collect::<Result<Vec<_>>>()?.concat(),
        };
        without_armour(&key).map(|packets| (key, packets))
    }

    /// `None` if no key is given, or its file is right.
    pub(super) fn check(&self, host: &ReadHandle, entry: &Entry) -> Result<Option<KeyFile>> {
        if !self.is_given() {
            return Ok(None);
        }
        let path = match entry.signed_by() {
            Some(path) => PathBuf::from(path),
            None if self.aptkey => {
                let identity =
                    format!("{} {:?} {:?}", entry.uri, self.key_url.as_ref().map(|source| &source.url), self.keyid);
                Path::new(TRUSTED).join(format!("brine-{:.16}.gpg", Digest::of(identity.as_bytes()).to_string()))
            }
            None => fail!("with `aptkey: False`, the entry needs `signed-by`"),
        };
        let path_info = host.inspect(&path)?;
        let source = self.key_url.as_ref().filter(|_| self.key_text.is_none());
        let is_plain = source.is_some_and(|source| source.url.starts_with("http:"));
        if let Some(source) = source.filter(|_| is_plain && !self.allow_insecure_key) {
            fail!("{source} is plain HTTP");
        }
        let (origin, exists) = (self.origin(host, &path_info)?, path_info.is_file() && path_info.existing()?.size > 0);
        let is_remote = self.key_text.is_none() && source.is_none_or(Source::is_web);
        let is_from_there = origin.recorded.as_ref().map(|recorded| *recorded == origin.wanted);
        // A key is not fetched twice: each download over plain HTTP could be tampered with, and an id always means the
        // same key.
        if exists && is_remote && is_from_there == Some(true) && (is_plain || source.is_none()) {
            return Ok(None);
        }
        let (key, packets) = match self.fetch(host) {
            Err(error) if exists && is_remote && is_from_there != Some(false) => {
                host.context.check_running()?;
                host.context.warn(&format!("the key in {} may be out of date: {error}", path.display()));
                return Ok(None);
            }
            fetched => fetched?,
        };
        // apt tells the two forms apart by the file's extension.
        let content = Content::from(match path.extension().is_some_and(|extension| extension == "asc") {
            true if packets == key => fail!("{} is named as an armoured key, but the key is binary", path.display()),
            true => key,
            false => packets,
        });
        let old = path_info
            .is_file()
            .then(|| Content::Local(path_info.path.clone()).load().map(|old| Content::from(old.into_owned())))
            .transpose()?;
        if old.as_ref().map(|old| content.equals(old, host)).transpose()? == Some(true) {
            return origin.record().map(|()| None);
        }
        Ok(Some(KeyFile { path_info, content, old }))
    }
}

impl KeyFile {
    /// Returns the change that would undo it.
    pub(super) fn plan(self, plan: &mut Plan) -> Result<FileChange> {
        // apt reads keys as an unprivileged user.
        let (readable, path) = (Attributes::PUBLIC, &self.path_info.path);
        plan.make_parents(&self.path_info, true, readable.for_parents(None))?;
        plan.add(path.change(Action::Write(self.content, readable)), map! {"key" => path.text()});
        Ok(path.change(self.old.map_or(Action::Remove, |old| Action::Write(old, readable))))
    }
}
