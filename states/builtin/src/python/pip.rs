//! `pip.installed` and `pip.removed`.

use std::path::{Path, PathBuf};

use brine_api::arguments::{AbsolutePath, Line, Word};
use brine_api::source::Source;
use brine_api::{Offline, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_proto::{Value, map};

use super::environment::{Environment, Index, list, normalized, pip_resources};
use super::run::{Prediction, Run, refuse_if_managed};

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
        /// Install into this folder, in the place of earlier versions there. `--target` in `extra_args` and
        /// `PIP_TARGET` in `env_vars` mean the same.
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

impl Installed {
    fn extra_words(&self) -> Vec<String> {
        let words = self
            .extra_args
            .iter()
            .flat_map(|one| one.as_map().map_or(vec![one], |pairs| pairs.iter().flat_map(<[_; 2]>::from).collect()));
        words.map(Value::to_string).collect()
    }

    /// The folder to install into, in whichever way the state names it.
    fn target_folder(&self) -> Option<PathBuf> {
        let words = self.extra_words();
        let in_words = words.iter().enumerate().rev().find_map(|(at, word)| match word.as_str() {
            "-t" | "--target" => words.get(at + 1).cloned(),
            _ => word.strip_prefix("--target=").or(word.strip_prefix("-t")).map(str::to_owned),
        });
        let named = in_words.or_else(|| self.environment.env_vars.get("PIP_TARGET").map(Value::to_string));
        let cwd = self.environment.cwd.as_deref().unwrap_or(Path::new("/"));
        let named = named.filter(|folder| !folder.is_empty()).map(|folder| cwd.join(folder));
        self.target.as_deref().map(Path::to_owned).or(named)
    }

    /// Whether pip is told to install elsewhere than its list looks, or anew in every run.
    fn installs_unseen(&self) -> bool {
        let words = self.extra_words();
        let is_given = |option: &&str| {
            let variable = format!("PIP_{}", option.to_uppercase().replace('-', "_"));
            words.iter().any(|word| word.split('=').next().and_then(|word| word.strip_prefix("--")) == Some(option))
                || self.environment.env_vars.get(variable.as_str()).is_some()
        };
        ["prefix", "root", "force-reinstall", "ignore-installed"].iter().any(is_given)
            || words.iter().any(|word| word == "-I")
    }
}

impl State for Installed {
    type Facts = (Run, Prediction);
    const OFFLINE: Offline = Offline { plain_files: Some("requirements"), ..Offline::NONE };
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

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let pip = self.environment.pip(host, self.bin_env.as_deref().or(self.pip_bin.as_deref()))?;
        let own = (self.requirements.is_empty() && self.editable.is_empty()).then(|| self.name.clone());
        let packages =
            self.pkgs.clone().unwrap_or_else(|| own.into_iter().collect()).iter().map(Line::to_string).collect();
        let command = self.index.install(&pip).args(self.extra_words()).option("--cache-dir", self.cache_dir.as_ref());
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
        run.target =
            self.target_folder().map(|folder| host.inspect(&folder)).transpose()?.map(|path_info| path_info.path);
        run.reinstalls = self.force_reinstall || self.ignore_installed;
        let predicted = run.predict(host, self.upgrade || !self.editable.is_empty())?;
        if !predicted.changes.is_empty() && run.target.is_none() {
            refuse_if_managed(host, without_packages)?;
        }
        Ok((run, predicted))
    }

    fn plan(&self, (run, mut predicted): Self::Facts) -> Result<Plan> {
        predicted.recurs |= self.installs_unseen();
        let plan = Plan::new(format_args!("Python package {}", brine_host::download::shown(&self.name)), "installed");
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

    fn check(&self, host: &ReadHandle) -> Result<Option<Run>> {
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
