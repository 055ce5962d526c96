//! Mounts, swap space and `/etc/fstab`.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use brine_proto::{Map, map};

use crate::host::Host;
use crate::host::files::{Action, Attributes};
use crate::host::mounts::{Mount, escape, unescape};
use crate::host::path::{Place, not_found};
use crate::host::program::Tool;
use crate::host::text::TextFile;
use crate::state::{Neighbour, Resource};
use crate::typed::{AbsolutePath, Declared, Documented, Line, Plan, State, Word, arguments};
use crate::{Result, fail};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Mounted>::new(
        "mount.mounted",
        "name: /srv/data, device: LABEL=data, fstype: ext4, opts: noatime, mkmnt: True",
    ),
    &Declared::<Unmounted>::new("mount.unmounted", "name: /mnt/old, persist: True"),
    &Declared::<Swap>::new("mount.swap", "name: /swapfile"),
    &Declared::<FstabPresent>::new(
        "mount.fstab_present",
        "name: /dev/sdb1, fs_file: /backup, fs_vfstype: xfs, fs_mntops: noauto",
    ),
    &Declared::<FstabAbsent>::new("mount.fstab_absent", "name: /dev/sdb1, fs_file: /backup"),
];

/// The options that the kernel reports as they were given. Others are normalised or hidden, so a changed line in
/// fstab is what shows that they differ.
const VISIBLE: [&str; 8] = ["ro", "rw", "nosuid", "nodev", "noexec", "noatime", "nodiratime", "nosymfollow"];

fn joined(options: &[Line]) -> String {
    options
        .iter()
        .flat_map(|listed| listed.split(','))
        .map(str::trim)
        .filter(|option| !option.is_empty())
        .collect::<Vec<_>>()
        .join(",")
}

/// Swap entries share their mount point, and are told apart by their device.
fn is_entry(line: &str, device: Option<&str>, point: &str) -> bool {
    let fields: Vec<_> = line.split_whitespace().map(unescape).collect();
    let [found_device, found_point, kind, ..] = &fields[..] else { return false };
    let fits_point =
        if ["none", "swap"].contains(&point) { kind == "swap" } else { Path::new(found_point) == Path::new(point) };
    !found_device.starts_with('#') && fits_point && device.is_none_or(|device| found_device == device)
}

/// Sets an entry of six fields. The change is reported as `persist`.
fn persist(fstab: &TextFile, fields: [&str; 6]) -> Result<Plan> {
    let (mut lines, written) = (fstab.lines(), fields.map(escape));
    let line =
        format!("{}\t\t{}\t{}\t{}\t{} {}", written[0], written[1], written[2], written[3], written[4], written[5]);
    let found =
        lines.iter().position(|line| is_entry(line, Some(fields[0]).filter(|_| fields[2] == "swap"), fields[1]));
    match found {
        Some(index)
            if lines.get(index).unwrap_or_default().split_whitespace().chain(["0", "0"]).take(6).eq(&written) => {}
        Some(index) => lines.set(index, line),
        None => lines.push(line),
    }
    fstab.plan_write(
        &lines.text(),
        Attributes::PUBLIC,
        map! {"persist" => if found.is_some() { "update" } else { "new" }},
    )
}

fn forget(fstab: &TextFile, device: Option<&str>, point: &str) -> Result<Plan> {
    let mut lines = fstab.lines();
    lines.retain(|line| !is_entry(line, device, point));
    fstab.plan_write(&lines.text(), Attributes::PUBLIC, map! {"persist" => "purged"})
}

/// The node that a name such as `LABEL=data` stands for.
fn device_path(device: &str) -> PathBuf {
    match device.split_once('=') {
        Some((tag @ ("UUID" | "LABEL" | "PARTUUID" | "PARTLABEL"), value)) => {
            format!("/dev/disk/by-{}/{}", tag.to_lowercase(), value.trim_matches('"')).into()
        }
        _ => device.into(),
    }
}

arguments! {
    /// Mounts a file system and lists it in fstab. It remounts when options differ, and as a reaction to `watch`.
    /// It fails if something else is mounted there.
    struct Mounted {
        /// The mount point.
        name: AbsolutePath,
        /// What is mounted.
        device: Line,
        /// Its type.
        fstype: Word,
        /// The options.
        opts: Vec<Line> = "defaults",
        /// Make the mount point if it is missing.
        mkmnt: bool,
        /// Mount it now.
        mount: bool = true,
        /// List it in fstab.
        persist: bool = true,
        /// The fifth field of that line.
        dump: u32 = 0,
        /// The sixth.
        pass_num: u32 = 0,
        /// The fstab file.
        config: AbsolutePath = "/etc/fstab",
        /// Who runs `mount`.
        user: Option<Word>,
        /// Patterns for other names under which the kernel may show the device.
        device_name_regex: Vec<brine_render::python_regex::Regex>,
    }
}

struct Facts {
    point: Place,
    active: Option<Mount>,
    fstab: TextFile,
    mount: Tool,
}

impl Mounted {
    fn is_bind(&self) -> bool {
        joined(&self.opts).split(',').any(|option| ["bind", "rbind"].contains(&option))
    }

    fn is_the_device(&self, host: &Host, active: &Mount, point: &Place) -> Result<bool> {
        let device = Some(device_path(&self.device))
            .filter(|path| path.is_absolute())
            .map(|path| host.place(&path))
            .transpose()?;
        let identity = |place: &Place| place.entry.as_ref().map(|entry| (entry.dev(), entry.ino()));
        Ok(match device.as_ref().and_then(|device| Some((device, device.entry.as_ref()?))) {
            Some((device, _)) if self.is_bind() => identity(device) == identity(point),
            Some((device, entry)) if entry.file_type().is_block_device() => {
                host.place(active.source.as_ref())?.path == device.path
                    || identity(point).is_some_and(|(id, _)| id == entry.rdev())
            }
            Some((_, entry)) if entry.is_file() => active.source.starts_with("/dev/loop"),
            _ => {
                active.kind.contains(self.fstype.trim_end_matches(char::is_numeric))
                    && (!self.device.contains('/')
                        || active.source.trim_end_matches('/') == self.device.trim_end_matches('/'))
            }
        } || self.device_name_regex.iter().any(|regex| regex.is_match(&active.source).unwrap_or(false)))
    }

    fn plan_with(&self, Facts { point, active, fstab, mount }: Facts, must_remount: bool) -> Result<Plan> {
        let (options, name) = (joined(&self.opts), self.name.to_string());
        let fields = [&*self.device, &name, &self.fstype, &options, &self.dump.to_string(), &self.pass_num.to_string()];
        let listed_options =
            fstab.text.lines().find(|line| is_entry(line, None, &name)).and_then(|line| line.split_whitespace().nth(3));
        let mut plan = Plan::new(format_args!("Mount {name}"), "updated");
        match active {
            _ if !self.mount => {}
            None => {
                if point.entry.is_none() {
                    if !self.mkmnt {
                        return Err(not_found(&self.name));
                    }
                    plan.make_parents(&point, true, Attributes::default())?;
                    plan.add(point.path.change(Action::MakeFolder(Attributes::default())), Map::new());
                }
                plan.add(
                    mount.with(["-t", &self.fstype, "-o", &options, "--source", &self.device, "--target", &name]),
                    map! {"mount" => true},
                );
            }
            Some(active) => {
                let lacks_option = options
                    .split(',')
                    .any(|option| VISIBLE.contains(&option) && !active.options.iter().any(|active| active == option));
                if must_remount
                    || lacks_option
                    || (self.persist && listed_options.is_some_and(|listed| unescape(listed) != options))
                {
                    let command = mount.with([
                        "--options-mode",
                        "ignore",
                        "-o",
                        &format!("remount,{options}"),
                        "--source",
                        &self.device,
                        "--target",
                        &name,
                    ]);
                    plan.add(command, map! {"remount" => options.clone()});
                }
            }
        }
        Ok(if self.persist { plan.then(persist(&fstab, fields)?) } else { plan })
    }
}

impl State for Mounted {
    type Facts = Facts;
    const REACTS: bool = true;
    const INERT: &[&str] = &[
        "match_on",
        "extra_mount_invisible_options",
        "extra_mount_invisible_keys",
        "extra_mount_ignore_fs_keys",
        "extra_mount_translate_options",
        "hidden_opts",
        "bind_mount_copy_active_opts",
    ];

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.device.is_empty() || joined(&self.opts).is_empty() {
            fail!("neither `device` nor `opts` can be empty");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        [self.name.resources(), self.config.resources()].concat()
    }

    fn check(&self, host: &Host) -> Result<Facts> {
        let point = host.place(&self.name)?;
        let active = host.mount_at(&point.path)?;
        if let Some(active) = active.as_ref().filter(|_| self.mount)
            && !self.is_the_device(host, active, &point)?
        {
            fail!(
                "{} ({}) is mounted at {}, not {}\nhint: `mount.unmounted` takes it away",
                active.source,
                active.kind,
                self.name,
                self.device
            );
        }
        Ok(Facts {
            point,
            active,
            fstab: host.text_file(&*self.config)?,
            mount: host.tool("mount")?.run_as(host, self.user.as_deref())?,
        })
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        self.plan_with(facts, false)
    }

    fn react(&self, host: &Host, _: &[Neighbour]) -> Result<Plan> {
        self.plan_with(self.check(host)?, true)
    }
}

arguments! {
    /// Unmounts a file system.
    struct Unmounted {
        /// The mount point.
        name: AbsolutePath,
        /// With `persist`, remove only the line for this device.
        device: Option<Line>,
        /// Remove it from fstab too.
        persist: bool,
        /// The fstab file.
        config: AbsolutePath = "/etc/fstab",
        /// Who runs `umount`.
        user: Option<Word>,
    }
}

impl State for Unmounted {
    type Facts = (Option<Tool>, TextFile);

    fn resources(&self) -> Vec<Resource> {
        [self.name.resources(), self.config.resources()].concat()
    }

    fn check(&self, host: &Host) -> Result<Self::Facts> {
        let umount = host
            .mount_at(&host.place(&self.name)?.path)?
            .map(|_| host.tool("umount")?.run_as(host, self.user.as_deref()))
            .transpose()?;
        Ok((umount, host.text_file(&*self.config)?))
    }

    fn plan(&self, (umount, fstab): Self::Facts) -> Result<Plan> {
        let (mut plan, name) = (Plan::new(format_args!("Mount {}", self.name), "removed"), self.name.to_string());
        if let Some(umount) = umount {
            plan.add(umount.with([&name]), map! {"umount" => true});
        }
        Ok(if self.persist { plan.then(forget(&fstab, self.device.as_deref(), &name)?) } else { plan })
    }
}

arguments! {
    /// Turns on swap space that `mkswap` has prepared.
    struct Swap {
        /// The device or the file.
        name: Word,
        /// List it in fstab.
        persist: bool = true,
        /// The fstab file.
        config: AbsolutePath = "/etc/fstab",
    }
}

impl State for Swap {
    type Facts = (Option<Tool>, TextFile);

    fn resources(&self) -> Vec<Resource> {
        self.config.resources()
    }

    fn check(&self, host: &Host) -> Result<Self::Facts> {
        let device = host.place(&device_path(&self.name))?;
        device.existing()?;
        let swaps = host.read_system_file("/proc/swaps")?.unwrap_or_default();
        let is_on = swaps
            .lines()
            .filter_map(|line| line.split_whitespace().next())
            .any(|active| *device.path == *Path::new(&unescape(active)));
        Ok(((!is_on).then(|| host.tool("swapon")).transpose()?, host.text_file(&*self.config)?))
    }

    fn plan(&self, (swapon, fstab): Self::Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Swap space {}", self.name), "set up");
        if let Some(swapon) = swapon {
            plan.add(swapon.with([&*self.name]), map! {"swap" => &*self.name});
        }
        if self.persist && !fstab.text.lines().any(|line| is_entry(line, Some(&self.name), "none")) {
            plan.extend(persist(&fstab, [&self.name, "none", "swap", "defaults", "0", "0"])?);
        }
        Ok(plan)
    }
}

arguments! {
    /// Lists a file system in fstab. It mounts nothing: `mount.mounted` does both.
    struct FstabPresent {
        /// The device.
        name: Line,
        /// The mount point.
        fs_file: Line,
        /// The type.
        fs_vfstype: Word,
        /// The options.
        fs_mntops: Vec<Line> = "defaults",
        /// The fifth field.
        fs_freq: u32 = 0,
        /// The sixth field.
        fs_passno: u32 = 0,
        /// Leave an entry for that mount point as it is.
        not_change: bool,
        /// The fstab file.
        config: AbsolutePath = "/etc/fstab",
    }
}

impl State for FstabPresent {
    type Facts = TextFile;
    const LACKS: &[&str] = &["mount_by", "mount", "fs_mount"];
    const INERT: &[&str] = &["match_on"];

    fn resources(&self) -> Vec<Resource> {
        self.config.resources()
    }

    fn check(&self, host: &Host) -> Result<TextFile> {
        host.text_file(&*self.config)
    }

    fn plan(&self, fstab: TextFile) -> Result<Plan> {
        if self.not_change && fstab.text.lines().any(|line| is_entry(line, None, &self.fs_file)) {
            return Ok(Plan::nothing(format!("{} is listed", self.fs_file)));
        }
        let fields = [
            &*self.name,
            &self.fs_file,
            &self.fs_vfstype,
            &joined(&self.fs_mntops),
            &self.fs_freq.to_string(),
            &self.fs_passno.to_string(),
        ];
        if fields.contains(&"") {
            fail!("no field of an fstab line can be empty");
        }
        persist(&fstab, fields)
    }
}

arguments! {
    /// Removes a line from fstab. It unmounts nothing.
    struct FstabAbsent {
        /// The device.
        name: Line,
        /// The mount point.
        fs_file: Line,
        /// The fstab file.
        config: AbsolutePath = "/etc/fstab",
    }
}

impl State for FstabAbsent {
    type Facts = TextFile;
    const LACKS: &[&str] = &["mount_by"];

    fn resources(&self) -> Vec<Resource> {
        self.config.resources()
    }

    fn check(&self, host: &Host) -> Result<TextFile> {
        host.text_file(&*self.config)
    }

    fn plan(&self, fstab: TextFile) -> Result<Plan> {
        forget(&fstab, Some(&self.name), &self.fs_file)
    }
}
