//! The values that a job must not show: how they come to be known, and how they are taken out of its output.

pub mod decrypt;
mod keys;
mod patterns;
mod redactor;

use std::collections::BTreeSet;
use std::sync::Arc;

use brine_proto::job::HIDDEN;
use brine_proto::{Diagnostic, Map, Value};
use parking_lot::Mutex;

use self::keys::SecretKeys;
pub use self::redactor::Redactor;

/// Hiding a shorter value would hide too much else, and give it away by where the gaps are.
pub const SHORTEST_SECRET_BYTES: usize = 6;

/// The secrets that one job has met so far.
#[derive(Default)]
pub struct Secrets(Mutex<Known>);

#[derive(Default)]
struct Known {
    values: BTreeSet<Vec<u8>>,
    /// Made when it is first needed after a change.
    redactor: Option<Arc<Redactor>>,
}

impl Secrets {
    pub fn add(&self, secret: &[u8]) {
        let (secret, known) = (secret.trim_ascii(), &mut *self.0.lock());
        if secret.len() >= SHORTEST_SECRET_BYTES && !known.values.contains(secret) {
            known.values.insert(secret.to_vec());
            known.redactor = None;
        }
    }

    /// Adds the values under the keys that `secret_keys` in `opts` picks out.
    pub fn add_from_pillar(&self, pillar: &Map, opts: &Value) {
        SecretKeys::configured(opts).find_in_data(pillar, &mut |secret| self.add(secret));
    }

    /// The same for pillar source that did not render, and that an error is about to quote.
    pub fn add_from_source(&self, source: &str, opts: &Value) {
        SecretKeys::configured(opts).find_in_source(source, &mut |secret| self.add(secret.as_bytes()));
    }

    /// The secrets that `pillar` holds. Its owner may be told of those, but not of others that its templates read.
    pub fn within(&self, pillar: &Map) -> Vec<Vec<u8>> {
        let mut unseen: Vec<Vec<u8>> = self.0.lock().values.iter().cloned().collect();
        let mut seen = Vec::new();
        if !unseen.is_empty() {
            let mut look = |text: &[u8]| {
                seen.extend(unseen.extract_if(.., |secret| memchr::memmem::find(text, secret).is_some()));
            };
            pillar.values().for_each(|value| brine_render::each_scalar(value, &mut look));
        }
        seen
    }

    pub fn redactor(&self) -> Arc<Redactor> {
        let Known { values, redactor } = &mut *self.0.lock();
        redactor.get_or_insert_with(|| Arc::new(Redactor::new(values.iter().map(Vec::as_slice)))).clone()
    }

    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.redactor().text(&mut text);
        text
    }

    /// A secret that holds `{{` is read as a template, and the error then names a part of it in backquotes.
    fn without_quoted_pieces(&self, message: &str) -> String {
        let known = self.0.lock();
        let is_piece = |text: &str| {
            text.len() > 2 && known.values.iter().any(|secret| memchr::memmem::find(secret, text.as_bytes()).is_some())
        };
        let parts = message.split('`').enumerate();
        parts.map(|(at, part)| if at % 2 == 1 && is_piece(part) { HIDDEN } else { part }).collect::<Vec<_>>().join("`")
    }

    pub fn redact_diagnostic(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.message = self.without_quoted_pieces(&self.redact(&diagnostic.message));
        for text in [&mut diagnostic.snippet, &mut diagnostic.hint].into_iter().flatten() {
            *text = self.redact(text).into();
        }
        diagnostic
    }
}
