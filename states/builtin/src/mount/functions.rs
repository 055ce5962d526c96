//! The `mount` functions.

use std::path::Path;

use brine_api::arguments::{AbsolutePath, Line, Word};
use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, State, WriteHandle, apply_state, fail, parse_strictly};
use brine_host::mounts::{Mount, unescape};
use brine_host::path::PathInfo;
use brine_proto::{Map, Value, map};

use super::fstab::Fstab;
use super::{FstabAbsent, FstabPresent, Mounted, Swap, device};

pub(super) const FUNCTIONS: &[Function] = &[
    reads("mount.active", "", "The `device`, `fstype` and `opts` of what is mounted, by mount point.", |context, _| {
        let entry = |mount: Mount| {
            let described = map! {"device" => &mount.source, "alt_device" => mount.source, "fstype" => mount.kind, "opts" => mount.options};
            (mount.point.display().to_string(), described)
        };
        Ok(Value::Map(context.host.mounts()?.into_iter().map(entry).collect()))
    }),
    reads("mount.is_mounted", "name", "Whether something is mounted at a path.", |context, call| {
        Ok(context.host.mount_at(Path::new(&call.text("name")?))?.is_some().into())
    }),
    reads("mount.fstab", "config='/etc/fstab'", "The lines of fstab, by mount point.", list_fstab),
    reads("mount.swaps", "", "The swap space that is on.", |context, _| swaps(context).map(Value::Map)),
    acts(
        "mount.mount",
        "name, device=False, mkmnt=False, fstype='', opts='defaults', user=None",
        "Mounts a file system, and leaves fstab alone. Without `device`, it mounts what fstab lists. It fails if \
         something else is mounted there.",
        mount,
    ),
    acts(
        "mount.remount",
        "name, device, mkmnt=False, fstype='', opts='defaults', user=None",
        "Remounts a file system with these options, or mounts it.",
        |context, call| {
            let (host, state) = (WriteHandle::new(context), parse_strictly::<Mounted>(call, &mount_arguments(call))?);
            state.react(&host, &[])?.carry_out(&host).map(|_| true.into())
        },
    ),
    acts(
        "mount.umount",
        "name, device=None, user=None",
        "Unmounts the uppermost mount at a path, or `device` if that is given. It does nothing if the path is no mount \
         point.",
        unmount,
    ),
    acts(
        "mount.set_fstab",
        "name, device, fstype, opts='defaults', dump=0, pass_num=0, config='/etc/fstab', *, match_on='auto', not_change=False",
        "Does what `mount.fstab_present` does. Returns `new`, `change` or `present`.",
        |context, call| {
            let more =
                [("fstype", "fs_vfstype"), ("opts", "fs_mntops"), ("dump", "fs_freq"), ("pass_num", "fs_passno")];
            let changes =
                apply_state::<FstabPresent>(context, call, &call.renamed(&[&FSTAB_NAMES[..], &more].concat()))?;
            Ok(changes
                .get("persist")
                .map_or("present", |kind| if kind.as_str() == Some("new") { "new" } else { "change" })
                .into())
        },
    ),
    acts("mount.rm_fstab", "name, device, config='/etc/fstab'", "Removes a line from fstab.", |context, call| {
        apply_state::<FstabAbsent>(context, call, &call.renamed(&FSTAB_NAMES)).map(|_| true.into())
    }),
    acts(
        "mount.swapon",
        "name",
        "Turns on swap space. Returns its `stats`, and whether it is `new`.",
        |context, call| {
            let name = call.text("name")?;
            let changes = apply_state::<Swap>(context, call, &map! {"name" => &name, "persist" => false})?;
            Ok(map! {"stats" => swaps(context)?.remove(&real_path(context, &name)?), "new" => !changes.is_empty()}
                .into())
        },
    ),
    acts("mount.swapoff", "name", "Turns off swap space. Returns `None` if it was not on.", |context, call| {
        let (host, name) = (WriteHandle::new(context), call.parsed::<Word>("name")?);
        if !swaps(context)?.contains_key(&real_path(context, &name)?) {
            return Ok(Value::Null);
        }
        host.writer().run(&host.tool("swapoff")?.with([&*name])).map(|_| true.into())
    }),
];

const FSTAB_NAMES: [(&str, &str); 2] = [("name", "fs_file"), ("device", "name")];

/// The states take any tmpfs for any other. A call that names one means that one.
fn comes_from(host: &ReadHandle, device: &str, active: &Mount, point: &PathInfo) -> Result<bool> {
    let has_other_name = device::needs_no_device(&active.kind) && active.source != device;
    Ok(device::is_bound(host, device, point)? || (!has_other_name && device::is_mounted(host, device, active, point)?))
}

fn mount(context: &Context, call: &Call) -> Result<Value> {
    let (host, name) = (WriteHandle::new(context), call.parsed::<AbsolutePath>("name")?);
    let point = host.inspect(&name)?;
    let given = call.flag("device", false).then(|| call.text("device")).transpose()?;
    let active = host.mount_at(&point.path)?;
    // systemd mounts over its automount placeholder at the first use.
    if let Some(active) = active.as_ref().filter(|active| active.kind != "autofs") {
        let listed = || -> Result<Option<String>> {
            let fstab = Fstab::read(&host, Path::new("/etc/fstab"))?;
            Ok(fstab.entries().find(|(_, entry)| entry.has_point(&name.to_string())).map(|(_, entry)| entry.device))
        };
        let Some(wanted) = given.clone().map_or_else(listed, |given| Ok(Some(given)))? else {
            fail!("fstab does not list {name}, so `mount.mount` needs `device`")
        };
        if !comes_from(&host, &wanted, active, &point)? {
            let Mount { source, kind, .. } = active;
            fail!("{source} ({kind}) is mounted at {name}, not {wanted}\nhint: `mount.umount` takes it away");
        }
    }
    if given.is_some() {
        apply_state::<Mounted>(context, call, &mount_arguments(call))?;
    } else if active.is_none() {
        let mount = host.tool("mount")?.run_as(&host, call.optional_text("user")?.as_deref())?;
        host.writer().run(&mount.with([name.as_os_str()]))?;
    }
    Ok(true.into())
}

fn unmount(context: &Context, call: &Call) -> Result<Value> {
    let (host, name) = (WriteHandle::new(context), call.parsed::<AbsolutePath>("name")?);
    let point = host.inspect(&name)?;
    let Some(active) = host.mount_at(&point.path)? else { return Ok(true.into()) };
    let umount = host.tool("umount")?.run_as(&host, call.optional_text("user")?.as_deref())?.with(["--"]);
    // A device may be mounted at several places, and then the path says which is meant.
    let command = match call.flag("device", false).then(|| call.parsed::<Line>("device")).transpose()? {
        Some(device) if !comes_from(&host, &device, &active, &point)? => umount.arg(&*device),
        _ => umount.arg(name.as_os_str()),
    };
    host.writer().run(&command).map(|_| true.into())
}

fn mount_arguments(call: &Call) -> Map {
    let mut arguments = call.named.clone();
    arguments.insert("persist", false);
    arguments.extend((!call.flag("fstype", false)).then_some(("fstype", "auto")));
    arguments
}

/// The kernel lists swap space by that path.
fn real_path(context: &Context, name: &str) -> Result<String> {
    Ok(device::find(&ReadHandle::new(context), name)?.map_or_else(|| name.to_owned(), |device| device.path.text()))
}

fn swaps(context: &Context) -> Result<Map> {
    let entry = |line: &str| {
        let mut words = line.split_whitespace();
        Some((unescape(words.next()?), ["type", "size", "used", "priority"].into_iter().zip(words).collect::<Map>()))
    };
    Ok(context.host.read_system_file("/proc/swaps")?.unwrap_or_default().lines().skip(1).filter_map(entry).collect())
}

fn list_fstab(context: &Context, call: &Call) -> Result<Value> {
    let path = call.optional_text("config")?.unwrap_or_else(|| "/etc/fstab".into());
    let mut listed = Map::new();
    for (_, mut entry) in Fstab::read(&ReadHandle::new(context), Path::new(&path))?.entries() {
        // Several lines may share a mount point, such as `none`.
        while listed.contains_key(&entry.point) {
            entry.point.push('_');
        }
        let options: Value = entry.options.split(',').collect();
        let described = map! {"device" => entry.device, "fstype" => entry.kind, "opts" => options, "dump" => entry.dump, "pass" => entry.pass};
        listed.insert(entry.point, described);
    }
    Ok(listed.into())
}
