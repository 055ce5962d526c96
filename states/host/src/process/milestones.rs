//! When a command first printed each of some texts, which tells where its time went.

use std::time::{Duration, Instant};

pub(super) struct Milestones {
    texts: &'static [&'static str],
    started: Instant,
    /// The end of the output so far, since a text may arrive in two pieces.
    tail: Vec<u8>,
    pub(super) times: Vec<Option<Duration>>,
}

impl Milestones {
    pub(super) fn new(texts: &'static [&'static str]) -> Self {
        Self { texts, started: Instant::now(), tail: Vec::new(), times: vec![None; texts.len()] }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let Some(longest) = self.texts.iter().map(|text| text.len()).max() else { return };
        self.tail.extend_from_slice(bytes);
        for (text, time) in self.texts.iter().zip(&mut self.times) {
            *time = time.or_else(|| memchr::memmem::find(&self.tail, text.as_bytes()).map(|_| self.started.elapsed()));
        }
        self.tail.drain(..self.tail.len().saturating_sub(longest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_text_that_arrives_in_pieces() {
        let mut milestones = Milestones::new(&["\nFetched ", "\nNever"]);
        for piece in ["Get:1 one\nFe", "tch", "ed 3 kB\n"] {
            assert_eq!(milestones.times, [None, None]);
            milestones.push(piece.as_bytes());
        }
        assert!(matches!(milestones.times[..], [Some(_), None]));
    }
}
