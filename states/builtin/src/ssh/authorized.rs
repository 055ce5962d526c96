//! `authorized_keys`.

use std::fmt;

use brine_api::arguments::{Line, Word};
use brine_api::source::Source;
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::accounts;
use brine_proto::Map;

use super::{KeyFile, decode_key};

#[derive(PartialEq)]
pub(super) struct Key {
    options: String,
    kind: String,
    blob: String,
    comment: String,
}

/// The first word, in which quotes may hold spaces, and the rest.
fn first_word(text: &str) -> (&str, &str) {
    let (mut quoted, mut escaped) = (false, false);
    let end = text.find(|c: char| {
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        c.is_whitespace() && !quoted
    });
    end.map_or((text, ""), |end| (&text[..end], text[end..].trim_start()))
}

impl Key {
    fn parse(line: &str) -> Option<Self> {
        let line = Some(line.trim()).filter(|line| !line.starts_with('#'))?;
        // sshd also takes the name of a signature algorithm for its key's type.
        let is_kind = |word: &str| {
            ["ssh-", "ecdsa-", "sk-", "rsa-sha2-", "webauthn-"].iter().any(|start| word.starts_with(start))
        };
        let (options, rest) = Some(first_word(line)).filter(|(word, _)| !is_kind(word)).unwrap_or(("", line));
        let (kind, rest) = Some(first_word(rest)).filter(|(word, _)| is_kind(word))?;
        let (blob, comment) = first_word(rest);
        (!blob.is_empty()).then(|| Self {
            options: options.into(),
            kind: kind.into(),
            blob: blob.into(),
            comment: comment.into(),
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = if self.options.is_empty() { "" } else { " " };
        write!(f, "{}{gap}{} {} {}", self.options, self.kind, self.blob, self.comment)
    }
}

arguments! {
    struct Subject {
        /// The key: bare, or as a whole line with its type, options and comment. With `source`, any name.
        name: String,
        /// Whose list it is.
        user: Word,
        /// The type of a bare key. Absent: the one that the key names.
        enc: Option<Word>,
        /// The comment of a key that has none.
        comment: Option<Line>,
        /// Options such as `no-pty`, for a key that has none.
        options: Vec<Line>,
        /// A file of keys to take instead of `name`.
        source: Option<Source>,
        /// The list, in the user's home unless absolute. `%h` is the home and `%u` the user.
        config: Line = ".ssh/authorized_keys",
    }
}

impl Subject {
    fn key(&self, text: &str) -> Result<Key> {
        let text = text.trim();
        if text.contains(['\n', '\r']) {
            fail!("a key must be a single line");
        }
        let mut key = Key::parse(text).unwrap_or_else(|| {
            let (blob, comment) = first_word(text);
            Key { options: String::new(), kind: String::new(), blob: blob.into(), comment: comment.into() }
        });
        if key.kind.is_empty() {
            // `enc` may be a short name such as `ed25519`, and sshd ignores a key under any type but its own.
            key.kind = match (decode_key(&key.blob), self.enc.as_deref()) {
                (Ok((_, kind)), _) => kind,
                (Err(_), Some(kind)) if kind.contains('-') => kind.to_owned(),
                (Err(error), _) => return Err(error),
            };
        }
        if key.comment.is_empty() {
            key.comment = self.comment.as_deref().unwrap_or_default().trim().into();
        }
        if key.options.is_empty() {
            key.options = self.options.iter().map(|option| option.trim()).collect::<Vec<_>>().join(",");
            if !first_word(&format!("{} x", key.options)).1.eq("x") {
                fail!("the options {:?} hold a space outside quotes, or an open quote", key.options);
            }
        }
        Ok(key)
    }

    fn keys(&self, host: &ReadHandle, texts: &[&str]) -> Result<Vec<Key>> {
        let Some(source) = &self.source else { return texts.iter().map(|text| self.key(text)).collect() };
        let text = host.fetch_unverified(source)?.load_text()?;
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let keys = lines.map(|line| self.key(line)).collect::<Result<Vec<_>>>()?;
        if keys.is_empty() {
            fail!("{source} holds no key");
        }
        Ok(keys)
    }

    fn check(&self, host: &ReadHandle, texts: &[&str]) -> Result<(KeyFile, Vec<Key>)> {
        let (keys, user) = (self.keys(host, texts)?, host.user(&self.user)?);
        let expand = |part: &str| part.replace("%h", &user.dir.to_string_lossy()).replace("%u", &user.name);
        let path = self.config.split("%%").map(expand).collect::<Vec<_>>().join("%");
        Ok((KeyFile::read(host, Some(user), &path)?, keys))
    }

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::Named(format!("the SSH keys of {}", self.user))]
    }

    /// Makes the list hold `wanted`, and those other keys that `keeps` accepts.
    fn plan(&self, list: &KeyFile, wanted: &[Key], keeps: impl Fn(&Key) -> bool) -> Result<Plan> {
        let (mut lines, mut changes, mut seen) = (list.file.lines(), Map::new(), Vec::new());
        lines.retain(|line| {
            let Some(found) = Key::parse(line) else { return true };
            match wanted.iter().find(|key| key.blob == found.blob) {
                Some(key) if *key != found => {
                    *line = key.to_string();
                    changes.insert(&key.blob, "Updated");
                }
                None if !keeps(&found) => {
                    changes.insert(found.blob, "Removed");
                    return false;
                }
                _ => {}
            }
            seen.push(found.blob);
            true
        });
        for key in wanted {
            if !seen.contains(&key.blob) {
                seen.push(key.blob.clone());
                lines.push(key.to_string());
                changes.insert(&key.blob, "New");
            }
        }
        list.plan(
            Plan::new(format_args!("The list of keys of {}", self.user), "updated"),
            &lines.text(),
            0o600,
            changes,
        )
    }
}

const INERT: &[&str] = &["fingerprint_hash_type"];

arguments! {
    /// Lets a key log in as a user. The options and the comment of a key that is there are corrected.
    pub(super) struct Present {
        subject: Subject,
    }
}

impl State for Present {
    type Facts = (KeyFile, Vec<Key>);
    const INERT: &[&str] = INERT;

    fn resources(&self) -> Vec<Resource> {
        self.subject.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![host.fetch_from_tree(self.subject.source.as_slice()).map(drop)]
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        self.subject.check(host, &[&self.subject.name])
    }

    fn plan(&self, (list, keys): Self::Facts) -> Result<Plan> {
        self.subject.plan(&list, &keys, |_| true)
    }
}

arguments! {
    /// Takes a key off a user's list.
    pub(super) struct Absent {
        subject: Subject,
    }
}

impl State for Absent {
    type Facts = Option<(KeyFile, Vec<Key>)>;
    const INERT: &[&str] = INERT;

    fn resources(&self) -> Vec<Resource> {
        self.subject.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![host.fetch_from_tree(self.subject.source.as_slice()).map(drop)]
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        accounts::find_user(&self.subject.user)?.map(|_| self.subject.check(host, &[&self.subject.name])).transpose()
    }

    fn plan(&self, facts: Self::Facts) -> Result<Plan> {
        let Some((list, keys)) = facts else {
            return Ok(Plan::nothing(format!("User {} is not present", self.subject.user)));
        };
        self.subject.plan(&list, &[], |found| keys.iter().all(|key| key.blob != found.blob))
    }
}

arguments! {
    /// Leaves exactly these keys on a user's list.
    pub(super) struct Manage {
        subject: Subject,
        /// The keys, unless there is a `source`.
        ssh_keys: Option<Vec<String>>,
    }
}

impl State for Manage {
    type Facts = (KeyFile, Vec<Key>);
    const INERT: &[&str] = INERT;

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.ssh_keys.is_none() && self.subject.source.is_none() {
            fail!("one of `ssh_keys` and `source` must be given");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        self.subject.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![host.fetch_from_tree(self.subject.source.as_slice()).map(drop)]
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        self.subject.check(host, &self.ssh_keys.iter().flatten().map(String::as_str).collect::<Vec<_>>())
    }

    fn plan(&self, (list, keys): Self::Facts) -> Result<Plan> {
        self.subject.plan(&list, &keys, |_| false)
    }
}
