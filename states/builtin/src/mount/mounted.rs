//! `mount.mounted`.

use brine_api::arguments::{AbsolutePath, Line, Word};
use brine_api::{Error, Neighbour, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::Lack;
use brine_host::files::{Action, Attributes};
use brine_host::mounts::Mount;
use brine_host::path::{PathInfo, not_found};
use brine_host::program::Tool;
use brine_proto::{Map, map};

use super::device;
use super::fstab::{Entry, Fstab, MatchOn, joined};

/// The options that the kernel reports as they were given. Others are normalised or hidden, so a changed line in
/// fstab is what shows that they differ.
const VISIBLE: [&str; 8] = ["ro", "rw", "nosuid", "nodev", "noexec", "noatime", "nodiratime", "nosymfollow"];
/// Options that the kernel is not given, besides those that start with `x-`.
const NOT_THE_KERNELS: [&str; 10] =
    ["defaults", "auto", "noauto", "nofail", "_netdev", "user", "users", "nouser", "loop", "bind"];

arguments! {
    /// Mounts a file system and lists it in fstab. It remounts when options differ, and as a reaction to `watch`.
    /// It fails if something else is mounted there. An `x-systemd.automount` that waits for its first use counts as
    /// mounted.
    ///
    /// It writes to fstab only after the mount has worked. With `mount: False`, it refuses to make the boot depend on
    /// a device or an image that is missing or holds another type of file system, or on a type that the host does not
    /// know.
    pub(super) struct Mounted {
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
        /// The fields by which the line to replace is found. `auto` takes that of the mount point, or else that of the
        /// same block device at a place where nothing is mounted.
        match_on: Vec<MatchOn> = "auto",
        /// Who runs `mount`.
        user: Option<Word>,
        /// Patterns for other names under which the kernel may show the device.
        device_name_regex: Vec<brine_render::python_regex::Regex>,
    }
}

pub(super) struct Facts {
    entry: Entry,
    point: PathInfo,
    active: Option<Mount>,
    fstab: Fstab,
    mount: Tool,
}

/// Whether `active` is systemd's automount placeholder, over which it mounts the file system at the first use.
fn is_waiting(active: &Mount, entry: &Entry) -> bool {
    active.kind == "autofs" && entry.kind != "autofs"
}

impl Mounted {
    fn entry(&self) -> Result<Entry> {
        Entry::new([&self.device, &self.name.to_string(), &self.fstype, &joined(&self.opts)], self.dump, self.pass_num)
    }

    fn has_other_name(&self, active: &Mount) -> bool {
        self.device_name_regex.iter().any(|regex| regex.is_match(&active.source).unwrap_or(false))
    }

    fn refuse_other_mount(&self, host: &ReadHandle, active: &Mount, facts: &Facts) -> Result<()> {
        let Facts { entry, point, fstab, .. } = facts;
        let is_listed = || {
            let mut listed = fstab.entries().map(|(_, listed)| listed);
            listed.any(|listed| {
                listed.has_point(&entry.point) && listed.has_device(&entry.device) && listed.kind == entry.kind
            })
        };
        let is_the_device = match () {
            () if is_waiting(active, entry) => is_listed(),
            () if self.has_other_name(active) => true,
            () if entry.is_bind() => device::is_bound(host, &entry.device, point)?,
            () => device::is_mounted(host, &entry.device, active, point)?,
        };
        let (source, kind, name) = (&active.source, &active.kind, &self.name);
        if !is_the_device {
            fail!("{source} ({kind}) is mounted at {name}, not {}\nhint: `mount.unmounted` takes it away", self.device);
        }
        // A helper for FUSE may go by any name.
        let is_by_helper = kind.starts_with("fuse.") && self.has_other_name(active);
        if !(entry.is_bind() || is_waiting(active, entry) || is_by_helper || device::is_of_type(kind, &entry.kind)) {
            fail!("{source} is mounted at {name} as {kind}, not as {}", entry.kind);
        }
        Ok(())
    }

    /// What is wrong with the device, the image or the folder that `entry` mounts, if it is on this host.
    fn source_complaint(host: &ReadHandle, entry: &Entry) -> Result<Option<String>> {
        let is_path = entry.device.starts_with('/') && !entry.device.starts_with("//");
        let is_named = device::is_block_name(&entry.device) || (is_path && entry.is_bind());
        // A mount helper may interpret a path in any way.
        let is_image = is_path
            && (entry.has_option(&["loop"])
                || !(entry.kind.starts_with("fuse")
                    || device::needs_no_device(&entry.kind)
                    || ["9p", "virtiofs"].contains(&&*entry.kind)
                    || host.tool(&format!("mount.{}", entry.kind)).is_ok()));
        if !is_named && !is_image {
            return Ok(None);
        }
        // The file system may start anywhere in an image.
        let has_offset = entry.options.split(',').any(|option| option.starts_with("offset="));
        let complaint = match device::find(host, &entry.device)? {
            None => "does not exist".to_owned(),
            Some(found) if entry.is_bind() || has_offset || found.is_folder() => return Ok(None),
            Some(found) => match device::file_system_on(host, &found)? {
                Some(kind) if kind.is_empty() => "holds no file system".to_owned(),
                Some(kind) if !device::is_of_type(&kind, &entry.kind) => format!("holds {kind}, not {}", entry.kind),
                _ => return Ok(None),
            },
        };
        Ok(Some(format!("{} {complaint}", entry.device)))
    }

    /// Refuses an fstab line that could stop the next boot. It is for lines that no mount has tested.
    fn refuse_unbootable(host: &ReadHandle, Facts { entry, fstab, .. }: &Facts) -> Result<()> {
        let is_needed_already = fstab.entries().any(|(_, listed)| {
            listed.has_device(&entry.device) && listed.kind == entry.kind && listed.is_needed_at_boot()
        });
        let is_remote = device::is_over_network(&entry.kind);
        if is_remote || !entry.is_needed_at_boot() || is_needed_already || !fstab.is_the_hosts(host)? {
            return Ok(());
        }
        let complaint = match Self::source_complaint(host, entry)? {
            Some(complaint) => complaint,
            None if entry.is_bind() || device::is_known_type(host, &entry.kind)? => return Ok(()),
            None => format!("this host knows no file system of the type {}", entry.kind),
        };
        let hint = "hint: with `nofail` among the options, a boot goes on without it";
        Err(Error::lacking(Lack::Other, format!("{complaint}, so the host would not boot\n{hint}")))
    }

    fn needs_remount(&self, active: &Mount, Facts { entry, fstab, .. }: &Facts) -> bool {
        let mut unseen =
            entry.options_in_force().into_iter().filter(|option| !active.options.iter().any(|active| active == option));
        if unseen.clone().any(|option| VISIBLE.contains(&option)) {
            return true;
        }
        match fstab.entries().find(|(_, listed)| listed.has_point(&entry.point) && listed.options == entry.options) {
            _ if !self.persist => false,
            Some(_) => false,
            None if fstab.entries().any(|(_, listed)| listed.has_point(&entry.point)) => true,
            // The kernel must accept the options of a new line, or the next boot would be the first to try them. Those
            // of FUSE and of network file systems go to a helper, and cannot be tried so.
            None => {
                (active.source.starts_with("/dev/") || device::needs_no_device(&active.kind))
                    && !active.kind.starts_with("fuse")
                    && unseen
                        .any(|option| !NOT_THE_KERNELS.contains(&option) && !option.to_lowercase().starts_with("x-"))
            }
        }
    }

    fn plan_with(&self, facts: &Facts, must_remount: bool) -> Result<Plan> {
        let Facts { entry, point, active, fstab, mount } = facts;
        let mut plan = Plan::new(format_args!("Mount {}", self.name), "updated");
        let ends = ["--source", &entry.device, "--target", &entry.point];
        match active {
            _ if !self.mount => {}
            None => {
                if point.entry.is_none() {
                    if !self.mkmnt {
                        return Err(not_found(&self.name));
                    }
                    plan.make_parents(point, true, Attributes::default())?;
                    plan.add(point.path.change(Action::MakeFolder(Attributes::default())), Map::new());
                }
                plan.add(mount.with(["-t", &entry.kind, "-o", &entry.options]).args(ends), map! {"mount" => true});
            }
            Some(active) if !is_waiting(active, entry) && (must_remount || self.needs_remount(active, facts)) => {
                let command = mount.with(["--options-mode", "ignore", "-o", &format!("remount,{}", entry.options)]);
                plan.add(command.args(ends), map! {"remount" => &entry.options});
            }
            Some(_) => {}
        }
        Ok(if self.persist { plan.then(fstab.persist(entry, &self.match_on)?) } else { plan })
    }
}

impl State for Mounted {
    type Facts = Facts;
    const REACTS: bool = true;
    const INERT: &[&str] = &[
        "extra_mount_invisible_options",
        "extra_mount_invisible_keys",
        "extra_mount_ignore_fs_keys",
        "extra_mount_translate_options",
        "hidden_opts",
        "bind_mount_copy_active_opts",
    ];

    fn validate(&self, _: &[String]) -> Result<()> {
        self.entry().map(drop)
    }

    fn resources(&self) -> Vec<Resource> {
        [self.name.resources(), self.config.resources()].concat()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let point = host.inspect(&self.name)?;
        let facts = Facts {
            entry: self.entry()?,
            active: host.mount_at(&point.path)?,
            point,
            fstab: Fstab::read(host, &self.config)?,
            mount: host.tool("mount")?.run_as(host, self.user.as_deref())?,
        };
        let active = facts.active.as_ref();
        if let Some(active) = active.filter(|_| self.mount) {
            self.refuse_other_mount(host, active, &facts)?;
        }
        let is_unproved = |active: &Mount| is_waiting(active, &facts.entry) || self.has_other_name(active);
        if self.persist && (!self.mount || active.is_some_and(is_unproved)) {
            Self::refuse_unbootable(host, &facts)?;
        }
        Ok(facts)
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        self.plan_with(&facts, false)
    }

    fn react(&self, host: &ReadHandle, _: &[Neighbour]) -> Result<Plan> {
        self.plan_with(&self.check(host)?, true)
    }
}
