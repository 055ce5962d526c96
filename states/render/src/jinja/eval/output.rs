//! A template's output, and which line of which template wrote each part.

use std::sync::Arc;

use crate::document::LineMap;
use crate::jinja::fault::Outcome;
use crate::jinja::syntax::Template;
use crate::jinja::value::{Val, append};

/// Lines past this are all attributed to the last one recorded.
const MAX_MAPPED_LINES: usize = 2_000_000;

#[derive(Default)]
pub(super) struct Output {
    text: String,
    open_captures: usize,
    lines: Vec<(Arc<str>, u32)>,
    /// Whether the last line has more than spaces, and so has its origin for good.
    is_line_settled: bool,
}

impl Output {
    pub(super) fn text(&mut self, text: &str, template: &Template, line: u32) -> Outcome<()> {
        let start = self.text.len();
        append(&mut self.text, text).map(|()| self.attribute(start, template, line, 1))
    }

    pub(super) fn value(&mut self, value: &Val, template: &Template, line: u32) -> Outcome<()> {
        let start = self.text.len();
        value.print(&mut self.text).map(|()| self.attribute(start, template, line, 0))
    }

    /// A line belongs to whatever wrote its first visible character. Each new line moves `line` on by `stride`.
    fn attribute(&mut self, start: usize, template: &Template, mut line: u32, stride: u32) {
        if self.open_captures > 0 || self.lines.len() > MAX_MAPPED_LINES {
            return;
        }
        for (index, part) in self.text[start..].split('\n').enumerate().take(MAX_MAPPED_LINES) {
            if index > 0 || self.lines.is_empty() {
                line += if index > 0 { stride } else { 0 };
                self.lines.push((template.path.clone(), line));
                self.is_line_settled = false;
            }
            if !self.is_line_settled && !part.trim_ascii_start().is_empty() {
                self.lines.pop();
                self.lines.push((template.path.clone(), line));
                self.is_line_settled = true;
            }
        }
    }

    pub(super) fn start_capture(&mut self) -> usize {
        self.open_captures += 1;
        self.text.len()
    }

    pub(super) fn end_capture(&mut self, start: usize) -> Val {
        self.open_captures -= 1;
        let captured = Val::from(&self.text[start..]);
        self.text.truncate(start);
        captured
    }

    pub(super) fn finish(self) -> (String, LineMap) {
        (self.text, LineMap(self.lines))
    }
}
