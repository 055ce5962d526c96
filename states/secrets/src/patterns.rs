//! Finds byte strings in text: whole, or cut off by either end of the text.
//!
//! The patterns are kept sorted, since an automaton takes thirty times their size and seconds to build for a large
//! pillar. They are short, so the work at each position of a text is bounded.

use std::ops::Range;

pub(crate) const SHORTEST_PATTERN_BYTES: usize = 4;
/// A longer one is searched for in pieces.
const LONGEST_PATTERN_BYTES: usize = 128;
const FILTER_SLOTS_PER_PATTERN: usize = 16;

/// Where a pattern counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    /// Anywhere, together with the digit on each side that shares bits with it.
    Base64,
    Anywhere,
    WholeToken,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern {
    pub(crate) bytes: Box<[u8]>,
    fit: Fit,
}

impl Pattern {
    /// The last piece overlaps the one before it, so that none is short.
    pub(crate) fn pieces(bytes: &[u8], fit: Fit) -> impl Iterator<Item = Self> {
        let length = bytes.len().clamp(SHORTEST_PATTERN_BYTES, LONGEST_PATTERN_BYTES);
        let starts = (0..bytes.len()).step_by(length).filter(move |_| bytes.len() >= length);
        starts.map(move |start| Self { bytes: bytes[start.min(bytes.len() - length)..][..length].into(), fit })
    }
}

pub(crate) struct Patterns {
    pub(crate) sorted: Vec<Pattern>,
    /// For each pattern, the longest other one that it begins with.
    prefixes: Vec<Option<u32>>,
    /// Whether any pattern has a beginning with this hash.
    filter: Vec<bool>,
}

impl Patterns {
    pub(crate) fn new(mut sorted: Vec<Pattern>) -> Self {
        sorted.sort();
        sorted.dedup_by(|later, earlier| later.bytes == earlier.bytes);
        let filter = vec![false; (sorted.len() * FILTER_SLOTS_PER_PATTERN).next_power_of_two().max(1 << 12)];
        let (mut patterns, mut open) = (Self { sorted, prefixes: Vec::new(), filter }, Vec::<u32>::new());
        for (number, Pattern { bytes, .. }) in (0..).zip(&patterns.sorted) {
            while open.pop_if(|last| !bytes.starts_with(&patterns.sorted[*last as usize].bytes)).is_some() {}
            patterns.prefixes.push(open.last().copied());
            open.push(number);
            let slot = patterns.slot(bytes);
            patterns.filter[slot] = true;
        }
        patterns
    }

    fn slot(&self, text: &[u8]) -> usize {
        let beginning = u64::from(u32::from_le_bytes([text[0], text[1], text[2], text[3]]));
        (beginning.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & (self.filter.len() - 1)
    }

    fn first_after(&self, text: &[u8]) -> usize {
        self.sorted.partition_point(|pattern| *pattern.bytes <= *text)
    }

    /// Those that overlap too, so that no end of one secret is left showing beside another.
    pub(crate) fn whole(&self, text: &[u8]) -> Vec<(Range<usize>, Fit)> {
        let mut found = Vec::new();
        if self.sorted.is_empty() {
            return found;
        }
        for start in 0..(text.len() + 1).saturating_sub(SHORTEST_PATTERN_BYTES) {
            let rest = &text[start..];
            if !self.filter[self.slot(rest)] {
                continue;
            }
            // Whatever `rest` begins with is also the beginning of the last pattern that sorts before it.
            let mut candidate = self.first_after(rest).checked_sub(1);
            while let Some(number) = candidate {
                let Pattern { bytes, fit } = &self.sorted[number];
                if rest.starts_with(bytes) {
                    found.push((start..start + bytes.len(), *fit));
                    if *fit != Fit::WholeToken {
                        break;
                    }
                }
                candidate = self.prefixes[number].map(|prefix| prefix as usize);
            }
        }
        found
    }

    /// The longest end of `text` that a pattern begins with and goes on from.
    pub(crate) fn at_end(&self, text: &[u8]) -> Option<Range<usize>> {
        let begins_one = |start: &usize| {
            let end = &text[*start..];
            self.sorted.get(self.first_after(end)).is_some_and(|pattern| pattern.bytes.starts_with(end))
        };
        (text.len().saturating_sub(LONGEST_PATTERN_BYTES)..text.len()).find(begins_one).map(|start| start..text.len())
    }

    /// The longest beginning of `text` that a pattern ends with.
    pub(crate) fn at_start(&self, text: &[u8]) -> Option<Range<usize>> {
        let overlap = |Pattern { bytes, .. }: &Pattern| {
            (1..bytes.len().min(text.len() + 1)).rev().find(|&length| bytes.ends_with(&text[..length]))
        };
        self.sorted.iter().filter_map(overlap).max().map(|length| 0..length)
    }
}

/// Text less what quoting, escaping, indenting, folding and a diff's margin add to it.
pub(crate) struct Bare {
    pub(crate) bytes: Vec<u8>,
    /// Where each of them was.
    positions: Vec<u32>,
}

impl Bare {
    pub(crate) fn of(text: &[u8]) -> Self {
        let mut bare = Self { bytes: Vec::with_capacity(text.len()), positions: Vec::with_capacity(text.len()) };
        let mut in_margin = true;
        for (position, &byte) in (0..).zip(text) {
            in_margin |= byte == b'\n';
            if !(byte.is_ascii_whitespace() || b"\\'\"".contains(&byte) || (in_margin && b"+-".contains(&byte))) {
                in_margin = false;
                bare.bytes.push(byte);
                bare.positions.push(position);
            }
        }
        bare
    }

    /// The part of the text that a part of the bare bytes came from.
    pub(crate) fn original(&self, range: &Range<usize>) -> Range<usize> {
        self.positions[range.start] as usize..self.positions[range.end - 1] as usize + 1
    }
}
