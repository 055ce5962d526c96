//! `virtual` and `virtual_subtype`.

use brine_host::system::exists;
use brine_proto::{Map, Value, map};

use super::sources::read;

/// What the firmware's maker or product name contains, and the hypervisor that this gives away.
const HYPERVISORS: [(&str, &str); 12] = [
    ("Amazon EC2", "Nitro"),
    ("VMware", "VMware"),
    ("VirtualBox", "VirtualBox"),
    ("Virtual Machine", "VirtualPC"),
    ("Parallels", "Parallels"),
    ("Xen", "xen"),
    ("BHYVE", "bhyve"),
    ("KVM", "kvm"),
    ("QEMU", "kvm"),
    ("OpenStack", "kvm"),
    ("Google Compute Engine", "gce"),
    ("Bochs", "kvm"),
];

const KVM_PRODUCTS: [(&str, &str); 3] = [("RHEV Hypervisor", "rhev"), ("oVirt Node", "ovirt"), ("AHV", "Nutanix AHV")];

pub(super) fn detect(firmware: &Map, has_hypervisor: bool) -> Map {
    if let Some(subtype) = container() {
        return if subtype == "systemd-nspawn" {
            map! {"virtual" => subtype}
        } else {
            map! {"virtual" => "container", "virtual_subtype" => subtype}
        };
    }
    if exists("/proc/vz") && !exists("/proc/bc") {
        return map! {"virtual" => "openvzve"};
    }
    by_firmware(firmware, has_hypervisor)
}

fn by_firmware(firmware: &Map, has_hypervisor: bool) -> Map {
    let names =
        ["manufacturer", "productname"].map(|name| firmware.get(name).and_then(Value::as_str).unwrap_or_default());
    if let Some((_, subtype)) = KVM_PRODUCTS.iter().find(|(product, _)| names[1].contains(product)) {
        return map! {"virtual" => "kvm", "virtual_subtype" => *subtype};
    }
    let named =
        HYPERVISORS.iter().find(|(sign, _)| names.iter().any(|name| name.contains(sign))).map(|(_, name)| *name);
    let is_xen = read("/sys/hypervisor/type").as_deref() == Some("xen");
    match named.filter(|_| !names[1].contains(".metal")) {
        Some("Nitro") => map! {"virtual" => "Nitro", "virtual_subtype" => format!("Amazon EC2 ({})", names[1])},
        Some(name) => map! {"virtual" => name},
        None if is_xen => map! {"virtual" => "xen"},
        None => map! {"virtual" => if has_hypervisor { "kvm" } else { "physical" }},
    }
}

fn container() -> Option<String> {
    let environment = read("/proc/1/environ").unwrap_or_default();
    let declared = environment.split('\0').find_map(|variable| variable.strip_prefix("container=")).map(str::to_owned);
    let groups = read("/proc/1/cgroup").unwrap_or_default();
    let kind = declared.or_else(|| read("/run/systemd/container")).unwrap_or_default();
    Some(match kind.as_str() {
        _ if kind == "podman" || exists("/run/.containerenv") => "Podman".to_owned(),
        _ if kind == "docker" || exists("/.dockerenv") || groups.contains(":/docker/") => "Docker".to_owned(),
        _ if kind.starts_with("lxc") || groups.contains(":/lxc/") => "LXC".to_owned(),
        _ if groups.contains(":/kubepods") => "kubernetes".to_owned(),
        "" => return None,
        _ => kind,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_firmware_names_the_hypervisor() {
        for (maker, product, expected) in [
            ("Google", "Google Compute Engine", map! {"virtual" => "gce"}),
            ("FreeBSD", "BHYVE", map! {"virtual" => "bhyve"}),
            ("oVirt", "oVirt Node", map! {"virtual" => "kvm", "virtual_subtype" => "ovirt"}),
            ("QEMU", "Standard PC", map! {"virtual" => "kvm"}),
        ] {
            assert_eq!(by_firmware(&map! {"manufacturer" => maker, "productname" => product}, true), expected);
        }
    }
}
