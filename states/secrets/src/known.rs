//! The secrets that one job knows of.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use brine_proto::{Map, Value};
use parking_lot::Mutex;

use crate::arguments::each_key_and_scalar;
use crate::data::{Scope, Search};
use crate::index::{Index, Origin};
use crate::keys::SecretKeys;
use crate::patterns::{Fit, Pattern, Patterns};
use crate::redactor::Redactor;
use crate::text::Style;
use crate::{places, shapes};

/// The secrets that one job has met so far.
#[derive(Default)]
pub struct Secrets(pub(crate) Mutex<Known>);

#[derive(Default)]
pub(crate) struct Known {
    pub(crate) values: HashMap<Arc<[u8]>, Origin>,
    /// The secrets that `redactor` does not have yet. It gets them when it is next needed.
    recent: Vec<(Arc<[u8]>, Origin)>,
    redactor: Arc<Redactor>,
    pub(crate) has_plain_diffs: bool,
}

impl Secrets {
    /// Takes the words of `secret_keys` in `opts` for the secret ones from now on.
    pub fn configure(&self, opts: &Value) {
        Arc::make_mut(&mut self.0.lock().redactor).keys = Arc::new(SecretKeys::configured(opts));
    }

    /// While `work` runs, diffs hide nothing, so that they can be compared. The caller must show none of them.
    pub fn with_plain_diffs<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = std::mem::replace(&mut self.0.lock().has_plain_diffs, true);
        let outcome = work();
        self.0.lock().has_plain_diffs = before;
        outcome
    }

    pub(crate) fn keys(&self) -> Arc<SecretKeys> {
        self.0.lock().redactor.keys.clone()
    }

    /// Adds a value that is a secret wherever it stands, such as one that was decrypted.
    pub fn add(&self, secret: &[u8]) {
        self.insert(secret, Origin::Declared);
    }

    pub(crate) fn add_found(&self, secret: &[u8]) {
        self.insert(secret, Origin::Found);
    }

    fn insert(&self, secret: &[u8], origin: Origin) {
        let (secret, known) = (secret.trim_ascii(), &mut *self.0.lock());
        if !secret.iter().all(|&byte| byte == b'*') && known.values.get(secret) < Some(&origin) {
            let secret: Arc<[u8]> = secret.into();
            known.values.insert(secret.clone(), origin);
            known.recent.push((secret, origin));
        }
    }

    /// Adds the values under the keys that `secret_keys` in `opts` picks out, and the credentials in other values.
    pub fn add_from_pillar(&self, pillar: &Map, opts: &Value) {
        let keys = SecretKeys::configured(opts);
        Search { keys: &keys, is_wary: false, found: &mut |secret| self.add_found(secret) }.map(pillar, Scope::Open);
    }

    /// Adds whatever `text` has in a position where secrets are.
    pub fn add_from_text(&self, text: &[u8], style: Style) {
        places::all(text, style, &self.keys()).into_iter().for_each(|place| self.add_found(&text[place]));
    }

    /// Adds the lines of a file's content that are rare enough. In a file that all may read, those are only what looks
    /// like a generated key, and not a version or a hash.
    pub fn add_from_content(&self, content: &[u8], is_private: bool) {
        let is_rare = |line: &&[u8]| match line.len() {
            12.. if is_private => true,
            ..16 => is_private && shapes::looks_random(line),
            _ => !line.contains(&b' ') && !line.iter().all(u8::is_ascii_hexdigit) && shapes::looks_random(line),
        };
        content.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(is_rare).for_each(|line| self.add(line));
    }

    /// The secrets that were given to [`Self::add`], for another job that goes on with this one's data.
    pub fn declared(&self) -> Vec<Vec<u8>> {
        let known = self.0.lock().values.clone();
        known.iter().filter(|(_, origin)| **origin == Origin::Declared).map(|(secret, _)| secret.to_vec()).collect()
    }

    /// The secrets that `pillar` holds. Its owner may be told of those, but not of others that its templates read.
    pub fn within(&self, pillar: &Map) -> Vec<Vec<u8>> {
        let known = self.0.lock().values.clone();
        let (mut unseen, mut seen) = (known.keys().cloned().collect::<HashSet<_>>(), Vec::new());
        if !unseen.is_empty() {
            each_key_and_scalar(pillar, &mut |text| seen.extend(unseen.take(text.trim_ascii())));
        }
        if !unseen.is_empty() {
            seen.extend(inside_values(&unseen, pillar).iter().filter_map(|secret| unseen.take(secret)));
        }
        seen.extend(encoded(unseen.into_iter().filter(|secret| known[secret] == Origin::Declared), pillar));
        seen.sort();
        seen.dedup();
        seen.iter().map(|secret| secret.to_vec()).collect()
    }

    /// Every secret value in a rendered pillar, of any length. In doubt, a value counts.
    pub fn held_by(&self, pillar: &Map, opts: &Value) -> BTreeSet<Vec<u8>> {
        let (mut held, keys) = (BTreeSet::from_iter(self.within(pillar)), SecretKeys::configured(opts));
        let found = &mut |secret: &[u8]| held.extend([secret.trim_ascii().to_vec()]);
        Search { keys: &keys, is_wary: true, found }.map(pillar, Scope::Open);
        held.remove([].as_slice());
        held
    }

    pub fn redactor(&self) -> Arc<Redactor> {
        let Known { recent, redactor, .. } = &mut *self.0.lock();
        if !recent.is_empty() {
            Arc::make_mut(redactor).known.extend(std::mem::take(recent));
        }
        redactor.clone()
    }

    /// For a name, a command or a message.
    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.redactor().text(&mut text, Style::Prose);
        text
    }

    /// Whether the texts under this key count as secrets.
    pub fn is_secret_key(&self, key: &str) -> bool {
        self.keys().is_secret(key)
    }

    /// Whether data that programs act on holds a secret. Such data is refused, since hiding would alter it.
    pub fn are_in(&self, data: &Value) -> bool {
        self.redactor().value(&mut data.clone(), Style::Returned)
    }
}

/// The pieces of `pillar` that are one of `secrets` in another form, such as base64, or some lines of one. They stand in
/// for the secrets, which the pillar's owner may have only in part.
fn encoded(secrets: impl Iterator<Item = Arc<[u8]>>, pillar: &Map) -> Vec<Arc<[u8]>> {
    let (secrets, mut index, mut found) =
        (secrets.map(|it| (it, Origin::Declared)).collect::<Vec<_>>(), Index::default(), Vec::new());
    if !secrets.is_empty() {
        index.extend(secrets);
        each_key_and_scalar(pillar, &mut |text| found.extend(index.whole(text).into_iter().map(|at| text[at].into())));
    }
    found
}

/// Those of `secrets` that are part of a longer value in `pillar`.
fn inside_values(secrets: &HashSet<Arc<[u8]>>, pillar: &Map) -> Vec<Arc<[u8]>> {
    let patterns = Patterns::new(secrets.iter().flat_map(|secret| Pattern::pieces(secret, Fit::WholeToken)).collect());
    let mut present: HashSet<Vec<u8>> = HashSet::new();
    each_key_and_scalar(pillar, &mut |text| {
        // A secret that is too short for a pattern counts only as a whole token.
        let tokens =
            text.split(|byte| !byte.is_ascii_alphanumeric()).chain(text.split(|byte| b" :=@\n".contains(byte)));
        let found = patterns.whole(text).into_iter().map(|(place, _)| &text[place]);
        for part in found.chain(tokens.filter(|token| secrets.contains(*token))) {
            if !present.contains(part) {
                present.insert(part.to_vec());
            }
        }
    });
    let is_present = |secret: &&Arc<[u8]>| {
        let mut pieces = Pattern::pieces(secret, Fit::WholeToken).peekable();
        present.contains(&***secret) || (pieces.peek().is_some() && pieces.all(|piece| present.contains(&*piece.bytes)))
    };
    secrets.iter().filter(is_present).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pillar_holds_its_own_secrets_and_not_those_that_its_templates_only_read() {
        let (secrets, long) = (Secrets::default(), "0123456789".repeat(40));
        for decrypted in ["whole\n", "inner-part", "ab", "another's", "zz", &long] {
            secrets.add(decrypted.as_bytes());
        }
        let pillar = format!(
            "{{a: whole, b: [x-inner-party ab pizza, x{long}x], secrets: {{db: {{host: h}}}}, pw: 1, token_ttl: 5, \
             url: 'https://u:word@h', os: Debian}}"
        );
        let pillar = brine_render::yaml::load(&pillar).unwrap();
        let pillar = pillar.as_map().unwrap();
        assert_eq!(secrets.within(pillar), [&long, "ab", "inner-part", "whole"].map(str::as_bytes));
        let held = Vec::from_iter(secrets.held_by(pillar, &Value::Null));
        assert_eq!(held, [&long, "1", "ab", "inner-part", "whole", "word"].map(str::as_bytes));
    }

    #[test]
    fn a_pillar_holds_a_secret_that_a_template_has_encoded() {
        let secrets = Secrets::default();
        for read in ["p@ss/w:rd+x1", "vaultpw5678", "only-read-elsewhere"] {
            secrets.add(read.as_bytes());
        }
        let pillar = brine_proto::map! {"a" => "x p%40ss/w%3Ard%2Bx1", "b" => "Basic dmF1bHRwdzU2Nzg="};
        assert_eq!(secrets.within(&pillar), ["dmF1bHRwdzU2Nzg", "p%40ss/w%3Ard%2Bx1"].map(str::as_bytes));
    }
}
