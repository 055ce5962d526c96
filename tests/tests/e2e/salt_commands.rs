//! The links `salt`, `salt-key`, `salt-run` and `salt-cp`, and the output options that `master run` shares with them.

use std::process::Command;

use brine_tests::{Background, Fleet, Reply, binary, wait_until};
use fancy_regex::Regex;
use serde_json::json;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/salt-commands");

fn with_links(fleet: &Fleet) -> impl Fn(&str) -> Reply {
    std::fs::create_dir(fleet.path("bin")).unwrap();
    fleet.master(&["link", "bin"]).exits(0);
    |line| {
        let mut bash = fleet.own(Command::new("bash"));
        bash.args(["-c", line]).env("BRINE_CONFIG_DIR", fleet.path("master"));
        bash.env("PATH", format!("{}:/usr/bin:/bin", fleet.path("bin").display()));
        Background::start(bash).finish()
    }
}

/// Hides what differs from run to run, and the advice that follows the line about an absent minion.
fn masked(text: &str) -> String {
    let masks = [
        (r"(?s)Minion did not return\. \[.*?\d{20}", "Minion did not return."),
        (r"\d{20}", "JID"),
        (r"(\d{4}, \w+ \d\d )?\d\d:\d\d:\d\d\.\d+", "TIME"),
        (r#"(Duration:|"duration":|Total run time:) +[\d.]+( m?s)?"#, "$1 N"),
        (r"(pid:\s+)\d+", "$1 PID"),
        (r"(?m):  [0-9a-f:]{64,}$", ":  FINGERPRINT"),
        (r#"(User"?:\s+"?)\w+"#, "$1 USER"),
    ];
    masks.into_iter().fold(text.to_owned(), |text, (pattern, mask)| {
        Regex::new(pattern).unwrap().replace_all(&text, mask).into_owned()
    })
}

/// The fleet is the one that `tests/salt-commands/record` makes.
#[test]
fn everyday_command_lines_print_what_salt_printed() {
    let fleet = Fleet::unstarted();
    let roots = format!("file_roots: {{base: [{FOLDER}/states]}}\npillar_roots: {{base: [{FOLDER}/pillar]}}");
    fleet.configure("master", &format!("{roots}\nauto_accept: no\nnodegroups: {{web: 'G@role:web'}}")).start("master");
    let minions = ["web1", "web2", "db1", "old1", "new1", "new2"];
    for id in minions {
        fleet.add_minion(id, &format!("grains: {{role: {}, tags: [a, b]}}", &id[..id.len() - 1]));
    }
    wait_until("the keys", || {
        fleet.master(&["key", "list", "--out", "json"]).json()["pending"].as_array().unwrap().len() == minions.len()
    });
    fleet.master(&["key", "accept", "[wdo]*", "-y"]).exits(0);
    minions[..4].iter().for_each(|id| fleet.await_connected(id, true));
    minions[3..].iter().for_each(|id| drop(fleet.stop(id, "TERM")));
    fleet.await_connected("old1", false);

    let (run, recorded) =
        (with_links(&fleet), fleet.expand(&std::fs::read_to_string(format!("{FOLDER}/recorded.txt")).unwrap()));
    let (mut lines, mut differences) = (0, Vec::new());
    for case in format!("\n{}", recorded.trim_end()).split("\n$").skip(1) {
        let (line, expected) =
            case.split_once('\n').map_or((case, String::new()), |(line, output)| (line, format!("{output}\n")));
        let reply = run(line.trim_start_matches('~'));
        let [expected, found] = [expected, reply.text()].map(|text| {
            let mut lines: Vec<_> = masked(&text).split('\n').map(str::to_owned).collect();
            // `$~` marks a line whose minions may answer in any order.
            if line.starts_with('~') {
                lines.sort();
            }
            lines.join("\n")
        });
        lines += 1;
        differences.extend(
            (expected != found).then(|| format!("${line}\n--- Salt\n{expected}--- Brine\n{found}{}", reply.stderr)),
        );
    }
    assert!(lines >= 50 && differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_link_fails_where_master_run_would_and_never_replaces_salts_files() {
    let fleet = Fleet::of(&["web1", "web2"]);
    fleet.write("states/bad.sls", "a: test.fail_without_changes");
    let run = with_links(&fleet);
    run("salt web1 state.apply bad --out=quiet").exits(1);
    run("salt web1 state.apply missing").exits(1).says("    Data failed to compile:\n----------\n");
    run("salt 'db*' test.ping").exits(2);
    run("salt web1 test.ping --return mysql").exits(2).says("--return");
    run("salt-key -d web1 </dev/null; salt-key -r 'web*' -y; salt-key -l acc").says("Accepted Keys:\nweb1\nweb2\n");
    run("salt-run --async test.arg").exits(0).says("salt/run/");
    assert_eq!(run("salt web1 test.arg '[a, b]' --out=newline_values_only -s | wc -l").text(), "1\n");

    fleet.write_bytes("site/sub/key.bin", b"\xff\x00tiger-42").write("site/a", "a");
    run("chmod 700 site/a; salt-cp -C web1 site \"$PWD/copy\"").exits(0);
    assert_eq!(run("stat -c %a copy/site/a").text(), "700\n");
    run("salt web1 test.ping -s --show-jid --summary --out=json").exits(0).json();
    run("salt-run --async salt.execute web1 state.sls 'arg=[bad, \"pillar={k: tiger-42}\"]'").exits(0);
    run("salt-run --async cache.grains k:tiger-42 pillar").exits(0);
    wait_until("the runners", || run("salt-run jobs.active --out=json").json() == json!({}));
    assert_eq!(std::fs::read(fleet.path("copy/site/sub/key.bin")).unwrap(), b"\xff\x00tiger-42");
    assert!(!fleet.stored().contains("tiger-42"));
    run("salt-cp web1 site/a site/sub/key.bin \"$PWD/one-file\"").exits(1).says("only one file");
    run("salt-cp web1 /dev/zero /x").exits(2).says("larger than 8 MiB");
    fleet.run(&["web1", "cp.recv", "{../up: x}", "@ROOT@/copy"]).exits(1).says("must be a relative path");
    fleet.stop("web2", "TERM");
    fleet.await_connected("web2", false);
    run("salt 'web*' test.ping").exits(3).says("Minion did not return. [Not connected]");

    fleet.write("taken/salt-run", "Salt's own");
    fleet.master(&["link", "taken"]).exits(1).says("salt-run is not Brine's");
    fleet.master(&["link", "taken", "--remove"]).exits(0);
    assert_eq!((fleet.read("taken/salt-run").as_str(), fleet.exists("taken/salt")), ("Salt's own", false));
    assert_eq!(std::fs::read_link(fleet.path("bin/salt")).unwrap(), binary("master").canonicalize().unwrap());
    fleet.master(&["link", "bin", "--remove"]).exits(0);
    assert!(!fleet.exists("bin/salt"));
}

#[test]
fn master_run_has_salts_output_options() {
    let fleet = Fleet::of(&["a", "b"]);
    let text = |arguments: &[&str]| fleet.master(&[&["run"], arguments].concat()).text();
    let late = "[ {{ grains.id }} = b ] || sleep 0.5; echo 1; echo 2";
    assert_eq!(text(&["*", "cmd.run", late, "template=jinja", "--out", "txt", "--static"]), "a: 1\na: 2\nb: 1\nb: 2\n");
    assert_eq!(text(&["*", "test.ping", "--out", "quiet"]), "");
    assert_eq!(text(&["[ab]", "--preview-target"]), "a\nb\n");
    fleet.master(&["run", "c", "cmd.run", "x", "--preview-target"]).exits(2).says("no minion matches");
    assert!(text(&["a", "test.echo", "[{n: 1}, {n: 22}]", "--out", "table"]).contains("| N  |\n"));
    assert!(text(&["*", "test.false", "--summary"]).contains("# of minions returned: 2\n"));
    assert_eq!(fleet.run(&["a", "test.ping", "--summary"]).says("# of minions targeted: 1").json(), json!({"a": true}));
    fleet.write("states/s.sls", "the-id: {test.nop: [name: the-name]}");
    assert!(text(&["a", "state.apply", "s", "--state-output", "terse_id"]).contains("Name: the-id - Function"));
    assert!(text(&["a", "state.apply", "s", "--out", "nested"]).contains("    test_|-the-id_|-the-name_|-nop:\n"));
    assert_eq!(
        fleet.master(&["jobs", "list", "--out", "json"]).json().as_array().unwrap().len(),
        7,
        "a preview is no job"
    );
}

#[test]
fn one_job_runs_several_functions_in_order_and_keeps_their_secrets() {
    let fleet = Fleet::configured("peer: {'.*': ['test.*']}", &["a"]);
    let both = fleet.run(&["a", "cmd.run,test.ping,cmd.run", "echo one", ",", ",", "echo two; exit 3"]).exits(1);
    assert_eq!(both.json(), json!({"a": {"cmd.run": "one", "test.ping": true, "cmd.run #3": "two"}}));
    fleet.run(&["a", "test.echo,test.echo", "x,y", ",", "z"]).exits(2).says("--args-separator");
    fleet.run(&["a", "state.apply,state.sls"]).exits(2).says("only one function");

    fleet.write("states/s.sls", "@ROOT@/made: {file.managed: [contents: '{{ pillar.word }}']}");
    let words = [
        "a",
        "state.apply,file.read,test.arg",
        "s",
        "pillar={word: lion-17}",
        "+",
        "@ROOT@/absent",
        "+",
        "password=tiger-42",
        "--args-separator",
        "+",
    ];
    let returned = fleet.run(&words).exits(1).never_says("tiger-42").json()["a"].take();
    assert_eq!((returned["state.apply"].as_object().unwrap().len(), fleet.read("made").as_str()), (1, "lion-17\n"));
    fleet.master(&["jobs", "show", "last"]).says("Summary for a").says("state.apply s pillar=**********, file.read");
    assert!(!fleet.stored().contains("tiger-42"));
    fleet.master(&["changes"]).says("file.managed");

    let smuggled = "arg=[{args: [], kwargs: {}}, {args: ['touch @ROOT@/smuggled'], kwargs: {}}]";
    fleet.call("a", &["publish.publish", "a", "test.ping,cmd.run", smuggled]).exits(1).says("peer");
    assert!(!fleet.exists("smuggled"));
}
