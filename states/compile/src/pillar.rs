//! A minion's pillar: the top file, includes and Salt's merge rules.
//!
//! The [`Compiler`] given here renders the pillar tree. As in Salt, its templates see the context's own pillar (a
//! job's overrides), not what earlier files have set.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use brine_proto::{Diagnostic, Location, Map, Value, map};
use brine_render::limits::MAX_DEPTH;
use brine_render::merge::{Merge, Strategy};
use brine_render::{Cipher, RenderContext};
use indexmap::{IndexMap, IndexSet};

use crate::Compiler;
use crate::compiler::SlsFile;
use crate::explain::Trace;
use crate::top::{self, Rule};

const MAX_INCLUDE_DEPTH: usize = 100;
const MAX_RENDERS: usize = 100_000;
/// What `key:` may add to the depth of included data, over all levels of inclusion.
const MAX_KEY_DEPTH: usize = MAX_DEPTH / 2;

/// The `ext_pillar` setting.
#[derive(Clone, Copy)]
pub struct ExternalPillar<'a> {
    /// Each source's name, with its settings.
    pub entries: &'a [Map],
    pub fetch: &'a Fetch<'a>,
}

impl ExternalPillar<'_> {
    pub const NONE: Self = Self { entries: &[], fetch: &|_, _, _, _| Ok(Map::new()) };
}

/// Given a source's position, name and settings and the pillar so far, returns what the source adds.
type Fetch<'a> = dyn Fn(usize, &str, &Value, &Map) -> Result<Map, Vec<Diagnostic>> + 'a;

#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub pillarenv: Option<&'a str>,
    pub overrides: &'a Map,
    /// It is told of each file. A source in `ext_pillar` must tell it itself.
    pub trace: Option<&'a Trace>,
}

/// How the settings say that pillar is merged.
pub fn merge_of(compiler: &Compiler<'_>) -> Result<Merge, Vec<Diagnostic>> {
    let strategy = compiler.option("pillar_source_merging_strategy").map(|name| name.to_string().parse());
    let strategy: Strategy = strategy.transpose().map_err(|error| vec![Diagnostic::error(error)])?.unwrap_or_default();
    Ok(Merge { strategy, lists: compiler.option("pillar_merge_lists").is_some() })
}

/// Renders the files that the top files give the minion and the sources in `ext_pillar`, and lays the overrides over
/// the result. Errors quote pillar source in their snippets. After one, `pillar` holds what the other files gave.
pub fn compile_into(
    pillar: &mut Map,
    compiler: &Compiler<'_>,
    Selection { pillarenv, overrides, trace }: Selection<'_>,
    external: ExternalPillar<'_>,
) -> Result<(), Vec<Diagnostic>> {
    let merge = merge_of(compiler)?;
    pillar.extend(overrides.clone());
    let mut errors = IndexSet::new();
    let add_external = |pillar: &mut Map| {
        for (position, (name, settings)) in external.entries.iter().flatten().enumerate() {
            merge.apply(pillar, overrides.clone());
            let added = (external.fetch)(position, &name.to_string(), settings, pillar)?;
            merge.apply(pillar, added);
        }
        Ok::<_, Vec<Diagnostic>>(())
    };
    let mut compiler = *compiler;
    let with_external;
    let external_first = compiler.option("ext_pillar_first").is_some();
    if external_first {
        add_external(pillar)?;
        with_external = RenderContext { pillar: Arc::new(pillar.clone().into()), ..compiler.render.clone() };
        compiler.render = &with_external;
    }
    let compiler = &compiler;
    for rules in rules(compiler, pillarenv)? {
        let saltenv = &rules[0].saltenv;
        let optional = rules.iter().filter(|rule| rule.setting("ignore_missing").is_some_and(Value::is_truthy));
        let mut builder = Builder {
            compiler,
            saltenv,
            merge,
            optional: optional.flat_map(Rule::names).collect(),
            rendered: HashMap::new(),
            renders: 0,
            chain: Vec::new(),
            errors: &mut errors,
            trace,
        };
        let mut named = IndexMap::new();
        for rule in rules.iter().filter(|rule| rule.matches(compiler)) {
            rule.names().for_each(|name| _ = named.entry(name).or_insert(&rule.location));
        }
        for (pattern, location) in named {
            for sls in builder.expand(&pattern) {
                merge.apply(pillar, builder.file(&sls, &Map::new(), location, &[]));
            }
        }
    }
    if !external_first && errors.is_empty() {
        errors.extend(add_external(pillar).err().unwrap_or_default());
    }
    trace.inspect(|trace| trace.note("the argument `pillar`", overrides));
    merge.apply(pillar, overrides.clone());
    errors.extend(decrypt_named_keys(compiler, pillar).err());
    if errors.is_empty() { Ok(()) } else { Err(errors.into_iter().collect()) }
}

/// `decrypt_pillar` is a list or a mapping of keys, each with a renderer or without.
fn decrypt_named_keys(compiler: &Compiler<'_>, pillar: &mut Map) -> Result<(), Diagnostic> {
    let text = |name, default: &str| compiler.option(name).map_or(default.to_owned(), Value::to_string);
    let entries = compiler.option("decrypt_pillar").map(Value::one_or_many).unwrap_or_default();
    let named = entries.iter().flat_map(|entry| match entry {
        Value::Map(keys) => keys.iter().collect(),
        key => vec![(key, &Value::Null)],
    });
    for (key, renderer) in named {
        let (key, delimiter) = (key.to_string(), text("decrypt_pillar_delimiter", ":"));
        let renderer = renderer.as_str().map_or_else(|| text("decrypt_pillar_default", "gpg"), str::to_owned);
        let decrypted = renderer.parse().and_then(|cipher: Cipher| {
            let value = value_at(pillar, &key.split(&delimiter).collect::<Vec<_>>());
            value.map_or(Ok(()), |value| cipher.decrypt(value, &*compiler.render.functions))
        });
        decrypted.map_err(|error| Diagnostic {
            message: format!("pillar: `{key}` of `decrypt_pillar`: {}", error.message),
            ..error
        })?;
    }
    Ok(())
}

fn value_at<'a>(map: &'a mut Map, path: &[&str]) -> Option<&'a mut Value> {
    let (first, rest) = path.split_first()?;
    match map.entries_mut().iter_mut().find(|(key, _)| key.to_string() == *first)?.1 {
        value if rest.is_empty() => Some(value),
        Value::Map(inner) => value_at(inner, rest),
        _ => None,
    }
}

fn rules(compiler: &Compiler<'_>, pillarenv: Option<&str>) -> Result<Vec<Vec<Rule>>, Vec<Diagnostic>> {
    let mut environments = compiler.environments().map_err(|error| vec![error])?;
    if let Some(wanted) = pillarenv {
        environments = Vec::from_iter(compiler.has_environment(wanted).then(|| wanted.to_owned()));
    }
    let mut rules = top::read_rules(compiler, &environments)?;
    pillarenv.inspect(|wanted| top::adopt_base_rules(compiler, &mut rules, wanted));
    rules.retain(|rule| pillarenv.is_none_or(|wanted| wanted == rule.saltenv));
    let mut grouped = top::group(rules, top::last_wins);
    for rules in &mut grouped {
        rules.sort_by_key(|rule| {
            rule.setting("order").and_then(|order| order.to_string().parse().ok()).unwrap_or(0_i64)
        });
    }
    if compiler.option("env_order").is_some() {
        grouped.sort_by_key(|rules| environments.iter().position(|name| *name == rules[0].saltenv));
    }
    Ok(grouped)
}

struct Builder<'a> {
    compiler: &'a Compiler<'a>,
    saltenv: &'a str,
    merge: Merge,
    optional: HashSet<String>,
    /// Each file's own data, and the variables that it was rendered with. As in Salt, a second include of a file
    /// gets that and not what the file includes, which also ends circles.
    rendered: HashMap<String, (Map, Map)>,
    renders: usize,
    chain: Vec<Location>,
    errors: &'a mut IndexSet<Diagnostic>,
    trace: Option<&'a Trace>,
}

impl Builder<'_> {
    fn report(&mut self, mut error: Diagnostic) {
        error.chain.extend(self.chain.iter().rev().map(|place| format!("included from {place}")));
        error.message.insert_str(0, "pillar: ");
        self.errors.insert(error);
    }

    fn expand(&mut self, pattern: &str) -> Vec<String> {
        self.compiler.expand(self.saltenv, pattern).map_err(|error| self.report(error)).unwrap_or_default()
    }

    /// `above` are the keys that the file's data is included below.
    fn file(&mut self, sls: &str, variables: &Map, named_at: &Location, above: &[String]) -> Map {
        self.try_file(sls, variables, named_at, above).unwrap_or_else(|errors| {
            for error in errors {
                self.report(error);
            }
            Map::new()
        })
    }

    fn try_file(
        &mut self,
        sls: &str,
        variables: &Map,
        named_at: &Location,
        above: &[String],
    ) -> Result<Map, Vec<Diagnostic>> {
        self.renders += 1;
        if self.chain.len() > MAX_INCLUDE_DEPTH || self.renders > MAX_RENDERS {
            self.renders = MAX_RENDERS;
            let message = format!("the includes exceed the limit of {MAX_INCLUDE_DEPTH} levels or {MAX_RENDERS} files");
            return Err(vec![Diagnostic::error(message).at(named_at.clone())]);
        }
        let Some(file) = self.compiler.find_sls(self.saltenv, sls).map_err(|error| vec![error])? else {
            if self.optional.contains(sls) || !self.compiler.has_environment(self.saltenv) {
                return Ok(Map::new());
            }
            return Err(vec![self.compiler.missing_sls(self.saltenv, sls).at(named_at.clone())]);
        };
        self.rendered.insert(sls.to_owned(), (Map::new(), variables.clone()));
        let mut document = self.compiler.render_file(&file, self.saltenv, sls, variables)?;
        let traced =
            self.trace.map(|trace| (trace, format!("{} in {}", trace.place_in(&document, above), self.saltenv)));
        let note = |own: &Map| traced.iter().for_each(|(trace, place)| trace.note_below(place, own, above));
        let mut own = match std::mem::take(&mut document.value) {
            Value::Map(map) => map,
            empty if !empty.is_truthy() => Map::new(),
            other => {
                let error = Diagnostic::error(format!("`{sls}` renders to {}, not a mapping", other.kind()));
                return Err(vec![file.quote(error.at(document.locate(&document.mark)))]);
            }
        };
        let position = own.keys().position(|key| key.as_str() == Some("include"));
        let includes = own.remove("include").unwrap_or_default();
        self.rendered.insert(sls.to_owned(), (own.clone(), variables.clone()));
        let Some(mark) = position.map(|position| document.mark.child(position)) else {
            note(&own);
            return Ok(own);
        };
        if includes.is_truthy() && includes.as_list().is_none() {
            let error = Diagnostic::error(format!("`include` must be a list, not {}", includes.kind()));
            return Err(vec![file.quote(error.at(document.locate(mark)))]);
        }

        let (mut layers, is_overridden) = (Vec::new(), self.compiler.option("pillar_includes_override_sls").is_some());
        if is_overridden {
            note(&own);
        }
        for (index, item) in includes.as_list().unwrap_or_default().iter().enumerate() {
            let location = document.locate(mark.child(index));
            match self.include(&file, sls, item, variables, &location, above) {
                Ok(included) => layers.extend(included),
                Err(error) => self.report(file.quote(error.at(location))),
            }
        }
        if !is_overridden {
            note(&own);
        }
        layers.insert(if is_overridden { 0 } else { layers.len() }, own);
        let merged = layers.into_iter().reduce(|mut below, above| {
            self.merge.apply(&mut below, above);
            below
        });
        Ok(merged.unwrap_or_default())
    }

    fn include(
        &mut self,
        file: &SlsFile,
        sls: &str,
        item: &Value,
        inherited: &Map,
        location: &Location,
        above: &[String],
    ) -> Result<Vec<Map>, Diagnostic> {
        let (name, settings) = item.as_map().and_then(|map| map.iter().next()).unwrap_or((item, &Value::Null));
        let name = name
            .as_str()
            .ok_or_else(|| Diagnostic::error(format!("an include must be an SLS name, not {}", name.kind())))?;
        let defaults = settings.get("defaults").and_then(Value::as_map);
        let key = settings.get("key").filter(|key| key.is_truthy()).map(Value::to_string);
        let key: Vec<&str> = key.iter().flat_map(|key| key.split(':')).collect();
        let above: Vec<String> = above.iter().cloned().chain(key.iter().map(|part| (*part).to_owned())).collect();
        if above.len() > MAX_KEY_DEPTH {
            return Err(Diagnostic::error(format!(
                "`key` nests the data deeper than the limit of {MAX_KEY_DEPTH} levels"
            )));
        }
        let mut names = self.expand(&file.resolve_relative(sls, name)?);
        // Salt also reads a relative name from the root, and trees have come to rely on that.
        if name.starts_with('.') {
            let exists = |name: &String| matches!(self.compiler.find_sls(self.saltenv, name), Ok(Some(_)));
            let mut from_root = self.compiler.expand(self.saltenv, name.trim_start_matches('.'))?;
            from_root.retain(exists);
            if !from_root.is_empty() {
                names.retain(exists);
                names.splice(0..0, from_root);
            }
        }

        let mut layers = Vec::new();
        for name in names {
            let data = match self.rendered.get(&name) {
                Some((data, variables)) if defaults.is_none_or(|defaults| defaults == variables) => {
                    self.trace
                        .inspect(|trace| trace.note_below(&format!("`{name}`, again from {location}"), data, &above));
                    data.clone()
                }
                _ => {
                    self.chain.push(location.clone());
                    let data = self.file(&name, defaults.unwrap_or(inherited), location, &above);
                    self.chain.pop();
                    data
                }
            };
            if !data.is_empty() {
                layers.push(key.iter().rev().fold(data, |data, part| map! {*part => data}));
            }
        }
        Ok(layers)
    }
}
