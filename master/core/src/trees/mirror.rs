//! A master's own copy of a repository, and what the repository's mounts serve from it.

use std::collections::HashMap;
use std::path::PathBuf;

use brine_config::{MasterConfig, Mount, Place};
use brine_git::{Chosen, Importer, Missing, Repository, Result, Selection};
use brine_proto::job::Commit;
use brine_proto::{Digest, frame};
use brine_store::tables::remotes::{MountState, Served};
use brine_tree::{ContentStore, Environment};

use super::version::Stores;

pub(super) fn git_folder(config: &MasterConfig) -> PathBuf {
    config.data_dir.join("git")
}

pub(super) fn known_hosts_file(config: &MasterConfig) -> PathBuf {
    git_folder(config).join("known_hosts")
}

pub(super) fn mirror_folder(config: &MasterConfig, remote: usize) -> PathBuf {
    let remote = &config.git.remotes[remote];
    git_folder(config)
        .join(format!("{:016x}.git", Digest::of(&frame::to_bytes(&(&remote.url, &remote.refspecs))).prefix()))
}

pub(super) fn mounts_of(config: &MasterConfig, remote: usize) -> impl Iterator<Item = &Mount> {
    config.git.mounts.iter().filter(move |mount| mount.remote == remote)
}

/// Which files of a commit a mount serves in an environment.
pub(super) fn selection<'a>(config: &'a MasterConfig, mount: &'a Mount, environment: &str) -> Selection<'a> {
    let hidden = config.git.pillar_roots_in(mount).collect();
    Selection { place: mount.place_in(environment), hidden, ignored: &config.file_ignore_glob }
}

pub(super) fn served(commit: Commit, environment: &Environment, content: &ContentStore) -> Result<Served> {
    let has_extensions = environment.folders.iter().any(|folder| brine_extensions::is_for_minions(folder));
    Ok(Served { commit, files: content.put_encoded(environment)?, has_extensions })
}

pub(super) struct Import<'a> {
    pub(super) config: &'a MasterConfig,
    pub(super) remote: usize,
    pub(super) repository: &'a Repository,
    pub(super) stores: &'a Stores,
    /// What the mounts have served so far, if anything.
    pub(super) earlier: &'a [MountState],
    /// What the repository served under the settings before these, if nothing has been served under these yet.
    pub(super) former: &'a [MountState],
    /// Whether an environment that was stored earlier can still be read.
    pub(super) is_kept: &'a dyn Fn(Digest) -> bool,
}

impl Import<'_> {
    /// Stores the commits that are new. Returns the state of each mount, and what the repository lacks.
    pub(super) fn run(&self) -> Result<(Vec<MountState>, Option<String>)> {
        let (references, mut states, mut problems) = (self.repository.references()?, Vec::new(), Vec::new());
        for (index, mount) in mounts_of(self.config, self.remote).enumerate() {
            let earlier = |environment: &str| {
                self.earlier.get(index)?.served.iter().find(|served| served.commit.environment == environment)
            };
            let (is_pillar, Place { root, mountpoint }) = (mount.pillar.is_some(), &mount.place);
            let label = format!("{root}:{mountpoint}:{}", mount.base.as_deref().unwrap_or_default());
            let former = |environment: &str| {
                let alike = || self.former.iter().filter(|state| state.is_pillar == is_pillar);
                let own = alike().filter(|state| state.label == label || alike().count() == 1);
                own.flat_map(|state| &state.served).find(|served| served.commit.environment == environment)
            };
            let reference = |name: &str| Some(earlier(name).or(former(name))?.commit.reference.clone());
            let choice = brine_git::choose(self.repository, &references, mount, &reference)?;
            let content = self.stores.of(mount);
            let mut state = MountState { is_pillar, label: label.clone(), ..MountState::default() };
            let (mut importer, mut imported) = (Importer::new(self.repository, content), HashMap::new());
            for Chosen { environment, reference, commit: id } in choice.chosen {
                let (selection, before) = (selection(self.config, mount, &environment), earlier(&environment));
                let (key, commit) = ((id.clone(), selection.place), Commit { environment, reference, id });
                let before = before.filter(|served| served.commit.id == commit.id && (self.is_kept)(served.files));
                let own = match before.or(imported.get(&key)) {
                    Some(same) => Served { commit, ..same.clone() },
                    None => served(commit, &importer.import(&key.0, &selection)?, content)?,
                };
                state.served.push(own.clone());
                imported.insert(key, own);
            }
            for Missing { environment, reference, cause, is_configured } in choice.missing {
                let mut last = earlier(&environment).cloned();
                let is_wanted = |it: &&Served| reference.as_ref().is_none_or(|wanted| *wanted == it.commit.reference);
                if let Some(Served { commit, .. }) = former(&environment).filter(is_wanted) {
                    let selection = selection(self.config, mount, &environment);
                    if self.repository.have_folder([&*commit.id], &selection.place.root)? == [true] {
                        let files = importer.import(&commit.id, &selection).ok();
                        last = files.map(|files| served(commit.clone(), &files, content)).transpose()?;
                    }
                }
                if let Some(last) = last {
                    problems.push(format!(
                        "{cause}, so the environment `{environment}` stays at {}",
                        last.commit.short_id()
                    ));
                    state.served.push(last);
                    continue;
                }
                let gives_nothing = environment == "base" && state.served.is_empty();
                let is_required =
                    reference.is_some_and(|it| mount.required.contains(&it) && !references.branches.contains_key(&it));
                if state.is_pillar || is_required || (gives_nothing && is_configured && mount.is_root_required) {
                    let (url, what) =
                        (&self.config.git.remotes[self.remote].url, if state.is_pillar { "pillar" } else { "states" });
                    state.faults.push((environment.clone(), format!("{url} gives no {what}: {cause}")));
                }
                if gives_nothing || is_required || (is_configured && (state.is_pillar || environment == "base")) {
                    problems.push(cause);
                }
            }
            states.push(state);
        }
        problems.dedup();
        Ok((states, Some(problems.join("; ")).filter(|text| !text.is_empty())))
    }
}
