//! The choice among programs that `update-alternatives` keeps.

use std::path::Path;

use brine_api::arguments::{AbsolutePath, Word};
use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_host::path::not_found;
use brine_host::program::Tool;
use brine_host::{accounts, system};
use brine_proto::map;

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Install>::new(
        "alternatives.install",
        "name: editor, link: /usr/bin/editor, path: /opt/bin/hx, priority: 60",
    ),
    &Declared::<Remove>::new("alternatives.remove", "name: editor, path: /opt/bin/hx"),
    &Declared::<Set>::new("alternatives.set", "name: editor, path: /usr/bin/vim.basic"),
    &Declared::<Auto>::new("alternatives.auto", "name: editor"),
];

pub(crate) struct Alternatives {
    /// The group's record: its mode, its link, and then each path above its priority.
    record: Vec<String>,
    pub current: Option<String>,
    /// Whether the group's link leads to the current choice.
    is_linked: bool,
    tool: Tool,
}

impl Alternatives {
    pub(crate) fn read(host: &ReadHandle, name: &str) -> Result<Self> {
        if name.contains('/') || name.starts_with('.') {
            fail!("{name:?} cannot be the name of an alternative");
        }
        let mut record = None;
        for folder in ["/var/lib/dpkg/alternatives", "/var/lib/alternatives", "/etc/alternatives-admindir"] {
            record = record.or(host.read_system_file(Path::new(folder).join(name))?);
        }
        let current =
            host.link_target(&Path::new("/etc/alternatives").join(name)).ok().map(|path| path.display().to_string());
        let record: Vec<_> = record.unwrap_or_default().lines().map(str::to_owned).collect();
        let end = |path: &String| system::canonicalize(path).ok();
        let chosen = end(&format!("/etc/alternatives/{name}"));
        Ok(Self {
            is_linked: chosen.is_some() && record.get(1).and_then(end) == chosen,
            record,
            current,
            tool: host.tool("update-alternatives")?,
        })
    }

    pub(crate) fn priority(&self, path: &Path) -> Option<i64> {
        // Red Hat's tool may put a family before the priority and a service after it: `@family@60 postfix`.
        let parse = |line: &str| {
            let rest = line.strip_prefix('@').and_then(|rest| rest.split_once('@')).map_or(line, |(_, rest)| rest);
            rest.split(' ').next()?.parse().ok()
        };
        self.record.windows(2).skip(2).find_map(|pair| parse(&pair[1]).filter(|_| Path::new(&pair[0]) == path))
    }
}

fn plan_for(name: &str, participle: &str) -> Plan {
    Plan::new(format_args!("Alternative {name}"), participle)
}

macro_rules! alternatives_state {
    ($name:ident, |$self:ident, $group:ident| $plan:block) => {
        impl State for $name {
            type Facts = Alternatives;

            /// Packages change alternatives too, so this takes the package manager's lock.
            fn resources(&self) -> Vec<Resource> {
                vec![Resource::PackageManager]
            }

            fn check(&self, host: &ReadHandle) -> Result<Alternatives> {
                Alternatives::read(host, &self.name)
            }

            fn plan(&$self, $group: Alternatives) -> Result<Plan> $plan
        }
    };
}

arguments! {
    /// Registers a program as one of the choices.
    pub(crate) struct Install {
        /// The group of alternatives.
        name: Word,
        /// The link through which the choice is used.
        link: AbsolutePath,
        /// The program.
        path: AbsolutePath,
        /// In automatic mode, the highest wins.
        priority: i64,
    }
}

impl State for Install {
    type Facts = Alternatives;

    fn resources(&self) -> Vec<Resource> {
        vec![Resource::PackageManager]
    }

    fn check(&self, host: &ReadHandle) -> Result<Alternatives> {
        if host.exists(&*self.path) { Alternatives::read(host, &self.name) } else { Err(not_found(&self.path)) }
    }

    fn plan(&self, group: Alternatives) -> Result<Plan> {
        let (link, path, plan) = (self.link.to_string(), self.path.to_string(), plan_for(&self.name, "installed"));
        if group.priority(&self.path) == Some(self.priority) && group.record.get(1) == Some(&link) && group.is_linked {
            return Ok(plan);
        }
        let command = group.tool.with(["--install", &link, &self.name, &path, &self.priority.to_string()]);
        Ok(plan
            .with(command, map! {"name" => &*self.name, "link" => link, "path" => path, "priority" => self.priority}))
    }
}

arguments! {
    /// Takes a program out of the choices.
    pub(crate) struct Remove {
        /// The group of alternatives.
        name: Word,
        /// The program.
        path: AbsolutePath,
    }
}

alternatives_state!(Remove, |self, group| {
    let (plan, path) = (plan_for(&self.name, "removed"), self.path.to_string());
    Ok(if group.priority(&self.path).is_none() {
        plan
    } else {
        plan.with(group.tool.with(["--remove", &self.name, &path]), map! {"path" => path})
    })
});

arguments! {
    /// Chooses one of the registered programs, whatever its priority.
    pub(crate) struct Set {
        /// The group of alternatives.
        name: Word,
        /// The program.
        path: AbsolutePath,
    }
}

alternatives_state!(Set, |self, group| {
    let (plan, path) = (plan_for(&self.name, "set"), self.path.to_string());
    match group.priority(&self.path) {
        None => Err(accounts::no_such("alternative", &format!("{path} for {}", self.name))),
        Some(_) if group.current.as_ref() == Some(&path) && group.is_linked => Ok(plan),
        Some(_) => Ok(plan.with(group.tool.with(["--set", &self.name, &path]), map! {"path" => path})),
    }
});

arguments! {
    /// Lets priority decide again.
    pub(crate) struct Auto {
        /// The group of alternatives.
        name: Word,
    }
}

alternatives_state!(Auto, |self, group| {
    let plan = plan_for(&self.name, "made automatic");
    match group.record.first() {
        None => Err(accounts::no_such("alternative", &self.name)),
        Some(mode) if mode == "auto" && group.is_linked => Ok(plan),
        Some(_) => Ok(plan.with(group.tool.with(["--auto", &self.name]), map! {"mode" => "auto"})),
    }
});
