//! Questions about installed packages, which dpkg or rpm answers.

use std::collections::BTreeSet;

use brine_api::arguments::{AbsolutePath, Argument};
use brine_api::function::{Function, reads};
use brine_api::{Call, Context, ReadHandle, Result, fail};
use brine_host::packages::Family;
use brine_proto::{Map, Value, map};

use super::functions::names;

/// Each key of `pkg.info_installed`, with its field for dpkg and for rpm.
const FIELDS: [(&str, &str, &str); 8] = [
    ("name", "Package", "NAME"),
    ("version", "Version", "VERSION"),
    ("architecture", "Architecture", "ARCH"),
    ("group", "Section", "GROUP"),
    ("packager", "Maintainer", "PACKAGER"),
    ("url", "Homepage", "URL"),
    ("source", "source:Package", "SOURCERPM"),
    ("description", "Description", "DESCRIPTION"),
];

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "pkg.owner",
        "*paths",
        "The package that a path belongs to, empty if none. For several, a mapping.",
        |context, call| {
            let host = ReadHandle::new(context);
            let owners: Map =
                call.rest.iter().map(|path| Ok((path.clone(), owner(&host, path)?))).collect::<Result<_>>()?;
            Ok(if owners.len() > 1 {
                owners.into()
            } else {
                owners.values().next().cloned().unwrap_or_else(|| "".into())
            })
        },
    ),
    reads("pkg.file_dict", "*packages", "The paths of each of these packages, under `packages`.", |context, call| {
        Ok(map! {"errors" => Value::List(Vec::new()), "packages" => for_each(context, call, files)?}.into())
    }),
    reads("pkg.file_list", "*packages", "The paths of all these packages, under `files`.", |context, call| {
        let by_package = for_each(context, call, files)?;
        let all: BTreeSet<&str> = by_package.values().flat_map(Value::one_or_many).filter_map(Value::as_str).collect();
        Ok(map! {"errors" => Value::List(Vec::new()), "files" => all.into_iter().collect::<Value>()}.into())
    }),
    reads(
        "pkg.info_installed",
        "*names",
        "The `name`, `version`, `architecture`, `group`, `packager`, `url`, `source` and `description` of each package.",
        |context, call| for_each(context, call, info).map(Value::Map),
    ),
];

fn is_debian(host: &ReadHandle) -> Result<bool> {
    Ok(host.package_manager()?.family() == Family::Debian)
}

/// The answer for each package that the call names, or for all if it names none.
fn for_each(context: &Context, call: &Call, answer: fn(&ReadHandle, &str) -> Result<Value>) -> Result<Map> {
    let (host, given) = (ReadHandle::new(context), names(call)?);
    let (inventory, mut own) = (host.packages()?, host.local_package_names(given.iter().map(|name| &**name))?);
    if let Some(missing) = own.iter().find(|name| inventory.versions(name).is_empty()) {
        fail!("the package {missing} is not installed");
    }
    if given.is_empty() {
        own.extend(inventory.installed.keys().cloned());
    }
    own.iter().map(|name| Ok((name, answer(&host, name)?))).collect()
}

/// dpkg takes a bare name for ambiguous if the package is installed for several architectures.
fn for_dpkg(host: &ReadHandle, name: &str) -> Result<String> {
    let is_ambiguous =
        host.packages()?.installed.keys().any(|other| other.split_once(':').is_some_and(|(bare, _)| bare == name));
    if !is_ambiguous {
        return Ok(name.to_owned());
    }
    Ok(format!("{name}:{}", host.query(host.tool("dpkg")?.with(["--print-architecture"]))?.trim()))
}

fn files(host: &ReadHandle, name: &str) -> Result<Value> {
    let command = if is_debian(host)? {
        host.tool("dpkg-query")?.with(["--listfiles", &for_dpkg(host, name)?])
    } else {
        host.tool("rpm")?.with(["--query", "--list", name])
    };
    Ok(host.query(command)?.lines().filter(|line| line.starts_with('/')).collect())
}

fn info(host: &ReadHandle, name: &str) -> Result<Value> {
    let command = if is_debian(host)? {
        let format = FIELDS.map(|(_, field, _)| format!("${{{field}}}\u{1f}")).concat();
        host.tool("dpkg-query")?.with(["--show", "--showformat", &format, &for_dpkg(host, name)?])
    } else {
        let format = FIELDS.map(|(.., field)| format!("%|{field}?{{%{{{field}}}}}|\u{1f}")).concat();
        host.tool("rpm")?.with(["--query", "--queryformat", &format, name])
    };
    let listed = host.query(command)?;
    Ok(Value::Map(
        FIELDS.iter().map(|(key, ..)| *key).zip(listed.split('\u{1f}')).filter(|(_, text)| !text.is_empty()).collect(),
    ))
}

fn owner(host: &ReadHandle, path: &Value) -> Result<String> {
    let path = AbsolutePath::parse(path)
        .map_err(|complaint| brine_api::Error::new(format!("a path {complaint}")))?
        .to_string();
    if !is_debian(host)? {
        let found = host.probe(host.tool("rpm")?.with(["--query", "--queryformat", "%{NAME}\n", "--file", &path]))?;
        return Ok(found.stdout_text().lines().next().filter(|_| found.succeeded()).unwrap_or_default().to_owned());
    }
    // Where /usr is merged, dpkg knows a file under only one of its two paths.
    let other = path.strip_prefix("/usr").map_or_else(|| format!("/usr{path}"), str::to_owned);
    let is_same = host.exists(&path)
        && host.inspect_link(other.as_ref()).ok().map(|other| other.path)
            == Some(host.inspect_link(path.as_ref())?.path);
    let found = host.probe(host.tool("dpkg-query")?.with(["--search", &path]).arg_if(is_same, &other))?.stdout_text();
    let owners = found.lines().find(|line| !line.starts_with("diversion ") && !line.starts_with("local diversion "));
    Ok(owners.and_then(|line| line.split([':', ',']).next()).unwrap_or_default().to_owned())
}
