//! The `git` source of `ext_pillar`.

use brine_tests::Fleet;
use serde_json::{Value, json};

use super::{Repository, TOP, said, saying, start, update};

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

    fleet.stop("master", "TERM");
    fleet.configure("master", &format!("{settings}git_pillar_fallback: main")).start("master");
    fleet.await_connected("web1", true);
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
