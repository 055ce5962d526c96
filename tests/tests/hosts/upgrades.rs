//! `master upgrade`. With `BRINE_TEST_OLD_MINION`, the host starts with that program, such as an earlier release's.

use brine_tests::contract::Target;
use brine_tests::{Scratch, binary, wait_until};

use crate::Host;

/// It passes for a minion of this release, never connects, and ignores SIGTERM.
const BROKEN: &str = r#"
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int main(int count, char **words) { signal(SIGTERM, SIG_IGN); return strcmp(words[1], "--version") ? pause() : !puts("minion RELEASE"); }
"#;

fn with_master() -> Host {
    let host = Host::bare();
    host.put(binary("master"), "/opt/new/master");
    host.put(binary("minion"), "/opt/new/minion");
    let source = BROKEN.replace("RELEASE", env!("CARGO_PKG_VERSION"));
    host.output(&format!("/opt/new/master install-service; cc -x c -o /opt/broken - <<'END'\n{source}\nEND"));
    host
}

fn join(host: &Host) {
    host.output(r#"minion join 127.0.0.1 --id web1 --token "$(master key token)""#);
    wait_until("the minion", || host.bash("master run web1 test.ping").code == Some(0));
}

fn running(host: &Host) -> String {
    host.output(&format!("readlink /proc/{0}/exe; sha256sum </proc/{0}/exe", host.main_pid("minion")))
}

#[test]
#[ignore = "needs root"]
fn a_broken_upgrade_rolls_back_and_a_sound_one_stays() {
    let host = with_master();
    host.put(std::env::var_os("BRINE_TEST_OLD_MINION").map_or_else(|| binary("minion"), Into::into), "/opt/old/minion");
    // The byte makes it another program.
    host.output("echo >>/opt/old/minion; /opt/old/minion install-service");
    host.output("sed -i 's/^User=root/&\\nEnvironment=OWN=1/; s/ serve$/& --log-level info/' /etc/systemd/system/brine-minion.service; systemctl daemon-reload");
    join(&host);
    let before = running(&host);
    let leftovers = "ls /usr/local/lib/brine-upgrade /run/systemd/system/brine-minion.service.d/* 2>/dev/null || true
        systemctl list-units --all --quiet 'brine-upgrade*'";

    host.bash("master upgrade web1 --minion-binary /opt/broken").exits(1).says("did not reach a master");
    assert_eq!((running(&host), host.output(leftovers)), (before.clone(), String::new()));
    host.bash("master upgrade web1 --minion-binary /bin/true").exits(1).says("is not the minion of");
    assert_eq!(running(&host), before);

    // The trial ends even if what runs it is killed.
    host.output("master upgrade web1 --minion-binary /opt/broken --async");
    wait_until("the trial", || {
        host.bash("pgrep -f '^/usr/local/lib/brine-upgrade/new/bin/minion serve --log-level'").code == Some(0)
    });
    host.output("systemctl kill --signal KILL brine-upgrade");
    host.bash("master jobs wait last").exits(1).says("cut short");
    assert_eq!((running(&host), host.output(leftovers)), (before, String::new()));

    host.bash("/opt/new/master upgrade web1").exits(0).says("upgraded from");
    host.output("grep OWN=1 /etc/systemd/system/brine-minion.service");
    assert_eq!(running(&host), format!("/usr/local/bin/minion\n{}", host.output("sha256sum </opt/new/minion")));
    assert_eq!(host.output(leftovers), "");
    assert_eq!(host.output("master minions --out json | jq -r .web1.release"), env!("CARGO_PKG_VERSION"));
    let pid = host.main_pid("minion");
    host.bash("/opt/new/master upgrade web1").exits(0).says("already");
    assert_eq!(host.main_pid("minion"), pid);
}

#[test]
#[ignore = "needs root"]
fn a_packaged_minion_is_upgraded_by_its_package_manager_unless_it_is_held_or_pinned() {
    let (host, scratch) = (with_master(), Scratch::new());
    host.put(&crate::packages::build(&scratch, "deb", "2")[1], "/opt/brine-minion_2_amd64.deb");
    host.output(
        "dpkg-deb --raw-extract /opt/brine-minion_2_amd64.deb /opt/first; cd /opt/first; echo >>usr/bin/minion
        sed -i 's/^\\(Version:.*\\)-2$/\\1-1/' DEBIAN/control; rm DEBIAN/md5sums
        dpkg-deb -Znone --build . /opt/1.deb; dpkg --install /opt/1.deb; rm /opt/1.deb",
    );
    join(&host);
    let upgrade = || host.bash("/opt/new/master upgrade web1 --package /opt/brine-minion_2_amd64.deb");
    host.output("apt-mark hold brine-minion");
    let pid = host.main_pid("minion");
    upgrade().exits(1).says("is on hold");
    host.output(r"apt-mark unhold brine-minion; printf 'Package: brine-minion\nPin: version *-1\nPin-Priority: 1001\n' >/etc/apt/preferences.d/own");
    upgrade().exits(1).says("apt's preferences keep");
    assert_eq!(host.main_pid("minion"), pid);

    // The package's own program is what is tried, and the way back from one that fails only once installed is lasting.
    host.output(
        r"rm /etc/apt/preferences.d/own; cd /opt/first; cp usr/bin/minion /opt/sound; cp /bin/true usr/bin/minion
        dpkg-deb -Znone --build . /opt/other_amd64.deb; mv /opt/sound usr/bin/minion; echo >>usr/bin/minion
        sed -i 's/^\(Version:.*\)-1$/\1-1.1/' DEBIAN/control; printf '#!/bin/sh\ninstall /opt/broken /usr/bin/minion\n' >DEBIAN/postinst
        dpkg-deb -Znone --build . /opt/bad_amd64.deb",
    );
    host.bash("/opt/new/master upgrade web1 --package /opt/other_amd64.deb").exits(1).says("is not the minion of");
    host.bash("/opt/new/master upgrade web1 --package /opt/bad_amd64.deb")
        .exits(1)
        .says("until you delete /etc/systemd");
    assert!(running(&host).starts_with("/usr/local/lib/brine-upgrade/old/bin/minion\n"));

    host.output(
        r#"mkdir /opt/repository; cd /opt/repository; mv ../brine-minion_2_amd64.deb p.deb; rm /opt/*.deb
        { dpkg-deb --field p.deb; echo "Filename: ./p.deb"; echo "Size: $(wc -c <p.deb)"; echo "SHA256: $(sha256sum <p.deb | cut -c-64)"; } >Packages
        rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] file:/opt/repository ./' >/etc/apt/sources.list"#,
    );
    host.bash("/opt/new/master upgrade web1").exits(0).says("upgraded from");
    assert!(host.output("dpkg-query --show brine-minion").ends_with("-2"));
    assert_eq!(
        host.output(
            "dpkg --verify brine-minion | grep -v /usr/share/ || true; ls /usr/local/bin | grep -x minion || true"
        ),
        ""
    );
    assert!(running(&host).starts_with("/usr/bin/minion\n"));
}
