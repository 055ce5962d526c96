//! `system.reboot wait=True`. A throwaway host shares its kernel, so a stand-in for `shutdown` stops the minion, and
//! starts it again later under another boot id.

use brine_tests::contract::Target;

use crate::Host;

const FLEET: &str = r#"
mkdir -p /srv/bin /srv/salt /etc/brine
cat >/srv/bin/boot <<'END'
#!/bin/sh
cat /proc/sys/kernel/random/uuid >/srv/$1/boot_id
echo "up $1" >>/srv/log
systemd-run --quiet --unit $1 --setenv PATH=/srv/bin:/usr/bin --setenv NAME=$1 \
    --property BindPaths=/srv/$1/boot_id:/proc/sys/kernel/random/boot_id /usr/local/bin/minion -c /srv/$1 serve
END
cat >/srv/bin/shutdown <<'END'
#!/bin/sh
echo "$* $NAME" >>/srv/log
[ "$*" != '-r now' ] || systemd-run --quiet sh -c "$(cat /srv/reboot)" sh $NAME
END
chmod +x /srv/bin/*
echo 'systemctl stop $1; sleep 3; /srv/bin/boot $1' >/srv/reboot
echo '{interface: 127.0.0.1, auto_accept: true, lost_after: 1s}' >/etc/brine/master.yaml
systemd-run --quiet master serve
for id in web1 web2; do
    mkdir /srv/$id; echo "{id: $id, master: 127.0.0.1, data_dir: /srv/$id/data}" >/srv/$id/minion.yaml; /srv/bin/boot $id
    until master run $id test.ping; do sleep 0.2; done
done
cat >/srv/salt/patch.sls <<'END'
reboot: {module.run: [system.reboot: [wait: True]]}
later: {cmd.run: [name: 'echo patched $NAME >>/srv/log']}
END
: >/srv/log
"#;

#[test]
#[ignore = "needs root"]
fn a_batch_goes_on_only_when_a_host_is_back_and_stops_at_one_that_is_not() {
    let host = Host::boot();
    host.script(FLEET).exits(0);
    let log = || host.script("cat /srv/log; : >/srv/log").text().replace('\n', "; ");

    let reply = host.script("master run '*' state.apply patch --batch 1 --out json").exits(0);
    assert_eq!(reply.states("web2").len(), 2);
    assert_eq!(log(), "patched web1; -r now web1; up web1; patched web2; -r now web2; up web2; ");
    host.script("master run '*' state.apply patch test=True").exits(0);
    assert_eq!(log(), "");

    let template = r#"echo "{% do salt['system.reboot'](wait=True) %}{% do salt['system.halt']() %}" >/srv/salt/eager.sls
        echo "x: {module.run: [state.show_sls: [eager]]}" >/srv/salt/shows.sls"#;
    host.script(template).exits(0);
    for preview in ["state.apply eager test=True", "state.show_sls eager", "state.apply shows"] {
        host.script(&format!("master run web1 {preview}")).exits(0).says("`system.reboot` does nothing");
        assert_eq!(log(), "");
    }

    let busy = "master run web1 cmd.run 'touch /srv/busy; until [ -e /srv/go ]; do sleep 0.1; done; echo done >>/srv/log' --async
        until [ -e /srv/busy ]; do sleep 0.1; done
        master run web1 system.reboot wait=True timeout=2";
    host.script(busy).exits(1).says("the host was not rebooted, because job");
    assert_eq!(log(), "");
    host.script("(sleep 2; touch /srv/go) & master run web1 system.reboot wait=True").exits(0);
    assert_eq!(log(), "done; -r now web1; up web1; ");

    host.script("echo true >/srv/reboot; master run web1 system.reboot wait=True timeout=2")
        .exits(1)
        .says("the host did not reboot within 2");
    assert_eq!(log(), "-r now web1; ");
    host.script("master run web1 system.reboot wait=True --async; until grep web1 /srv/log; do sleep 0.1; done")
        .exits(0);
    host.script("master jobs kill last; master jobs wait last").exits(1).says("killed");
    host.script("master run web1 system.poweroff").exits(0);
    assert_eq!(log(), "-r now web1; -P now web1; ");

    let never_back = "echo 'systemctl stop $1' >/srv/reboot
        master run '*' system.reboot wait=True timeout=3 --batch 1";
    host.script(never_back).exits(3).says("has not come back from its reboot").says("the rollout stopped");
    assert_eq!(log(), "-r now web1; ");
}
