//! Renders SLS files and follows their includes.

use std::collections::HashSet;

use brine_proto::{Diagnostic, Location, Map, Value, glob};
use brine_render::{Document, Mark};

use crate::compiler::SlsFile;
use crate::declaration::BodyReader;
use crate::high::{Entry, Exclusion, File};
use crate::plain::plain_includes;
use crate::{Compiler, HighData, Matches};

/// The order of the first state that has none written, as in Salt.
pub(crate) const FIRST_POSITION: i64 = 10_000;
const MAX_INCLUDE_DEPTH: usize = 5_000;

/// Errors are left in the result's report, so that later stages can add theirs.
pub(crate) fn load(compiler: &Compiler<'_>, matches: &Matches, exclude: &Value) -> HighData {
    Loader::run(compiler, matches, false).excluding(exclude)
}

/// Like [`load`], for states that are given as data: as an SLS file renders, or as `state.show_sls` shows them.
pub(crate) fn load_data(compiler: &Compiler<'_>, saltenv: &str, mut data: Map, exclude: &Value) -> HighData {
    if let Some(extensions) = data.remove("__extend__") {
        let extensions = extensions.one_or_many().iter().filter_map(Value::as_map);
        data.insert("extend", extensions.flat_map(Map::clone).collect::<Map>());
    }
    if let Some(exclusions) = data.remove("__exclude__") {
        data.insert("exclude", exclusions);
    }
    let matches = Matches::new();
    let mut loader = Loader::run(compiler, &matches, false);
    let source = SlsFile { path: String::new(), content: Vec::new() };
    loader.take_in((saltenv, ""), source, Some(Ok(Document::of(data.into(), "state.high"))), None, 0);
    loader.excluding(exclude)
}

/// Like [`load`], but a file that fails to render still contributes the includes that its source lists unconditionally.
pub(crate) fn load_past_errors(compiler: &Compiler<'_>, matches: &Matches) -> HighData {
    Loader::run(compiler, matches, true).high
}

struct Loader<'a> {
    compiler: &'a Compiler<'a>,
    matches: &'a Matches,
    high: HighData,
    seen: HashSet<(String, String)>,
    next_position: i64,
    goes_past_errors: bool,
}

type Includer<'a> = Option<(usize, &'a Location)>;

impl<'a> Loader<'a> {
    fn run(compiler: &'a Compiler<'a>, matches: &'a Matches, goes_past_errors: bool) -> Self {
        let (high, seen) = Default::default();
        let mut loader = Self { compiler, matches, high, seen, next_position: FIRST_POSITION, goes_past_errors };
        for (saltenv, patterns) in matches {
            for pattern in patterns {
                loader.pattern(saltenv, pattern, None, 0);
            }
        }
        loader
    }

    fn excluding(mut self, exclude: &Value) -> HighData {
        let exclude =
            exclude.as_str().map_or_else(|| exclude.clone(), |names| names.split(',').map(str::trim).collect());
        for item in exclude.one_or_many() {
            match exclusion(item) {
                Ok(exclusion) => self.high.exclusions.push(exclusion),
                Err(error) => self.report(None, error),
            }
        }
        self.high
    }

    fn report(&mut self, includer: Includer<'_>, error: Diagnostic) {
        match includer {
            Some((file, location)) => self.high.diagnose(file, error.at(location.clone())),
            None => self.high.report.add(&[], None, error),
        }
    }

    fn pattern(&mut self, saltenv: &str, pattern: &str, includer: Includer<'_>, depth: usize) {
        match self.compiler.expand(saltenv, pattern) {
            Ok(names) => names.iter().for_each(|sls| self.sls(saltenv, sls, includer, depth)),
            Err(error) => self.report(includer, error),
        }
    }

    fn sls(&mut self, saltenv: &str, sls: &str, includer: Includer<'_>, depth: usize) {
        if !self.seen.insert((saltenv.to_owned(), sls.to_owned())) {
            return;
        }
        let found = if depth > MAX_INCLUDE_DEPTH {
            Err(Diagnostic::error(format!("the includes nest deeper than the limit of {MAX_INCLUDE_DEPTH} files")))
        } else {
            self.compiler
                .find_sls(saltenv, sls)
                .and_then(|found| found.ok_or_else(|| self.compiler.missing_sls(saltenv, sls)))
        };
        let rendered = found.as_ref().ok().map(|source| self.compiler.render_file(source, saltenv, sls, &Map::new()));
        let source = found.unwrap_or_else(|error| {
            self.report(includer, error);
            SlsFile { path: String::new(), content: sls.into() }
        });
        self.take_in((saltenv, sls), source, rendered, includer, depth);
    }

    /// Adds a file, and all that it includes. `rendered` is `None` if it was not found.
    fn take_in(
        &mut self,
        (saltenv, sls): (&str, &str),
        source: SlsFile,
        rendered: Option<Result<Document, Vec<Diagnostic>>>,
        includer: Includer<'_>,
        depth: usize,
    ) {
        let file = self.high.files.len();
        self.high.files.push(File {
            sls: sls.to_owned(),
            saltenv: saltenv.to_owned(),
            source,
            included_from: includer.map(|(file, location)| (file, location.clone())),
            end: file + 1,
            failed: !matches!(rendered, Some(Ok(_))),
            includes_are_known: false,
        });
        let first_entry = self.high.entries.len();
        let includes = match rendered {
            Some(Ok(document)) => self.document(file, document),
            Some(Err(errors)) => {
                errors.into_iter().for_each(|error| self.high.diagnose(file, error));
                let source = &self.high.files[file].source;
                let at = |line| Location { file: source.path.clone(), line, column: 0 };
                let names = if self.goes_past_errors { plain_includes(&source.content).names } else { Vec::new() };
                names.into_iter().map(|(name, line)| (name.into(), at(line))).collect()
            }
            None => return,
        };
        let own_entries = first_entry..self.high.entries.len();
        for (item, location) in includes {
            match self.include_target(file, &item) {
                Ok((saltenv, pattern)) => self.pattern(&saltenv, &pattern, Some((file, &location)), depth + 1),
                Err(error) => self.high.diagnose(file, error.at(location)),
            }
        }
        self.high.files[file].end = self.high.files.len();
        // A file's own states are numbered last, so that included states run first.
        for declaration in self.high.entries[own_entries].values_mut().flat_map(|entry| &mut entry.declarations) {
            if declaration.argument("order").is_none() {
                declaration.position = Some(self.next_position);
                self.next_position += 1;
            }
        }
    }

    /// Takes in the file's states, and returns what it includes.
    fn document(&mut self, file: usize, mut document: Document) -> Vec<(Value, Location)> {
        let mut includes = Vec::new();
        let body = match std::mem::take(&mut document.value) {
            Value::Map(body) => body,
            empty if !empty.is_truthy() || empty.as_str().is_some_and(|text| text.trim().is_empty()) => Map::new(),
            other => {
                let message =
                    format!("`{}` renders to {}, not a mapping of states", self.high.files[file].sls, other.kind());
                self.high.diagnose(file, Diagnostic::error(message).at(document.locate(&document.mark)));
                Map::new()
            }
        };
        for (index, (key, value)) in body.into_iter().enumerate() {
            let mark = document.mark.child(index);
            let located = |items: Vec<Value>| {
                items
                    .into_iter()
                    .enumerate()
                    .map(|(index, item)| (item, document.locate(mark.child(index))))
                    .collect::<Vec<_>>()
            };
            match (key.as_str(), value) {
                (Some("include" | "exclude" | "extend"), empty) if !empty.is_truthy() => {}
                (Some("include"), Value::List(items)) => includes = located(items),
                (Some("exclude"), Value::List(items)) => {
                    for (item, location) in located(items) {
                        match exclusion(&item) {
                            Ok(exclusion) => self.high.exclusions.push(exclusion),
                            Err(error) => self.high.diagnose(file, error.at(location)),
                        }
                    }
                }
                (Some("extend"), Value::Map(extensions)) => {
                    for (index, (id, body)) in extensions.into_iter().enumerate() {
                        let entry = self.entry(file, &document, (&id, body), mark.child(index), false);
                        self.high.extensions.push((id.to_string(), entry));
                    }
                }
                (Some(keyword @ ("include" | "exclude" | "extend")), other) => {
                    let wanted = if keyword == "extend" { "a mapping of IDs" } else { "a list" };
                    let error = Diagnostic::error(format!("`{keyword}` must be {wanted}, not {}", other.kind()));
                    self.high.diagnose(file, error.at(document.locate(mark)));
                }
                (Some(private), _) if private.starts_with("__") => {}
                (_, body) => {
                    let entry = self.entry(file, &document, (&key, body), mark, true);
                    self.declare(key.to_string(), entry);
                }
            }
        }
        includes
    }

    fn entry(
        &mut self,
        file: usize,
        document: &Document,
        (id, body): (&Value, Value),
        mark: &Mark,
        needs_function: bool,
    ) -> Entry {
        let location = document.locate(mark);
        let mut reader = BodyReader { document, id: &id.to_string(), needs_function, diagnostics: Vec::new() };
        if id.as_str().is_none() {
            let error = Diagnostic::error(format!("the ID `{id}` reads as {}, not as text", id.kind()));
            reader.diagnostics.push(error.at(location.clone()).with_hint("put quotes around it"));
        }
        let declarations = reader.read(body, mark);
        reader.diagnostics.into_iter().for_each(|diagnostic| self.high.diagnose(file, diagnostic));
        Entry { file, declarations, location }
    }

    fn declare(&mut self, id: String, entry: Entry) {
        let Some(earlier) = self.high.entries.get(&id) else {
            self.high.entries.insert(id, entry);
            return;
        };
        let [first, second] = [earlier.file, entry.file].map(|file| &self.high.files[file]);
        let message = format!(
            "conflicting IDs: `{id}` is declared in `{}:{}` at {}, and again in `{}:{}`",
            first.saltenv, first.sls, earlier.location, second.saltenv, second.sls
        );
        let hint = "an ID must be unique in a run; rename one and give it a `name`, or use `extend`";
        self.high.diagnose(entry.file, Diagnostic::error(message).at(entry.location).with_hint(hint));
    }

    /// The environment and the SLS name or glob of one item under `include`.
    fn include_target(&self, file: usize, item: &Value) -> Result<(String, String), Diagnostic> {
        let file = &self.high.files[file];
        let (saltenv, name) = match item.as_map().and_then(|map| map.iter().next_back()) {
            Some((saltenv, name)) => (saltenv.to_string(), name),
            None => (file.saltenv.clone(), item),
        };
        let Value::Str(name) = name else {
            return Err(Diagnostic::error(format!("an include must be an SLS name, not {}", name.kind())));
        };
        let name = file.source.resolve_relative(&file.sls, name)?;
        if saltenv != "_xenv" {
            return Ok((saltenv, name));
        }
        let has_it = |saltenv: &&String| {
            let names = self.compiler.expand(saltenv, &name).unwrap_or_default();
            names
                .iter()
                .any(|sls| !glob::is_pattern(sls) && matches!(self.compiler.find_sls(saltenv, sls), Ok(Some(_))))
        };
        match self.matches.keys().filter(has_it).collect::<Vec<_>>()[..] {
            [only] => Ok((only.clone(), name)),
            ref several if several.is_empty() || several.contains(&&file.saltenv) => Ok((file.saltenv.clone(), name)),
            _ => Err(Diagnostic::error(format!("the include `{name}` exists in several environments"))),
        }
    }
}

fn exclusion(item: &Value) -> Result<Exclusion, Diagnostic> {
    match (item.as_str(), item.get("sls"), item.get("id")) {
        (Some(sls), ..) => Ok(Exclusion::Sls(sls.to_owned())),
        (_, Some(sls), _) => Ok(Exclusion::Sls(sls.to_string())),
        (.., Some(id)) => Ok(Exclusion::Id(id.to_string())),
        _ => {
            Err(Diagnostic::error(format!("`{item}` cannot be excluded"))
                .with_hint("write `- sls: NAME` or `- id: ID`"))
        }
    }
}
