//! Turns the name of a side of `master diff` into trees: an environment, a git revision or a folder.

use std::path::{Path, PathBuf};

use brine_config::MasterConfig;
use brine_git::Repository;
use brine_master_api::Refusal;
use brine_tree::{Manifest, Snapshot};
use serde::{Deserialize, Serialize};

use super::substitute::Substitution;
use super::version::{Read, Stores, Version};

#[derive(Clone)]
pub struct SideName {
    pub tree: String,
    /// Where the pillar comes from, if not from the same place.
    pub pillar: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Side {
    /// What the name was taken to mean.
    pub label: String,
    pub snapshot: Snapshot,
    /// These two replace each minion's own.
    pub saltenv: Option<String>,
    pub pillarenv: Option<String>,
}

pub(super) struct Sides<'a> {
    pub(super) config: &'a MasterConfig,
    pub(super) stores: &'a Stores,
    /// One for each remote.
    pub(super) repositories: &'a [Repository],
    pub(super) current: &'a Version,
    pub(super) read: Read<'a>,
    /// A caller over HTTP must not make the master read folders of its choosing.
    pub(super) allows_folders: bool,
}

enum Meaning<'a> {
    Environment(&'a str),
    Revision(&'a str),
    Folder(PathBuf),
}

impl Sides<'_> {
    /// Two environments are compared as jobs with those `saltenv`s would be. A revision or a folder instead stands in
    /// for the environment that it is compared with, and each minion keeps its own settings.
    pub(super) fn resolve(&self, names: &[SideName; 2]) -> Result<[Side; 2], Refusal> {
        let served = self.current.store(&self.config.git, self.stores, self.read).map_err(Refusal::unable)?;
        let manifest =
            |digest| (self.read)(digest).and_then(|bytes| <Manifest>::decode(&bytes)).map_err(Refusal::unable);
        let (states, pillar) = (manifest(served.states)?, manifest(served.pillar)?);
        let known = [
            states.environments.into_iter().map(|(name, _)| name).collect::<Vec<_>>(),
            pillar
                .environments
                .into_iter()
                .map(|(name, _)| name)
                .chain(pillar.parts.into_iter().flat_map(|part| part.environments))
                .collect(),
        ];
        let meanings = [self.meaning(&names[0].tree, &known[0])?, self.meaning(&names[1].tree, &known[0])?];
        let (replaced, are_environments) = match meanings {
            [Meaning::Environment(from), Meaning::Environment(to)] => (from, from != to),
            [Meaning::Environment(name), _] | [_, Meaning::Environment(name)] => (name, false),
            _ => ("base", false),
        };
        let has_pinned_pillar = self.config.git.mounts.iter().any(|mount| mount.pillar.is_some())
            && !self.config.pillarenv_follows_saltenv();
        let side = |index: usize| {
            let (mut version, name) = (self.current.clone(), &names[index]);
            let mut apply = |meaning: &Meaning<'_>, trees: &[bool]| {
                let mut substitution =
                    Substitution { sides: self, version: &mut version, environment: replaced, trees };
                match meaning {
                    Meaning::Environment(name) => Ok(((*name).to_owned(), Some((*name).to_owned()))),
                    Meaning::Revision(revision) => substitution.revision(revision).map(|label| (label, None)),
                    Meaning::Folder(folder) => substitution.folder(folder).map(|label| (label, None)),
                }
            };
            let (mut label, saltenv) =
                apply(&meanings[index], if name.pillar.is_some() { &[false] } else { &[false, true] })?;
            let mut pillarenv = None;
            if let Some(name) = &name.pillar {
                let of_pillar;
                (of_pillar, pillarenv) = apply(&self.meaning(name, &known[1])?, &[true])?;
                label += &format!(", with the pillar of {of_pillar}");
            } else if let Some(name) =
                saltenv.as_ref().filter(|name| are_environments && *name != "base" && has_pinned_pillar)
            {
                label += &format!(" (an environment; git:{name} would also take the pillar from that branch)");
            }
            let snapshot = version.store(&self.config.git, self.stores, self.read).map_err(Refusal::unable)?;
            Ok::<_, Refusal>(Side { label, snapshot, saltenv: saltenv.filter(|_| are_environments), pillarenv })
        };
        Ok([side(0)?, side(1)?])
    }

    fn meaning<'n>(&self, name: &'n str, environments: &[String]) -> Result<Meaning<'n>, Refusal> {
        if let Some(revision) = name.strip_prefix("git:") {
            return Ok(Meaning::Revision(revision));
        }
        if name == "base" || environments.iter().any(|known| known == name) {
            return Ok(Meaning::Environment(name));
        }
        let looks_like_path = name.starts_with(['/', '.']);
        match Path::new(name).canonicalize().ok().filter(|path| self.allows_folders && path.is_dir()) {
            Some(folder) => Ok(Meaning::Folder(folder)),
            None if looks_like_path && self.allows_folders => {
                Err(Refusal::invalid(format!("the folder {name} does not exist")))
            }
            None if looks_like_path => Err(Refusal::invalid("only the command line can compare a folder")),
            None => Ok(Meaning::Revision(name)),
        }
    }
}
