//! The kernel, the running process and the init system.
#![expect(clippy::unnecessary_wraps, reason = "every group of grains has the same signature")]

use std::env;

use aws_lc_rs::digest::{SHA256, digest};
use brine_api::Result;
use brine_host::system::{self, exists};
use brine_proto::{Map, Value, map};
use nix::unistd::{Group, User, getegid, geteuid};

use super::programs::{find_program, version_text};
use super::sources::{GrainSources, SALT_VERSION, list, read};

/// What can be known without a call that might block.
pub(super) fn immediate(sources: &GrainSources) -> Map {
    let uname = rustix::system::uname();
    let text = |field: &std::ffi::CStr| field.to_string_lossy().into_owned();
    let nodename = text(uname.nodename());
    let path = env::var("PATH").unwrap_or_default();
    let hash = digest(&SHA256, sources.minion_id.as_bytes());
    let server_id = hash.as_ref().last_chunk().map_or(0, |&bytes| u32::from_be_bytes(bytes)) & 0x7fff_ffff;
    map! {
        "id" => &sources.minion_id,
        "server_id" => server_id,
        "master" => if sources.master.is_null() { "salt".into() } else { sources.master.clone() },
        "kernel" => text(uname.sysname()),
        "kernelrelease" => text(uname.release()),
        "kernelversion" => text(uname.version()),
        "cpuarch" => text(uname.machine()),
        "nodename" => &nodename,
        "localhost" => &nodename,
        "host" => nodename.split('.').next(),
        "saltversion" => format!("{}.{}", SALT_VERSION[0], SALT_VERSION[1]),
        "saltversioninfo" => SALT_VERSION.to_vec(),
        "brineversion" => env!("CARGO_PKG_VERSION"),
        // Formulas ask this to choose between the names of Python 2 and Python 3 packages.
        "pythonversion" => vec![Value::Int(3), 11.into(), 0.into(), "final".into(), 0.into()],
        "cwd" => env::current_dir().ok().map(|folder| folder.display().to_string()),
        "pid" => std::process::id(),
        "uid" => geteuid().as_raw(),
        "gid" => getegid().as_raw(),
        "shell" => shell(),
        "systempath" => path.split(':').collect::<Value>(),
        "path" => &path,
        "ps" => "ps -efHww",
    }
}

/// systemd sets `SHELL` to root's login shell, which on a hardened host runs nothing.
fn shell() -> String {
    let runs_commands = |shell: &String| !matches!(shell.rsplit('/').next(), Some("" | "nologin" | "false"));
    env::var("SHELL").ok().filter(runs_commands).unwrap_or_else(|| "/bin/sh".to_owned())
}

pub(super) fn account(_: &GrainSources) -> Result<Map> {
    Ok(map! {
        "username" => User::from_uid(geteuid()).ok().flatten().map(|user| user.name),
        "groupname" => Group::from_gid(getegid()).ok().flatten().map(|group| group.name),
    })
}

pub(super) fn systemd(sources: &GrainSources) -> Result<Map> {
    let Some(program) = find_program("systemctl") else { return Ok(Map::new()) };
    let text = version_text(&program, sources)?;
    let version = text.strip_prefix("systemd ").and_then(|rest| rest.split_whitespace().next());
    Ok(
        map! {"systemd" => map! {"version" => version.unwrap_or("UNDEFINED"), "features" => text.lines().nth(1).unwrap_or_default()}},
    )
}

pub(super) fn services(_: &GrainSources) -> Result<Map> {
    let secure_boot = list("/sys/firmware/efi/efivars").into_iter().find(|name| name.starts_with("SecureBoot-"));
    let secure_boot = secure_boot.and_then(|name| system::read(format!("/sys/firmware/efi/efivars/{name}")).ok());
    let mut grains = map! {
        "init" => init_system(),
        "kernelparams" => kernel_parameters(&read("/proc/cmdline").unwrap_or_default()),
        "locale_info" => locale(),
        "efi" => exists("/sys/firmware/efi"),
        "efi-secure-boot" => secure_boot.is_some_and(|variable| variable.last() == Some(&1)),
        "transactional" => exists("/usr/sbin/transactional-update"),
    };
    grains.extend(read("/etc/machine-id").or_else(|| read("/var/lib/dbus/machine-id")).map(|id| ("machine_id", id)));
    let enforce = read("/sys/fs/selinux/enforce");
    if enforce.is_some() || exists("/usr/sbin/selinuxenabled") {
        let mode = enforce.as_deref().map_or("Disabled", |flag| if flag == "1" { "Enforcing" } else { "Permissive" });
        grains.insert("selinux", map! {"enabled" => enforce.is_some(), "enforced" => mode});
    }
    Ok(grains)
}

fn init_system() -> &'static str {
    if exists("/run/systemd/system") {
        return "systemd";
    }
    let command = read("/proc/1/cmdline").unwrap_or_default();
    let programs: Vec<&str> = command.split('\0').take(2).filter_map(|word| word.rsplit('/').next()).collect();
    if programs.first() == Some(&"init") {
        let binary = read("/sbin/init").unwrap_or_default().to_lowercase();
        return ["upstart", "sysvinit", "systemd"].into_iter().find(|name| binary.contains(name)).unwrap_or("unknown");
    }
    let known = ["supervisord", "dumb-init", "tini", "runit"].into_iter().find(|name| programs.contains(name));
    known.unwrap_or(if programs.contains(&"my_init") { "runit" } else { "unknown" })
}

fn kernel_parameters(command_line: &str) -> Value {
    let pair = |word: &str| match word.split_once('=') {
        Some((name, value)) => vec![Value::from(name), value.trim_matches('"').into()],
        None => vec![word.into(), Value::Null],
    };
    command_line.split_whitespace().map(pair).collect()
}

fn locale() -> Map {
    let setting =
        ["LC_ALL", "LC_CTYPE", "LANG"].iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()));
    let setting = setting.unwrap_or_default();
    let (language, encoding) = setting.split_once('.').unwrap_or((&setting, "UTF-8"));
    map! {
        "defaultlanguage" => if matches!(language, "" | "C" | "POSIX") { "en_US" } else { language },
        "defaultencoding" => if encoding == "utf8" { "UTF-8" } else { encoding },
        "detectedencoding" => "utf-8",
        "timezone" => timezone(),
    }
}

/// Reads the one zone file itself, since finding a zone by name lists the whole database.
fn timezone() -> String {
    let from_file = || jiff::tz::TimeZone::tzif("local", &system::read("/etc/localtime").ok()?).ok();
    let zone = if env::var_os("TZ").is_some() { Some(jiff::tz::TimeZone::system()) } else { from_file() };
    zone.map_or("UTC".to_owned(), |zone| zone.to_offset_info(jiff::Timestamp::now()).abbreviation().to_owned())
}
