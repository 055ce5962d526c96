//! The hosts of a Salt installation: its minions, its rosters and its cloud files.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use brine_proto::text::count;
use brine_proto::{MinionId, Value};
use brine_salt::{SaltConfig, cached_grains};
use brine_setup::Survey;
use brine_setup::Verdict::{self, Attention, Native, WillNotRun};

use crate::cli::offline::Minions;

/// Returns the minions that Brine can run on, with the grains that Salt has cached.
pub(super) fn minions(salt: &SaltConfig, survey: &mut Survey) -> Minions {
    let keys = salt.accepted_keys().unwrap_or_else(|cause| {
        survey.add(Attention, "no highstate was compiled, since Salt's minions are not known", cause, "");
        Vec::new()
    });
    let mut minions = Minions::new();
    for (name, _) in keys {
        let grains = cached_grains(salt, &name);
        let grain = |key| grains.as_ref().and_then(|grains| grains.get(key)).map(Value::to_string);
        match (name.parse::<MinionId>(), grain("kernel"), grain("init")) {
            (Err(error), ..) => {
                survey.add(WillNotRun, "a minion's id", format!("{error}; rename it under Salt first"), name)
            }
            (_, Some(kernel), _) if kernel != "Linux" => survey.add(
                WillNotRun,
                format!("minions of the kind `{kernel}`"),
                "Brine runs on Linux; keep Salt for them",
                name,
            ),
            (Ok(_), None, _) => survey.add(
                Attention,
                "minions whose grains Salt has not cached",
                "their highstates were not compiled; run `salt '*' saltutil.refresh_pillar`",
                name,
            ),
            (Ok(id), _, init) => {
                match init.filter(|init| init != "systemd") {
                    Some(_) => survey.add(
                        Attention,
                        "minions without systemd",
                        "`master enrol` cannot install them; use `minion import-config` and `minion join`",
                        name,
                    ),
                    None => survey.add(Native, "minions on Linux with systemd", "", name),
                }
                minions.push((id, grains));
            }
        }
    }
    minions
}

/// The file of that name, and those in its `.d` folder.
fn files(path: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(format!("{}.d", path.display())).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.map(|entry| entry.path()).chain([path.to_owned()]).filter(|path| path.is_file()).collect();
    files.sort();
    files
}

pub(super) fn roster(salt: &SaltConfig, survey: &mut Survey) {
    let path = salt.roster_file();
    let place = path.display().to_string();
    if files(&path).is_empty() {
        return;
    }
    // A template may run commands, which a survey must not.
    let is_template = std::cell::Cell::new(false);
    match brine_ssh::Roster::read(&path, &|_, _| Ok(is_template.replace(true)).map(|_| Value::Null)) {
        Ok(_) if is_template.get() => survey.add(
            Attention,
            "a roster that is a template",
            "check it with `master ssh '*' --preview-target`",
            place,
        ),
        Ok(roster) => survey.add(Native, format!("a roster with {}", count(roster.size(), "host")), "", place),
        Err(cause) => survey.add(WillNotRun, "a roster", cause, place),
    }
}

/// What becomes of a provider with this driver.
fn driver_verdict(driver: &str) -> (Verdict, &'static str) {
    match driver {
        "ec2" => (Native, ""),
        "openstack" => (Attention, "it needs Apache Libcloud on the master, and its credentials under `auth`"),
        _ => (WillNotRun, "rewrite it with `driver: libcloud`, or give the tree a driver of that name"),
    }
}

pub(super) fn clouds(salt: &SaltConfig, survey: &mut Survey) {
    let kinds = [
        ("cloud.providers", "provider"),
        ("cloud.profiles", "profile"),
        ("cloud.maps", "profile"),
        ("cloud.map", "profile"),
    ];
    for (name, noun) in kinds {
        let is_map = name.starts_with("cloud.map");
        for file in files(&salt.file.with_file_name(name)) {
            let (kind, place) = (if is_map { "a cloud map" } else { "a cloud file" }, file.display().to_string());
            if !is_map && file.metadata().is_ok_and(|it| it.permissions().mode() & 0o004 == 0) {
                let remedy = "the service needs its own copy: move the cloud files to /etc/brine, give them to the user `brine`, and remove `cloud_dir`";
                survey.add(Attention, "a private cloud file", remedy, &place);
            }
            // Only names are shown, since these files hold credentials. A template may run commands, which a survey must not.
            let text = std::fs::read_to_string(&file).ok().filter(|text| !text.contains("{%") && !text.contains("{{"));
            match text.and_then(|text| brine_render::yaml::load(&text).ok()) {
                Some(Value::Null) => {}
                Some(Value::Map(providers)) if noun == "provider" => {
                    for driver in
                        providers.values().flat_map(Value::one_or_many).filter_map(|it| it.get("driver")?.as_str())
                    {
                        let (verdict, remedy) = driver_verdict(driver);
                        survey.add(verdict, format!("a cloud provider with the driver `{driver}`"), remedy, &place);
                    }
                }
                Some(Value::Map(entries)) => {
                    survey.add(Native, format!("{kind} with {}", count(entries.len(), noun)), "", place)
                }
                _ => survey.add(
                    Attention,
                    format!("{kind} that is a template"),
                    "check it with `master cloud list` or `master cloud map --test`",
                    place,
                ),
            }
        }
    }
}
