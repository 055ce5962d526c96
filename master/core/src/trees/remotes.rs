//! Fetches the git remotes, and stores what they serve.
//!
//! Every master fetches, and whichever finds something new stores it with its files. All masters serve what is stored,
//! so they agree even if one of them cannot reach the remote.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use brine_config::MasterConfig;
use brine_git::Repository;
use brine_master_api::Refusal;
use brine_proto::duration::{describe, micros};
use brine_proto::job::Remote;
use brine_proto::{Digest, frame};
use brine_store::tables::remotes::{MountState, RemoteState, RemoteWrite};
use brine_store::{Fault, Store};
use brine_transport::blocking;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::content::Content;
use super::mirror::{Import, git_folder, known_hosts_file, mirror_folder, mounts_of};
use crate::config::LiveConfig;
use crate::database::Database;

/// A fetch that failed is tried again after this long at the latest.
const RETRY_INTERVAL: Duration = Duration::from_secs(15);
/// However many webhooks arrive, a remote is fetched at most this often for them.
const WEBHOOK_PAUSE: Duration = Duration::from_secs(1);
/// Other masters may store their fetches while this one's is under way.
const TRIES: usize = 4;
const IMPORTS_AT_ONCE: usize = 2;

/// The fetch that a mirror has had last: when it began, under which settings, and how it ended.
type LastFetch = Option<(Instant, Digest, Result<(), String>)>;

pub(crate) struct Remotes {
    name: String,
    config: LiveConfig,
    database: Database,
    content: Arc<Content>,
    /// The stored states, for when the database is unreachable or is this master's alone.
    known: Mutex<Option<HashMap<Digest, Arc<RemoteState>>>>,
    /// A mirror's lock is held while it is fetched into.
    mirrors: Mutex<HashMap<PathBuf, Arc<tokio::sync::Mutex<LastFetch>>>>,
    imports: Semaphore,
    webhooks: watch::Sender<()>,
}

/// What all the remotes serve at one moment.
#[derive(Default)]
pub(super) struct Fetched {
    /// These two have an entry for each of the configuration's mounts.
    pub(super) mounts: Vec<MountState>,
    pub(super) records: Vec<Remote>,
}

impl Remotes {
    pub(super) fn new(name: String, config: LiveConfig, database: Database, content: Arc<Content>) -> Self {
        let (known, mirrors, webhooks) = Default::default();
        Self { name, config, database, content, known, mirrors, imports: Semaphore::new(IMPORTS_AT_ONCE), webhooks }
    }

    /// Masters whose settings give the same files share a row.
    fn key(&self, config: &MasterConfig, remote: usize) -> Digest {
        let (settings, mounts) = (&config.git.remotes[remote], mounts_of(config, remote).collect::<Vec<_>>());
        let hidden: Vec<_> = mounts.iter().flat_map(|mount| config.git.pillar_roots_in(mount)).collect();
        let seal = self.content.key.seal(Vec::new());
        Digest::of(&frame::to_bytes(&(
            &settings.url,
            &settings.refspecs,
            mounts,
            hidden,
            &config.file_ignore_glob,
            seal,
        )))
    }

    async fn stored(&self) -> Result<HashMap<Digest, Arc<RemoteState>>, Refusal> {
        let known = self.known.lock().clone();
        if let Some(known) = known.clone().filter(|_| !self.database.is_shared() || !self.database.is_reachable()) {
            return Ok(known);
        }
        match (self.database.read(Store::remotes).await, known) {
            (Err(error), Some(known)) if error.is_outage() => Ok(known),
            (rows, _) => Ok(self.remember(rows?)),
        }
    }

    /// A read that was slow must not undo what has been learnt since.
    fn remember(&self, rows: Vec<(Digest, RemoteState)>) -> HashMap<Digest, Arc<RemoteState>> {
        let mut known = self.known.lock();
        let known = known.get_or_insert_default();
        for (key, state) in rows {
            if known.get(&key).is_none_or(|old| old.serial < state.serial) {
                known.insert(key, Arc::new(state));
            }
        }
        known.clone()
    }

    /// What is served now. A remote that has not been tried yet is waited for, up to `limit`.
    pub(super) async fn fetched(
        self: &Arc<Self>,
        config: &Arc<MasterConfig>,
        limit: Duration,
    ) -> Result<Fetched, Refusal> {
        if config.git.remotes.is_empty() {
            return Ok(Fetched::default());
        }
        let (keys, mut stored): (Vec<_>, _) =
            ((0..config.git.remotes.len()).map(|remote| self.key(config, remote)).collect(), self.stored().await?);
        let untried: Vec<_> = (0..keys.len()).filter(|remote| !stored.contains_key(&keys[*remote])).collect();
        if !untried.is_empty() {
            let _ = timeout(limit, self.update_all(config, untried, None)).await;
            stored = self.stored().await?;
        }
        let (mut fetched, mut positions) = (Fetched::default(), vec![0; keys.len()]);
        for mount in &config.git.mounts {
            let (settings, state) = (&config.git.remotes[mount.remote], stored.get(&keys[mount.remote]));
            let own = state.and_then(|state| state.mounts.get(positions[mount.remote])).cloned().unwrap_or_default();
            positions[mount.remote] += 1;
            let fetched_us = state.and_then(|state| state.fetched_us);
            let due_us = self.database.clock().ago_us(2 * settings.update_interval + RETRY_INTERVAL);
            let overdue = fetched_us.is_none_or(|at_us| at_us < due_us).then(|| "a fetch has not ended yet".to_owned());
            fetched.records.push(Remote {
                is_beside_folders: false,
                url: settings.url.clone(),
                is_pillar: mount.pillar.is_some(),
                fetched_us,
                problem: state.and_then(|state| state.problem.clone()).or(overdue),
                commits: own.served.iter().map(|served| served.commit.clone()).collect(),
            });
            fetched.mounts.push(own);
        }
        Ok(fetched)
    }

    /// What each mount serves now.
    pub(crate) async fn records(self: &Arc<Self>) -> Result<Vec<Remote>, Refusal> {
        let config = self.config.get();
        Ok(self.fetched(&config, config.snapshot_timeout.0).await?.records)
    }

    /// The number of repositories whose last fetch failed or is overdue.
    pub(crate) async fn count_stale(self: &Arc<Self>) -> Result<usize, Refusal> {
        let records = self.fetched(&self.config.get(), Duration::ZERO).await?.records;
        Ok(records
            .iter()
            .filter(|remote| remote.problem.is_some())
            .map(|remote| &remote.url)
            .collect::<HashSet<_>>()
            .len())
    }

    /// Has every remote fetched soon, without waiting for that.
    pub(crate) fn notify(&self) {
        self.webhooks.send_replace(());
    }

    /// Fetches the remotes at the same time, and returns a sentence for each that failed. With `asked`, only a fetch
    /// that began after that moment counts.
    pub(crate) async fn update_all(
        self: &Arc<Self>,
        config: &Arc<MasterConfig>,
        remotes: Vec<usize>,
        asked: Option<Instant>,
    ) -> Vec<String> {
        // Each runs in a task of its own, so that a mirror stays locked for as long as git works in it.
        let start = |remote| (remote, tokio::spawn(self.clone().update(config.clone(), remote, asked)));
        let mut failures = Vec::new();
        for (remote, task) in remotes.into_iter().map(start).collect::<Vec<_>>() {
            let outcome = task.await.unwrap_or_else(|error| Err(error.to_string()));
            failures.extend(outcome.err().map(|cause| format!("{}: {cause}", config.git.remotes[remote].url)));
        }
        failures
    }

    async fn update(
        self: Arc<Self>,
        config: Arc<MasterConfig>,
        remote: usize,
        asked: Option<Instant>,
    ) -> Result<(), String> {
        let (key, lock) =
            (self.key(&config, remote), self.mirrors.lock().entry(mirror_folder(&config, remote)).or_default().clone());
        let mut last = lock.lock().await;
        if let Some((_, _, outcome)) = last.as_ref().filter(|(began, of, _)| *of == key && Some(*began) >= asked) {
            return outcome.clone();
        }
        let (began, mut tries) = (Instant::now(), 1);
        let outcome = loop {
            match self.fetch_and_store(&config, remote, key).await {
                Ok(Some(outcome)) => break outcome,
                Ok(None) if tries < TRIES => tries += 1,
                Ok(None) => break Err("other masters kept storing their own fetches first".to_owned()),
                Err(refusal) => break Err(refusal.message),
            }
        };
        let (url, before) = (&config.git.remotes[remote].url, last.as_ref().map_or(&Ok(()), |(_, _, outcome)| outcome));
        match (before, &outcome) {
            (Ok(()), Err(cause)) => tracing::warn!("cannot update {url}: {cause}"),
            (Err(_), Ok(())) => tracing::info!("{url} is up to date again"),
            _ => {}
        }
        last.insert((began, key, outcome)).2.clone()
    }

    /// `None` means that another master has stored a fetch meanwhile, which may have begun before this one.
    async fn fetch_and_store(
        &self,
        config: &Arc<MasterConfig>,
        remote: usize,
        key: Digest,
    ) -> Result<Option<Result<(), String>>, Refusal> {
        let (mut stored, url) = (self.stored().await?, config.git.remotes[remote].url.clone());
        let earlier = stored.remove(&key).unwrap_or_default();
        let former = stored.into_values().filter(|other| earlier.mounts.is_empty() && other.url == url);
        let former = former.max_by_key(|other| other.fetched_us).unwrap_or_default();
        let (repository, now_us) = (Repository::at(mirror_folder(config, remote)), self.database.clock().now_us());
        let (own, settings) = (repository.clone(), config.clone());
        let fetched = blocking(move || {
            own.fetch(&settings.git.remotes[remote], &known_hosts_file(&settings), settings.git_timeout.0)
        })
        .await;
        let mut state = RemoteState { serial: earlier.serial + 1, url, ..(*earlier).clone() };
        let mut failure = fetched.err().map(|error| error.to_string());
        // After a change of settings, a remote that is down can still be served from the mirror.
        let mirrored_at = repository
            .fetched_at()
            .filter(|_| earlier.mounts.is_empty())
            .and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        if let Some(fetched_us) = if failure.is_none() { Some(now_us) } else { mirrored_at.map(|at| micros(at) as i64) }
        {
            match self.import(config.clone(), remote, repository, [earlier.clone(), former]).await {
                Ok((mounts, problem)) => {
                    state = RemoteState {
                        fetched_us: Some(fetched_us),
                        fetched_by: self.name.clone(),
                        problem,
                        mounts,
                        ..state
                    };
                }
                Err(cause) => failure = failure.or(Some(cause)),
            }
        }
        if let Some(cause) = &failure {
            let recently_us = self.database.clock().ago_us(2 * config.git.remotes[remote].update_interval);
            if earlier.problem.is_none() && earlier.fetched_by != self.name && earlier.fetched_us > Some(recently_us) {
                return Ok(Some(Err(format!("{cause}; {} fetches it instead", earlier.fetched_by))));
            }
            state.problem = Some(cause.clone());
        }
        match self.database.write(RemoteWrite::Set { remote: key, state: state.clone() }).await {
            Err(error) if error.fault == Fault::Conflict => {
                self.remember(self.database.read(Store::remotes).await?);
                return Ok(failure.map(Err));
            }
            written => written?,
        };
        log_changes(&config.git.remotes[remote].url, &earlier, &state);
        let outcome = state.problem.clone().map_or(Ok(()), Err);
        self.remember(vec![(key, state)]);
        Ok(Some(outcome))
    }

    async fn import(
        &self,
        config: Arc<MasterConfig>,
        remote: usize,
        repository: Repository,
        [earlier, former]: [Arc<RemoteState>; 2],
    ) -> Result<(Vec<MountState>, Option<String>), String> {
        let (_slot, content) = (self.imports.acquire().await, self.content.clone());
        blocking(move || {
            let (stores, is_kept) = (&content.stores, &|digest| content.is_kept(digest));
            let import = Import {
                config: &config,
                remote,
                repository: &repository,
                stores,
                earlier: &earlier.mounts,
                former: &former.mounts,
                is_kept,
            };
            let (mounts, problem) = import.run().map_err(|error| error.to_string())?;
            if mounts != earlier.mounts {
                content.share(content.of_mounts(&mounts)).map_err(|error| error.to_string())?;
            }
            Ok((mounts, problem))
        })
        .await
    }

    /// Stores the files of the mirrors again, which restores any that was damaged. This blocks.
    pub(super) fn repair(&self) {
        let config = self.config.get();
        for remote in 0..config.git.remotes.len() {
            let (repository, stores) = (&Repository::at(mirror_folder(&config, remote)), &self.content.stores);
            let _ =
                Import { config: &config, remote, repository, stores, earlier: &[], former: &[], is_kept: &|_| false }
                    .run();
        }
    }

    /// Fetches each remote at its interval, and after each webhook, for as long as the master runs.
    pub(crate) async fn follow(self: Arc<Self>) {
        let mut reloads = self.config.reloads();
        loop {
            let (config, mut followers) = (reloads.borrow_and_update().clone(), JoinSet::new());
            for remote in 0..config.git.remotes.len() {
                followers.spawn(self.clone().follow_one(config.clone(), remote));
            }
            blocking(move || remove_other_mirrors(&config)).await;
            if reloads.changed().await.is_err() {
                return;
            }
        }
    }

    async fn follow_one(self: Arc<Self>, config: Arc<MasterConfig>, remote: usize) {
        let (interval, mut webhooks) = (config.git.remotes[remote].update_interval, self.webhooks.subscribe());
        loop {
            let has_failed = !self.update_all(&config, vec![remote], Some(Instant::now())).await.is_empty();
            let (pause, ended) = (if has_failed { interval.min(RETRY_INTERVAL) } else { interval }, Instant::now());
            tracing::debug!("{} is fetched again in {}", config.git.remotes[remote].url, describe(pause));
            if timeout(pause, webhooks.changed()).await.is_ok() {
                sleep(WEBHOOK_PAUSE.saturating_sub(ended.elapsed())).await;
                webhooks.mark_unchanged();
            }
        }
    }
}

fn log_changes(url: &str, earlier: &RemoteState, state: &RemoteState) {
    for (before, now) in earlier.mounts.iter().zip(&state.mounts) {
        for commit in now.served.iter().filter(|served| !before.served.contains(served)).map(|served| &served.commit) {
            tracing::info!("{} of {url} is now at {}", commit.reference, commit.short_id());
        }
    }
}

/// A mirror holds a repository's pillar in plain text, so it goes when the repository leaves the configuration.
fn remove_other_mirrors(config: &MasterConfig) {
    let wanted: Vec<_> = (0..config.git.remotes.len()).map(|remote| mirror_folder(config, remote)).collect();
    for path in git_folder(config).read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.extension().is_some_and(|ending| ending == "git") && !wanted.contains(&path) {
            let _ = std::fs::remove_dir_all(path);
        }
    }
}
