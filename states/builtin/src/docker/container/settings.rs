//! The arguments that become a container's settings. One table gives their names, their forms and their reference.

use brine_api::arguments::{Argument, Field, Parameter, Reader};
use brine_api::{Error, Result, fail};
use brine_proto::{Map, Value, map};

use super::{ports, values};
use crate::docker::engine::{at, entries, text_at};
use crate::docker::forms::{self, Parsed, take_aliased};

/// The type as the reference names it, and its parser.
type Form = (&'static str, fn(&Value) -> Parsed);

const TEXT: Form = ("text", forms::text);
const SWITCH: Form = ("boolean", forms::switch);
const INTEGER: Form = ("integer", forms::integer);
const SIZE: Form = ("size", forms::size);
const LIST: Form = ("list", forms::list);
const OPTIONS: Form = ("pairs", forms::options);
const COMMAND: Form = ("text, or a list", values::command);
const RATES: Form = ("list", values::device_rates);

/// The argument's names, with the main one first; its place in the request; its form; and its reference.
struct Setting(&'static str, &'static str, Form, &'static str);

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    Setting("command cmd", "Cmd", COMMAND, "The command. Text is split into words, and no shell reads it. Also `cmd`."),
    Setting("entrypoint", "Entrypoint", COMMAND, "The program that is given the command."),
    Setting("environment env", "Env", ("pairs", values::environment), "Environment variables. Also `env`."),
    Setting("user", "User", TEXT, "The user in the container, as a name or a number, with an optional `:group`."),
    Setting("group_add", "HostConfig.GroupAdd", LIST, "More groups for that user."),
    Setting("working_dir workdir", "WorkingDir", ("absolute path", values::absolute_path), "The working folder. Also `workdir`."),
    Setting("labels label", "Labels", ("pairs", forms::labels), "Labels, whose values may be left out. Also `label`."),
    Setting("restart_policy restart", "HostConfig.RestartPolicy", ("text", values::restart_policy), "`no`, `always`, `unless-stopped` or `on-failure[:COUNT]`. Also `restart`."),
    Setting("healthcheck", "Healthcheck", ("mapping", values::healthcheck), "`test`, `retries`, and in nanoseconds `interval`, `timeout` and `start_period`."),
    Setting("stop_signal", "StopSignal", TEXT, "The signal that stops the container."),
    Setting("stop_timeout", "StopTimeout", INTEGER, "The seconds between that signal and a kill."),
    Setting("auto_remove rm", "HostConfig.AutoRemove", SWITCH, "Remove the container when it exits. Also `rm`."),
    Setting("init", "HostConfig.Init", SWITCH, "Run an init process that reaps orphans."),
    Setting("tty", "Tty", SWITCH, "Give it a terminal."),
    Setting("stdin_open interactive", "OpenStdin", SWITCH, "Keep its standard input open. Also `interactive`."),
    Setting("runtime", "HostConfig.Runtime", TEXT, "The runtime, such as `runc`."),

    Setting("binds", "HostConfig.Binds", ("list", values::binds), "Folders and named volumes to mount, as `source:target[:options]`."),
    Setting("volumes volume", "Volumes", ("list", values::volumes), "Paths that get an anonymous volume. Also `volume`."),
    Setting("volumes_from", "HostConfig.VolumesFrom", LIST, "Containers whose volumes to mount."),
    Setting("volume_driver", "HostConfig.VolumeDriver", TEXT, "The driver for new volumes."),
    Setting("mounts", "HostConfig.Mounts", ("list", values::mounts), "Mounts, each a mapping as Docker's API takes it."),
    Setting("tmpfs", "HostConfig.Tmpfs", ("mapping", forms::tmpfs), "Paths that get a tmpfs, with its options."),
    Setting("read_only", "HostConfig.ReadonlyRootfs", SWITCH, "Make the root file system read-only."),
    Setting("storage_opt", "HostConfig.StorageOpt", OPTIONS, "Options for the storage driver."),
    Setting("shm_size", "HostConfig.ShmSize", SIZE, "The size of `/dev/shm`."),

    Setting("port_bindings publish", "HostConfig.PortBindings", ("list", ports::bindings), "Ports to publish, as `[[address:]host:]container[/udp]`. Each port may be a range. Also `publish`."),
    Setting("ports expose", "ExposedPorts", ("list", ports::exposed), "Ports to expose without publishing them. Also `expose`."),
    Setting("publish_all_ports publish_all", "HostConfig.PublishAllPorts", SWITCH, "Publish each exposed port on a random one. Also `publish_all`."),
    Setting("network_mode", "HostConfig.NetworkMode", TEXT, "`bridge`, `host`, `none`, `container:NAME` or a network."),
    Setting("network_disabled", "NetworkDisabled", SWITCH, "Give it no network."),
    Setting("hostname", "Hostname", TEXT, "Its host name."),
    Setting("domainname", "Domainname", TEXT, "Its domain name."),
    Setting("mac_address", "MacAddress", TEXT, "Its MAC address."),
    Setting("links", "HostConfig.Links", ("list", forms::links), "Links on the default network, as `container:alias`."),
    Setting("extra_hosts", "HostConfig.ExtraHosts", ("list", values::extra_hosts), "Entries for `/etc/hosts`, as `name:address`."),
    Setting("dns", "HostConfig.Dns", ("list", values::addresses), "Name servers."),
    Setting("dns_search", "HostConfig.DnsSearch", LIST, "Search domains."),
    Setting("dns_opt dns_option", "HostConfig.DnsOptions", LIST, "Options for the resolver. Also `dns_option`."),

    Setting("log_driver", "HostConfig.LogConfig.Type", TEXT, "The logging driver."),
    Setting("log_opt", "HostConfig.LogConfig.Config", OPTIONS, "That driver's options."),
    Setting("log_config", "HostConfig.LogConfig", ("mapping", values::log_config), "Both at once, as `Type` and `Config`."),

    Setting("privileged", "HostConfig.Privileged", SWITCH, "Give it every capability and device."),
    Setting("cap_add", "HostConfig.CapAdd", LIST, "Capabilities to add."),
    Setting("cap_drop", "HostConfig.CapDrop", LIST, "Capabilities to drop."),
    Setting("security_opt security_opts", "HostConfig.SecurityOpt", LIST, "Options such as `no-new-privileges`. Also `security_opts`."),
    Setting("sysctls sysctl", "HostConfig.Sysctls", OPTIONS, "Kernel parameters of its namespaces. Also `sysctl`."),
    Setting("devices", "HostConfig.Devices", ("list", values::devices), "Devices, as `host[:container[:permissions]]`."),
    Setting("device_cgroup_rules", "HostConfig.DeviceCgroupRules", LIST, "Rules that allow more devices."),
    Setting("device_requests", "HostConfig.DeviceRequests", ("list", values::device_requests), "Requests for devices such as GPUs, each a mapping."),
    Setting("pid_mode", "HostConfig.PidMode", TEXT, "`host` or `container:NAME`, to share that process namespace."),
    Setting("ipc_mode ipc", "HostConfig.IpcMode", TEXT, "The IPC namespace. Also `ipc`."),
    Setting("uts_mode", "HostConfig.UTSMode", TEXT, "`host`, to share the host's name."),
    Setting("userns_mode user_ns_mode", "HostConfig.UsernsMode", TEXT, "`host`, to leave users unmapped. Also `user_ns_mode`."),
    Setting("cgroupns", "HostConfig.CgroupnsMode", TEXT, "`host` or `private`."),
    Setting("cgroup_parent", "HostConfig.CgroupParent", TEXT, "The control group to run under."),
    Setting("isolation", "HostConfig.Isolation", TEXT, "Linux has only `default`."),

    Setting("ulimits ulimit", "HostConfig.Ulimits", ("list", values::ulimits), "Limits, as `name=soft[:hard]`. Also `ulimit`."),
    Setting("pids_limit", "HostConfig.PidsLimit", INTEGER, "The most processes that it may have."),
    Setting("mem_limit memory", "HostConfig.Memory", SIZE, "The limit on memory, such as `512m`. Also `memory`."),
    Setting("memswap_limit memory_swap", "HostConfig.MemorySwap", SIZE, "The limit on memory plus swap. Also `memory_swap`."),
    Setting("mem_reservation", "HostConfig.MemoryReservation", SIZE, "The soft limit on memory."),
    Setting("mem_swappiness", "HostConfig.MemorySwappiness", INTEGER, "How readily its memory is swapped, from 0 to 100."),
    Setting("kernel_memory", "HostConfig.KernelMemory", SIZE, "The limit on the kernel's memory."),
    Setting("oom_kill_disable", "HostConfig.OomKillDisable", SWITCH, "Do not kill it when memory runs out."),
    Setting("oom_score_adj", "HostConfig.OomScoreAdj", INTEGER, "How readily it is killed then, from -1000 to 1000."),
    Setting("nano_cpus", "HostConfig.NanoCpus", INTEGER, "The limit on CPU, in billionths of a core."),
    Setting("cpu_shares", "HostConfig.CpuShares", INTEGER, "Its relative share of CPU."),
    Setting("cpu_period", "HostConfig.CpuPeriod", INTEGER, "The scheduler's period, in microseconds."),
    Setting("cpu_quota", "HostConfig.CpuQuota", INTEGER, "Its microseconds in each period."),
    Setting("cpu_rt_period", "HostConfig.CpuRealtimePeriod", INTEGER, "The real-time period, in microseconds."),
    Setting("cpu_rt_runtime", "HostConfig.CpuRealtimeRuntime", INTEGER, "Its microseconds in each real-time period."),
    Setting("cpuset_cpus cpuset", "HostConfig.CpusetCpus", TEXT, "The cores that it may use, such as `0-3`. Also `cpuset`."),
    Setting("cpuset_mems", "HostConfig.CpusetMems", TEXT, "The memory nodes that it may use."),
    Setting("blkio_weight", "HostConfig.BlkioWeight", INTEGER, "Its relative share of disk time, from 10 to 1000."),
    Setting("blkio_weight_device", "HostConfig.BlkioWeightDevice", ("list", values::device_weights), "The same for single devices, as `path:weight`."),
    Setting("device_read_bps", "HostConfig.BlkioDeviceReadBps", RATES, "Limits on bytes read per second, as `path:size`."),
    Setting("device_write_bps", "HostConfig.BlkioDeviceWriteBps", RATES, "The same for writing."),
    Setting("device_read_iops", "HostConfig.BlkioDeviceReadIOps", RATES, "Limits on reads per second, as `path:number`."),
    Setting("device_write_iops", "HostConfig.BlkioDeviceWriteIOps", RATES, "The same for writing."),

    Setting("host_config", "HostConfig", ("mapping", |value| Map::parse(value).map(Value::from)), "Fields of the API's `HostConfig`, which are laid over those from other arguments."),
];

/// Whether an argument stands for this field of `Config` or `HostConfig`.
pub(super) fn has_argument(section: &str, field: &str) -> bool {
    let path = if section == "Config" { field.to_owned() } else { format!("{section}.{field}") };
    SETTINGS.iter().any(|setting| setting.1 == path)
}

brine_api::arguments! {
    struct Switches {
        /// Without it, the standard input of an `interactive` container closes when the first client detaches.
        detach: bool,
        /// If an argument is given under two names, use the main one rather than fail.
        ignore_collisions: bool,
    }
}

/// The body of the request that creates the container, without its image and networks.
#[derive(Clone)]
pub(super) struct Settings(pub Value);

impl Field for Settings {
    fn take(reader: &mut Reader, name: &'static str, default: Option<Value>) -> Result<Self> {
        let Switches { detach, ignore_collisions } = Switches::take(reader, name, default)?;
        let mut body = map! {"HostConfig" => map! {"NetworkMode" => "default"}};
        for Setting(names, place, (_, parse), _) in SETTINGS {
            let given = take_aliased(reader, names, ignore_collisions)?;
            // Templates leave empty text where they have no value. An empty entry point turns off the image's.
            let Some(value) = given.filter(|value| value.as_str() != Some("") || *place == "Entrypoint") else {
                continue;
            };
            let wrong = |complaint| Error::new(format!("`{}` {complaint}", main_name(names)));
            let nested = place.rsplit('.').fold(parse(&value).map_err(wrong)?, |inner, key| map! {key => inner}.into());
            body.merge(nested.as_map().cloned().unwrap_or_default());
        }
        let written = Value::from(body.clone());
        let bindings = at(&written, "HostConfig.PortBindings");
        if bindings.is_truthy() && text_at(&written, "HostConfig.NetworkMode") == "host" {
            fail!("`port_bindings` cannot be used with `network_mode: host`, where every port is the host's");
        }
        let exposed: Map = entries(bindings).map(|(port, _)| (port, Map::new())).collect();
        let volumes: Map = bind_targets(&written).map(|target| (target, Map::new())).collect();
        let stdin_once = !detach && at(&written, "OpenStdin").is_truthy();
        body.merge(map! {"AttachStdin" => stdin_once, "StdinOnce" => stdin_once});
        body.merge(map! {"AttachStdout" => !detach, "AttachStderr" => !detach});
        let implied = [("ExposedPorts", exposed), ("Volumes", volumes)];
        body.merge(implied.into_iter().filter(|(_, implied)| !implied.is_empty()).collect());
        Ok(Self(body.into()))
    }

    fn describe(name: &'static str, doc: &'static str, default: Option<Value>, into: &mut Vec<Parameter>) {
        for Setting(names, _, (kind, _), doc) in SETTINGS {
            into.push(Parameter { name: main_name(names), kind: (*kind).into(), doc, default: None, required: false });
        }
        <Switches as Field>::describe(name, doc, default, into);
    }
}

fn main_name(names: &str) -> &str {
    names.split(' ').next().unwrap_or_default()
}

/// The paths in the container at which `binds` mount something.
pub(super) fn bind_targets(body: &Value) -> impl Iterator<Item = &str> {
    at(body, "HostConfig.Binds").one_or_many().iter().filter_map(|bind| bind.as_str()?.split(':').nth(1))
}
