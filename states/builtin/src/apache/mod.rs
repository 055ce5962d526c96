//! Apache's modules, sites and configuration snippets, in Debian's layout.

use std::path::{Path, PathBuf};

use brine_api::arguments::Word;
use brine_api::state::Documented;
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, Subject, Traits, arguments, fail};
use brine_host::path::not_found;
use brine_host::program::Tool;
use brine_proto::{Value, map};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[STATES],
    functions: &[],
    traits: &[("apache_module", TRAITS), ("apache_site", TRAITS), ("apache_conf", TRAITS)],
};

/// SUSE has an `a2enmod` too, which edits this file instead of making links.
const TRAITS: Traits = Traits { works_on: |host| !host.exists("/etc/sysconfig/apache2"), ..Traits::NONE };

const STATES: &[&dyn Documented] = &[
    &Declared::<ModuleEnabled>::new("apache_module.enabled", "name: rewrite"),
    &Declared::<ModuleDisabled>::new("apache_module.disabled", "name: status"),
    &Declared::<SiteEnabled>::new("apache_site.enabled", "name: example.com"),
    &Declared::<SiteDisabled>::new("apache_site.disabled", "name: 000-default"),
    &Declared::<ConfEnabled>::new("apache_conf.enabled", "name: security"),
    &Declared::<ConfDisabled>::new("apache_conf.disabled", "name: serve-cgi-bin"),
];

/// The modules for which `a2dismod` wants a confirmation from a terminal.
const ESSENTIAL: &str = "alias auth_basic authn_file authz_host authz_user autoindex deflate dir env filter logio mime \
                         negotiation setenvif unixd version watchdog";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Module,
    Site,
    Conf,
}

impl Kind {
    /// What a comment calls it, and how the names of its tools end.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Module => ("module", "mod"),
            Self::Site => ("site", "site"),
            Self::Conf => ("conf", "conf"),
        }
    }

    /// `folder` is `available` or `enabled`.
    fn path(self, folder: &str, name: &str) -> PathBuf {
        Path::new("/etc/apache2").join(match self {
            Self::Module => format!("mods-{folder}/{name}.load"),
            Self::Site => format!("sites-{folder}/{name}.conf"),
            Self::Conf => format!("conf-{folder}/{name}.conf"),
        })
    }

    /// The name under which the tools know what a state calls `name`.
    fn resolve<'a>(self, host: &ReadHandle, name: &'a str) -> &'a str {
        let module = name.strip_suffix(".load").filter(|_| self == Self::Module);
        let has = |folder, name| host.exists(self.path(folder, name));
        match (self, module.or(name.strip_suffix(".conf")).unwrap_or(name)) {
            (Self::Site, "default") if !has("available", "default") && !has("enabled", "default") => "000-default",
            // `a2enmod` makes this choice itself, and `a2dismod` has to undo it.
            (Self::Module, "cgi")
                if !has("enabled", "cgi") && (has("enabled", "mpm_event") || has("enabled", "mpm_worker")) =>
            {
                "cgid"
            }
            (_, name) => name,
        }
    }
}

/// The tool that has work to do, and the name to give it.
type Switch = Option<(Tool, String)>;

fn check(host: &ReadHandle, kind: Kind, name: &str, enable: bool) -> Result<Switch> {
    let tool = host.tool(&format!("a2{}{}", if enable { "en" } else { "dis" }, kind.words().1))?;
    let name = kind.resolve(host, name);
    let (available, enabled) = (kind.path("available", name), kind.path("enabled", name));
    if enable {
        if host.leads_somewhere(&enabled)? {
            return Ok(None);
        }
        if !host.leads_somewhere(&available)? {
            return Err(not_found(&available));
        }
    } else {
        let found = host.inspect_link(&enabled)?;
        if found.entry.is_none() {
            return Ok(None);
        }
        if !found.is_link() {
            fail!("{} is not a link, so it may be the only copy\nhint: `file.absent` removes it", enabled.display());
        }
        if kind == Kind::Module && ESSENTIAL.split(' ').any(|essential| essential == name) {
            fail!(
                "the Apache module {name} is essential, so a2dismod does not disable it without asking\n\
                 hint: `cmd.run` can run `a2dismod --force {name}`"
            );
        }
    }
    Ok(Some((tool, name.to_owned())))
}

fn plan(kind: Kind, name: &str, enable: bool, switch: Switch) -> Plan {
    let (subject, participle) =
        (format!("Apache {} {name}", kind.words().0), if enable { "enabled" } else { "disabled" });
    let Some((tool, known_as)) = switch else { return Plan::nothing(format!("{subject} is already {participle}")) };
    // The tools take a glob.
    let pattern: String =
        known_as.chars().flat_map(|c| "*?[]{}".contains(c).then_some('\\').into_iter().chain([c])).collect();
    let (old, new) = if enable { (Value::Null, name.into()) } else { (name.into(), Value::Null) };
    let plan = Plan::new(subject, participle).with(tool.with(["--", &pattern]), map! {"old" => old, "new" => new});
    // Once `cgi` is disabled, the name may mean `cgid`.
    plan.uncovering_more(!enable && known_as == "cgi")
}

macro_rules! switch_state {
    ($(#[doc = $doc:literal])* $name:ident, $kind:ident, $enable:literal) => {
        arguments! {
            $(#[doc = $doc])*
            struct $name {
                /// The name of its file, with or without the extension. It is not a pattern.
                name: Word,
            }
        }

        impl State for $name {
            type Facts = Switch;

            fn validate(&self, _: &[String]) -> Result<()> {
                if self.name.contains(['/', '\\', '\'', '"']) {
                    fail!("{:?} must be a file's name, without a folder, a quote or a backslash", &*self.name);
                }
                Ok(())
            }

            /// Packages run the same tools.
            fn resources(&self) -> Vec<Resource> {
                vec![Resource::PackageManager]
            }

            fn check(&self, host: &ReadHandle) -> Result<Switch> {
                check(host, Kind::$kind, &self.name, $enable)
            }

            fn plan(&self, switch: Switch) -> Result<Plan> {
                Ok(plan(Kind::$kind, &self.name, $enable, switch))
            }
        }
    };
}

switch_state! {
    /// Enables a module, and those that it depends on, with `a2enmod`. With a threaded MPM, `cgi` means `cgid`. A dry
    /// run does not foresee a conflict with another module.
    ModuleEnabled, Module, true
}
switch_state! {
    /// Disables a module with `a2dismod`. With a threaded MPM, `cgi` means `cgid` too. It fails for a module that Debian
    /// holds to be essential. A dry run does not foresee that another module depends on this one.
    ModuleDisabled, Module, false
}
switch_state! {
    /// Enables a site with `a2ensite`. Unless a site has that name, `default` means `000-default`.
    SiteEnabled, Site, true
}
switch_state! {
    /// Disables a site with `a2dissite`. Unless a site has that name, `default` means `000-default`.
    SiteDisabled, Site, false
}
switch_state! {
    /// Enables a configuration snippet with `a2enconf`.
    ConfEnabled, Conf, true
}
switch_state! {
    /// Disables a configuration snippet with `a2disconf`.
    ConfDisabled, Conf, false
}
