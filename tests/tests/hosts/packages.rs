//! Brine as an operator installs it: from the packages, and from a lone binary.

use std::process::Command;

use brine_tests::contract::Target;
use brine_tests::{Background, Scratch, binary, wait_until};

use crate::Host;

/// Runs `packaging/build` on the binaries under test, and returns the paths that it prints.
pub(crate) fn build(scratch: &Scratch, format: &str, revision: &str) -> Vec<String> {
    let mut build = scratch.own(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/build")));
    build.arg(format).env("BRINE_BIN_DIR", binary("master").with_file_name(""));
    build.env("BRINE_OUT_DIR", scratch.root()).env("BRINE_REVISION", revision);
    Background::start(build).finish().exits(0).text().lines().map(str::to_owned).collect()
}

/// Readable by root alone, as such trees often are.
const TREE: &str = r#"
umask 077
mkdir -p /srv/salt /srv/pillar /etc/brine/gpgkeys
cd /srv/salt
cat >nginx.sls <<'END'
nginx:
  pkg.installed: [install_recommends: False]
  service.running:
    - watch: [file: /etc/nginx/sites-available/default]
/etc/nginx/sites-available/default:
  file.managed:
    - contents: server { listen 80; return 200 "{{ pillar.by_age }} {{ pillar.by_gpg }}"; }
    - require: [pkg: nginx]
END
cat >restart.sls <<'END'
sleep 9999: {cmd.run: [bg: True]}
/etc/brine/minion.d/role.yaml: {file.managed: [contents: 'grains: {role: web}']}
brine-minion: {service.running: [watch: [file: /etc/brine/minion.d/role.yaml]]}
/srv/after-restart: {file.managed: [source: 'salt://nginx.sls']}
END
cat >held.sls <<'END'
touch /run/begun; until test -e /run/go; do sleep 0.1; done: cmd.run
echo after-upgrade: cmd.run
END
gpg() { command gpg --batch --quiet --homedir /etc/brine/gpgkeys "$@"; }
gpg --passphrase= --quick-generate-key brine future-default
cd ../pillar
echo "base: {'*': [site]}" >top.sls
{
    echo '#!yaml|age|gpg'
    echo first-word | master encrypt by_age
    echo 'by_gpg: |'
    echo second-word | gpg --armor --encrypt --recipient brine | sed 's/^/  /'
} >site.sls
gpgconf --homedir /etc/brine/gpgkeys --kill all
master install-service
"#;

#[test]
#[ignore = "needs root"]
fn packages_make_a_fleet_whose_jobs_outlive_restarts_and_upgrades() {
    let scratch = Scratch::new();
    let (master, minion) = (Host::bare(), Host::bare());
    master.wire_to(&minion);
    minion.fetch(&["nginx"]);
    for revision in ["1", "2"] {
        for (host, package) in [&master, &minion].into_iter().zip(build(&scratch, "deb", revision)) {
            host.put(package, &format!("/srv/{revision}.deb"));
        }
    }
    master.output(
        "dpkg --install /srv/1.deb; systemctl is-active brine-master; echo 'keep_jobs: 9d' >>/etc/brine/master.yaml",
    );
    minion.output(
        "dpkg --install /srv/1.deb; systemctl is-enabled brine-minion; echo 'id: web1' >>/etc/brine/minion.yaml",
    );
    assert_eq!(minion.output("systemctl show --value --property ActiveState brine-minion"), "inactive");
    master.output(TREE);
    assert_eq!(master.output(&format!("stat -c %U /proc/{}", master.main_pid("master"))), "brine");

    let token = master.output("master key token");
    minion.output(&format!("minion join 192.0.2.1 --token {token}; systemctl is-active brine-minion"));
    wait_until("the minion", || master.bash("master run web1 test.ping").code == Some(0));
    assert_eq!(master.output("find /var/lib/brine/master ! -user brine"), "");

    master.bash("master run web1 state.apply nginx").exits(0).says("**********").never_says("-word");
    let page = r"exec 3<>/dev/tcp/192.0.2.2/80; printf 'GET / HTTP/1.0\r\n\r\n' >&3; tail -n 1 <&3";
    wait_until("the page", || master.bash(page).text() == "first-word second-word");

    let before = minion.main_pid("minion");
    assert_eq!(master.bash("master run web1 state.apply restart --out json").exits(0).states("web1").len(), 4);
    assert_ne!(minion.main_pid("minion"), before);
    master.output("master run -G role:web test.ping");

    let jid = master.output("master run web1 state.apply held --async --out json | jq -r .jid");
    wait_until("the job to begin", || minion.bash("test -e /run/begun").code == Some(0));
    for (host, program) in [(&minion, "minion"), (&master, "master")] {
        let before = host.main_pid(program);
        host.output(&format!("dpkg --install /srv/2.deb; systemctl is-active brine-{program}"));
        assert_ne!(host.main_pid(program), before);
    }
    minion.output("systemctl stop brine-minion; touch /run/go; systemctl start brine-minion");
    master.bash(&format!("master jobs wait {jid}")).exits(0).says("after-upgrade");
    master.bash("master jobs list; tail -n 1 /etc/brine/master.yaml").says("nginx").says("keep_jobs: 9d");
    minion.output("grep -lsa '^sleep.9999' /proc/[0-9]*/cmdline | grep -q . || exit 1");

    // Between unpacking and configuring, the daemon runs from a file that is gone.
    minion.output("dpkg --unpack /srv/2.deb");
    master.bash("master run web1 cmd.run 'echo still'").exits(0).says("still");
    minion.output("dpkg --configure brine-minion");

    minion.bash("echo 'colour: red' >/etc/brine/minion.d/bad.yaml; systemctl reload brine-minion").exits(1);
    minion.output("systemctl kill --kill-whom main --signal HUP brine-minion");
    let errors = || minion.output("journalctl --unit brine-minion --priority err --output cat");
    wait_until("the error in the journal", || errors().contains("the configuration was not reloaded"));
    let before = minion.main_pid("minion");
    minion.output("echo 'grains: {role: db}' >/etc/brine/minion.d/role.yaml; rm /etc/brine/minion.d/bad.yaml");
    minion.output("systemctl reload brine-minion");
    wait_until("the new grain", || master.bash("master run -G role:db test.ping").code == Some(0));
    assert_eq!(minion.main_pid("minion"), before);

    let before = master.main_pid("master");
    master.output("useradd ann; echo 'publisher_acl: {ann: [test.ping]}' >/etc/brine/master.d/acl.yaml");
    master.output("systemctl reload brine-master");
    let as_operator = || master.bash("runuser -u ann -- master run web1 test.ping");
    wait_until("the operator to be let in", || as_operator().code == Some(0));
    master.bash("cd /etc/brine/master.d; echo 'colour: red' >bad.yaml; systemctl reload brine-master").exits(1);
    master.output("rm /etc/brine/master.d/bad.yaml");
    as_operator().exits(0);
    assert_eq!(master.main_pid("master"), before);
    assert_eq!(master.output("find /var/lib/brine/master -mindepth 1 -maxdepth 1 ! -type s -perm /077"), "");

    for (host, program) in [(&minion, "minion"), (&master, "master")] {
        host.bash(&format!("journalctl --unit brine-{program}")).exits(0).never_says("-word");
        host.output(&format!("dpkg --purge brine-{program}; test -s /var/lib/brine/{program}/pki/{program}.key"));
        assert_eq!(host.main_pid(program), "0");
        assert_eq!(host.output("find /etc/systemd -name 'brine*.service'"), "");
    }
}

const BY_HAND: &str = r"
cd /root
tar xf brine.tar.gz --strip-components 1
mkdir -p /home/ann/salt /etc/brine
echo 'from a home folder: test.nop' >/home/ann/salt/app.sls
echo '{interface: 127.0.0.1, auto_accept: true, data_dir: /srv/brine, file_roots: {base: [/home/ann/salt]}}' \
    >/etc/brine/master.yaml
echo '{id: web1, master: 127.0.0.1}' >/etc/brine/minion.yaml
bin/master key fingerprint
for again in 1 2; do
    bin/master install-service
    bin/minion install-service --salt-call
done
rm -r bin share lib etc
systemd-analyze verify brine-master.service brine-minion.service
";

#[test]
#[ignore = "needs root"]
fn a_lone_binary_installs_itself_as_a_sandboxed_service() {
    let (scratch, host) = (Scratch::new(), Host::bare());
    host.put(&build(&scratch, "tar", "1")[0], "/root/brine.tar.gz");
    host.output(BY_HAND);
    wait_until("the minion", || host.bash("master run web1 test.ping").code == Some(0));
    host.bash("master run web1 state.apply app").exits(0).says("from a home folder");
    assert_eq!(host.output("salt-call --out txt test.ping"), "local: True");

    let leaks = r#"mkdir /srv/pillar; cd /srv/pillar; echo "base: {'*': [a, b]}" >top.sls
        printf '#!py\nimport os\ndef run():\n    return {"python": "may write: %%s" %% os.access("/srv", os.W_OK)}' >b.sls
        echo "seen: {{ salt['cmd.shell']('touch /srv/x /etc/x; wc -c </etc/shadow; ls /root /var/lib/brine/minion') | json }}" >a.sls
        echo 'pillar_commands: true' >/etc/brine/master.d/a.yaml; systemctl restart brine-master"#;
    host.output(leaks);
    wait_until("the minion", || host.bash("master run web1 test.ping").code == Some(0));
    let pillar = host.bash("master run web1 pillar.raw").exits(0).says("may write: False");
    pillar.says("Read-only").never_says("brine.tar.gz").never_says("journal");
    host.output(r#"echo "key: {{ salt['file.read']('/srv/brine/pki/master.key') | json }}" >/srv/pillar/a.sls"#);
    host.bash("master run web1 pillar.raw").exits(1).says("master.key: Permission denied");
    assert_eq!(host.output(&format!("nsenter -m -t {} stat -c %s /etc/shadow", host.main_pid("master"))), "0");

    host.output("mkdir /etc/systemd/system/brine-minion.service.d; cd $_
        printf '[Service]\\nWatchdogSec=3\\nRestartSec=0\\n' >quick.conf; systemctl daemon-reload; systemctl restart brine-minion");
    let stuck = host.main_pid("minion");
    host.output(&format!("kill -STOP {stuck}"));
    wait_until("the watchdog", || ![stuck.as_str(), "0"].contains(&host.main_pid("minion").as_str()));
}

#[test]
#[ignore = "needs root"]
fn the_rpms_install_upgrade_and_go() {
    let (scratch, host) = (Scratch::new(), Host::bare());
    for revision in ["1", "2"] {
        for (index, package) in build(&scratch, "rpm", revision).iter().enumerate() {
            host.put(package, &format!("/srv/{revision}/{index}.rpm"));
        }
    }
    // Debian's rpm database knows of none of the libraries that they require.
    host.output("rpm --install --nodeps --force-debian /srv/1/*; systemctl is-active brine-master");
    host.output("echo '{id: web1, master: 127.0.0.1}' >/etc/brine/minion.yaml; systemctl start brine-minion");
    let before = host.main_pid("minion");
    host.output("rpm --upgrade --nodeps --force-debian /srv/2/*; grep web1 /etc/brine/minion.yaml");
    assert!(![before.as_str(), "0"].contains(&host.main_pid("minion").as_str()));
    wait_until("the key", || host.output("master key list").contains("web1"));
    host.output("rpm --erase --force-debian brine-master brine-minion; test ! -e /usr/bin/master");
    assert_eq!([host.main_pid("master"), host.main_pid("minion")], ["0", "0"]);
}
