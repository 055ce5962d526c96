//! One of apt's sources, as a line of `sources.list` gives it.

use std::fmt;

use brine_api::arguments::{AbsolutePath, Line, Word};
use brine_api::{Result, arguments, fail};
use brine_host::download::shown;

use crate::pkgrepo::arguments::Managed;

pub(super) const EXAMPLE: &str = "deb https://example.com/apt stable main";
const KINDS: [&str; 2] = ["deb", "deb-src"];

/// The options that all entries of one release must share, and their fields in a stanza.
pub(super) const RELEASE_OPTIONS: [(&str, &str); 11] = [
    ("signed-by", "Signed-By"),
    ("trusted", "Trusted"),
    ("allow-insecure", "Allow-Insecure"),
    ("allow-weak", "Allow-Weak"),
    ("allow-downgrade-to-insecure", "Allow-Downgrade-To-Insecure"),
    ("check-valid-until", "Check-Valid-Until"),
    ("valid-until-min", "Valid-Until-Min"),
    ("valid-until-max", "Valid-Until-Max"),
    ("check-date", "Check-Date"),
    ("date-max-future", "Date-Max-Future"),
    ("inrelease-path", "InRelease-Path"),
];

arguments! {
    pub(crate) struct Overrides {
        /// apt: the release, instead of that in `name`.
        dist: Option<Word>,
        /// apt: the components, with commas.
        comps: Vec<Line>,
        /// apt: the architectures, with commas.
        architectures: Vec<Word>,
        /// apt: the file of the key that signs the repository.
        signedby: Option<AbsolutePath>,
        /// apt: leave nothing else in `file`.
        pub clean_file: bool,
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Entry {
    pub enabled: bool,
    pub kind: String,
    pub options: Vec<(String, String)>,
    pub uri: String,
    pub suite: String,
    pub components: Vec<String>,
    pub comment: String,
    /// The host's architectures, if the entry comes from a state.
    pub default_architectures: Vec<String>,
}

pub(super) fn is_release_option(name: &str) -> bool {
    RELEASE_OPTIONS.iter().any(|(known, _)| *known == name)
}

pub(super) fn same_address(ours: &str, theirs: &str) -> bool {
    ours.trim_end_matches('/') == theirs.trim_end_matches('/')
}

impl Entry {
    pub(super) fn parse(line: &str) -> Option<Self> {
        let body = line.trim().trim_start_matches('#').trim_start();
        let (body, comment) = body.split_once('#').unwrap_or((body, ""));
        let (kind, rest) = body.split_once([' ', '\t']).filter(|(kind, _)| KINDS.contains(kind))?;
        let (options, rest) =
            rest.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
        let options = options
            .split_whitespace()
            .filter_map(|option| option.split_once('='))
            .map(|(key, value)| (key.into(), value.into()));
        // The label in a `cdrom:[...]` address has spaces.
        let mut in_label = false;
        let is_gap = |c: char| {
            in_label = c == '[' || (in_label && c != ']');
            c.is_whitespace() && !in_label
        };
        let mut words = rest.split(is_gap).filter(|word| !word.is_empty()).map(str::to_owned);
        Some(Self {
            enabled: !line.trim_start().starts_with('#'),
            kind: kind.into(),
            options: options.collect(),
            uri: words.next().filter(|uri| uri.contains(':'))?,
            suite: words.next()?,
            components: words.collect(),
            comment: comment.trim().into(),
            default_architectures: Vec::new(),
        })
    }

    pub(crate) fn wanted(state: &Managed, default_architectures: Vec<String>) -> Result<Self> {
        let Some(mut entry) = Self::parse(&state.name) else {
            fail!("{:?} is not a line such as `{EXAMPLE}`", shown(&state.name));
        };
        if state
            .name
            .split(' ')
            .skip(2)
            .collect::<Vec<_>>()
            .windows(2)
            .any(|pair| KINDS.contains(&pair[0]) && (pair[1].contains(":/") || pair[1].starts_with('[')))
        {
            fail!("`name` holds several entries\nhint: `names` takes one for each");
        }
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
                entry.set_option(key, &value);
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
        Ok(Self { default_architectures, ..entry })
    }

    pub(super) fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn set_option(&mut self, name: &str, value: &str) {
        if self.option(name) != Some(value) {
            self.options.retain(|(known, _)| known != name);
            self.options.push((name.into(), value.into()));
        }
    }

    pub(super) fn release_options(&self) -> impl Iterator<Item = (&str, &str)> {
        RELEASE_OPTIONS.iter().filter_map(|(name, _)| Some((*name, self.option(name)?)))
    }

    /// The first file among the keys that may sign the repository.
    pub(crate) fn signed_by(&self) -> Option<&str> {
        self.option("signed-by")?.split(',').find(|key| key.starts_with('/'))
    }

    pub(super) fn has_release(&self, other: &Self) -> bool {
        same_address(&self.uri, &other.uri) && self.suite == other.suite
    }

    /// An entry that names no component stands for all.
    pub(super) fn shares_component(&self, components: &[impl AsRef<str>]) -> bool {
        self.components.is_empty()
            || components.iter().any(|component| self.components.iter().any(|own| own == component.as_ref()))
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
