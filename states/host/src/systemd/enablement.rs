//! Whether a unit starts at boot.
//!
//! The output of `systemctl is-enabled` does not settle that: it says `indirect` of units that `enable` and `disable`
//! do act on, and `enabled` of one that has its alias and nothing else.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::batch::Batch;
use super::{Control, full_name, refuse_pattern};
use crate::error::Result;
use crate::handle::Host;
use crate::system;

const PERSISTENT: &str = "/etc/systemd/system";
const RUNTIME: &str = "/run/systemd/system";
/// The folders of unit files, highest priority first. `systemctl cat` would need a running systemd.
pub(super) const SEARCH_PATH: [&str; 5] =
    [PERSISTENT, RUNTIME, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];
/// `Also=` may form a cycle.
const MAX_DEPTH: usize = 4;

/// What a unit's `[Install]` section has `systemctl enable` do.
#[derive(Default)]
pub(super) struct Install {
    /// Whether it names a unit that is to pull this one in.
    is_wanted: bool,
    pub aliases: Vec<String>,
    has_default_instance: bool,
    also: Vec<String>,
}

impl Install {
    pub(super) fn parse(files: &[String]) -> Self {
        let mut settings: Vec<(String, String)> = Vec::new();
        for text in files.iter().map(|text| text.replace("\\\n", " ")) {
            let mut section = "";
            for line in text.lines().map(str::trim) {
                match line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
                    _ if line.starts_with('[') => section = line,
                    Some((key, "")) if section == "[Install]" => settings.retain(|(known, _)| known != key),
                    Some((key, value)) if section == "[Install]" => settings.push((key.into(), value.into())),
                    _ => {}
                }
            }
        }
        let has = |keys: &[&str]| settings.iter().any(|(key, _)| keys.contains(&key.as_str()));
        let units = |wanted: &str| {
            let values = settings.iter().filter(|(key, _)| key == wanted);
            values.flat_map(|(_, units)| units.split_whitespace()).map(str::to_owned).collect()
        };
        Self {
            is_wanted: has(&["WantedBy", "RequiredBy", "UpheldBy"]),
            aliases: units("Alias"),
            has_default_instance: has(&["DefaultInstance"]),
            also: units("Also"),
        }
    }
}

/// `name@.service` for `name@one.service`, and for itself.
fn template_of(unit: &str) -> Option<String> {
    Some(format!("{}@.{}", unit.split_once('@')?.0, unit.rsplit_once('.')?.1))
}

fn is_template(unit: &str) -> bool {
    template_of(unit).is_some_and(|template| template == unit)
}

pub(super) fn is_in_search_path(file: &Path) -> bool {
    SEARCH_PATH.iter().any(|folder| file.parent() == Some(Path::new(folder)))
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[derive(Clone)]
pub struct Enablement {
    /// The unit's own name, where it was asked for by an alias.
    pub unit: String,
    /// What `systemctl is-enabled` says; empty for a unit that does not exist.
    state: String,
}

impl Enablement {
    pub fn exists(&self) -> bool {
        !matches!(&*self.state, "" | "not-found")
    }

    /// For a masked unit, whether the mask ends at the next boot.
    pub fn mask(&self) -> Option<bool> {
        self.state.starts_with("masked").then(|| self.state == "masked-runtime")
    }

    /// What it takes to have the unit start at boot, or not. That is nothing for a unit that has no switch, since
    /// other units or a generator decide when it starts.
    pub fn switches(&self, host: &Host, enable: bool) -> Result<Vec<Control>> {
        let control = |verb, runtime| Control { runtime, ..Control::new(verb, &self.unit) };
        if enable {
            return Ok(Vec::from_iter(self.needs_enabling(host, MAX_DEPTH)?.then(|| control("enable", false))));
        }
        let mut switches = Vec::new();
        for (folder, runtime) in [(PERSISTENT, false), (RUNTIME, true)] {
            if self.needs_disabling(host, folder, MAX_DEPTH)? {
                switches.push(control("disable", runtime));
            }
        }
        Ok(switches)
    }

    fn any_also(
        host: &Host,
        install: &Install,
        depth: usize,
        needs: impl Fn(&Self, usize) -> Result<bool>,
    ) -> Result<bool> {
        for name in install.also.iter().filter(|name| depth > 0 && !name.contains('%')) {
            let other = host.enablement(name)?;
            if other.exists() && other.mask().is_none() && needs(&other, depth - 1)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn needs_enabling(&self, host: &Host, depth: usize) -> Result<bool> {
        match &*self.state {
            "static" | "generated" | "transient" | "alias" => Ok(false),
            "enabled" => Ok(!host.is_pulled_in(PERSISTENT, &self.unit)? && host.install(&self.unit)?.is_wanted),
            "indirect" | "enabled-runtime" | "linked" | "linked-runtime" => {
                let install = host.install(&self.unit)?;
                // An instance of a template is only enabled by its own name.
                let has_links = !is_template(&self.unit) || install.has_default_instance;
                Ok((has_links && (install.is_wanted || !install.aliases.is_empty()))
                    || Self::any_also(host, &install, depth, |other, depth| other.needs_enabling(host, depth))?)
            }
            _ => Ok(true),
        }
    }

    fn needs_disabling(&self, host: &Host, folder: &str, depth: usize) -> Result<bool> {
        Ok(match &*self.state {
            "enabled" if folder == PERSISTENT => true,
            "enabled" | "enabled-runtime" => host.is_pulled_in(folder, &self.unit)?,
            "indirect" => {
                let needs = |other: &Self, depth| other.needs_disabling(host, folder, depth);
                host.is_pulled_in(folder, &self.unit)?
                    || Self::any_also(host, &host.install(&self.unit)?, depth, needs)?
            }
            _ => false,
        })
    }
}

impl Host {
    /// Whether a unit, or the unit behind an alias, starts at boot. This works without a running systemd, as in an
    /// image build.
    pub fn enablement(&self, name: &str) -> Result<Enablement> {
        refuse_pattern(name)?;
        let unit = self.real_name(&full_name(name))?;
        if unit != full_name(name) {
            self.remember_alias(&full_name(name), &unit);
        }
        let known = self.shared::<Mutex<Batch<Enablement>>>().lock().answer(self, &unit, |all| self.enablements(all));
        known.map_or_else(|| Ok(Enablement { state: self.is_enabled(&[&unit])?.trim().to_owned(), unit }), Ok)
    }

    pub(super) fn expect_enablement(&self, unit: &str) {
        self.shared::<Mutex<Batch<Enablement>>>().lock().expect(unit);
    }

    fn is_enabled(&self, units: &[&String]) -> Result<String> {
        Ok(self.probe(self.tool("systemctl")?.with(["is-enabled", "--"]).args(units))?.stdout_text())
    }

    /// `systemctl` answers for init scripts out of turn, and stops at a missing unit. So only those with a file are
    /// asked about together, and only if the first is among them.
    fn enablements(&self, units: &[String]) -> HashMap<String, Enablement> {
        let with_file: Vec<_> = units.iter().filter(|unit| self.unit_file(unit).is_some()).collect();
        let answer = (with_file.first().copied() == units.first()).then(|| self.is_enabled(&with_file));
        let answer = answer.and_then(Result::ok).filter(|answer| answer.lines().count() == with_file.len());
        let states = answer.iter().flat_map(|answer| answer.lines().map(str::to_owned));
        with_file
            .into_iter()
            .zip(states)
            .map(|(unit, state)| (unit.clone(), Enablement { unit: unit.clone(), state }))
            .collect()
    }

    pub(super) fn real_name(&self, name: &str) -> Result<String> {
        // What systemd has loaded may be older than the links, and it never loads a template.
        let loaded = if is_template(name) { None } else { self.live_unit(name)? };
        if let Some(unit) = loaded.filter(|unit| unit.id() != name && self.unit_file(name).is_some()) {
            return Ok(unit.id().to_owned());
        }
        let file = self
            .unit_file(name)
            .and_then(|path| system::canonicalize(path).ok())
            .filter(|file| is_in_search_path(file));
        let instance =
            name.split_once('@').and_then(|(_, rest)| rest.rsplit_once('.')).map_or("", |(instance, _)| instance);
        Ok(file.map_or_else(|| name.to_owned(), |file| file_name(&file).replace("@.", &format!("@{instance}."))))
    }

    pub(super) fn unit_file(&self, unit: &str) -> Option<PathBuf> {
        let names = [Some(unit.to_owned()), template_of(unit)];
        let paths = names.iter().flatten().flat_map(|name| SEARCH_PATH.map(|folder| Path::new(folder).join(name)));
        paths.into_iter().find(|path| self.exists(path))
    }

    fn install(&self, unit: &str) -> Result<Install> {
        let (mut drop_ins, mut seen) = (Vec::new(), BTreeSet::new());
        for name in [Some(unit.to_owned()), template_of(unit)].into_iter().flatten() {
            for folder in SEARCH_PATH {
                let listed = self.list(Path::new(folder).join(format!("{name}.d")))?.into_iter();
                let files = listed.filter(|path| path.extension().is_some_and(|extension| extension == "conf"));
                drop_ins.extend(files.filter(|path| seen.insert(file_name(path))));
            }
        }
        drop_ins.sort_by_key(|path| file_name(path));
        let texts = self.unit_file(unit).into_iter().chain(drop_ins).map(|path| self.read_system_file(path));
        Ok(Install::parse(&texts.filter_map(Result::transpose).collect::<Result<Vec<_>>>()?))
    }

    /// Whether a link below `folder` has another unit start this one, or an instance of it.
    fn is_pulled_in(&self, folder: &str, unit: &str) -> Result<bool> {
        let is_the_unit = |link: &PathBuf| {
            let name = file_name(link);
            let target = self.link_target(link).map(|target| file_name(&target));
            name == unit || template_of(&name).as_deref() == Some(unit) || target.is_ok_and(|target| target == unit)
        };
        for dependants in self.list(folder)? {
            let kind = dependants.extension().unwrap_or_default();
            if ["wants", "requires", "upholds"].iter().any(|known| kind == *known)
                && system::is_dir(&dependants)
                && self.list(&dependants)?.iter().any(is_the_unit)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
