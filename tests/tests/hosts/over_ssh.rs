//! `master ssh`, from an ordinary user on one host to a real sshd on another, which has no Python.

use brine_tests::contract::Target;
use brine_tests::{Reply, binary, wait_until};
use serde_json::{Value, json};

use crate::{Host, NGINX};

struct Pair {
    operator: Host,
    target: Host,
}

impl Pair {
    /// The target is also 192.0.2.11 to 19, and has the users root, `deploy` with sudo, and `guest` with a password.
    fn new(packages: &[&str]) -> Self {
        let (operator, target) = (Host::bare(), Host::bare());
        operator.wire_to(&target);
        operator.install(&["openssh-client", "cron"]);
        target.install(&["openssh-server", "sudo"]);
        target.fetch(packages);
        ["master", "minion"]
            .iter()
            .for_each(|program| operator.put(binary(program), &format!("/usr/local/bin/{program}")));
        let key = operator.output("useradd -m ann; runuser -u ann -- ssh-keygen -q -t ed25519 -N '' -f ~ann/.ssh/id_ed25519; cat ~ann/.ssh/*.pub");
        target.output(&format!(
            r#"for number in 11 12 13 14 15 16 17 18 19; do ip address add 192.0.2.$number/24 dev wire; done
            useradd -m deploy; useradd -m guest; echo 'guest:tiger 42' | chpasswd
            printf 'deploy ALL=(ALL) NOPASSWD: ALL\nguest ALL=(ALL) ALL\n' >/etc/sudoers.d/test
            for home in /root /home/deploy; do mkdir -p $home/.ssh; echo '{key}' >$home/.ssh/authorized_keys; done
            true >/root/.bashrc; echo "127.0.1.1 $(hostname)" >>/etc/hosts; systemctl restart ssh; rm -f /usr/bin/python* /usr/local/bin/python*"#
        ));
        let pair = Self { operator, target };
        pair.operator.output("mkdir -p /etc/brine /srv/salt; echo 'lost_after: 2s' >/etc/brine/master.yaml");
        pair.ann("ssh-keyscan -H -t ed25519 192.0.2.2 192.0.2.1{1..9} >~/.ssh/known_hosts").exits(0);
        pair
    }

    fn roster(&self, text: &str) {
        self.operator.output(&format!("cat >/etc/brine/roster <<'END'\n{text}\nEND"));
    }

    fn ann(&self, script: &str) -> Reply {
        self.operator.bash(&format!("cd ~ann; runuser -u ann -- bash -ec \"$(cat <<'SCRIPT'\n{script}\nSCRIPT\n)\""))
    }

    fn await_nothing_left(&self) {
        wait_until("every process to end", || {
            self.operator.bash("pgrep -u ann -f 'brine-|master|ssh '").code == Some(1)
                && self.target.bash("pgrep -f '[s]sh-session|[b]rine-worker'").code == Some(1)
        });
    }
}

/// Each host prints when it began and ended. They ran side by side if all began before any ended.
#[track_caller]
fn assert_side_by_side(returns: &Value) {
    let times = |returned: &Value| {
        returned.as_str().unwrap().lines().map(|line| line.parse().expect(line)).collect::<Vec<f64>>()
    };
    let all: Vec<_> = returns.as_object().unwrap().values().map(times).collect();
    assert!(all.len() == 9 && all.iter().all(|one| all.iter().all(|other| one[0] < other[1])), "{returns}");
}

#[test]
#[ignore = "needs root"]
fn states_are_applied_without_python_or_a_master_to_many_hosts_at_once() {
    let pair = Pair::new(&["nginx"]);
    pair.operator.output(NGINX);
    pair.roster("web1: {host: 192.0.2.2, user: deploy, sudo: True, grains: {role: web}}\n{% for n in range(1, 10) %}\nn{{ n }}: {host: 192.0.2.1{{ n }}, user: root}\n{% endfor %}");
    let changed =
        |reply: Reply| reply.exits(0).states("web1").iter().filter(|state| state["changes"] != json!({})).count();
    assert_eq!(changed(pair.ann("master ssh web1 state.sls nginx --out json")), 3);
    let page = r"exec 3<>/dev/tcp/127.0.0.1/80; printf 'GET / HTTP/1.0\r\n\r\n' >&3; tail -n 1 <&3";
    wait_until("the page", || pair.target.bash(page).text() == "hello");
    let program =
        || pair.target.output("stat -c '%a %U %i %y' /var/lib/brine/ssh/minion-*; stat -c %a /var/lib/brine/ssh");
    let first = program();
    assert!(first.starts_with("700 root ") && first.ends_with("\n700"), "{first}");
    assert_eq!(changed(pair.ann("master ssh web1 state.sls nginx --out json")), 0);
    assert_eq!(program(), first, "it is sent once");
    pair.ann("master jobs profile last; master changes web1; master check web1 --sls nginx")
        .exits(0)
        .says("pkg.installed nginx");
    assert_eq!(pair.ann("master ssh web1 grains.get role --out json").json(), json!({"web1": "web"}));

    pair.ann("echo 'date +%s.%N; sleep 5; date +%s.%N' >nap");
    let nap = r#"/usr/local/bin/master ssh 'n*' cmd.run "$(cat nap)" --out json"#;
    assert_side_by_side(&pair.ann(nap).exits(0).json());
    pair.operator.output("systemctl start cron");
    pair.ann(&format!("crontab - <<'END'\n* * * * * mkdir once && {nap} >part && mv part by-cron\nEND")).exits(0);

    let rollout =
        pair.ann("master ssh 'n*' cmd.run 'mkdir /run/alone && sleep 0.2 && rmdir /run/alone' --batch 1 --out json");
    assert_eq!(rollout.exits(0).json().as_object().unwrap().len(), 9);
    pair.ann("master ssh 'n*' cmd.run false --canary 1").exits(1).says("8 skipped");
    pair.ann("master ssh n1 cmd.run 'echo early; sleep 99' --follow --time-limit 2s")
        .exits(1)
        .says("] early")
        .says("time limit");

    wait_until("cron", || pair.ann("test -e by-cron").code == Some(0));
    assert_side_by_side(&pair.ann("cat by-cron").json());
    pair.ann("crontab -r");
    pair.await_nothing_left();
}

#[test]
#[ignore = "needs root"]
fn each_host_has_its_own_error_and_a_dropped_connection_loses_nothing() {
    let pair = Pair::new(&["sudo"]);
    pair.target.output(
        r#"mkdir /mnt/x /opt/arm; mount -t tmpfs -o noexec none /mnt/x
        printf '#!/bin/sh\necho Linux armv7l\n' >/opt/arm/uname; chmod +x /opt/arm/uname
        echo 'echo Welcome; echo "brine" >&2' >/root/.bashrc
        systemd-run --quiet systemd-socket-activate --listen 2222 sleep 999"#,
    );
    pair.ann(
        r#"ssh-keygen -R 192.0.2.11; ssh-keygen -R 192.0.2.12; echo "192.0.2.12 $(cat ~/.ssh/id_ed25519.pub)" >>~/.ssh/known_hosts
        printf 'Host inner\n HostName 192.0.2.19\n User deploy\n ProxyJump root@192.0.2.2\n' >~/.ssh/config"#,
    ).exits(0);
    pair.roster(
        "good: {host: 192.0.2.2, user: root}\ninner:\nword: {host: 192.0.2.2, user: guest, passwd: tiger 42, sudo: True}
unknown: {host: 192.0.2.11, user: root, passwd: 'yes'}\nchanged: {host: 192.0.2.12, user: root}\nrefused: {host: 192.0.2.2, user: guest}
wrong: {host: 192.0.2.2, user: guest, passwd: tiger 42, sudo: True, sudo_password: other}
arm: {host: 192.0.2.2, user: root, set_path: '/opt/arm:$PATH'}\nnoexec: {host: 192.0.2.2, user: root, thin_dir: /mnt/x/b}
shared: {host: 192.0.2.2, user: root, thin_dir: /tmp}\nopts: {host: 192.0.2.2, user: root, minion_opts: {max_parallel: many}}
hung: {host: 192.0.2.2, port: 2222, timeout: 2}\nclosed: {host: 192.0.2.2, port: 2223}",
    );
    pair.ann("master ssh '*' cmd.run 'id -un'").exits(1).never_says("tiger");
    let job = pair.ann("master jobs show last --out json").json();
    for (id, status, words) in [
        ("good", "succeeded", "root"),
        ("inner", "succeeded", "deploy"),
        ("word", "succeeded", "root"),
        ("unknown", "failed", "host key is not known"),
        ("changed", "failed", "host key has changed"),
        ("refused", "failed", "refused the login"),
        ("wrong", "failed", "sudo refused the password"),
        ("arm", "failed", "architecture is armv7l"),
        ("noexec", "failed", "mounted noexec"),
        ("shared", "failed", "other users can enter"),
        ("opts", "failed", "`minion_opts` are invalid"),
        ("hung", "offline", "has not answered for 2"),
        ("closed", "offline", "Connection refused"),
    ] {
        let entry = &job["minions"][id];
        assert!(entry["status"] == status && entry.to_string().contains(words), "{id}: {entry}");
    }
    pair.ann("master ssh good cmd.run true").exits(0).never_says("Welcome");
    pair.ann("master ssh root@192.0.2.11 test.ping --accept-new").exits(0);
    pair.ann("master ssh changed test.ping --accept-new").exits(1);
    pair.ann("master ssh good test.ping --askpass").exits(2).says("needs a terminal");

    pair.operator.output(
        "echo \"'touch /run/begun; until test -e /run/go; do sleep 0.1; done; echo once >>/run/count': cmd.run\" >/srv/salt/held.sls
        echo \"/run/after: {file.managed: [source: 'salt://held.sls']}\" >>/srv/salt/held.sls",
    );
    let begin = || {
        pair.target.output("rm -f /run/{begun,go,count,after}");
        let jid =
            pair.ann("master ssh good state.sls held --async --out json").json()["jid"].as_str().unwrap().to_owned();
        wait_until("the run", || pair.target.bash("test -e /run/begun").code == Some(0));
        jid
    };
    let status =
        |jid: &str| pair.ann(&format!("master jobs show {jid} --out json")).json()["minions"]["good"]["status"].take();
    let jid = begin();
    pair.target.output("systemctl stop ssh");
    pair.operator.output("pkill -u ann -x ssh");
    wait_until("the host to be lost", || status(&jid) == "lost");
    pair.target.output("touch /run/go; systemctl start ssh");
    wait_until("the result", || status(&jid) == "succeeded");
    assert_eq!(pair.target.output("test -s /run/after; cat /run/count"), "once");

    // With every process of the operator's gone, the next job fetches the result.
    let jid = begin();
    pair.operator.output("pkill -KILL -u ann");
    pair.target.output("touch /run/go");
    wait_until("the worker to end", || pair.target.bash("pgrep -f '[b]rine-worker'").code == Some(1));
    pair.ann("master ssh good test.ping").exits(0);
    assert_eq!(status(&jid), "succeeded");

    // One that still needs a file would hold up the next run, so that takes it over.
    pair.operator.output("echo 'echo next: cmd.run' >/srv/salt/next.sls; sed -i 's|//held.sls|//new|' /srv/salt/held.sls; head -c 9000000 /dev/urandom >/srv/salt/new");
    let jid = begin();
    pair.operator.output("pkill -KILL -u ann");
    pair.ann("timeout 20 master ssh good test.ping").exits(0);
    pair.target.output("touch /run/go");
    pair.ann("timeout 60 master ssh good state.sls next").exits(0);
    assert_eq!(status(&jid), "succeeded");
    let jid = begin();
    pair.operator.output("pkill -KILL -u ann");
    pair.ann(&format!("master jobs kill {jid}; timeout 60 master ssh good state.sls next")).exits(0);
    assert_eq!(status(&jid), "killed");

    // The master that a held job keeps running gives the next command today's settings.
    let jid = begin();
    pair.operator.output(
        "mkdir /srv/other; echo other >/srv/other/f; echo 'file_roots: {base: [/srv/other]}' >>/etc/brine/master.yaml",
    );
    assert_eq!(pair.ann("master ssh good cp.list_master --out json").json(), json!({"good": ["f"]}));
    pair.ann("mkdir second; cp /etc/brine/roster second/; master -c second ssh good test.ping")
        .says("is using the store");
    pair.ann(&format!("master jobs kill {jid}; master jobs wait {jid}")).exits(1).says("killed");

    pair.target.output("until dd if=/dev/zero of=$(ls /var/lib/brine/ssh/minion-*) bs=4k count=1 seek=1 conv=notrunc; do sleep 0.2; done");
    pair.ann("master ssh good test.ping").exits(0);
    pair.await_nothing_left();
}

#[test]
#[ignore = "needs root"]
fn salt_ssh_reads_its_saltfile_and_one_flag_installs_the_minion() {
    let pair = Pair::new(&["sudo"]);
    let project = r#"mkdir -p bin site/{config,states,pillar}; master link ~/bin; cd site
        printf 'salt-ssh:\n  config_dir: config\n  max_procs: 30\n  ssh_log_file: log/ssh\n' >Saltfile
        printf 'file_roots: {base: [./states]}\npillar_roots: {base: [./pillar]}\ncachedir: /tmp/c\nssh_minion_opts: {own_key: 5}\n' >config/master
        echo 'web1: 192.0.2.2' >config/roster
        echo "base: {'*': [s]}" | tee states/top.sls >pillar/top.sls; echo 'word: hello' >pillar/s.sls
        echo "/etc/motd: {file.managed: [contents: '{{ pillar.word }} {{ salt['config.get']('own_key') }}']}" >states/s.sls
        ~/bin/salt-ssh '*' state.apply; ~/bin/salt-ssh web1 -r 'cat /etc/motd' --out json"#;
    pair.ann(project).exits(0).says("Succeeded: 1 (changed=1)").says(r#""stdout": "hello 5\n""#);
    let raw = "cd site; echo 'd: {host: 192.0.2.2, user: deploy, sudo: True}\ndown: {host: 192.0.2.2, port: 9}' >config/roster
        ~/bin/salt-ssh '*' -r 'id -un' --out json --static";
    let returns = pair.ann(raw).json();
    assert!(returns["d"]["stdout"] == "deploy\n" && returns["down"].to_string().contains("refused"), "{returns}");

    pair.operator.output(
        "cp -a ~ann/.ssh /root/; chown -R root: /root/.ssh
        printf '[web]\nweb1 ansible_host=192.0.2.2 ansible_user=deploy ansible_become=true\n' >/root/hosts",
    );
    let install = || pair.operator.bash("HOME=/root master ssh -N web --roster-file /root/hosts --install 192.0.2.1");
    install().exits(4).says("no master is running");
    pair.operator.output(
        "HOME=/root master ssh web1 cmd.run 'sleep 8' --roster-file /root/hosts --async; master install-service",
    );
    pair.operator.output("master jobs wait last");
    install().exits(0).never_says("brine-join");
    pair.operator.output("master run -G group_names:web test.ping");
    pair.target.output("systemctl is-enabled brine-minion");
    install().exits(0);
    // A job over SSH leaves the installed minion's session alone.
    wait_until("the minion again", || pair.operator.bash("master run web1 test.ping").code == Some(0));
    pair.operator.output("HOME=/root master ssh web1 test.ping --roster-file /root/hosts; master run web1 test.ping");
    assert_eq!(pair.operator.output("master minions --out json | jq -r .web1.transport"), "udp");
}
