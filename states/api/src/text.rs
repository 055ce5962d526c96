//! Files as text to edit. What an edit does not touch keeps its bytes: encoding, byte order mark and line ends.

use std::path::Path;
use std::sync::Arc;

use brine_host::content::Content;
use brine_host::files::{Action, Attributes, FileChange};
use brine_host::path::PathInfo;
use brine_host::{Error, Result, fail};
use brine_proto::{Map, Value, map};
use brine_render::python_regex::RegexError;
use brine_secrets::{Secrets, unified_diff};

use crate::arguments::Argument;
use crate::choice;
use crate::handle::ReadHandle;
use crate::plan::Plan;

const BOM: char = '\u{feff}';
/// A stray byte in otherwise valid UTF-8 is edited as this private character plus the byte.
const STRAY_BYTES: u32 = 0x10_ff00;
pub const HIDDEN_DIFF: &str = "<show_changes=False>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    Utf8WithStrayBytes,
    Ascii,
    Latin1,
    /// UTF-16 or UTF-32.
    Wide {
        bytes: usize,
        big_endian: bool,
    },
    Other(&'static encoding_rs::Encoding),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    charset: Charset,
    bom: bool,
}

choice! {
    pub enum Unencodable {
        Strict = "strict",
        Ignore = "ignore",
        Replace = "replace",
        XmlReference = "xmlcharrefreplace",
        Backslash = "backslashreplace",
    }
}

impl Argument for Encoding {
    fn kind() -> String {
        "encoding".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let label = value.to_string().to_lowercase().replace('_', "-");
        let wide = |bytes, big_endian| Charset::Wide { bytes, big_endian };
        let (charset, bom) = match label.replace('-', "").as_str() {
            "utf8" => (Charset::Utf8, false),
            "utf8sig" => (Charset::Utf8, true),
            "ascii" | "usascii" => (Charset::Ascii, false),
            "latin1" | "iso88591" | "l1" => (Charset::Latin1, false),
            "utf16" => (wide(2, false), true),
            "utf16le" => (wide(2, false), false),
            "utf16be" => (wide(2, true), false),
            "utf32" => (wide(4, false), true),
            "utf32le" => (wide(4, false), false),
            "utf32be" => (wide(4, true), false),
            _ => match encoding_rs::Encoding::for_label(label.as_bytes()).filter(|known| known.is_ascii_compatible()) {
                Some(known) => (Charset::Other(known), false),
                None => return Err(format!("names the unknown encoding `{value}`")),
            },
        };
        Ok(Self { charset, bom })
    }
}

impl Encoding {
    pub const UTF8: Self = Self { charset: Charset::Utf8, bom: false };

    fn detect(bytes: &[u8]) -> Self {
        let charset = match bytes {
            [0xff, 0xfe, 0, 0, ..] => Charset::Wide { bytes: 4, big_endian: false },
            [0, 0, 0xfe, 0xff, ..] => Charset::Wide { bytes: 4, big_endian: true },
            [0xff, 0xfe, ..] => Charset::Wide { bytes: 2, big_endian: false },
            [0xfe, 0xff, ..] => Charset::Wide { bytes: 2, big_endian: true },
            _ if str::from_utf8(bytes).is_ok() => Charset::Utf8,
            _ if bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii()) => Charset::Latin1,
            _ => Charset::Utf8WithStrayBytes,
        };
        Self { charset, bom: false }
    }

    pub fn decode(self, bytes: &[u8]) -> Result<String> {
        let text = match self.charset {
            Charset::Utf8 | Charset::Ascii => str::from_utf8(bytes).ok().map(str::to_owned),
            Charset::Utf8WithStrayBytes => {
                let stray = |byte: &u8| char::from_u32(STRAY_BYTES + u32::from(*byte));
                Some(
                    bytes
                        .utf8_chunks()
                        .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().filter_map(stray)))
                        .collect(),
                )
            }
            Charset::Latin1 => Some(bytes.iter().copied().map(char::from).collect()),
            Charset::Wide { bytes: width, .. } if !bytes.len().is_multiple_of(width) => None,
            Charset::Wide { bytes: width, big_endian } => {
                let join = |unit: u32, byte: &u8| unit << 8 | u32::from(*byte);
                let units = bytes
                    .chunks(width)
                    .map(|unit| if big_endian { unit.iter().fold(0, join) } else { unit.iter().rfold(0, join) });
                match width {
                    2 => char::decode_utf16(units.map(|unit| unit as u16)).map(Result::ok).collect(),
                    _ => units.map(char::from_u32).collect(),
                }
            }
            Charset::Other(known) => known.decode_without_bom_handling_and_without_replacement(bytes).map(Into::into),
        };
        text.ok_or_else(|| Error::new("it is not valid in its encoding"))
    }

    /// Whether `character` could be encoded.
    fn push(self, character: char, bytes: &mut Vec<u8>) -> bool {
        let (code, mut buffer) = (u32::from(character), [0; 4]);
        match self.charset {
            Charset::Utf8WithStrayBytes if code >= STRAY_BYTES + 0x80 => bytes.push(code as u8),
            Charset::Utf8 | Charset::Utf8WithStrayBytes => bytes.extend(character.encode_utf8(&mut buffer).bytes()),
            Charset::Ascii if code > 0x7f => return false,
            Charset::Latin1 if code > 0xff => return false,
            Charset::Ascii | Charset::Latin1 => bytes.push(code as u8),
            Charset::Wide { bytes: 2, big_endian } => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    bytes.extend(if big_endian { unit.to_be_bytes() } else { unit.to_le_bytes() });
                }
            }
            Charset::Wide { big_endian, .. } => {
                bytes.extend(if big_endian { code.to_be_bytes() } else { code.to_le_bytes() });
            }
            Charset::Other(known) => match known.encode(character.encode_utf8(&mut buffer)) {
                (encoded, _, false) => bytes.extend_from_slice(&encoded),
                _ => return false,
            },
        }
        true
    }

    pub fn encode(self, text: &str, unencodable: Unencodable) -> Result<Vec<u8>> {
        if self == Self::UTF8 {
            return Ok(text.into());
        }
        let mut bytes = Vec::with_capacity(text.len());
        for character in self.bom.then_some(BOM).into_iter().chain(text.chars()) {
            if !self.push(character, &mut bytes) {
                let code = u32::from(character);
                bytes.extend(
                    match unencodable {
                        Unencodable::Strict => fail!("the file's encoding has no {character:?}"),
                        Unencodable::Ignore => String::new(),
                        Unencodable::Replace => "?".into(),
                        Unencodable::XmlReference => format!("&#{code};"),
                        Unencodable::Backslash if code <= 0xff => format!("\\x{code:02x}"),
                        Unencodable::Backslash if code <= 0xffff => format!("\\u{code:04x}"),
                        Unencodable::Backslash => format!("\\U{code:08x}"),
                    }
                    .bytes(),
                );
            }
        }
        Ok(bytes)
    }
}

pub struct TextFile {
    pub path_info: PathInfo,
    /// Empty if there is no file.
    pub text: String,
    encoding: Encoding,
    secrets: Arc<Secrets>,
}

impl ReadHandle<'_> {
    /// The file that `path` leads to, which need not exist.
    pub fn text_file(&self, path: impl AsRef<Path>) -> Result<TextFile> {
        self.encoded_file(path.as_ref(), None)
    }

    pub fn encoded_file(&self, path: &Path, encoding: Option<Encoding>) -> Result<TextFile> {
        let (path_info, secrets) = (self.inspect(path)?, self.context.job.secrets.clone());
        if path_info.entry.is_none() {
            return Ok(TextFile {
                path_info,
                text: String::new(),
                encoding: encoding.unwrap_or(Encoding::UTF8),
                secrets,
            });
        }
        let content = Content::Local(path_info.path.clone());
        let bytes = content.load()?;
        let detected = Encoding::detect(&bytes);
        let encoding = encoding.filter(|_| !matches!(detected.charset, Charset::Wide { .. })).unwrap_or(detected);
        let mut text = encoding.decode(&bytes).map_err(|cause| content.unreadable(cause))?;
        if text.contains('\0') {
            fail!("cannot edit {}: it is a binary file", path.display());
        }
        let bom = text.starts_with(BOM);
        if bom {
            text.remove(0);
        }
        Ok(TextFile { path_info, text, encoding: Encoding { bom, ..encoding }, secrets })
    }
}

impl TextFile {
    pub fn exists(&self) -> bool {
        self.path_info.entry.is_some()
    }

    pub fn lines(&self) -> Lines {
        Lines::of(&self.text)
    }

    /// The change that gives the file `text`. `fresh` is for a file that is not there yet.
    pub fn write(&self, text: &str, fresh: Attributes) -> Result<FileChange> {
        let path = &self.path_info.path;
        let bytes =
            self.encoding.encode(text, Unencodable::Strict).map_err(|cause| Error::cannot("edit", path, cause))?;
        Ok(path.change(Action::Write(bytes.into(), if self.exists() { Attributes::default() } else { fresh })))
    }

    pub fn diff(&self, text: &str, show: bool) -> Map {
        map! {"diff" => if show { unified_diff(&self.text, text, &self.secrets) } else { HIDDEN_DIFF.into() }}
    }

    /// A plan that gives the file `text`, making it and its folders if needed. `fresh` is for a new file.
    pub fn plan_write(&self, text: &str, fresh: Attributes, changes: Map) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("File {}", self.path_info.path.display()), "updated");
        if text != self.text {
            plan.make_parents(&self.path_info, true, fresh.for_parents(None))?;
            plan.add(self.write(text, fresh)?, changes);
        }
        Ok(plan)
    }

    /// A plan that gives the file `text`, first copying it to its name plus `backup`.
    pub fn plan_edit(&self, text: &str, changes: impl FnOnce() -> Map, backup: Option<&str>) -> Result<Plan> {
        let path = &self.path_info.path;
        let mut plan = Plan::new(format_args!("File {}", path.display()), "updated");
        if text != self.text {
            plan.make_parents(&self.path_info, false, Attributes::default())?;
            if let (Some(suffix), Some(entry)) = (backup, &self.path_info.entry) {
                let copy = Action::Write(Content::Local(path.clone()), Attributes::of(entry));
                plan.add(path.with_suffix(suffix).change(copy), Map::new());
            }
            plan.add(self.write(text, Attributes::default())?, changes());
        }
        Ok(plan)
    }
}

/// A text's lines, each with the line end that it came with. New lines end as the first does.
#[derive(Clone)]
pub struct Lines {
    lines: Vec<(String, &'static str)>,
    pub line_end: &'static str,
}

impl<T: Into<String>> Extend<T> for Lines {
    fn extend<I: IntoIterator<Item = T>>(&mut self, lines: I) {
        for line in lines {
            self.push(line);
        }
    }
}

impl Lines {
    pub fn of(text: &str) -> Self {
        let split = |line: &str| {
            let end = ["\r\n", "\n"].into_iter().find(|end| line.ends_with(end)).unwrap_or("");
            (line[..line.len() - end.len()].to_owned(), end)
        };
        let lines: Vec<_> = text.split_inclusive('\n').map(split).collect();
        let line_end = lines.first().map(|(_, end)| *end).filter(|end| !end.is_empty()).unwrap_or("\n");
        Self { lines, line_end }
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn get(&self, index: usize) -> Option<&str> {
        self.lines.get(index).map(|(line, _)| line.as_str())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        self.lines.iter().map(|(line, _)| line.as_str())
    }

    pub fn set(&mut self, index: usize, line: impl Into<String>) {
        self.lines[index].0 = line.into();
    }

    pub fn insert(&mut self, index: usize, line: impl Into<String>) {
        self.lines.insert(index, (line.into(), self.line_end));
    }

    pub fn push(&mut self, line: impl Into<String>) {
        self.insert(self.len(), line);
    }

    pub fn remove(&mut self, range: std::ops::Range<usize>) {
        self.lines.drain(range);
    }

    /// Keeps the lines for which `edit` answers true, as it leaves them.
    pub fn retain(&mut self, mut edit: impl FnMut(&mut String) -> bool) {
        self.lines.retain_mut(|(line, _)| edit(line));
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for (index, (line, end)) in self.lines.iter().enumerate() {
            text.push_str(line);
            text.push_str(if end.is_empty() && index + 1 < self.len() { self.line_end } else { end });
        }
        text
    }
}

/// For `map_err`, where a regular expression fails to compile or to match.
pub fn regex_error(error: RegexError) -> Error {
    Error::new(error.0)
}
