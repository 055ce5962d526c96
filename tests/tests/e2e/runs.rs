//! State runs through a master.

use brine_tests::{Fleet, MASTER, wait_until};
use serde_json::{Value, json};

use crate::support::{command, gate, keys, summary};

fn site() -> Fleet {
    let fleet = Fleet::of(&["web1", "db1"]);
    fleet
        .write("states/top.sls", "base:\n  '*': [common]\n  'web*': [nginx]\n  'I@role:db': [db]\n")
        .write("states/common.sls", "motd:\n  file.managed:\n    - name: {{ grains.host_dir }}/motd\n    - source: salt://motd\n")
        .write("states/motd", "hello\n")
        .write("states/db.sls", "db: test.nop\n")
        .write(
            "states/nginx/init.sls",
            "#!tera|yaml\nsite:\n  file.managed:\n    - name: {{ grains.host_dir }}/site\n    - contents: port {{ pillar.port }}\n",
        )
        .write("pillar/top.sls", "base:\n  web1: [web]\n  db1: [db]\n")
        .write("pillar/web.sls", "port: 8080\n")
        .write("pillar/db.sls", "role: db\nowner: {{ grains.id }}\n");
    fleet
}

#[test]
fn the_top_file_gives_each_minion_its_own_states_and_a_second_run_changes_nothing() {
    let fleet = site();
    let first = fleet.run(&["*", "state.apply"]).exits(0).json();
    assert_eq!(
        (summary(&first["web1"]), summary(&first["db1"])),
        ("motd:true site:true".into(), "motd:true db:true".into())
    );
    assert_eq!((fleet.read("web1/host/site"), fleet.read("db1/host/motd")), ("port 8080\n".into(), "hello\n".into()));
    assert!(!fleet.exists("db1/host/site"));

    let second = fleet.run(&["*", "state.apply"]).exits(0);
    for state in [second.states("web1"), second.states("db1")].concat() {
        assert_eq!(state["changes"], json!({}), "{state}");
    }
    assert_eq!(fleet.run(&["web1", "state.show_top"]).json(), json!({"web1": {"base": ["common", "nginx"]}}));
}

#[test]
fn a_result_has_salts_shape_and_is_stored() {
    let fleet = site();
    let returned = fleet.run(&["web*", "state.sls", "nginx"]).exits(0).json();
    let key = fleet.expand("file_|-site_|-@ROOT@/web1/host/site_|-managed");
    let state = &returned["web1"][&key];
    for field in ["result", "changes", "comment", "name", "duration", "start_time", "__id__", "__sls__", "__run_num__"]
    {
        assert!(!state[field].is_null(), "{field} is missing from {returned}");
    }
    fleet.stop(MASTER, "TERM").exits(0);
    fleet.start(MASTER);
    assert_eq!(fleet.show("last", "web1")["return"], returned["web1"]);
}

#[test]
fn an_edit_on_the_master_is_seen_by_the_very_next_run() {
    let fleet = site();
    // The same length and modification time each time: only the content tells the versions apart.
    let stamp = fleet.path("states/motd").metadata().unwrap().modified().unwrap();
    for version in ["one  \n", "two  \n", "three\n"] {
        fleet.write("states/motd", version).write("pillar/web.sls", &format!("port: {version}"));
        std::fs::File::options().write(true).open(fleet.path("states/motd")).unwrap().set_modified(stamp).unwrap();
        fleet.run(&["web1", "state.apply"]).exits(0);
        assert_eq!(fleet.read("web1/host/motd"), version);
        assert_eq!(fleet.read("web1/host/site"), format!("port {}\n", version.trim()));
    }
}

#[test]
fn a_run_keeps_the_tree_that_it_began_with() {
    let fleet = Fleet::of(&["m"]);
    let (old, new) = ("old".repeat(200_000), "new".repeat(200_000));
    let copy = "copy:\n  file.managed:\n    - name: @ROOT@/copy\n    - source: salt://large\n";
    fleet.write("states/large", &old).write("states/app.sls", &(command("hold", &gate("go"), &[]) + copy));
    let jid = fleet.submit(&["m", "state.apply", "app"]);
    fleet.write("states/large", &new).write("go", "");
    fleet.wait(&jid).exits(0);
    assert!(fleet.read("copy") == old);
}

#[test]
fn a_dry_run_succeeds_and_changes_nothing() {
    let fleet = site();
    assert_eq!(
        summary(&fleet.run(&["web1", "state.apply", "test=True"]).exits(0).json()["web1"]),
        "motd:null site:null"
    );
    fleet.run(&["web1", "state.apply", "test=Ture"]).exits(1).says("must be True or False");
    fleet.run(&["web1", "state.apply", "tset=True"]).exits(1).says("closest argument is `test`");
    fleet.run(&["web1", "state.apply", ""]).exits(1).says("no SLS is named");
    assert!(!fleet.exists("web1/host/motd"));
}

#[test]
fn each_minion_is_printed_as_it_ends_and_none_waits_for_another() {
    let fleet = Fleet::of(&["slow", "quick"]);
    fleet.write(
        "states/app.sls",
        &format!(
            "{{% if grains.id == 'slow' %}}\n{}{{% endif %}}\nlast: test.nop\n",
            command("hold", &gate("go"), &[])
        ),
    );
    let running = fleet.start_master_command(&["run", "*", "state.sls", "app", "--out", "jsonl"]);
    wait_until("the quick minion's line", || running.stdout_so_far().ends_with('\n'));
    fleet.write("go", "");
    let lines: Vec<Value> =
        running.finish().exits(0).text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().map(|line| line["minion"].as_str().unwrap()).collect::<Vec<_>>(), ["quick", "slow"]);
    assert_eq!(keys(&lines[0]), ["jid", "minion", "status", "return"]);
}

#[test]
fn text_output_has_blocks_diffs_and_a_summary_and_no_colour_in_a_pipe() {
    let fleet = site();
    fleet
        .write("web1/host/motd", "old\n")
        .write("states/bad.sls", "include: [common]\nbroken: test.fail_without_changes\n");
    let reply = fleet.master(&["run", "web1", "state.sls", "bad"]).exits(1).never_says("\x1b");
    let expected = [
        "web1:\n----------\n          ID: motd\n    Function: file.managed\n",
        "-old\n",
        "+hello\n",
        "      Result: False\n",
        "      Source: bad.sls:2\n",
        "Summary for web1\n------------\nSucceeded: 1 (changed=1)\nFailed:    1\n",
        "Total run time:",
        "Slowest states:",
    ];
    expected.into_iter().fold(reply, brine_tests::Reply::says);
    fleet.master(&["--out", "yaml", "run", "*", "test.ping"]).exits(0).says("db1: true\nweb1: true\n");
    fleet.master(&["run", "web1", "cmd.run", "printf '\\033[2J'"]).exits(0).says("\\x1b[2J").never_says("\x1b");
}

#[test]
fn functions_return_data_and_a_failure_exits_1() {
    let fleet = site();
    assert_eq!(fleet.run(&["db1", "grains.get", "id"]).exits(0).json(), json!({"db1": "db1"}));
    assert_eq!(fleet.run(&["db1", "grains.items"]).json()["db1"]["kernel"], "Linux");
    assert_eq!(
        fleet.run(&["db1", "pillar.items", "unmask=True"]).json(),
        json!({"db1": {"role": "db", "owner": "db1"}})
    );
    assert_eq!(fleet.run(&["web1", "pillar.get", "role", "unmask=True"]).json(), json!({"web1": ""}));
    assert_eq!(fleet.run(&["db1", "cmd.run", "echo out; exit 3"]).exits(1).json(), json!({"db1": "out"}));
    fleet.run(&["db1", "test.pnig"]).exits(1).says("closest function is `test.ping`");
    assert_eq!(keys(&fleet.run(&["db1", "state.show_sls", "db"]).exits(0).json()["db1"]), ["db"]);
}

#[test]
fn minion_call_uses_the_masters_tree_and_pillar_with_or_without_its_daemon() {
    let fleet = site();
    assert_eq!(summary(&fleet.call("web1", &["state.apply"]).exits(0).json()["local"]), "motd:true site:true");
    fleet.run(&["web1", "test.ping"]).exits(0);
    fleet.stop("web1", "TERM").exits(0);
    assert_eq!(fleet.call("web1", &["pillar.get", "port", "unmask=True"]).exits(0).json(), json!({"local": 8080}));
    fleet.stop(MASTER, "TERM");
    fleet.call("web1", &["test.ping"]).exits(4).says("nothing listens on UDP");
}

#[test]
fn pillar_stays_out_of_snapshots_and_off_the_disks() {
    let fleet = Fleet::configured("pillar_roots: {base: [../states/secret]}", &["m"]);
    fleet
        .write("states/secret/top.sls", "base: {m: [keys]}\n")
        .write("states/secret/keys.sls", "word: from-the-pillar\n");
    fleet.write("states/.git/config", "url").write("states/app.sls", "a: test.nop\n");
    std::os::unix::fs::symlink("secret/keys.sls", fleet.path("states/link.sls")).unwrap();
    assert_eq!(fleet.run(&["m", "cp.list_master"]).json(), json!({"m": ["app.sls"]}));
    fleet.run(&["m", "state.apply", "app", "pillar={other: from-the-command}"]).exits(0);
    fleet.master(&["jobs", "show", "last"]).says("pillar=****").never_says("from-the-command");

    let mut grep = std::process::Command::new("grep");
    grep.args(["-rlE", "from-the-(pillar|command)"]).args([fleet.path("m/data"), fleet.path("master/data")]);
    assert_eq!(String::from_utf8_lossy(&grep.output().unwrap().stdout), "");
}

#[test]
fn pillar_templates_run_no_commands_unless_allowed_and_cannot_be_given_another_id() {
    let fleet = Fleet::of(&[]);
    fleet
        .write("pillar/top.sls", "base: {'*': [a]}\n")
        .write("pillar/a.sls", "who: {{ salt['cmd.run']('echo ' ~ grains.id) }}\n");
    fleet.join("m", "grains: {id: somebody-else}");
    fleet.run(&["m", "pillar.items"]).exits(1).says("pillar_commands");
    fleet.stop(MASTER, "TERM");
    fleet.configure(MASTER, "pillar_commands: true").start(MASTER);
    fleet.await_connected("m", true);
    assert_eq!(fleet.run(&["m", "pillar.items", "unmask=True"]).exits(0).json(), json!({"m": {"who": "m"}}));
}

#[test]
fn minions_follow_the_masters_settings_for_the_tree_unless_they_have_their_own() {
    let fleet = Fleet::configured("state_top: site.sls\nrenderer: tera|yaml\nfailhard: yes", &["follows"]);
    fleet.join("own", "failhard: no");
    fleet.write("states/site.sls", "base: {'*': [app]}");
    fleet.write("states/app.sls", "{{ 'a-b' | replace(from='-', to='') }}: test.fail_without_changes\nc: test.nop\n");
    let returned = fleet.run(&["*", "state.apply"]).exits(1).json();
    assert_eq!([summary(&returned["follows"]), summary(&returned["own"])], ["ab:false", "ab:false c:true"]);
    assert_eq!(summary(&fleet.call("follows", &["state.apply"]).json()["local"]), "ab:false");
}
