//! Lays the folders and the repositories over each other, to give the two trees of a snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;

use brine_config::{Git, Mount};
use brine_pki::ContentKey;
use brine_proto::Digest;
use brine_store::tables::remotes::{MountState, Served};
use brine_tree::{ANY_ENVIRONMENT, BlobStore, ContentStore, Environment, Manifest, Part, Snapshot, TreeError};

use super::roots::PillarSeal;

/// Every run reads the whole manifest. Past this many files, it only refers to further branches and tags.
const LISTED_FILES: usize = 5000;

#[derive(Clone)]
pub(super) struct Stores {
    pub(super) states: ContentStore,
    pub(super) pillar: ContentStore,
}

impl Stores {
    pub(super) fn new(blobs: &BlobStore, key: &ContentKey) -> Self {
        let pillar = ContentStore { blobs: blobs.clone(), seal: Some(Arc::new(PillarSeal(key.clone()))) };
        Self { states: ContentStore { blobs: blobs.clone(), seal: None }, pillar }
    }

    pub(super) fn of(&self, mount: &Mount) -> &ContentStore {
        self.of_tree(mount.pillar.is_some())
    }

    pub(super) fn of_tree(&self, is_pillar: bool) -> &ContentStore {
        if is_pillar { &self.pillar } else { &self.states }
    }
}

/// Reads a manifest or an environment of either tree, as plain bytes.
pub(super) type Read<'a> = &'a dyn Fn(Digest) -> Result<Vec<u8>, TreeError>;

/// What each source has at one moment.
#[derive(Clone)]
pub(super) struct Version {
    /// The environments of `file_roots`, and then those of `pillar_roots`.
    pub(super) folders: [Vec<(String, Environment)>; 2],
    /// One for each of [`Git::mounts`].
    pub(super) mounts: Vec<MountState>,
}

/// What a mount has for an environment, or else what it has for any other.
pub(super) fn served_in<'a>(mount: &Mount, state: &'a MountState, environment: &str) -> Option<&'a Served> {
    let named = |name: &str| state.served.iter().find(|served| served.commit.environment == name);
    let is_allowed = match environment {
        // A name that no source knows might be one that the lists are meant to keep out.
        ANY_ENVIRONMENT => mount.whitelist.is_empty() && mount.blacklist.is_empty(),
        _ => mount.exposes(environment),
    };
    named(environment).or_else(|| named(ANY_ENVIRONMENT)).filter(|_| is_allowed)
}

fn environments_of(state: &MountState) -> impl Iterator<Item = &str> {
    let served = state.served.iter().map(|served| served.commit.environment.as_str());
    served.chain(state.faults.iter().map(|(environment, _)| environment.as_str()))
}

impl Version {
    pub(super) fn new(folders: Snapshot, mounts: Vec<MountState>, read: Read<'_>) -> Result<Self, TreeError> {
        let environments = |digest| Ok::<_, TreeError>(Manifest::decode(&read(digest)?)?.environments);
        Ok(Self { folders: [environments(folders.states)?, environments(folders.pillar)?], mounts })
    }

    pub(super) fn store(&self, git: &Git, stores: &Stores, read: Read<'_>) -> Result<Snapshot, TreeError> {
        let composer = Composer { git, version: self, read };
        Ok(Snapshot {
            states: store_abridged(composer.states()?, &stores.states)?,
            pillar: store_abridged(composer.pillar()?, &stores.pillar)?,
        })
    }
}

fn store_abridged(mut manifest: Manifest, content: &ContentStore) -> Result<Digest, TreeError> {
    let mut listed = 0;
    for (name, environment) in &mut manifest.environments {
        listed += environment.files.len();
        if listed > LISTED_FILES && environment.is_from_git && name != "base" {
            let whole = content.put_encoded(environment)?;
            *environment = std::mem::take(environment).abridged(whole);
        }
    }
    content.put_encoded(&manifest)
}

struct Composer<'a> {
    git: &'a Git,
    version: &'a Version,
    read: Read<'a>,
}

impl Composer<'_> {
    fn mounts(&self) -> impl Iterator<Item = (&Mount, &MountState)> + Clone {
        self.git.mounts.iter().zip(&self.version.mounts)
    }

    /// What a mount gives to an environment.
    fn layer(&self, (mount, state): (&Mount, &MountState), name: &str) -> Result<Option<Environment>, TreeError> {
        if let Some((_, fault)) = state.faults.iter().find(|(environment, _)| environment == name) {
            return Ok(Some(Environment { fault: Some(fault.clone()), is_from_git: true, ..Environment::default() }));
        }
        served_in(mount, state, name).map(|served| Environment::decode(&(self.read)(served.files)?)).transpose()
    }

    fn states(&self) -> Result<Manifest, TreeError> {
        let (folders, mounts) = (&self.version.folders[0], self.mounts().filter(|(mount, _)| mount.pillar.is_none()));
        let of_folders = |name: &str| folders.iter().find(|(known, _)| known == name).map(|(_, found)| found.clone());
        let of_git: BTreeSet<_> = mounts.clone().flat_map(|(_, state)| environments_of(state)).collect();
        let mut of_git = Vec::from_iter(of_git);
        of_git.retain(|name| !folders.iter().any(|(known, _)| known == name));
        of_git.sort_by_key(|name| *name != "base");
        let mut environments = Vec::new();
        for name in folders.iter().map(|(name, _)| name.as_str()).chain(of_git) {
            let mut layers = mounts.clone().map(|mount| self.layer(mount, name)).collect::<Result<Vec<_>, _>>()?;
            let position = if self.git.comes_first { layers.len() } else { 0 };
            layers.insert(position, of_folders(name).or_else(|| of_folders(ANY_ENVIRONMENT)));
            let Some(mut environment) = merged(layers) else { continue };
            environment.is_from_git &= environment.fault.is_none() || folders.iter().all(|(known, _)| known != name);
            environments.push((name.to_owned(), environment));
        }
        Ok(Manifest::new(environments))
    }

    /// Each repository becomes a part, with its own top file. One with a `mountpoint` only lends its files to the others.
    fn pillar(&self) -> Result<Manifest, TreeError> {
        let mut manifest = Manifest::new(self.version.folders[1].clone());
        for (number, own @ (mount, state)) in self.mounts().enumerate() {
            let Some(pillar) = mount.pillar.as_ref().filter(|_| mount.place.mountpoint.is_empty()) else { continue };
            let is_neighbour = |(other, _): &(&Mount, &MountState)| {
                let is_of_same_source = other.pillar.as_ref().is_some_and(|other| other.source == pillar.source);
                self.git.pillar_includes && is_of_same_source && !std::ptr::eq(*other, mount)
            };
            let names: BTreeSet<_> = environments_of(state).collect();
            let part = Part {
                number,
                source: pillar.source,
                remote: self.git.remotes[mount.remote].url.clone(),
                follows_job: pillar.environment.is_none(),
                environments: names
                    .iter()
                    .filter(|name| **name != ANY_ENVIRONMENT)
                    .map(|name| (*name).to_owned())
                    .collect(),
            };
            // With a fallback, the repository is also used in environments that only its neighbours have.
            let neighbours = self.mounts().filter(is_neighbour);
            let shared = neighbours
                .clone()
                .flat_map(|(_, state)| environments_of(state))
                .filter(|_| names.contains(ANY_ENVIRONMENT));
            for name in names.iter().copied().chain(shared).collect::<BTreeSet<_>>() {
                let layers = [own].into_iter().chain(neighbours.clone()).map(|mount| self.layer(mount, name));
                let environment = merged(layers.collect::<Result<_, _>>()?);
                manifest.environments.extend(environment.map(|environment| (part.outer_name(name), environment)));
            }
            manifest.parts.push(part);
        }
        Ok(manifest)
    }
}

/// The first layer is on top.
pub(super) fn merged(layers: Vec<Option<Environment>>) -> Option<Environment> {
    layers.into_iter().flatten().reduce(|mut upper, lower| {
        upper.underlay(&lower);
        upper
    })
}
