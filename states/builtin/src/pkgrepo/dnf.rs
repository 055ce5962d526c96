//! Sections of dnf's `.repo` files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use brine_api::text::TextFile;
use brine_api::{Plan, ReadHandle, Result, fail};
use brine_host::files::Attributes;
use brine_proto::{Map, Value, glob, map};

use super::arguments::{Managed, unfolded};
use super::files::{RepositoryFile, read_files};
use crate::file::ini::Ini;

/// A new repository goes into the first.
const FOLDERS: [&str; 3] = ["/etc/yum.repos.d", "/etc/yum/repos.d", "/etc/distro.repos.d"];
/// dnf 5 lays these over the repositories' own files. A file in the second hides one of its name in the first.
const OVERRIDE_FOLDERS: [&str; 2] = ["/usr/share/dnf5/repos.override.d", "/etc/dnf/repos.override.d"];
/// Where `dnf config-manager setopt` writes.
const LAST_OVERRIDE: &str = "/etc/dnf/repos.override.d/99-config_manager.repo";
/// Formulas give these whatever the package manager.
pub(super) const COMMON_SETTINGS: [&str; 12] = [
    "baseurl",
    "mirrorlist",
    "metalink",
    "gpgcheck",
    "gpgkey",
    "repo_gpgcheck",
    "pkg_gpgcheck",
    "failovermethod",
    "sslverify",
    "sslcacert",
    "metadata_expire",
    "priority",
];
const LOCATIONS: [&str; 3] = ["baseurl", "mirrorlist", "metalink"];

fn is_read(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "repo")
}

pub(super) fn refuse_ignored_file(path: &Path) -> Result<()> {
    if FOLDERS.iter().any(|folder| path.parent() == Some(Path::new(folder))) && !is_read(path) {
        fail!("dnf would ignore {}\nhint: the name must end with `.repo`", path.display());
    }
    Ok(())
}

pub(super) fn files(host: &ReadHandle, id: &str, own: Option<&Path>) -> Result<Vec<RepositoryFile>> {
    if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
        fail!("{id:?} cannot be the id of a repository");
    }
    let first = own.map_or_else(|| Path::new(FOLDERS[0]).join(format!("{id}.repo")), Path::to_owned);
    read_files(host, [first], &FOLDERS, is_read)
}

/// dnf 5's files of overrides, in the order in which it applies them. [`LAST_OVERRIDE`] is among them.
pub(super) fn overrides(host: &ReadHandle) -> Result<Vec<RepositoryFile>> {
    if !host.has_dnf5() {
        return Ok(Vec::new());
    }
    let mut by_name = BTreeMap::new();
    for file in read_files(host, [PathBuf::from(LAST_OVERRIDE)], &OVERRIDE_FOLDERS, is_read)? {
        by_name.insert(file.path.file_name().map(ToOwned::to_owned), file);
    }
    Ok(by_name.into_values().collect())
}

/// Whether two values mean the same to dnf, which reads a list from one line or from several.
fn is_same(ours: &str, theirs: &str) -> bool {
    let switch = |value: &str| match value.to_lowercase().as_str() {
        "1" | "yes" | "true" | "on" => Some(true),
        "0" | "no" | "false" | "off" => Some(false),
        _ => None,
    };
    ours.split_whitespace().eq(theirs.split_whitespace()) || switch(ours).is_some_and(|on| switch(theirs) == Some(on))
}

/// The override of `key` that wins: its file, its section and its value.
fn winner(texts: &[String], id: &str, key: &str) -> Option<(usize, String, String)> {
    texts.iter().enumerate().rev().find_map(|(index, text)| {
        let sections = Ini::parse(text, "=").to_map().into_iter();
        let fitting = sections.filter(|(section, _)| glob::matches(&section.to_string(), id));
        fitting
            .filter_map(|(section, settings)| Some((index, section.to_string(), settings.get(key)?.to_string())))
            .next_back()
    })
}

/// Corrects the overrides that contradict `settings`. One that concerns other repositories too is itself overridden.
fn correct_overrides(id: &str, settings: &[(String, String)], files: &[RepositoryFile]) -> Result<Plan> {
    let mut texts: Vec<_> = files.iter().map(|file| file.file.text.clone()).collect();
    let (mut plan, mut changes) = (Plan::nothing(""), vec![Map::new(); files.len()]);
    for (key, value) in settings {
        let contrary = |texts: &[String]| winner(texts, id, key).filter(|(_, _, found)| !is_same(found, value));
        let Some((index, section, old)) = contrary(&texts) else { continue };
        let is_own = section == id && files[index].path.starts_with(OVERRIDE_FOLDERS[1]);
        let last = files.iter().position(|file| file.path == Path::new(LAST_OVERRIDE));
        let home = last.filter(|_| !is_own).unwrap_or(index);
        let mut ini = Ini::parse(&texts[home], "=");
        ini.add_section(id);
        ini.set(Some(id), key, value, false);
        texts[home] = ini.lines.text();
        if let Some((index, section, _)) = contrary(&texts) {
            fail!("[{section}] in {} overrides `{key}` of the repository {id}", files[index].path.display());
        }
        changes[home].insert(key, map! {"old" => old, "new" => value});
    }
    for ((file, text), changes) in files.iter().zip(&texts).zip(changes) {
        plan.extend(file.file.plan_write(text, Attributes::PUBLIC, changes)?);
    }
    Ok(plan)
}

fn settings(state: &Managed) -> Result<Vec<(String, String)>> {
    let mut given = map! {"name" => state.humanname.as_deref(), "enabled" => state.is_enabled()};
    given.extend(state.others.0.clone());
    let mut settings = Vec::new();
    for (key, value) in given.into_iter().filter(|(key, value)| !value.is_null() && !key.to_string().starts_with("__"))
    {
        let word = |value: &Value| value.as_bool().map_or_else(|| value.to_string(), |on| u8::from(on).to_string());
        let (key, value) = (key.to_string(), value.one_or_many().iter().map(word).collect::<Vec<_>>().join(" "));
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            fail!("{key:?} cannot be the name of a setting");
        }
        settings.push((key, unfolded(&value)));
    }
    Ok(settings)
}

pub(super) fn configure(state: &Managed, files: &[RepositoryFile], overrides: &[RepositoryFile]) -> Result<Plan> {
    let id = &*state.name;
    let has_section = |file: &&RepositoryFile| Ini::parse(&file.file.text, "=").to_map().contains_key(id);
    let file = &files.iter().find(has_section).unwrap_or(&files[0]).file;
    let (mut ini, mut settings) = (Ini::parse(&file.text, "="), settings(state)?);
    let corrections = correct_overrides(id, &settings, overrides)?;
    let (is_new, old) = (ini.add_section(id), ini.settings(Some(id)));
    let gives = |settings: &[(String, String)], name: &str| settings.iter().any(|(key, _)| key == name);
    if is_new {
        if !LOCATIONS.iter().any(|name| gives(&settings, name)) {
            fail!("a new repository needs `baseurl`, `mirrorlist` or `metalink`");
        }
        let defaults = [("name", id), ("enabled", "1")].into_iter().filter(|(name, _)| !gives(&settings, name));
        settings.splice(..0, defaults.map(|(name, value)| (name.to_owned(), value.to_owned())).collect::<Vec<_>>());
        state
            .comments
            .iter()
            .for_each(|comment| ini.lines.push(format!("# {}", comment.trim_start_matches(['#', ' ']))));
    }
    let mut changes = Map::new();
    let is_set =
        |key: &String, value: &str| old.get(key).and_then(Value::as_str).is_some_and(|old| is_same(old, value));
    for (key, value) in settings.iter().filter(|(key, value)| !is_set(key, value)) {
        ini.set(Some(id), key, value, false);
        changes.insert(key, map! {"old" => old.get(key).cloned(), "new" => value});
    }
    // dnf would go on using a location of another kind.
    for name in LOCATIONS
        .into_iter()
        .filter(|name| !gives(&settings, name) && LOCATIONS.iter().any(|other| gives(&settings, other)))
    {
        changes.extend(ini.remove(Some(id), name).map(|old| (name, map! {"old" => old, "new" => Value::Null})));
    }
    let changes = if is_new {
        map! {"repo" => id}
    } else {
        changes
    };
    Ok(file.plan_write(&ini.lines.text(), Attributes::PUBLIC, changes)?.then(corrections))
}

pub(super) fn without(id: &str, file: &TextFile) -> String {
    let mut ini = Ini::parse(&file.text, "=");
    ini.remove_section(id);
    ini.lines.text()
}
