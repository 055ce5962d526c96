//! Trees and pillar from real git repositories. SSH and the service's sandbox are in the `hosts` tests.

mod access;
mod pillar;
mod states;

use std::process::Command;

use brine_tests::{Background, Fleet, MASTER, Scratch};

/// A checkout whose own branches are what the master fetches.
pub(crate) struct Repository<'a> {
    scratch: &'a Scratch,
    name: &'a str,
}

impl<'a> Repository<'a> {
    /// It is on the branch `main`.
    pub(crate) fn new(scratch: &'a Scratch, name: &'a str) -> Self {
        std::fs::create_dir_all(scratch.path(name)).unwrap();
        let repository = Self { scratch, name };
        repository.git("init --initial-branch main");
        repository
    }

    #[track_caller]
    pub(crate) fn git(&self, arguments: &str) -> String {
        let mut git = self.scratch.own(Command::new("git"));
        git.current_dir(self.scratch.path(self.name)).args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
        ]);
        git.args(shlex::split(arguments).unwrap());
        Background::start(git).finish().exits(0).text().trim().to_owned()
    }

    /// Returns the commit.
    pub(crate) fn commit(&self, files: &[(&str, &str)]) -> String {
        for (path, text) in files {
            self.scratch.write(&format!("{}/{path}", self.name), text);
        }
        self.git("add --all");
        self.git("commit --allow-empty --message change");
        self.git("rev-parse HEAD")
    }

    /// Makes a branch from `main` with one more commit, and goes back.
    pub(crate) fn branch(&self, name: &str, files: &[(&str, &str)]) -> String {
        self.git(&format!("switch --create {name} main"));
        let commit = self.commit(files);
        self.git("switch main");
        commit
    }
}

pub(crate) const TOP: (&str, &str) = ("top.sls", "base: {'*': [say]}");

/// The text of `say.sls`.
pub(crate) fn saying(word: &str) -> String {
    format!("say: {{test.configurable_test_state: [changes: false, comment: '{word}']}}")
}

/// Starts the master with these settings, and the minion web1.
fn start(fleet: &Fleet, settings: &str) {
    fleet.configure(MASTER, settings).start(MASTER);
    fleet.join("web1", "");
}

/// Starts the master again with other settings.
fn restart(fleet: &Fleet, settings: &str) {
    fleet.stop(MASTER, "TERM");
    fleet.configure(MASTER, settings).start(MASTER);
    fleet.await_connected("web1", true);
}

#[track_caller]
fn said(fleet: &Fleet, arguments: &[&str]) -> String {
    let reply = fleet.run(&[&["web1", "state.apply"], arguments].concat()).exits(0);
    reply.state("web1", "say")["comment"].as_str().unwrap().to_owned()
}

#[track_caller]
pub(crate) fn update(fleet: &Fleet) {
    fleet.master(&["runner", "fileserver.update"]).exits(0);
}
