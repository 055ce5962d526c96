use std::process::Command;

use brine_tests::contract::Target;
use brine_tests::{Background, Fleet, MASTER, binary};
use serde_json::json;

use crate::Host;

/// What a cloud's image would have: cloud-init. nginx is only in apt's cache, since the machines have no mirror.
const IMAGE: &str = "mkdir /tmp/image; cd /var/cache/apt/archives
    for package in *.deb; do dpkg -x $package /tmp/image; done; rm *.deb";
const PACKED: &str =
    "cp -a --parents /var/lib/apt/lists /var/cache/apt/archives /etc/apt/apt.conf.d /tmp/image; tar -c -C /tmp/image .";
const NGINX: &str = "
nginx:
  pkg.installed: [install_recommends: False, refresh: False]
  service.running: [require: [pkg: nginx]]
/var/www/html/index.html:
  file.managed:
    - contents: {{ grains.id }} is a {{ grains.role }} and {{ salt['file.read']('/etc/greeting') }}
    - require: [pkg: nginx]
";

#[test]
#[ignore = "needs root"]
fn three_machines_go_from_nothing_to_serving_nginx_through_cloud_init() {
    let (network, fleet) = (Host::bare(), Fleet::unstarted());
    network.output(
        "ip link add lan up type bridge; ip address add 192.0.2.1/24 dev lan; rm -f /var/cache/apt/archives/*.deb",
    );
    network.fetch(&["cloud-init"]);
    network.output(IMAGE);
    network.fetch(&["nginx"]);
    let mut pack = network.command("exec");
    pack.args(["sh", "-ec", PACKED]).stdout(std::fs::File::create(fleet.path("image.tar")).unwrap());
    assert!(pack.status().unwrap().success());

    let names = ["web1", "web2", "web3"];
    // These end the hosts that the driver starts, even if the test fails.
    let machines = names.map(|name| Host { name: format!("{}-{name}", network.name) });
    let tests = env!("CARGO_MANIFEST_DIR");
    let provider = json!({"lab": {
        "driver": "testhosts", "testhost": format!("{tests}/testhost.sh"), "image": "@ROOT@/image.tar", "folder": "@ROOT@",
        "network": network.init_pid(), "prefix": network.name, "minion": {"master": "192.0.2.1", "drift": "off"}, "join_timeout": 100,
    }});
    fleet
        .configure(MASTER, "{interface: 192.0.2.1, auto_accept: no}")
        .write("master/cloud.providers", &provider.to_string())
        .write("master/cloud.profiles", "web: {provider: lab, grains: {role: web server}, userdata_file: greet.yaml}")
        .write("master/greet.yaml", "#cloud-config\nruncmd: ['printf grüßt >/etc/greeting']\n")
        .write("site.map", "web: [web1, web2, web3]")
        .write("states/top.sls", "base: {'role:web server': [{match: grain}, nginx]}")
        .write("states/nginx.sls", NGINX);
    std::fs::create_dir(fleet.path("states/_extensions")).unwrap();
    std::fs::copy(format!("{tests}/cloud/testhosts"), fleet.path("states/_extensions/testhosts")).unwrap();
    let mut master = fleet.own(Command::new("nsenter"));
    master.args(["--net", "--target", &network.init_pid()]).arg(binary(MASTER)).args(["-c", "master", "serve"]);
    fleet.start_as(MASTER, master);
    fleet.await_master(MASTER);

    let created = fleet.master(&["cloud", "map", "site.map", "-y", "--profile"]);
    if created.code != Some(0) {
        let log = machines[0].bash("journalctl --unit boot | tail -n 30; tail /var/log/cloud-init-output.log").text();
        panic!("{}\n{log}", created.text());
    }
    created.says("boot").says("converge");
    for (number, name) in (11..).zip(names) {
        let get = format!(r"exec 3<>/dev/tcp/192.0.2.{number}/80; printf 'GET / HTTP/1.0\r\n\r\n' >&3; tail -n 1 <&3");
        assert_eq!(network.output(&get), format!("{name} is a web server and grüßt"));
    }
    machines[0].output("systemctl is-enabled brine-minion; grep -q drift /etc/brine/minion.d/cloud.yaml");
    // Whoever reads the user data later can neither join with its token nor fetch the minion.
    let again = r#"eval "$(grep -E '^(token|token_hash|masters)=' /var/lib/cloud/instance/scripts/zz-brine-join.sh)"
        curl --silent --output /dev/null --write-out '%{http_code}' "http://$masters/minion/$token_hash/$(uname -m)""#;
    assert_eq!(machines[0].output(again), "403");

    fleet.master(&["cloud", "map", "site.map"]).exits(0).says("web3 (").never_says("would");
    fleet.master(&["cloud", "destroy", "--map", "site.map", "-y"]).exits(0);
    fleet.master(&["key", "list", "--out", "json"]).never_says("web");
    let mut probe = machines[0].command("exec");
    probe.arg("true");
    Background::start(probe).finish().exits(1).says("is not up");
}
