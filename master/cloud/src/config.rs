//! Reads the files `cloud`, `cloud.providers` and `cloud.profiles`, with their folders, and the same from the pillar.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use brine_api::cloud::Blueprint;
use brine_api::{Context, Error, Result, fail, templating};
use brine_proto::text::some_of;
use brine_proto::{Diagnostic, Map, Value};
use brine_render::Origin;

use crate::settings::note_secrets;

pub(crate) struct Config {
    pub(crate) folder: PathBuf,
    pub(crate) globals: Map,
    pub(crate) providers: Vec<Provider>,
    /// Each is a mapping, with what it extends laid under it.
    pub(crate) profiles: Map,
}

#[derive(Clone)]
pub(crate) struct Provider {
    /// Several providers may share this, if their drivers differ.
    pub(crate) alias: String,
    pub(crate) settings: Map,
}

/// A blueprint with the settings of its provider and its profile laid under its own.
pub(crate) struct Resolved {
    pub(crate) provider: String,
    pub(crate) settings: Map,
}

impl Provider {
    pub(crate) fn driver(&self) -> String {
        self.settings.get("driver").map(Value::to_string).unwrap_or_default()
    }

    pub(crate) fn full_name(&self) -> String {
        format!("{}:{}", self.alias, self.driver())
    }

    pub(crate) fn is_called(&self, name: &str) -> bool {
        name == self.alias || name == self.full_name()
    }
}

pub(crate) fn unreadable(path: &Path, cause: &std::io::Error) -> Error {
    let hint = if cause.kind() == ErrorKind::PermissionDenied {
        "\nhint: the master's own user must be able to read it"
    } else {
        ""
    };
    Error::new(format!("cannot read {}: {cause}{hint}", path.display()))
}

/// Renders a file as an SLS file is rendered. An error shows nothing of its text, which may hold credentials.
pub(crate) fn render(context: &Context, source: &[u8], path: &str) -> Result<Map> {
    let origin = Origin { saltenv: &context.saltenv, path, sls: "" };
    let shown = |error: Diagnostic| context.job.secrets.redact_pillar_diagnostic(error).to_string();
    let rendered = templating::render_context(context)?.render_data(source, origin, &Map::new());
    match rendered.map_err(|errors| Error::new(errors.into_iter().map(shown).collect::<Vec<_>>().join("\n")))?.value {
        Value::Null => Ok(Map::new()),
        Value::Map(entries) => Ok(entries),
        other => fail!("{path} must hold a mapping, not {}", other.kind()),
    }
}

/// The file called `name`, with the `.conf` files of `drop_ins` laid over it.
fn read_all(context: &Context, folder: &Path, name: &str, drop_ins: &str) -> Result<Map> {
    let drop_ins = folder.join(drop_ins);
    let mut files = match drop_ins.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(unreadable(&drop_ins, &error)),
    };
    let is_hidden = |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|file| file.extension().is_some_and(|ending| ending == "conf") && !is_hidden(file));
    files.sort();
    let mut all = Map::new();
    for file in [folder.join(name)].into_iter().chain(files) {
        match std::fs::read(&file) {
            Ok(source) => all.merge(render(context, &source, &file.to_string_lossy())?),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => {}
            Err(error) => return Err(unreadable(&file, &error)),
        }
    }
    Ok(all)
}

fn as_mapping(value: &Value, what: &str) -> Result<Map> {
    match value {
        Value::Null => Ok(Map::new()),
        Value::Map(entries) => Ok(entries.clone()),
        other => fail!("{what} must be a mapping, not {}", other.kind()),
    }
}

/// Lays `settings` over what they extend, and that over what it extends.
fn extended(what: &str, mut settings: Map, find: impl Fn(&str) -> Option<Map>) -> Result<Map> {
    let mut seen = Vec::new();
    while let Some(parent) = settings.remove("extends").filter(Value::is_truthy).map(|name| name.to_string()) {
        if seen.contains(&parent) {
            fail!("{what} extends itself, through `{parent}`");
        }
        let Some(mut below) = find(&parent) else { fail!("{what} extends `{parent}`, which does not exist") };
        below.remove("profiles");
        below.merge(settings);
        seen.push(parent);
        settings = below;
    }
    Ok(settings)
}

fn providers_of(written: &Map) -> Result<Vec<Provider>> {
    let mut plain = Vec::new();
    for (alias, entries) in written {
        for entry in entries.one_or_many() {
            let mut settings = as_mapping(entry, &format!("the provider `{alias}`"))?;
            // Older files name the driver so.
            let old_name = settings.remove("provider").filter(|_| !settings.contains_key("driver"));
            settings.extend(old_name.map(|driver| ("driver", driver)));
            plain.push(Provider { alias: alias.to_string(), settings });
        }
    }
    let complete = |Provider { alias, settings }: &Provider| {
        // Within a list, the driver's name alone stands for a neighbour.
        let find = |name: &str| {
            let neighbour = format!("{alias}:{name}");
            let found =
                plain.iter().find(|it| it.is_called(name)).or_else(|| plain.iter().find(|it| it.is_called(&neighbour)));
            found.map(|provider| provider.settings.clone())
        };
        Ok(Provider {
            alias: alias.clone(),
            settings: extended(&format!("the provider `{alias}`"), settings.clone(), find)?,
        })
    };
    plain.iter().map(complete).collect()
}

impl Config {
    pub(crate) fn read(context: &Context, folder: &Path) -> Result<Self> {
        let mut globals = read_all(context, folder, "cloud", "cloud.conf.d")?;
        let pillar = context.pillar()?;
        let mut gather = |kind: &str| -> Result<Map> {
            let mut all =
                as_mapping(&globals.remove(kind).unwrap_or_default(), &format!("`{kind}` in the file `cloud`"))?;
            all.merge(read_all(context, folder, &format!("cloud.{kind}"), &format!("cloud.{kind}.d"))?);
            let in_pillar = pillar.get("cloud").and_then(|cloud| cloud.get(kind)).cloned().unwrap_or_default();
            all.merge(as_mapping(&in_pillar, &format!("the pillar's `cloud:{kind}`"))?);
            Ok(all)
        };
        let (mut providers, mut plain) = (providers_of(&gather("providers")?)?, gather("profiles")?);
        for provider in &mut providers {
            note_secrets(context, &provider.settings);
            let nested = provider.settings.remove("profiles").unwrap_or_default();
            for (name, profile) in as_mapping(&nested, &format!("`profiles` of the provider `{}`", provider.alias))? {
                let mut profile = as_mapping(&profile, &format!("the profile `{name}`"))?;
                profile.insert("provider", provider.full_name());
                plain.insert(name, profile);
            }
        }
        // One without a driver can only be extended.
        providers.retain(|provider| !provider.driver().is_empty());
        let mut profiles = Map::new();
        for (name, profile) in &plain {
            let what = format!("the profile `{name}`");
            let settings =
                extended(&what, as_mapping(profile, &what)?, |name| plain.get_spelled(name)?.as_map().cloned())?;
            note_secrets(context, &settings);
            profiles.insert(name.to_string(), settings);
        }
        note_secrets(context, &globals);
        Ok(Self { folder: folder.to_owned(), globals, providers, profiles })
    }

    pub(crate) fn no_such(&self, kind: &str, name: &str) -> Error {
        let known: Vec<String> = match kind {
            "profile" => self.profiles.keys().map(Value::to_string).collect(),
            _ => self.providers.iter().map(|provider| provider.alias.clone()).collect(),
        };
        let hint = if known.is_empty() {
            format!(
                "{kind}s with a `{}` are read from {}",
                if kind == "profile" { "provider" } else { "driver" },
                self.folder.join(format!("cloud.{kind}s.d/*.conf")).display()
            )
        } else {
            format!("the {kind}s are {}", some_of(&known, 12))
        };
        Error::new(format!("there is no {kind} `{name}`\nhint: {hint}"))
    }

    pub(crate) fn resolve(&self, blueprint: &Blueprint) -> Result<Resolved> {
        let mut own = match &blueprint.profile {
            Some(name) => {
                self.profiles.get(name).and_then(Value::as_map).ok_or_else(|| self.no_such("profile", name))?.clone()
            }
            None => Map::new(),
        };
        lay_over(&mut own, blueprint.settings.clone());
        let named = own.remove("provider").filter(Value::is_truthy).map(|name| name.to_string());
        let Some(name) = blueprint.provider.clone().or(named) else {
            fail!("the profile `{}` names no `provider`", blueprint.profile.as_deref().unwrap_or_default())
        };
        let (alias, mut settings) = (name.split(':').next().unwrap_or_default().to_owned(), self.globals.clone());
        match self.providers.iter().filter(|provider| provider.is_called(&name)).collect::<Vec<_>>()[..] {
            [provider] => lay_over(&mut settings, provider.settings.clone()),
            [] if own.contains_key("driver") => {}
            [] => return Err(self.no_such("provider", &name)),
            [first, ..] => {
                fail!("several providers are called `{name}`\nhint: add the driver, as in `{}`", first.full_name())
            }
        }
        lay_over(&mut settings, own);
        if blueprint.settings.contains_key("userdata") && !blueprint.settings.contains_key("userdata_template") {
            // Text that a caller gives is not rendered on the master merely because a profile's own is.
            settings.remove("userdata_template");
        }
        Ok(Resolved { provider: alias, settings })
    }
}

fn lay_over(below: &mut Map, above: Map) {
    if above.contains_key("userdata") || above.contains_key("userdata_file") {
        below.remove("userdata");
        below.remove("userdata_file");
    }
    below.merge(above);
}
