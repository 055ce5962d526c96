//! Kernel modules.

use brine_api::arguments::Word;
use brine_api::state::Documented;
use brine_api::text::TextFile;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments};
use brine_host::files::Attributes;
use brine_host::program::Tool;
use brine_proto::map;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Present>::new("kmod.present", "name: br_netfilter, persist: True").by_position("persist mods"),
    &Declared::<Absent>::new("kmod.absent", "name: pcspkr, persist: True").by_position("persist comment mods"),
];

/// Salt's name, so that a host which Salt managed keeps one list.
const LIST: &str = "/etc/modules-load.d/salt_managed.conf";

/// The kernel takes `-` and `_` for the same.
fn same(ours: &str, theirs: &str) -> bool {
    ours.trim().replace('-', "_") == theirs.trim().replace('-', "_")
}

arguments! {
    struct Modules {
        /// The module, unless `mods` is given.
        name: String,
        /// Several modules.
        mods: Vec<Word>,
        /// Also change whether they are loaded at boot.
        persist: bool,
    }
}

struct Facts {
    names: Vec<Word>,
    /// Those that are not as they should be, each with the tool that changes that.
    wrong: Vec<(Word, Tool)>,
    list: TextFile,
}

impl Modules {
    fn check(&self, host: &ReadHandle, loaded: bool) -> Result<Facts> {
        let own = || {
            brine_api::arguments::Argument::parse(&self.name.as_str().into())
                .map_err(|complaint| brine_api::Error::new(format!("`name` {complaint}")))
        };
        let names: Vec<Word> = if self.mods.is_empty() { own()? } else { self.mods.clone() };
        let running = host.read_system_file("/proc/modules")?.unwrap_or_default();
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let built_in = host.read_system_file(format!("/lib/modules/{release}/modules.builtin"))?.unwrap_or_default();
        let is_loaded = |name: &str| {
            running.lines().any(|line| same(line.split(' ').next().unwrap_or_default(), name))
                || (loaded
                    && built_in
                        .lines()
                        .any(|path| same(path.rsplit('/').next().unwrap_or_default().trim_end_matches(".ko"), name)))
        };
        let mut wrong = Vec::new();
        for name in &names {
            if (is_loaded(name) || meanings(host, name)?.iter().any(|module| is_loaded(module))) != loaded {
                wrong.push((name.clone(), host.tool("modprobe")?));
            }
        }
        Ok(Facts { names, wrong, list: host.text_file(LIST)? })
    }
}

/// The modules that an alias stands for. Without `modprobe` there are no aliases.
fn meanings(host: &ReadHandle, alias: &str) -> Result<Vec<String>> {
    let Ok(modprobe) = host.tool("modprobe") else { return Ok(Vec::new()) };
    let listed = host.probe(modprobe.with(["--resolve-alias", "--", alias]))?;
    Ok(String::from_utf8_lossy(&listed.stdout).lines().map(str::to_owned).collect())
}

fn resources() -> Vec<Resource> {
    vec![Resource::Path(LIST.into())]
}

arguments! {
    /// Loads kernel modules. One that is built into the kernel counts as loaded.
    struct Present {
        modules: Modules,
    }
}

impl State for Present {
    type Facts = Facts;

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        self.modules.check(host, true)
    }

    fn plan(&self, Facts { names, wrong, list }: Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Kernel module {}", self.modules.name), "loaded");
        for (name, modprobe) in wrong {
            plan.add(modprobe.with(["--", &name]), map! {&*name => "loaded"});
        }
        let unlisted: Vec<_> = names
            .iter()
            .filter(|name| self.modules.persist && !list.text.lines().any(|line| same(line, name)))
            .collect();
        let mut lines = list.lines();
        lines.extend(unlisted.iter().map(ToString::to_string));
        Ok(plan.then(list.plan_write(
            &lines.text(),
            Attributes::PUBLIC,
            unlisted.iter().map(|name| (name.to_string(), "loaded")).collect(),
        )?))
    }
}

arguments! {
    /// Unloads kernel modules.
    struct Absent {
        modules: Modules,
        /// With `persist`, comment their lines out instead of removing them.
        comment: bool = true,
    }
}

impl State for Absent {
    type Facts = Facts;

    fn resources(&self) -> Vec<Resource> {
        resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        self.modules.check(host, false)
    }

    fn plan(&self, Facts { names, wrong, list }: Facts) -> Result<Plan> {
        let mut plan = Plan::new(format_args!("Kernel module {}", self.modules.name), "removed");
        for (name, modprobe) in wrong {
            plan.add(modprobe.with(["--remove", "--", &name]), map! {&*name => "removed"});
        }
        let (mut lines, mut changes) = (list.lines(), brine_proto::Map::new());
        lines.retain(|line| {
            let Some(name) = names.iter().find(|name| self.modules.persist && same(line, name)) else { return true };
            changes.insert(&**name, "removed");
            line.insert(0, '#');
            self.comment
        });
        Ok(plan.then(list.plan_write(&lines.text(), Attributes::PUBLIC, changes)?))
    }
}
