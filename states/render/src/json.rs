//! JSON as Python's `json` module reads and writes it.

use std::fmt::Write;

use brine_proto::{Diagnostic, Location, Value};

use crate::limits::MAX_NODES;
use crate::yaml::sorted_entries;

#[derive(Clone, Debug)]
pub struct DumpOptions {
    /// Absent: one line.
    pub indent: Option<usize>,
    pub sort_keys: bool,
    /// Write other characters as `\u` escapes.
    pub ensure_ascii: bool,
    /// What stands between items, and between a key and its value. Absent: Python's defaults.
    pub separators: Option<(String, String)>,
}

/// Python's defaults.
impl Default for DumpOptions {
    fn default() -> Self {
        Self { indent: None, sort_keys: false, ensure_ascii: true, separators: None }
    }
}

/// An error's location has a line and a column, but no file.
pub fn load(text: &str) -> Result<Value, Diagnostic> {
    // Every node but the first follows one of these.
    if text.bytes().filter(|byte| b",:[".contains(byte)).count() > MAX_NODES {
        return Err(Diagnostic::error(format!("the JSON has more than the limit of {MAX_NODES} nodes")));
    }
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        let location = Location { file: String::new(), line: error.line() as u32, column: error.column() as u32 };
        Diagnostic::error(format!("invalid JSON: {cause}")).at(location)
    })
}

/// No newline ends the text.
pub fn dump(value: &Value, options: &DumpOptions) -> String {
    let separators = match &options.separators {
        Some((item, key)) => (item.as_str(), key.as_str()),
        None => (if options.indent.is_some() { "," } else { ", " }, ": "),
    };
    let mut writer = Writer { out: String::new(), options, separators };
    writer.value(value, 0);
    writer.out
}

struct Writer<'a> {
    out: String,
    options: &'a DumpOptions,
    separators: (&'a str, &'a str),
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) {
        match value {
            Value::Str(text) => self.string(text),
            Value::Bytes(bytes) => self.string(&String::from_utf8_lossy(bytes)),
            Value::List(items) => self.collection(['[', ']'], items, depth, |this, item| this.value(item, depth + 1)),
            Value::Map(map) => {
                let entries = sorted_entries(map, self.options.sort_keys);
                self.collection(['{', '}'], &entries, depth, |this, (key, value)| {
                    this.string(&bare_text(key));
                    this.out.push_str(this.separators.1);
                    this.value(value, depth + 1);
                });
            }
            scalar => self.out.push_str(&bare_text(scalar)),
        }
    }

    fn collection<T>(&mut self, brackets: [char; 2], items: &[T], depth: usize, write: impl Fn(&mut Self, &T)) {
        self.out.push(brackets[0]);
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.out.push_str(self.separators.0);
            }
            self.new_line(depth + 1);
            write(self, item);
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.out.push(brackets[1]);
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = self.options.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(' ', indent.min(64) * depth));
        }
    }

    fn string(&mut self, text: &str) {
        self.out.push('"');
        for character in text.chars() {
            match character {
                '"' | '\\' => self.out.extend(['\\', character]),
                '\n' => self.out.push_str("\\n"),
                '\r' => self.out.push_str("\\r"),
                '\t' => self.out.push_str("\\t"),
                '\u{8}' => self.out.push_str("\\b"),
                '\u{c}' => self.out.push_str("\\f"),
                c if c < ' ' || (c > '~' && self.options.ensure_ascii) => {
                    for unit in c.encode_utf16(&mut [0; 2]) {
                        let _ = write!(self.out, "\\u{unit:04x}");
                    }
                }
                c => self.out.push(c),
            }
        }
        self.out.push('"');
    }
}

fn bare_text(scalar: &Value) -> String {
    match scalar {
        Value::Null => "null".to_owned(),
        Value::Bool(value) => value.to_string(),
        Value::Float(value) if value.is_nan() => "NaN".to_owned(),
        Value::Float(value) if value.is_infinite() => if *value > 0.0 { "Infinity" } else { "-Infinity" }.to_owned(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use brine_proto::map;

    use super::*;

    #[test]
    fn writes_pythons_text() {
        let value = map! {"b" => vec![1.0, 1e20], "a" => "é🙂\n", "c" => map! {10 => Value::Null, 9 => map! {}}}.into();
        assert_eq!(
            dump(&value, &DumpOptions { sort_keys: true, ..DumpOptions::default() }),
            r#"{"a": "\u00e9\ud83d\ude42\n", "b": [1.0, 1e+20], "c": {"9": {}, "10": null}}"#
        );
        let indented = DumpOptions { indent: Some(2), ..DumpOptions::default() };
        assert_eq!(dump(&map! {"a" => vec![true]}.into(), &indented), "{\n  \"a\": [\n    true\n  ]\n}");
    }
}
