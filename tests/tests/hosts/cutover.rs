//! The cut-over guide, with a real Salt master and two of its minions, and a PAM login to salt-api's routes.

use std::path::Path;
use std::process::{Command, Stdio};

use brine_tests::contract::Target;
use brine_tests::{Background, Reply, wait_until};
use serde_json::json;

use crate::Host;

const GUIDE: &str = include_str!("../../../docs/guides/migrate-from-salt.md");

const SALT_MINION: &str = r#"
for program in /opt/salt/bin/salt*; do sed -i '1s|.*|#!/opt/salt/bin/python|' $program; ln -s $program /usr/bin/; done
for daemon in master minion; do
    printf '[Service]\nExecStart=/usr/bin/salt-%s\nKillMode=mixed\n[Install]\nWantedBy=multi-user.target\n' $daemon >/etc/systemd/system/salt-$daemon.service
done
echo '10.99.0.1 salt brine.example.com' >>/etc/hosts
mkdir -p /etc/salt/minion.d
echo $ID >/etc/salt/minion_id
echo "role: ${ID%1}" >/etc/salt/grains
printf 'datacentre: ams\nenable_fqdns_grains: False\nstartup_states: sls\nsls_list: [started]\n' >/etc/salt/minion.d/site.conf
"#;

const SALT_MASTER: &str = r#"
mkdir -p /srv/salt /srv/pillar /srv/reactor /root/brine
cat >/etc/salt/master <<'END'
auto_accept: True
worker_threads: 3
thorium_interval: 1
reactor: ['salt/auth': [/srv/reactor/seen.sls]]
END
echo "note: {runner.event.send: [args: [tag: seen]]}" >/srv/reactor/seen.sls
echo "base: {'*': [site]}" | tee /srv/salt/top.sls >/srv/pillar/top.sls
cat >/srv/pillar/site.sls <<'END'
greeting: hello
db_password: Zq8-very-secret-9
schedule: {tick: {function: cmd.run, args: ['echo "${BRINE_JOB:+brine}" >>/srv/ticks'], seconds: 3, return_job: False}}
END
echo "'echo \"\${BRINE_JOB:+brine}\" >>/srv/starts': cmd.run" >/srv/salt/started.sls
cat >/srv/salt/site.sls <<'END'
bash: pkg.installed
deploy: {user.present: [shell: /bin/bash]}
/etc/site.conf:
  file.managed:
    - mode: '0640'
    - contents: |
        {{ pillar.greeting }} from {{ grains.role }} in {{ salt['config.get']('datacentre') }}
        login {{ salt['pillar.get']('db_password', unmask=True) }}
        {% if grains.role == 'db' %}python {{ grains.get('pythonexecutable') }}{% endif %}
    - require: [user: deploy]
salt-minion: {service.running: [enable: True]}
nightly: {schedule.present: [function: test.ping, hours: 24]}
END
systemctl enable --now salt-master
"#;

impl Host {
    fn receive(&self, archive: &mut Command, folder: &str) {
        let mut packer = archive.stdout(Stdio::piped()).spawn().unwrap();
        let mut unpack = self.command("exec");
        unpack.args(["sh", "-c", &format!("mkdir -p {folder}; tar -xC {folder}")]).stdin(packer.stdout.take().unwrap());
        Background::start(unpack).finish().exits(0);
        assert!(packer.wait().unwrap().success());
    }

    fn with_salt_minion(id: &str) -> Self {
        let (host, python) = (Self::bare(), std::env::var("BRINE_TEST_SALT_PYTHON").unwrap());
        host.bash("mkdir -p $H").exits(0);
        host.receive(
            Command::new("tar").arg("-cC").arg(Path::new(&python).parent().unwrap().parent().unwrap()).arg("."),
            "/opt/salt",
        );
        host.script(&format!("ID={id}\n{SALT_MINION}")).exits(0);
        host
    }

    /// Joins the two hosts' networks by a cable.
    fn connect(&self, other: &Self) {
        let folder = std::env::var("TESTHOST_DIR").unwrap_or("/var/tmp/testhosts".to_owned());
        let pid = |host: &Self| {
            std::fs::read_to_string(format!("{folder}/{}/pid", host.name))
                .unwrap()
                .split(' ')
                .next()
                .unwrap()
                .to_owned()
        };
        let cable =
            ["link", "add", "eth0", "netns", &pid(self), "type", "veth", "peer", "name", "eth0", "netns", &pid(other)];
        assert!(Command::new("ip").args(cable).status().unwrap().success());
        for (host, number) in [(self, 1), (other, 2)] {
            host.script(&format!("ip address add 10.99.0.{number}/24 dev eth0; ip link set eth0 up")).exits(0);
        }
    }

    /// Runs a line of the guide.
    #[track_caller]
    fn follow(&self, line: &str) -> Reply {
        assert!(GUIDE.contains(line), "the guide does not have: {line}");
        self.bash(&format!("cd /root/brine; {line}"))
    }

    fn lines(&self, file: &str, text: &str) -> usize {
        self.bash(&format!("cat {file}")).text().lines().filter(|line| *line == text).count()
    }
}

#[test]
#[ignore = "needs root"]
fn a_salt_fleet_is_enrolled_compared_switched_and_switched_back() {
    let (web, db) = (Host::with_salt_minion("web1"), Host::with_salt_minion("db1"));
    web.connect(&db);
    web.script(SALT_MASTER).exits(0);
    let built = brine_tests::binary("master");
    web.receive(Command::new("tar").arg("-cC").arg(built.parent().unwrap()).args(["master", "minion"]), "/root/brine");
    for host in [&web, &db] {
        host.script("systemctl enable --now salt-minion").exits(0);
    }
    wait_until("Salt's minions to have started", || web.lines("/srv/starts", "") + db.lines("/srv/starts", "") == 2);
    web.script("salt '*' state.apply queue=True -t 60; sed -i s/hello/goodbye/ /srv/pillar/site.sls").exits(0);

    let survey = web.follow("./master import-config /etc/salt --write").exits(0);
    survey
        .says("thorium_interval: write the logic")
        .says("the state `schedule.present` at site.sls:")
        .says("minions on Linux with systemd at db1");
    web.follow("./master install-service").exits(0);
    web.follow("master enrol brine.example.com --minion-binary ./minion").exits(0).says("a token for 2 minions");
    // Any minion can read any token's file, and can use only its own.
    let stolen = web.script("cat /srv/salt/brine-enrol/tokens/db1").text();
    web.bash(&format!(
        "/root/brine/minion enrol salt --id db1 --token {stolen} --salt-config-dir /etc/salt --salt-python x"
    ))
    .exits(2)
    .says("not encrypted to it");
    web.follow("salt '*' state.apply brine-enrol").exits(0);
    web.follow("salt '*' state.apply brine-enrol").exits(0).never_says("changed=");
    let minions = || web.script("master minions --out json").json();
    wait_until("both to be on standby", || {
        ["web1", "db1"].iter().all(|id| minions()[id]["connected"] == true && minions()[id]["standby"] == true)
    });
    web.bash("master run '*' state.apply").exits(1).says("Salt still manages this host");
    web.script("master jobs list --user reactor --out json; master runner state.event seen after=0 -t 1")
        .exits(0)
        .never_says("seen");

    let compared = web.follow("master run '*' state.compare_salt").exits(1).never_says("very-secret");
    compared
        .says("1 minion, 1 difference: db1")
        .says("+python None")
        .says("1 minion, no difference: web1")
        .says("agree on 1 of 2 minions");
    web.script("sed -i '/pythonexecutable/d' /srv/salt/site.sls").exits(0);
    web.follow("master run '*' state.compare_salt").exits(0).says("agree on 2 of 2 minions");
    let untouched = [&web, &db].map(|host| {
        (
            host.lines("/srv/ticks", "brine"),
            host.lines("/srv/starts", "brine"),
            host.lines("/etc/site.conf", "hello from web in ams"),
        )
    });
    assert_eq!(untouched, [(0, 0, 1), (0, 0, 0)]);

    // The switch waits for a run of Salt's.
    web.script("salt db1 state.single cmd.run 'touch /srv/begun; until [ -e /srv/go ]; do sleep 0.1; done; touch /srv/done' --async").exits(0);
    wait_until("Salt's run", || db.bash("test -e /srv/begun").code == Some(0));
    web.script("master run 'db*' cutover.to_brine --async").exits(0);
    wait_until("the switch to wait", || web.script("master jobs show last").text().contains("behind Salt's job"));
    db.script("touch /srv/go").exits(0);
    web.script("master jobs wait last").exits(0);
    db.script("test -e /srv/done").exits(0);
    web.follow("master run 'db*' cutover.to_brine").exits(0);
    assert_eq!((&minions()["db1"]["standby"], &minions()["web1"]["standby"]), (&json!(false), &json!(true)));
    let applied = web.script("master run db1 state.apply --out json").exits(0).states("db1");
    assert_eq!(
        applied.iter().filter(|state| state["changes"] != json!({})).map(|state| &state["__id__"]).collect::<Vec<_>>(),
        ["/etc/site.conf"]
    );
    assert_eq!(db.lines("/etc/site.conf", "goodbye from db in ams"), 1);
    db.bash("systemctl restart salt-minion && systemctl is-active salt-minion").says("inactive");
    wait_until("Brine's schedule", || db.lines("/srv/ticks", "brine") > 0);
    web.script("master changes db1 --since 7d --path /etc").exits(0).says("file.managed /etc/site.conf");

    web.follow("master run 'db*' cutover.to_salt").exits(0);
    let before = db.lines("/srv/ticks", "");
    wait_until("Salt's schedule", || db.lines("/srv/ticks", "") > before);
    let of_brine = db.lines("/srv/ticks", "brine");
    web.script("salt db1 state.apply queue=True -t 60").exits(0).never_says("changed=");
    web.bash("master run db1 state.apply").exits(1).says("Salt still manages this host");
    assert_eq!((db.lines("/srv/ticks", "brine"), db.lines("/srv/starts", "brine")), (of_brine, 0));

    web.follow("master link").exits(0).says("comes before Salt's own /usr/bin/salt");
    web.script("salt --version; /usr/bin/salt --version").exits(0).says("(Brine").says("salt 300");
    web.bash("master link /usr/bin").exits(1).says("is not Brine's");
}

const PAM: &str = r#"
groupadd ops; useradd -G ops ann; useradd bob; useradd -G ops -e 2001-01-01 old
printf '%s:right-one\n' ann bob old | chpasswd
mkdir -p /etc/brine
echo '{rest_cherrypy: {host: 127.0.0.1, port: 8000}, external_auth: {pam: {ops%: [test.*, "@wheel"]}}}' >/etc/brine/master.yaml
master install-service
"#;

#[test]
#[ignore = "needs root"]
fn a_master_that_cannot_read_password_hashes_still_takes_pam_logins() {
    let host = Host::boot();
    host.install(&["curl"]);
    host.script(PAM).exits(0);
    let login = |user: &str, password: &str| {
        host.script(&format!("curl -s 127.0.0.1:8000/login -d eauth=pam -d username={user} -d password={password}"))
            .json()
    };
    assert_eq!(login("ann", "right-one")["return"][0]["perms"], json!([{"*": ["test.*"]}, "@wheel"]));
    for (user, password) in [("ann", "wrong"), ("bob", "right-one"), ("old", "right-one"), ("nobody-here", "x")] {
        assert_eq!(login(user, password)["status"], 401, "{user}");
    }
    host.bash("nsenter -m -t $(systemctl show brine-master -P MainPID) grep -c ann /etc/shadow").never_says("1");
    host.script("echo '{}' >/etc/brine/master.yaml; master install-service; ! systemctl is-active brine-pam.socket")
        .exits(0);
}
