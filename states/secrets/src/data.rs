//! Finds the secrets in structured data by the keys above them.

use brine_proto::{Map, Value};

use crate::keys::{self, KeyKind, SecretKeys};
use crate::places;
use crate::shapes::{is_distinctive, is_harmless, is_location, is_word, looks_random};
use crate::text::{LONGEST_KEY_BYTES, Style};

/// What the keys above a value say about it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Open,
    /// Below `ssl`, where `key` is a secret.
    KindOfKey,
    Location,
    /// Such as `host`, below a secret key.
    Identity,
    /// Such as `email`, below a secret key, which may also be what the secret is for.
    Description,
    Secret,
    /// Directly below `passwords`, where even `user` holds one.
    Passwords,
    /// Directly below `tokens` or `api_keys`, where the keys may be the secrets.
    Tokens,
}

impl Scope {
    pub(crate) fn is_secret(self) -> bool {
        matches!(self, Self::Secret | Self::Passwords | Self::Tokens)
    }

    pub(crate) fn hides(self, scalar: &[u8]) -> bool {
        match self {
            Self::Open | Self::KindOfKey | Self::Identity => false,
            Self::Location => !is_location(scalar) && !is_harmless(scalar),
            Self::Description => {
                let is_name = scalar.iter().any(|byte| b"./ ".contains(byte)) || !scalar.iter().any(u8::is_ascii_digit);
                looks_random(scalar) || (is_distinctive(scalar) && !is_name)
            }
            _ => !is_harmless(scalar),
        }
    }

    /// Whether the key of this entry is itself a secret, as in `api_tokens: {TOKEN: owner}`.
    pub(crate) fn hides_key(self, key: &Value, value: &Value) -> bool {
        let Some(key) = key.as_bytes().filter(|_| self.is_secret()) else { return false };
        let outweighs_value = || match value.as_bytes() {
            Some(owner) => key.len() > owner.len() && !looks_random(owner) && !is_word(key) && is_name(owner),
            None => key.len() >= 12 && key.iter().any(u8::is_ascii_digit),
        };
        looks_random(key) || (self == Self::Tokens && key.len() >= 6 && outweighs_value())
    }
}

fn is_route_tag(text: &str) -> bool {
    text.split_once(':').is_some_and(|parts| <[&str; 2]>::from(parts).iter().all(|part| part.parse::<u32>().is_ok()))
}

fn is_name(text: &[u8]) -> bool {
    text.split(|byte| b" -_.@".contains(byte)).all(|word| is_word(word.trim_ascii_end()) || word.len() <= 5)
}

/// Judges the entries of one mapping.
pub(crate) struct Entries<'a> {
    keys: &'a SecretKeys,
    scope: Scope,
    /// It is like `{name: DB_PASSWORD, value: x}`.
    names_a_secret: bool,
    /// It is like `{database: app, user: app, password: x}`.
    is_record: bool,
    /// It has the settings of a cloud provider, whose secret is called `key`.
    is_cloud: bool,
}

impl<'a> Entries<'a> {
    pub(crate) fn of(map: &Map, keys: &'a SecretKeys, scope: Scope) -> Self {
        let mut names = ["name", "key"].into_iter().filter_map(|name| map.get(name)?.as_str());
        let is_field = |key: &str| keys.is_secret(key) || keys::describes(key);
        Self {
            keys,
            scope,
            names_a_secret: names.any(|name| is_key(name) && keys.is_secret(name)),
            is_record: scope == Scope::Secret && map.keys().filter_map(Value::as_str).any(is_field),
            is_cloud: map.contains_key("cloud_provider")
                || (map.contains_key("id")
                    && ["driver", "profile", "provider"].iter().any(|key| map.contains_key(key)))
                || map
                    .get("id")
                    .and_then(Value::as_str)
                    .is_some_and(|id| id.starts_with("AKIA") || id.starts_with("ASIA")),
        }
    }

    pub(crate) fn scope_of(&self, key: &Value, value: &Value) -> Scope {
        if self.scope == Scope::Tokens && self.scope.hides_key(key, value) && value.as_bytes().is_some_and(is_word) {
            return Scope::Description;
        }
        let inherited = if self.scope.is_secret() { Scope::Secret } else { Scope::Open };
        let Some(key) = key.as_str().filter(|key| is_key(key)) else { return inherited };
        match self.keys.kind(key) {
            // The account database has this in place of a hash.
            KeyKind::Secret if key == "passwd" && value.as_str() == Some("x") => Scope::Open,
            // Here `pass` is a count of tests, and `community` a BGP community.
            KeyKind::Secret if key == "pass" && value.as_int().is_some_and(|count| count < 1000) => inherited,
            KeyKind::Secret if key.ends_with("community") && value.as_str().is_some_and(is_route_tag) => inherited,
            KeyKind::Secret => match keys::words(key).last().map(String::as_str) {
                Some("passwords" | "passphrases") => Scope::Passwords,
                Some("tokens" | "keys" | "apikeys") => Scope::Tokens,
                _ => Scope::Secret,
            },
            KeyKind::Location if value.as_map().is_none() => Scope::Location,
            KeyKind::Setting if self.scope.is_secret() => Scope::Description,
            KeyKind::Variable if !self.scope.is_secret() => Scope::Description,
            KeyKind::Location | KeyKind::Setting | KeyKind::Variable => inherited,
            KeyKind::Plain if self.scope.is_secret() => {
                let describes = match self.scope {
                    Scope::Secret => keys::describes(key) || (self.is_record && keys::is_purpose(key)),
                    _ => keys::is_setting(key),
                };
                match value {
                    Value::Map(_) => Scope::Secret,
                    _ if !describes => Scope::Secret,
                    _ if keys::is_identity(key) => Scope::Identity,
                    _ => Scope::Description,
                }
            }
            KeyKind::Plain if self.names_a_secret && matches!(key, "value" | "val") => Scope::Secret,
            KeyKind::Plain if (self.scope == Scope::KindOfKey || self.is_cloud) && key == "key" => Scope::Secret,
            KeyKind::Plain if value.get("key").is_some() && keys::is_kind_of_key(key) => Scope::KindOfKey,
            KeyKind::Plain => Scope::Open,
        }
    }
}

/// Paths and the keys of states' results are also used as keys, and name no secret.
pub(crate) fn is_key(text: &str) -> bool {
    text.len() <= LONGEST_KEY_BYTES && !text.starts_with('/') && !text.contains(['|', '=', '\n'])
}

/// The bytes of text, of binary data or of a number.
pub(crate) fn scalar_bytes(value: &Value) -> Option<std::borrow::Cow<'_, [u8]>> {
    match value {
        Value::Int(_) | Value::Float(_) => Some(value.to_string().into_bytes().into()),
        other => other.as_bytes().map(Into::into),
    }
}

pub(crate) struct Search<'a> {
    pub(crate) keys: &'a SecretKeys,
    /// Also counts what is only perhaps a secret: a plain word that some text assigns.
    pub(crate) is_wary: bool,
    pub(crate) found: &'a mut dyn FnMut(&[u8]),
}

impl Search<'_> {
    pub(crate) fn map(&mut self, map: &Map, scope: Scope) {
        let entries = Entries::of(map, self.keys, scope);
        for (key, value) in map {
            if scope.hides_key(key, value) {
                brine_render::each_scalar(key, self.found);
            }
            self.value(value, entries.scope_of(key, value));
        }
    }

    pub(crate) fn value(&mut self, value: &Value, scope: Scope) {
        match value {
            Value::Map(map) => self.map(map, scope),
            Value::List(items) => items.iter().for_each(|item| self.value(item, scope)),
            scalar => scalar_bytes(scalar).into_iter().for_each(|text| self.scalar(&text, scope)),
        }
    }

    fn scalar(&mut self, text: &[u8], scope: Scope) {
        if scope.hides(text) {
            (self.found)(text);
        }
        for secret in places::all(text, Style::Prose, self.keys).into_iter().map(|place| &text[place]) {
            if self.is_wary || !is_word(secret) {
                (self.found)(secret);
                if secret.contains(&b'%') {
                    (self.found)(&percent_encoding::percent_decode(secret).collect::<Vec<u8>>());
                }
            }
        }
    }
}
