//! How pip is run, and what it says is installed.

use std::collections::BTreeMap;
use std::path::Path;

use brine_api::arguments::{AbsolutePath, Word};
use brine_api::{Error, ReadHandle, Resource, Result, arguments};
use brine_host::process::Command;
use brine_host::program::Tool;
use brine_host::system;
use brine_proto::{Map, Value};

/// Installed packages by their normalised name, each with its own name and its version.
pub(super) type Packages = BTreeMap<String, (String, String)>;

pub(super) fn normalized(name: &str) -> String {
    let name = name.trim().to_lowercase();
    name.split(['-', '_', '.']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
}

pub(super) fn list(host: &ReadHandle, pip: &Tool, target: Option<&Path>) -> Result<Packages> {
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
    pub(super) struct Environment {
        /// Who runs pip.
        pub(super) user: Option<Word>,
        /// The folder that it runs in.
        pub(super) cwd: Option<AbsolutePath>,
        /// Environment variables for it.
        pub(super) env_vars: Map,
        /// The proxy to use.
        pub(super) proxy: Option<Word>,
    }
}

impl Environment {
    pub(super) fn tool(&self, host: &ReadHandle, program: &str) -> Result<Tool> {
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

    /// `bin_env` is a virtual environment, a Python, or pip itself.
    pub(super) fn pip(&self, host: &ReadHandle, bin_env: Option<&str>) -> Result<Tool> {
        let through = |python: &str| Ok(self.tool(host, python)?.map(|command| command.args(["-m", "pip"])));
        let is_python = |program: &str| {
            let name = program.rsplit('/').next().unwrap_or(program);
            (name.contains("python") || name.starts_with("pypy")) && !name.contains("pip")
        };
        match bin_env {
            Some(folder) if system::is_dir(folder) => self.tool(host, &format!("{folder}/bin/pip")).or_else(|error| {
                let python = |name| through(&format!("{folder}/bin/{name}"));
                python("python").or_else(|_: Error| python("python3")).map_err(|_| error)
            }),
            Some(python) if is_python(python) => through(python),
            Some(program) => self.tool(host, program),
            None => self.tool(host, "pip3").or_else(|_| self.tool(host, "pip")),
        }
    }
}

arguments! {
    pub(super) struct Index {
        /// The package index.
        pub(super) index_url: Option<Word>,
        /// More indexes.
        pub(super) extra_index_url: Vec<Word>,
        /// Use no index.
        pub(super) no_index: bool,
        /// Folders or pages that hold packages.
        pub(super) find_links: Vec<Word>,
        /// Hosts to trust without TLS.
        pub(super) trusted_host: Vec<Word>,
        /// The certificates to trust.
        pub(super) cert: Option<AbsolutePath>,
        /// Accept pre-releases.
        pub(super) pre_releases: bool,
        /// Do not install dependencies.
        pub(super) no_deps: bool,
        /// Packages to build from source, or `:all:`.
        pub(super) no_binary: Vec<Word>,
    }
}

impl Index {
    pub(super) fn install(&self, pip: &Tool) -> Command {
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

pub(super) fn pip_resources() -> Vec<Resource> {
    vec![Resource::Named("pip".into())]
}
