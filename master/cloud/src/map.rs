//! Reads a map, which lists machines under their profiles.

use std::path::Path;

use brine_api::arguments::Argument;
use brine_api::cloud::{Blueprint, machine_name};
use brine_api::source::Source;
use brine_api::{Call, Context, Error, ReadHandle, Result, fail};
use brine_proto::{Map, MinionId, Value, glob};

use crate::config::{Config, render, unreadable};
use crate::settings::Settings;

const MAX_INCLUDE_DEPTH: usize = 16;

pub(crate) struct Entry {
    pub(crate) name: MinionId,
    pub(crate) blueprint: Blueprint,
    pub(crate) requires: Vec<MinionId>,
}

/// A file of the state tree, or one on the master.
pub(crate) fn read_file(context: &Context, path: &str) -> Result<Vec<u8>> {
    if path.starts_with("salt://") {
        return Ok(ReadHandle::new(context).fetch_unverified(&Source::new(path)?)?.load()?.into_owned());
    }
    std::fs::read(path).map_err(|error| unreadable(Path::new(path), &error))
}

fn beside(folder: &Path, path: &str) -> String {
    if path.starts_with("salt://") { path.to_owned() } else { folder.join(path).to_string_lossy().into_owned() }
}

/// The map that a runner's arguments give, if any. A relative path starts at `cloud_dir`.
pub(crate) fn of_call(context: &Context, call: &Call, config: &Config) -> Result<Option<Vec<Entry>>> {
    let folder = config.folder.as_path();
    let path = call.optional_text("path")?.or(call.optional_text("cloudmap")?).map(|path| beside(folder, &path));
    let written = match (call.get("map_data"), &path, call.optional_text("map_pillar")?) {
        // The command line sends the text, since the master's user may be unable to read the operator's files.
        (Some(Value::Str(text)), path, _) => render(context, text.as_bytes(), path.as_deref().unwrap_or("map_data"))?,
        (Some(_), ..) => call.parsed("map_data")?,
        (None, Some(path), _) => render(context, &read_file(context, path)?, path)?,
        (None, None, Some(name)) => {
            let pillar = context.pillar()?;
            let found = pillar.get("cloud").and_then(|cloud| cloud.get("maps")?.get(&name)?.as_map());
            found.ok_or_else(|| Error::new(format!("the master's pillar has no map at `cloud:maps:{name}`")))?.clone()
        }
        (None, None, None) => return Ok(None),
    };
    let mut entries = Vec::new();
    collect(
        context,
        written,
        path.as_deref().and_then(|path| Path::new(path).parent()).unwrap_or(folder),
        0,
        &mut entries,
    )?;
    for Entry { name, blueprint, requires } in &mut entries {
        // A profile may have `requires` too. One that does not resolve is no obstacle to destroying its machines.
        let settings =
            config.resolve(blueprint).map_or_else(|_| blueprint.settings.clone(), |resolved| resolved.settings);
        let others = Settings(settings).list::<String>("requires")?.into_iter().filter(|other| other != name.as_str());
        *requires = others.map(|other| machine_name(&other)).collect::<Result<_>>()?;
    }
    let mut names = std::collections::HashSet::new();
    if let Some(again) = entries.iter().find(|entry| !names.insert(&entry.name)) {
        fail!("the map has {} more than once", again.name);
    }
    for Entry { name, requires, .. } in &entries {
        if let Some(missing) = requires.iter().find(|required| !names.contains(required)) {
            fail!("{name} requires {missing}, which is not in the map");
        }
    }
    Ok(Some(entries))
}

fn collect(context: &Context, mut written: Map, folder: &Path, depth: usize, entries: &mut Vec<Entry>) -> Result<()> {
    let expand = |included: &Value| match beside(folder, &included.to_string()) {
        path if path.starts_with("salt://") || !glob::is_pattern(&included.to_string()) => vec![path],
        _ => brine_salt::matching_files(folder, &included.to_string())
            .iter()
            .map(|it| it.to_string_lossy().into_owned())
            .collect(),
    };
    for path in written.remove("include").unwrap_or_default().one_or_many().iter().flat_map(expand) {
        if depth == MAX_INCLUDE_DEPTH {
            fail!("the map's includes nest more than {MAX_INCLUDE_DEPTH} deep, at {path}");
        }
        let inner = render(context, &read_file(context, &path)?, &path)?;
        collect(context, inner, Path::new(&path).parent().unwrap_or(folder), depth + 1, entries)?;
    }
    for (profile, machines) in written {
        let is_list = machines.as_list().is_some();
        for item in machines.one_or_many() {
            match item {
                // Each of these keys would otherwise become a machine.
                Value::Map(several) if is_list && several.len() > 1 => fail!(
                    "an item under `{profile}` has several keys: {}\nhint: indent a machine's settings further than its name",
                    brine_proto::text::some_of(&several.keys().collect::<Vec<_>>(), 4)
                ),
                Value::Map(machines) => {
                    for (name, settings) in machines {
                        entries.push(entry(&profile, name, settings)?);
                    }
                }
                name => entries.push(entry(&profile, name, &Value::Null)?),
            }
        }
    }
    Ok(())
}

fn entry(profile: &Value, name: &Value, settings: &Value) -> Result<Entry> {
    let wrong = |what: String| move |reason: String| Error::new(format!("{what} {reason}"));
    let name = machine_name(&String::parse(name).map_err(wrong(format!("a machine's name under `{profile}`")))?)?;
    let settings = Map::parse(settings).map_err(wrong(format!("the settings of {name}")))?;
    Ok(Entry {
        name,
        blueprint: Blueprint { provider: None, profile: Some(profile.to_string()), settings },
        requires: Vec::new(),
    })
}
