//! A master that runs as its own service, and fetches from a real SSH server and from a folder that root owns.

use brine_tests::contract::Target;
use brine_tests::wait_until;

use crate::Host;

const SET_UP: &str = r#"
export GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=test
mkdir -p /etc/brine /root/.ssh
for name in salt pillar; do git init --quiet --initial-branch main /srv/$name.git; done
echo "base: {'*': [say]}" | tee /srv/salt.git/top.sls >/srv/pillar.git/top.sls
echo "say: {test.nop: [name: 'one {{ pillar.word }}']}" >/srv/salt.git/say.sls
echo 'word: first' >/srv/pillar.git/say.sls
cat >/usr/local/bin/commit <<'END'
#!/bin/sh
cd /srv/$1.git && git add --all && shift && git -c user.name=test -c user.email=test commit --quiet --message change "$@"
END
chmod +x /usr/local/bin/commit; commit salt; commit pillar; chmod -R go= /srv/pillar.git
ssh-keygen -q -t ed25519 -N 'a $passphrase' -f '/root/deploy key'
cp '/root/deploy key.pub' /root/.ssh/authorized_keys
systemctl start ssh
cat >/etc/brine/master.yaml <<'END'
{interface: 127.0.0.1, auto_accept: true,
 gitfs_remotes: ['root@127.0.0.1:/srv/salt.git': [privkey: /root/deploy key, passphrase: a $passphrase]],
 ext_pillar: [git: [main file:///srv/pillar.git]]}
END
echo '{id: web1, master: 127.0.0.1}' >/etc/brine/minion.yaml
master install-service
systemctl start brine-master
systemd-run --quiet minion serve
"#;

#[test]
#[ignore = "needs root"]
fn the_service_fetches_over_ssh_and_outlives_the_server_and_a_changed_host_key() {
    let host = Host::boot();
    host.install(&["git", "openssh-server", "openssh-client"]);
    host.script(SET_UP).exits(0);
    wait_until("the minion", || host.script("master run web1 test.ping").code == Some(0));
    let said = || host.script("master run web1 state.apply --out json").exits(0).state("web1", "say")["name"].take();
    let update =
        |script: &str| host.script(&format!("{script}\nmaster runner fileserver.update")).never_says("a $pass");
    assert_eq!(said(), "one first");

    update("sed -i s/one/two/ /srv/salt.git/say.sls; commit salt; git -C /srv/salt.git branch doomed").exits(0);
    assert_eq!(said(), "two first");
    update("sed -i s/two/amended/ /srv/salt.git/say.sls; commit salt --amend; git -C /srv/salt.git branch -D doomed")
        .exits(0);
    host.script("master runner fileserver.envs").never_says("doomed");
    assert_eq!(said(), "amended first");
    host.script("master diff --to main~1").exits(0).says("name: one first");

    update("sed -i s/amended/forged/ /srv/salt.git/say.sls; commit salt; systemctl stop ssh ssh.socket")
        .exits(1)
        .says("Connection refused");
    update("rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl start ssh").exits(1).says("Host key verification failed");
    host.script("master run web1 state.apply").exits(0).says("amended first").says("may be out of date");
}
