//! Python's `str` and `repr`.

use std::fmt::Write;

use brine_proto::Value;

use super::{Object, Text, Val};
use crate::jinja::budget;
use crate::jinja::fault::{Outcome, bail};
use crate::limits::MAX_OUTPUT_BYTES;
use crate::yaml;

impl Val {
    /// `str(self)`
    pub(crate) fn to_text(&self) -> Outcome<Text> {
        if let Self::Str(text) = self {
            return budget::scan(text.len()).map(|()| text.clone());
        }
        let mut printer = Printer { out: &mut String::new(), for_yaml: false };
        printer.text(self)?;
        Ok(printer.out.as_str().into())
    }

    pub(crate) fn repr(&self) -> Outcome<String> {
        let mut out = String::new();
        Printer { out: &mut out, for_yaml: false }.repr(self, 0).map(|()| out)
    }

    /// Appends `str(self)`.
    pub(crate) fn write(&self, out: &mut String) -> Outcome<()> {
        Printer { out, for_yaml: false }.text(self)
    }

    /// Appends what `{{ self }}` gives, which quotes a dict's text so that YAML reads it back.
    pub(crate) fn print(&self, out: &mut String) -> Outcome<()> {
        Printer { out, for_yaml: true }.text(self)
    }
}

/// Appends to a template's output, or to text that is being put together.
pub(crate) fn append(out: &mut String, text: &str) -> Outcome<()> {
    if out.len() + text.len() > MAX_OUTPUT_BYTES {
        bail!("the template produces more than the limit of {} MiB of text", MAX_OUTPUT_BYTES >> 20);
    }
    out.push_str(text);
    budget::scan(text.len())
}

struct Printer<'a> {
    out: &'a mut String,
    for_yaml: bool,
}

impl Printer<'_> {
    fn text(&mut self, value: &Val) -> Outcome<()> {
        match value.defined()? {
            Val::Undefined(_) => Ok(()),
            Val::Str(text) => append(self.out, text),
            Val::Object(object) if let Object::Module { output, .. } = &**object => self.text(output),
            other if let Some(object) = other.as_python() => self.text(&object.operate("str", &[other])?),
            other => self.repr(other, 0),
        }
    }

    fn repr(&mut self, value: &Val, depth: usize) -> Outcome<()> {
        let depth = budget::descend(depth)?;
        match value.defined()? {
            Val::Undefined(_) => append(self.out, "Undefined"),
            Val::Str(text) => append(self.out, &quoted(text, false)),
            Val::Bytes(bytes) => append(self.out, &format!("b{}", quoted(bytes, true))),
            Val::List(list) => self.join(["[", "]"], list.iter(), |this, item| this.repr(&item, depth)),
            Val::Tuple(list) => {
                let close = if list.len() == 1 { ",)" } else { ")" };
                self.join(["(", close], list.iter(), |this, item| this.repr(&item, depth))
            }
            Val::Dict(dict) => self.join(["{", "}"], dict.pairs()?, |this, (key, value)| {
                this.repr(key.value(), depth)?;
                this.out.push_str(": ");
                match value.as_str().filter(|text| this.for_yaml && text.contains(['\n', '\r', '\t'])) {
                    Some(text) => append(this.out, &yaml::double_quoted(text, true)),
                    None => this.repr(&value, depth),
                }
            }),
            Val::Object(object) => match &**object {
                Object::Namespace(fields) => {
                    self.join(["<Namespace ", ">"], [fields], |this, fields| this.repr(&fields.clone().into(), depth))
                }
                Object::Python(object) => self.text(&object.operate("repr", &[value])?),
                other => append(self.out, &format!("<{}>", other.kind())),
            },
            Val::None => append(self.out, "None"),
            Val::Bool(flag) => append(self.out, if *flag { "True" } else { "False" }),
            Val::Int(number) => append(self.out, &number.to_string()),
            Val::Float(number) => append(self.out, &Value::Float(*number).to_string()),
        }
    }

    fn join<T>(
        &mut self,
        [open, close]: [&str; 2],
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Outcome<()>,
    ) -> Outcome<()> {
        self.out.push_str(open);
        for (index, item) in items.into_iter().enumerate() {
            self.out.push_str(if index == 0 { "" } else { ", " });
            write(self, item)?;
        }
        append(self.out, close)
    }
}

fn quoted(text: &str, only_ascii: bool) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let is_hidden = |c: char| {
        c.is_control()
            || (c.is_whitespace() && c != ' ')
            || matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{feff}')
    };
    let mut out = String::from(quote);
    for character in text.chars() {
        let _ = match (character, u32::from(character)) {
            ('\n' | '\r' | '\t' | '\\', _) => write!(out, "{}", character.escape_default()),
            _ if character == quote => write!(out, "\\{quote}"),
            (_, code @ ..=0xff) if is_hidden(character) || (only_ascii && code > 0x7f) => write!(out, "\\x{code:02x}"),
            (_, code) if is_hidden(character) => write!(out, "\\u{code:04x}"),
            _ => out.write_char(character),
        };
    }
    out.push(quote);
    out
}
