//! `pkgrepo.managed` and `pkgrepo.absent`.

use brine_api::arguments::{AbsolutePath, Fields};
use brine_api::hints::closest_hint;
use brine_api::state::Documented;
use brine_api::{Declared, Offline, Plan, ReadHandle, Resource, Result, State, arguments};
use brine_host::download::shown;
use brine_host::files::{Action, Attributes};
use brine_host::packages::{Family, Outdate};
use brine_proto::{Map, Value, map};

use super::arguments::{Folded, Managed};
use super::files::RepositoryFile;
use super::{apt, dnf, keys};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Managed>::new(
        "pkgrepo.managed",
        "name: 'deb [signed-by=/etc/apt/keyrings/app.gpg] https://example.com/apt stable main', \
         file: /etc/apt/sources.list.d/app.list, key_url: 'https://example.com/key.asc'",
    )
    .by_position("ppa copr aptkey"),
    &Declared::<Absent>::new("pkgrepo.absent", "name: 'deb https://example.com/apt stable main'"),
];

/// The first of the `files` is where a new entry goes.
pub(super) enum Facts {
    /// `texts` are what the files are to hold.
    Apt {
        entry: Box<apt::Entry>,
        files: Vec<RepositoryFile>,
        texts: Vec<String>,
        key: Option<Box<keys::KeyFile>>,
        was_readable: bool,
    },
    Dnf {
        files: Vec<RepositoryFile>,
        overrides: Vec<RepositoryFile>,
    },
}

impl State for Managed {
    type Facts = Facts;
    const LACKS: &[&str] = &["ppa", "ppa_auth", "copr", "consolidate"];
    const OFFLINE: Offline = Offline { plain_files: Some("key_url"), ..Offline::NONE };

    fn validate(&self, _: &[String]) -> Result<()> {
        match Self::LACKS.iter().find(|key| self.others.0.get(key).is_some_and(Value::is_truthy)) {
            Some(key) => Err(brine_api::lacking_argument("pkgrepo.managed", key)),
            None => Ok(()),
        }
    }

    fn resources(&self) -> Vec<Resource> {
        [Resource::PackageManager].into_iter().chain(self.file.iter().flat_map(AbsolutePath::resources)).collect()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let file = self.file.as_deref();
        Ok(match host.package_manager()?.family() {
            Family::Debian => {
                file.map(apt::refuse_ignored_file).transpose()?;
                for key in self
                    .others
                    .0
                    .keys()
                    .map(ToString::to_string)
                    .filter(|key| !dnf::COMMON_SETTINGS.contains(&key.as_str()) && !key.starts_with("__"))
                {
                    let hint =
                        closest_hint("argument", &key, Self::parameters().iter().map(|parameter| parameter.name));
                    let message = format!("`pkgrepo.managed` has no argument `{key}` for apt");
                    if host.context.job.settings.strict {
                        brine_api::fail!("{message}{hint}");
                    }
                    host.context.warn(&format!("{message}, so it is ignored{hint}"));
                }
                let (wanted, files) =
                    (apt::Entry::wanted(self, apt::default_architectures(host)?)?, apt::files(host, file)?);
                let (key, texts) = (self.key.check(host, &wanted)?, apt::configure(self, &files, &wanted));
                let is_right = key.is_none() && files.iter().map(|file| &file.file.text).eq(&texts);
                let was_readable = is_right || host.read_apt_sources().is_ok();
                Facts::Apt { entry: Box::new(wanted), files, texts, key: key.map(Box::new), was_readable }
            }
            Family::RedHat => {
                file.map(dnf::refuse_ignored_file).transpose()?;
                Facts::Dnf { files: dnf::files(host, &self.name, file)?, overrides: dnf::overrides(host)? }
            }
        })
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Repository {}", shown(&self.name)), "configured");
        let trial = match facts {
            Facts::Apt { entry, files, texts, key, was_readable } => {
                let mut undo = Vec::from_iter(key.map(|key| key.plan(&mut plan)).transpose()?);
                let changed =
                    files.iter().map(|file| &file.file).zip(&texts).filter(|(file, text)| file.text != **text);
                for (file, text) in changed {
                    plan.extend(file.plan_write(
                        text,
                        Attributes::PUBLIC,
                        map! {"repo" => shown(&entry.to_string())},
                    )?);
                    undo.push(if file.exists() {
                        file.write(&file.text, Attributes::PUBLIC)?
                    } else {
                        file.path_info.path.change(Action::Remove)
                    });
                }
                Some(apt::Trial { entry: *entry, refreshes: self.refresh && self.refresh_db, was_readable, undo })
            }
            Facts::Dnf { files, overrides } => {
                plan.extend(dnf::configure(self, &files, &overrides)?);
                None
            }
        };
        if plan.is_empty() {
            return Ok(plan);
        }
        Ok(trial.into_iter().fold(plan.with(Outdate, Map::new()), |plan, trial| plan.with(trial, Map::new())))
    }
}

arguments! {
    /// Removes a repository, and a file that it leaves empty. Its key stays, and so does the rest of an entry or a
    /// stanza that has more than this.
    struct Absent {
        /// apt: the line as in `sources.list`, or `ppa:OWNER/NAME`. dnf: the repository's id.
        name: Folded,
        /// A file to look in besides the usual ones.
        file: Option<AbsolutePath>,
    }
}

impl State for Absent {
    type Facts = (Family, Vec<RepositoryFile>, Vec<String>);
    const LACKS: &[&str] = &["ppa", "ppa_auth", "copr", "keyid", "keyid_ppa"];

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn check(&self, host: &ReadHandle) -> Result<Self::Facts> {
        let (family, file) = (host.package_manager()?.family(), self.file.as_deref());
        Ok(match family {
            Family::Debian => (family, apt::files(host, file)?, apt::default_architectures(host)?),
            Family::RedHat => (family, dnf::files(host, &self.name, file)?, Vec::new()),
        })
    }

    fn plan(&self, (family, files, architectures): Self::Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Repository {}", shown(&self.name)), "removed");
        for listed in &files {
            let file = &listed.file;
            let text = if family == Family::Debian {
                apt::without(&self.name, listed, &architectures)?
            } else {
                dnf::without(&self.name, file)
            };
            let changes = map! {"repo" => shown(&self.name)};
            if text != file.text && text.trim().is_empty() && !file.path_info.path.ends_with("sources.list") {
                plan.add(file.path_info.path.change(Action::Remove), changes);
            } else {
                plan.extend(file.plan_edit(&text, || changes, None)?);
            }
        }
        Ok(if plan.is_empty() { plan } else { plan.with(Outdate, Map::new()) })
    }
}
