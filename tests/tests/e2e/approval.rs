//! A minion gains no secret by changing its own grains.

use brine_tests::{Background, Fleet, MASTER, Reply, wait_until};
use serde_json::json;

const SECRET: &str = "only-for-the-databases";

fn fleet_with_secrets(minions: &[&str]) -> Fleet {
    let fleet = Fleet::of(&[]);
    fleet.write("pillar/top.sls", "base: {'*': [common], 'G@role:db or G@roles:db': [db]}\n");
    fleet.write("pillar/common.sls", "api_token: everyone-has-this-one\nrelease: {{ grains.osrelease }}\n");
    fleet.write("pillar/db.sls", &format!("db_password: {SECRET}\n"));
    for minion in minions {
        fleet.join(minion, "grains: {role: web}");
        pillar(&fleet, minion).exits(0).never_says(SECRET);
    }
    fleet
}

fn pillar(fleet: &Fleet, minion: &str) -> Reply {
    fleet.call(minion, &["pillar.raw"])
}

fn set_own(fleet: &Fleet, minion: &str, name: &str, value: &str) {
    fleet.call(minion, &["grains.setval", name, value]).exits(0);
}

#[test]
fn a_grain_that_wins_a_secret_fails_the_pillar_until_it_is_approved() {
    let fleet = fleet_with_secrets(&["web1"]);
    set_own(&fleet, "web1", "osrelease", "99");
    assert_eq!(pillar(&fleet, "web1").exits(0).json()["local"]["release"], 99);

    set_own(&fleet, "web1", "role", "db");
    pillar(&fleet, "web1").exits(1).says("its grains `role`,").says("master grains approve web1").never_says(SECRET);
    fleet.write("states/app.sls", "app: test.succeed_with_changes\n");
    fleet.run(&["web1", "state.apply", "app"]).exits(1).says("`role`").never_says("succeed_with_changes");
    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    pillar(&fleet, "web1").exits(1).never_says(SECRET);

    let listed = fleet.master(&["grains", "list", "--out", "json"]).exits(0).json();
    assert_eq!(
        (&listed["web1"]["refused"], &listed["web1"]["grains"]["role"]),
        (&json!(true), &json!({"old": "web", "new": "db"}))
    );
    fleet.master(&["grains", "approve", "web1"]).exits(2).says("role: web -> db").says("nothing was changed");
    fleet.master(&["grains", "approve", "nobody", "-y"]).exits(2).says("no accepted key matches");
    fleet.master(&["grains", "approve", "web*", "-y"]).exits(0);
    pillar(&fleet, "web1").exits(0).says(SECRET);
    fleet.master(&["audit"]).says("pillar refused").says("grains approved");
}

#[test]
fn a_grain_that_won_nothing_when_it_was_set_wins_nothing_later() {
    let fleet = fleet_with_secrets(&["web1"]);
    set_own(&fleet, "web1", "role", "vault");
    pillar(&fleet, "web1").exits(0);
    fleet.write("pillar/top.sls", "base: {'*': [common], 'G@role:vault': [db]}\n");
    pillar(&fleet, "web1").exits(1).says("`role`").never_says(SECRET);
}

#[test]
fn a_template_that_picks_by_grain_is_guarded_and_a_random_secret_is_no_gain() {
    let fleet = fleet_with_secrets(&["web1"]);
    let picked = format!("{{{{ {{'db': '{SECRET}'}}.get(grains.role, 'pw1') }}}}");
    fleet.write(
        "pillar/common.sls",
        &format!("session_secret: {{{{ salt['file.read']('/proc/sys/kernel/random/uuid') }}}}\npassword: {picked}\n"),
    );
    fleet.write("pillar/top.sls", "base: {'*': [common]}\n");
    set_own(&fleet, "web1", "rack", "7");
    pillar(&fleet, "web1").exits(0).says("pw1");
    set_own(&fleet, "web1", "role", "db");
    pillar(&fleet, "web1").exits(1).says("its grains `role`,").never_says(SECRET);
}

#[test]
fn a_fixed_secret_in_the_place_of_a_random_one_is_a_gain_and_an_address_beside_a_secret_is_none() {
    let fleet = fleet_with_secrets(&["web1"]);
    let random = "{{ salt['file.read']('/proc/sys/kernel/random/uuid') | trim }}";
    let beside = "credentials: {host: {{ grains.get('ip', 'a') }}, password: for-everyone}";
    fleet.write("pillar/common.sls", &format!("db_password: {random}\n{beside}\n"));
    set_own(&fleet, "web1", "ip", "10.0.0.6");
    pillar(&fleet, "web1").exits(0).says("10.0.0.6");
    set_own(&fleet, "web1", "role", "db");
    pillar(&fleet, "web1").exits(1).never_says(SECRET);
    fleet.write("pillar/db.sls", &format!("db_password: {SECRET} {random}\n"));
    pillar(&fleet, "web1").exits(1).never_says(SECRET);

    // Once it has taken the grain back, approving its address does not let that grain in.
    set_own(&fleet, "web1", "role", "web");
    pillar(&fleet, "web1").exits(0);
    fleet.master(&["grains", "approve", "web1", "-y"]).exits(0).never_says("role");
    set_own(&fleet, "web1", "role", "db");
    pillar(&fleet, "web1").exits(1).never_says(SECRET);
}

fn fleet_with_environments() -> Fleet {
    let fleet = Fleet::configured("pillar_roots: {prod: [../prod], staging: [../staging]}", &[]);
    for environment in ["prod", "staging"] {
        fleet.write(&format!("{environment}/top.sls"), &format!("{environment}: {{'*': [app]}}\n"));
        fleet.write(&format!("{environment}/app.sls"), &format!("{environment}_password: of-{environment}\n"));
    }
    fleet
}

fn set_pillarenv(fleet: &Fleet, name: &str) {
    fleet.stop("web1", "TERM");
    fleet.await_connected("web1", false);
    fleet.configure("web1", &format!("pillarenv: {name}\ngrains: {{stage: {name}}}")).start("web1");
    // The setting is reported together with the grains.
    wait_until("the report", || fleet.run(&["-G", &format!("stage:{name}"), "test.ping"]).code == Some(0));
}

#[test]
fn a_pillarenv_that_is_set_after_the_first_render_holds_until_another_is_approved() {
    let fleet = fleet_with_environments();
    fleet.join("web1", "");
    pillar(&fleet, "web1").exits(0).says("of-prod");
    let ask = |name: &str| fleet.call("web1", &["pillar.items", "unmask=True", &format!("pillarenv={name}")]);
    set_pillarenv(&fleet, "staging");
    ask("prod").exits(1).never_says("of-prod");

    set_pillarenv(&fleet, "prod");
    fleet.write("states/app.sls", "app: test.succeed_with_changes\n");
    fleet.run(&["web1", "state.apply", "app", "saltenv=prod"]).exits(1).says("`pillarenv=` of its own");
    fleet.master(&["grains", "approve", "web1", "-y"]).exits(0).says("pillarenv=prod");
    fleet.call("web1", &["state.apply", "app", "pillar={a: 1}"]).exits(0);
    ask("staging").exits(1).never_says("of-staging");
}

#[test]
fn a_rollout_approves_a_grain_only_where_it_got_to() {
    let fleet = fleet_with_secrets(&["web1", "web2"]);
    let jid = fleet.submit(&["web*", "grains.setval", "role", "db", "--batch", "1", "--batch-wait", "600s"]);
    wait_until("the first host", || pillar(&fleet, "web1").text().contains(SECRET));
    fleet.master(&["jobs", "kill", &jid]).exits(0);
    set_own(&fleet, "web2", "role", "db");
    pillar(&fleet, "web2").exits(1).never_says(SECRET);
}

#[test]
fn a_nested_run_that_does_not_compile_fails_its_state() {
    let fleet = Fleet::of(&["web1"]);
    fleet.write("states/outer.sls", "nested: {module.run: [state.apply: [missing]]}\n");
    fleet.run(&["web1", "state.apply", "outer"]).exits(1).says("`state.apply` reported a failure");
}

#[test]
fn a_minion_with_a_pillarenv_does_not_help_itself_to_another() {
    let fleet = fleet_with_environments();
    fleet.join("web1", "pillarenv: staging");
    pillar(&fleet, "web1").exits(0).says("of-staging");
    let ask = || fleet.call("web1", &["pillar.items", "unmask=True", "pillarenv=prod"]);
    ask().exits(1).says("`pillarenv=` of its own").never_says("of-prod");
    fleet.run(&["web1", "pillar.items", "pillarenv=prod"]).exits(0).says("prod_password");
    fleet.master(&["grains", "approve", "web1", "-y"]).exits(0).says("with pillarenv=prod");
    ask().exits(0).says("of-prod");
}

#[test]
fn a_job_that_is_refused_or_not_delivered_approves_nothing() {
    let fleet = fleet_with_secrets(&["web1"]);
    fleet.run(&["web1", "grains.setval", "role", "db", "bogus=1"]).exits(1);
    fleet.stop("web1", "TERM");
    fleet.await_connected("web1", false);
    fleet.run(&["web1", "grains.setval", "role", "db"]).exits(3);
    set_own(&fleet, "web1", "role", "db");
    pillar(&fleet, "web1").exits(1).never_says(SECRET);
}

#[test]
fn a_minions_own_pillar_argument_wins_no_secret_either() {
    let fleet = fleet_with_secrets(&["web1"]);
    fleet.write(
        "pillar/common.sls",
        &format!("{{% if pillar.get('tier') == 'db' %}}db_password: {SECRET}{{% endif %}}\nport: 80\n"),
    );
    let ask = |overrides: &str| fleet.call("web1", &["pillar.items", "unmask=True", &format!("pillar={overrides}")]);
    ask("{port: 81, password: its-own-secret}").exits(0).says("its-own-secret");
    ask("{tier: db}").exits(1).says("`pillar=` of its own").never_says(SECRET);
    fleet.run(&["web1", "pillar.items", "pillar={tier: db}"]).exits(0).says("db_password");
    fleet.master(&["grains", "approve", "web1", "-y"]).exits(0).says("tier");
    ask("{tier: db}").exits(0).says(SECRET);
}

#[test]
fn what_an_operators_job_sets_is_approved() {
    let fleet = fleet_with_secrets(&["web1", "web2"]);
    let cases: [(&[&str], &[&str]); 3] = [
        (&["grains.setval", "role", "db"], &["grains.setvals", "{role: web}"]),
        (&["grains.append", "roles", "db"], &["grains.remove", "roles", "db"]),
        (&["state.single", "grains.present", "name=role", "value=db"], &["grains.delkey", "role"]),
    ];
    for (grant, withdraw) in cases {
        fleet.run(&[&["web1"], grant].concat()).exits(0);
        pillar(&fleet, "web1").exits(0).says(SECRET);
        fleet.run(&[&["web1"], withdraw].concat()).exits(0);
        fleet.call("web1", grant).exits(0);
        pillar(&fleet, "web1").exits(1).never_says(SECRET);
        fleet.call("web1", withdraw).exits(0);
    }

    // It joins the target of a job that was meant for others.
    set_own(&fleet, "web2", "rack", "7");
    fleet.stop("web2", "TERM");
    fleet.start("web2");
    wait_until("the master to hear of it", || fleet.run(&["-G", "rack:7", "test.ping"]).code == Some(0));
    fleet
        .run(&["-G", "rack:7", "cmd.run", "true", "env={DB_PASSWORD: for-rack-seven}"])
        .exits(2)
        .says("master grains approve");
    fleet.run(&["-G", "rack:7", "grains.setval", "role", "db"]).exits(0);
    pillar(&fleet, "web2").exits(1).never_says(SECRET);
    fleet.run(&["-I", "db_password:*", "test.ping"]).exits(2).says("web2 was left out");
}

#[test]
fn a_join_token_fixes_a_new_hosts_grains() {
    let fleet = fleet_with_secrets(&[]);
    fleet.master(&["key", "token", "--grain", "role"]).exits(2).says("NAME=VALUE");
    for (id, role) in [("db1", "db"), ("web1", "web")] {
        let token = fleet.master(&["key", "token", "--grain", &format!("role={role}")]).exits(0).text();
        fleet.write(&format!("{id}/minion.yaml"), "data_dir: data\n");
        let join = ["join", &fleet.address.to_string(), "--id", id, "--token", token.trim()];
        Background::start(fleet.command("minion", id, &join)).finish().exits(0);
        assert_eq!(fleet.call(id, &["grains.get", "role"]).json()["local"], role);
    }
    pillar(&fleet, "db1").exits(0).says(SECRET);
    set_own(&fleet, "web1", "role", "db");
    pillar(&fleet, "web1").exits(1).says("`role`").never_says(SECRET);
}
