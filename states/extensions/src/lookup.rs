//! Finds the extension that provides a function, by asking the files that might.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use brine_api::hints::Kind;
use brine_api::{Context, Found, Reach, Result};
use brine_proto::{Value, map};
use parking_lot::Mutex;

use crate::callbacks::REFUSED_HERE;
use crate::catalog::{Catalog, Folder, Provider, catalog, is_python};
use crate::interpreter::NEEDS_PYTHON;
use crate::provided::{NOT_LOADED, NOT_RUN_HERE, Origin, Provided, Signature};
use crate::salt;
use crate::session::{PROTOCOL, ask};

const DECLINED: &str = "is not loaded:";

/// Whether an extension's error might not arise on another host, or on this one once more is installed.
pub fn depends_on_the_host(error: &str) -> bool {
    let lacks_library = error.contains("No module named '") && !error.contains("No module named 'salt");
    lacks_library
        || [NOT_RUN_HERE, NOT_LOADED, DECLINED, REFUSED_HERE, NEEDS_PYTHON].iter().any(|sign| error.contains(sign))
}

/// What a file says that it provides.
pub(crate) struct Description {
    pub(crate) modules: Vec<String>,
    pub(crate) functions: BTreeMap<String, Signature>,
    states: BTreeMap<String, Signature>,
}

/// Why a file provides nothing.
#[derive(Clone)]
pub(crate) enum Unavailable {
    /// It is not meant for this host.
    Declined(String),
    Broken(String),
}

pub(crate) type Described = Result<Arc<Description>, Unavailable>;

/// What each file has said of itself in this job, by its path.
#[derive(Default)]
pub(crate) struct Descriptions(pub(crate) Mutex<HashMap<String, Described>>);

impl Description {
    fn of_kind(&self, kind: Kind) -> &BTreeMap<String, Signature> {
        if kind == Kind::State { &self.states } else { &self.functions }
    }

    fn parse(provider: &Provider, answer: &Value) -> Described {
        let broken = |cause: String| Unavailable::Broken(format!("{} cannot be used: {cause}", provider.path));
        match answer.get("protocol") {
            Some(&Value::Int(PROTOCOL)) => {}
            Some(other) => return Err(broken(format!("it speaks protocol {other}, and this release {PROTOCOL}"))),
            None => return Err(broken("its answer to `describe` has no `protocol`".to_owned())),
        }
        if let Some(reason) = answer.get("unavailable").filter(|reason| reason.is_truthy()) {
            return Err(Unavailable::Declined(format!("{} {DECLINED} {reason}", provider.path)));
        }
        let signature = |(name, entry): (&Value, &Value)| {
            let text = |key| entry.get(key).and_then(Value::as_str).map(str::to_owned);
            (name.to_string(), Signature { parameters: text("parameters"), doc: text("doc").unwrap_or_default() })
        };
        let signatures = |key: &str| match answer.get(key).unwrap_or(&Value::Null) {
            Value::Null => Ok(BTreeMap::new()),
            Value::Map(entries) => Ok(entries.iter().map(signature).collect()),
            other => Err(broken(format!("its `{key}` must be a mapping, not {}", other.kind()))),
        };
        let modules = answer.get("modules").filter(|_| is_python(&provider.path));
        let modules = modules.map(|names| names.one_or_many().iter().map(Value::to_string).collect());
        Ok(Arc::new(Self {
            modules: modules.unwrap_or_else(|| vec![provider.stem.clone()]),
            functions: signatures("functions")?,
            states: signatures("states")?,
        }))
    }
}

/// An error means that the file's process could not be asked, or did not answer.
pub(crate) fn describe(context: &Context, catalog: &Catalog, provider: &Provider) -> Result<Described> {
    let (descriptions, path) = (context.shared::<Descriptions>(), &provider.path);
    if let Some(known) = descriptions.0.lock().get(path) {
        return Ok(known.clone());
    }
    if !is_python(path) && !catalog.is_executable(path)? {
        return Ok(Err(Unavailable::Declined(format!("{path} is not executable"))));
    }
    let described = match ask(context, path, &format!("loading {path}"), map! {"request" => "describe"})?.result {
        Ok(answer) => Description::parse(provider, &answer),
        Err(error) => Err(Unavailable::Broken(format!("{path} cannot be loaded: {error}"))),
    };
    descriptions.0.lock().insert(path.clone(), described.clone());
    Ok(described)
}

/// Like [`describe`], but what keeps the file from answering is a warning.
pub(crate) fn describe_leniently(
    context: &Context,
    catalog: &Catalog,
    provider: &Provider,
) -> Result<Option<Arc<Description>>> {
    match describe(context, catalog, provider) {
        Ok(Ok(description)) => return Ok(Some(description)),
        Ok(Err(Unavailable::Declined(_))) => {}
        Ok(Err(Unavailable::Broken(cause))) => context.warn(&cause),
        Err(error) => {
            context.check_running()?;
            context.warn(&error.to_string());
        }
    }
    Ok(None)
}

fn providers(catalog: &Catalog, kind: Kind) -> impl Iterator<Item = &Provider> {
    let folder = if kind == Kind::State { Folder::States } else { Folder::Modules };
    catalog.providers(folder).iter().chain(catalog.providers(Folder::Executables))
}

/// The files whose source might give them the module's name. A file that is itself named so comes first.
fn candidates<'a>(catalog: &'a Catalog, kind: Kind, name: &str, is_built_in: bool) -> Vec<&'a Provider> {
    let Some((module, function)) = name.split_once('.') else { return Vec::new() };
    let fits = |provider: &&Provider| provider.is_named(module) && (!is_built_in || provider.might_define(function));
    let mut candidates: Vec<_> = providers(catalog, kind).filter(fits).collect();
    candidates.sort_by_key(|provider| provider.stem != module);
    candidates
}

pub(crate) fn might_provide(context: &Context, kind: Kind, name: &str, is_built_in: bool) -> bool {
    !candidates(&catalog(context), kind, name, is_built_in).is_empty()
}

/// The tree's function called `name`, or Salt's if neither the tree nor Brine has one.
pub(crate) fn find(context: &Context, kind: Kind, name: &str, is_built_in: bool) -> Result<Found<Provided>> {
    match find_in_tree(context, kind, name, is_built_in)? {
        Err(reasons) => Ok(salt::find(context, kind, name, is_built_in)?.map_err(|more| reasons + &more)),
        found => Ok(found),
    }
}

/// The tree's function called `name`, or else why the files that might have had it do not, as lines to append.
pub(crate) fn find_in_tree(context: &Context, kind: Kind, name: &str, is_built_in: bool) -> Result<Found<Provided>> {
    let (catalog, mut reasons) = (catalog(context), String::new());
    let Some((module, function)) = name.split_once('.') else { return Ok(Err(reasons)) };
    let provided = |provider: &Provider, description: &Description| {
        let entries = description.of_kind(kind);
        let signature = entries.get(function).filter(|_| description.modules.iter().any(|known| known == module))?;
        let (file, reacts) = (provider.path.clone(), entries.contains_key("mod_watch"));
        Some(Provided { file, name: name.to_owned(), signature: signature.clone(), reacts, origin: Origin::Tree })
    };
    for provider in candidates(&catalog, kind, name, is_built_in) {
        if !is_python(&provider.path) && context.job.settings.reach < Reach::Acts {
            reasons += &format!("\n{} {NOT_RUN_HERE}", provider.path);
            if context.job.settings.reach == Reach::ReadsHost {
                reasons += " unless `pillar_commands` is set";
            }
            continue;
        }
        match describe(context, &catalog, provider)? {
            Ok(description) => match provided(provider, &description) {
                Some(provided) => return Ok(Ok(provided)),
                None => reasons += &what_it_has(provider, &description, kind, module),
            },
            Err(Unavailable::Broken(cause)) if is_built_in => {
                context.warn(&format!("Brine's own `{module}` is used, since {cause}"));
            }
            Err(Unavailable::Declined(cause) | Unavailable::Broken(cause)) => reasons += &format!("\n{cause}"),
        }
    }
    let unpredictable = |provider: &&Provider| !is_built_in && provider.computes_name && !provider.is_named(module);
    for provider in providers(&catalog, kind).filter(unpredictable) {
        let description = describe_leniently(context, &catalog, provider)?;
        if let Some(provided) = description.and_then(|description| provided(provider, &description)) {
            return Ok(Ok(provided));
        }
    }
    Ok(Err(reasons))
}

/// For a template that only tests for a function. It would not see why a file is broken, so that becomes a warning.
pub(crate) fn has_function(context: &Context, name: &str) -> Result<bool> {
    let found = find(context, Kind::Function, name, false)?.is_ok();
    let catalog = catalog(context);
    for provider in candidates(&catalog, Kind::Function, name, false).into_iter().filter(|_| !found) {
        if let Some(Err(Unavailable::Broken(cause))) = context.shared::<Descriptions>().0.lock().get(&provider.path) {
            context.warn(cause);
        }
    }
    Ok(found)
}

fn what_it_has(provider: &Provider, description: &Description, kind: Kind, module: &str) -> String {
    if !description.modules.iter().any(|known| known == module) {
        return format!("\n{} is loaded as `{}`", provider.path, description.modules.join("`, `"));
    }
    let names: Vec<&str> = description.of_kind(kind).keys().map(String::as_str).collect();
    let names = if names.is_empty() { "none of that kind".to_owned() } else { names.join(", ") };
    format!("\n{} has: {names}", provider.path)
}

/// Each of the tree's functions that can be used here, with its reference.
pub(crate) fn documented(context: &Context, kind: Kind) -> Result<Vec<(String, String)>> {
    let (catalog, mut documented) = (catalog(context), Vec::new());
    let may_run = |provider: &&Provider| is_python(&provider.path) || context.job.settings.reach == Reach::Acts;
    for provider in providers(&catalog, kind).filter(may_run) {
        let Some(description) = describe_leniently(context, &catalog, provider)? else { continue };
        for module in &description.modules {
            documented.extend(description.of_kind(kind).iter().map(|(function, Signature { parameters, doc })| {
                let (name, parameters) = (format!("{module}.{function}"), parameters.as_deref().unwrap_or("..."));
                let text = format!("`{name}({parameters})`, from {}\n\n{}", provider.path, doc.trim());
                (name, format!("{}\n", text.trim_end()))
            }));
        }
    }
    Ok(documented)
}

/// Whether a tree's file or Salt might turn out to provide the state function `name`. Starts nothing.
pub fn might_provide_state(context: &Context, name: &str) -> bool {
    let is_built_in = context.job.registry.state(name).is_some();
    might_provide(context, Kind::State, name, is_built_in)
        || (!is_built_in && salt::may_serve(context, Kind::State, name))
}
