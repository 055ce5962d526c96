//! Writes the text that Salt's dumper writes, line folding included, so that a managed file does not change on the
//! first run under Brine.

use std::cmp::Ordering;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_proto::{Map, Value};

use super::style::{self, Quotes, is_break};

const LONGEST_SIMPLE_KEY: usize = 128;

/// PyYAML's `default_flow_style`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    /// `False`
    #[default]
    Block,
    /// `True`
    Flow,
    /// `None`: flow style for the collections that hold only scalars.
    Mixed,
}

impl Style {
    pub fn from_flow_style(setting: &Value) -> Self {
        match setting {
            Value::Null => Self::Mixed,
            flag if flag.is_truthy() => Self::Flow,
            _ => Self::Block,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DumpOptions {
    pub style: Style,
    pub sort_keys: bool,
    pub indent: usize,
    /// The column after which lines are folded.
    pub width: usize,
    pub allow_unicode: bool,
    /// Start with `---`.
    pub explicit_start: bool,
    /// End with `...`.
    pub explicit_end: bool,
}

/// Block style with sorted keys.
impl Default for DumpOptions {
    fn default() -> Self {
        Self {
            style: Style::Block,
            sort_keys: true,
            indent: 2,
            width: 80,
            allow_unicode: true,
            explicit_start: false,
            explicit_end: false,
        }
    }
}

/// A newline ends the text.
pub fn dump(value: &Value, options: &DumpOptions) -> String {
    let indent = if (2..10).contains(&options.indent) { options.indent } else { 2 };
    let mut emitter = Emitter::new(DumpOptions { indent, ..*options });
    if options.explicit_start {
        emitter.token("---");
    }
    emitter.node(value, None, Position::Item, false);
    emitter.start_line(0);
    if options.explicit_end {
        emitter.out.push_str("...\n");
    }
    emitter.out
}

/// `text` in double quotes, on one line.
pub fn double_quoted(text: &str, allow_unicode: bool) -> String {
    let mut emitter = Emitter::new(DumpOptions { allow_unicode, ..DumpOptions::default() });
    emitter.text(text, Quotes::Double, 0, false);
    emitter.out
}

/// `text` in single quotes, with no line folded.
pub fn single_quoted(text: &str) -> String {
    let mut emitter = Emitter::new(DumpOptions::default());
    emitter.text(text, Quotes::Single, 0, false);
    emitter.out
}

/// The entries of `map`; if `sort`, by key, provided that the keys are all text or all numbers.
pub(crate) fn sorted_entries(map: &Map, sort: bool) -> Vec<(&Value, &Value)> {
    let number = |key: &Value| key.as_number().or_else(|| key.as_bool().map(f64::from));
    let mut entries: Vec<_> = map.iter().collect();
    if sort && map.keys().all(|key| key.as_str().is_some()) {
        entries.sort_by_key(|(key, _)| key.as_str());
    } else if sort && map.keys().all(|key| number(key).is_some()) {
        entries.sort_by(|a, b| number(a.0).zip(number(b.0)).map_or(Ordering::Equal, |(a, b)| a.total_cmp(&b)));
    }
    entries
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Item,
    SimpleKey,
    InMapping,
}

struct Emitter {
    options: DumpOptions,
    out: String,
    column: usize,
    /// Whether the next token needs no space before it.
    separated: bool,
    /// Whether the line holds only indentation and `-`, `?` or `:` so far.
    in_indentation: bool,
}

impl Emitter {
    fn new(options: DumpOptions) -> Self {
        Self { options, out: String::new(), column: 0, separated: true, in_indentation: true }
    }

    fn put(&mut self, character: char) {
        self.out.push(character);
        self.column = if is_break(character) { 0 } else { self.column + 1 };
        self.in_indentation = is_break(character);
        self.separated = self.in_indentation;
    }

    fn token(&mut self, text: &str) {
        if !self.separated {
            self.put(' ');
        }
        text.chars().for_each(|character| self.put(character));
    }

    fn start_line(&mut self, indent: usize) {
        if !self.in_indentation || self.column > indent || (self.column == indent && !self.separated) {
            self.put('\n');
        }
        self.out.extend(std::iter::repeat_n(' ', indent - self.column));
        (self.column, self.separated, self.in_indentation) = (indent, true, true);
    }

    fn block_indicator(&mut self, indicator: &str, indent: usize) {
        self.start_line(indent);
        self.token(indicator);
        self.in_indentation = true;
    }

    fn fold(&mut self, indent: usize) {
        if self.column > self.options.width {
            self.start_line(indent);
        }
    }

    /// `outer` is the indentation of the enclosing collection.
    fn node(&mut self, value: &Value, outer: Option<usize>, place: Position, in_flow: bool) {
        let inner = outer.unwrap_or(0) + self.options.indent;
        let block_indent = outer.map_or(0, |_| inner);
        match value {
            Value::List(items) if in_flow || self.is_flow(items.iter()) => {
                self.flow(['[', ']'], items, inner, |this, item| this.node(item, Some(inner), Position::Item, true));
            }
            Value::List(items) => {
                let is_under_key = place == Position::InMapping && !self.in_indentation;
                let indent = if is_under_key { outer.unwrap_or(0) } else { block_indent };
                for item in items {
                    self.block_indicator("-", indent);
                    self.node(item, Some(indent), Position::Item, false);
                }
            }
            Value::Map(map) => {
                let entries = sorted_entries(map, self.options.sort_keys);
                if in_flow || self.is_flow(map.values()) {
                    self.flow(['{', '}'], &entries, inner, |this, &entry| this.entry(entry, inner, true));
                } else {
                    for entry in entries {
                        self.start_line(block_indent);
                        self.entry(entry, block_indent, false);
                    }
                }
            }
            Value::Str(text) => {
                let quotes = style::choose(text, in_flow, self.options.allow_unicode);
                self.text(text, quotes, inner, place != Position::SimpleKey);
            }
            Value::Bytes(bytes) => self.binary(bytes, inner, in_flow || place == Position::SimpleKey),
            Value::Null => self.token("null"),
            Value::Bool(value) => self.token(&value.to_string()),
            Value::Int(value) => self.token(&value.to_string()),
            Value::Float(value) => self.token(&float_text(*value)),
        }
    }

    fn is_flow<'a>(&self, mut values: impl ExactSizeIterator<Item = &'a Value>) -> bool {
        values.len() == 0
            || match self.options.style {
                Style::Block => false,
                Style::Flow => true,
                Style::Mixed => values.all(|value| !matches!(value, Value::List(_) | Value::Map(_) | Value::Bytes(_))),
            }
    }

    fn flow<T>(&mut self, brackets: [char; 2], items: &[T], indent: usize, write: impl Fn(&mut Self, &T)) {
        self.token("");
        self.put(brackets[0]);
        self.separated = true;
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.put(',');
            }
            self.fold(indent);
            write(self, item);
        }
        self.put(brackets[1]);
    }

    fn entry(&mut self, (key, value): (&Value, &Value), indent: usize, in_flow: bool) {
        let is_simple = match key {
            Value::Str(text) => text.len() <= LONGEST_SIMPLE_KEY && !text.contains(is_break),
            other => !matches!(other, Value::List(_) | Value::Map(_)),
        };
        if is_simple {
            self.node(key, Some(indent), Position::SimpleKey, in_flow);
            self.put(':');
        } else if in_flow {
            self.token("?");
            self.node(key, Some(indent), Position::InMapping, true);
            self.fold(indent);
            self.token(":");
        } else {
            self.block_indicator("?", indent);
            self.node(key, Some(indent), Position::InMapping, false);
            self.block_indicator(":", indent);
        }
        self.node(value, Some(indent), Position::InMapping, in_flow);
    }

    fn text(&mut self, text: &str, quotes: Quotes, indent: usize, may_fold: bool) {
        let quote = match quotes {
            Quotes::None => "",
            Quotes::Single => "'",
            Quotes::Double => "\"",
        };
        self.token(quote);
        let mut previous = None;
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            let next = characters.peek().copied();
            let is_fold = may_fold
                && character == ' '
                && self.column > self.options.width
                && previous.is_some_and(|previous| previous != ' ')
                && next.is_some_and(|next| next != ' ' || quotes == Quotes::Double);
            if is_fold {
                self.start_line(indent);
                if next == Some(' ') {
                    self.put('\\');
                }
            } else if quotes == Quotes::Double {
                match style::escape(character, self.options.allow_unicode) {
                    Some(escape) => escape.chars().for_each(|character| self.put(character)),
                    None => self.put(character),
                }
            } else {
                // A lone line break would read as a space, so the first of a run is doubled. CR LF is one break.
                let starts_run = !previous.is_some_and(|previous| is_break(previous) && previous != '\r');
                if (character == '\n' && starts_run) || (character == '\'' && quote == "'") {
                    self.put(character);
                }
                self.put(character);
                if is_break(character) && !next.is_some_and(is_break) {
                    self.start_line(indent);
                }
            }
            previous = Some(character);
        }
        quote.chars().for_each(|character| self.put(character));
    }

    fn binary(&mut self, bytes: &[u8], indent: usize, inline: bool) {
        let lines: String = bytes.chunks(57).map(|chunk| STANDARD.encode(chunk) + "\n").collect();
        self.token("!!binary");
        if inline || bytes.is_empty() {
            return self.text(&lines, Quotes::Double, indent, false);
        }
        self.token("|");
        for line in lines.split_inclusive('\n') {
            self.start_line(indent);
            self.token(line);
        }
    }
}

fn float_text(value: f64) -> String {
    let text = Value::Float(value).to_string();
    match text.as_str() {
        "nan" | "inf" => format!(".{text}"),
        "-inf" => "-.inf".to_owned(),
        _ if text.contains('.') => text,
        _ => text.replacen('e', ".0e", 1),
    }
}
