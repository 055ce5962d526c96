//! Python packages and virtual environments.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use brine_proto::{Map, Value, map};

use crate::host::content::{Content, scratch_copy};
use crate::host::program::Tool;
use crate::host::source::Source;
use crate::host::{Host, Writer};
use crate::process::Command;
use crate::state::Resource;
use crate::typed::{AbsolutePath, Change, Declared, Documented, Line, Plan, Report, State, Word, arguments};
use crate::{Error, Result, fail};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Installed>::new("pip.installed", "name: 'gunicorn>=21', bin_env: /srv/app/venv"),
    &Declared::<Removed>::new("pip.removed", "name: gunicorn, bin_env: /srv/app/venv"),
    &Declared::<Virtualenv>::new(
        "virtualenv.managed",
        "name: /srv/app/venv, requirements: 'salt://app/requirements.txt'",
    ),
];

/// Installed packages by their normalised name, each with its own name and its version.
type Packages = BTreeMap<String, (String, String)>;

fn normalized(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', '.'], "-")
}

fn list(host: &Host, pip: &Tool, target: Option<&Path>) -> Result<Packages> {
    let listing = host.query(pip.with(["list", "--format=json"]).option("--path", target.map(Path::display)))?;
    let listing: Value =
        serde_json::from_str(&listing).map_err(|cause| Error::new(format!("cannot read pip's list: {cause}")))?;
    let package = |one: &Value| {
        let name = one.get("name")?.to_string();
        Some((normalized(&name), (name, one.get("version")?.to_string())))
    };
    Ok(listing.one_or_many().iter().filter_map(package).collect())
}

arguments! {
    struct Environment {
        /// Who runs pip.
        user: Option<Word>,
        /// The folder that it runs in.
        cwd: Option<AbsolutePath>,
        /// Environment variables for it.
        env_vars: Map,
        /// The proxy to use.
        proxy: Option<Word>,
    }
}

impl Environment {
    fn tool(&self, host: &Host, program: &str) -> Result<Tool> {
        let settings = [("PIP_DISABLE_PIP_VERSION_CHECK", "1"), ("PIP_NO_INPUT", "1"), ("LC_ALL", "C.UTF-8")];
        Ok(host.tool(program)?.run_as(host, self.user.as_deref())?.map(|mut command| {
            command.cwd = self.cwd.as_deref().map(Path::to_owned).or(command.cwd);
            // In the environment, a proxy's password is not there for `ps` to show.
            let proxy = self.proxy.as_deref().map(|proxy| ("PIP_PROXY", proxy));
            command =
                settings.into_iter().chain(proxy).fold(command, |command, (name, value)| command.env(name, value));
            self.env_vars
                .iter()
                .fold(command, |command, (name, value)| command.env(name.to_string(), value.to_string()))
        }))
    }

    /// `bin_env` is a virtual environment, or pip itself.
    fn pip(&self, host: &Host, bin_env: Option<&str>) -> Result<Tool> {
        match bin_env {
            Some(folder) if Path::new(folder).is_dir() => self.tool(host, &format!("{folder}/bin/pip")),
            Some(program) => self.tool(host, program),
            None => self.tool(host, "pip3").or_else(|_| self.tool(host, "pip")),
        }
    }
}

arguments! {
    struct Index {
        /// The package index.
        index_url: Option<Word>,
        /// More indexes.
        extra_index_url: Vec<Word>,
        /// Use no index.
        no_index: bool,
        /// Folders or pages that hold packages.
        find_links: Vec<Word>,
        /// Hosts to trust without TLS.
        trusted_host: Vec<Word>,
        /// The certificates to trust.
        cert: Option<AbsolutePath>,
        /// Accept pre-releases.
        pre_releases: bool,
        /// Do not install dependencies.
        no_deps: bool,
        /// Packages to build from source, or `:all:`.
        no_binary: Vec<Word>,
    }
}

impl Index {
    fn install(&self, pip: &Tool) -> Command {
        let lists = [
            ("PIP_EXTRA_INDEX_URL", &self.extra_index_url),
            ("PIP_FIND_LINKS", &self.find_links),
            ("PIP_TRUSTED_HOST", &self.trusted_host),
        ];
        let lists = lists
            .into_iter()
            .filter(|(_, words)| !words.is_empty())
            .map(|(name, words)| (name, words.iter().map(|word| &**word).collect::<Vec<_>>().join(" ")));
        let command = pip
            .with(["install"])
            .arg_if(self.no_index, "--no-index")
            .arg_if(self.pre_releases, "--pre")
            .arg_if(self.no_deps, "--no-deps");
        let command = self.no_binary.iter().fold(command.option("--cert", self.cert.as_ref()), |command, name| {
            command.option("--no-binary", Some(name))
        });
        lists
            .chain(self.index_url.as_ref().map(|url| ("PIP_INDEX_URL", url.to_string())))
            .fold(command, |command, (name, value)| command.env(name, value))
    }
}

/// One run of pip. It reports what its list shows to have changed.
struct Run {
    pip: Tool,
    command: Command,
    requirements: Vec<Content>,
    packages: Vec<String>,
    target: Option<PathBuf>,
    /// Whether it counts as a change although every version stays the same.
    reinstalls: bool,
}

impl Run {
    fn new(host: &Host, pip: Tool, command: Command, requirements: &[Source], packages: Vec<String>) -> Result<Self> {
        let requirements = requirements.iter().map(|source| host.fetch_unverified(source)).collect::<Result<_>>()?;
        Ok(Self { pip, command, requirements, packages, target: None, reinstalls: false })
    }

    /// Calls `run` with the whole command, while its files of requirements exist.
    fn with_command<T>(&self, host: &Host, extra: &[&str], run: impl FnOnce(Command) -> Result<T>) -> Result<T> {
        let (mut command, mut copies) = (self.command.clone().args(extra), Vec::new());
        for content in &self.requirements {
            // A local file stays where it is, since it may include its neighbours.
            if let Content::Local(path) = content {
                command = command.arg("--requirement").arg(path.as_os_str());
                continue;
            }
            let copy = scratch_copy(host.context, content, None, ".txt")?;
            std::os::unix::fs::lchown(&copy, command.credentials.as_ref().map(|user| user.uid), None)
                .and_then(|()| std::fs::set_permissions(&copy, std::fs::Permissions::from_mode(0o400)))
                .map_err(|cause| Error::cannot("hand over", &copy, cause))?;
            command = command.arg("--requirement").arg(copy.as_os_str());
            copies.push(copy);
        }
        run(command.arg("--").args(&self.packages))
    }

    /// What the run would install. pip is only asked about what a plain name or `name==version` does not settle.
    fn predict(&self, host: &Host, asks_pip: bool) -> Result<Map> {
        let everything = || {
            self.packages
                .iter()
                .map(|package| crate::host::source::shown(package))
                .chain((!self.requirements.is_empty()).then(|| "requirements".into()))
        };
        if self.reinstalls {
            return Ok(everything().map(|package| (package, "Installed")).collect());
        }
        let installed = list(host, &self.pip, self.target.as_deref())?;
        let settled = |package: &String| {
            let named =
                package.split_once("#egg=").map_or(package.as_str(), |(_, egg)| egg.split('&').next().unwrap_or(egg));
            let (name, version) =
                named.split_once("==").map_or((named, None), |(name, version)| (name, Some(version.trim())));
            installed.get(&normalized(name)).is_some_and(|(_, found)| version.is_none_or(|version| version == found))
        };
        if !asks_pip && self.requirements.is_empty() && self.packages.iter().all(settled) {
            return Ok(Map::new());
        }
        let answer =
            self.with_command(host, &["--dry-run", "--quiet", "--no-cache-dir", "--report", "-"], |command| {
                host.probe(command)
            })?;
        let Ok(report) = serde_json::from_slice::<Value>(&answer.stdout) else {
            if answer.stderr_text().contains("no such option") {
                return Ok(everything().map(|package| (package, "Installed")).collect());
            }
            return Err(Error::lacking(
                crate::error::Lack::Other,
                format!("pip cannot install that: {}", answer.stderr_text().trim()),
            ));
        };
        let pinned = |one: &Value| {
            Some((
                format!("{}=={}", one.traverse("metadata:name", ":")?, one.traverse("metadata:version", ":")?),
                "Installed",
            ))
        };
        Ok(report.get("install").map_or(&[][..], Value::one_or_many).iter().filter_map(pinned).collect())
    }
}

impl Change for Run {
    fn apply(&self, host: &Writer, report: &mut Report) -> Result<()> {
        let before = list(host, &self.pip, self.target.as_deref())?;
        let ran = self.with_command(host, &[], |command| host.run(&command));
        let after = list(host, &self.pip, self.target.as_deref())?;
        let installed = after.iter().filter(|(key, package)| before.get(*key) != Some(package));
        report.changes.extend(installed.map(|(_, (name, version))| (format!("{name}=={version}"), "Installed")));
        report
            .changes
            .extend(before.iter().filter(|(key, _)| !after.contains_key(*key)).map(|(_, (name, _))| (name, "Removed")));
        if ran.is_ok() && self.reinstalls && report.changes.is_empty() {
            report.changes.insert("reinstalled", true);
        }
        ran.map(drop)
    }
}

fn pip_resources() -> Vec<Resource> {
    vec![Resource::Named("pip".into())]
}

arguments! {
    /// Installs Python packages.
    ///
    /// Unless the installed list settles it, the check has pip resolve the request, which may download and build
    /// packages in a temporary folder. A pip older than 22.2 cannot, so a dry run then shows the state as pending.
    struct Installed {
        /// The requirement, such as `django>=4`, unless `pkgs`, `requirements` or `editable` is given.
        name: Line,
        /// Several requirements.
        pkgs: Option<Vec<Line>>,
        /// Files of requirements.
        requirements: Vec<Source>,
        /// Projects to install in editable mode.
        editable: Vec<Word>,
        /// A virtual environment, or the path of pip.
        bin_env: Option<Word>,
        /// An older name of `bin_env`.
        pip_bin: Option<Word>,
        /// Install into this folder.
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
    type Facts = (Run, Map);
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
        let command = self
            .index
            .install(&pip)
            .args(extra.map(Value::to_string))
            .option("--target", self.target.as_ref())
            .option("--cache-dir", self.cache_dir.as_ref());
        let switches = [
            (self.upgrade, "--upgrade"),
            (self.force_reinstall, "--force-reinstall"),
            (self.ignore_installed, "--ignore-installed"),
            (self.no_cache_dir, "--no-cache-dir"),
        ];
        let command = switches.into_iter().fold(command, |command, (on, switch)| command.arg_if(on, switch));
        let command =
            self.editable.iter().fold(command, |command, project| command.option("--editable", Some(project)));
        let mut run = Run::new(host, pip, command, &self.requirements, packages)?;
        (run.target, run.reinstalls) =
            (self.target.as_deref().map(Path::to_owned), self.force_reinstall || self.ignore_installed);
        let predicted = run.predict(host, self.upgrade || !self.editable.is_empty())?;
        Ok((run, predicted))
    }

    fn plan(&self, (run, predicted): Self::Facts) -> Result<Plan> {
        let plan = Plan::new(format_args!("Python package {}", crate::host::source::shown(&self.name)), "installed");
        let plan = plan.acting_every_time(run.reinstalls);
        Ok(if predicted.is_empty() { plan } else { plan.with_self_reporting(run, predicted) })
    }
}

arguments! {
    /// Removes a Python package.
    struct Removed {
        /// The package.
        name: Word,
        /// A virtual environment, or the path of pip.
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

    fn check(&self, host: &Host) -> Result<Option<Run>> {
        let pip = self.environment.pip(host, self.bin_env.as_deref())?;
        let is_installed = list(host, &pip, None)?.contains_key(&normalized(&self.name));
        is_installed
            .then(|| Run::new(host, pip.clone(), pip.with(["uninstall", "--yes"]), &[], vec![self.name.to_string()]))
            .transpose()
    }

    fn plan(&self, run: Option<Run>) -> Result<Plan> {
        let plan = Plan::new(format_args!("Python package {}", self.name), "removed");
        Ok(run.into_iter().fold(plan, |plan, run| plan.with_self_reporting(run, map! {&*self.name => "Removed"})))
    }
}

arguments! {
    /// Makes a virtual environment and installs packages in it. It uses `virtualenv` if the host has it, and Python's
    /// own `venv` otherwise.
    struct Virtualenv {
        /// The folder.
        name: AbsolutePath,
        /// The Python to use.
        python: Option<Word>,
        /// The path of `virtualenv`.
        venv_bin: Option<Word>,
        /// Let it see the system's packages.
        system_site_packages: bool,
        /// Empty it and make it afresh, on every run.
        clear: bool,
        /// The prefix of its shell prompt.
        prompt: Option<Line>,
        /// Files of requirements.
        requirements: Vec<Source>,
        /// Packages to install.
        pip_pkgs: Vec<Line>,
        /// Upgrade them to the newest version that fits.
        pip_upgrade: bool,
        /// Keep no downloads.
        pip_no_cache_dir: bool,
        /// Where to keep downloads.
        pip_cache_dir: Option<AbsolutePath>,
        index: Index,
        environment: Environment,
    }
}

impl State for Virtualenv {
    /// The command that makes it, if needed, and the installation that is due.
    type Facts = (Option<Command>, Option<(Run, Map)>);
    const LACKS: &[&str] = &[
        "distribute",
        "use_wheel",
        "no_use_wheel",
        "extra_search_dir",
        "never_download",
        "pip_download",
        "pip_download_cache",
        "pip_exists_action",
        "pip_ignore_installed",
        "process_dependency_links",
    ];
    const INERT: &[&str] = &["use_vt"];

    fn resources(&self) -> Vec<Resource> {
        [self.name.resources(), pip_resources()].concat()
    }

    fn check(&self, host: &Host) -> Result<Self::Facts> {
        let python = self.name.join("bin/python");
        if self.clear
            && host.exists(&*self.name)
            && !host.exists(self.name.join("pyvenv.cfg"))
            && !host.list(&*self.name)?.is_empty()
        {
            fail!("refusing to clear {}: it is not a virtual environment", self.name);
        }
        let is_new = self.clear || !host.exists(&python);
        let maker = match self.environment.tool(host, self.venv_bin.as_deref().unwrap_or("virtualenv")) {
            Ok(virtualenv) => Ok(virtualenv.with::<&str>([]).option("--python", self.python.as_ref())),
            Err(_) if self.venv_bin.is_none() => self
                .environment
                .tool(host, self.python.as_deref().unwrap_or("python3"))
                .map(|python| python.with(["-m", "venv"])),
            Err(error) => Err(error),
        };
        let create = is_new.then_some(maker).transpose()?.map(|command| {
            let command =
                command.arg_if(self.system_site_packages, "--system-site-packages").arg_if(self.clear, "--clear");
            command.option("--prompt", self.prompt.as_ref()).arg(self.name.as_os_str())
        });
        if self.requirements.is_empty() && self.pip_pkgs.is_empty() {
            return Ok((create, None));
        }
        // The environment's own Python may not be there to be found yet.
        let pip = self
            .environment
            .tool(host, "sh")?
            .map(|command| Command { program: python.into(), ..command }.args(["-m", "pip"]));
        let command = self
            .index
            .install(&pip)
            .arg_if(self.pip_upgrade, "--upgrade")
            .arg_if(self.pip_no_cache_dir, "--no-cache-dir");
        let run = Run::new(
            host,
            pip,
            command.option("--cache-dir", self.pip_cache_dir.as_ref()),
            &self.requirements,
            self.pip_pkgs.iter().map(Line::to_string).collect(),
        )?;
        let predicted = if is_new {
            map! {"packages" => "Installed"}
        } else {
            run.predict(host, self.pip_upgrade)?
        };
        Ok((create, Some((run, predicted)).filter(|(_, predicted)| !predicted.is_empty())))
    }

    fn plan(&self, (create, install): Self::Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Virtual environment {}", self.name), "updated");
        if let Some(create) = create {
            plan.add(create, map! {"new" => self.name.to_string()});
        }
        Ok(install.into_iter().fold(plan, |plan, (run, predicted)| plan.with_self_reporting(run, predicted)))
    }
}
