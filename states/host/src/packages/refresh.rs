//! Fetching the package lists, once in a job.

use std::collections::BTreeMap;
use std::path::PathBuf;

use brine_proto::Map;
use brine_proto::job::part;
use parking_lot::Mutex;

use super::manager::{Family, Freshness, Settings};
use super::transaction::failure;
use crate::change::HostChange;
use crate::error::{Error, Result};
use crate::handle::{Host, Writer};

/// A refresh that this job has made.
#[derive(Clone, Copy)]
pub(super) struct Refreshed {
    forced: bool,
    pub(super) succeeded: bool,
}

/// The job's refreshes since the repositories last changed, by their scope.
#[derive(Default)]
struct Refreshes(Mutex<BTreeMap<Vec<String>, Refreshed>>);

pub struct Refresh {
    pub settings: Settings,
    pub forced: bool,
    /// Whether a failure fails the state. Otherwise one dead mirror would stop installs from all the others.
    pub required: bool,
}

pub struct FailedRefresh {
    pub error: Error,
    /// All that the package manager printed.
    pub output: String,
}

impl Host {
    pub(super) fn refreshed(&self, settings: &Settings) -> Option<Refreshed> {
        let scope = self.package_manager().ok()?.refresh_scope(settings);
        self.shared::<Refreshes>().0.lock().get(&scope).copied()
    }

    /// The refresh that is still to be made. A `required` one stays pending until one has succeeded.
    pub fn pending_refresh(
        &self,
        freshness: Freshness,
        required: bool,
        settings: &Settings,
    ) -> Result<Option<Refresh>> {
        let forced = freshness == Freshness::Current;
        let is_made =
            self.refreshed(settings).is_some_and(|made| (made.forced || !forced) && (made.succeeded || !required));
        let is_needed = !is_made && !self.package_manager()?.has_lists(self, freshness, settings)?;
        Ok(is_needed.then(|| Refresh { settings: settings.clone(), forced, required }))
    }

    /// A file that is written when the repositories change or a refresh fails. A failed one touches apt's folders too.
    pub(super) fn stale_lists_marker(&self) -> PathBuf {
        self.settings().data_dir.join("packages/stale-lists")
    }
}

impl Writer<'_> {
    fn mark_lists_stale(&self) -> Result<()> {
        let marker = self.stale_lists_marker();
        self.data_folder("packages")?;
        std::fs::write(&marker, "\n").map_err(|cause| Error::cannot("write", &marker, cause))
    }

    /// The outer error says that no refresh could be tried.
    pub fn refresh_lists(&self, settings: &Settings, forced: bool) -> Result<Result<(), FailedRefresh>> {
        let manager = self.package_manager()?;
        let command = manager.refresh_command(self, settings, forced)?;
        let (label, ended) = self.timed(part::REFRESH, || self.run_package_manager(settings, command))?;
        let output = ended.stdout_text();
        let succeeded = ended.succeeded() && !output.lines().any(|line| manager.reports_failed_refresh(line));
        let made = Refreshed { forced: forced || manager.family() == Family::Debian, succeeded };
        self.shared::<Refreshes>().0.lock().insert(manager.refresh_scope(settings), made);
        if !succeeded {
            self.mark_lists_stale()?;
            return Ok(Err(FailedRefresh { error: failure(&label, &ended), output }));
        }
        if let Some(line) = output.lines().find(|line| manager.reports_skipped_repository(line)) {
            self.warn(&format!("`{label}` left a repository out: {line}"));
        }
        Ok(Ok(()))
    }
}

impl FailedRefresh {
    pub fn warn(&self, host: &Host) {
        host.warn(&format!("the package lists may be stale: {}", self.error));
    }
}

impl HostChange for Refresh {
    fn describe(&self) -> String {
        "refresh the package lists".to_owned()
    }

    fn apply(&self, host: &Writer, _: &mut Map) -> Result<()> {
        match host.refresh_lists(&self.settings, self.forced)? {
            Err(failed) if self.required => return Err(failed.error),
            Err(failed) => failed.warn(host),
            Ok(()) => {}
        }
        Ok(())
    }
}

/// Notes that the repositories have changed, so that the next install refreshes the lists.
pub struct Outdate;

impl HostChange for Outdate {
    fn describe(&self) -> String {
        "mark the package lists as stale".to_owned()
    }

    fn apply(&self, host: &Writer, _: &mut Map) -> Result<()> {
        host.shared::<Refreshes>().0.lock().clear();
        host.mark_lists_stale()
    }
}
