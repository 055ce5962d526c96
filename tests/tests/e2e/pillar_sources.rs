//! The built-in sources of `ext_pillar` other than git, `extension_modules`, and `pillar.explain`.

use std::net::TcpListener;
use std::process::Command;

use brine_tests::{Background, Fleet, MASTER, Reply, wait_until};
use serde_json::{Value, json};

fn pillar(fleet: &Fleet, minion: &str) -> Value {
    fleet.run(&[minion, "pillar.items", "unmask=True"]).exits(0).json()[minion].take()
}

#[test]
fn files_and_nodegroups_become_pillar() {
    let fleet = Fleet::unstarted();
    for (path, text) in [
        ("nodegroups/web/conf/a.txt", "group\n"),
        ("nodegroups/web/conf/b.txt", "group\n\n"),
        ("nodegroups/db/other", "no"),
        ("hosts/web1/conf/a.txt", "own\n"),
        ("hosts/web1/conf/kept.pem", "kept\n"),
        ("hosts/web1/data", "#!jinja|yaml\nid: {{ grains.id }}\n"),
        ("hosts/web10/stranger", "no"),
    ] {
        fleet.write(&format!("states/files/{path}"), text);
    }
    std::os::unix::fs::symlink("conf", fleet.path("states/files/hosts/web1/linked")).unwrap();
    let sources =
        "[nodegroups: , file_tree: {root_dir: '@ROOT@/states/files', keep_newline: ['conf/*.pem'], template: true}]";
    fleet
        .configure(MASTER, &format!("nodegroups: {{web: 'web*', db: 'db*', all: 'G@id:*'}}\next_pillar: {sources}"))
        .start(MASTER);
    fleet.join("web1", "");
    let conf = json!({"a.txt": "own", "b.txt": "group\n", "kept.pem": "kept\n"});
    assert_eq!(
        pillar(&fleet, "web1"),
        json!({"nodegroups": ["web", "all"], "conf": conf, "data": {"id": "web1"}, "linked": {}})
    );
    assert_eq!(fleet.run(&["web1", "cp.list_master"]).json()["web1"], json!([]));
    let explained = fleet.run(&["web1", "pillar.explain", "conf:a.txt"]).json();
    assert_eq!(
        explained["web1"]["set_by"][1],
        json!({"source": fleet.expand("@ROOT@/states/files/hosts/web1"), "outcome": "won"})
    );

    std::fs::remove_dir_all(fleet.path("states/files")).unwrap();
    fleet.run(&["web1", "pillar.items"]).exits(1).says("does not exist");
    fleet.stop(MASTER, "TERM");
    fleet.configure(MASTER, "ext_pillar: [file_tree: {root_dir: typo}]").start(MASTER);
    fleet.await_connected("web1", true);
    fleet.run(&["web1", "pillar.items"]).exits(1).says("the folder typo does not exist");
    fleet.configure(MASTER, "ext_pillar: [file_tree: {root_dir: '@ROOT@/states'}]");
    fleet.master(&["check-config"]).exits(2).says("every minion could read all pillar");
}

#[test]
fn the_master_alone_uses_its_extension_modules() {
    let fleet = Fleet::unstarted();
    fleet.write(
        "modules/pillar/cmdb.py",
        "def ext_pillar(minion, pillar, rack):\n    return {'rack': __salt__['site.name']() + rack}",
    );
    fleet.write("modules/modules/site.py", "def name():\n    return 'ams-'");
    fleet.write("states/step.sls", "step: {test.nop: [name: {{ salt['site.name']() }}]}");
    fleet.configure(MASTER, "extension_modules: ../modules\next_pillar: [cmdb: r1]").start(MASTER);
    fleet.join("web1", "");
    assert_eq!(pillar(&fleet, "web1"), json!({"rack": "ams-r1"}));
    fleet.master(&["orchestrate", "step"]).exits(0).says("ams-");
    fleet.run(&["web1", "site.name"]).exits(1).says("not available");
}

#[test]
fn the_pillar_follows_the_saltenv_if_it_is_told_to() {
    let fleet = Fleet::unstarted();
    for name in ["base", "dev"] {
        fleet
            .write(&format!("{name}/top.sls"), &format!("{name}: {{'*': [data]}}"))
            .write(&format!("{name}/data.sls"), &format!("{name}: 1"));
    }
    fleet.write("states/keys.sls", "keys: {test.nop: [name: {{ pillar | join('+') }}]}");
    let roots = "file_roots: {dev: [../states]}\npillar_roots: {base: [../base], dev: [../dev]}";
    fleet.configure(MASTER, &format!("{roots}\npillarenv_from_saltenv: true")).start(MASTER);
    fleet.join("web1", "");
    fleet.join("web2", "saltenv: dev");
    let keys =
        |id, more: &[&str]| fleet.run(&[&[id, "state.apply", "keys"], more].concat()).state(id, "keys")["name"].take();
    assert_eq!([keys("web1", &[]), keys("web1", &["saltenv=dev"]), keys("web2", &[])], ["base+dev", "dev", "dev"]);
    assert_eq!(keys("web2", &["pillarenv=base"]), "base");
}

#[test]
fn an_explanation_names_each_source_in_order_and_no_value_that_lost() {
    let fleet = Fleet::of(&["web1"]);
    fleet.write("pillar/top.sls", "base: {'*': [common, web, db]}");
    fleet.write("pillar/common.sls", "app:\n  port: 80\n  pin: OthersOnly\n  user: www\nflat: {inner: 1}");
    fleet
        .write("pillar/web.sls", "include: [ports: {key: app}]\napp:\n  pin: 7\nflat: 2")
        .write("pillar/ports.sls", "port: 8080");
    fleet.write("pillar/db.sls", "app: {}");
    let explain =
        |arguments: &[&str]| fleet.run(&[&["web1", "pillar.explain"], arguments].concat()).never_says("OthersOnly");
    let set_by = |arguments: &[&str]| {
        let origins = explain(arguments).exits(0).json()["web1"]["set_by"].take();
        let line = |it: &Value| {
            format!("{} {} {}", it["source"], it["outcome"], it["keys"]).replace('"', "").replace(" null", "")
        };
        origins.as_array().unwrap().iter().map(line).collect::<Vec<_>>()
    };
    assert_eq!(set_by(&["app:port"]), ["common.sls:2 in base overridden", "ports.sls:1 in base won"]);
    assert_eq!(
        set_by(&["app:pin", "pillar={app: {pin: 9}}"])[1..],
        ["web.sls:3 in base overridden", "the argument `pillar` won"]
    );
    assert_eq!(
        set_by(&["app"])[..2],
        ["common.sls:1 in base merged [app:user]", "ports.sls:1 in base merged [app:port]"]
    );
    assert_eq!(set_by(&["flat:inner"]), ["common.sls:5 in base overridden", "web.sls:4 in base removed"]);
    assert_eq!(explain(&["app:port"]).json()["web1"]["value"], "**********");
    assert_eq!(explain(&["app:port", "unmask=True"]).json()["web1"]["value"], 8080);
    explain(&["app:nothing"]).exits(1).says("no file or source sets `app:nothing`");
}

/// Vault in development mode, with a key-value engine of each version. `tests/vault.sh` says where the program is.
struct Vault<'a> {
    fleet: &'a Fleet,
    url: String,
    server: Background,
}

impl<'a> Vault<'a> {
    fn command(fleet: &Fleet, arguments: &str) -> Command {
        let mut command = fleet.own(Command::new(std::env::var("BRINE_TEST_VAULT").expect("tests/vault.sh sets this")));
        command.args(shlex::split(&fleet.expand(arguments)).unwrap()).env("HOME", fleet.root());
        command
    }

    fn start(fleet: &'a Fleet) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let options =
            format!("-dev-tls -dev-tls-cert-dir=@ROOT@ -dev-root-token-id=root-token -dev-listen-address={address}");
        let server = Background::start(Self::command(fleet, &format!("server {options}")));
        let vault = Self { fleet, url: format!("https://{address}"), server };
        wait_until("Vault", || vault.attempt("kv put secret/db password=KeptInVault1 port=5432").code == Some(0));
        vault.run("secrets enable -version=1 -path=old/kv kv");
        vault.run("kv put old/kv/minions/web1 own=OwnValueOfWeb1");
        vault
    }

    fn attempt(&self, arguments: &str) -> Reply {
        let mut command = Self::command(self.fleet, arguments);
        command
            .env("VAULT_ADDR", &self.url)
            .env("VAULT_TOKEN", "root-token")
            .env("VAULT_CACERT", self.fleet.path("vault-ca.pem"));
        Background::start(command).finish()
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        self.attempt(arguments).exits(0).text()
    }

    fn serve(&self, auth: &str, more: &str) {
        let server = format!("{{url: '{}', verify: ../vault-ca.pem}}", self.url);
        self.fleet.write("pillar/top.sls", "base: {'*': [data]}");
        self.fleet.configure(MASTER, &format!("vault: {{server: {server}, auth: {auth}}}\n{more}")).start(MASTER);
        self.fleet.join("web1", "");
    }
}

#[test]
#[ignore = "needs Vault"]
fn with_vault_both_engines_give_secrets_and_a_vault_that_is_down_fails_the_pillar() {
    let fleet = Fleet::unstarted();
    let vault = Vault::start(&fleet);
    vault.run("kv put 'secret/roles/a b' role=OfTheRole");
    let data = "
roles: [a b, none]
by_key: {{ salt['vault.read_secret']('secret/db', 'password') }}
by_api_path: {{ salt.vault.read_secret('secret/data/db', version=1).port }}
version: {{ salt['vault.read_secret']('secret/db', metadata=True).metadata.version }}
by_sdb: {{ salt['sdb.get']('sdb://safe/old/kv/minions/web1/own') }}
by_config: {{ salt['config.get']('address') }}
missing: {{ salt['vault.read_secret']('secret/nothing', 'x', default='absent') }}
names: {{ salt['vault.list_secrets']('secret') | json }}";
    let sources =
        "[vault: 'path=old/kv/minions/{minion}', vault: {path: 'secret/roles/{pillar[roles]}', nesting_key: nested}]";
    fleet.write("pillar/data.sls", data);
    vault.serve(
        "{token: root-token}",
        &format!(
            "ext_pillar: {sources}\noptions: {{safe: {{driver: vault}}, address: 'sdb://safe/secret/db?password'}}"
        ),
    );
    let template = "{{ [pillar.by_key, pillar.by_api_path, pillar.by_sdb, pillar.by_config, pillar.own, pillar.nested.role] | join(' ') }}";
    fleet.write("states/use.sls", &format!("use: {{cmd.run: [name: \"echo {template} | tee @ROOT@/used\"]}}"));
    fleet
        .run(&["web1", "state.apply", "use"])
        .exits(0)
        .never_says("KeptInVault1")
        .never_says("OwnValue")
        .never_says("OfTheRole");
    assert_eq!(fleet.read("used"), "KeptInVault1 5432 OwnValueOfWeb1 KeptInVault1 OwnValueOfWeb1 OfTheRole\n");
    let found = pillar(&fleet, "web1");
    assert_eq!(
        json!([found["version"], found["missing"], found["names"]]),
        json!([1, "absent", {"keys": ["db", "roles/"]}])
    );
    fleet.run(&["web1", "pillar.explain", "own"]).says("old/kv/minions/web1 in Vault");
    fleet.master(&["check", "--sls", "use"]).exits(0);

    for (call, complaint) in [
        ("'secret/nothing'", "Vault has no secret `secret/nothing`"),
        ("'secret/../auth/token/lookup-self', default=1", "is not a path in Vault"),
        ("'auth/token/lookup-self', default=1", "is not in a key-value engine"),
        ("'secret/db', version=2", "Vault has no secret"),
        ("'unmounted/x', default=1", "Vault refused"),
    ] {
        fleet.write("pillar/data.sls", &format!("value: {{{{ salt['vault.read_secret']({call}) }}}}"));
        fleet.run(&["web1", "state.apply", "use"]).exits(1).says(complaint).never_says("root-token");
    }
    fleet.write("pillar/data.sls", "value: {{ salt['vault.read_secret']('secret/db', 'password', default='guess') }}");
    vault.run("operator seal");
    fleet.run(&["web1", "state.apply", "use"]).exits(1).says("Vault is sealed");
    drop(vault.server);
    fleet.run(&["web1", "state.apply", "use"]).exits(1).says("cannot reach Vault");
    fleet.master(&["check", "--no-decrypt"]).never_says("Vault");
    assert!(!fleet.stored().contains("KeptInVault1") && !fleet.log(MASTER).contains("root-token"));
}

#[test]
#[ignore = "needs Vault"]
fn with_vault_an_approle_logs_in_again_and_a_changed_grain_wins_no_secret() {
    let fleet = Fleet::unstarted();
    let vault = Vault::start(&fleet);
    fleet.write("policy.hcl", "path \"secret/data/roles/*\" { capabilities = [\"read\"] }");
    for command in [
        "policy write brine @ROOT@/policy.hcl",
        "auth enable approle",
        "write auth/approle/role/brine token_policies=brine",
        "kv put secret/roles/web word=OfTheWebRole",
        "kv put secret/roles/db word=OfTheDbRole",
    ] {
        vault.run(command);
    }
    let role_id = vault.run("read -field=role_id auth/approle/role/brine/role-id");
    let secret_id = vault.run("write -f -field=secret_id auth/approle/role/brine/secret-id");
    fleet.write(
        "pillar/data.sls",
        "word: {{ salt['vault.read_secret']('secret/roles/' ~ grains.get('role', 'web'), 'word') | base64_encode }}",
    );
    vault.serve(&format!("{{method: approle, role_id: '{role_id}', secret_id: '{secret_id}'}}"), "");
    fleet.run(&["web1", "pillar.ls"]).exits(0);
    vault.run("lease revoke -sync -prefix auth/approle/login");
    fleet.run(&["web1", "pillar.ls"]).exits(0).says("word");

    fleet.call("web1", &["grains.setval", "role", "db"]).exits(0);
    fleet.run(&["web1", "pillar.ls"]).exits(1).says("master grains approve web1");
    fleet.write("pillar/data.sls", "word: {{ salt['vault.read_secret']('secret/db', default={}) }}");
    fleet.run(&["web1", "pillar.ls"]).exits(1).says("permission denied");
}
