//! Entries of apt's lists of sources.

use std::fmt::{self, Write};
use std::path::Path;

use brine_proto::map;

use super::{Managed, read_files};
use crate::host::Host;
use crate::host::files::Attributes;
use crate::host::source::shown;
use crate::host::text::TextFile;
use crate::typed::{AbsolutePath, Line, Plan, Word, arguments};
use crate::{Result, fail};

const MAIN_LIST: &str = "/etc/apt/sources.list";
const FOLDER: &str = "/etc/apt/sources.list.d";

arguments! {
    pub(super) struct Overrides {
        /// apt: the release, instead of that in `name`.
        dist: Option<Word>,
        /// apt: the components, with commas.
        comps: Vec<Line>,
        /// apt: the architectures, with commas.
        architectures: Vec<Word>,
        /// apt: the file of the key that signs the repository.
        signedby: Option<AbsolutePath>,
        /// apt: leave nothing else in `file`.
        clean_file: bool,
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Entry {
    enabled: bool,
    kind: String,
    options: Vec<(String, String)>,
    pub uri: String,
    suite: String,
    components: Vec<String>,
    comment: String,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let body = line.trim().trim_start_matches('#').trim_start();
        let (body, comment) = body.split_once(" #").unwrap_or((body, ""));
        let (kind, rest) = body.split_once([' ', '\t']).filter(|(kind, _)| ["deb", "deb-src"].contains(kind))?;
        let (options, rest) =
            rest.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
        let options = options
            .split_whitespace()
            .filter_map(|option| option.split_once('='))
            .map(|(key, value)| (key.into(), value.into()));
        let mut words = rest.split_whitespace().map(str::to_owned);
        Some(Self {
            enabled: !line.trim_start().starts_with('#'),
            kind: kind.into(),
            options: options.collect(),
            uri: words.next().filter(|uri| uri.contains(':'))?,
            suite: words.next()?,
            components: words.collect(),
            comment: comment.trim().into(),
        })
    }

    pub(super) fn wanted(state: &Managed) -> Result<Self> {
        let Some(mut entry) = Self::parse(&state.name) else {
            fail!("{:?} is not a line such as `deb https://example.com/apt stable main`", shown(&state.name));
        };
        let given = &state.entry;
        entry.enabled = state.is_enabled().unwrap_or(entry.enabled);
        entry.suite = given.dist.as_ref().map_or(entry.suite, Word::to_string);
        if !given.comps.is_empty() {
            entry.components = given
                .comps
                .iter()
                .flat_map(|listed| listed.split([',', ' ']))
                .filter(|one| !one.is_empty())
                .map(str::to_owned)
                .collect();
        }
        let architectures = given.architectures.iter().map(Word::to_string).reduce(|all, one| format!("{all},{one}"));
        for (key, value) in
            [("arch", architectures), ("signed-by", given.signedby.as_ref().map(AbsolutePath::to_string))]
        {
            if let Some(value) = value {
                entry.options.retain(|(known, _)| known != key);
                entry.options.push((key.into(), value));
            }
        }
        if !state.comments.is_empty() {
            entry.comment = state
                .comments
                .iter()
                .map(|comment| comment.trim_start_matches(['#', ' ']))
                .collect::<Vec<_>>()
                .join(" ");
        }
        if entry.components.is_empty() != entry.suite.ends_with('/') {
            fail!("a release needs components, unless it is a path that ends with `/`");
        }
        Ok(entry)
    }

    pub(super) fn signed_by(&self) -> Option<&str> {
        self.options
            .iter()
            .find(|(key, value)| key == "signed-by" && value.starts_with('/'))
            .map(|(_, path)| path.as_str())
    }

    fn is_same_repository(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.uri.trim_end_matches('/') == other.uri.trim_end_matches('/')
            && self.suite == other.suite
            && (self.components.is_empty()
                || self.components.iter().any(|component| other.components.contains(component)))
    }

    /// What apt makes of it, whatever the spelling.
    fn meaning(&self) -> Self {
        let mut meaning = Self { uri: self.uri.trim_end_matches('/').into(), comment: String::new(), ..self.clone() };
        meaning.options.sort();
        meaning.components.sort();
        meaning
    }

    fn stanza(&self) -> String {
        let mut stanza = format!("Types: {}\nURIs: {}\nSuites: {}\n", self.kind, self.uri, self.suite);
        let fields =
            [("Components", self.components.join(" ")), ("Enabled", if self.enabled { "" } else { "no" }.into())];
        let options = self.options.iter().map(|(key, value)| match key.as_str() {
            "arch" => ("Architectures", value.replace(',', " ")),
            "lang" => ("Languages", value.replace(',', " ")),
            "signed-by" => ("Signed-By", value.clone()),
            other => (other, value.clone()),
        });
        for (field, value) in fields.into_iter().chain(options).filter(|(_, value)| !value.is_empty()) {
            let _ = writeln!(stanza, "{field}: {value}");
        }
        stanza
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options: Vec<_> = self.options.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let options = if options.is_empty() { String::new() } else { format!("[{}] ", options.join(" ")) };
        write!(f, "{}{} {options}{} {}", if self.enabled { "" } else { "# " }, self.kind, self.uri, self.suite)?;
        self.components.iter().try_for_each(|component| write!(f, " {component}"))?;
        if self.comment.is_empty() { Ok(()) } else { write!(f, " # {}", self.comment) }
    }
}

fn holds_stanzas(file: &TextFile) -> bool {
    file.place.path.extension().is_some_and(|extension| extension == "sources")
}

pub(super) fn files(host: &Host, own: Option<&Path>) -> Result<Vec<TextFile>> {
    read_files(host, FOLDER, "list", own.into_iter().chain([Path::new(MAIN_LIST)]).map(Path::to_owned))
}

pub(super) fn configure(state: &Managed, files: &[TextFile]) -> Result<Plan> {
    let wanted = Entry::wanted(state)?;
    let changes = map! {"repo" => shown(&wanted.to_string())};
    if holds_stanzas(&files[0]) {
        return files[0].plan_write(&wanted.stanza(), Attributes::PUBLIC, changes);
    }
    if state.entry.clean_file && state.file.is_some() {
        return files[0].plan_write(&format!("{wanted}\n"), Attributes::PUBLIC, changes);
    }
    let entries = files.iter().flat_map(|file| {
        file.text.lines().enumerate().filter_map(move |(index, line)| Some((file, index, Entry::parse(line)?)))
    });
    // An entry in use counts before one that is commented out.
    let found =
        entries.filter(|(_, _, entry)| entry.is_same_repository(&wanted)).min_by_key(|(_, _, entry)| !entry.enabled);
    let file = found.as_ref().map_or(&files[0], |(file, ..)| file);
    let mut lines = file.lines();
    match found {
        Some((_, _, entry))
            if entry.meaning() == wanted.meaning()
                && (wanted.comment.is_empty() || entry.comment == wanted.comment) => {}
        Some((_, index, _)) => lines.set(index, wanted.to_string()),
        None => lines.push(wanted.to_string()),
    }
    file.plan_write(&lines.text(), Attributes::PUBLIC, changes)
}

/// The file's text without the repository. A name that is no entry, as formulas give for dnf's sake, matches nothing.
pub(super) fn without(name: &str, file: &TextFile) -> String {
    let Some(unwanted) = Entry::parse(name) else { return file.text.clone() };
    if holds_stanzas(file) {
        return if file.text == unwanted.stanza() { String::new() } else { file.text.clone() };
    }
    let mut lines = file.lines();
    lines.retain(|line| {
        let Some(mut entry) = Entry::parse(line).filter(|entry| entry.is_same_repository(&unwanted)) else {
            return true;
        };
        entry.components.retain(|component| !unwanted.components.contains(component));
        *line = entry.to_string();
        !entry.components.is_empty()
    });
    lines.text()
}
