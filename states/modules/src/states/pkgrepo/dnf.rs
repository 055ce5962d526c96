//! Sections of dnf's `.repo` files.

use std::path::Path;

use brine_proto::{Map, Value, map};

use super::{Managed, read_files};
use crate::host::Host;
use crate::host::files::Attributes;
use crate::host::text::TextFile;
use crate::states::ini::Ini;
use crate::typed::Plan;
use crate::{Result, fail};

const FOLDER: &str = "/etc/yum.repos.d";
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

pub(super) fn files(host: &Host, id: &str, own: Option<&Path>) -> Result<Vec<TextFile>> {
    if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
        fail!("{id:?} cannot be the id of a repository");
    }
    read_files(host, FOLDER, "repo", [own.map_or_else(|| Path::new(FOLDER).join(format!("{id}.repo")), Path::to_owned)])
}

fn settings(state: &Managed) -> Result<Vec<(String, String)>> {
    let mut given = map! {"name" => state.humanname.as_deref(), "enabled" => state.is_enabled()};
    given.extend(state.others.0.clone());
    let mut settings = Vec::new();
    for (key, value) in given.into_iter().filter(|(key, value)| !value.is_null() && !key.to_string().starts_with("__"))
    {
        let word = |value: &Value| value.as_bool().map_or_else(|| value.to_string(), |on| u8::from(on).to_string());
        let (key, value) = (key.to_string(), value.one_or_many().iter().map(word).collect::<Vec<_>>().join(" "));
        if !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') || value.trim().contains(['\n', '\r']) {
            fail!("the setting {key:?} must be a name with a value of one line");
        }
        settings.push((key, value.trim().to_owned()));
    }
    Ok(settings)
}

pub(super) fn configure(state: &Managed, files: &[TextFile]) -> Result<Plan> {
    let id = &*state.name;
    let file = files.iter().find(|file| Ini::parse(&file.text, "=").to_map().contains_key(id)).unwrap_or(&files[0]);
    let (mut ini, mut settings) = (Ini::parse(&file.text, "="), settings(state)?);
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
    for (key, value) in settings.iter().filter(|(key, value)| old.get(key).and_then(Value::as_str) != Some(value)) {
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
    file.plan_write(&ini.lines.text(), Attributes::PUBLIC, changes)
}

pub(super) fn without(id: &str, file: &TextFile) -> String {
    let mut ini = Ini::parse(&file.text, "=");
    ini.remove_section(id);
    ini.lines.text()
}
