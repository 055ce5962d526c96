//! One run of pip, and what it would change.

use brine_api::source::Source;
use brine_api::{Change, Error, Plan, ReadHandle, Report, Result, WriteHandle, fail};
use brine_host::Lack;
use brine_host::content::{Content, scratch_copy_for};
use brine_host::download::shown;
use brine_host::path::RealPath;
use brine_host::process::{Command, Output};
use brine_host::program::Tool;
use brine_proto::{Map, Value};

use super::environment::{Packages, list, normalized};
use super::target;

/// Runs `harmless`, a command of pip's that stops at nothing worse than a missing argument, to learn whether pip leaves
/// this Python to the system's package manager (PEP 668). pip does not check that while it only writes a report.
pub(super) fn refuse_if_managed(host: &ReadHandle, harmless: Command) -> Result<()> {
    if host.probe(harmless)?.stderr_text().contains("externally-managed-environment") {
        let message = "pip does not change this Python, which the system manages (externally-managed-environment)\n\
                       hint: give a virtual environment as `bin_env`, or use `pkg.installed`";
        return Err(Error::lacking(Lack::Other, message));
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct Prediction {
    pub changes: Map,
    /// Whether pip would predict the same change after the run, as it does for a folder or an address.
    pub recurs: bool,
}

/// One run of pip. It reports the changes that pip's list shows.
pub(super) struct Run {
    pip: Tool,
    command: Command,
    requirements: Vec<Content>,
    packages: Vec<String>,
    pub target: Option<RealPath>,
    /// Constraints that keep the packages in the target at their versions.
    pins: Option<Content>,
    /// Whether it counts as a change although every version stays the same.
    pub reinstalls: bool,
    /// Whether `packages` must be gone afterwards.
    pub removes: bool,
}

impl Run {
    pub(super) fn new(
        host: &ReadHandle,
        pip: Tool,
        command: Command,
        requirements: &[Source],
        packages: Vec<String>,
    ) -> Result<Self> {
        let requirements = requirements.iter().map(|source| host.fetch_unverified(source)).collect::<Result<_>>()?;
        Ok(Self { pip, command, requirements, packages, target: None, pins: None, reinstalls: false, removes: false })
    }

    /// Adds the run to `plan`, if it has anything to do.
    pub(super) fn add_to(self, plan: Plan, Prediction { changes, recurs }: Prediction) -> Plan {
        if changes.is_empty() { plan } else { plan.with_self_reporting(self, changes).acting_every_time(recurs) }
    }

    fn installed(&self, host: &ReadHandle) -> Result<Packages> {
        let mut installed = list(host, &self.pip, self.target.as_deref())?;
        for name in
            self.target.iter().map(|folder| target::ambiguous(host, folder)).collect::<Result<Vec<_>>>()?.concat()
        {
            installed.remove(&name);
        }
        Ok(installed)
    }

    /// Calls `run` with the whole command, while its files of requirements exist.
    fn with_command<T>(&self, host: &ReadHandle, extra: &[&str], run: impl FnOnce(Command) -> Result<T>) -> Result<T> {
        let (mut command, mut copies) = (self.command.clone().args(extra), Vec::new());
        let owner = self.command.credentials.as_ref().map(|user| user.uid);
        let hand_over = |content: &Content| scratch_copy_for(host, content, ".txt", owner);
        command = command.option("--target", self.target.as_ref().map(|folder| target::stage(folder).text()));
        if let Some(pins) = &self.pins {
            let copy = hand_over(pins)?;
            command = command.arg("--constraint").arg(copy.as_os_str());
            copies.push(copy);
        }
        for content in &self.requirements {
            // A local file stays where it is, since it may include its neighbours.
            if let Content::Local(path) = content {
                command = command.arg("--requirement").arg(path.as_os_str());
                continue;
            }
            let copy = hand_over(content)?;
            command = command.arg("--requirement").arg(copy.as_os_str());
            copies.push(copy);
        }
        run(command.arg("--").args(&self.packages))
    }

    fn ask_pip(&self, host: &ReadHandle) -> Result<Output> {
        self.with_command(host, &["--dry-run", "--quiet", "--no-cache-dir", "--report", "-"], |command| {
            host.probe(command)
        })
    }

    /// What pip's report would install. For a target, that lists what is `installed` too.
    fn read_report(&self, answer: &Output, installed: &Packages) -> Option<Prediction> {
        let (report, mut prediction) = (serde_json::from_slice::<Value>(&answer.stdout).ok()?, Prediction::default());
        for package in report.get("install").map_or(&[][..], Value::one_or_many) {
            let field = |name| package.traverse(name, ":").map(Value::to_string);
            let (name, version) = (field("metadata:name")?, field("metadata:version")?);
            let is_direct = package.get("is_direct").is_some_and(Value::is_truthy);
            let is_there = installed.get(&normalized(&name)).is_some_and(|(_, found)| *found == version);
            if is_direct || !is_there || self.target.is_none() {
                prediction.changes.insert(format!("{name}=={version}"), "Installed");
                prediction.recurs |= is_direct;
            }
        }
        Some(prediction)
    }

    fn everything(&self) -> Prediction {
        let requirements = (!self.requirements.is_empty() || self.packages.is_empty()).then(|| "requirements".into());
        let packages = self.packages.iter().map(|package| shown(package)).chain(requirements);
        Prediction { changes: packages.map(|package| (package, "Installed")).collect(), recurs: true }
    }

    /// What the run would install. pip is only asked about what a plain name or `name==version` does not settle.
    pub(super) fn predict(&mut self, host: &ReadHandle, asks_pip: bool) -> Result<Prediction> {
        if self.reinstalls {
            return Ok(self.everything());
        }
        let installed = self.installed(host)?;
        let settled = |package: &String| {
            let named =
                package.split_once("#egg=").map_or(package.as_str(), |(_, egg)| egg.split('&').next().unwrap_or(egg));
            let (name, version) =
                named.split_once("==").map_or((named, None), |(name, version)| (name, Some(version.trim())));
            installed.get(&normalized(name)).is_some_and(|(_, found)| version.is_none_or(|version| version == found))
        };
        if !asks_pip && self.requirements.is_empty() && self.packages.iter().all(settled) {
            return Ok(Prediction::default());
        }
        // pip takes no notice of what is in a target, and would upgrade versions that will do.
        if !asks_pip && self.target.is_some() && !installed.is_empty() {
            let pins: Vec<_> = installed.values().map(|(name, version)| format!("{name}=={version}\n")).collect();
            self.pins = Some(pins.concat().into());
            if let Some(prediction) = self.read_report(&self.ask_pip(host)?, &installed) {
                return Ok(prediction);
            }
            self.pins = None;
        }
        let answer = self.ask_pip(host)?;
        match self.read_report(&answer, &installed) {
            Some(prediction) => Ok(prediction),
            None if answer.stderr_text().contains("no such option: --dry-run") => Ok(self.everything()),
            None => {
                Err(Error::lacking(Lack::Other, format!("pip cannot install that: {}", answer.stderr_text().trim())))
            }
        }
    }

    fn run(&self, host: &WriteHandle) -> Result<Output> {
        let run = || self.with_command(host, &[], |command| host.writer().run(&command));
        let Some(folder) = &self.target else { return run() };
        target::clear_stage(host, folder)?;
        let ran = run().and_then(|output| target::move_in(host, folder).map(|()| output));
        let cleared = target::clear_stage(host, folder);
        ran.and_then(|output| cleared.map(|()| output))
    }
}

impl Change for Run {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let before = self.installed(host)?;
        let ran = self.run(host);
        let after = self.installed(host)?;
        let installed = after.iter().filter(|(key, package)| before.get(*key) != Some(package));
        report.changes.extend(installed.map(|(_, (name, version))| (format!("{name}=={version}"), "Installed")));
        report
            .changes
            .extend(before.iter().filter(|(key, _)| !after.contains_key(*key)).map(|(_, (name, _))| (name, "Removed")));
        let output = ran?;
        if let Some(name) = self.packages.iter().find(|name| self.removes && after.contains_key(&normalized(name))) {
            fail!("pip succeeded, but {name} is still installed:\n{}", output.stdout_text().trim());
        }
        if self.reinstalls && report.changes.is_empty() {
            report.changes.insert("reinstalled", true);
        }
        Ok(())
    }
}
