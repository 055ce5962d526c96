//! The `mount` functions.

use std::path::Path;

use brine_api::arguments::{AbsolutePath, Word};
use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, State, WriteHandle, apply_state, parse_strictly, run_state};
use brine_host::mounts::{Mount, unescape};
use brine_proto::{Map, Value, map};

use super::fstab::Fstab;
use super::{FstabAbsent, FstabPresent, Mounted, Swap, Unmounted};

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
        "Mounts a file system, and leaves fstab alone. Without `device`, it mounts what fstab lists.",
        |context, call| {
            if call.flag("device", false) {
                return apply_state::<Mounted>(context, call, &mount_arguments(call)).map(|_| true.into());
            }
            let (host, point) = (WriteHandle::new(context), call.parsed::<AbsolutePath>("name")?);
            let mount = host.tool("mount")?.run_as(&host, call.optional_text("user")?.as_deref())?;
            if host.mount_at(&host.inspect(&point)?.path)?.is_none() {
                host.writer().run(&mount.with([point.as_os_str()]))?;
            }
            Ok(true.into())
        },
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
    acts("mount.umount", "name, device=None, user=None", "Unmounts what is mounted at a path.", run_state::<Unmounted>),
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

fn mount_arguments(call: &Call) -> Map {
    let mut arguments = call.named.clone();
    arguments.insert("persist", false);
    arguments.extend((!call.flag("fstype", false)).then_some(("fstype", "auto")));
    arguments
}

/// The kernel lists swap space by that path.
fn real_path(context: &Context, name: &str) -> Result<String> {
    Ok(super::device::find(&ReadHandle::new(context), name)?
        .map_or_else(|| name.to_owned(), |device| device.path.text()))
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
