//! Runs the package manager, and reports what changed.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use brine_proto::job::part;
use brine_proto::{Map, map};

use super::joint::Installation;
use super::lock;
use super::manager::{Family, Operation, Settings, with_version};
use crate::change::{Effect, HostChange};
use crate::content::scratch_copy;
use crate::error::{Error, Result};
use crate::fail;
use crate::handle::Writer;
use crate::process::{Command, Output};

/// How much of a failed run's output is shown.
const QUOTED_LINES: usize = 30;

/// The error for a run of the package manager that went wrong.
pub(super) fn failure(label: &str, output: &Output) -> Error {
    let text = output.stdout_text();
    let lines: Vec<_> = text.lines().collect();
    let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
    let status = if output.succeeded() { String::new() } else { format!(" with exit status {}", output.retcode()) };
    Error::new(format!("`{label}` failed{status}:\n{last}"))
}

impl Writer<'_> {
    /// Returns the command as a person would write it, and its output.
    pub(super) fn run_package_manager(&self, settings: &Settings, command: Command) -> Result<(String, Output)> {
        let manager = self.package_manager()?;
        lock::wait(self, manager.locks(), settings.lock_timeout)?;
        self.begin_package_changes();
        let command = settings.with_environment(command);
        let is_telling =
            |word: &&OsString| !word.as_encoded_bytes().starts_with(b"-") && !word.to_string_lossy().contains("::");
        let words = command.args.iter().filter(is_telling).map(OsString::as_os_str);
        let label = Path::new(&command.program)
            .file_name()
            .into_iter()
            .chain(words)
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" ");
        // Maintainer scripts expect the usual umask, and complain on either stream.
        let command = Command { umask: Some(0o022), merge_stderr: true, label: Some(label.clone()), ..command };
        let command = command.env("PATH", crate::program::search_path());
        let output = lock::retrying(self, manager, settings.lock_timeout, || command.run(self))?;
        if !output.succeeded() {
            self.check_running()?;
        }
        Ok((label, output))
    }
}

/// A transaction for which holds were lifted. If it fails, they are put back.
pub struct DespiteHolds(pub Transaction, pub Vec<String>);

impl HostChange for DespiteHolds {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn installation(&self) -> Option<Installation> {
        match &self.0.operation {
            Operation::Install { packages, files, reinstall: false } if files.is_empty() && self.1.is_empty() => {
                Some(Installation { settings: self.0.settings.clone(), packages: packages.clone() })
            }
            _ => None,
        }
    }

    fn apply(&self, host: &Writer, changes: &mut Map) -> Result<()> {
        self.0.apply(host, changes).inspect_err(|_| {
            let hold = Transaction { settings: self.0.settings.clone(), operation: Operation::Hold(self.1.clone()) };
            if let Err(error) = if self.1.is_empty() { Ok(()) } else { hold.apply(host, changes) } {
                host.warn(&format!("cannot hold {} again: {error}", self.1.join(", ")));
            }
        })
    }
}

/// One run of the package manager. It reports every package that changed, dependencies included.
pub struct Transaction {
    pub settings: Settings,
    pub operation: Operation,
}

impl Transaction {
    /// Splits the package manager's time by what it printed.
    fn count_time(&self, host: &Writer, took: Duration, output: &Output) {
        let [Some(resolved), downloaded] = output.milestones[..] else { return };
        let downloaded = downloaded.unwrap_or(resolved);
        let removes = matches!(self.operation, Operation::Remove { .. });
        host.add_part(part::RESOLVE, resolved);
        if !removes {
            host.add_part(part::DOWNLOAD, downloaded.saturating_sub(resolved));
        }
        host.add_part(if removes { part::REMOVE } else { part::INSTALL }, took.saturating_sub(downloaded));
    }
}

impl HostChange for Transaction {
    fn describe(&self) -> String {
        let (verb, words) = match &self.operation {
            Operation::Install { packages, files, reinstall } => {
                let words = packages.iter().map(with_version).chain(files.iter().map(|_| "(a file)".to_owned()));
                (if *reinstall { "reinstall" } else { "install" }, words.collect())
            }
            Operation::Remove { packages, purge } => (if *purge { "purge" } else { "remove" }, packages.clone()),
            Operation::Upgrade { packages, .. } => ("upgrade", packages.clone()),
            Operation::Hold(packages) => ("hold", packages.clone()),
            Operation::Release(packages) => ("release", packages.clone()),
        };
        format!("{verb} packages {}", words.join(" ")).trim_end().to_owned()
    }

    fn apply(&self, host: &Writer, changes: &mut Map) -> Result<()> {
        let manager = host.package_manager()?;
        lock::wait(host, manager.locks(), self.settings.lock_timeout)?;
        let before = host.packages()?;
        // Both managers know a file by its extension.
        let extension = if manager.family() == Family::Debian { ".deb" } else { ".rpm" };
        let files = if let Operation::Install { files, .. } = &self.operation { &files[..] } else { &[] };
        let copies = files.iter().map(|file| scratch_copy(host, file, None, extension)).collect::<Result<Vec<_>>>()?;
        let paths: Vec<&Path> = copies.iter().map(AsRef::as_ref).collect();
        let command = manager.command(host, &self.settings, &self.operation, &paths)?;
        let (command, started) = (Command { milestones: manager.milestones(), ..command }, Instant::now());
        let ran = host.run_package_manager(&self.settings, command).and_then(|(label, output)| {
            self.count_time(host, started.elapsed(), &output);
            if output.succeeded() { Ok(()) } else { Err(failure(&label, &output)) }
        });
        host.forget_packages();
        let after = match host.packages() {
            Ok(after) => after,
            Err(error) => return ran.and(Err(error)),
        };
        changes.merge(before.changes_to(&after));
        ran?;
        match &self.operation {
            Operation::Install { packages, reinstall, .. } => {
                for (name, version) in packages {
                    let found = after.versions(name);
                    if version
                        .as_ref()
                        .is_some_and(|version| !found.iter().any(|found| manager.compare(found, version).is_eq()))
                    {
                        fail!(
                            "the package manager succeeded, but did not install {name} {}",
                            version.as_deref().unwrap_or_default()
                        );
                    }
                    if *reinstall && !changes.contains_key(name) {
                        changes.insert(name, map! {"old" => found.join(","), "new" => found.join(",")});
                    }
                }
            }
            Operation::Remove { packages, .. }
                if let Some(name) = packages.iter().find(|name| !after.versions(name).is_empty()) =>
            {
                fail!("the package manager succeeded, but did not remove {name}");
            }
            _ => {}
        }
        Ok(())
    }

    fn effect(&self) -> Effect<'_> {
        if matches!(self.operation, Operation::Hold(_) | Operation::Release(_)) {
            Effect::None
        } else {
            Effect::Unknown
        }
    }
}
