//! `pip.installed` and `pip.removed`.

use brine_proto::{Value, map};

use super::run::{Prediction, Run, refuse_if_managed};
use super::{Environment, Index, list, normalized, pip_resources};
use crate::host::Host;
use crate::host::source::Source;
use crate::state::Resource;
use crate::typed::{AbsolutePath, Line, Plan, State, Word, arguments};
use crate::{Result, fail};

arguments! {
    /// Installs Python packages.
    ///
    /// Unless the installed list settles it, the check has pip resolve the request, which may download and build
    /// packages in a temporary folder. A pip older than 22.2 cannot, so a dry run then shows the state as pending.
    pub(super) struct Installed {
        /// The requirement, such as `django>=4`, unless `pkgs`, `requirements` or `editable` is given.
        name: Line,
        /// Several requirements.
        pkgs: Option<Vec<Line>>,
        /// Files of requirements.
        requirements: Vec<Source>,
        /// Projects to install in editable mode.
        editable: Vec<Word>,
        /// A virtual environment, or the path of a Python or of pip.
        bin_env: Option<Word>,
        /// An older name of `bin_env`.
        pip_bin: Option<Word>,
        /// Install into this folder, in the place of earlier versions there.
        target: Option<AbsolutePath>,
        /// Upgrade to the newest version that fits.
        upgrade: bool,
        /// Install again on every run.
        force_reinstall: bool,
        /// Install over what is there, on every run.
        ignore_installed: bool,
        /// Keep no downloads.
        no_cache_dir: bool,
        /// Where to keep downloads.
        cache_dir: Option<AbsolutePath>,
        /// More arguments for `pip install`. A mapping gives an option and its value.
        extra_args: Vec<Value>,
        index: Index,
        environment: Environment,
    }
}

impl State for Installed {
    type Facts = (Run, Prediction);
    const LACKS: &[&str] = &[
        "use_wheel",
        "no_use_wheel",
        "log",
        "repo",
        "mirrors",
        "build",
        "download",
        "download_cache",
        "source",
        "exists_action",
        "no_install",
        "no_download",
        "install_options",
        "global_options",
        "allow_all_external",
        "allow_external",
        "allow_unverified",
        "process_dependency_links",
    ];
    const INERT: &[&str] = &["use_vt"];

    fn resources(&self) -> Vec<Resource> {
        pip_resources()
    }

    fn check(&self, host: &Host) -> Result<Self::Facts> {
        let pip = self.environment.pip(host, self.bin_env.as_deref().or(self.pip_bin.as_deref()))?;
        let own = (self.requirements.is_empty() && self.editable.is_empty()).then(|| self.name.clone());
        let packages =
            self.pkgs.clone().unwrap_or_else(|| own.into_iter().collect()).iter().map(Line::to_string).collect();
        let extra = self
            .extra_args
            .iter()
            .flat_map(|one| one.as_map().map_or(vec![one], |pairs| pairs.iter().flat_map(<[_; 2]>::from).collect()));
        let command =
            self.index.install(&pip).args(extra.map(Value::to_string)).option("--cache-dir", self.cache_dir.as_ref());
        let switches = [
            (self.upgrade, "--upgrade"),
            (self.force_reinstall, "--force-reinstall"),
            (self.ignore_installed, "--ignore-installed"),
            (self.no_cache_dir, "--no-cache-dir"),
        ];
        let command = switches.into_iter().fold(command, |command, (on, switch)| command.arg_if(on, switch));
        let without_packages = command.clone().args(["--dry-run", "--no-index"]);
        let command =
            self.editable.iter().fold(command, |command, project| command.option("--editable", Some(project)));
        let mut run = Run::new(host, pip, command, &self.requirements, packages)?;
        run.target = self.target.as_ref().map(|folder| host.place(folder)).transpose()?.map(|place| place.path);
        run.reinstalls = self.force_reinstall || self.ignore_installed;
        let predicted = run.predict(host, self.upgrade || !self.editable.is_empty())?;
        if !predicted.changes.is_empty() && run.target.is_none() {
            refuse_if_managed(host, without_packages)?;
        }
        Ok((run, predicted))
    }

    fn plan(&self, (run, mut predicted): Self::Facts) -> Result<Plan> {
        // These may install elsewhere than pip's list looks, or anew in every run.
        predicted.recurs |= self.extra_args.iter().map(Value::to_string).any(|argument| {
            ["--target", "--prefix", "--root", "--force-reinstall", "--ignore-installed"]
                .iter()
                .any(|option| argument.contains(option))
        });
        let plan = Plan::new(format_args!("Python package {}", crate::host::source::shown(&self.name)), "installed");
        Ok(run.add_to(plan, predicted))
    }
}

arguments! {
    /// Removes a Python package. It fails if pip leaves it, as it does one of the system's, which a dry run cannot
    /// predict.
    pub(super) struct Removed {
        /// The package.
        name: Word,
        /// A virtual environment, or the path of a Python or of pip.
        bin_env: Option<Word>,
        environment: Environment,
    }
}

impl State for Removed {
    type Facts = Option<Run>;
    const LACKS: &[&str] = &["requirements", "log"];
    const INERT: &[&str] = &["use_vt"];

    fn resources(&self) -> Vec<Resource> {
        pip_resources()
    }

    fn validate(&self, _: &[String]) -> Result<()> {
        if !self.name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            fail!("`pip.removed` takes the bare name of a package, not {:?}", &*self.name);
        }
        Ok(())
    }

    fn check(&self, host: &Host) -> Result<Option<Run>> {
        let pip = self.environment.pip(host, self.bin_env.as_deref())?;
        if !list(host, &pip, None)?.contains_key(&normalized(&self.name)) {
            return Ok(None);
        }
        // Without `--yes`, pip could remove nothing even if there were such a package.
        refuse_if_managed(host, pip.with(["uninstall", "no-package-has-this-name"]))?;
        let mut run = Run::new(host, pip.clone(), pip.with(["uninstall", "--yes"]), &[], vec![self.name.to_string()])?;
        run.removes = true;
        Ok(Some(run))
    }

    fn plan(&self, run: Option<Run>) -> Result<Plan> {
        let plan = Plan::new(format_args!("Python package {}", self.name), "removed");
        Ok(run.into_iter().fold(plan, |plan, run| plan.with_self_reporting(run, map! {&*self.name => "Removed"})))
    }
}
