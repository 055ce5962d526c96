//! apt's `.sources` files. An edit changes the fields that it names, and keeps every other byte.

use std::ops::Range;

/// The lines between two empty ones, with their line ends. Like apt, it takes a line of spaces for part of a value.
#[derive(Clone, PartialEq)]
pub(super) struct Stanza {
    lines: Vec<String>,
    line_end: &'static str,
}

fn is_comment(line: &str) -> bool {
    line.starts_with('#')
}

fn is_empty(line: &str) -> bool {
    line.trim_matches(['\r', '\n']).is_empty()
}

fn line_end_of(text: &str) -> &'static str {
    if text.split_inclusive('\n').next().is_some_and(|first| first.ends_with("\r\n")) { "\r\n" } else { "\n" }
}

impl Stanza {
    /// An empty one, for the file that holds `text`.
    pub(super) fn new(text: &str) -> Self {
        Self { lines: Vec::new(), line_end: line_end_of(text) }
    }

    /// Each field's name and lines, among which there may be comments.
    fn fields(&self) -> Vec<(&str, Range<usize>)> {
        let mut fields: Vec<(&str, Range<usize>)> = Vec::new();
        for (index, line) in self.lines.iter().enumerate().filter(|(_, line)| !is_comment(line)) {
            match (line.starts_with([' ', '\t']), fields.last_mut()) {
                (true, Some((_, lines))) => lines.end = index + 1,
                _ => fields.extend(line.split_once(':').map(|(name, _)| (name.trim(), index..index + 1))),
            }
        }
        fields
    }

    /// Of a field that is repeated, apt takes the last.
    fn find(&self, field: &str) -> Option<Range<usize>> {
        self.fields().into_iter().rfind(|(name, _)| name.eq_ignore_ascii_case(field)).map(|(_, lines)| lines)
    }

    pub(super) fn words(&self, field: &str) -> Vec<&str> {
        let mut lines = self.lines[self.find(field).unwrap_or_default()].iter().map(String::as_str);
        let first = lines.next().and_then(|line| line.split_once(':')).map(|(_, value)| value);
        first.into_iter().chain(lines.filter(|line| !is_comment(line))).flat_map(str::split_whitespace).collect()
    }

    fn replace(&mut self, lines: Range<usize>, new: Option<String>) {
        let comments: Vec<_> = self.lines[lines.clone()].iter().filter(|line| is_comment(line)).cloned().collect();
        self.lines.splice(lines, new.into_iter().chain(comments));
    }

    pub(super) fn set(&mut self, field: &str, value: &str) {
        let old = self.find(field);
        let written = old.as_ref().and_then(|lines| self.lines[lines.start].split_once(':'));
        let line = format!("{}: {value}{}", written.map_or(field, |(name, _)| name), self.line_end);
        let end = self.fields().last().map_or(self.lines.len(), |(_, lines)| lines.end);
        self.replace(old.unwrap_or(end..end), Some(line));
    }

    pub(super) fn remove(&mut self, field: &str) {
        while let Some(lines) = self.find(field) {
            self.replace(lines, None);
        }
    }

    /// Puts a comment above the fields, unless the stanza has it.
    pub(super) fn add_comment(&mut self, comment: &str) {
        if !self.lines.iter().any(|line| line.strip_prefix('#').is_some_and(|text| text.trim() == comment)) {
            let first = self.fields().first().map_or(self.lines.len(), |(_, lines)| lines.start);
            self.lines.insert(first, format!("# {comment}{}", self.line_end));
        }
    }

    /// Leaves only the comments.
    pub(super) fn clear(&mut self) {
        self.lines.retain(|line| is_comment(line));
    }

    /// Narrows `field` to the words that `is_chosen` picks. If that drops any, it returns a stanza for those, which
    /// takes the comments.
    pub(super) fn narrow(&mut self, field: &str, is_chosen: impl Fn(&str) -> bool) -> Option<Self> {
        let (chosen, others): (Vec<&str>, Vec<&str>) = self.words(field).into_iter().partition(|word| is_chosen(word));
        if chosen.is_empty() || others.is_empty() {
            return None;
        }
        let (chosen, mut rest) = (chosen.join(" "), self.clone());
        rest.set(field, &others.join(" "));
        self.set(field, &chosen);
        self.lines.retain(|line| !is_comment(line));
        Some(rest)
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for line in &self.lines {
            end_line(&mut text, self.line_end);
            text.push_str(line);
        }
        text
    }
}

fn end_line(text: &mut String, line_end: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push_str(line_end);
    }
}

/// Each stanza, with the empty lines that follow it. The first has no lines if the text starts with empty ones.
fn parse(text: &str) -> Vec<(Stanza, String)> {
    let mut stanzas: Vec<(Stanza, String)> = Vec::new();
    for line in text.split_inclusive('\n') {
        match stanzas.last_mut() {
            Some((_, gap)) if is_empty(line) => gap.push_str(line),
            Some((stanza, gap)) if gap.is_empty() => stanza.lines.push(line.into()),
            _ if is_empty(line) => stanzas.push((Stanza::new(text), line.into())),
            _ => stanzas.push((Stanza { lines: vec![line.into()], ..Stanza::new(text) }, String::new())),
        }
    }
    stanzas
}

pub(super) fn stanzas(text: &str) -> impl Iterator<Item = Stanza> {
    parse(text).into_iter().map(|(stanza, _)| stanza)
}

/// Hands each stanza and its position to `change`, which returns any that are to stand before it.
pub(super) fn edit(text: &str, mut change: impl FnMut(usize, &mut Stanza) -> Vec<Stanza>) -> String {
    let (mut edited, line_end) = (String::new(), line_end_of(text));
    // The empty lines since the last stanza that stays.
    let mut gap_before = String::new();
    for (index, (mut stanza, gap)) in parse(text).into_iter().enumerate() {
        let had_lines = !stanza.lines.is_empty();
        let mut parts = change(index, &mut stanza);
        parts.push(stanza);
        parts.retain(|part| !part.lines.is_empty());
        if had_lines && parts.is_empty() {
            if gap.is_empty() {
                gap_before.clear();
            }
            continue;
        }
        edited.push_str(&std::mem::replace(&mut gap_before, gap));
        for (position, part) in parts.iter().enumerate() {
            if position > 0 {
                end_line(&mut edited, line_end);
                edited.push_str(line_end);
            }
            edited.push_str(&part.text());
        }
    }
    edited + &gap_before
}

pub(super) fn append(text: &str, stanza: &Stanza) -> String {
    let mut text = text.to_owned();
    end_line(&mut text, stanza.line_end);
    if text.lines().next_back().is_some_and(|last| !is_empty(last)) {
        text.push_str(stanza.line_end);
    }
    text + &stanza.text()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNTIDY: &str = "\r\n# head\r\n\r\n\r\ntypes:deb\r\nSuites: one\r\n# between\r\n\ttwo\r\nSigned-By:\r\n -----BEGIN\r\n .\r\n \r\n\r\nSuites: three";

    #[test]
    fn keeps_the_bytes_of_what_it_does_not_change() {
        assert_eq!(edit(UNTIDY, |_, _| Vec::new()), UNTIDY);
        let edited = edit(UNTIDY, |_, stanza| {
            match stanza.words("SUITES")[..] {
                ["one", "two"] => stanza.set("Suites", "one"),
                ["three"] => stanza.set("Enabled", "no"),
                _ => {}
            }
            Vec::new()
        });
        assert_eq!(edited, UNTIDY.replace("\ttwo\r\n", "") + "\r\nEnabled: no\r\n");
    }

    #[test]
    fn a_removed_stanza_takes_one_gap_with_it() {
        let without = |unwanted| {
            edit("A: 1\n\nA: 2\n\nA: 3\n", |index, stanza| {
                if index == unwanted {
                    stanza.clear();
                }
                Vec::new()
            })
        };
        assert_eq!([0, 1, 2].map(without), ["A: 2\n\nA: 3\n", "A: 1\n\nA: 3\n", "A: 1\n\nA: 2\n"]);
    }
}
