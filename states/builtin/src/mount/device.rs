//! What a `device` argument names, and whether that is what is mounted.

use std::path::{Path, PathBuf};

use brine_api::{ReadHandle, Result};
use brine_host::mounts::Mount;
use brine_host::path::PathInfo;
use brine_host::stat::FileType;
use brine_host::system;

const TAGS: [&str; 5] = ["UUID", "LABEL", "PARTUUID", "PARTLABEL", "ID"];
/// File systems to which the name of the device means nothing.
const WITHOUT_DEVICE: [&str; 24] = [
    "binder",
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "debugfs",
    "devpts",
    "devtmpfs",
    "efivarfs",
    "fusectl",
    "hugetlbfs",
    "mqueue",
    "nfsd",
    "overlay",
    "proc",
    "pstore",
    "ramfs",
    "resctrl",
    "rpc_pipefs",
    "securityfs",
    "sysfs",
    "tmpfs",
    "tracefs",
];

/// Those that systemd mounts with the network, and without which a boot goes on.
const OVER_NETWORK: [&str; 10] =
    ["ceph", "cifs", "davfs", "glusterfs", "lustre", "nfs", "nfs4", "smb3", "smbfs", "sshfs"];

/// The two halves of a name such as `LABEL=data`.
pub(super) fn tag(device: &str) -> Option<(&str, &str)> {
    let (tag, value) = device.split_once('=').filter(|(tag, _)| TAGS.contains(tag))?;
    Some((tag, value.trim_matches(['"', '\''])))
}

pub(super) fn is_block_name(device: &str) -> bool {
    tag(device).is_some() || device.starts_with("/dev/")
}

pub(super) fn needs_no_device(kind: &str) -> bool {
    WITHOUT_DEVICE.contains(&kind)
}

pub(super) fn is_over_network(kind: &str) -> bool {
    OVER_NETWORK.contains(&kind.trim_start_matches("fuse."))
}

/// Whether the kernel, a module of any installed kernel, or a helper of `mount` serves one of the types in `kinds`.
pub(super) fn is_known_type(host: &ReadHandle, kinds: &str) -> Result<bool> {
    let built_in = host.read_system_file("/proc/filesystems")?.unwrap_or_default();
    for kind in kinds.split(',').map(|kind| kind.split_once('.').map_or(kind, |(kind, _subtype)| kind)) {
        if ["auto", "swap"].contains(&kind)
            || built_in.lines().any(|line| line.split_whitespace().next_back() == Some(kind))
            || host.tool(&format!("mount.{kind}")).is_ok()
        {
            return Ok(true);
        }
        for kernel in host.list("/lib/modules")?.iter().filter(|kernel| system::is_dir(kernel)) {
            let aliases = host.read_system_file(kernel.join("modules.alias"))?.unwrap_or_default();
            if aliases.contains(&format!("alias fs-{kind} ")) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Whether a file system that the kernel or blkid calls `found` can be mounted as the type `wanted`.
pub(super) fn is_of_type(found: &str, wanted: &str) -> bool {
    wanted.split(',').any(|wanted| match (found, wanted) {
        (_, "auto")
        | ("nfs" | "nfs4", "nfs" | "nfs4")
        | ("ext2" | "ext3", "ext4")
        | ("ext2", "ext3")
        | ("cifs" | "smb3", "cifs" | "smb3")
        | ("vfat", "msdos") => true,
        // The kernel does not say which helper serves such a mount.
        ("fuse" | "fuseblk", _) if !["ext2", "ext3", "ext4", "xfs", "btrfs", "tmpfs"].contains(&wanted) => true,
        _ if found.starts_with("ntfs") => wanted.contains("ntfs"),
        _ => found == wanted || found.strip_prefix("fuse.").is_some_and(|helper| [helper, "fuse"].contains(&wanted)),
    })
}

/// Runs blkid without its cache, which may be stale and which it would write to.
fn blkid(host: &ReadHandle, arguments: &[&str]) -> Result<Option<String>> {
    let Ok(blkid) = host.tool("blkid") else { return Ok(None) };
    Ok(Some(host.probe(blkid.with(["--cache-file", "/dev/null"]).args(arguments))?.stdout_text()))
}

/// The link that udev makes for a tag.
fn tag_link(tag: &str, value: &str) -> PathBuf {
    let escaped = |c: char| match c {
        _ if c.is_ascii_alphanumeric() || "#+-.:=@_".contains(c) || !c.is_ascii() => c.to_string(),
        _ => format!("\\x{:02x}", u32::from(c)),
    };
    format!("/dev/disk/by-{}/{}", tag.to_lowercase(), value.chars().map(escaped).collect::<String>()).into()
}

fn existing(host: &ReadHandle, paths: impl IntoIterator<Item = PathBuf>) -> Result<Vec<PathInfo>> {
    let places = paths.into_iter().filter(|path| path.is_absolute()).map(|path| host.inspect(&path));
    Ok(places.collect::<Result<Vec<_>>>()?.into_iter().filter(|path_info| path_info.entry.is_some()).collect())
}

/// The devices that carry a tag, of which btrfs may have several. A container has no udev, so blkid is asked too.
fn tagged(host: &ReadHandle, tag: &str, value: &str) -> Result<Vec<PathInfo>> {
    let listed = blkid(host, &["--output", "device", "--match-token", &format!("{tag}=\"{value}\"")])?;
    existing(host, [tag_link(tag, value)].into_iter().chain(listed.unwrap_or_default().lines().map(PathBuf::from)))
}

/// The file that `device` names, if there is one.
pub(super) fn find(host: &ReadHandle, device: &str) -> Result<Option<PathInfo>> {
    let places = match tag(device) {
        Some((tag, value)) if host.exists(tag_link(tag, value)) => existing(host, [tag_link(tag, value)]),
        Some((tag, value)) => tagged(host, tag, value),
        None => existing(host, [device.into()]),
    };
    Ok(places?.into_iter().next())
}

/// The type of the file system on a device or in an image: empty if it has none, and absent if that cannot be told.
pub(super) fn file_system_on(host: &ReadHandle, device: &PathInfo) -> Result<Option<String>> {
    if system::own_uid() != 0 {
        return Ok(None);
    }
    let answer = blkid(host, &["--output", "value", "--match-tag", "TYPE", &device.path.text()])?;
    Ok(answer.map(|kind| kind.trim().to_owned()))
}

fn identity(path_info: &PathInfo) -> Option<(u64, u64)> {
    path_info.entry.as_ref().map(|entry| (entry.dev, entry.ino))
}

pub(super) fn is_bound(host: &ReadHandle, source: &str, point: &PathInfo) -> Result<bool> {
    Ok(find(host, source)?.is_some_and(|source| identity(&source) == identity(point)))
}

/// Whether the file `device` is the source of `active`, as a block device or as an image.
fn is_source(host: &ReadHandle, device: &PathInfo, active: &Mount, point: &PathInfo) -> Result<bool> {
    let number =
        device.entry.as_ref().filter(|entry| entry.file_type() == FileType::BlockDevice).map(|entry| entry.rdev);
    if number.is_some() && number == identity(point).map(|(number, _)| number) {
        return Ok(true);
    }
    let image = match active.source.strip_prefix("/dev/").filter(|name| name.starts_with("loop")) {
        Some(name) => host.read_system_file(Path::new("/sys/block").join(name).join("loop/backing_file"))?,
        None => None,
    };
    let names = image.iter().map(|image| image.trim_end_matches('\n')).chain([&*active.source]);
    Ok(existing(host, names.map(PathBuf::from))?.iter().any(|source| source.path == device.path))
}

/// Whether `active`, which is mounted at `point`, comes from `device`.
pub(super) fn is_mounted(host: &ReadHandle, device: &str, active: &Mount, point: &PathInfo) -> Result<bool> {
    let found = find(host, device)?;
    if let Some(found) = &found
        && is_source(host, found, active, point)?
    {
        return Ok(true);
    }
    if let Some((tag, value)) = tag(device) {
        let others = if found.is_some() { tagged(host, tag, value)? } else { Vec::new() };
        return others.iter().try_fold(false, |any, other| Ok(any || is_source(host, other, active, point)?));
    }
    let is_named = |name: &str| active.source.trim_end_matches('/') == name.trim_end_matches('/');
    let is_bare_word = !device.contains(['/', ':', '=']);
    Ok(if active.kind == "fuse" || active.kind.starts_with("fuse.") {
        // The helper may stand before a `#`, and some show their own name as the source.
        let (helper, source) = device.split_once('#').unwrap_or((device, device));
        is_named(device) || is_named(source) || is_named(helper) || is_bare_word
    } else {
        is_named(device) || (is_bare_word && needs_no_device(&active.kind))
    })
}
