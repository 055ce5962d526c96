//! The `git` source of `ext_pillar`.

use brine_tests::Fleet;
use serde_json::{Value, json};

use super::{Repository, TOP, restart, said, saying, start, update};

const TOP_OF_PILLAR: (&str, &str) = ("top.sls", "base: {'*': [data]}");

fn pillar(fleet: &Fleet, arguments: &[&str]) -> Value {
    fleet.run(&[&["web1", "pillar.items", "unmask=True"], arguments].concat()).exits(0).json()["web1"].take()
}

#[test]
fn each_repository_has_its_own_top_file_and_later_ones_win() {
    let fleet = Fleet::unstarted();
    fleet.write("pillar/top.sls", "base: {'*': [own]}").write("pillar/own.sls", "app: {port: 1, user: www}");
    let (first, second, lent) =
        (Repository::new(&fleet, "a"), Repository::new(&fleet, "b"), Repository::new(&fleet, "c"));
    first.commit(&[TOP_OF_PILLAR, ("data.sls", "include: [lent.keys]\napp: {port: 2}")]);
    first.branch("dev", &[("top.sls", "dev: {'*': [data]}"), ("data.sls", "stage: dev")]);
    second.commit(&[("p/top.sls", "base: {web*: [more]}"), ("p/more.sls", "\napp:\n  port: 3")]);
    lent.commit(&[("keys.sls", "db_password: plain-text-only-in-git")]);
    let remotes = "['main @ROOT@/a', 'dev @ROOT@/a', '@ROOT@/b': [root: p], '@ROOT@/c': [mountpoint: lent]]";
    start(&fleet, &format!("ext_pillar: [git: {remotes}]"));
    let base = json!({"app": {"port": 3, "user": "www"}, "db_password": "**********"});
    assert_eq!(pillar(&fleet, &["pillarenv=base"]), base);
    assert_eq!(pillar(&fleet, &["pillarenv=dev"]), json!({"stage": "dev"}));
    assert_eq!(pillar(&fleet, &[])["stage"], "dev");
    fleet.run(&["web1", "pillar.items", "pillarenv=qa"]).exits(1);

    let explained = fleet.run(&["web1", "pillar.explain", "app:port"]).exits(0).json();
    let origin = |source: &str, outcome| json!({"source": fleet.expand(source), "outcome": outcome});
    let origins = [
        origin("own.sls:1 in base", "overridden"),
        origin("data.sls:2 in base of @ROOT@/a", "overridden"),
        origin("more.sls:3 in base of @ROOT@/b", "won"),
    ];
    assert_eq!(explained["web1"]["set_by"], json!(origins));

    for entry in std::fs::read_dir(fleet.path("master/data/content")).unwrap() {
        let stored = std::fs::read(entry.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&stored).contains("plain-text-only-in-git"));
    }
    second.commit(&[("p/more.sls", "app: {{ nothing.here }}")]);
    update(&fleet);
    fleet.run(&["web1", "state.apply"]).exits(1).says("more.sls:1").says(&fleet.expand("in @ROOT@/b"));
}

#[test]
fn the_pillar_follows_the_branch_and_is_never_left_empty() {
    let fleet = Fleet::unstarted();
    let (states, data) = (Repository::new(&fleet, "repo"), Repository::new(&fleet, "data"));
    states.commit(&[TOP, ("say.sls", &saying("{{ pillar.get(\"word\", \"EMPTY\") }}"))]);
    data.commit(&[TOP_OF_PILLAR, ("data.sls", "word: one")]);
    ["both", "states-only"].iter().for_each(|branch| _ = states.branch(branch, &[]));
    data.branch("both", &[("data.sls", "word: both")]);
    let settings = "gitfs_remotes: ['@ROOT@/repo']\next_pillar: [git: ['__env__ @ROOT@/data']]\n";
    start(&fleet, settings);
    let cases = [&[][..], &["saltenv=both"], &["pillarenv=both"], &["saltenv=both", "pillarenv=base"]];
    assert_eq!(cases.map(|arguments| said(&fleet, arguments)), ["one", "both", "both", "one"]);
    fleet.run(&["web1", "state.apply", "saltenv=states-only"]).exits(1).says("has the environment `states-only`");

    restart(&fleet, &format!("{settings}git_pillar_fallback: main"));
    assert_eq!(said(&fleet, &["saltenv=states-only"]), "one");
}

#[test]
fn a_branch_that_the_configuration_names_must_exist_and_is_kept_when_it_goes() {
    let fleet = Fleet::unstarted();
    let data = Repository::new(&fleet, "data");
    data.commit(&[TOP_OF_PILLAR, ("data.sls", "word: one")]);
    start(&fleet, "ext_pillar: [git: ['prod @ROOT@/data': [env: base]]]");
    fleet.run(&["web1", "pillar.items"]).exits(1).says("no branch, tag or commit `prod`");
    data.branch("prod", &[]);
    update(&fleet);
    data.git("branch --delete --force prod");
    fleet.master(&["runner", "git_pillar.update"]).exits(1);
    assert_eq!(pillar(&fleet, &[]), json!({"word": "one"}));
}

#[test]
fn a_minion_gains_no_secret_by_naming_another_branch() {
    let fleet = Fleet::unstarted();
    let data = Repository::new(&fleet, "data");
    data.commit(&[("p/top.sls", TOP_OF_PILLAR.1), ("p/data.sls", "db_password: OfBase12345")]);
    data.branch("live", &[("p/data.sls", "db_password: OfLive12345")]);
    data.git("switch --orphan pages");
    data.commit(&[("index.html", "")]);
    start(&fleet, "file_roots: {__env__: [../states]}\next_pillar: [git: ['__env__ @ROOT@/data': [root: p]]]");
    fleet.call("web1", &["pillar.ls"]).exits(0).says("db_password").never_says("out of date");
    for argument in ["saltenv=live", "pillarenv=live"] {
        fleet.call("web1", &["pillar.items", "unmask=True", argument]).exits(1).says("master grains approve web1");
        fleet.run(&["web1", "pillar.items", argument]).exits(0);
    }
    fleet.join("web2", "saltenv: live");
    fleet.call("web2", &["pillar.ls"]).exits(0).says("db_password");
    fleet.run(&["web1", "pillar.items", "saltenv=pages"]).exits(1).says("`pages` has no folder `p`");
}

#[test]
fn the_branch_main_is_the_environment_main_too() {
    let fleet = Fleet::unstarted();
    let data = Repository::new(&fleet, "data");
    data.commit(&[("top.sls", "main: {'*': [data]}"), ("data.sls", "word: one")]);
    start(&fleet, "ext_pillar: [git: ['main @ROOT@/data']]");
    assert_eq!(
        [pillar(&fleet, &[]), pillar(&fleet, &["pillarenv=main"])],
        [json!({"word": "one"}), json!({"word": "one"})]
    );

    restart(&fleet, "ext_pillar: [git: ['__env__ @ROOT@/data']]");
    assert_eq!(pillar(&fleet, &["pillarenv=main"]), json!({"word": "one"}));

    data.commit(&[("top.sls", "{base: {'*': [own]}, main: {'*': [data]}}"), ("own.sls", "own: main")]);
    data.branch("master", &[("own.sls", "own: master")]);
    restart(&fleet, "ext_pillar: [git: ['master @ROOT@/data', 'main @ROOT@/data']]");
    assert_eq!(pillar(&fleet, &[]), json!({"own": "master", "word": "one"}));
}
