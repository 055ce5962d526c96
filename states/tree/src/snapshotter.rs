//! Takes snapshots of the file roots and the pillar roots, as they both were at one moment.
//!
//! A snapshot counts once the trees have been quiet for a while, no program is seen to be changing them, and a second
//! survey after the copying equals the first.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use brine_proto::Digest;
use brine_proto::duration::describe;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::scan::Scanner;
use crate::sentinel::Sentinel;
use crate::survey::{Source, Survey};
use crate::writers::{LONGEST_TRANSFER_PAUSE, is_being_written, unfinished_update};
use crate::{BlobStore, ContentStore, LargeFiles, Seal, TreeError};

const POLL: Duration = Duration::from_millis(100);
/// A single file that is held open, such as a log, delays runs for this long after the trees' last change.
const LONGEST_WRITE_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub states: Digest,
    pub pillar: Digest,
}

#[derive(Clone, Copy)]
pub struct SnapshotTimes {
    /// How long the trees must have been left alone.
    pub quiet: Duration,
    /// How long to wait for the trees to become quiet, or for a file system that does not answer.
    pub timeout: Duration,
}

pub struct Snapshotter {
    times: SnapshotTimes,
    blobs: BlobStore,
    work: Mutex<Work>,
    /// The path that the scan under way is at, and since when.
    position: Mutex<Option<(PathBuf, Instant)>>,
}

struct Work {
    /// The states, then the pillar.
    trees: [Watched; 2],
    /// The files that were open for writing at the last snapshot.
    half_written: HashSet<PathBuf>,
    accepted: Option<Snapshot>,
    /// It has watched the trees since they were like the accepted snapshot.
    sentinel: Option<Sentinel>,
    /// The latest outcome, which is valid for any caller who asked before this moment.
    latest: Option<(Instant, Result<Snapshot, TreeError>)>,
}

struct Watched {
    source: Source,
    scanner: Scanner,
    /// The survey that the last snapshot was taken from.
    accepted: Survey,
}

type Surveys = [Survey; 2];

impl Work {
    /// A file opened since the last snapshot while others were changed, which is how an unfinished copy looks.
    fn opened_amid_changes<'a>(&'a self, surveys: &Surveys, open: &'a HashSet<PathBuf>) -> Option<&'a PathBuf> {
        let opened = open.difference(&self.half_written).min()?;
        let pairs = surveys.iter().zip(&self.trees);
        let mut changed =
            pairs.flat_map(|(now, tree)| now.changed_files(&tree.accepted).chain(tree.accepted.changed_files(now)));
        // Before the first snapshot every file is new, and only its age tells.
        let is_first = self.accepted.is_none();
        changed
            .any(|(path, stamp)| !open.contains(&path) && (!is_first || stamp.age() < LONGEST_TRANSFER_PAUSE))
            .then_some(opened)
    }
}

impl Snapshotter {
    /// The pillar's content is stored only under `seal`.
    pub fn new(
        states: Source,
        pillar: Source,
        seal: Arc<dyn Seal>,
        blobs: &BlobStore,
        large: &Arc<LargeFiles>,
        times: SnapshotTimes,
    ) -> Arc<Self> {
        let watched = |source, seal| Watched {
            source,
            scanner: Scanner::new(ContentStore { blobs: blobs.clone(), seal }, Some(large.clone())),
            accepted: Survey::default(),
        };
        let trees = [watched(states, None), watched(pillar, Some(seal))];
        let work = Work { trees, half_written: HashSet::new(), accepted: None, sentinel: None, latest: None };
        Arc::new(Self { times, blobs: blobs.clone(), work: Mutex::new(work), position: Mutex::default() })
    }

    /// A snapshot with every edit made before this call. Callers that wait together share one scan.
    pub fn take(self: &Arc<Self>) -> Result<Snapshot, TreeError> {
        self.on_own_thread(|_| {})
    }

    /// Takes the first snapshot, if there has been none.
    pub fn take_unless_taken(self: &Arc<Self>) {
        if self.work.try_lock().is_none_or(|work| work.accepted.is_none()) {
            let _ = self.take();
        }
    }

    /// Like [`Snapshotter::take`], but reads and stores every file again.
    pub fn take_afresh(self: &Arc<Self>) -> Result<Snapshot, TreeError> {
        self.on_own_thread(|work| {
            (work.latest, work.sentinel) = (None, None);
            work.trees.iter_mut().for_each(|tree| tree.scanner.forget());
        })
    }

    /// Gives `task` the latest snapshot, unless a scan is under way. A scan relies on stored content to stay.
    pub fn if_idle(&self, task: impl FnOnce(Option<Snapshot>)) {
        if let Some(work) = self.work.try_lock_for(self.times.timeout) {
            task(work.accepted);
        }
    }

    /// Scans on another thread, since one that touches a dead mount may never return.
    fn on_own_thread(self: &Arc<Self>, prepare: fn(&mut Work)) -> Result<Snapshot, TreeError> {
        self.ensure_not_stuck()?;
        let (own, asked, (sender, outcome)) = (self.clone(), Instant::now(), mpsc::channel());
        let scan = move || {
            own.at_work(|work| {
                prepare(work);
                let shared = work.latest.take().filter(|(until, _)| *until >= asked);
                let known = shared.or_else(|| own.undisturbed(work));
                let is_surveyed = known.is_none();
                let latest = known.unwrap_or_else(|| own.await_quiet(work, asked));
                let (_, outcome) = work.latest.insert(latest);
                let is_taken = outcome.is_ok();
                let _ = sender.send(outcome.clone());
                if is_surveyed {
                    // Removing the old watches takes a while, so that too is done after the answer.
                    work.sentinel = None;
                    work.sentinel = is_taken.then(|| own.post_sentinel(work)).flatten();
                }
            });
        };
        std::thread::Builder::new()
            .spawn(scan)
            .map_err(|error| TreeError(format!("cannot start a thread: {error}")))?;
        loop {
            match outcome.recv_timeout(POLL) {
                Ok(outcome) => return outcome,
                Err(mpsc::RecvTimeoutError::Timeout) => self.ensure_not_stuck()?,
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Err(TreeError("the scan of the tree failed".into()));
                }
            }
        }
    }

    /// The accepted snapshot, if the trees are known to be unchanged.
    fn undisturbed(&self, work: &Work) -> Option<(Instant, Result<Snapshot, TreeError>)> {
        let (began, snapshot) = (Instant::now(), work.accepted?);
        let is_stored = || self.blobs.contains(snapshot.states) && self.blobs.contains(snapshot.pillar);
        let holds = work.sentinel.as_ref()?.is_undisturbed(&|path| self.look_at(path)) && is_stored();
        holds.then_some((began, Ok(snapshot)))
    }

    fn post_sentinel(&self, work: &mut Work) -> Option<Sentinel> {
        if work.trees.iter().any(|tree| tree.scanner.has_unreadable) {
            return None;
        }
        let looking_at = &|path: &Path| self.look_at(path);
        let sentinel = Sentinel::post(&work.trees.each_ref().map(|tree| (&tree.source, &tree.accepted)), looking_at)?;
        let (surveys, Snapshot { states, pillar }) = (self.survey(work).ok()?, work.accepted?);
        // A file that has only just been written is read again, since its stamp may hide a second write.
        let is_accepted = |((tree, survey), digest): ((&mut Watched, Survey), Digest)| {
            survey.difference(&tree.accepted).is_none()
                && survey.changed_folders(&tree.accepted).next().is_none()
                && tree.scanner.store_tree(&survey, &HashSet::new(), looking_at).is_ok_and(|now| now == digest)
        };
        work.trees.iter_mut().zip(surveys).zip([states, pillar]).all(is_accepted).then_some(sentinel)
    }

    fn at_work(&self, task: impl FnOnce(&mut Work)) {
        let mut work = self.work.lock();
        task(&mut work);
        *self.position.lock() = None;
    }

    fn ensure_not_stuck(&self) -> Result<(), TreeError> {
        match &*self.position.lock() {
            Some((path, since)) if since.elapsed() > self.times.timeout => Err(TreeError(format!(
                "cannot read {}: its file system has not answered for {}",
                path.display(),
                describe(self.times.timeout)
            ))),
            _ => Ok(()),
        }
    }

    fn look_at(&self, path: &Path) {
        *self.position.lock() = Some((path.to_owned(), Instant::now()));
    }

    fn pause(&self, length: Duration) {
        *self.position.lock() = None;
        std::thread::sleep(length);
    }

    fn survey(&self, work: &Work) -> Result<Surveys, TreeError> {
        let [states, pillar] = work.trees.each_ref().map(|tree| Survey::take(&tree.source, &|path| self.look_at(path)));
        Ok([states?, pillar?])
    }

    /// The files that programs have open for writing. After a change all files are checked, and otherwise only the
    /// known ones.
    fn half_written(&self, work: &Work, surveys: &Surveys, has_changed: bool) -> HashSet<PathBuf> {
        let nothing = Survey::default();
        let all = surveys.iter().filter(|_| has_changed).flat_map(|survey| survey.changed_files(&nothing));
        let candidates = all.map(|(path, _)| path).chain(work.half_written.iter().cloned());
        candidates.inspect(|path| self.look_at(path)).filter(|path| is_being_written(path)).collect()
    }

    fn await_quiet(&self, work: &mut Work, asked: Instant) -> (Instant, Result<Snapshot, TreeError>) {
        let SnapshotTimes { mut quiet, timeout } = self.times;
        loop {
            let began = Instant::now();
            let changing = match self.try_once(work, quiet) {
                Ok(Ok(snapshot)) => return (began, Ok(snapshot)),
                Ok(Err(changing)) => changing,
                Err(error) => return (began, Err(error)),
            };
            if asked.elapsed() >= timeout {
                let message = format!(
                    "the tree is still being changed after {}, at {}\nhint: let the checkout, the transfer or the editor \
                     finish; `file_ignore_glob` leaves out a file that always changes",
                    describe(timeout),
                    changing.display()
                );
                return (Instant::now().checked_sub(timeout).unwrap_or(asked), Err(TreeError(message)));
            }
            // An update that is under way may pause, so the trees must be quiet for longer.
            quiet = 2 * self.times.quiet;
            self.pause(POLL);
        }
    }

    /// The inner error is a path that is being changed.
    fn try_once(&self, work: &mut Work, quiet: Duration) -> Result<Result<Snapshot, PathBuf>, TreeError> {
        let surveys = self.survey(work)?;
        let difference = |work: &Work| {
            Ok::<_, TreeError>(self.survey(work)?.iter().zip(&surveys).find_map(|(now, before)| now.difference(before)))
        };
        let quiet_for =
            surveys.iter().zip(&work.trees).filter_map(|(survey, tree)| survey.quiet_for(&tree.accepted)).min();
        if let Some(rest) = quiet_for.and_then(|so_far| quiet.checked_sub(so_far)) {
            self.pause(rest);
            if let Some(path) = difference(work)? {
                return Ok(Err(path));
            }
        }
        let mut pairs = surveys.iter().zip(&work.trees).filter(|_| quiet_for.is_some());
        if let Some(path) = pairs.find_map(|(survey, tree)| unfinished_update(survey, &tree.accepted)) {
            return Ok(Err(path));
        }
        let half_written = self.half_written(work, &surveys, quiet_for.is_some());
        let (awaited, longest_pause) = match work.opened_amid_changes(&surveys, &half_written) {
            Some(path) => (Some(path), LONGEST_TRANSFER_PAUSE),
            None => (half_written.iter().min(), LONGEST_WRITE_PAUSE),
        };
        if let Some(path) = awaited.filter(|_| quiet_for.is_some_and(|it| it < longest_pause)) {
            return Ok(Err(path.clone()));
        }

        let mut store = |index: usize| {
            work.trees[index].scanner.store_tree(&surveys[index], &half_written, &|path| self.look_at(path))
        };
        let snapshot = Snapshot { states: store(0)?, pillar: store(1)? };
        // The trees are known to have been like the last snapshot, so the usual job needs only one survey.
        if work.accepted != Some(snapshot)
            && let Some(path) = difference(work)?
        {
            return Ok(Err(path));
        }
        (work.accepted, work.half_written) = (Some(snapshot), half_written);
        work.trees.iter_mut().zip(surveys).for_each(|(tree, survey)| tree.accepted = survey);
        Ok(Ok(snapshot))
    }
}
