//! Turning lines into comments, and back.

use brine_api::arguments::AbsolutePath;
use brine_api::text::{Lines, TextFile, regex_error};
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::path::unready;
use brine_render::python_regex::{Flags, Regex};

use super::backup::BackupSuffix;

arguments! {
    struct Subject {
        /// The file.
        name: AbsolutePath,
        /// What the lines start with, leaving out the comment character.
        regex: String,
        /// The comment character.
        char: String = "#",
        /// Keep the old file under its name plus this.
        backup: BackupSuffix = ".bak",
    }
}

impl Subject {
    fn compile(&self) -> Result<Regex> {
        if self.char.trim().is_empty() {
            fail!("`char` cannot be empty");
        }
        Regex::new(&self.regex, Flags::default()).map_err(regex_error)
    }

    /// Rewrites the matching lines that are not comments, or those that are. `None` if neither kind is there.
    fn edit(&self, text: &str, commenting: bool) -> Result<Option<String>> {
        let (regex, mark) = (self.compile()?, self.char.trim());
        let starts = |text: &str| Ok::<_, brine_api::Error>(regex.match_start(text).map_err(regex_error)?.is_some());
        let (old, mut lines, mut found) = (Lines::of(text), Lines::of(text), false);
        for (index, line) in old.iter().enumerate() {
            let body = line.trim_start();
            if let Some(bare) = body.strip_prefix(mark) {
                if starts(bare)? || starts(bare.trim_start())? {
                    found = true;
                    if !commenting {
                        let bare = bare.strip_prefix(&self.char[self.char.trim_end().len()..]).unwrap_or(bare);
                        lines.set(index, format!("{}{bare}", &line[..line.len() - body.len()]));
                    }
                }
            } else if starts(line)? || (starts(body)? && !(commenting && self.regex.starts_with('^'))) {
                found = true;
                if commenting {
                    lines.set(index, format!("{}{line}", self.char));
                }
            }
        }
        Ok(found.then(|| lines.text()))
    }

    fn plan(&self, file: &TextFile, commenting: bool, may_lack: bool) -> Result<Plan> {
        file.path_info.existing()?;
        let Some(text) = self.edit(&file.text, commenting)?.or_else(|| may_lack.then(|| file.text.clone())) else {
            return Err(unready(&self.name, format!("no line of {} starts with `{}`", self.name, self.regex)));
        };
        // Each run removes one comment mark, so a line with several changes again.
        let repeats = text != file.text && self.edit(&text, commenting)?.as_ref() != Some(&text);
        Ok(file.plan_edit(&text, || file.diff(&text, true), self.backup.0.as_deref())?.acting_every_time(repeats))
    }
}

arguments! {
    /// Comments out the lines that match. It fails if no line does, commented or not.
    pub(super) struct Comment {
        subject: Subject,
        /// Succeed if no line matches.
        ignore_missing: bool,
    }
}

impl State for Comment {
    type Facts = TextFile;

    fn validate(&self, _: &[String]) -> Result<()> {
        self.subject.compile().map(drop)
    }

    fn resources(&self) -> Vec<Resource> {
        self.subject.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<TextFile> {
        host.text_file(&*self.subject.name)
    }

    fn plan(&self, file: TextFile) -> Result<Plan> {
        self.subject.plan(&file, true, self.ignore_missing)
    }
}

arguments! {
    /// Uncomments the lines that match. It fails if no line does, commented or not.
    pub(super) struct Uncomment {
        subject: Subject,
    }
}

impl State for Uncomment {
    type Facts = TextFile;

    fn validate(&self, _: &[String]) -> Result<()> {
        self.subject.compile().map(drop)
    }

    fn resources(&self) -> Vec<Resource> {
        self.subject.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<TextFile> {
        host.text_file(&*self.subject.name)
    }

    fn plan(&self, file: TextFile) -> Result<Plan> {
        self.subject.plan(&file, false, false)
    }
}
