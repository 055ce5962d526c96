//! `virtualenv.managed`.

use brine_api::arguments::{AbsolutePath, Line, Word};
use brine_api::source::Source;
use brine_api::{Offline, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::files::{Attributes, FileChange};
use brine_host::process::Command;
use brine_proto::map;

use super::environment::{Environment, Index, pip_resources};
use super::run::{Prediction, Run};

arguments! {
    /// Makes a virtual environment and installs packages in it. It uses `virtualenv` if the host has it, and Python's
    /// own `venv` otherwise. One that was left half made is completed.
    pub(super) struct Virtualenv {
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

/// What remains to be done.
pub(super) struct Facts {
    create: Option<Command>,
    open: Option<FileChange>,
    install: Option<(Run, Prediction)>,
}

impl Virtualenv {
    fn installs(&self) -> bool {
        !self.requirements.is_empty() || !self.pip_pkgs.is_empty()
    }

    /// The change that lets an existing environment see the system's packages.
    fn opening(&self, host: &ReadHandle) -> Result<Option<FileChange>> {
        let file = host.text_file(self.name.join("pyvenv.cfg"))?;
        let text = file.text.replace("include-system-site-packages = false", "include-system-site-packages = true");
        (text != file.text).then(|| file.write(&text, Attributes::default())).transpose()
    }

    /// Both tools link the Python first, and write `activate` after they have installed pip.
    fn is_whole(&self, host: &ReadHandle) -> Result<bool> {
        let has = |path: &str| host.exists(self.name.join(path));
        let in_library = |path: &str| -> Result<bool> {
            Ok(host.list(self.name.join("lib"))?.iter().any(|version| host.exists(version.join(path))))
        };
        // A Python of its own, such as conda's, has no `activate`.
        let is_own_python = !has("pyvenv.cfg") && in_library("os.py")?;
        let lacks_pip = self.installs() && !self.system_site_packages && !in_library("site-packages/pip")?;
        Ok(has("bin/python") && (is_own_python || (has("bin/activate") && !lacks_pip)))
    }
}

impl State for Virtualenv {
    type Facts = Facts;
    const OFFLINE: Offline = Offline { plain_files: Some("requirements"), ..Offline::NONE };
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

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let python = self.name.join("bin/python");
        if self.clear
            && host.exists(&*self.name)
            && !host.exists(self.name.join("pyvenv.cfg"))
            && !host.list(&*self.name)?.is_empty()
        {
            fail!("refusing to clear {}: it is not a virtual environment", self.name);
        }
        let is_new = self.clear || !self.is_whole(host)?;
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
        let open = if self.system_site_packages && !is_new { self.opening(host)? } else { None };
        if !self.installs() {
            return Ok(Facts { create, open, install: None });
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
        let mut run = Run::new(
            host,
            pip,
            command.option("--cache-dir", self.pip_cache_dir.as_ref()),
            &self.requirements,
            self.pip_pkgs.iter().map(Line::to_string).collect(),
        )?;
        let predicted = if is_new {
            Prediction { changes: map! {"packages" => "Installed"}, recurs: false }
        } else {
            run.predict(host, self.pip_upgrade)?
        };
        Ok(Facts { create, open, install: Some((run, predicted)) })
    }

    fn plan(&self, Facts { create, open, install }: Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Virtual environment {}", self.name), "updated");
        if let Some(create) = create {
            plan.add(create, map! {"new" => self.name.to_string()});
        }
        if let Some(open) = open {
            plan.add(open, map! {"system_site_packages" => true});
        }
        Ok(match install {
            Some((run, predicted)) => {
                run.add_to(plan, Prediction { recurs: predicted.recurs || self.clear, ..predicted })
            }
            None => plan.acting_every_time(self.clear),
        })
    }
}
