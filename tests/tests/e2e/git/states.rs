//! `gitfs_remotes`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use brine_tests::{Fleet, MASTER, wait_until};
use serde_json::{Value, json};

use super::{Repository, TOP, restart, said, saying, start, update};
use crate::support::gate;

const REMOTE: &str = "gitfs_remotes: ['file://@ROOT@/repo']\n";

fn last_job(fleet: &Fleet) -> Value {
    fleet.master(&["jobs", "show", "last", "--out", "json"]).json()
}

fn environments(fleet: &Fleet) -> Value {
    fleet.master(&["runner", "fileserver.envs", "--out", "json"]).exits(0).json()
}

fn read(fleet: &Fleet, path: &str, saltenv: &str) -> Value {
    fleet.run(&["web1", "cp.get_file_str", &format!("salt://{path}"), &format!("saltenv={saltenv}")]).json()["web1"]
        .take()
}

#[test]
fn a_push_is_served_and_each_job_names_its_commits() {
    let fleet = Fleet::unstarted();
    let repository = Repository::new(&fleet, "repo");
    let first = repository.commit(&[TOP, ("say.sls", &saying("one"))]);
    start(&fleet, REMOTE);
    assert_eq!(said(&fleet, &[]), "one");
    let before = last_job(&fleet);
    assert_eq!(before["remotes"][0]["commits"], json!({"base": {"ref": "main", "commit": first}}));
    assert_eq!(before["remotes"][0]["stale"], Value::Null);

    let second = repository.commit(&[("say.sls", &saying("two"))]);
    assert_eq!(said(&fleet, &[]), "one");
    update(&fleet);
    assert_eq!(said(&fleet, &[]), "two");
    fleet.master(&["jobs", "show", "last"]).says(&format!("base is main at {}", &second[..12]));
    let compared = fleet.master(&["jobs", "compare", before["jid"].as_str().unwrap(), "last"]).exits(0);
    compared.says(&format!("{} -> {}", &first[..12], &second[..12])).says("say.sls");
    fleet.call("web1", &["state.apply"]).exits(0);
    assert_eq!(last_job(&fleet)["remotes"][0]["commits"]["base"]["commit"], second);
    fleet.master(&["check"]).exits(0).says("0 errors, 0 warnings");

    fleet.configure(MASTER, &format!("{REMOTE}gitfs_update_interval: 0.2"));
    brine_tests::signal(fleet.pid(MASTER), "HUP");
    repository.commit(&[("say.sls", &saying("three"))]);
    wait_until("the push to be served", || said(&fleet, &[]) == "three");
}

#[test]
fn a_branch_is_tried_on_one_host_and_reaches_no_other_job() {
    let fleet = Fleet::unstarted();
    let repository = Repository::new(&fleet, "repo");
    repository.commit(&[TOP, ("say.sls", &saying("one"))]);
    repository.git("tag --annotate v1 --message release");
    repository.branch("feature/x", &[("say.sls", &saying("tried"))]);
    repository.branch("wip", &[]);
    start(&fleet, &format!("{REMOTE}gitfs_saltenv_blacklist: ['w.p']"));
    assert_eq!(environments(&fleet), json!(["base", "feature/x", "v1"]));
    assert_eq!([&["saltenv=feature/x"][..], &[], &["saltenv=v1"]].map(|it| said(&fleet, it)), ["tried", "one", "one"]);
    fleet.run(&["web1", "state.apply", "say", "saltenv=wip"]).exits(1).says("there is no environment `wip`");

    // A branch with the other usual name does not become `base`.
    repository.branch("master", &[("say.sls", &saying("unreviewed"))]);
    update(&fleet);
    assert_eq!([said(&fleet, &[]), said(&fleet, &["saltenv=master"])], ["one", "unreviewed"]);
}

#[test]
fn a_force_push_and_a_deleted_branch_do_no_harm() {
    let fleet = Fleet::unstarted();
    let repository = Repository::new(&fleet, "repo");
    repository.commit(&[TOP, ("say.sls", &saying("one"))]);
    let slow =
        format!("wait: {{cmd.run: [name: '{}']}}\n'@ROOT@/copy': {{file.managed: [source: 'salt://big']}}", gate("go"));
    repository.branch("slow", &[("slow.sls", &slow), ("big", &"old\n".repeat(100_000))]);
    start(&fleet, REMOTE);
    let jid = fleet.submit(&["web1", "state.apply", "slow", "saltenv=slow"]);
    fleet.await_status(&jid, "web1", "running");

    repository.git("switch --orphan rewritten");
    let rewritten = repository.commit(&[TOP, ("say.sls", &saying("rewritten"))]);
    repository.git("branch --force main rewritten");
    repository.git("branch --delete --force slow");
    update(&fleet);
    fleet.write("go", "");
    fleet.wait(&jid).exits(0);
    assert_eq!((fleet.read("copy").len(), said(&fleet, &[])), (400_000, "rewritten".to_owned()));
    fleet.run(&["web1", "state.apply", "slow", "saltenv=slow"]).exits(1).says("there is no environment `slow`");

    repository.git("branch --delete --force main");
    fleet.master(&["runner", "fileserver.update"]).exits(1).says("no branch `master` or `main`");
    let run = fleet.run(&["web1", "state.apply"]).exits(0).says(&format!("`base` stays at {}", &rewritten[..12]));
    assert_eq!(run.state("web1", "say")["comment"], "rewritten");
}

#[test]
fn a_dead_remote_stops_nothing_and_every_job_says_so() {
    let fleet = Fleet::unstarted();
    let repository = Repository::new(&fleet, "repo");
    repository.commit(&[TOP, ("say.sls", &saying("one"))]);
    start(&fleet, REMOTE);
    assert_eq!(said(&fleet, &[]), "one");
    fs::rename(fleet.path("repo"), fleet.path("away")).unwrap();
    fleet.master(&["runner", "fileserver.update"]).exits(1).says("does not appear to be a git repository");
    let is_served_stale = || {
        let run = fleet.run(&["web1", "state.apply"]).exits(0).says("may be out of date, and was last fetched");
        assert_eq!(run.state("web1", "say")["comment"], "one");
    };
    is_served_stale();
    fleet.master(&["jobs", "show", "last"]).says("Stale: ");
    fleet.call("web1", &["state.apply"]).exits(0).says("may be out of date");
    fleet.master(&["check"]).exits(0).says("the master's own copy is used instead");

    // Neither a restart, nor other settings, nor the loss of the stored files needs the remote.
    fleet.stop(MASTER, "KILL");
    fleet.configure(MASTER, &format!("{REMOTE}gitfs_saltenv_whitelist: [base]")).start(MASTER);
    fleet.await_connected("web1", true);
    is_served_stale();
    fs::remove_dir_all(fleet.path("master/data/content")).unwrap();
    fs::remove_dir_all(fleet.path("web1/data/cache")).unwrap();
    is_served_stale();

    // What a killed git leaves behind, and a damaged copy, are mended by the next fetch.
    let mirror = fs::read_dir(fleet.path("master/data/git")).unwrap().next().unwrap().unwrap().path();
    fs::rename(fleet.path("away"), fleet.path("repo")).unwrap();
    for (damaged, word) in [("refs/remotes/origin/main.lock", "two"), ("refs/remotes/origin/main", "three")] {
        fs::write(mirror.join(damaged), format!("{}\n", "1".repeat(40))).unwrap();
        repository.commit(&[("say.sls", &saying(word))]);
        update(&fleet);
        assert_eq!(fleet.run(&["web1", "state.apply"]).never_says("out of date").state("web1", "say")["comment"], word);
    }
}

#[test]
fn a_remote_that_was_never_fetched_gives_no_partial_tree() {
    let fleet = Fleet::unstarted();
    fleet.write("states/top.sls", TOP.1).write("states/say.sls", &saying("from the folder"));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    start(&fleet, &format!("gitfs_remotes: ['git://{}/repo']\ngit_timeout: 1s", silent.local_addr().unwrap()));
    fleet.run(&["web1", "state.apply"]).exits(4).says("has never been fetched: git did not finish within 1");
    fleet.run(&["web1", "cmd.run", "true"]).exits(0);
}

#[test]
fn remotes_and_folders_are_laid_over_each_other_in_order() {
    let fleet = Fleet::unstarted();
    let (own, formula) = (Repository::new(&fleet, "repo"), Repository::new(&fleet, "formula"));
    own.commit(&[("salt/shared", "own"), ("salt/first", "own"), ("README", "outside"), ("salt/a.log", "ignored")]);
    own.branch("develop", &[("salt/shared", "develop")]);
    let pinned = formula.commit(&[("nginx/init.sls", "pinned")]);
    formula.commit(&[("nginx/init.sls", "latest")]);
    fleet.write("states/first", "folder").write("everywhere/common", "common");
    let remotes = format!(
        "file_ignore_glob: ['*.log']\nfile_roots: {{__env__: [../everywhere]}}\ngitfs_remotes:
- file://@ROOT@/repo: [root: salt, saltenv: [dev: [ref: develop]]]
- '@ROOT@/formula': [root: nginx, mountpoint: salt://web/nginx, all_saltenvs: '{pinned}']\n"
    );
    start(&fleet, &remotes);
    assert_eq!(environments(&fleet), json!(["__env__", "base", "dev"]));
    let listed = fleet.run(&["web1", "cp.list_master"]).json();
    assert_eq!(listed["web1"], json!(["first", "shared", "web/nginx/init.sls"]));
    for (path, saltenv, content) in [
        ("first", "base", "folder"),
        ("shared", "base", "own"),
        ("shared", "dev", "develop"),
        ("common", "dev", "common"),
        ("web/nginx/init.sls", "dev", "pinned"),
        ("web/nginx/init.sls", "any", "pinned"),
    ] {
        assert_eq!(read(&fleet, path, saltenv), content, "{path} in {saltenv}");
    }
    fleet.configure(MASTER, &format!("{remotes}fileserver_backend: [gitfs, roots]"));
    brine_tests::signal(fleet.pid(MASTER), "HUP");
    wait_until("git to come first", || read(&fleet, "first", "base") == "own");
}

#[test]
fn links_modes_and_extensions_are_as_in_a_checkout_and_pillar_stays_out() {
    let fleet = Fleet::unstarted();
    let repository = Repository::new(&fleet, "repo");
    fleet.write("repo/vendor/lib/é 1.txt", "linked").write("repo/run.sh", "true").write("repo/pillar/secret", "hidden");
    fs::set_permissions(fleet.path("repo/run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    for (link, target) in
        [("lib", "vendor/lib"), ("loop", "."), ("host", "/etc/hostname"), ("up", "../x"), ("leak", "pillar/secret")]
    {
        symlink(target, fleet.path(&format!("repo/{link}"))).unwrap();
    }
    repository.commit(&[("_modules/own.py", "def word():\n    return 'from git'\n")]);
    start(&fleet, &format!("{REMOTE}ext_pillar: [git: ['main file://@ROOT@/repo': [root: pillar]]]"));
    let listed = fleet.run(&["web1", "cp.list_master"]).json();
    assert_eq!(listed["web1"], json!(["_modules/own.py", "lib/é 1.txt", "run.sh", "vendor/lib/é 1.txt"]));
    assert_eq!(fleet.run(&["web1", "own.word"]).json()["web1"], "from git");
    fleet.run(&["web1", "state.single", "file.managed", "@ROOT@/copy", "source=salt://run.sh", "mode=keep"]).exits(0);
    assert_eq!(fleet.path("copy").metadata().unwrap().permissions().mode() & 0o777, 0o755);
}

#[test]
fn a_run_fetches_the_list_of_a_further_branch_only_if_it_uses_it() {
    let fleet = Fleet::unstarted();
    let repository = Repository::new(&fleet, "repo");
    (0..3000).for_each(|number| _ = fleet.write(&format!("repo/many/{number}"), ""));
    repository.commit(&[("top.sls", "base: {'*': [deep.say]}"), ("deep/say.sls", &saying("one"))]);
    (0..20).for_each(|number| _ = repository.git(&format!("tag v{number}")));
    repository.branch("work", &[("deep/say.sls", &saying("work"))]);
    start(&fleet, REMOTE);
    assert_eq!(said(&fleet, &[]), "one");
    let cached: u64 =
        fs::read_dir(fleet.path("web1/data/cache")).unwrap().map(|it| it.unwrap().metadata().unwrap().len()).sum();
    assert!(cached < 400_000, "{cached} bytes are cached");
    assert_eq!(said(&fleet, &["saltenv=work"]), "work");
}

#[test]
fn base_keeps_its_branch_and_its_last_commit_under_other_settings() {
    let fleet = Fleet::unstarted();
    let repository = Repository::new(&fleet, "repo");
    repository.commit(&[TOP, ("say.sls", &saying("main"))]);
    start(&fleet, REMOTE);
    assert_eq!(said(&fleet, &[]), "main");
    ["master", "prod"].iter().for_each(|name| _ = repository.branch(name, &[("say.sls", &saying(name))]));
    restart(&fleet, &format!("{REMOTE}gitfs_saltenv_blacklist: [other]"));
    assert_eq!(said(&fleet, &[]), "main");

    let twice = "gitfs_remotes: ['file://@ROOT@/repo': [base: master, mountpoint: other], 'file://@ROOT@/repo']\n";
    for more in ["", "gitfs_saltenv_blacklist: [other]"] {
        restart(&fleet, &format!("{twice}{more}"));
        assert_eq!(said(&fleet, &[]), "main");
    }

    let settings = format!("{REMOTE}gitfs_base: prod\ngitfs_fallback: main\n");
    restart(&fleet, &settings);
    assert_eq!(said(&fleet, &[]), "prod");
    repository.git("branch --delete --force prod");
    fleet.master(&["runner", "fileserver.update"]).exits(1).says("stays at");
    assert_eq!(said(&fleet, &[]), "prod");
    restart(&fleet, &format!("{settings}gitfs_saltenv_blacklist: [other]"));
    assert_eq!(said(&fleet, &[]), "prod");
}

#[test]
fn a_mistyped_branch_or_root_gives_no_partial_tree() {
    let fleet = Fleet::unstarted();
    Repository::new(&fleet, "repo").commit(&[("say.sls", &saying("own"))]);
    Repository::new(&fleet, "formula").commit(&[TOP, ("say.sls", &saying("formula"))]);
    let with =
        |options| format!("gitfs_remotes: ['@ROOT@/repo': [{options}], '@ROOT@/formula': [all_saltenvs: main]]\n");
    start(&fleet, &with("saltenv: [prod: [ref: typo]]"));
    assert_eq!(said(&fleet, &[]), "own");
    fleet.run(&["web1", "state.apply", "say", "saltenv=prod"]).exits(1).says("gives no states: it has no branch");
    for (options, cause) in [("root: typo", "has no folder `typo`"), ("base: typo", "tag or commit `typo`")] {
        restart(&fleet, &with(options));
        fleet.run(&["web1", "state.apply"]).exits(1).says("gives no states").says(cause);
    }
    // A branch or a root that is named for all remotes need not be in each.
    let remotes = "gitfs_remotes: ['@ROOT@/repo', '@ROOT@/formula': [root: '']]";
    restart(&fleet, &format!("{remotes}\ngitfs_root: elsewhere"));
    assert_eq!(said(&fleet, &[]), "formula");
    restart(&fleet, &(with("name: own") + "gitfs_saltenv: [prod: [ref: elsewhere]]"));
    assert_eq!(said(&fleet, &["say", "saltenv=prod"]), "formula");
}
