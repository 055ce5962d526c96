//! The beacon `inotify`.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use brine_api::{Error, Result, fail};
use brine_builtin::schedule::Beacon;
use brine_proto::{Map, Value, glob, map};
use brine_render::python_regex::{Flags, Regex};
use rustix::fs::inotify::{ReadFlags, WatchFlags};

use super::{Look, allow_only, as_mapping, main_option};
use crate::inotify::{Inotify, Notice, folders_below};

/// A write is often several, which are to be one event.
const GATHERING_TIME: Duration = Duration::from_millis(10);
/// How often a path that is not there is looked for.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const DEFAULT_MASK: WatchFlags = WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MODIFY);

enum Exclusion {
    Regex(Regex),
    Glob(String),
    Prefix(String),
}

struct Rule {
    path: PathBuf,
    mask: WatchFlags,
    recurses: bool,
    adds_new_folders: bool,
    exclusions: Vec<Exclusion>,
    /// The watch on the path itself, while there is one.
    root: Option<i32>,
}

struct Watches {
    inotify: Inotify,
    rules: Vec<Rule>,
    /// The rules that each watch serves, each with its path there.
    paths: HashMap<i32, Vec<(usize, PathBuf)>>,
}

fn flag_named(name: &Value) -> Result<WatchFlags> {
    match name.to_string().as_str() {
        "ignored" | "unmount" => Ok(WatchFlags::empty()),
        name => WatchFlags::from_name(&name.to_uppercase())
            .ok_or_else(|| Error::new(format!("`{name}` is not in any `mask`"))),
    }
}

fn exclusion(written: &Value) -> Result<Exclusion> {
    let (text, options) = written.as_map().and_then(|one| one.iter().next()).unwrap_or((written, &Value::Null));
    let text = text.to_string();
    Ok(if options.get("regex").is_some_and(Value::is_truthy) {
        Exclusion::Regex(
            Regex::new(&text, Flags::default())
                .map_err(|error| Error::new(format!("`{text}` is no regular expression: {error}")))?,
        )
    } else if text.contains('*') {
        Exclusion::Glob(text)
    } else {
        Exclusion::Prefix(text)
    })
}

impl Rule {
    fn new(path: &Value, options: &Map) -> Result<Self> {
        allow_only(options.keys().map(Value::to_string), &["mask", "recurse", "auto_add", "exclude"])?;
        let path: PathBuf = Path::new(&path.to_string()).components().collect();
        if !path.is_absolute() {
            fail!("{} is not an absolute path", path.display());
        }
        let listed = |option| options.get(option).map_or(&[][..], Value::one_or_many).iter();
        let mask = listed("mask").map(flag_named).collect::<Result<WatchFlags>>()?;
        Ok(Self {
            path,
            mask: if options.contains_key("mask") { mask } else { DEFAULT_MASK },
            recurses: options.get("recurse").is_some_and(Value::is_truthy),
            adds_new_folders: options.get("auto_add").is_some_and(Value::is_truthy),
            exclusions: listed("exclude").map(exclusion).collect::<Result<_>>()?,
            root: None,
        })
    }

    fn excludes(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.exclusions.iter().any(|exclusion| match exclusion {
            Exclusion::Regex(regex) => regex.is_match(&path).unwrap_or(false),
            Exclusion::Glob(pattern) => glob::matches(pattern, &path),
            Exclusion::Prefix(prefix) => path.starts_with(prefix),
        })
    }
}

impl Watches {
    /// Returns the watch on `path` itself, unless that is not there.
    fn add(&mut self, index: usize, path: &Path, recurses: bool) -> Result<Option<i32>> {
        let rule = &self.rules[index];
        let new_folders =
            if rule.adds_new_folders { WatchFlags::CREATE | WatchFlags::MOVED_TO } else { WatchFlags::empty() };
        let below = if recurses { folders_below(path, usize::MAX).0 } else { Vec::new() };
        let mut first = None;
        for (number, path) in
            [path.to_owned()].into_iter().chain(below.into_iter().filter(|it| !rule.excludes(it))).enumerate()
        {
            let added = self.inotify.watch(&path, rule.mask | new_folders | WatchFlags::MOVE_SELF);
            let Some(watch) = added.map_err(|error| Error::cannot("watch", &path, error))? else { continue };
            first = first.or((number == 0).then_some(watch));
            let served = self.paths.entry(watch).or_default();
            served.retain(|(other, _)| *other != index);
            served.push((index, path));
        }
        Ok(first)
    }

    fn add_missing(&mut self) -> Result<bool> {
        for index in 0..self.rules.len() {
            if let Rule { root: None, path, recurses, .. } = &self.rules[index] {
                self.rules[index].root = self.add(index, &path.clone(), *recurses)?;
            }
        }
        Ok(self.rules.iter().any(|rule| rule.root.is_none()))
    }

    fn events_of(&mut self, Notice { watch, flags, name }: &Notice) -> Result<Vec<Map>> {
        let (is_gone, mut events) = (flags.contains(ReadFlags::IGNORED), Vec::new());
        let names = flags.iter_names().map(|(name, _)| format!("IN_{}", name.replace("QUEUE", "Q")));
        let change = names.collect::<Vec<_>>().join("|");
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            return Ok(self.rules.iter().map(|rule| describe(&rule.path, &rule.path, &change)).collect());
        }
        for (index, watched) in self.paths.get(watch).cloned().unwrap_or_default() {
            let (rule, path) = (&self.rules[index], name.as_ref().map_or(watched.clone(), |name| watched.join(name)));
            if rule.excludes(&path) {
                continue;
            }
            // An editor replaces a file rather than write to it, which shows only as the end of its watch.
            let is_wanted = rule.mask.bits() & flags.bits() & WatchFlags::ALL_EVENTS.bits() != 0
                || (is_gone && rule.root == Some(*watch));
            events.extend(is_wanted.then(|| describe(&watched, &path, &change)));
            if flags.contains(ReadFlags::MOVE_SELF) && rule.root == Some(*watch) {
                self.inotify.unwatch(*watch);
            } else if rule.adds_new_folders
                && flags.contains(ReadFlags::ISDIR)
                && flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO)
            {
                self.add(index, &path, true)?;
            }
        }
        if is_gone {
            self.paths.remove(watch);
            self.rules.iter_mut().filter(|rule| rule.root == Some(*watch)).for_each(|rule| rule.root = None);
        }
        Ok(events)
    }

    /// Waits until there is an event.
    fn next_events(&mut self) -> Result<Vec<Map>> {
        let (mut events, unreadable) = (Vec::new(), |error| Error::new(format!("inotify fails: {error}")));
        while events.is_empty() {
            let timeout = self.add_missing()?.then_some(LOOK_INTERVAL);
            self.inotify.wait(None, timeout);
            std::thread::sleep(GATHERING_TIME);
            let mut seen = HashSet::new();
            for notice in
                self.inotify.read().map_err(unreadable)?.into_iter().filter(|notice| seen.insert(notice.clone()))
            {
                events.extend(self.events_of(&notice)?);
            }
        }
        // What replaces a file is watched before a reaction can write to it.
        self.add_missing().map(|_| events)
    }
}

fn describe(watched: &Path, path: &Path, change: &str) -> Map {
    map! {"tag" => watched.display().to_string(), "path" => path.display().to_string(), "change" => change}
}

pub(super) fn start(beacon: &Beacon) -> Result<Look> {
    let files = as_mapping(main_option(beacon, &["files", "coalesce"])?, "`files`")?;
    let rules = files.iter().map(|(path, options)| Rule::new(path, &as_mapping(options, "a file's options")?));
    let inotify = Inotify::new().map_err(|error| Error::new(format!("inotify is not available: {error}")))?;
    let mut watches = Watches { inotify, rules: rules.collect::<Result<_>>()?, paths: HashMap::new() };
    Ok(Box::new(move |_| watches.next_events()))
}
