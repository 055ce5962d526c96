//! Source text: decoding it, and quoting it in messages.

use std::fmt::Write;

use brine_proto::{Diagnostic, Location};

const SNIPPET_WIDTH: usize = 160;

/// The text of a file, less a byte order mark.
pub(crate) fn decode<'a>(bytes: &'a [u8], file: &str) -> Result<&'a str, Diagnostic> {
    let refuse = |message: &str, offset: usize| {
        let line = bytes[..offset].split(|&byte| byte == b'\n').count() as u32;
        let location = Location { file: file.to_owned(), line, column: 0 };
        Diagnostic::error(message).at(location).with_hint("save the file as UTF-8")
    };
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(refuse("the file is UTF-16, not UTF-8", 0));
    }
    let text = str::from_utf8(bytes).map_err(|error| refuse("the file is not valid UTF-8", error.valid_up_to()))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// The lines around `line`, numbered, with that one marked.
pub fn snippet(text: &str, line: u32) -> Option<Box<str>> {
    let line = line as usize;
    let width = (line + 1).to_string().len();
    let mut quoted = String::new();
    for (number, content) in (1..).zip(text.lines()).skip(line.checked_sub(1)?.saturating_sub(1)) {
        if number > line + 1 {
            break;
        }
        let marker = if number == line { '>' } else { ' ' };
        let mut shown: String = content.chars().take(SNIPPET_WIDTH).collect();
        if shown.len() < content.len() {
            shown.push_str("...");
        }
        let shown = shown.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
        let _ = writeln!(quoted, "{}", format!("{marker} {number:>width$} | {shown}").trim_end());
    }
    (!quoted.is_empty()).then(|| quoted.into())
}

/// A hint for an error at `line`, if that line or the one before has the marks of text pasted from a page.
pub fn pasting_hint(text: &str, line: u32) -> Option<&'static str> {
    text.lines().take(line as usize).skip((line as usize).saturating_sub(2)).find_map(|content| {
        if content.starts_with("```") {
            return Some("remove the Markdown fence around the file");
        }
        let has_odd_space = content.contains(|c: char| c.is_whitespace() && !c.is_ascii());
        has_odd_space.then_some("there is a no-break space here, which YAML reads as text; type a plain space")
    })
}

/// The candidate that `name` is most likely a misspelling of.
pub fn closest<T: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let comparable = |known: &T| name.len() <= SNIPPET_WIDTH && known.as_ref().len().abs_diff(name.len()) <= 8;
    let scored =
        candidates.into_iter().filter(comparable).map(|known| (strsim::osa_distance(name, known.as_ref()), known));
    scored
        .filter(|(distance, _)| (1..=name.len().div_ceil(3)).contains(distance))
        .min_by_key(|pair| pair.0)
        .map(|pair| pair.1)
}
