//! Putting whole content in place: what `managed`, `serialize` and `recurse` share.

use std::path::PathBuf;

use brine_api::arguments::{AbsolutePath, Argument, Fields};
use brine_api::files::{self, Wanted};
use brine_api::text::HIDDEN_DIFF;
use brine_api::{Change, Plan, ReadHandle, Report, Result, WriteHandle, arguments, fail};
use brine_host::Effect;
use brine_host::content::{Content, scratch_copy};
use brine_host::files::{Action, Attributes, Mode};
use brine_host::path::{PathInfo, RealPath};
use brine_host::program::quote;
use brine_proto::{Map, Value, map};
use brine_secrets::unified_diff;

use crate::cmd::invocation::CommandOptions;

/// A mode, or `keep` for that of the source.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileMode {
    Keep,
    Exactly(Mode),
}

impl FileMode {
    pub(super) fn given(self, source: Option<u32>) -> Option<Mode> {
        if let Self::Exactly(mode) = self { Some(mode) } else { source.map(Mode) }
    }
}

impl Argument for FileMode {
    fn kind() -> String {
        "octal mode, or `keep`".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        if value.as_str().is_some_and(|word| word.eq_ignore_ascii_case("keep")) {
            Ok(Self::Keep)
        } else {
            Mode::parse(value).map(Self::Exactly)
        }
    }
}

arguments! {
    pub(super) struct Reporting {
        /// `minion` keeps each replaced version below `file_backup` in Brine's data folder.
        backup: Value,
        /// Show the difference.
        show_changes: bool = true,
        /// An older name of `show_changes`.
        show_diff: bool = true,
        /// Show a new file's content as a difference too.
        new_file_diff: bool,
    }
}

arguments! {
    pub(super) struct Validation {
        /// A command that is given the path of a copy of the new content. If it fails, nothing is changed.
        /// A dry run does not run it.
        check_cmd: Vec<String>,
        /// The folder for that copy.
        tmp_dir: Option<AbsolutePath>,
        /// The extension of that copy.
        tmp_ext: String = "",
    }
}

/// The wanted state of a file, together with its current one.
pub(super) struct Installation {
    pub path_info: PathInfo,
    pub wanted: Wanted,
    /// The new content and how it differs, unless the old is right.
    update: Option<(Content, String)>,
    keeps_backup: bool,
}

impl Reporting {
    /// Without `content`, an existing file keeps its own. With `is_secret`, the diff shows no line of either.
    pub(super) fn compare(
        &self,
        host: &ReadHandle,
        path_info: PathInfo,
        content: Option<Content>,
        wanted: Wanted,
        is_secret: bool,
    ) -> Result<Installation> {
        if path_info.entry.is_some() && !path_info.is_file() && !path_info.is_link() {
            fail!(
                "{} is {}",
                path_info.path.display(),
                if path_info.is_folder() { "a folder" } else { "not a regular file" }
            );
        }
        let shows = self.show_changes && self.show_diff;
        let (old, secrets) = (Content::Local(path_info.path.clone()), &host.context.job.secrets);
        let update = match content {
            Some(new) if !path_info.is_file() => {
                let diff = if self.new_file_diff && shows {
                    files::diff(&Content::from(""), &new, secrets, is_secret)?
                } else {
                    "New file".into()
                };
                Some((new, diff))
            }
            Some(new) if new.path() != old.path() && !old.equals(&new, host)? => {
                let diff = if shows { files::diff(&old, &new, secrets, is_secret)? } else { HIDDEN_DIFF.into() };
                Some((new, diff))
            }
            None if !path_info.is_file() => {
                Some(("".into(), if self.new_file_diff { unified_diff("", "", secrets) } else { "New file".into() }))
            }
            _ => None,
        };
        Ok(Installation { path_info, wanted, update, keeps_backup: self.backup.is_truthy() })
    }
}

impl Installation {
    pub(super) fn writes(&self) -> bool {
        self.update.is_some()
    }

    pub(super) fn differences(&self) -> Map {
        self.wanted.differences(self.path_info.entry.as_ref().filter(|entry| entry.is_file()))
    }

    /// `shape` puts the changes where the state reports them.
    pub(super) fn plan(self, plan: &mut Plan, shape: impl Fn(Map) -> Map) {
        let (path, attributes, differences) = (&self.path_info.path, self.wanted.attributes, self.differences());
        let Some((content, diff)) = self.update else {
            if !differences.is_empty() {
                plan.add(path.change(Action::SetAttributes(attributes)), shape(differences));
            }
            return;
        };
        if self.keeps_backup && self.path_info.is_file() {
            plan.add(Backup(path.clone()), Map::new());
        }
        let mut changes = map! {"diff" => diff};
        changes.extend(differences);
        let write = path.change(Action::Write(content, attributes));
        if self.path_info.entry.is_some() {
            plan.add(write, shape(changes));
        } else {
            let mut predicted = map! {"newfile" => path.text()};
            predicted.extend(changes.clone());
            plan.add_as(write, shape(predicted), shape(changes));
        }
    }
}

impl Validation {
    pub(super) fn plan(&self, plan: &mut Plan, installation: &Installation) {
        if let Some((content, _)) = installation.update.as_ref().filter(|_| !self.check_cmd.is_empty()) {
            let trial = Trial {
                commands: self.check_cmd.clone(),
                content: content.clone(),
                folder: self.tmp_dir.as_deref().map(PathBuf::from),
                extension: self.tmp_ext.clone(),
                attributes: installation.wanted.attributes,
            };
            plan.add(trial, Map::new());
        }
    }
}

struct Trial {
    commands: Vec<String>,
    content: Content,
    folder: Option<PathBuf>,
    extension: String,
    attributes: Attributes,
}

impl Change for Trial {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        let copy = scratch_copy(host, &self.content, self.folder.as_deref(), &self.extension)?;
        // The real file may rely on a closed folder, so the copy is opened to its group at most.
        let mode = self.attributes.mode.map(|mode| mode & if self.attributes.gid.is_some() { 0o750 } else { 0o700 });
        host.writer().set_attributes(&host.inspect_link(&copy)?.path, Attributes { mode, ..self.attributes })?;
        let invocation = CommandOptions::from_named("", &map! {"redirect_stderr" => true})?.look_up(host)?;
        for command in &self.commands {
            let line = format!("{} {}", command.trim_end(), quote(&copy.to_string_lossy()));
            let finished = invocation.clone().shell_line(&line).run(host)?;
            if finished.retcode != 0 {
                fail!("`check_cmd` refused the new content with exit status {}\n{}", finished.retcode, finished.stdout);
            }
        }
        Ok(())
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}

struct Backup(RealPath);

impl Change for Backup {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        let stamp = jiff::ZonedDateTime::now().strftime("_%Y-%m-%d_%H%M%S_%6f").to_string();
        let path_info =
            host.inspect(&host.inspect(&host.data_folder("file_backup")?)?.path.below(&self.0).with_suffix(&stamp))?;
        for folder in &path_info.missing_parents {
            host.writer().make_folder(folder, Attributes::default())?;
        }
        let attributes = Attributes::of(host.inspect_below(self.0.clone())?.existing()?);
        host.writer().write(&path_info.path, &mut Content::Local(self.0.clone()).open()?.0, attributes)
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}
