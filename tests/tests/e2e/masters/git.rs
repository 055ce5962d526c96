//! Masters serve the same commit.

use brine_tests::MASTER;

use super::{Cluster, MASTERS};
use crate::git::{Repository, TOP, saying};

#[test]
#[ignore = "needs PostgreSQL"]
fn what_one_master_fetches_is_served_by_all_even_by_one_that_never_reached_the_remote() {
    let cluster = Cluster::unstarted("gitfs_remotes: ['@ROOT@/repo']\next_pillar: [git: ['@ROOT@/data']]");
    let (repository, data) = (Repository::new(&cluster, "repo"), Repository::new(&cluster, "data"));
    repository.commit(&[TOP, ("say.sls", &saying("one {{ pillar.word }}"))]);
    data.commit(&[TOP, ("say.sls", "word: first")]);
    let join = |master, minion| {
        cluster.start(master);
        cluster.add_minion(minion, &cluster.knowing(&[master]));
        cluster.await_fleet(master, &[minion]);
    };
    let said = |master, minion| {
        let run = cluster.ask(master, &["run", minion, "state.apply"]).exits(0);
        let job = cluster.ask(master, &["jobs", "show", "last"]).json();
        format!("{} at {}", run.state(minion, "say")["comment"], job["remotes"][0]["commits"]["base"]["commit"])
            .replace('"', "")
    };
    join(MASTER, "a");
    join("master2", "b");
    assert_eq!(said(MASTER, "b"), said("master2", "a"));

    let commit = repository.commit(&[("say.sls", &saying("two {{ pillar.word }}"))]);
    data.commit(&[("say.sls", "word: second")]);
    cluster.at("master2", &["runner", "fileserver.update"]).exits(0);
    ["repo", "data"].iter().for_each(|folder| std::fs::remove_dir_all(cluster.path(folder)).unwrap());
    join("master3", "c");
    for (master, minion) in MASTERS.into_iter().zip(["a", "b", "c"]) {
        assert_eq!(said(master, minion), format!("two second at {commit}"));
    }
}
