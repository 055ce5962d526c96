//! apt's sources, in one-line and in deb822 files.

mod architectures;
mod deb822;
mod entry;
mod line;
mod stanzas;
mod trial;

use std::path::Path;

use brine_api::text::Lines;
use brine_api::{ReadHandle, Result, fail};
use brine_host::download::shown;

use super::arguments::Managed;
use super::files::{RepositoryFile, read_files};
use deb822::Stanza;
use stanzas::Replaces;

pub(super) use architectures::default_architectures;
pub(super) use entry::{Entry, Overrides};
pub(super) use trial::Trial;

const MAIN_LIST: &str = "/etc/apt/sources.list";
const FOLDER: &str = "/etc/apt/sources.list.d";
const PPA_SERVERS: [&str; 4] =
    ["ppa.launchpad.net", "ppa.launchpadcontent.net", "private-ppa.launchpad.net", "private-ppa.launchpadcontent.net"];

impl RepositoryFile {
    fn holds_stanzas(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == "sources")
    }
}

/// Whether apt reads a file of this name in its folder.
fn is_read(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.extension().is_some_and(|extension| extension == "list" || extension == "sources")
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c))
}

pub(super) fn refuse_ignored_file(path: &Path) -> Result<()> {
    if path.parent() == Some(Path::new(FOLDER)) && !is_read(path) {
        fail!(
            "apt would ignore {}\nhint: the name must end with `.list` or `.sources`, and have only letters, digits and `_-.:`",
            path.display()
        );
    }
    Ok(())
}

pub(super) fn files(host: &ReadHandle, own: Option<&Path>) -> Result<Vec<RepositoryFile>> {
    read_files(host, own.into_iter().chain([Path::new(MAIN_LIST)]).map(Path::to_owned), &[FOLDER], is_read)
}

fn replaces(state: &Managed, file: usize) -> Replaces {
    if file > 0 || state.file.is_none() {
        return Replaces::default();
    }
    // One line cannot spell a key that is written into the stanza, so a state that is silent on keys keeps it.
    Replaces { options: true, key: state.key.is_given() }
}

/// The file's text with `wanted` in the place of its stanza or line at `position`.
fn updated(file: &RepositoryFile, position: usize, wanted: &Entry, replaces: Replaces) -> String {
    if file.holds_stanzas() {
        return deb822::edit(&file.file.text, |index, stanza| {
            if index == position { stanza.update(wanted, replaces) } else { Vec::new() }
        });
    }
    edit_lines(&file.file.text, |index, mut entry| {
        let mut parts = if index == position { entry.update(wanted, replaces) } else { Vec::new() };
        parts.push(entry);
        parts
    })
}

fn appended(file: &RepositoryFile, text: &str, wanted: &Entry) -> String {
    if file.holds_stanzas() {
        return deb822::append(text, &Stanza::of(wanted, text));
    }
    let mut lines = Lines::of(text);
    lines.push(wanted.to_string());
    lines.text()
}

/// The position of each stanza or line of `file` that has `wanted`, and whether it is in use.
fn matches(file: &RepositoryFile, wanted: &Entry) -> Vec<(usize, bool)> {
    if file.holds_stanzas() {
        let stanzas = deb822::stanzas(&file.file.text).enumerate();
        return stanzas
            .filter(|(_, stanza)| stanza.has(wanted))
            .map(|(at, stanza)| (at, stanza.is_enabled()))
            .collect();
    }
    let entries = file.file.text.lines().enumerate().filter_map(|(at, line)| Some((at, Entry::parse(line)?)));
    entries.filter(|(_, entry)| entry.has(wanted)).map(|(at, entry)| (at, entry.enabled)).collect()
}

/// `wanted` for the entry `at` in the file `index`, without the components that only other entries in use have. apt
/// warns of a component that is listed twice.
fn share(files: &[RepositoryFile], index: usize, at: usize, wanted: &Entry) -> Entry {
    let mut share = wanted.clone();
    if wanted.options.iter().all(|(name, _)| entry::is_release_option(name)) {
        share.components.retain(|component| {
            let part = Entry { components: vec![component.clone()], ..wanted.clone() };
            matches(&files[index], &part).iter().any(|(position, _)| *position == at)
                || !files.iter().flat_map(|file| matches(file, &part)).any(|(_, enabled)| enabled)
        });
    }
    share
}

/// The file that gets `wanted`, and its new text.
fn choose_file(state: &Managed, files: &[RepositoryFile], wanted: &Entry) -> (usize, String) {
    if state.entry.clean_file && state.file.is_some() {
        return (0, appended(&files[0], "", wanted));
    }
    let choices = files.iter().enumerate().flat_map(|(index, file)| {
        let replaces = replaces(state, index);
        matches(file, wanted)
            .into_iter()
            .map(move |(at, enabled)| (enabled, index, updated(file, at, &share(files, index, at, wanted), replaces)))
    });
    // An entry in use counts before one that is turned off, and then one that is right already.
    match choices.min_by_key(|(enabled, index, text)| (!enabled, *text != files[*index].file.text)) {
        Some((_, index, text)) => (index, text),
        None => (0, appended(&files[0], &files[0].file.text, wanted)),
    }
}

/// Hands every entry of a one-line file and its position to `change`, which returns those to stand in its place. Only
/// a changed one is written anew.
fn edit_lines(text: &str, mut change: impl FnMut(usize, Entry) -> Vec<Entry>) -> String {
    let mut lines = Lines::of(text);
    for index in (0..lines.len()).rev() {
        let Some(old) = lines.get(index).and_then(Entry::parse) else { continue };
        let new = change(index, old.clone());
        if new == [old] {
            continue;
        }
        let Some((last, others)) = new.split_last() else {
            lines.remove(index..index + 1);
            continue;
        };
        lines.set(index, last.to_string());
        others.iter().rev().for_each(|entry| lines.insert(index, entry.to_string()));
    }
    lines.text()
}

/// apt refuses all of its sources if two entries of one release differ in options such as `signed-by`. An entry that
/// lacks an option only gets it if `fills_in`, so that two states do not take turns at it.
fn with_release_options(file: &RepositoryFile, text: &str, wanted: &Entry, fills_in: bool) -> String {
    if file.holds_stanzas() {
        let change = |stanza: &mut Stanza| {
            for (option, value) in wanted.release_options() {
                if fills_in || stanza.has_option(option) {
                    stanza.set_option(option, value);
                }
            }
        };
        return deb822::edit(text, |_, stanza| {
            let is_concerned = stanza.is_enabled() && stanza.has_release(wanted);
            if is_concerned { stanza.change_release(wanted, change) } else { Vec::new() }
        });
    }
    edit_lines(text, |_, mut entry| {
        for (option, value) in wanted.release_options() {
            if entry.enabled && entry.has_release(wanted) && (fills_in || entry.option(option).is_some()) {
                entry.set_option(option, value);
            }
        }
        vec![entry]
    })
}

/// A repository is only out of use once every entry for it is.
fn with_all_disabled(file: &RepositoryFile, text: &str, unwanted: &Entry) -> String {
    if file.holds_stanzas() {
        return deb822::edit(
            text,
            |_, stanza| if stanza.has(unwanted) { stanza.disable(unwanted) } else { Vec::new() },
        );
    }
    edit_lines(text, |_, mut entry| {
        let rest = if entry.has(unwanted) { entry.disable(unwanted) } else { Vec::new() };
        if rest.is_empty() { vec![entry] } else { rest }
    })
}

/// The new text of each file.
pub(super) fn configure(state: &Managed, files: &[RepositoryFile], wanted: &Entry) -> Vec<String> {
    let (home, placed) = choose_file(state, files, wanted);
    let is_changing = placed != files[home].file.text;
    let finish = |(index, file): (usize, &RepositoryFile)| {
        let text = if index == home { &placed } else { &file.file.text };
        if wanted.enabled {
            with_release_options(file, text, wanted, is_changing)
        } else {
            with_all_disabled(file, text, wanted)
        }
    };
    files.iter().enumerate().map(finish).collect()
}

fn without_archive(archive: &str, file: &RepositoryFile) -> String {
    let folder = if archive.contains('/') { format!("{archive}/") } else { format!("{archive}/ppa/") };
    let is_unwanted = |uri: &str| {
        let address = uri.split_once("://").and_then(|(_, rest)| rest.rsplit('@').next()?.split_once('/'));
        address.is_some_and(|(server, path)| PPA_SERVERS.contains(&server) && path.starts_with(&folder))
    };
    if !file.holds_stanzas() {
        return edit_lines(&file.file.text, |_, entry| if is_unwanted(&entry.uri) { Vec::new() } else { vec![entry] });
    }
    deb822::edit(&file.file.text, |_, stanza| {
        if !stanza.words("URIs").into_iter().any(is_unwanted) {
            return Vec::new();
        }
        let rest = stanza.narrow("URIs", is_unwanted);
        stanza.clear();
        rest.into_iter().collect()
    })
}

/// The file's text without the repository. A name that is no entry, as formulas give for dnf's sake, matches nothing.
pub(super) fn without(name: &str, file: &RepositoryFile, default_architectures: &[String]) -> Result<String> {
    let text = &file.file.text;
    let unwanted = Entry::parse(name).map(|entry| Entry {
        enabled: false,
        default_architectures: default_architectures.to_vec(),
        ..entry
    });
    Ok(match (unwanted, name.strip_prefix("ppa:")) {
        (Some(unwanted), _) if file.holds_stanzas() => {
            deb822::edit(text, |_, stanza| if stanza.has(&unwanted) { stanza.take_out(&unwanted) } else { Vec::new() })
        }
        (Some(unwanted), _) => {
            edit_lines(text, |_, mut entry| if entry.has(&unwanted) { entry.narrow_to(&unwanted) } else { vec![entry] })
        }
        (None, Some(archive)) => without_archive(archive, file),
        (None, None) if name.contains([' ', '/']) && (name.contains(":/") || name.starts_with("deb")) => {
            fail!("{:?} is not a line such as `{}`", shown(name), entry::EXAMPLE)
        }
        (None, None) => text.clone(),
    })
}
