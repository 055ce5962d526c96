//! Finds byte strings in text: whole, or cut off by either end of the text.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

pub(super) struct Patterns {
    sorted: Vec<Vec<u8>>,
    longest: usize,
    automaton: AhoCorasick,
}

impl Patterns {
    /// `None` if there are none.
    pub(super) fn new(mut patterns: Vec<Vec<u8>>) -> Option<Self> {
        patterns.sort();
        patterns.dedup();
        let longest = patterns.iter().map(Vec::len).max()?;
        // The faster kinds take megabytes for one private key.
        let automaton = AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(&patterns);
        Some(Self {
            automaton: automaton.expect("a pillar is far below the automaton's 2 GiB"),
            sorted: patterns,
            longest,
        })
    }

    /// Those that overlap too, so that no end of one secret is left showing beside another.
    pub(super) fn whole<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        self.automaton.find_overlapping_iter(text).map(|found| found.range())
    }

    /// The longest end of `text` that a pattern begins with and goes on from.
    pub(super) fn at_end(&self, text: &[u8]) -> Option<Range<usize>> {
        let begins_one = |start: &usize| {
            let end = &text[*start..];
            let next = self.sorted.get(self.sorted.partition_point(|pattern| pattern.as_slice() <= end));
            next.is_some_and(|pattern| pattern.starts_with(end))
        };
        (text.len().saturating_sub(self.longest)..text.len()).find(begins_one).map(|start| start..text.len())
    }

    /// The longest beginning of `text` that a pattern ends with.
    pub(super) fn at_start(&self, text: &[u8]) -> Option<Range<usize>> {
        let overlap = |pattern: &Vec<u8>| {
            (1..pattern.len().min(text.len() + 1)).rev().find(|&length| pattern.ends_with(&text[..length]))
        };
        self.sorted.iter().filter_map(overlap).max().map(|length| 0..length)
    }
}

/// Text less what quoting, escaping, indenting, folding and a diff's margin add to it.
pub(super) struct Bare {
    pub(super) bytes: Vec<u8>,
    /// Where each of them was.
    positions: Vec<u32>,
}

impl Bare {
    pub(super) fn of(text: &[u8]) -> Self {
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
    pub(super) fn original(&self, range: &Range<usize>) -> Range<usize> {
        self.positions[range.start] as usize..self.positions[range.end - 1] as usize + 1
    }
}
