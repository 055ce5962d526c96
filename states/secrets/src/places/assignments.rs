//! The values that text assigns to secret keys, in the syntaxes of configuration files and commands.

use std::ops::Range;

use crate::keys::{self, KeyKind, SecretKeys, is_among};
use crate::shapes::{is_harmless, is_location, is_numeric, is_word, looks_random};
use crate::text::{LONGEST_KEY_BYTES, Style, lines, skip};

/// What follows `password` in PAM's files and `passwd:` in nsswitch.conf.
const SYSTEM_WORDS: &str = "requisite required sufficient optional include substack files compat systemd sss db";
/// The secret keys that may also begin a sentence.
const NOUNS: &str = "password passwords secret secrets token tokens pass credentials";

/// The lines after a secret key that belong to it.
#[derive(Clone, Copy)]
enum Block {
    /// Those indented further than this, which are entries or else one text.
    Indented { indent: usize, is_text: bool },
    /// Those up to the next `[section]`.
    Section,
    /// The `value:` after `name: DB_PASSWORD`, or the same in XML.
    NextValue,
    /// Those up to a closing bracket, quote or tag.
    Enclosed(&'static [u8]),
    /// The one after a line that ends in a backslash.
    Continued,
}

struct Scanner<'a> {
    /// Ends with the line that is being read.
    text: &'a [u8],
    style: Style,
    keys: &'a SecretKeys,
    block: Option<Block>,
    /// The indent of a heading such as `ssl:`, below which `key` is a secret.
    kind_of_key: Option<usize>,
    found: Vec<Range<usize>>,
}

pub(crate) fn assignments(text: &[u8], style: Style, keys: &SecretKeys) -> Vec<Range<usize>> {
    let mut scanner = Scanner { text, style, keys, block: None, kind_of_key: None, found: Vec::new() };
    if !keys.may_be_in(text) {
        return Vec::new();
    }
    for line in lines(text, style) {
        scanner.text = &text[..line.end];
        scanner.line(line.start);
    }
    scanner.found
}

fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

fn is_quote(byte: u8) -> bool {
    byte == b'"' || byte == b'\''
}

fn is_in_key(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)
}

/// Whether it says where the value comes from, as a variable or a template's tag does.
pub(super) fn is_reference(value: &[u8], style: Style) -> bool {
    let is_variable = |name: &[u8]| name.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_');
    let is_enclosed =
        |open: &[u8], close: &[u8]| value.starts_with(open) && (style <= Style::Prose || value.ends_with(close));
    is_enclosed(b"${", b"}")
        || is_enclosed(b"$(", b")")
        || is_enclosed(b"{{", b"}}")
        || value.strip_prefix(b"$").is_some_and(|name| !name.is_empty() && is_variable(name))
}

/// Up to the quote that ends a string, past escaped ones and the shell's `'"'"'`.
fn closing(text: &[u8], mut position: usize, quote: u8) -> usize {
    while position < text.len() {
        let escapes: [&[u8]; 4] = [b"'\"'\"'", b"'\\''", b"''", b"\"\""];
        match escapes.iter().find(|escape| escape[0] == quote && text[position..].starts_with(escape)) {
            Some(escape) => position += escape.len(),
            None if text[position] == quote => return position,
            None => position += if text[position] == b'\\' { 2 } else { 1 },
        }
    }
    text.len()
}

/// The content of the quoted string at `start`, or else the word there.
pub(super) fn word_or_quoted(text: &[u8], start: usize) -> Range<usize> {
    match text[start..] {
        [quote, ..] if is_quote(quote) => return start + 1..closing(text, start + 1, quote),
        // A string within another.
        [b'\\', b'"', ..] => {
            let length = memchr::memmem::find(&text[start + 2..], b"\\\"");
            return start + 2..length.map_or(text.len(), |length| start + 2 + length);
        }
        _ => {}
    }
    let mut end = start;
    while let Some(&byte) = text.get(end) {
        if byte.is_ascii_whitespace() || is_quote(byte) || byte == b'`' || text[end..].starts_with(b"\\n") {
            break;
        }
        end += if byte == b'\\' { 2 } else { 1 };
    }
    end = end.min(text.len());
    while end > start && b";,)}]".contains(&text[end - 1]) {
        end -= 1;
    }
    start..end
}

impl Scanner<'_> {
    fn word(&self, range: Range<usize>) -> &str {
        str::from_utf8(&self.text[range]).unwrap_or_default()
    }

    fn rest_of_line(&self, start: usize) -> Range<usize> {
        let whole = start..start.max(self.text.trim_ascii_end().len());
        match self.text.get(start) {
            Some(&quote) if is_quote(quote) && !self.text[start..].starts_with(&[quote; 3]) => {
                let quoted = word_or_quoted(self.text, start);
                if self.text.get(quoted.end + 1).is_some_and(u8::is_ascii_alphanumeric) { whole } else { quoted }
            }
            _ => whole,
        }
    }

    fn hide(&mut self, value: Range<usize>, kind: KeyKind) {
        let bytes = &self.text[value.clone()];
        let bare = bytes.strip_suffix(b";").or(bytes.strip_suffix(b",")).unwrap_or(bytes);
        let is_open = is_harmless(bare)
            || matches!(bare, b"{" | b"[" | b"}" | b"]" | b"{}" | b"[]")
            || is_reference(bare, self.style)
            || (kind == KeyKind::Location && is_location(bytes))
            || (kind == KeyKind::Variable && !crate::data::Scope::Description.hides(bytes));
        self.found.extend((!is_open).then_some(value));
    }

    fn line(&mut self, start: usize) {
        let text = self.text;
        let content = skip(text, start, is_blank);
        if content == text.len() || self.continues_block(content, content - start) {
            return;
        }
        let is_below_kind = self.note_kind_of_key(content, content - start);
        if !self.keys.may_be_in(&text[content..]) {
            return;
        }
        let mut first = skip(text, content, |byte| is_blank(byte) || is_quote(byte) || b"-#;$".contains(&byte));
        if text[first..].starts_with(b"export ") {
            first += "export ".len();
        }
        let (mut position, mut previous) = (content, content..content);
        while position < text.len() {
            let mut key = skip(text, position, |byte| !is_in_key(byte));
            position = skip(text, key, is_in_key);
            // The `n` of an escaped line end is no part of the key.
            key += usize::from(key > 0 && key < position && text[key - 1] == b'\\');
            let own = key..position;
            if previous.end + 1 == key && text[previous.end] == b' ' && text[own.clone()].eq_ignore_ascii_case(b"key") {
                key = previous.start;
            }
            let kind = if position - key > LONGEST_KEY_BYTES {
                KeyKind::Plain
            } else if is_below_kind && key == content && &text[key..position] == b"key" {
                KeyKind::Secret
            } else {
                self.keys.kind(self.word(key..position))
            };
            if matches!(kind, KeyKind::Secret | KeyKind::Location | KeyKind::Variable) {
                let is_first = key <= first && text[key] != b'-';
                if let Some(value) = self.value_after(key..position, is_first, &previous) {
                    position = position.max(value.end);
                    if is_first && kind == KeyKind::Secret && self.begins_block(&value, content - start) {
                        return;
                    }
                    if self.style >= Style::File && value.end == text.len() {
                        self.block = match text[..value.end].trim_ascii_end().last() {
                            Some(b'\\') => Some(Block::Continued),
                            Some(b'>') if value.is_empty() => Some(Block::Enclosed(b"</")),
                            _ => self.block,
                        };
                    }
                    self.hide(value, kind);
                } else if kind == KeyKind::Secret && self.style >= Style::Changes {
                    self.note_heading(content, &own, &previous);
                }
            } else if text[..position].ends_with(b"\"auth") && text[position..].starts_with(b"\":") {
                // Docker keeps `user:password` there, in base64.
                let value = word_or_quoted(text, skip(text, position + 2, is_blank));
                position = position.max(value.end);
                self.found.extend(looks_random(&text[value.clone()]).then_some(value));
            }
            previous = own;
        }
    }

    fn begins_block(&mut self, value: &Range<usize>, indent: usize) -> bool {
        let is_quoted = value.start > 0 && is_quote(self.text[value.start - 1]);
        let block = match &self.text[value.clone()] {
            _ if self.style < Style::Changes || is_quoted => return false,
            b"" | b"{" => Block::Indented { indent, is_text: false },
            b"|" | b">" | b"|-" | b"|+" | b">-" | b">+" => Block::Indented { indent, is_text: true },
            b"[" => Block::Enclosed(b"]"),
            b"(" => Block::Enclosed(b")"),
            b"\"\"\"" => Block::Enclosed(b"\"\"\""),
            b"'''" => Block::Enclosed(b"'''"),
            _ => return false,
        };
        self.block = Some(block);
        true
    }

    /// Returns whether this line is below a heading such as `ssl:`.
    fn note_kind_of_key(&mut self, content: usize, indent: usize) -> bool {
        self.kind_of_key.take_if(|heading| indent <= *heading);
        let is_below = self.kind_of_key.is_some();
        let heading = self.text[content..].strip_suffix(b":").filter(|name| name.len() <= LONGEST_KEY_BYTES);
        if let Some(name) = heading.and_then(|name| str::from_utf8(name).ok()).filter(|_| self.style >= Style::File) {
            self.kind_of_key = keys::is_kind_of_key(name).then_some(indent);
        }
        is_below
    }

    /// A secret key without a value may still apply to the next lines.
    fn note_heading(&mut self, content: usize, key: &Range<usize>, previous: &Range<usize>) {
        if key.start == content + 1 && self.text[content] == b'[' && self.text[key.end..].trim_ascii_end() == b"]" {
            self.block = Some(Block::Section);
        } else if self.word(previous.clone()) == "name"
            && (self.text.len() <= key.end + 2 || self.text[key.end..].trim_ascii_end() == b"</name>")
        {
            self.block = Some(Block::NextValue);
        }
    }

    /// Hides the line's value if a block is open and the line belongs to it.
    fn continues_block(&mut self, content: usize, indent: usize) -> bool {
        let (text, Some(block)) = (self.text, self.block.take()) else { return false };
        let is_item = text[content..].starts_with(b"- ");
        let item = skip(text, content + if is_item { 2 } else { 0 }, |byte| is_blank(byte) || is_quote(byte));
        let key = item..skip(text, item, is_in_key);
        let separator = skip(text, key.end, |byte| is_blank(byte) || is_quote(byte));
        let is_entry = match (block, &text[separator..]) {
            (Block::Section, [b'=' | b':', ..]) | (_, [b':'] | [b':' | b'=', b' ', ..]) => !key.is_empty(),
            _ => false,
        };
        let value = || self.rest_of_line(skip(text, separator + 1, is_blank));
        let whole = content..text.trim_ascii_end().len().max(content);
        let hidden = match block {
            Block::NextValue if text[content..].starts_with(b"<value>") => {
                let start = content + "<value>".len();
                Some(start..skip(text, start, |byte| byte != b'<'))
            }
            Block::Enclosed(end) if text[content..].starts_with(end) => return false,
            Block::Enclosed(_) if !is_entry => Some(self.rest_of_line(content)),
            Block::NextValue if is_entry && self.word(key.clone()) == "value" => Some(value()),
            Block::NextValue => return false,
            Block::Section if text[content] == b'[' => return false,
            Block::Indented { indent: own, .. } if indent < own || (indent == own && !is_item) => return false,
            Block::Indented { is_text: true, .. } | Block::Continued => Some(whole.clone()),
            _ if is_entry => {
                let name = self.word(key.clone());
                (self.keys.is_secret(name) || !keys::describes(name)).then(value)
            }
            _ if b"#;".contains(&text[content]) => None,
            _ => Some(self.rest_of_line(content + if is_item { 2 } else { 0 })),
        };
        if is_entry && looks_random(&text[key.clone()]) {
            self.found.push(key);
        }
        let goes_on = match block {
            Block::NextValue => false,
            Block::Continued => text[whole].ends_with(b"\\"),
            Block::Enclosed(end) => !text[whole].ends_with(end),
            _ => true,
        };
        self.block = goes_on.then_some(block);
        hidden.into_iter().for_each(|value| self.hide(value, KeyKind::Secret));
        true
    }

    /// `is_first` says that the key begins its line. `previous` is the word before it.
    fn value_after(&self, key: Range<usize>, is_first: bool, previous: &Range<usize>) -> Option<Range<usize>> {
        let (text, name) = (self.text, self.word(key.clone()));
        let before = key.start.checked_sub(1).map_or(b'\n', |at| text[at]);
        let escape = usize::from(text.get(key.end) == Some(&b'\\'));
        // The key may be the last of several words in the quotes.
        let is_closed = |quote: u8| {
            let next = text.get(skip(text, key.end + escape + 1, is_blank));
            quote == before || (before == b' ' && matches!(next, Some(b'=' | b':')))
        };
        let is_quoted = text.get(key.end + escape).is_some_and(|&quote| is_quote(quote) && is_closed(quote));
        let after_key = skip(text, key.end + if is_quoted { escape + 1 } else { 0 }, |byte| byte == b']' && is_quoted);
        let separator = skip(text, after_key, is_blank);
        let (is_spaced, is_file) = (separator > after_key, self.style >= Style::File);
        let after = |length: usize| skip(text, separator + length, is_blank);
        let opens_string = |at: usize| text.get(at).is_some_and(|&byte| is_quote(byte) || byte == b'\\');
        let value = |start: usize, fills_line: bool| match text.get(start) {
            _ if is_quote(before) && !is_quoted && !opens_string(start) => {
                let ends = |at: &usize| text[*at] == before || text[*at..].starts_with(b"\\n");
                let end = (start..text.len()).find(ends).unwrap_or(text.len());
                start..if text.get(end) == Some(&before) { closing(text, start, before) } else { end }
            }
            Some(b'[' | b'{') if is_quoted => start..end_of_brackets(text, start),
            _ if matches!(before, b'?' | b'&') => start..skip(text, start, |byte| !b" &#'\"`".contains(&byte)),
            _ if fills_line => self.rest_of_line(start),
            _ => word_or_quoted(text, start),
        };
        let fills_line = is_first && self.style >= Style::Changes;
        let next_word = |start: usize| self.word(start..skip(text, start, |byte| byte.is_ascii_alphabetic()));
        match text[separator..] {
            [b'=', b'=', ..] if is_spaced => None,
            [b':', b':', b' ', ..] if fills_line => Some(value(after(2), true)),
            [b':', b':', ..] | [b':', b'/', b'/', ..] => None,
            // A pillar target, and a password for openssl.
            [b':', ..]
                if is_in_pillar_target(&text[..key.start])
                    || text[..key.end].ends_with(b"out pass")
                    || text[..key.end].ends_with(b"in pass") =>
            {
                Some(word_or_quoted(text, separator + 1))
            }
            [b'=', b'>', ..] | [b':', b'=', ..] => Some(value(after(2), fills_line)),
            [b'=', ..] if is_spaced || is_quoted || fills_line => Some(value(after(1), is_first)),
            [b'=', ..] => Some(value(separator + 1, false)),
            [b':', ..] if is_quoted => Some(value(after(1), false)),
            // These begin the messages of programs, and a line of nsswitch.conf.
            [b':', ..] if before == b'/' || (name == "PASS" && !is_file) => None,
            // In sudoers, the commands that need a password follow.
            [b':', ..] if name == "PASSWD" && !is_first => None,
            [b':', ..] if name == "passwd" && is_among(next_word(after(1)), &format!("{SYSTEM_WORDS} password")) => {
                None
            }
            [b':', ..] if fills_line => Some(value(after(1), true)),
            [b':', b' ', ..] if !is_quote(before) && matches!(next_word(after(1)), "Bearer" | "Basic") => {
                Some(word_or_quoted(text, skip(text, after(1) + next_word(after(1)).len(), is_blank)))
            }
            [b':', b' ', ..] => {
                let word = &text[word_or_quoted(text, after(1))];
                let is_sentence = is_word(word.strip_suffix(b".").unwrap_or(word));
                let is_data = is_quote(before) || opens_string(after(1)) || (is_file && before != b' ');
                (is_data || !is_sentence).then(|| value(after(1), false))
            }
            [b',', ..]
                if is_quoted && text[..key.start - 1].trim_ascii_end().ends_with(b"(") && opens_string(after(1)) =>
            {
                Some(word_or_quoted(text, after(1)))
            }
            [b',', ..]
                if is_quoted
                    && self.word(previous.clone()) == "name"
                    && text[after(1)..].starts_with(b"\"value\":") =>
            {
                Some(word_or_quoted(text, skip(text, after(1) + "\"value\":".len(), is_blank)))
            }
            // A term of Erlang.
            [b',', ..] if before == b'{' && is_file => {
                let start = skip(text, after(1), |byte| byte == b'<');
                opens_string(start).then(|| word_or_quoted(text, start))
            }
            _ if is_file
                && (is_quoted || is_spaced)
                && let Some(content) = element_content(text, &key, after_key) =>
            {
                Some(content)
            }
            [b'>', ..] if begins_tag(&text[..key.start]) => {
                let (start, is_data) = (separator + 1, text[separator..].starts_with(b"><![CDATA["));
                let end = skip(text, start, |byte| byte != if is_data { b'>' } else { b'<' });
                // A program's usage writes `<password>` too.
                (is_file || is_data || text[end..].starts_with(b"</")).then_some(start..end)
            }
            [b'v', b'a', b'l', b'u', b'e', b'=', ..] if is_quoted => Some(word_or_quoted(text, separator + 6)),
            _ if !is_spaced || is_quoted || separator == text.len() || before == b'/' => None,
            [next, ..] if name.starts_with('-') && name.len() > 3 => {
                (!b"-|<>&;".contains(&next)).then(|| word_or_quoted(text, separator))
            }
            _ if self.word(previous.clone()) == "set" && name.contains(['_', '.']) => {
                // "set AWS_SECRET_KEY in the profile" is a sentence, such as a state's ID.
                let value = word_or_quoted(text, separator);
                (!["in", "for", "on", "from", "to", "of"].contains(&self.word(value.clone()))).then_some(value)
            }
            _ if opens_string(separator)
                && (is_file || name == "PASSWORD" || self.word(previous.clone()) == "with") =>
            {
                Some(word_or_quoted(text, separator))
            }
            _ if self.style >= Style::Changes => self.directive_value(&key, separator, is_first, previous),
            _ => None,
        }
    }

    /// The word at `start`, if the line is like `requirepass x` rather than a sentence.
    fn directive_value(
        &self,
        key: &Range<usize>,
        start: usize,
        is_first: bool,
        previous: &Range<usize>,
    ) -> Option<Range<usize>> {
        let (text, name) = (self.text, self.word(key.clone()));
        let value = start..skip(text, start, |byte| !is_blank(byte));
        let (word, is_last) = (&text[value.clone()], skip(text, value.end, is_blank) == text.len());
        let is_unusual = word[0].is_ascii_alphanumeric() && word.iter().any(u8::is_ascii_digit) && !is_numeric(word);
        let is_noun = is_among(&name.to_lowercase(), NOUNS);
        let is_directive = if word[0] == b'[' || is_among(self.word(value.clone()), SYSTEM_WORDS) {
            false
        } else if self.style < Style::File {
            // Programs also print packages with their versions, and tests with their results.
            let is_version = word[0].is_ascii_digit() && word.contains(&b'.');
            is_first && is_last && name != "PASS" && !is_version && !(is_noun && is_word(word)) && !word.ends_with(b".")
        } else if is_first && !text[..key.start].trim_ascii_end().ends_with(b"#") {
            is_last || !is_noun || !is_word(word)
        } else {
            // As in .netrc, a Dockerfile, and the configuration of a switch.
            is_unusual
                || text[..previous.start].ends_with(b"login ")
                || is_among(self.word(previous.clone()), "ENV snmp-server")
        };
        is_directive.then_some(value)
    }
}

/// The end of `before` that has no blank in it, as far back as a key's name may reach.
fn last_word(before: &[u8]) -> &[u8] {
    let nearby = &before[before.len().saturating_sub(LONGEST_KEY_BYTES)..];
    nearby.rsplit(|&byte| is_blank(byte) || is_quote(byte) || byte == b'>').next().unwrap_or_default()
}

fn is_in_pillar_target(before: &[u8]) -> bool {
    matches!(last_word(before), [b'I' | b'J', b'@', ..])
}

/// Whether the name of an opening tag follows, perhaps after a namespace.
fn begins_tag(before: &[u8]) -> bool {
    before.ends_with(b"<") || matches!(last_word(before), [b'<', first, .., b':'] if *first != b'/')
}

/// The text of an element such as `<entry key="password">` or `<password type="x">`, if it ends on this line.
fn element_content(text: &[u8], key: &Range<usize>, after_key: usize) -> Option<Range<usize>> {
    let names_it = ["name=", "key="].iter().any(|name| text[..key.start.saturating_sub(1)].ends_with(name.as_bytes()));
    let nearby = &text[..text.len().min(after_key + 4 * LONGEST_KEY_BYTES)];
    let tag_end =
        (names_it || begins_tag(&text[..key.start])).then(|| skip(nearby, after_key, |byte| !b"<>".contains(&byte)))?;
    let start = (text.get(tag_end) == Some(&b'>') && text[tag_end - 1] != b'/').then_some(tag_end + 1)?;
    let end = skip(text, start, |byte| byte != b'<');
    (end > start && text[end..].starts_with(b"</")).then_some(start..end)
}

/// Just after the bracket that closes the one at `start`, or the end.
fn end_of_brackets(text: &[u8], start: usize) -> usize {
    let (mut depth, mut position) = (0, start);
    while let Some(&byte) = text.get(position) {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 1 => return position + 1,
            b']' | b'}' => depth -= 1,
            _ if is_quote(byte) => position = closing(text, position + 1, byte),
            _ => {}
        }
        position += 1;
    }
    text.len()
}
