use brine_tests::contract::Target;
use brine_tests::wait_until;

use crate::Host;

#[test]
#[ignore = "needs root"]
fn a_host_whose_udp_nftables_drops_converges_over_tcp() {
    let host = Host::boot();
    host.install(&["nftables"]);
    host.output(
        r#"nft 'add table inet site; add chain inet site out { type filter hook output priority 0; }'
        nft 'add chain inet site in { type filter hook input priority 0; }; add rule inet site in udp dport 4507 drop'
        mkdir -p /srv/salt /etc/brine
        echo "base: {'*': [motd]}" >/srv/salt/top.sls
        echo '/etc/motd: {file.managed: [contents: converged]}' >/srv/salt/motd.sls
        master install-service; minion install-service
        minion join 127.0.0.1 --id web1 --token "$(master key token)""#,
    );
    let has = |transport: &str| {
        host.output("master minions --out json | jq -r '.web1 | select(.connected) | .transport'") == transport
    };
    wait_until("TCP", || has("tcp"));
    assert_eq!(host.output("master run web1 state.apply >/dev/null; cat /etc/motd"), "converged");
    host.output("nft flush ruleset");
    wait_until("UDP", || has("udp"));
    // Dropped on the way out, a datagram makes the send itself fail.
    host.output("nft 'add table inet site; add chain inet site out { type filter hook output priority 0; }; add rule inet site out udp dport 4507 drop'");
    wait_until("TCP again", || has("tcp"));
    host.output("master run web1 state.apply; minion doctor | grep 'over TCP'");
}
