//! The trees as a command sees them without the daemon: the folders and the remotes, in a temporary folder of its own.

use std::sync::Arc;

use brine_config::MasterConfig;
use brine_git::Repository;
use brine_master_api::Refusal;
use brine_pki::ContentKey;
use brine_proto::Digest;
use brine_store::tables::remotes::MountState;
use brine_tree::{BlobStore, ContentSource, Snapshot, SnapshotTree, Tree, TreeError, scan_once};
use tempfile::TempDir;

use super::mirror::{Import, known_hosts_file, mirror_folder};
use super::roots::{PillarSeal, Roots};
use super::sides::{Side, SideName, Sides};
use super::version::{Stores, Version};

pub struct LocalTrees {
    _folder: TempDir,
    key: ContentKey,
    stores: Stores,
    repositories: Vec<Repository>,
    current: Version,
    /// A sentence for each remote that may be out of date.
    pub warnings: Vec<String>,
}

/// All the content is in the folder already.
pub(super) struct Stored(pub(super) Digest);

impl ContentSource for Stored {
    fn snapshot(&self) -> Result<Digest, TreeError> {
        Ok(self.0)
    }

    fn fetch(&self, _: &[Digest], _: &BlobStore) -> Result<(), TreeError> {
        Ok(())
    }
}

fn read(stores: &Stores, key: &ContentKey, digest: Digest) -> Result<Vec<u8>, TreeError> {
    let stored = stores.states.blobs.read(digest).ok_or_else(|| TreeError("a temporary file has gone".to_owned()))?;
    Ok(key.open(&stored).unwrap_or(stored))
}

impl LocalTrees {
    /// Fetches the remotes. The daemon's mirrors, where they can be read, spare most of that and are never written to.
    pub fn take(config: &MasterConfig) -> Result<Self, Refusal> {
        let folder = tempfile::Builder::new()
            .prefix("brine-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir();
        let folder = folder.map_err(|error| Refusal::unable(format!("cannot make a temporary folder: {error}")))?;
        let (key, known_hosts) = (ContentKey::random(), folder.path().join("known_hosts"));
        let _ = std::fs::copy(known_hosts_file(config), &known_hosts);
        let stores = Stores::new(&BlobStore::new(folder.path().join("content")), &key);
        let repositories: Vec<_> = (0..config.git.remotes.len())
            .map(|remote| Repository::at(folder.path().join(format!("{remote}.git"))))
            .collect();
        let fetch = |remote: usize| {
            let (repository, settings) = (&repositories[remote], &config.git.remotes[remote]);
            let mirror = Repository::at(mirror_folder(config, remote));
            let has_copy = mirror.fetched_at().is_some() && repository.borrow_from(&mirror).is_ok();
            let failure = match repository.fetch(settings, &known_hosts, config.git_timeout.0) {
                Err(cause) if !has_copy => return Err(cause),
                fetched => fetched.err().map(|cause| format!("{cause}; the master's own copy is used instead")),
            };
            let import =
                Import { config, remote, repository, stores: &stores, earlier: &[], former: &[], is_kept: &|_| false };
            import.run().map(|(mounts, problem)| (mounts.into_iter(), failure.or(problem)))
        };
        let outcomes = std::thread::scope(|scope| {
            let fetches: Vec<_> = (0..repositories.len()).map(|remote| scope.spawn(move || fetch(remote))).collect();
            fetches
                .into_iter()
                .map(|fetch| fetch.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect::<Vec<_>>()
        });
        let (mut of_remotes, mut warnings) = (Vec::new(), Vec::new());
        for (remote, outcome) in config.git.remotes.iter().zip(outcomes) {
            let (mounts, problem) =
                outcome.map_err(|cause| Refusal::unable(format!("cannot fetch {}: {cause}", remote.url)))?;
            warnings.extend(problem.map(|problem| format!("{}: {problem}", remote.url)));
            of_remotes.push(mounts);
        }
        let mounts: Vec<MountState> =
            config.git.mounts.iter().filter_map(|mount| of_remotes[mount.remote].next()).collect();
        let [states, pillar] = Roots::of(config).sources(config);
        let current = || {
            let folders =
                Snapshot { states: scan_once(&states, &stores.states)?, pillar: scan_once(&pillar, &stores.pillar)? };
            Version::new(folders, mounts, &|digest| read(&stores, &key, digest))
        };
        let current = current().map_err(Refusal::unable)?;
        Ok(Self { _folder: folder, key, stores, repositories, current, warnings })
    }

    /// The state tree and the pillar tree as a job would get them now.
    pub fn current(&self, config: &MasterConfig) -> Result<[Arc<dyn Tree>; 2], Refusal> {
        let snapshot = self.current.store(&config.git, &self.stores, &|digest| read(&self.stores, &self.key, digest));
        Ok(self.open(snapshot.map_err(Refusal::unable)?))
    }

    pub fn sides(&self, config: &MasterConfig, names: &[SideName; 2]) -> Result<[Side; 2], Refusal> {
        let Self { stores, repositories, current, .. } = self;
        let read = &|digest| read(stores, &self.key, digest);
        Sides { config, stores, repositories, current, read, allows_folders: true }.resolve(names)
    }

    pub fn open(&self, snapshot: Snapshot) -> [Arc<dyn Tree>; 2] {
        let tree = |digest| SnapshotTree::new(Stored(digest), self.stores.states.blobs.clone()).verifying_once();
        [
            Arc::new(tree(snapshot.states)),
            Arc::new(tree(snapshot.pillar).sealed(Arc::new(PillarSeal(self.key.clone())))),
        ]
    }
}
