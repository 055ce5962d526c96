//! `file.patch`, through GNU patch.

use brine_api::arguments::{AbsolutePath, Word};
use brine_api::source::{Hints, Source, Variables, Verification};
use brine_api::{Change, Plan, ReadHandle, Report, Resource, Result, State, WriteHandle, arguments, fail};
use brine_host::Effect;
use brine_host::path::{RealPath, unready};
use brine_host::process::{Command, Output};
use brine_proto::{Map, map};

/// Options that would defeat the trial runs, or put the result elsewhere.
const REFUSED: [&str; 11] =
    ["-N", "--forward", "-r", "--reject-file", "-o", "--output", "-i", "--input", "-d", "--directory", "--dry-run"];
const REVERSE: [&str; 2] = ["-R", "--reverse"];

arguments! {
    /// Applies a patch to a file or to a folder, unless it is applied already. If any part of it does not apply,
    /// nothing is changed. It needs the program `patch`.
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
        let options = crate::words::split(self.options.as_deref().unwrap_or_default())?;
        match options.iter().find(|option| REFUSED.iter().any(|refused| option.starts_with(refused))) {
            Some(refused) => fail!("`file.patch` cannot take the option {refused}"),
            None => Ok(options),
        }
    }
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
            self.options()?.into_iter().partition(|option| REVERSE.contains(&&**option));
        let command = |undoes: bool, more: &[&str]| {
            let own = ["--force", "--no-backup-if-mismatch", "--reject-file=-", &format!("--strip={}", self.strip)];
            let command = tool.with(own).args(&options).args(more).arg_if(undoes == reversals.is_empty(), "--reverse");
            command.arg_if(target.is_folder(), "--directory").arg(target.path.as_os_str()).input(&*patch)
        };
        let trial = |undoes: bool, exact: bool| host.probe(command(undoes, &["--dry-run"]).arg_if(exact, "--fuzz=0"));
        let is_in_place = |trial: &Output| trial.succeeded() && !trial.stdout_text().contains("(offset ");

        // A patch that only adds or only removes lines can fit both ways, so the closer fit decides.
        let (undone, done) = (trial(true, true)?, trial(false, true)?);
        if undone.succeeded() && (is_in_place(&undone) || !is_in_place(&done)) {
            return Ok(None);
        }
        let done = if done.succeeded() { done } else { trial(false, false)? };
        if done.stdout_text().contains(" with fuzz ") || !done.succeeded() {
            let undone = trial(true, false)?;
            if undone.succeeded() && (!done.succeeded() || fuzz(&undone) <= fuzz(&done)) {
                return Ok(None);
            }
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
        Ok(Some(Apply { command: command(false, &[]), path: target.path, predicted }))
    }

    fn plan(&self, apply: Option<Apply>) -> Result<Plan> {
        let Some(apply) = apply else { return Ok(Plan::nothing("The patch is applied already")) };
        let predicted = map! {"retcode" => 0, "stdout" => &apply.predicted};
        Ok(Plan::new(&self.name, "patched").with_self_reporting(apply, predicted))
    }
}

/// How many lines of context a trial run had to disregard, over all its hunks.
fn fuzz(trial: &Output) -> u32 {
    trial.stdout_text().split(" with fuzz ").skip(1).filter_map(|rest| rest.chars().next()?.to_digit(10)).sum()
}
