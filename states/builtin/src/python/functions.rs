//! The `pip` functions. Each takes the path of a Python or of a virtual environment, so each counts as one that acts.

use brine_api::arguments::Fields;
use brine_api::function::{Function, acts};
use brine_api::{Call, Context, ReadHandle, Result, apply_state, fail};
use brine_host::program::Tool;
use brine_proto::{Map, Value, map};

use super::environment::{Environment, Packages, list, normalized};
use super::{Installed, Removed};

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "pip.list",
        "prefix=None, bin_env=None, user=None, cwd=None, env_vars=None",
        "The version of each installed package, or of those whose name starts with `prefix`.",
        |context, call| {
            let prefix = call.optional_text("prefix")?.unwrap_or_default().to_lowercase();
            let installed = installed(context, call)?.into_values();
            Ok(Value::Map(installed.filter(|(name, _)| name.to_lowercase().starts_with(&prefix)).collect()))
        },
    ),
    acts(
        "pip.is_installed",
        "pkgname, bin_env=None, user=None, cwd=None",
        "Whether a package is installed.",
        |context, call| Ok(installed(context, call)?.contains_key(&normalized(&call.text("pkgname")?)).into()),
    ),
    acts(
        "pip.freeze",
        "bin_env=None, user=None, cwd=None, *, env_vars=None",
        "What `pip freeze --all` lists.",
        |context, call| Ok(context.host.query(pip(context, call)?.with(["freeze", "--all"]))?.lines().collect()),
    ),
    acts("pip.version", "bin_env=None, cwd=None, user=None", "The release of pip.", |context, call| {
        Ok(context.host.query(pip(context, call)?.with(["--version"]))?.split_whitespace().nth(1).into())
    }),
    acts(
        "pip.install",
        "pkgs=None, requirements=None, bin_env=None, **kwargs",
        "Does what `pip.installed` does with the same arguments. Returns a `retcode` of 0, and the `changes`.",
        |context, call| {
            let (mut arguments, packages) = (call.named.clone(), packages(call));
            if packages.is_empty() && !["requirements", "editable"].iter().any(|name| call.flag(name, false)) {
                fail!("`pip.install` needs `pkgs`, `requirements` or `editable`");
            }
            arguments.extend(map! {"name" => packages.join(" "), "pkgs" => packages});
            apply_state::<Installed>(context, call, &arguments).map(outcome)
        },
    ),
    acts(
        "pip.uninstall",
        "pkgs, *, bin_env=None, user=None, cwd=None",
        "Does what `pip.removed` does for each package, whatever version it names. Returns a `retcode` of 0, and the `changes`.",
        |context, call| {
            let (mut arguments, mut changes) = (call.renamed(&[("pkgs", "name")]), Map::new());
            for name in packages(call).iter().map(|package| bare_name(package)).collect::<Result<Vec<_>>>()? {
                arguments.insert("name", name);
                changes.extend(apply_state::<Removed>(context, call, &arguments)?);
            }
            Ok(outcome(changes))
        },
    ),
];

fn pip(context: &Context, call: &Call) -> Result<Tool> {
    Environment::from_named(call.function, &call.named)?
        .pip(&ReadHandle::new(context), call.optional_text("bin_env")?.as_deref())
}

fn installed(context: &Context, call: &Call) -> Result<Packages> {
    list(&ReadHandle::new(context), &pip(context, call)?, None)
}

/// In text, a comma separates two requirements unless it stands within one, as in `a[b,c]>=1,<2`.
fn packages(call: &Call) -> Vec<String> {
    let Some(text) = call.value("pkgs").as_str() else {
        return call.value("pkgs").one_or_many().iter().map(Value::to_string).collect();
    };
    let mut packages: Vec<String> = Vec::new();
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        match packages.last_mut() {
            Some(last) if part.starts_with(['<', '>', '=', '!', '~']) || last.rfind('[') > last.rfind(']') => {
                *last += &format!(",{part}");
            }
            _ => packages.push(part.to_owned()),
        }
    }
    packages
}

/// The name in a requirement such as `a[b]>=1`.
fn bare_name(requirement: &str) -> Result<&str> {
    let end = requirement.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    let (name, rest) = requirement.split_at(end.unwrap_or(requirement.len()));
    let is_version = rest.trim_start().starts_with(['[', '<', '>', '=', '!', '~']) && !rest.contains(';');
    if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !(rest.is_empty() || is_version) {
        fail!("`pkgs` of `pip.uninstall` must name packages, and {requirement:?} does not");
    }
    Ok(name)
}

fn outcome(changes: Map) -> Value {
    map! {"retcode" => 0, "stdout" => "", "stderr" => "", "changes" => changes}.into()
}
