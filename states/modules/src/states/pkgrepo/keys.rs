//! The keys that sign apt's repositories. They are plain files, so `apt-key` is not needed.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_proto::{Digest, map};

use super::apt::Entry;
use crate::host::Host;
use crate::host::content::Content;
use crate::host::files::{Action, Attributes};
use crate::host::path::Place;
use crate::host::source::Source;
use crate::typed::{Plan, Word, arguments};
use crate::{Error, Result, fail};

const TRUSTED: &str = "/etc/apt/trusted.gpg.d";

arguments! {
    pub(super) struct Key {
        /// apt: the address of the repository's key. One on the web is fetched only while its file is missing.
        key_url: Option<Source>,
        /// apt: the key itself.
        key_text: Option<String>,
        /// apt: the ids of keys to fetch from `keyserver`. This needs `gpg`.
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
    place: Place,
    content: Content,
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
    fn fetch_by_id(&self, host: &Host, id: &str) -> Result<Vec<u8>> {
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

    /// `None` if no key is given, or its file is right.
    pub(super) fn check(&self, host: &Host, entry: &Entry) -> Result<Option<KeyFile>> {
        if self.key_url.is_none() && self.key_text.is_none() && self.keyid.is_empty() {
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
        let place = host.place(&path)?;
        let key = match (&self.key_text, &self.key_url) {
            (Some(text), _) => text.clone().into_bytes(),
            (_, Some(source)) if source.url.starts_with("http:") && !self.allow_insecure_key => {
                fail!("{source} is plain HTTP")
            }
            (_, source) if place.is_file() && source.as_ref().is_none_or(Source::is_web) => return Ok(None),
            (_, Some(source)) => host.fetch_unverified(source)?.load()?.into_owned(),
            (_, None) => self.keyid.iter().map(|id| self.fetch_by_id(host, id)).collect::<Result<Vec<_>>>()?.concat(),
        };
        let packets = without_armour(&key)?;
        // apt tells the two forms apart by the file's extension.
        let content = Content::from(match path.extension().is_some_and(|extension| extension == "asc") {
            true if packets == key => fail!("{} is named as an armoured key, but the key is binary", path.display()),
            true => key,
            false => packets,
        });
        let is_right = place.is_file() && content.equals(&Content::Local(place.path.clone()), host.context)?;
        Ok((!is_right).then_some(KeyFile { place, content }))
    }
}

impl KeyFile {
    pub(super) fn plan(self, plan: &mut Plan) -> Result<()> {
        // apt reads keys as an unprivileged user.
        let readable = Attributes::PUBLIC;
        plan.make_parents(&self.place, true, readable.for_parents(None))?;
        plan.add(self.place.path.change(Action::Write(self.content, readable)), map! {"key" => self.place.path.text()});
        Ok(())
    }
}
