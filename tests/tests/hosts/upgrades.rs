//! `master upgrade`. With `BRINE_TEST_OLD_MINION`, the host starts with that program, such as an earlier release's.

use brine_tests::contract::Target;
use brine_tests::{Scratch, binary, wait_until};

use crate::Host;

/// It passes for a minion of this release, and never connects.
const BROKEN: &str = r#"
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int main(int count, char **words) { return strcmp(words[1], "--version") ? pause() : !puts("minion RELEASE"); }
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
    join(&host);
    let before = running(&host);
    let leftovers = "ls /usr/local/lib/brine-upgrade /run/systemd/system/brine-minion.service.d/* 2>/dev/null || true
        systemctl list-timers --quiet 'brine*'";

    host.bash("master upgrade web1 --minion-binary /opt/broken").exits(1).says("did not reach a master");
    assert_eq!((running(&host), host.output(leftovers)), (before.clone(), String::new()));
    host.bash("master upgrade web1 --minion-binary /bin/true").exits(1).says("is not the minion of");
    assert_eq!(running(&host), before);

    host.bash("/opt/new/master upgrade web1").exits(0).says("upgraded from");
    assert_eq!(running(&host), format!("/usr/local/bin/minion\n{}", host.output("sha256sum </opt/new/minion")));
    assert_eq!(host.output(leftovers), "");
    assert_eq!(host.output("master minions --out json | jq -r .web1.release"), env!("CARGO_PKG_VERSION"));
    let pid = host.main_pid("minion");
    host.bash("/opt/new/master upgrade web1").exits(0).says("already");
    assert_eq!(host.main_pid("minion"), pid);
}

#[test]
#[ignore = "needs root"]
fn a_packaged_minion_is_upgraded_by_its_package_manager_unless_it_is_held() {
    let (host, scratch) = (with_master(), Scratch::new());
    host.put(&crate::packages::build(&scratch, "deb", "2")[1], "/opt/brine-minion_2_amd64.deb");
    host.output(
        "dpkg-deb --raw-extract /opt/brine-minion_2_amd64.deb /opt/first; cd /opt/first; echo >>usr/bin/minion
        sed -i 's/^\\(Version:.*\\)-2$/\\1-1/' DEBIAN/control; rm DEBIAN/md5sums
        dpkg-deb -Znone --build . /opt/1.deb; dpkg --install /opt/1.deb; rm -r /opt/first /opt/1.deb",
    );
    join(&host);
    let upgrade = || host.bash("/opt/new/master upgrade web1 --package /opt/brine-minion_2_amd64.deb");
    host.output("apt-mark hold brine-minion");
    let pid = host.main_pid("minion");
    upgrade().exits(1).says("is on hold");
    assert_eq!(host.main_pid("minion"), pid);
    host.output("apt-mark unhold brine-minion");
    upgrade().exits(0);
    assert!(host.output("dpkg-query --show brine-minion").ends_with("-2"));
    assert_eq!(
        host.output(
            "dpkg --verify brine-minion | grep -v /usr/share/ || true; ls /usr/local/bin | grep -x minion || true"
        ),
        ""
    );
    assert!(running(&host).starts_with("/usr/bin/minion\n"));
}
