//! `known_hosts`.

use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use brine_api::arguments::{Line, Word};
use brine_api::{Error, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::accounts;
use brine_proto::{Value, map};
use md5::Digest;

use super::{KeyFile, decode_key};

fn hashed_name(salt: &[u8], name: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt), name.as_bytes());
    format!("|1|{}|{}", STANDARD.encode(salt), STANDARD.encode(tag))
}

fn is_name(written: &str, name: &str) -> bool {
    match written.strip_prefix("|1|").and_then(|rest| STANDARD.decode(rest.split('|').next()?).ok()) {
        Some(salt) => hashed_name(&salt, name) == written,
        None => written.eq_ignore_ascii_case(name),
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct HostKey {
    kind: String,
    blob: String,
}

impl HostKey {
    /// The key on `line`, if the line is for `name`.
    fn parse(line: &str, name: &str) -> Option<Self> {
        let [names, kind, blob, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        names.split(',').any(|written| is_name(written, name)).then(|| Self { kind: kind.into(), blob: blob.into() })
    }

    /// In any spelling: as `ssh-keygen -l` prints it, or as SHA-256 or MD5 in hexadecimal.
    fn has_fingerprint(&self, wanted: &str) -> bool {
        let Ok((bytes, _)) = decode_key(&self.blob) else { return false };
        let (sha, digits) = (
            digest::digest(&digest::SHA256, &bytes),
            wanted.trim_start_matches("MD5:").replace(':', "").to_lowercase(),
        );
        wanted.trim_start_matches("SHA256:").trim_end_matches('=') == STANDARD_NO_PAD.encode(sha)
            || digits == hex::encode(sha)
            || digits == hex::encode(md5::Md5::digest(&bytes))
    }
}

fn report(keys: &[HostKey]) -> Value {
    if keys.is_empty() {
        Value::Null
    } else {
        keys.iter().map(|key| map! {"enc" => &key.kind, "key" => &key.blob}).collect()
    }
}

arguments! {
    struct Subject {
        /// The host.
        name: Word,
        /// Its SSH port.
        port: u32 = 22,
        /// Whose list it is. Absent: the system's.
        user: Option<Word>,
        /// The list. Absent: `.ssh/known_hosts` in the user's home, or `/etc/ssh/ssh_known_hosts`.
        config: Option<Line>,
    }
}

impl Subject {
    fn listed_name(&self) -> String {
        if self.port == 22 { self.name.to_lowercase() } else { format!("[{}]:{}", self.name.to_lowercase(), self.port) }
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::Named(format!("the known hosts of {}", self.user.as_deref().unwrap_or("the system")))]
    }

    fn check(&self, host: &ReadHandle) -> Result<(KeyFile, Vec<HostKey>)> {
        let default = if self.user.is_some() { ".ssh/known_hosts" } else { "/etc/ssh/ssh_known_hosts" };
        let path = self.config.as_deref().unwrap_or(default);
        if self.user.is_none() && !path.starts_with('/') {
            fail!("without `user`, `config` must be an absolute path");
        }
        let list = KeyFile::read(host, self.user.as_ref().map(|name| host.user(name)).transpose()?, path)?;
        let known = list.file.text.lines().filter_map(|line| HostKey::parse(line, &self.listed_name())).collect();
        Ok((list, known))
    }

    /// Takes the host off the lines with an `old` key, and adds the `new` keys.
    fn plan(&self, list: &KeyFile, old: &[HostKey], new: &[(String, HostKey)]) -> Result<Plan> {
        let (mut lines, name) = (list.file.lines(), self.listed_name());
        lines.retain(|line| {
            let Some((names, rest)) = line.trim().split_once([' ', '\t']) else { return true };
            if !HostKey::parse(line, &name).is_some_and(|key| old.contains(&key)) {
                return true;
            }
            let others: Vec<_> = names.split(',').filter(|written| !is_name(written, &name)).collect();
            let keeps = !others.is_empty();
            *line = format!("{} {rest}", others.join(","));
            keeps
        });
        lines.extend(new.iter().map(|(name, key)| format!("{name} {} {}", key.kind, key.blob)));
        let changes =
            map! {"old" => report(old), "new" => report(&new.iter().map(|(_, key)| key.clone()).collect::<Vec<_>>())};
        list.plan(
            Plan::new(format_args!("The key of {}", self.name), if new.is_empty() { "removed" } else { "saved" }),
            &lines.text(),
            if self.user.is_some() { 0o600 } else { 0o644 },
            changes,
        )
    }
}

arguments! {
    /// Records a host's key. Without `key` it asks the host with `ssh-keyscan`, in a dry run too, unless a fitting key
    /// is known; without `fingerprint` it then trusts the answer.
    pub(super) struct Present {
        subject: Subject,
        /// The key.
        key: Option<Word>,
        /// The fingerprint that the host's key must have.
        fingerprint: Option<Word>,
        /// The type of key, such as `ssh-ed25519` or `rsa`.
        enc: Option<Word>,
        /// Write the host's name as a hash.
        hash_known_hosts: bool = true,
        /// How many seconds the host gets to answer.
        timeout: u32 = 5,
    }
}

impl Present {
    fn is_of_type(&self, key: &HostKey) -> bool {
        self.enc.as_deref().is_none_or(|kind| key.kind == kind || key.kind.split('-').any(|part| part == kind))
    }

    fn fits(&self, key: &HostKey) -> bool {
        match (self.key.as_deref(), &self.fingerprint) {
            (Some(blob), _) => key.blob == blob,
            (None, fingerprint) => {
                self.is_of_type(key) && fingerprint.as_ref().is_none_or(|wanted| key.has_fingerprint(wanted))
            }
        }
    }

    fn given(&self, blob: &str) -> Result<HostKey> {
        let (kind, is_readable) = match (decode_key(blob), &self.enc) {
            (Ok((_, kind)), _) => (kind, true),
            // Public formulas list placeholders, which Salt records and ssh skips.
            (Err(_), Some(kind)) => (kind.to_string(), false),
            (Err(error), None) => return Err(error),
        };
        let key = HostKey { kind, blob: blob.to_owned() };
        if is_readable && self.fingerprint.as_ref().is_some_and(|wanted| !key.has_fingerprint(wanted)) {
            fail!("`key` does not have that `fingerprint`");
        }
        Ok(key)
    }

    fn scan(&self, host: &ReadHandle) -> Result<Vec<HostKey>> {
        let Subject { name, port, .. } = &self.subject;
        let command =
            host.tool("ssh-keyscan")?.with(["-p", &port.to_string(), "-T", &self.timeout.to_string(), "--", name]);
        let answer = host.probe(command)?.stdout_text();
        let mut keys: Vec<_> =
            answer.lines().filter_map(|line| HostKey::parse(line, &self.subject.listed_name())).collect();
        if keys.is_empty() {
            return Err(Error::lacking(brine_host::Lack::Other, format!("{name} did not answer on port {port}")));
        }
        keys.retain(|key| self.fits(key));
        if keys.is_empty() {
            fail!("{name} has no key of that type and fingerprint");
        }
        Ok(keys)
    }
}

impl State for Present {
    /// The list, the host's keys in it, and those to add, each with the name to write.
    type Facts = (KeyFile, Vec<HostKey>, Vec<(String, HostKey)>);
    const INERT: &[&str] = &["fingerprint_hash_type"];
    const OWNS: &[&str] = &["timeout"];

    fn resources(&self) -> Vec<Resource> {
        self.subject.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let (list, known) = self.subject.check(host)?;
        let keys = match &self.key {
            _ if known.iter().any(|key| self.fits(key)) => Vec::new(),
            Some(blob) => vec![self.given(blob)?],
            None => self.scan(host)?,
        };
        let name = self.subject.listed_name();
        let written = || {
            if self.hash_known_hosts {
                hashed_name(&std::array::from_fn::<u8, 20, _>(|_| fastrand::u8(..)), &name)
            } else {
                name.clone()
            }
        };
        Ok((list, known, keys.into_iter().map(|key| (written(), key)).collect()))
    }

    fn plan(&self, (list, mut known, new): Self::Facts) -> Result<Plan> {
        known.retain(|old| new.iter().any(|(_, key)| key.kind == old.kind));
        self.subject.plan(&list, &known, &new)
    }
}

arguments! {
    /// Forgets a host's keys.
    pub(super) struct Absent {
        subject: Subject,
    }
}

impl State for Absent {
    type Facts = Option<(KeyFile, Vec<HostKey>)>;

    fn resources(&self) -> Vec<Resource> {
        self.subject.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        match &self.subject.user {
            Some(name) if accounts::find_user(name)?.is_none() => Ok(None),
            _ => self.subject.check(host).map(Some),
        }
    }

    fn plan(&self, facts: Self::Facts) -> Result<Plan> {
        facts.map_or_else(
            || Ok(Plan::nothing("The user is not present")),
            |(list, known)| self.subject.plan(&list, &known, &[]),
        )
    }
}
