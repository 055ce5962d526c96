//! Tests on throwaway Debian hosts with real systemd. They need root, so `tests/hosts.sh` runs them.

mod cloud;
mod cutover;
mod drift;
mod git_remotes;
mod over_ssh;
mod packages;
mod reboots;
mod transports;
mod upgrades;

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use brine_tests::contract::Target;
use brine_tests::{Background, Reply, binary, contracts};

const ENVIRONMENT: [&str; 5] = [
    "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "H=/srv/host",
    "S=/run/brine/states",
    "CONFIG=/run/brine",
    "MINION=/usr/local/bin/minion",
];

/// Discarded when it is dropped.
struct Host {
    name: String,
}

impl Host {
    /// Without Brine.
    fn bare() -> Self {
        static BOOTED: AtomicU32 = AtomicU32::new(0);
        let host = Self { name: format!("brine-{}-{}", std::process::id(), BOOTED.fetch_add(1, Ordering::Relaxed)) };
        Background::start(host.command("up")).finish().exits(0);
        host.bash("echo 'Acquire::Retries \"0\";' >/etc/apt/apt.conf.d/99offline").exits(0);
        host
    }

    fn boot() -> Self {
        let host = Self::bare();
        for program in ["minion", "master"] {
            let mut copy = host.command("exec");
            copy.args(["install", "/dev/stdin", &format!("/usr/local/bin/{program}")])
                .stdin(std::fs::File::open(binary(program)).unwrap());
            Background::start(copy).finish().exits(0);
        }
        let setup = r#"mkdir -p "$H" "$S" "$CONFIG/minion.d"
            echo "{id: web1, data_dir: $CONFIG/data, file_roots: {base: [$S]}}" >"$CONFIG/minion.yaml""#;
        host.bash(setup).exits(0);
        host
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/testhost.sh"));
        command.args([verb, &self.name]).stdin(std::process::Stdio::null());
        command
    }

    fn fetch(&self, packages: &[&str]) {
        let mut fetch = self.command("fetch");
        fetch.arg("--no-install-recommends").args(packages);
        Background::start(fetch).finish().exits(0);
    }
}

impl Host {
    fn put(&self, from: impl AsRef<std::path::Path>, to: &str) {
        let mut copy = self.command("exec");
        copy.args(["install", "-D", "/dev/stdin", to]).stdin(std::fs::File::open(from).unwrap());
        Background::start(copy).finish().exits(0);
    }

    /// What a script prints, which must succeed.
    #[track_caller]
    fn output(&self, script: &str) -> String {
        self.bash(&format!("set -euo pipefail\n{script}")).exits(0).text().trim().to_owned()
    }

    fn init_pid(&self) -> String {
        let hosts = std::env::var("TESTHOST_DIR").unwrap_or_else(|_| "/var/tmp/testhosts".to_owned());
        std::fs::read_to_string(format!("{hosts}/{}/pid", self.name)).unwrap().split(' ').next().unwrap().to_owned()
    }

    /// Makes this host 192.0.2.1 and the other 192.0.2.2. Neither end of the wire is ever on the machine.
    fn wire_to(&self, other: &Self) {
        let (one, two) = (self.init_pid(), other.init_pid());
        let mut link = Command::new("ip");
        link.args(format!("link add wire netns {one} type veth peer name wire netns {two}").split(' '));
        Background::start(link).finish().exits(0);
        for (host, number) in [(self, 1), (other, 2)] {
            host.output(&format!("ip address add 192.0.2.{number}/24 dev wire; ip link set wire up"));
        }
    }

    fn main_pid(&self, program: &str) -> String {
        self.output(&format!("systemctl show --value --property MainPID brine-{program}"))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.command("down").status();
    }
}

impl Target for Host {
    fn bash(&self, script: &str) -> Reply {
        let mut bash = self.command("exec");
        bash.args(["env", "-u", "DEBIAN_FRONTEND"]).args(ENVIRONMENT).args(["bash", "-c", script]);
        Background::start(bash).finish()
    }

    fn snapshot_script(&self) -> &'static str {
        "listing /etc /home /srv /usr/local/bin /usr/lib/locale /var/lib/dpkg/status
        listing /var/spool /var/cache/debconf /run/systemd/system
        grep -v /run/ /proc/mounts; systemctl show --property=Id,MainPID,ActiveState 'app*' 'nginx*'
        if command -v rpm; then rpm -qa; fi
        if command -v iptables; then { iptables-save; ip6tables-save; } | sed '/^#/d; s/ \\[.*\\]$//'; fi
        if [ -S /run/docker.sock ]; then
            docker ps --all --format '{{.ID}} {{.Names}} {{.State}}'; docker images --format '{{.ID}} {{.Repository}}'
            docker network ls --quiet; docker volume ls --quiet; ls /sys/class/net
        fi | sort"
    }

    fn install(&self, packages: &[&str]) {
        self.fetch(packages);
        self.bash(&format!(
            "DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends {}",
            packages.join(" ")
        ))
        .exits(0);
    }
}

contracts!(
    "host",
    ignore = "needs root",
    Host::boot(),
    accounts,
    apache,
    apt,
    apt_joint,
    apt_sources,
    dnf,
    dnf_choices,
    docker,
    functions,
    git,
    iptables,
    mounts,
    mysql,
    ownership,
    postgres,
    proxy,
    python,
    services,
    sources,
    system,
    units
);

const NGINX: &str = r#"
mkdir -p /srv/salt/nginx /srv/pillar /etc/brine
cat >/srv/salt/nginx/init.sls <<'END'
nginx:
  pkg.installed:
    - install_recommends: False
  service.running:
    - enable: True
    - reload: True
    - require:
      - pkg: nginx
    - watch:
      - file: /etc/nginx/sites-available/default
/etc/nginx/sites-available/default:
  file.managed:
    - source: salt://nginx/site.conf
    - template: jinja
    - require:
      - pkg: nginx
END
echo 'server { listen 80; return 200 "{{ pillar.greeting }}"; }' >/srv/salt/nginx/site.conf
echo "base: {'*': [site]}" >/srv/pillar/top.sls
echo 'greeting: hello' >/srv/pillar/site.sls
"#;

const FLEET_OF_ONE: &str = "
echo '{interface: 127.0.0.1, auto_accept: true}' >/etc/brine/master.yaml
echo '{id: web1, master: 127.0.0.1}' >/etc/brine/minion.yaml
systemd-run --quiet master serve
systemd-run --quiet minion serve
until master run web1 test.ping; do sleep 0.2; done
";

#[test]
#[ignore = "needs root"]
fn nginx_is_served_through_a_master_and_reloaded_once_for_a_pillar_change() {
    let host = Host::boot();
    host.fetch(&["nginx"]);
    host.script(&[NGINX, FLEET_OF_ONE].concat()).exits(0);
    let apply = |more: &str| {
        host.script(&format!("master run 'web*' state.sls nginx --out json {more}")).exits(0).states("web1")
    };
    let changed = |states: Vec<serde_json::Value>| {
        states.iter().filter(|state| state["changes"] != serde_json::json!({})).count()
    };
    let await_greeting = |greeting: &str| {
        let page = r"exec 3<>/dev/tcp/127.0.0.1/80; printf 'GET / HTTP/1.0\r\n\r\n' >&3; tail -n 1 <&3";
        brine_tests::wait_until("the greeting", || host.script(page).text() == greeting);
    };
    let history = || {
        let script = "journalctl --sync; journalctl --unit nginx | grep -c Reloaded
            systemctl show nginx --value --property MainPID";
        let text = host.bash(script).exits(0).text();
        let numbers: Vec<u32> = text.lines().map(|line| line.parse().unwrap()).collect();
        (numbers[0], numbers[1])
    };

    assert!(apply("test=True").iter().all(|state| state["result"].is_null()));
    assert_eq!(changed(apply("")), 3);
    await_greeting("hello");
    host.script("systemctl is-enabled nginx").exits(0);
    let (reloads, pid) = history();
    assert_eq!((changed(apply("")), history()), (0, (reloads, pid)));

    host.script("echo 'greeting: goodbye' >/srv/pillar/site.sls").exits(0);
    assert_eq!((changed(apply("test=True")), history()), (2, (reloads, pid)));
    assert_eq!(changed(apply("")), 2);
    await_greeting("goodbye");
    assert_eq!((changed(apply("")), history()), (0, (reloads + 1, pid)));
}
