//! Package repositories, for apt and for dnf.

mod apt;
mod dnf;
mod keys;

use crate::Result;
use crate::function::closest_hint;
use crate::host::Host;
use crate::host::packages::{Family, Outdate, Refresh, Settings};
use crate::host::text::TextFile;
use crate::state::Resource;
use crate::typed::{AbsolutePath, Declared, Documented, Fields, Line, Others, Plan, State, arguments};
use brine_proto::Map;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Managed>::new(
        "pkgrepo.managed",
        "name: 'deb [signed-by=/etc/apt/keyrings/app.gpg] https://example.com/apt stable main', \
         file: /etc/apt/sources.list.d/app.list, key_url: 'https://example.com/key.asc'",
    ),
    &Declared::<Absent>::new("pkgrepo.absent", "name: 'deb https://example.com/apt stable main'"),
];

arguments! {
    /// Configures a repository. For apt, an entry with the same type, address, release and a shared component is
    /// updated where it stands.
    struct Managed {
        /// apt: the line as in `sources.list`. dnf: the repository's id.
        name: Line,
        /// The file for a new entry. Absent: `/etc/apt/sources.list`, or the id's own in `/etc/yum.repos.d`.
        /// For apt, a `.sources` file holds this entry alone.
        file: Option<AbsolutePath>,
        /// Whether the repository is in use.
        enabled: Option<bool>,
        /// The opposite of `enabled`.
        disabled: Option<bool>,
        /// Comments for the entry.
        comments: Vec<Line>,
        /// Refresh the package lists after a change. Otherwise the next install does.
        refresh: bool = true,
        /// An older name of `refresh`.
        refresh_db: bool = true,
        /// dnf: the repository's `name` setting.
        humanname: Option<Line>,
        entry: apt::Overrides,
        key: keys::Key,
        /// dnf: any other setting of the repository, such as `baseurl` and `gpgkey`. apt has no use for these.
        others: Others,
    }
}

impl Managed {
    fn is_enabled(&self) -> Option<bool> {
        self.enabled.or(self.disabled.map(|disabled| !disabled))
    }
}

/// The files that may configure repositories.
fn read_files(
    host: &Host,
    folder: &str,
    extension: &str,
    first: impl IntoIterator<Item = std::path::PathBuf>,
) -> Result<Vec<TextFile>> {
    let mut paths: Vec<_> = first.into_iter().collect();
    let listed: Vec<_> = host
        .list(folder)?
        .into_iter()
        .filter(|path| path.extension().is_some_and(|found| found == extension) && !paths.contains(path))
        .collect();
    paths.extend(listed);
    paths.dedup();
    paths.iter().map(|path| host.text_file(path)).collect()
}

struct Facts {
    family: Family,
    /// The first is where a new entry goes.
    files: Vec<TextFile>,
    key: Option<keys::KeyFile>,
}

impl State for Managed {
    type Facts = Facts;

    fn validate(&self, _: &[String]) -> Result<()> {
        let lacks = ["ppa", "ppa_auth", "copr", "consolidate"];
        match lacks.into_iter().find(|key| self.others.0.get(key).is_some_and(brine_proto::Value::is_truthy)) {
            Some(key) => crate::fail!("Brine does not support the argument `{key}` of `pkgrepo.managed`"),
            None => Ok(()),
        }
    }

    fn resources(&self) -> Vec<Resource> {
        [Resource::PackageManager].into_iter().chain(self.file.iter().flat_map(AbsolutePath::resources)).collect()
    }

    fn check(&self, host: &Host) -> Result<Facts> {
        let (family, file) = (host.package_manager()?.family(), self.file.as_deref());
        Ok(match family {
            Family::Debian => {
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
                        crate::fail!("{message}{hint}");
                    }
                    host.context.warn(&format!("{message}, so it is ignored{hint}"));
                }
                let key = self.key.check(host, &apt::Entry::wanted(self)?)?;
                Facts { family, files: apt::files(host, file)?, key }
            }
            Family::RedHat => Facts { family, files: dnf::files(host, &self.name, file)?, key: None },
        })
    }

    fn plan(&self, Facts { family, files, key }: Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Repository {}", crate::host::source::shown(&self.name)), "configured");
        key.map(|key| key.plan(&mut plan)).transpose()?;
        plan.extend(if family == Family::Debian {
            apt::configure(self, &files)
        } else {
            dnf::configure(self, &files)
        }?);
        if !plan.is_empty() {
            plan.add(Outdate, Map::new());
            if self.refresh && self.refresh_db && family == Family::Debian {
                plan.add(
                    Refresh { settings: Settings::from_named("", &Map::new())?, forced: true, required: true },
                    Map::new(),
                );
            }
        }
        Ok(plan)
    }
}

arguments! {
    /// Removes a repository, and a file that it leaves empty. Its key stays.
    struct Absent {
        /// apt: the line as in `sources.list`. dnf: the repository's id.
        name: Line,
        /// A file to look in besides the usual ones.
        file: Option<AbsolutePath>,
    }
}

impl State for Absent {
    type Facts = (Family, Vec<TextFile>);
    const LACKS: &[&str] = &["ppa", "ppa_auth", "copr", "keyid", "keyid_ppa"];

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn check(&self, host: &Host) -> Result<Self::Facts> {
        let (family, file) = (host.package_manager()?.family(), self.file.as_deref());
        Ok((
            family,
            if family == Family::Debian { apt::files(host, file) } else { dnf::files(host, &self.name, file) }?,
        ))
    }

    fn plan(&self, (family, files): Self::Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Repository {}", crate::host::source::shown(&self.name)), "removed");
        for file in &files {
            let text =
                if family == Family::Debian { apt::without(&self.name, file) } else { dnf::without(&self.name, file) };
            let changes = brine_proto::map! {"repo" => crate::host::source::shown(&self.name)};
            if text != file.text && text.trim().is_empty() && !file.place.path.ends_with("sources.list") {
                plan.add(file.place.path.change(crate::host::files::Action::Remove), changes);
            } else {
                plan.extend(file.plan_edit(&text, || changes, None)?);
            }
        }
        Ok(if plan.is_empty() { plan } else { plan.with(Outdate, Map::new()) })
    }
}
