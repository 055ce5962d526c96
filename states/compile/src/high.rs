//! High data: the states as the SLS files declare them, before `extend`, `names` and requisites are applied.

use brine_proto::{Diagnostic, Location, Map, Severity, Value, glob, map};
use indexmap::IndexMap;

use crate::compiler::SlsFile;
use crate::declaration::{Argument, Declaration};

/// Beyond this, further diagnostics of a kind are only counted.
pub(crate) const MAX_DIAGNOSTICS: usize = 100;
const LONGEST_CHAIN: usize = 12;

/// A rendered SLS file. Those that it was the first to include follow it directly.
#[derive(Clone)]
pub(crate) struct File {
    pub(crate) sls: String,
    pub(crate) saltenv: String,
    pub(crate) source: SlsFile,
    /// The including file, and the location of the include.
    pub(crate) included_from: Option<(usize, Location)>,
    /// The index after the last file that it brought in.
    pub(crate) end: usize,
    pub(crate) failed: bool,
    /// Every file that this one includes was loaded, even if this one failed to render.
    pub(crate) includes_are_known: bool,
}

/// All that stands under one ID.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) file: usize,
    pub(crate) declarations: Vec<Declaration>,
    pub(crate) location: Location,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Exclusion {
    Id(String),
    Sls(String),
}

#[derive(Clone, Default)]
pub struct HighData {
    pub(crate) files: Vec<File>,
    pub(crate) entries: IndexMap<String, Entry>,
    pub(crate) extensions: Vec<(String, Entry)>,
    pub(crate) exclusions: Vec<Exclusion>,
    pub(crate) report: Report,
}

#[derive(Clone, Default)]
pub(crate) struct Report {
    pub(crate) errors: Vec<Diagnostic>,
    /// The file that each error was found in.
    pub(crate) error_files: Vec<Option<usize>>,
    pub(crate) warnings: Vec<Diagnostic>,
    unreported_errors: usize,
}

impl Report {
    /// Adds the snippet and the include chain of `files[file]`.
    pub(crate) fn add(&mut self, files: &[File], file: Option<usize>, mut diagnostic: Diagnostic) {
        let is_error = diagnostic.severity == Severity::Error;
        let list = if is_error { &mut self.errors } else { &mut self.warnings };
        if list.len() == MAX_DIAGNOSTICS {
            self.unreported_errors += usize::from(is_error);
            return;
        }
        if let Some(file) = file.filter(|_| is_error) {
            diagnostic = files[file].source.quote(diagnostic);
            diagnostic
                .chain
                .extend(includers(files, file).take(LONGEST_CHAIN).map(|(_, place)| format!("included from {place}")));
        }
        if !list.contains(&diagnostic) {
            list.push(diagnostic);
            self.error_files.extend(is_error.then_some(file));
        }
    }

    /// Whether it is still worth the work of finding a hint.
    pub(crate) fn has_room(&self) -> bool {
        self.errors.len() < MAX_DIAGNOSTICS
    }

    pub(crate) fn into_errors(mut self) -> Vec<Diagnostic> {
        if self.unreported_errors > 0 {
            self.errors.push(Diagnostic::error(format!("there are {} more errors", self.unreported_errors)));
        }
        self.errors
    }
}

fn includers(files: &[File], file: usize) -> impl Iterator<Item = &(usize, Location)> {
    std::iter::successors(files[file].included_from.as_ref(), |(parent, _)| files[*parent].included_from.as_ref())
}

impl HighData {
    /// The one state of `state.single`. `function` is `module.function`, and `arguments` must hold `name`.
    pub fn single(function: &str, arguments: Map, saltenv: &str) -> Result<Self, Diagnostic> {
        let Some((module, function)) = function.split_once('.') else {
            return Err(Diagnostic::error(format!("`{function}` is not a state function such as `pkg.installed`")));
        };
        let id = arguments.get("name").ok_or_else(|| Diagnostic::error("the state needs a `name`"))?.to_string();
        let location = Location { file: "state.single".to_owned(), ..Location::default() };
        let argument =
            |(name, value): (Value, Value)| Argument { name: name.to_string(), value, location: location.clone() };
        let declaration = Declaration {
            module: module.to_owned(),
            function: Some(function.to_owned()),
            arguments: arguments.into_iter().map(argument).collect(),
            position: None,
            location: location.clone(),
        };
        let source = SlsFile { path: String::new(), content: Vec::new() };
        let file = File {
            sls: String::new(),
            saltenv: saltenv.to_owned(),
            source,
            included_from: None,
            end: 1,
            failed: false,
            includes_are_known: false,
        };
        let entries = [(id, Entry { file: 0, declarations: vec![declaration], location })].into();
        Ok(Self { files: vec![file], entries, ..Self::default() })
    }

    /// What `state.show_sls` and `state.show_highstate` return.
    pub fn to_value(&self) -> Value {
        let mut high: Map = self.entries.iter().map(|(id, entry)| (id, self.entry_value(entry, true))).collect();
        if !self.extensions.is_empty() {
            let extensions = self.extensions.iter().map(|(id, entry)| map! {id => self.entry_value(entry, false)});
            high.insert("__extend__", extensions.collect::<Value>());
        }
        if !self.exclusions.is_empty() {
            let exclusions = self.exclusions.iter().map(|exclusion| match exclusion {
                Exclusion::Id(id) => map! {"id" => id},
                Exclusion::Sls(sls) => map! {"sls" => sls},
            });
            high.insert("__exclude__", exclusions.collect::<Value>());
        }
        high.into()
    }

    /// The SLS names of the files that were rendered, for `state.show_states`.
    pub fn sls_names(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.sls.as_str())
    }

    fn entry_value(&self, entry: &Entry, with_includers: bool) -> Map {
        let mut body: Map =
            entry.declarations.iter().map(|declaration| (&declaration.module, declaration.to_value())).collect();
        body.extend(self.provenance(entry.file, with_includers));
        body
    }

    pub(crate) fn provenance(&self, file: usize, with_includers: bool) -> Map {
        let mut keys = map! {"__sls__" => &self.files[file].sls, "__env__" => &self.files[file].saltenv};
        if with_includers && self.files[file].included_from.is_some() {
            let names = includers(&self.files, file).map(|(parent, _)| &self.files[*parent].sls);
            keys.insert("__sls_included_from__", names.collect::<Value>());
        }
        keys
    }

    pub(crate) fn checked(self) -> Result<Self, Vec<Diagnostic>> {
        if self.report.errors.is_empty() { Ok(self) } else { Err(self.report.into_errors()) }
    }

    pub(crate) fn diagnose(&mut self, file: usize, diagnostic: Diagnostic) {
        self.report.add(&self.files, Some(file), diagnostic);
    }

    pub(crate) fn excludes_file(&self, file: usize) -> bool {
        let sls = &self.files[file].sls;
        self.exclusions
            .iter()
            .any(|exclusion| matches!(exclusion, Exclusion::Sls(pattern) if glob::matches(pattern, sls)))
    }

    /// Whether a file that failed to render might have declared `name`, so that its absence is no error of its own.
    pub(crate) fn may_have_lost(&self, name: &str) -> bool {
        self.files.iter().filter(|file| file.failed).any(|file| {
            let text = String::from_utf8_lossy(&file.source.content);
            let hides_ids = |line: &str| {
                (line.starts_with("include:") && !file.includes_are_known)
                    || (!line.starts_with([' ', '#']) && line.contains("{{"))
            };
            text.is_empty() || text.contains(name) || text.lines().any(hides_ids)
        })
    }
}
