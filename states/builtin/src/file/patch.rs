//! `file.patch`, through GNU patch.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use brine_api::arguments::{AbsolutePath, Word};
use brine_api::source::{Hints, Source, Variables, Verification};
use brine_api::{Change, Error, Plan, ReadHandle, Report, Resource, Result, State, WriteHandle, arguments, fail};
use brine_host::Effect;
use brine_host::own_files::temporary_folder;
use brine_host::path::{PathInfo, RealPath, unready};
use brine_host::process::{Command, Output};
use brine_proto::{Map, map};

/// Options that would defeat the trial runs, or put the result elsewhere.
const REFUSED: [&str; 11] =
    ["-N", "--forward", "-r", "--reject-file", "-o", "--output", "-i", "--input", "-d", "--directory", "--dry-run"];
const REVERSE: [&str; 2] = ["-R", "--reverse"];
/// Options that would hide where each hunk fits. They are dropped.
const SILENT: [&str; 3] = ["-s", "--silent", "--quiet"];
/// The short options that take a value.
const WITH_VALUE: &str = "BDFVYdgioprxz";

arguments! {
    /// Applies a patch to a file or to a folder, unless it is applied already. If any part of it does not apply,
    /// nothing is changed. It needs the program `patch`.
    ///
    /// If the patch fits both as it is and in reverse, the fit that is closer to its line numbers decides whether it
    /// is applied already. The state fails if two different places are equally close.
    pub(super) struct Patch {
        /// The file or the folder.
        name: AbsolutePath,
        /// The patch. Of a list, the first that exists.
        source: Vec<Source>,
        /// Render it with this engine: `jinja` or `tera`.
        template: Option<Word>,
        variables: Variables,
        /// How many leading folders to take off the names in the patch, if `name` is a folder.
        strip: u32 = 0,
        /// More options for `patch`, such as `--ignore-whitespace`.
        options: Option<String>,
        verification: Verification,
    }
}

pub(super) struct Apply {
    command: Command,
    path: RealPath,
    /// What the trial run printed.
    predicted: String,
}

impl Change for Apply {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let output = host.writer().run(&self.command)?;
        report.changes.extend(map! {"retcode" => 0, "stdout" => output.stdout_text().trim_end()});
        Ok(())
    }

    fn effect(&self) -> Effect<'_> {
        Effect::Tree(&self.path)
    }
}

impl Patch {
    fn options(&self) -> Result<Vec<String>> {
        let mut options = separated(crate::words::split(self.options.as_deref().unwrap_or_default())?);
        options.retain(|option| !is_among(option, &SILENT));
        match options.iter().find(|option| is_among(option, &REFUSED)) {
            Some(refused) => fail!("`file.patch` cannot take the option {refused}"),
            None => Ok(options),
        }
    }
}

/// Gives each short option a word of its own, together with its value: `-Rp 1` becomes `-R` and `-p1`.
fn separated(words: Vec<String>) -> Vec<String> {
    let (mut words, mut options) = (words.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let Some(letters) = word.strip_prefix('-').filter(|rest| !rest.is_empty() && !rest.starts_with('-')) else {
            options.push(word);
            continue;
        };
        let (switches, last) = letters.split_at(letters.find(|c| WITH_VALUE.contains(c)).unwrap_or(letters.len()));
        options.extend(switches.chars().map(|letter| format!("-{letter}")));
        match last.len() {
            0 => {}
            1 => options.push(format!("-{last}{}", words.next().unwrap_or_default())),
            _ => options.push(format!("-{last}")),
        }
    }
    options
}

/// `patch` takes any beginning of a long option for the whole.
fn is_among(option: &str, known: &[&str]) -> bool {
    let name = option.split('=').next().unwrap_or(option);
    let is_long = name.starts_with("--") && name.len() > 2;
    known.iter().any(|known| if is_long { known.starts_with(name) } else { option.starts_with(known) })
}

impl State for Patch {
    /// `None` if it is applied.
    type Facts = Option<Apply>;
    const LACKS: &[&str] = &["reject_file"];
    const INERT: &[&str] = &["hash", "dry_run_first"];

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.source.is_empty() {
            fail!("`file.patch` needs the argument `source`");
        }
        self.options().map(drop)
    }

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![self.variables.check_template(host, self.template.as_deref(), &self.source, Map::new())]
    }

    fn check(&self, host: &ReadHandle) -> Result<Option<Apply>> {
        let (target, tool) = (host.inspect(&self.name)?, host.tool("patch")?);
        target.existing()?;
        let fetched = self.verification.fetch(host, &self.source, Hints::default())?;
        let patch =
            self.variables.render_file(host, self.template.as_deref(), fetched.content, &fetched.source, Map::new())?;
        let patch = patch.load()?;
        let (reversals, options): (Vec<_>, Vec<_>) =
            self.options()?.into_iter().partition(|option| is_among(option, &REVERSE));
        let command = |undoes: bool| {
            let own = ["--force", "--no-backup-if-mismatch", "--reject-file=-", &format!("--strip={}", self.strip)];
            let command = tool.with(own).args(&options).arg_if(undoes == reversals.is_empty(), "--reverse");
            command.arg("--quoting-style=literal").input(&*patch)
        };
        let on_target =
            |command: Command| command.arg_if(target.is_folder(), "--directory").arg(target.path.as_os_str());
        let trial = |undoes: bool| host.probe(on_target(command(undoes).arg("--dry-run")));

        let (undone, mut done) = (trial(true)?, trial(false)?);
        match (Fit::of(&undone), Fit::of(&done)) {
            (None, _) => {}
            (Some(_), None) => return Ok(None),
            // A patch that only adds or only removes lines can fit both ways at one place.
            (Some(undone), Some(done)) => match undone.distance().cmp(&done.distance()) {
                Ordering::Greater => {}
                Ordering::Equal if undone.offsets != done.offsets => fail!(
                    "cannot tell whether {} is applied to {}: it fits at one place, and in reverse at another that is \
                     just as close\nhint: make the patch again with more lines of context",
                    fetched.source,
                    self.name
                ),
                _ => return Ok(None),
            },
        }
        if done.succeeded()
            && let Some(rehearsed) = rehearse_repeats(host, &target, &done, command(false))?
        {
            done = rehearsed;
        }
        if !done.succeeded() {
            // The rest of the output quotes the patch, which may hold secrets.
            let said = done.stdout_text() + &done.stderr_text();
            let said: Vec<&str> = said.lines().filter(|line| !line.starts_with(['|', '-'])).collect();
            return Err(unready(
                &target.path,
                format!("{} does not apply to {}:\n{}", fetched.source, self.name, said.join("\n")),
            ));
        }
        let predicted = done.stdout_text().trim_end().replace("checking file", "patching file");
        let command = on_target(command(false));
        Ok(Some(Apply { command, path: target.path, predicted }))
    }

    fn plan(&self, apply: Option<Apply>) -> Result<Plan> {
        let Some(apply) = apply else { return Ok(Plan::nothing("The patch is applied already")) };
        let predicted = map! {"retcode" => 0, "stdout" => &apply.predicted};
        Ok(Plan::new(&self.name, "patched").with_self_reporting(apply, predicted))
    }
}

/// How well the hunks of a trial run fit.
struct Fit {
    /// How many lines of context had to be disregarded.
    fuzz: u32,
    /// How many lines each hunk that has moved lies from where the patch has it.
    offsets: Vec<i64>,
}

impl Fit {
    /// `None` if a hunk does not fit at all.
    fn of(trial: &Output) -> Option<Self> {
        let text = trial.stdout_text();
        let numbers_after = |words: &'static str| {
            let hunks = text.lines().filter(|line| line.starts_with("Hunk #"));
            hunks.filter_map(move |line| line.split_once(words)?.1.split([' ', '.']).next()?.parse::<i64>().ok())
        };
        let fuzz = numbers_after(" with fuzz ").sum::<i64>() as u32;
        trial.succeeded().then(|| Self { fuzz, offsets: numbers_after("(offset ").collect() })
    }

    fn distance(&self) -> (u32, u64) {
        (self.fuzz, self.offsets.iter().map(|offset| offset.unsigned_abs()).sum())
    }
}

/// A trial run tries each section on the file as it is now. So if a file has several sections, this runs `command` on
/// private copies of the files, where each section meets the result of the one before.
fn rehearse_repeats(host: &ReadHandle, target: &PathInfo, trial: &Output, command: Command) -> Result<Option<Output>> {
    let text = trial.stdout_text();
    let sections = text.lines().filter_map(|line| {
        line.strip_prefix("checking file ").or_else(|| line.strip_prefix("checking symbolic link "))
    });
    let names: Vec<&str> = sections.flat_map(names_in_section).collect();
    let distinct: BTreeSet<&str> = names.iter().copied().collect();
    if distinct.len() == names.len() {
        return Ok(None);
    }
    let parent = std::env::temp_dir();
    let scratch = temporary_folder(&parent, "brine-").map_err(|cause| Error::cannot("write in", &parent, cause))?;
    let copy = host.tool("cp")?.with(["--no-dereference"]);
    if !target.is_folder() {
        let file = scratch.path().join("copy");
        host.query(copy.arg(target.path.as_os_str()).arg(&file))?;
        return host.probe(command.arg(&file)).map(Some);
    }
    let existing: Vec<&str> = distinct.into_iter().filter(|name| host.exists(target.path.join(name))).collect();
    if !existing.is_empty() {
        let copy = Command { cwd: Some(target.path.to_path_buf()), ..copy };
        host.query(copy.args(["--parents", "--"]).args(existing).arg(scratch.path()))?;
    }
    host.probe(command.arg("--directory").arg(scratch.path())).map(Some)
}

/// The file that `patch` names for a section, and the one that it is made from, as in `new (renamed from old)`.
fn names_in_section(heading: &str) -> Vec<&str> {
    let both = [" (renamed from ", " (copied from ", " (read from "].iter().find_map(|words| heading.split_once(words));
    both.map_or(vec![heading], |(new, old)| vec![new, old.strip_suffix(')').unwrap_or(old)])
}
