//! Renders a minion's pillar from its tree and from the sources in `ext_pillar`.

mod file_tree;
mod git;
mod vault;

use std::collections::BTreeSet;
use std::sync::Arc;

use brine_api::arguments::Argument;
use brine_api::{Context, Error, PillarRequest, Result, templating};
use brine_compile::Unwatched;
use brine_compile::explain::Trace;
use brine_compile::pillar::{ExternalPillar, Selection, merge_of};
use brine_proto::target::{Candidate, Target, TargetKind};
use brine_proto::wire::Pillar;
use brine_proto::{Diagnostic, Map, Value, frame, map};
use brine_render::merge::Merge;
use brine_tree::Tree;

use crate::sources::{Compiled, compiler, one_error};

/// A master takes overrides from minions, and searching for their secrets costs far more memory than they do.
const MAX_SEARCHED_OVERRIDE_BYTES: usize = 256 << 10;

pub struct PillarJob<'a> {
    /// It must not need a pillar of its own to be rendered.
    pub context: &'a Context,
    pub tree: Arc<dyn Tree>,
    pub request: &'a PillarRequest,
    /// The environment of the job's states, which a `git` source with `__env__` follows if there is no `pillarenv`.
    pub saltenv: Option<&'a str>,
    pub ext_pillar: &'a [Map],
}

/// What a built-in source of `ext_pillar` is given.
struct Source<'a> {
    job: &'a PillarJob<'a>,
    /// Its position in `ext_pillar`.
    position: usize,
    settings: &'a Value,
    so_far: &'a Map,
    merge: Merge,
    trace: Option<&'a Trace>,
}

impl PillarJob<'_> {
    /// After an error, the pillar holds what the other files gave. Its `secrets` are left for the caller to fill.
    pub fn render(&self) -> (Pillar, Vec<Diagnostic>) {
        let mut pillar = Pillar::default();
        let errors = self.compile(&mut pillar).err().unwrap_or_default();
        (pillar, errors)
    }

    fn compile(&self, pillar: &mut Pillar) -> Compiled<()> {
        let Self { context, request, .. } = *self;
        let render = templating::pillar_render_context(context, self.tree.clone()).map_err(one_error)?;
        let compiler = compiler(context, &render, &Unwatched);
        let (merge, trace) = (merge_of(&compiler)?, request.explain.clone().map(Trace::new));
        let trace = trace.as_ref();
        let fetch = |position, name: &str, settings: &Value, so_far: &Map| {
            Source { job: self, position, settings, so_far, merge, trace }.fetch(name)
        };
        let selection = Selection { pillarenv: request.pillarenv.as_deref(), overrides: &request.overrides, trace };
        let external = ExternalPillar { entries: self.ext_pillar, fetch: &fetch };
        if let Err(errors) = brine_compile::pillar::compile_into(&mut pillar.data, &compiler, selection, external) {
            return Err(self.without_secrets(errors, &pillar.data));
        }
        pillar.origins = trace.map(|trace| trace.origins(&pillar.data, merge)).unwrap_or_default();
        Ok(())
    }

    fn without_secrets(&self, errors: Vec<Diagnostic>, pillar: &Map) -> Vec<Diagnostic> {
        let (context, overrides) = (self.context, &self.request.overrides);
        if frame::to_bytes(overrides).len() > MAX_SEARCHED_OVERRIDE_BYTES {
            let place_only = |error: Diagnostic| Diagnostic {
                location: error.location,
                ..Diagnostic::error("pillar: the cause is not shown, since it may quote so large a `pillar=` argument")
            };
            return errors.into_iter().map(place_only).collect();
        }
        context.job.secrets.add_from_pillar(overrides, &context.opts);
        context.job.secrets.add_from_pillar(pillar, &context.opts);
        let parts = self.tree.parts().unwrap_or_default().into_iter().map(|part| part.within(self.tree.clone()));
        for tree in parts.chain([self.tree.clone()]) {
            errors.iter().for_each(|error| note_secrets_of_source(error, context, &*tree));
        }
        errors.into_iter().map(|error| context.job.secrets.redact_pillar_diagnostic(error)).collect()
    }
}

/// An error's message may quote a value, and there is no pillar yet to say which values are secret. So secrets are
/// looked for in the file's source, and in the files that it imports.
fn note_secrets_of_source(error: &Diagnostic, context: &Context, tree: &dyn Tree) {
    let secrets = &context.job.secrets;
    for environment in tree.environments().unwrap_or_default() {
        let read = |path: &str| Some(String::from_utf8_lossy(&tree.read(&environment, path).ok()??).into_owned());
        let Some(source) = error.location.as_ref().and_then(|at| read(&at.file)) else { continue };
        let imports = source.lines().filter(|line| line.contains("{%") && line.contains("import"));
        let paths: BTreeSet<&str> = imports.filter_map(|line| line.split(['\'', '"']).nth(1)).collect();
        paths.into_iter().filter_map(read).for_each(|imported| secrets.add_from_source(&imported));
        secrets.add_from_source(&source);
    }
}

impl Source<'_> {
    /// The tree's own source of that name comes first, then Brine's, then Salt's.
    fn fetch(&self, name: &str) -> Compiled<Map> {
        let context = self.job.context;
        // Only a master fetches repositories, and it keeps their settings to itself.
        if name == "git" && self.settings.is_null() {
            return git::fetch(self);
        }
        let built_in: Option<fn(&Self) -> Result<Map>> = match name {
            _ if brine_extensions::has_own_pillar_source(context, name) => None,
            "file_tree" => Some(file_tree::fetch),
            "nodegroups" => Some(nodegroups),
            "vault" if context.has_built_in_function(vault::READ_SECRET) => Some(vault::fetch),
            _ => None,
        };
        let added = match built_in {
            Some(fetch) => fetch(self),
            None => brine_extensions::external_pillar(context, name, self.settings, self.so_far)
                .inspect(|added| self.note(&format!("`{name}` of `ext_pillar`"), added)),
        };
        added.map_err(|cause| one_error(format!("pillar: `{name}` of `ext_pillar`: {cause}")))
    }

    fn note(&self, source: &str, added: &Map) {
        self.trace.inspect(|trace| trace.note(source, added));
    }

    /// The settings by name. Those that are given by position get the names in `known`, in order.
    fn options(&self, known: &[&str]) -> Result<Options> {
        let by_position =
            || known.iter().zip(self.settings.one_or_many()).map(|(name, value)| (*name, value.clone())).collect();
        let options: Map = self.settings.as_map().map_or_else(by_position, Map::clone);
        match options.keys().map(Value::to_string).find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(Error::new(format!("it has no setting `{name}`\nhint: it has {}", known.join(", ")))),
            None => Ok(Options(options)),
        }
    }

    /// The nodegroups that the minion is in, in the order of the configuration.
    fn nodegroups(&self) -> Result<Vec<String>> {
        let (context, mut own) = (self.job.context, Vec::new());
        let (settings, grains, pillar) = (&context.job.settings, context.grains(), self.so_far.clone().into());
        let written = context.opts.get("nodegroups").and_then(Value::as_map).into_iter().flat_map(Map::keys);
        for name in written.map(Value::to_string) {
            let candidate = Candidate { id: &settings.minion_id, grains: &grains, pillar: &pillar };
            let is_member =
                Target::parse(TargetKind::Nodegroup, &name, &settings.nodegroups).and_then(|it| it.decide(candidate));
            if is_member.map_err(|cause| Error::new(format!("the nodegroup `{name}`: {cause}")))? {
                own.push(name);
            }
        }
        Ok(own)
    }
}

struct Options(Map);

impl Options {
    fn get<T: Argument>(&self, name: &str) -> Result<Option<T>> {
        let given = self.0.get(name).filter(|value| !value.is_null());
        given.map(T::parse).transpose().map_err(|complaint| Error::new(format!("`{name}` {complaint}")))
    }
}

fn nodegroups(source: &Source<'_>) -> Result<Map> {
    let key = source.options(&["pillar_name"])?.get::<String>("pillar_name")?.filter(|key| !key.is_empty());
    let added = map! {key.unwrap_or_else(|| "nodegroups".to_owned()) => source.nodegroups()?};
    source.note("`nodegroups` of `ext_pillar`", &added);
    Ok(added)
}
