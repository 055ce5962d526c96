//! The definitions of scheduled jobs and of beacons: those of the pillar, of the configuration, and those that are stored.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_api::{Context, DaemonRequest, Error, Result, fail};
use brine_host::{locks, own_files, system};
use brine_proto::{Map, Value, map};
use brine_render::yaml;

use super::entry::{Entry, SHARED_OPTIONS};

const VERSION: i64 = 1;
const ENABLED: &str = "enabled";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Schedule,
    Beacons,
}

impl Kind {
    /// Its key in the pillar and in the configuration.
    pub fn key(self) -> &'static str {
        ["schedule", "beacons"][self as usize]
    }

    pub(super) fn noun(self) -> &'static str {
        ["scheduled job", "beacon"][self as usize]
    }

    fn path(self, data_dir: &Path) -> PathBuf {
        data_dir.join(format!("{}.yaml", self.key()))
    }

    pub(super) fn validate(self, name: &str, definition: &Value) -> Result<()> {
        if !is_definition(self, name) {
            fail!("`{name}` is an option of `{}`, and cannot name a {}", self.key(), self.noun());
        }
        match self {
            Self::Schedule => Entry::parse(name, definition, &Map::new()).map(drop),
            Self::Beacons => Beacon::parse(name, definition).map(drop),
        }
    }
}

/// What states and functions have set.
#[derive(Default, PartialEq)]
pub(super) struct Stored {
    pub(super) entries: Map,
    /// Whether each name is enabled, whichever source defines it. The name `enabled` stands for all.
    pub(super) switches: Map,
}

impl Stored {
    pub(super) fn load(kind: Kind, data_dir: &Path) -> Result<Self> {
        let path = kind.path(data_dir);
        let text = match system::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(|error| Error::cannot("read", &path, error))?,
        };
        let stored = yaml::load(&text).map_err(|error| Error::cannot("read", &path, error.message))?;
        match ["version", "entries", "switches"].map(|key| stored.get(key).cloned()) {
            [Some(Value::Int(VERSION)), Some(Value::Map(entries)), Some(Value::Map(switches))] => {
                Ok(Self { entries, switches })
            }
            _ => Err(Error::cannot("read", &path, "it is damaged, or from a newer release")),
        }
    }

    fn save(self, kind: Kind, data_dir: &Path) -> Result<()> {
        let content = map! {"version" => VERSION, "entries" => self.entries, "switches" => self.switches};
        let (text, path) = (yaml::dump(&content.into(), &yaml::DumpOptions::default()), kind.path(data_dir));
        own_files::replace_durably(&path, text.as_bytes()).map_err(|error| Error::cannot("write", &path, error))
    }

    /// Changes what is stored, and has the daemon read it.
    pub(super) fn edit(context: &Context, kind: Kind, edit: impl FnOnce(&mut Self)) -> Result<()> {
        let (data_dir, lock) = (&context.job.settings.data_dir, format!("the minion's {}", kind.key()));
        let _held = locks::acquire(&context.host, vec![lock])?;
        let mut stored = Self::load(kind, data_dir)?;
        edit(&mut stored);
        stored.save(kind, data_dir)?;
        // A daemon that is not running reads the file when it starts.
        let _ = context.job.services.ask_daemon(DaemonRequest::ReadDefinitions);
        Ok(())
    }
}

/// Whether the key names a scheduled job or a beacon, and not an option of them all.
pub fn is_definition(kind: Kind, name: &str) -> bool {
    name != ENABLED && !(kind == Kind::Schedule && SHARED_OPTIONS.contains(&name))
}

/// Replaces what is stored by what Salt has stored, and returns whether that was a change.
pub fn store_salts(kind: Kind, data_dir: &Path, entries: Map) -> Result<bool> {
    let mut stored = Stored::default();
    for (name, written) in entries {
        let mut options: Map = written.one_or_many().iter().filter_map(Value::as_map).flat_map(Map::clone).collect();
        stored
            .switches
            .extend(options.remove(ENABLED).filter(|enabled| !enabled.is_truthy()).map(|off| (name.clone(), off)));
        options
            .entries_mut()
            .retain(|option, _| !option.to_string().starts_with('_') && option.as_str() != Some("saved"));
        stored.entries.insert(name, super::states::definition(kind, options));
    }
    let has_changed = stored != Stored::load(kind, data_dir)?;
    if has_changed { stored.save(kind, data_dir).map(|()| true) } else { Ok(false) }
}

/// All the definitions of one kind. Stored ones replace those of the configuration, and those the pillar's.
#[derive(Clone, Default, PartialEq)]
pub struct Definitions {
    /// Each name's definition, and where it comes from.
    pub(super) entries: Vec<(String, Value, &'static str)>,
    /// The options that stand beside the definitions.
    pub(super) options: Map,
    switches: Map,
}

impl Definitions {
    pub fn read(kind: Kind, pillar: &Value, opts: &Value, data_dir: &Path) -> Result<Self> {
        let Stored { entries, switches } = Stored::load(kind, data_dir)?;
        let mut all = Self { switches, ..Self::default() };
        let sources = [
            (pillar.get(kind.key()), "the pillar"),
            (opts.get(kind.key()), "the configuration"),
            (Some(&entries.into()), "stored"),
        ];
        for (written, source) in sources {
            // A pillar may use the key for something else, such as a formula's list.
            for (name, definition) in written.and_then(Value::as_map).into_iter().flat_map(Map::iter) {
                let name = name.to_string();
                if is_definition(kind, &name) {
                    all.entries.retain(|(other, ..)| *other != name);
                    all.entries.push((name, definition.clone(), source));
                } else {
                    all.options.insert(name, definition.clone());
                }
            }
        }
        Ok(all)
    }

    pub(super) fn of_job(context: &Context, kind: Kind) -> Result<Self> {
        Self::read(kind, &*context.pillar()?, &context.opts, &context.job.settings.data_dir)
    }

    pub(super) fn find(&self, name: &str) -> Option<(&Value, &'static str)> {
        self.entries.iter().find(|(known, ..)| known == name).map(|(_, definition, source)| (definition, *source))
    }

    pub(super) fn are_enabled(&self) -> bool {
        self.switches.get(ENABLED).or(self.options.get(ENABLED)).is_none_or(Value::is_truthy)
    }

    pub(super) fn is_enabled(&self, name: &str) -> bool {
        let written = || self.find(name)?.0.one_or_many().iter().find_map(|part| part.get(ENABLED));
        self.switches.get(name).or_else(written).is_none_or(Value::is_truthy)
    }

    /// The names and definitions of those that are to run.
    pub fn enabled(&self) -> impl Iterator<Item = (&str, &Value)> {
        let enabled = self.entries.iter().filter(|(name, ..)| self.are_enabled() && self.is_enabled(name));
        enabled.map(|(name, definition, _)| (name.as_str(), definition))
    }

    /// A scheduled job, whether it is enabled or not.
    pub fn entry(&self, name: &str) -> Result<Entry> {
        let Some((definition, _)) = self.find(name) else { fail!("there is no scheduled job `{name}`") };
        Entry::parse(name, definition, &self.options)
    }
}

/// A beacon's definition, with the options that all beacons have taken out of it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Beacon {
    pub name: String,
    pub module: String,
    pub interval: Duration,
    pub runs_once: bool,
    pub pauses_during_state_runs: bool,
    /// The module's own options, each a mapping.
    pub options: Vec<Value>,
}

impl Beacon {
    pub fn parse(name: &str, definition: &Value) -> Result<Self> {
        let (mut common, mut options) = (Map::new(), Vec::new());
        for part in definition.one_or_many() {
            let Some(part) = part.as_map() else { fail!("the beacon `{name}` must be a list of `option: value`") };
            let is_common = |(key, _): &(Value, Value)| {
                // Salt's examples have `enable`, which it ignores.
                let names = [ENABLED, "enable", "beacon_module", "interval", "run_once", "disable_during_state_run"];
                key.as_str().is_some_and(|key| names.contains(&key))
            };
            let (of_all, own): (Vec<_>, Vec<_>) = part.clone().into_iter().partition(is_common);
            common.extend(of_all);
            options.extend(own.into_iter().map(|option| Value::Map(Map::from_iter([option]))));
        }
        let seconds = common.get("interval").map_or(Some(1.0), |interval| interval.to_string().parse::<f64>().ok());
        let Some(interval) = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) else {
            fail!("`interval` of the beacon `{name}` must be a number of seconds")
        };
        let is_on = |option| common.get(option).is_some_and(Value::is_truthy);
        Ok(Self {
            name: name.to_owned(),
            module: common.get("beacon_module").map_or_else(|| name.to_owned(), Value::to_string),
            interval: interval.clamp(Duration::from_secs(1), Duration::from_secs(365 * 86_400)),
            runs_once: is_on("run_once"),
            pauses_during_state_runs: is_on("disable_during_state_run"),
            options,
        })
    }

    pub fn option(&self, name: &str) -> Option<&Value> {
        self.options.iter().rev().find_map(|option| option.get(name))
    }
}
