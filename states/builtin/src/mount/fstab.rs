//! The lines of fstab.

use std::path::{Path, PathBuf};

use brine_api::arguments::Line;
use brine_api::text::TextFile;
use brine_api::{Plan, ReadHandle, Result, choice, fail};
use brine_host::files::Attributes;
use brine_host::mounts::{escape, unescape};
use brine_proto::map;

use super::device;

choice! {
    pub(super) enum MatchOn {
        Auto = "auto",
        Device = "device",
        Point = "name",
        Kind = "fstype",
        Options = "opts",
        Dump = "dump",
        Pass = "pass_num",
    }
}

/// Options from arguments that may each list several.
pub(super) fn joined(options: &[Line]) -> String {
    let options = options.iter().flat_map(|listed| listed.split(',')).map(str::trim);
    options.filter(|option| !option.is_empty()).collect::<Vec<_>>().join(",")
}

#[derive(Clone, PartialEq)]
pub(super) struct Entry {
    pub device: String,
    pub point: String,
    pub kind: String,
    pub options: String,
    pub dump: String,
    pub pass: String,
}

impl Entry {
    pub(super) fn new(fields: [&str; 4], dump: u32, pass: u32) -> Result<Self> {
        let [device, point, kind, options] = fields.map(str::to_owned);
        if fields.contains(&"") || device.starts_with('#') {
            fail!("no field of an fstab line can be empty, and the device cannot start with `#`");
        }
        Ok(Self { device, point, kind, options, dump: dump.to_string(), pass: pass.to_string() })
    }

    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_whitespace().map(unescape);
        let (device, point, kind) =
            (fields.next().filter(|first| !first.starts_with('#'))?, fields.next()?, fields.next()?);
        let mut next_or = |default: &str| fields.next().unwrap_or_else(|| default.to_owned());
        Some(Self { device, point, kind, options: next_or("defaults"), dump: next_or("0"), pass: next_or("0") })
    }

    fn line(&self) -> String {
        let [device, point, kind, options] =
            [&self.device, &self.point, &self.kind, &self.options].map(|field| escape(field));
        format!("{device}\t\t{point}\t{kind}\t{options}\t{} {}", self.dump, self.pass)
    }

    pub(super) fn has_option(&self, names: &[&str]) -> bool {
        self.options.split(',').any(|option| names.contains(&option))
    }

    /// The options, without those that a later one takes back, as `exec` does `noexec`.
    pub(super) fn options_in_force(&self) -> Vec<&str> {
        let all: Vec<_> = self.options.split(',').collect();
        let takes_back = |later: &str, option: &str| match (later, option) {
            ("ro", "rw") | ("rw", "ro") | ("strictatime", "noatime") => true,
            _ => later.strip_prefix("no") == Some(option) || option.strip_prefix("no") == Some(later),
        };
        let stands = |at: &usize| !all[at + 1..].iter().any(|later| takes_back(later, all[*at]));
        (0..all.len()).filter(stands).map(|at| all[at]).collect()
    }

    pub(super) fn is_bind(&self) -> bool {
        self.has_option(&["bind", "rbind"])
    }

    /// Whether a boot fails if it cannot be mounted.
    pub(super) fn is_needed_at_boot(&self) -> bool {
        !self.has_option(&["noauto", "nofail", "x-systemd.automount"])
    }

    pub(super) fn has_device(&self, device: &str) -> bool {
        self.device == device || device::tag(device).is_some_and(|tag| device::tag(&self.device) == Some(tag))
    }

    /// Swap space has no mount point, and goes by either of two words.
    pub(super) fn has_point(&self, point: &str) -> bool {
        if ["none", "swap"].contains(&point) { self.kind == "swap" } else { Path::new(&self.point) == Path::new(point) }
    }

    fn agrees_on(&self, other: &Self, field: MatchOn) -> bool {
        match field {
            MatchOn::Auto => self.has_point(&other.point) && (other.kind != "swap" || self.has_device(&other.device)),
            MatchOn::Device => self.has_device(&other.device),
            MatchOn::Point => self.has_point(&other.point),
            MatchOn::Kind => self.kind == other.kind,
            MatchOn::Options => self.options == other.options,
            MatchOn::Dump => self.dump == other.dump,
            MatchOn::Pass => self.pass == other.pass,
        }
    }

    /// Whether its device belongs at one mount point. The subvolumes of btrfs share theirs.
    fn has_own_device(&self) -> bool {
        device::is_block_name(&self.device) && !self.is_bind() && !["btrfs", "none", "swap"].contains(&&*self.kind)
    }
}

pub(super) struct Fstab {
    file: TextFile,
    /// The mount points that are in use.
    mounted: Vec<PathBuf>,
}

impl Fstab {
    pub(super) fn read(host: &ReadHandle, path: &Path) -> Result<Self> {
        Ok(Self { file: host.text_file(path)?, mounted: host.mounts()?.into_iter().map(|mount| mount.point).collect() })
    }

    /// Whether it is the one that this host boots with.
    pub(super) fn is_the_hosts(&self, host: &ReadHandle) -> Result<bool> {
        Ok(host.inspect("/etc/fstab".as_ref())?.path == self.file.path_info.path)
    }

    /// Each with the index of its line.
    pub(super) fn entries(&self) -> impl Iterator<Item = (usize, Entry)> {
        self.file.text.lines().enumerate().filter_map(|(index, line)| Some((index, Entry::parse(line)?)))
    }

    /// The line that `wanted` takes the place of.
    pub(super) fn find(&self, wanted: &Entry, match_on: &[MatchOn]) -> Option<(usize, Entry)> {
        let match_on = if match_on.is_empty() { &[MatchOn::Auto] } else { match_on };
        let matching = self.entries().filter(|(_, entry)| match_on.iter().all(|field| entry.agrees_on(wanted, *field)));
        let found = matching.min_by_key(|(_, entry)| {
            (entry != wanted, !entry.has_point(&wanted.point), !entry.has_device(&wanted.device))
        });
        // A file system that is in use at its old place too must come back there after a boot.
        let has_moved = |entry: &Entry| {
            entry.has_own_device()
                && entry.has_device(&wanted.device)
                && !self.mounted.iter().any(|point| point == Path::new(&entry.point))
        };
        let may_move = match_on == [MatchOn::Auto] && wanted.has_own_device();
        found.or_else(|| self.entries().find(|(_, entry)| may_move && has_moved(entry)))
    }

    /// Lists `wanted`. The change is reported as `persist`.
    pub(super) fn persist(&self, wanted: &Entry, match_on: &[MatchOn]) -> Result<Plan> {
        let (mut lines, found) = (self.file.lines(), self.find(wanted, match_on));
        match &found {
            Some((_, entry)) if entry == wanted => {}
            Some((index, _)) => lines.set(*index, wanted.line()),
            None => lines.push(wanted.line()),
        }
        let changes = map! {"persist" => if found.is_some() { "update" } else { "new" }};
        self.file.plan_write(&lines.text(), Attributes::PUBLIC, changes)
    }

    pub(super) fn forget(&self, device: Option<&str>, point: &str) -> Result<Plan> {
        let is_unwanted = |entry: Entry| entry.has_point(point) && device.is_none_or(|device| entry.has_device(device));
        let mut lines = self.file.lines();
        lines.retain(|line| !Entry::parse(line).is_some_and(is_unwanted));
        self.file.plan_write(&lines.text(), Attributes::PUBLIC, map! {"persist" => "purged"})
    }
}
