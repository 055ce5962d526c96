//! Hides secrets in output that arrives in pieces.

use memchr::memmem;

use crate::diffs::is_diff;
use crate::redactor::{Redactor, masked, merged};
use crate::text::Style;

/// What a stream may hold back, in the hope that the rest of a secret follows.
const MAX_HELD_BYTES: usize = 1 << 20;
/// Enough to reach the first line of a private key from its last.
const CONTEXT_BYTES: usize = 8 << 10;
/// How far before a secret its key, or the beginning of its URL, is expected.
const NEARBY_BYTES: usize = 1 << 10;
/// A shorter beginning of a secret at the very end of a stream is treated as a coincidence.
const SHORTEST_LAST_PIECE_BYTES: usize = 6;

/// The end of a stream so far.
#[derive(Default)]
pub struct Held {
    bytes: Vec<u8>,
    /// How many of the bytes have been passed on. They are kept since they may hold the key of a secret that follows.
    shown: usize,
    /// A diff has begun, perhaps further back than `bytes` reach.
    has_diff: bool,
}

impl Held {
    /// Takes bytes that will not be shown. A secret that begins in them is still found.
    pub fn pass_over(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(&bytes[bytes.len().saturating_sub(CONTEXT_BYTES)..]);
        self.bytes.drain(..self.bytes.len().saturating_sub(CONTEXT_BYTES));
        self.shown = self.bytes.len();
    }

    fn style(&mut self, usual: Style) -> Style {
        self.has_diff |= is_diff(&self.bytes);
        if self.has_diff { Style::Diff } else { usual }
    }

    fn show_up_to(&mut self, end: usize, secrets: Vec<std::ops::Range<usize>>) -> Vec<u8> {
        let start = std::mem::replace(&mut self.shown, end);
        let within = secrets.into_iter().filter(|secret| secret.end > start && secret.start < end);
        masked(&self.bytes[start..end], within.map(|at| at.start.saturating_sub(start)..at.end - start).collect())
    }

    /// Keeps the last few lines, and what has come of a private key.
    fn forget(&mut self) {
        let earliest = self.shown.saturating_sub(CONTEXT_BYTES);
        let context = &self.bytes[earliest..self.shown];
        let open_key =
            memmem::rfind(context, b"-----BEGIN ").filter(|&at| memmem::find(&context[at..], b"-----END ").is_none());
        let earlier = &context[..context.len().saturating_sub(NEARBY_BYTES)];
        let line = memchr::memrchr(b'\n', earlier).map_or(0, |end| end + 1);
        let start = earliest + open_key.map_or(line, |key| key.min(line));
        self.bytes.drain(..start);
        self.shown -= start;
    }
}

/// Where a last word begins that may yet turn out to be a secret: a URL before its `@`, or a hash.
fn undecided(text: &[u8]) -> Option<usize> {
    let nearby = text.len().saturating_sub(NEARBY_BYTES);
    let word = nearby + text[nearby..].iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
    let in_url = memmem::find(&text[word..], b"://").map(|at| at + 3);
    in_url.into_iter().chain(memchr::memchr(b'$', &text[word..])).min().map(|at| word + at)
}

impl Redactor {
    /// Takes the next bytes of a stream, and returns those that are safe to show. An end that may turn out to be
    /// part of a secret stays in `held` for the next call.
    pub fn stream(&self, held: &mut Held, bytes: &[u8], style: Style) -> Vec<u8> {
        held.bytes.extend(bytes);
        let style = held.style(style);
        let (text, end) = (&held.bytes, held.bytes.len());
        let secrets = merged(self.find(text, style));
        let mut safe = [self.known.unfinished(text), undecided(text)].into_iter().flatten().min().unwrap_or(end);
        let line = memchr::memrchr(b'\n', text).map_or(0, |end| end + 1);
        for secret in secrets.iter().rev() {
            // Only blanks or punctuation follow it so far, so it may go on.
            let is_open = || secret.end >= line && !text[secret.end..].iter().any(u8::is_ascii_alphanumeric);
            if secret.end > safe || is_open() {
                safe = safe.min(secret.start);
            }
        }
        let safe = if end - safe > MAX_HELD_BYTES { end } else { safe.max(held.shown) };
        let shown = held.show_up_to(safe, secrets);
        held.forget();
        shown
    }

    /// What a stream still held when it ended.
    pub fn end_stream(&self, mut held: Held, style: Style) -> Vec<u8> {
        let style = held.style(style);
        let (mut secrets, end) = (self.find(&held.bytes, style), held.bytes.len());
        let piece = self.known.unfinished(&held.bytes).map(|start| start..end);
        secrets.extend(piece.filter(|piece| piece.len() >= SHORTEST_LAST_PIECE_BYTES));
        held.show_up_to(end, secrets)
    }
}
