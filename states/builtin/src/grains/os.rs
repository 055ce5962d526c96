//! The distribution, under the names that Salt gives it.

use std::collections::HashMap;

use brine_api::{Result, fail};
use brine_host::system::exists;
use brine_proto::{Map, Value, map};

use super::sources::{GrainSources, read};

/// `ID` in os-release, and the `os` grain, where that is not simply `NAME` without "Linux".
const OS_NAMES: [(&str, &str); 19] = [
    ("almalinux", "AlmaLinux"),
    ("alinux", "Alinux"),
    ("altlinux", "ALT"),
    ("amzn", "Amazon"),
    ("archarm", "Arch ARM"),
    ("cloudlinux", "CloudLinux"),
    ("fedora", "Fedora"),
    ("linuxmint", "Mint"),
    ("neon", "KDE neon"),
    ("ol", "OEL"),
    ("opensuse-leap", "SUSE"),
    ("opensuse-tumbleweed", "SUSE"),
    ("photon", "VMware Photon OS"),
    ("pop", "Pop"),
    ("rhel", "RedHat"),
    ("scientific", "ScientificLinux"),
    ("sled", "SUSE"),
    ("sles", "SUSE"),
    ("sles_sap", "SUSE"),
];

/// Each family, and the words of `ID` and `ID_LIKE` that put a distribution in it.
const FAMILIES: [(&str, &[&str]); 5] = [
    ("Debian", &["debian", "ubuntu"]),
    ("RedHat", &["rhel", "fedora", "centos", "amzn", "photon", "altlinux", "openEuler"]),
    ("Suse", &["suse", "opensuse", "sles"]),
    ("Arch", &["arch", "archarm"]),
    ("Gentoo", &["gentoo", "funtoo"]),
];

/// These take their release and code name from os-release alone.
const SELF_DESCRIBING: [&str; 6] = ["almalinux", "debian", "linuxmint", "pop", "rocky", "ubuntu"];

pub(super) fn release(_: &GrainSources) -> Result<Map> {
    let Some(os_release) = read("/etc/os-release").or_else(|| read("/usr/lib/os-release")) else {
        fail!("there is no /etc/os-release");
    };
    let other = |path| read(path).unwrap_or_default();
    let mut grains = describe(&os_release, &other("/etc/lsb-release"), &other("/etc/system-release"));
    let machine = rustix::system::uname().machine().to_string_lossy().into_owned();
    let is_debian = grains.get("os_family").and_then(Value::as_str) == Some("Debian");
    grains.insert("osarch", if is_debian { debian_architecture(&machine) } else { &machine });
    Ok(grains)
}

fn assignments(text: &str) -> HashMap<&str, &str> {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs
        .map(|(key, value)| (key.trim(), value.trim().trim_matches(['"', '\''])))
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

fn in_parentheses(text: &str) -> Option<&str> {
    Some(text.split_once('(')?.1.split_once(')')?.0)
}

fn describe(os_release: &str, lsb_release: &str, system_release: &str) -> Map {
    let (fields, lsb) = (assignments(os_release), assignments(lsb_release));
    let field = |name: &str| fields.get(name).copied();
    let (id, name) = (field("ID").unwrap_or("linux"), field("NAME").unwrap_or("Linux"));
    let shortened = name.replace("GNU/Linux", "").replace("Linux", "");
    let is_suse = field("CPE_NAME").is_some_and(|name| name.contains("o:suse:") || name.contains("o:opensuse:"));
    let unlisted = if is_suse { "SUSE" } else { shortened.trim() };
    let os = OS_NAMES.iter().find(|(known, _)| *known == id).map_or(unlisted, |(_, os)| os);
    let lineage: Vec<&str> = field("ID_LIKE").unwrap_or_default().split(' ').chain([id]).collect();
    let family =
        FAMILIES.iter().find(|(_, ids)| ids.iter().any(|id| lineage.contains(id))).map_or(os, |(family, _)| family);
    let full_name = match (name, field("SUSE_SUPPORT_PRODUCT")) {
        (_, Some("SUSE Linux Micro")) => "SL-Micro",
        ("openSUSE Leap", _) => "Leap",
        _ => name,
    };

    let is_numeric = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
    let point_release = system_release.split(' ').find(is_numeric).filter(|_| name == "CentOS Linux");
    let release = point_release
        .or(field("SUSE_SUPPORT_PRODUCT_VERSION"))
        .or(field("VERSION_ID"))
        .or(lsb.get("DISTRIB_RELEASE").copied())
        .unwrap_or_default();
    let nickname = field("VERSION").and_then(in_parentheses).filter(|_| id == "rhel" || SELF_DESCRIBING.contains(&id));
    // Fedora says that it has no code name, with an empty one.
    let has_none = os_release.lines().any(|line| line.starts_with("VERSION_CODENAME="));
    let pretty_name = field("SUSE_PRETTY_NAME").or(field("PRETTY_NAME")).filter(|_| !has_none);
    let codename = field("VERSION_CODENAME").or(nickname).or(pretty_name).unwrap_or_default();
    let parts: Vec<Value> =
        release.split('.').map(|part| part.parse().map_or_else(|_| part.into(), Value::Int)).collect();

    let finger_name = if matches!(os, "Debian" | "Raspbian" | "AlmaLinux") { os } else { full_name };
    let finger_release = if matches!(os, "Ubuntu" | "Pop" | "NixOS") { release.into() } else { parts[0].clone() };
    let mut grains = map! {
        "os" => os,
        "os_family" => family,
        "osfullname" => full_name,
        "oscodename" => codename,
        "osrelease" => release,
        "osfinger" => format!("{finger_name}-{finger_release}"),
        "lsb_distrib_id" => name,
        "lsb_distrib_release" => release,
        "lsb_distrib_codename" => codename,
    };
    grains.extend(parts[0].as_int().map(|major| ("osmajorrelease", major)));
    grains.insert("osrelease_info", parts);
    for key in ["DISTRIB_ID", "DISTRIB_RELEASE", "DISTRIB_CODENAME", "DISTRIB_DESCRIPTION"] {
        grains.extend(lsb.get(key).map(|value| (format!("lsb_{}", key.to_lowercase()), *value)));
    }
    grains
}

/// A 64-bit kernel may run a 32-bit system, so the installed C library decides.
fn debian_architecture(machine: &str) -> &str {
    let candidates: &[&str] = match machine {
        "x86_64" => &["amd64", "i386"],
        "aarch64" => &["arm64", "armhf", "armel"],
        "armv6l" | "armv7l" | "armv8l" => &["armhf", "armel"],
        "i386" | "i586" | "i686" => &["i386"],
        "ppc64le" => &["ppc64el"],
        "loongarch64" => &["loong64"],
        _ => return machine,
    };
    candidates.iter().find(|name| exists(format!("/var/lib/dpkg/info/libc6:{name}.list"))).unwrap_or(&candidates[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_distributions_as_salt_does() {
        let cases = [
            (
                "ID=debian\nNAME=\"Debian GNU/Linux\"\nVERSION_ID=\"12\"\nVERSION_CODENAME=bookworm",
                "Debian|Debian|Debian-12|bookworm",
            ),
            (
                "ID=ubuntu\nID_LIKE=debian\nNAME=Ubuntu\nVERSION_ID=24.04\nVERSION_CODENAME=noble",
                "Ubuntu|Debian|Ubuntu-24.04|noble",
            ),
            (
                "ID=rocky\nID_LIKE=\"rhel centos fedora\"\nNAME=\"Rocky Linux\"\nVERSION_ID=9.3\nVERSION=\"9.3 (Blue Onyx)\"",
                "Rocky|RedHat|Rocky Linux-9|Blue Onyx",
            ),
            (
                "ID=amzn\nNAME=\"Amazon Linux\"\nVERSION_ID=2023\nPRETTY_NAME=\"Amazon Linux 2023\"",
                "Amazon|RedHat|Amazon Linux-2023|Amazon Linux 2023",
            ),
            (
                "ID=opensuse-leap\nID_LIKE=\"suse opensuse\"\nNAME=\"openSUSE Leap\"\nVERSION_ID=15.5\nPRETTY_NAME=\"openSUSE Leap 15.5\"",
                "SUSE|Suse|Leap-15|openSUSE Leap 15.5",
            ),
            (
                "ID=sl-micro\nID_LIKE=suse\nNAME=SL-Micro\nVERSION_ID=6.0\nPRETTY_NAME=\"SUSE Linux Micro 6.0\"\nCPE_NAME=cpe:/o:suse:sl-micro:6.0",
                "SUSE|Suse|SL-Micro-6|SUSE Linux Micro 6.0",
            ),
            (
                "ID=fedora\nNAME=\"Fedora Linux\"\nVERSION_ID=40\nVERSION_CODENAME=\"\"\nPRETTY_NAME=\"Fedora Linux 40\"",
                "Fedora|RedHat|Fedora Linux-40|",
            ),
            ("ID=alpine\nNAME=\"Alpine Linux\"\nVERSION_ID=3.19.1", "Alpine|Alpine|Alpine Linux-3|"),
        ];
        for (os_release, expected) in cases {
            let grains = describe(os_release, "", "");
            let seen = ["os", "os_family", "osfinger", "oscodename"].map(|name| grains.get(name).unwrap().to_string());
            assert_eq!(seen.join("|"), expected);
        }
    }
}
