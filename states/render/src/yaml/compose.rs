//! From the parser's events to values: aliases, merge keys, duplicate keys and the limits.

use std::collections::HashMap;

use brine_proto::{Diagnostic, Location, Map, Value};
use granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Span, StrInput, Tag};

use super::{lenient, scalar};
use crate::Mark;
use crate::limits::{MAX_ALIASED_NODES, MAX_DEPTH, MAX_NODES, MAX_OUTPUT_BYTES};

/// Deep enough for an item of a requisite under `extend`.
const MARKED_DEPTH: usize = 6;
const MAX_ERRORS: usize = 20;

type Loaded = Result<(Value, Mark), Vec<Diagnostic>>;

/// Like [`super::load`], but also returns the locations of the outer nodes and every independent error.
pub(crate) fn load_marked(text: &str) -> Loaded {
    compose(text, MARKED_DEPTH, Dialect::Salt)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Salt,
    Ansible,
}

pub(super) fn compose(text: &str, marked_depth: usize, dialect: Dialect) -> Loaded {
    let mut text = lenient::end_names_at_colons(text);
    let mut repairs = 0;
    loop {
        match attempt(&text, marked_depth, dialect) {
            (_, Some(repaired)) if repairs < lenient::MAX_PASSES => {
                (text, repairs) = (lenient::end_names_at_colons(&repaired).into_owned().into(), repairs + 1);
            }
            (result, _) => return result,
        }
    }
}

/// Also returns the text with its syntax error put right, if that is one that Salt overlooks.
fn attempt(text: &str, marked_depth: usize, dialect: Dialect) -> (Loaded, Option<String>) {
    let mut options = granit_parser::options! {
        block_scalar_eof_without_line_feed: true,
        block_scalar_indent_at_least_one: true,
        emit_unresolved_aliases: true,
    };
    options.set_emit_comments(false);
    let mut composer = Composer {
        text,
        parser: Parser::new_from_str_with_options(text, options),
        marked_depth,
        dialect,
        anchors: HashMap::new(),
        total: Size::default(),
        copied: Size::default(),
        deepest: 0,
        errors: Vec::new(),
        repaired: None,
    };
    match composer.stream() {
        Ok(document) if composer.errors.is_empty() => return (Ok(document), None),
        Ok(_) => {}
        Err(error) => composer.errors.push(error),
    }
    (Err(composer.errors), composer.repaired)
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

impl Size {
    fn add(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.bytes += other.bytes;
    }
}

struct Anchored {
    value: Value,
    size: Size,
    height: usize,
}

struct Composer<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    marked_depth: usize,
    dialect: Dialect,
    anchors: HashMap<usize, Anchored>,
    total: Size,
    /// What anchors and aliases have copied.
    copied: Size,
    deepest: usize,
    /// The errors after which reading can continue.
    errors: Vec<Diagnostic>,
    repaired: Option<String>,
}

type Composed<T = (Value, Mark)> = Result<T, Diagnostic>;

impl<'a> Composer<'a> {
    fn next(&mut self) -> Composed<(Event<'a>, Span)> {
        let event = self.parser.next_event().ok_or_else(|| Diagnostic::error("invalid YAML: the text ends early"))?;
        event.map_err(|error| {
            self.repaired = lenient::repair(self.text, &error);
            syntax_error(self.text, &error)
        })
    }

    fn stream(&mut self) -> Composed {
        let mut document = None;
        loop {
            match self.next()? {
                (Event::StreamEnd { .. }, _) => return Ok(document.unwrap_or_default()),
                (Event::DocumentStart { .. }, span) if document.is_some() => {
                    return Err(error_at("a second YAML document starts here", span.start)
                        .with_hint("a file holds one document; remove the `---`"));
                }
                (Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. }, _) => {}
                (event, span) => document = Some(self.node(event, span.start, 0)?),
            }
        }
    }

    fn node(&mut self, event: Event<'a>, start: Marker, depth: usize) -> Composed {
        let mut mark = Mark { line: start.line() as u32, column: start.col() as u32 + 1, children: Vec::new() };
        let anchor = event.anchor_id();
        let (size_before, deepest_before) = (self.total, std::mem::replace(&mut self.deepest, depth));
        self.grow(Size { nodes: 1, bytes: event.scalar().map_or(0, |(text, _)| text.len()) }, depth, start)?;
        let is_ansibles =
            |tag: &&Tag| self.dialect == Dialect::Ansible && ["!vault", "!unsafe"].contains(&&*tag.original());
        let tag = event.tag().filter(|tag| !is_ansibles(tag));
        let tag = tag.map(tag_name).transpose().map_err(|message| error_at(message, start))?.flatten();
        let value = match (event, tag.as_deref()) {
            (Event::Scalar { value, .. }, Some(tag)) => {
                scalar::tagged(tag, &value).map_err(|message| error_at(message, start))?
            }
            (Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }, None) => {
                scalar::resolve(&value).unwrap_or_else(|| value.into_owned().into())
            }
            (Event::Scalar { value, .. }, None) => value.into_owned().into(),
            (Event::SequenceStart { .. }, None | Some("seq" | "python/tuple")) => self.sequence(&mut mark, depth)?,
            (Event::SequenceStart { .. }, Some("omap")) => {
                let pairs = self.sequence(&mut Mark::default(), depth)?;
                Value::Map(pairs.one_or_many().iter().filter_map(Value::as_map).flat_map(Map::clone).collect())
            }
            (Event::MappingStart { .. }, None | Some("map" | "omap")) => self.mapping(&mut mark, depth)?.into(),
            (Event::MappingStart { .. }, Some("set")) => self.mapping(&mut mark, depth)?.keys().cloned().collect(),
            (Event::Alias { anchor_id, .. }, _) => self.alias(anchor_id, start, depth)?,
            (Event::UnresolvedAlias { name, .. }, _) => {
                return Err(error_at(format!("the YAML alias `*{name}` has no anchor"), start)
                    .with_hint("put quotes around text that starts with `*`"));
            }
            (_, tag) => {
                return Err(error_at(format!("the YAML tag `!!{}` is not supported here", tag.unwrap_or("")), start));
            }
        };
        if let Some(anchor) = anchor {
            let size =
                Size { nodes: self.total.nodes - size_before.nodes, bytes: self.total.bytes - size_before.bytes };
            self.count_copy(size, start)?;
            self.anchors.insert(anchor, Anchored { value: value.clone(), size, height: self.deepest - depth });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok((value, mark))
    }

    fn grow(&mut self, size: Size, depth: usize, at: Marker) -> Composed<()> {
        self.total.add(size);
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(error_at(format!("the YAML nests deeper than the limit of {MAX_DEPTH} levels"), at));
        }
        if self.total.nodes > MAX_NODES {
            return Err(error_at(format!("the YAML has more than the limit of {MAX_NODES} nodes"), at));
        }
        Ok(())
    }

    fn count_copy(&mut self, size: Size, at: Marker) -> Composed<()> {
        self.copied.add(size);
        if self.copied.nodes > MAX_ALIASED_NODES || self.copied.bytes > MAX_OUTPUT_BYTES {
            let limit = format!("{MAX_ALIASED_NODES} nodes or {} MiB", MAX_OUTPUT_BYTES >> 20);
            return Err(error_at(format!("the YAML aliases expand beyond the limit of {limit}"), at));
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, at: Marker, depth: usize) -> Composed<Value> {
        let Some(&Anchored { size, height, .. }) = self.anchors.get(&anchor) else {
            return Err(error_at("a YAML alias refers to the node that contains it", at));
        };
        self.count_copy(size, at)?;
        self.grow(size, depth + height, at)?;
        Ok(self.anchors[&anchor].value.clone())
    }

    fn sequence(&mut self, mark: &mut Mark, depth: usize) -> Composed<Value> {
        let mut items = Vec::new();
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                return Ok(Value::List(items));
            }
            let (item, item_mark) = self.node(event, span.start, depth + 1)?;
            items.push(item);
            if depth < self.marked_depth {
                mark.children.push(item_mark);
            }
        }
    }

    fn mapping(&mut self, mark: &mut Mark, depth: usize) -> Composed<Map> {
        let mut own = Map::new();
        let mut merged = Map::new();
        loop {
            let (event, Span { start, .. }) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break;
            }
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let (key, key_mark) = self.node(event, start, depth + 1)?;
            let (event, span) = self.next()?;
            let (value, value_mark) = self.node(event, span.start, depth + 1)?;
            if is_merge {
                merge_into(&mut merged, value, start)?;
            } else if matches!(key, Value::Map(_) | Value::List(_)) {
                return Err(error_at(format!("a YAML key cannot be {}", key.kind()), start)
                    .with_hint("`{{ ... }}` that no template engine has replaced reads this way; quote it"));
            } else if self.dialect == Dialect::Salt && own.entries().contains_key(&key) {
                self.errors.push(error_at(format!("the key `{key}` is written twice in one mapping"), start));
                if self.errors.len() == MAX_ERRORS {
                    return Err(error_at("there are too many repeated keys to go on", start));
                }
            } else {
                own.insert(key, value);
                if depth < self.marked_depth {
                    mark.children.push(Mark { children: value_mark.children, ..key_mark });
                }
            }
        }
        if merged.is_empty() {
            return Ok(own);
        }
        merged.entries_mut().retain(|key, _| !own.entries().contains_key(key));
        let inherited = Mark { children: Vec::new(), ..*mark };
        mark.children.splice(0..0, std::iter::repeat_n(inherited, merged.len()));
        merged.extend(own);
        Ok(merged)
    }
}

/// Of several mappings in a list, the first wins.
fn merge_into(merged: &mut Map, value: Value, at: Marker) -> Composed<()> {
    let sources = if let Value::List(items) = value { items } else { vec![value] };
    for source in sources.into_iter().rev() {
        match source {
            Value::Map(map) => merged.extend(map),
            other => return Err(error_at(format!("`<<` merges mappings, not {}", other.kind()), at)),
        }
    }
    Ok(())
}

/// What follows `!!`; `None` for a lone `!`.
fn tag_name(tag: &Tag) -> Result<Option<String>, String> {
    match tag.suffix_in_namespace("tag:yaml.org,2002:") {
        Some(name) => Ok(Some(name.into_owned())),
        None if tag.original() == "!" => Ok(None),
        None => Err(format!("the YAML tag `{}` is not supported; quote text that starts with `!`", tag.original())),
    }
}

fn error_at(message: impl Into<String>, at: Marker) -> Diagnostic {
    Diagnostic::error(message).at(Location { file: String::new(), line: at.line() as u32, column: at.col() as u32 + 1 })
}

fn syntax_error(text: &str, error: &ScanError) -> Diagnostic {
    let cause = error.info();
    if cause.contains("recursion limit") || cause.contains("nesting") {
        return error_at(format!("the YAML nests deeper than the limit of {MAX_DEPTH} levels"), *error.marker());
    }
    let diagnostic = error_at(format!("invalid YAML: {cause}"), *error.marker());
    let line = text.lines().nth(error.marker().line().saturating_sub(1)).unwrap_or_default();
    let indentation = &line[..line.len() - line.trim_start().len()];
    if indentation.contains('\t') {
        diagnostic.with_hint("indent with spaces, not tabs")
    } else if let Some(hint) = crate::pasting_hint(text, error.marker().line() as u32) {
        diagnostic.with_hint(hint)
    } else if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| text.lines().any(|line| line.starts_with(marker))) {
        diagnostic.with_hint("the file has merge conflict markers")
    } else if line.matches(": ").count() > 1 {
        diagnostic.with_hint("put quotes around a value that contains `: `")
    } else {
        diagnostic
    }
}
