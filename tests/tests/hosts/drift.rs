//! Drift and the `service` beacon, with a real nginx, systemd, dpkg and user database.

use brine_tests::contract::Target;

use crate::Host;

const FLEET: &str = r#"
mkdir -p /srv/salt /etc/brine
echo "base: {'*': [web]}" >/srv/salt/top.sls
cat >/srv/salt/web.sls <<'END'
nginx:
  pkg.installed: []
  service.running: [enable: true, reload: true, watch: [file: /etc/nginx/nginx.conf]]
/etc/nginx/nginx.conf:
  file.managed:
    - contents: "pid /run/nginx.pid; events {} http { server { listen 127.0.0.1:80; return 200 right; } }"
    - require: [pkg: nginx]
hello: pkg.installed
deploy: {user.present: [shell: /bin/bash]}
END
echo '{interface: 127.0.0.1, auto_accept: true}' >/etc/brine/master.yaml
echo '{id: web1, master: 127.0.0.1, beacons: {service: [services: {nginx: {onchangeonly: true, emitatstartup: false}}]}}' >/etc/brine/minion.yaml
systemd-run --quiet master serve
systemd-run --quiet --unit minion minion serve
until master run web1 test.ping; do sleep 0.2; done
master run web1 state.apply
"#;

/// A script that waits until a command succeeds.
fn eventually(command: &str) -> String {
    format!("for i in $(seq 300); do if {command}; then exit 0; fi; sleep 0.1; done; master minions; exit 1")
}

#[test]
#[ignore = "needs root"]
fn an_edited_configuration_a_stopped_service_a_removed_package_and_a_changed_user_are_reported_and_put_right() {
    let host = Host::boot();
    host.install(&["nginx", "hello", "curl", "jq"]);
    host.script(FLEET).exits(0);
    let drifted = |functions: &str| {
        let listed = "master minions --out json | jq -r '[.web1.drift[].function] | sort | join(\" \")'";
        host.bash(&eventually(&format!("[ \"$({listed})\" = '{functions}' ]"))).exits(0);
    };
    host.script("systemctl stop nginx").exits(0);
    drifted("service.running");
    host.bash("master runner state.event 'salt/beacon/web1/service/nginx' after=0 count=1")
        .says("\"service_name\":\"nginx\"");
    host.script("systemctl start nginx").exits(0);
    drifted("");
    let reports = || host.script("master events --after 0 -t 1s | grep -c brine/drift").text();
    let (before, slow) = (reports(), "/etc/systemd/system/nginx.service.d/slow.conf");
    host.script(&format!("printf '[Service]\\nExecStartPre=sleep 2\\n' | install -D -m 644 /dev/stdin {slow}"))
        .exits(0);
    host.script(&format!("systemctl daemon-reload; systemctl restart nginx; rm {slow}; systemctl daemon-reload"))
        .exits(0);
    assert_eq!(reports(), before, "a restart is no drift");
    host.script("systemctl disable nginx; dpkg --remove hello; chsh -s /bin/sh deploy").exits(0);
    drifted("pkg.installed service.running user.present");

    host.script("echo 'drift: repair' >/tmp/r; install -D /tmp/r /etc/brine/minion.d/r.yaml; systemctl kill --kill-whom main -s HUP minion").exits(0);
    drifted("");
    host.script("hello; systemctl is-enabled nginx; getent passwd deploy | grep bash").exits(0);
    let serves = |text: &str| drop(host.bash(&eventually(&format!("[ \"$(curl -s 127.0.0.1)\" = {text} ]"))).exits(0));
    host.script("systemctl stop nginx").exits(0);
    serves("right");
    drifted("");

    host.script(
        "master run web1 state.disable drift; sed -i s/right/wrong/ /etc/nginx/nginx.conf; systemctl reload nginx",
    )
    .exits(0);
    serves("wrong");
    drifted("file.managed");
    host.script("master run web1 state.enable drift").exits(0);
    serves("right");
    drifted("");
}
