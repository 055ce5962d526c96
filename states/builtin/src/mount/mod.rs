//! Mounts, swap space and `/etc/fstab`.

mod device;
mod fstab;
mod functions;
mod mounted;

use std::path::Path;

use brine_api::arguments::{AbsolutePath, Line, Word};
use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, Subject, arguments};
use brine_host::mounts::unescape;
use brine_host::path::not_found;
use brine_host::process::Command;
use brine_proto::map;

use fstab::{Entry, Fstab, MatchOn, joined};
use mounted::Mounted;

pub(crate) const SUBJECT: Subject = Subject { states: &[STATES], functions: &[functions::FUNCTIONS], ..Subject::EMPTY };

const STATES: &[&dyn Documented] = &[
    &Declared::<Mounted>::new(
        "mount.mounted",
        "name: /srv/data, device: LABEL=data, fstype: ext4, opts: noatime, mkmnt: True",
    )
    .by_position("device fstype mkmnt opts dump pass_num"),
    &Declared::<Unmounted>::new("mount.unmounted", "name: /mnt/old, persist: True")
        .by_position("device config persist user"),
    &Declared::<Swap>::new("mount.swap", "name: /swapfile").by_position("persist config"),
    &Declared::<FstabPresent>::new(
        "mount.fstab_present",
        "name: /dev/sdb1, fs_file: /backup, fs_vfstype: xfs, fs_mntops: noauto",
    )
    .by_position("fs_file fs_vfstype fs_mntops fs_freq fs_passno mount_by"),
    &Declared::<FstabAbsent>::new("mount.fstab_absent", "name: /dev/sdb1, fs_file: /backup")
        .by_position("fs_file mount_by config"),
];

arguments! {
    /// Unmounts everything that is mounted at a place.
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
    type Facts = (Option<Command>, Fstab);

    fn resources(&self) -> Vec<Resource> {
        [self.name.resources(), self.config.resources()].concat()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let point = host.inspect(&self.name)?.path;
        let stacked = host.mounts()?.iter().filter(|mount| mount.point == *point).count();
        let umount = (stacked > 0).then(|| host.tool("umount")?.run_as(host, self.user.as_deref())).transpose()?;
        let command = umount.map(|umount| umount.with(std::iter::repeat_n(self.name.as_os_str(), stacked)));
        Ok((command, Fstab::read(host, &self.config)?))
    }

    fn plan(&self, (umount, fstab): Self::Facts) -> Result<Plan> {
        let (mut plan, name) = (Plan::new(format_args!("Mount {}", self.name), "removed"), self.name.to_string());
        if let Some(umount) = umount {
            plan.add(umount, map! {"umount" => true});
        }
        Ok(if self.persist { plan.then(fstab.forget(self.device.as_deref(), &name)?) } else { plan })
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
    type Facts = (Option<Command>, Fstab);

    fn resources(&self) -> Vec<Resource> {
        self.config.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let device = device::find(host, &self.name)?.ok_or_else(|| not_found(Path::new(&*self.name)))?;
        let swaps = host.read_system_file("/proc/swaps")?.unwrap_or_default();
        let is_on = swaps
            .lines()
            .filter_map(|line| line.split_whitespace().next())
            .any(|active| *device.path == *Path::new(&unescape(active)));
        let swapon = (!is_on).then(|| host.tool("swapon")).transpose()?.map(|swapon| swapon.with([&*self.name]));
        Ok((swapon, Fstab::read(host, &self.config)?))
    }

    fn plan(&self, (swapon, fstab): Self::Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Swap space {}", self.name), "set up");
        if let Some(swapon) = swapon {
            plan.add(swapon, map! {"swap" => &*self.name});
        }
        let entry = Entry::new([&self.name, "none", "swap", "defaults"], 0, 0)?;
        if self.persist && fstab.find(&entry, &[]).is_none() {
            plan.extend(fstab.persist(&entry, &[])?);
        }
        Ok(plan)
    }
}

arguments! {
    /// Lists a file system in fstab. It neither mounts it nor looks for the device: `mount.mounted` does.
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
        /// The fields by which the line to replace is found, as for `mount.mounted`.
        match_on: Vec<MatchOn> = "auto",
        /// Leave such a line as it is.
        not_change: bool,
        /// The fstab file.
        config: AbsolutePath = "/etc/fstab",
    }
}

impl State for FstabPresent {
    type Facts = Fstab;
    const LACKS: &[&str] = &["mount_by", "mount", "fs_mount"];

    fn resources(&self) -> Vec<Resource> {
        self.config.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Fstab> {
        Fstab::read(host, &self.config)
    }

    fn plan(&self, fstab: Fstab) -> Result<Plan> {
        let fields = [&*self.name, &self.fs_file, &self.fs_vfstype, &joined(&self.fs_mntops)];
        let entry = Entry::new(fields, self.fs_freq, self.fs_passno)?;
        match fstab.find(&entry, &self.match_on) {
            Some((_, listed)) if self.not_change => {
                Ok(Plan::nothing(format!("{} is listed at {}", listed.device, listed.point)))
            }
            _ => fstab.persist(&entry, &self.match_on),
        }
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
    type Facts = Fstab;
    const LACKS: &[&str] = &["mount_by"];

    fn resources(&self) -> Vec<Resource> {
        self.config.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Fstab> {
        Fstab::read(host, &self.config)
    }

    fn plan(&self, fstab: Fstab) -> Result<Plan> {
        fstab.forget(Some(&self.name), &self.fs_file)
    }
}
