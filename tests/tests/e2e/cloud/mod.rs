//! Cloud machines. The driver of examples/provision makes minions on this host, and `with_moto` has the real drivers.

mod files;
mod with_moto;

use std::process::Command;

use brine_tests::{Background, Fleet, MASTER, Reply, binary, wait_until};
use serde_json::{Value, json};

use crate::support::{gate, key_list, keys};

/// A master with the example's trees, the provider `here` with these further settings, and the profile `web`.
fn fleet(settings: &str, more: &Value) -> Fleet {
    let fleet = Fleet::configured(&format!("auto_accept: no\n{settings}"), &[]);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/provision");
    let trees = [format!("{example}/states"), format!("{example}/pillar")];
    assert!(Command::new("cp").arg("-R").args(trees).arg(fleet.root()).status().unwrap().success());
    let mut provider = json!({
        "driver": "local", "folder": "@ROOT@/cloud", "program": binary("minion"), "minion": {"master": fleet.address.ip().to_string()},
    });
    provider.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fleet.write("master/cloud.providers", &json!({"here": provider}).to_string());
    fleet.write("master/cloud.profiles", "web: {provider: here, size: small}");
    fleet
}

fn cloud(fleet: &Fleet, words: &str) -> Reply {
    fleet.master(&[&["cloud"], &words.split(' ').collect::<Vec<_>>()[..]].concat())
}

/// The folders of the example driver's machines.
fn machines(fleet: &Fleet) -> Vec<String> {
    let homes = fleet.path("cloud").read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = homes
        .filter(|home| home.path().join("machine.json").exists())
        .map(|home| home.file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn is_served(fleet: &Fleet, name: &str) -> bool {
    fleet.exists(&format!("cloud/{name}/root/index.html"))
}

/// Whether the driver that made the machine has ended. Until then, the machine would die with the master.
fn has_outlived_its_driver(fleet: &Fleet, name: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", fleet.read(&format!("cloud/{name}/pid")).trim()));
    let drivers = fleet.processes_with("_extensions/local");
    status.is_ok_and(|status| drivers.iter().all(|driver| !status.contains(&format!("PPid:\t{}\n", driver.pid))))
}

#[test]
fn the_example_makes_ten_machines_at_once_and_only_once() {
    // No machine boots until all ten have begun to.
    let boot = "mktemp @ROOT@/booting.XXXXXX; for i in $(seq 1000); do \
                test $(ls @ROOT@ | grep -c booting) = 10 && exit; sleep 0.1; done; exit 1";
    let fleet = fleet("", &json!({"boot": boot}));
    let orchestrate =
        |more: &str| fleet.master(&["orchestrate", "orch.provision", "--out", "json", more]).exits(0).states("_master");
    assert!(orchestrate("test=True").iter().all(|state| state["result"].is_null()));
    assert!(machines(&fleet).is_empty());

    let first = orchestrate("test=False");
    assert_eq!(first.len(), 10);
    for number in 1..=10 {
        assert_eq!(fleet.read(&format!("cloud/web{number}/root/index.html")), format!("Served by web{number}\n"));
    }
    let profile = fleet.master(&["jobs", "profile", "last", "--out", "json"]).exits(0).json();
    assert_eq!(keys(&profile["minions"]["_master"]["parts"]).len(), 3, "{profile}");
    let grains = fleet.run(&["web7", "grains.item", "role", "salt-cloud"]).exits(0).json();
    assert_eq!(
        grains["web7"],
        json!({"role": "web", "salt-cloud": {"driver": "local", "provider": "here:local", "profile": null}})
    );
    assert!(orchestrate("test=False").iter().all(|state| state["changes"] == json!({})));
}

#[test]
fn a_map_is_shown_first_and_made_in_order_and_destroying_it_deletes_keys_and_mine_entries() {
    let fleet = fleet("", &json!({}));
    fleet.write("site.map", "web:\n  - app1:\n      requires: [db1]\n      boot: test -e @ROOT@/cloud/db1/root/index.html\n      join_timeout: 60\n  - db1:\n      minion: {mine_functions: {test.ping: []}}\n");
    cloud(&fleet, "map site.map")
        .exits(2)
        .says("* app1 would be created at here (profile web, size small)")
        .says("nothing was changed");
    cloud(&fleet, "list --map site.map").exits(0).says("absent");
    assert!(machines(&fleet).is_empty());

    let made = cloud(&fleet, "map site.map -y --out json").exits(0).json();
    assert_eq!((&made["app1"]["minion"], &made["db1"]["state"]), (&json!("app1"), &json!("running")));
    let mine = || fleet.master(&["runner", "mine.get", "*", "test.ping", "--out", "json"]).json();
    wait_until("the mine", || mine() == json!({"db1": true}));
    assert_eq!(cloud(&fleet, "list --out json").json()["here"]["local"]["db1"]["managed"], true);
    cloud(&fleet, "map site.map").exits(0).says("exists, and is running");

    cloud(&fleet, "destroy db1").exits(2).says("would be destroyed");
    cloud(&fleet, "destroy --map site.map -y").exits(0);
    assert_eq!((machines(&fleet).len(), mine()), (0, json!({})));
    assert!(!key_list(&fleet).to_string().contains("db1"));
    fleet.master(&["audit"]).says("machine requested").says("machine gone");
    cloud(&fleet, "destroy db1").exits(0).says("db1 is absent");
    // The name is free again.
    cloud(&fleet, "create web db1 -y").exits(0);
}

#[test]
fn only_a_machine_that_brine_made_is_destroyed() {
    let fleet = fleet("", &json!({"deploy": false}));
    cloud(&fleet, "create web own1 own2 -y").exits(0);
    let copy = |name: &str, id: &str| {
        let mut machine: Value = serde_json::from_str(&fleet.read("cloud/own1/machine.json")).unwrap();
        (machine["name"], machine["id"]) = (name.into(), id.into());
        fleet.write(&format!("cloud/{id}/machine.json"), &machine.to_string());
    };
    // Both have the tag of own1, as copies that were launched from it would.
    copy("own1", "twin");
    copy("stranger", "stranger");
    cloud(&fleet, "destroy stranger -y").exits(1).says("Brine did not make it");
    cloud(&fleet, "create web stranger -y").exits(0).says("leaves it alone");
    cloud(&fleet, "list").says("own1 (twin)");
    cloud(&fleet, "destroy own1 -y").exits(0);
    cloud(&fleet, "destroy own1 -y").exits(1).says("twin");
    cloud(&fleet, "forget own2 -y").exits(0);
    cloud(&fleet, "destroy own2 -y").exits(1).says("Brine did not make it");
    assert_eq!(machines(&fleet), ["own2", "stranger", "twin"]);
}

#[test]
fn a_machine_that_is_not_listed_yet_is_not_made_again_and_one_that_has_gone_is() {
    let fleet = fleet("", &json!({}));
    cloud(&fleet, "create web web1 -y").exits(0);
    std::fs::rename(fleet.path("cloud/web1"), fleet.path("elsewhere")).unwrap();
    cloud(&fleet, "create web web1 -y").exits(0).says("does not list it yet");
    cloud(&fleet, "list").says("not listed yet");
    assert!(machines(&fleet).is_empty());
    cloud(&fleet, "create web web1 visibility_timeout=0 -y").exits(0).says("has gone");
    assert!(is_served(&fleet, "web1"));
}

#[test]
fn a_partial_failure_names_what_exists_and_the_next_run_finishes_it() {
    let fleet = fleet("", &json!({}));
    fleet
        .write("cloud/taken/file", "")
        .write("states/site.sls", "x: {cmd.run: [name: test -e @ROOT@/mended -o {{ grains.id }} = good]}");
    fleet.write(
        "site.map",
        &format!(
            "web:\n  good:\n  bad:\n  taken:\n  slow: {{boot: '{}', join_timeout: 0.5}}\n  after: {{requires: taken}}",
            gate("boot")
        ),
    );
    let made = cloud(&fleet, "map site.map -y --out json").exits(1).json();
    for (name, text) in [
        ("bad", "exists and has joined, but its state.apply"),
        ("taken", "was not created"),
        ("slow", "exists, but has not joined"),
        ("after", "requisite"),
    ] {
        assert!(made[name]["Error"].as_str().unwrap().contains(text), "{made}");
    }
    assert_eq!(
        (machines(&fleet), &made["good"]["changed"]),
        (vec!["bad".to_owned(), "good".into(), "slow".into()], &json!(true))
    );

    std::fs::remove_dir_all(fleet.path("cloud/taken")).unwrap();
    fleet.write("mended", "").write("boot", "");
    fleet.await_connected("slow", true);
    let again = cloud(&fleet, "map site.map -y --out json").exits(0).json();
    assert_eq!((&again["bad"]["id"], &again["good"]["changed"]), (&made["bad"]["id"], &json!(false)));
    assert_eq!(machines(&fleet).len(), 5);
}

#[test]
fn a_machine_that_nobody_waits_for_still_runs_its_first_job() {
    let fleet = fleet("", &json!({"boot": gate("boot")}));
    cloud(&fleet, "create web web1 --no-wait -y").exits(0);
    let waiting = fleet.start_master_command(&["cloud", "create", "web", "web2", "-y"]);
    wait_until("web2", || machines(&fleet).len() == 2 && has_outlived_its_driver(&fleet, "web2"));
    fleet.stop(MASTER, "KILL");
    drop(waiting);
    fleet.start(MASTER);
    fleet.write("boot", "");
    wait_until("the highstates", || is_served(&fleet, "web1") && is_served(&fleet, "web2"));
    cloud(&fleet, "create web web1 web2 -y").exits(0).never_says("would be created");
}

#[test]
fn a_lost_answer_never_leads_to_a_second_request_to_a_driver_without_tokens() {
    let fleet = fleet("", &json!({"deploy": false}));
    let driver = fleet.read("states/_extensions/local");
    let fault = "    open(settings['folder'] + '.requests', 'a').write(name + '\\n')\n    if name == 'never':\n        os._exit(1)\n";
    let faulty = driver.replacen("    if home.exists():", &format!("{fault}    if home.exists():"), 1).replacen(
        "    return machine\n",
        "    os._exit(1)\n",
        1,
    );
    fleet.write("states/_extensions/local", &faulty);
    let made = cloud(&fleet, "create web made never -y --out json").exits(1).json();
    assert_eq!(made["made"]["state"], "running");
    assert!(made["never"]["Error"].as_str().unwrap().contains("it is not known whether never"), "{made}");
    cloud(&fleet, "destroy never -y").exits(1).says("it is not known");
    cloud(&fleet, "create web made never --test").exits(0).says("would be followed up");
    assert_eq!(fleet.read("cloud.requests").lines().count(), 2);
}

#[test]
fn a_minion_may_ask_for_machines_but_cannot_steer_the_masters_credentials() {
    let fleet = fleet("peer_run: {admin: ['cloud\\..*']}", &json!({"key": "tiger-42-key"}));
    for id in ["admin", "other"] {
        fleet.add_minion(id, "");
        crate::support::await_key(&fleet, "pending", id);
    }
    fleet.master(&["key", "accept", "*", "-y"]).exits(0);
    ["admin", "other"].iter().for_each(|id| fleet.await_connected(id, true));
    fleet.write(
        "states/more.sls",
        "{% for name in ['a1', 'a2'] %}\n{{ name }}: {cloud.profile: [profile: web, parallel: true]}\n{% endfor %}",
    );
    fleet.run(&["other", "state.sls", "more"]).exits(1).says("peer_run");
    assert!(
        fleet
            .run(&["admin", "state.sls", "more", "test=True"])
            .states("admin")
            .iter()
            .all(|state| state["result"].is_null())
    );
    assert!(machines(&fleet).is_empty());
    fleet.run(&["admin", "state.sls", "more"]).exits(0).never_says("tiger-42");
    assert!(is_served(&fleet, "a1") && is_served(&fleet, "a2"));
    assert_eq!(fleet.run(&["admin", "cloud.has_instance", "a1"]).json()["admin"], true);

    for setting in [
        "endpoint=http://127.0.0.1:1",
        "userdata_file=/etc/hostname",
        "vm_overrides={driver: ec2}",
        "tag={a: 'sdb://x/y'}",
        "vm_overrides={map_data: 'sdb://x/y'}",
    ] {
        fleet.run(&["admin", "cloud.profile", "web", "a3", setting]).exits(1).says("only the master itself");
    }
    for map in [
        "path=/etc/hostname",
        "map_data='{{ 1 }}'",
        "map_data={include: [/etc/hostname]}",
        "map_data={web: [minion: {userdata_file: /etc/hostname}]}",
        "map_data={web: {tag: [driver: ec2]}}",
        "map_data={grains: [a3: {size: 'sdb://x/y'}]}",
    ] {
        fleet.run(&["admin", "cloud.map_run", map]).exits(1).says("only the master itself");
    }
    fleet.run(&["admin", "cloud.map_run", "map_data={web: [auth: {deploy: false}]}"]).exits(0);
    // A setting is never taken for one of the state's own keywords.
    fleet.run(&["admin", "cloud.profile", "web", "a3", "deploy=False", "unless=touch @ROOT@/ran"]).exits(0);
    assert!(!fleet.exists("ran") && !fleet.stored().contains("tiger-42"));
    fleet.run(&["admin", "state.single", "cloud.absent", "a1"]).exits(0);
    assert_eq!(machines(&fleet), ["a2", "a3", "auth"]);
}

#[test]
fn salt_cloud_takes_salts_flags() {
    let fleet = fleet("", &json!({}));
    fleet.write("site.map", "web: [m1]").write("master/cloud", "query.selection: [size]");
    std::fs::create_dir(fleet.path("bin")).unwrap();
    fleet.master(&["link", "@ROOT@/bin"]).exits(0);
    let run = |words: &str| {
        let mut command = fleet.own(Command::new(fleet.path("bin/salt-cloud")));
        command.args(["-c", "master", "--out=json"]).args(words.split(' '));
        Background::start(command).finish()
    };
    assert_eq!(run("-p web p1 p2 --no-deploy").exits(0).json()["p2"]["size"], "small");
    assert_eq!(run("-m site.map -Q").exits(0).json(), json!({"here": {"local": {"m1": "Absent"}}}));
    run("-m site.map -P").exits(2).says("nothing was changed");
    assert_eq!(run("-m site.map -P -y").exits(0).json()["m1"]["minion"], "m1");
    assert_eq!(run("-S").exits(0).json()["here"]["local"]["p1"], json!({"size": "small"}));
    assert_eq!(run("--list-profiles all").json(), json!({"here": {"local": {"web": {"size": "small"}}}}));
    assert_eq!(run("-a show_instance p1").exits(0).json()["p1"]["name"], "p1");
    run("-a stop p1 -y").exits(1).says("these machines cannot stop");
    run("-m site.map -H").exits(2).says("no hard maps");
    run("-d p1 p2 -y").exits(0);
    assert_eq!(machines(&fleet), ["m1"]);
}

#[test]
fn a_machine_is_looked_for_where_it_was_made_and_its_name_everywhere() {
    let fleet = fleet("", &json!({"deploy": false}));
    let profiles = |text: &str| _ = fleet.write("master/cloud.profiles.d/far.conf", text);
    profiles("far: {extends: web, folder: '@ROOT@/far'}");
    cloud(&fleet, "create far a b -y").exits(0);
    cloud(&fleet, "forget b -y").exits(0);
    cloud(&fleet, "create web b -y").exits(0).says("leaves it alone");
    assert!(machines(&fleet).is_empty());

    profiles("far: {extends: web, folder: '@ROOT@/farther'}");
    cloud(&fleet, "destroy a -y").exits(1).says("have changed since it was made");
    profiles("");
    cloud(&fleet, "destroy a -y").exits(0);
    assert!(!fleet.exists("far/a"));
}
