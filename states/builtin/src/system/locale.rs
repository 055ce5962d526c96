//! Locales.

use brine_api::arguments::{Line, Word};
use brine_api::state::Documented;
use brine_api::text::TextFile;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::accounts;
use brine_host::files::Attributes;
use brine_host::program::Tool;
use brine_proto::{Map, map};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("locale.present", "name: en_GB.UTF-8"),
    &Declared::<System>::new("locale.system", "name: en_GB.UTF-8"),
];

/// `en_GB.UTF-8`, `en_GB.utf8` and `en_GB.UTF-8 UTF-8` are one locale.
fn normalized(name: &str) -> String {
    let name = name.split_whitespace().next().unwrap_or_default();
    name.split_once('.')
        .map_or(name.into(), |(language, charset)| format!("{language}.{}", charset.to_lowercase().replace('-', "")))
}

fn is_available(host: &ReadHandle, name: &str) -> Result<bool> {
    Ok(host.query(host.tool("locale")?.with(["-a"]))?.lines().any(|known| normalized(known) == normalized(name)))
}

fn resources() -> Vec<Resource> {
    vec![Resource::Named("the locales".into())]
}

arguments! {
    /// Generates a locale. On Debian it is also listed in `/etc/locale.gen`, so that upgrades keep it.
    struct Present {
        /// The locale.
        name: Line,
    }
}

enum Facts {
    Available,
    /// Debian's list, the line for it, and `locale-gen`.
    Listable(Box<TextFile>, String, Tool),
    /// `localedef`.
    Compilable(Tool),
}

impl State for Present {
    type Facts = Facts;

    fn validate(&self, _: &[String]) -> Result<()> {
        if !self.name.starts_with(char::is_alphabetic) || self.name.contains('/') {
            fail!("{:?} cannot be the name of a locale", &*self.name);
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        if is_available(host, &self.name)? {
            return Ok(Facts::Available);
        }
        if !host.exists("/etc/debian_version") {
            return host.tool("localedef").map(Facts::Compilable);
        }
        let (generator, supported) =
            (host.tool("locale-gen")?, host.read_system_file("/usr/share/i18n/SUPPORTED")?.unwrap_or_default());
        let line = supported
            .lines()
            .find(|line| normalized(line) == normalized(&self.name))
            .ok_or_else(|| accounts::no_such("locale", &self.name))?;
        Ok(Facts::Listable(Box::new(host.text_file("/etc/locale.gen")?), line.to_owned(), generator))
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        let (plan, changes) =
            (Plan::new(format_args!("Locale {}", self.name), "generated"), map! {"locale" => &*self.name});
        Ok(match facts {
            Facts::Available => plan,
            Facts::Listable(file, line, generator) => {
                let mut lines = file.lines();
                let listed = lines.iter().position(|listed| listed.trim_start_matches(['#', ' ']).trim_end() == line);
                match listed {
                    Some(index) => lines.set(index, line),
                    None => lines.push(line),
                }
                plan.then(file.plan_write(&lines.text(), Attributes::PUBLIC, Map::new())?)
                    .with(generator.with(["--keep-existing"]), changes)
            }
            Facts::Compilable(localedef) => {
                let name = self.name.split_whitespace().next().unwrap_or_default();
                let (base, modifier) = name.split_at(name.find('@').unwrap_or(name.len()));
                let (language, charset) =
                    base.split_once('.').map_or((base, None), |(language, charset)| (language, Some(charset)));
                let charset = charset.map(|charset| charset.to_uppercase().replace("UTF8", "UTF-8"));
                plan.with(
                    localedef.with(["-i", &format!("{language}{modifier}")]).option("-f", charset).arg(name),
                    changes,
                )
            }
        })
    }
}

arguments! {
    /// Sets the host's `LANG`, for sessions and services that start afterwards.
    struct System {
        /// The locale, which must be there.
        name: Word,
    }
}

impl State for System {
    type Facts = TextFile;

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<TextFile> {
        if !is_available(host, &self.name)? {
            return Err(accounts::no_such("locale", &self.name));
        }
        host.text_file(if host.exists("/etc/debian_version") { "/etc/default/locale" } else { "/etc/locale.conf" })
    }

    fn plan(&self, file: TextFile) -> Result<Plan> {
        let (mut lines, line) = (file.lines(), format!("LANG={}", self.name));
        let setting =
            lines.iter().enumerate().rev().find_map(|(index, line)| {
                Some((index, normalized(line.strip_prefix("LANG=")?.trim_matches(['"', '\'']))))
            });
        match setting {
            Some((_, current)) if current == normalized(&self.name) => {}
            Some((index, _)) => lines.set(index, line),
            None => lines.push(line),
        }
        file.plan_write(&lines.text(), Attributes::PUBLIC, map! {"locale" => &*self.name})
    }
}
