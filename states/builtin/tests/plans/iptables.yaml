host:
  programs: [iptables, ip6tables, iptables-save]
  commands:
    "ip*tables --wait -t * -C *": {status: 1, stderr: Bad rule}
    "ip*tables --wait -t * -S": |
      -P INPUT ACCEPT
      -N WEB
      -N SPARE
      -A INPUT -j WEB
      -A SPARE -m comment --comment "not -j SPARE" -j DROP
    iptables-save: "# Generated today\n*filter\n:INPUT ACCEPT [5:5]\n-A INPUT -j WEB\nCOMMIT\n"

cases:
  - title: matches come in a fixed order, and a target's options follow the target
    state: iptables.append
    arguments: {chain: INPUT, reject-with: tcp-reset, jump: REJECT, comment: a b, sport: 1, connstate: [NEW, INVALID], proto: tcp, if: eth0}
    steps: ['iptables -t filter -A INPUT -i eth0 -p tcp -m state --state NEW,INVALID --sport 1 -m comment --comment "a b" -j REJECT --reject-with tcp-reset']

  - title: "`!` and `not` negate, but not as the start of a name or in a comment"
    state: iptables.append
    arguments: {chain: INPUT, if: notes0, proto: tcp, dports: ["!80", 443], source: not 10.0.0.1, comment: not this}
    steps: ['iptables -t filter -A INPUT -i notes0 -p tcp -m multiport ! --dports 80,443 -m comment --comment "not this" ! --source 10.0.0.1']

  - title: the recent match has a name and a switch
    state: iptables.insert
    arguments: {chain: INPUT, position: "2", family: ipv6, match: "state, recent", name_: ssh, connstate: NEW, set: ""}
    steps: [ip6tables -t filter -I INPUT 2 -m state -m recent --name ssh --state NEW --set]

  - title: each set loads its own match, and the policy match keeps its `proto`
    state: iptables.append
    arguments: {chain: INPUT, match: policy, proto: esp, match-set: [a src, "!b dst"], target: ACCEPT}
    steps: [iptables -t filter -A INPUT -m policy --proto esp -m set --match-set a src -m set ! --match-set b dst -j ACCEPT]

  - title: a port that a template left empty does not open every port
    state: iptables.append
    arguments: {chain: INPUT, proto: tcp, dport: null, jump: ACCEPT}
    error: "`dport` has no value"

  - title: a comment cannot add a line to the saved rules
    state: iptables.append
    arguments: {chain: INPUT, comment: "a\n-A INPUT -j ACCEPT", jump: DROP}
    error: must be a single line

  - title: options beside `rules` are refused rather than dropped
    state: iptables.append
    arguments: {source: 10.0.0.1, rules: [{chain: INPUT, jump: ACCEPT}]}
    error: give each rule its own options

  - title: several rules are saved once
    state: iptables.append
    grains: {os_family: RedHat}
    arguments: {chain: WEB, save: true, rules: [{name: a, jump: ACCEPT}, {chain: INPUT, jump: DROP}]}
    steps: [iptables -t filter -A WEB -j ACCEPT, iptables -t filter -A INPUT -j DROP, save the iptables rules to /etc/sysconfig/iptables]

  - title: counters and comments do not make the saved rules stale
    state: iptables.append
    host:
      files: {/etc/rules: "# Generated long ago\n*nat\nCOMMIT\n*filter\n:INPUT ACCEPT [0:0]\n[1:2] -A INPUT -j WEB\nCOMMIT\n"}
      commands: {"iptables --wait -t filter -C INPUT -j WEB": ""}
    arguments: {chain: INPUT, jump: WEB, save: /etc/rules}
    steps: []

  - title: a failure to look is not taken for an absent rule
    state: iptables.delete
    host: {commands: {"iptables --wait -t filter -C INPUT *": {status: 4, stderr: Permission denied}}}
    arguments: {chain: INPUT, jump: WEB}
    error: Permission denied

  - title: with options, `position` does not delete some other rule
    state: iptables.delete
    arguments: {chain: INPUT, position: 1, jump: DROP}
    steps: []

  - title: a comment is not taken for a jump to the chain
    state: iptables.chain_absent
    arguments: {name: SPARE}
    steps: [run /usr/bin/iptables --wait -t filter -F SPARE, run /usr/bin/iptables --wait -t filter -X SPARE]

  - title: a built-in chain is not emptied on the way to a failure
    state: iptables.chain_absent
    arguments: {name: INPUT}
    error: built-in chain

  - title: only a built-in chain has a policy
    state: iptables.set_policy
    arguments: {chain: WEB, policy: DROP}
    error: only a built-in chain

  - title: an empty chain needs no flush
    state: iptables.flush
    arguments: {chain: WEB}
    steps: []

  - title: only the missing pairs of addresses are added
    state: iptables.append
    host: {commands: {"iptables --wait -t filter -C INPUT --source 10.0.0.1 -d 10.1.0.2": ""}}
    arguments: {chain: INPUT, source: "10.0.0.1,10.0.0.2", d: [10.1.0.1, 10.1.0.2]}
    steps:
      - iptables -t filter -A INPUT --source 10.0.0.1 -d 10.1.0.1
      - iptables -t filter -A INPUT --source 10.0.0.2 -d 10.1.0.1
      - iptables -t filter -A INPUT --source 10.0.0.2 -d 10.1.0.2

  - title: quotes and empty text give the words that Salt's rules have
    state: iptables.append
    arguments:
      chain: WEB
      rules: [{log-prefix: "'fw:'"}, {log-prefix: "'fw: '"}, {log-prefix: '"fw: "'}, {log-prefix: "it's"}, {comment: ""},
        {comment: null}, {comment: 'a "b" c'}, {comment: "'q'"}]
    steps:
      - "iptables -t filter -A WEB --log-prefix fw:"
      - |-
        iptables -t filter -A WEB --log-prefix "'fw: '"
      - 'iptables -t filter -A WEB --log-prefix "fw: "'
      - iptables -t filter -A WEB --log-prefix "it's"
      - iptables -t filter -A WEB -m comment --comment ""
      - iptables -t filter -A WEB -m comment --comment None
      - iptables -t filter -A WEB -m comment --comment "a b c"
      - iptables -t filter -A WEB -m comment --comment "'q'"
