//! What compiling needs, and how SLS names become rendered files.

use std::collections::BTreeSet;

use brine_proto::target::{Candidate, Nodegroups};
use brine_proto::{Diagnostic, Map, Value, glob};
use brine_render::{Document, Origin, RenderContext, closest};
use brine_tree::TreeError;
use indexmap::IndexMap;

use crate::{Graph, HighData, load, top};

/// Each environment's SLS names or globs, in order.
pub type Matches = IndexMap<String, Vec<String>>;

/// Told what the compiler is doing. Renders do not nest: a file has ended before those that it includes start.
pub trait Progress {
    fn render_started(&self, _saltenv: &str, _path: &str) {}
    fn render_ended(&self, _saltenv: &str, _path: &str) {}
    /// Something doubtful in a top file or in pillar. Warnings about states are in [`Graph::warnings`].
    fn warning(&self, _warning: Diagnostic) {}
}

pub struct Unwatched;

impl Progress for Unwatched {}

/// Compiles for one minion. Salt's options, such as `top_file_merging_strategy`, are read from `render.opts`.
#[derive(Clone, Copy)]
pub struct Compiler<'a> {
    pub render: &'a RenderContext,
    pub minion_id: &'a str,
    pub nodegroups: &'a Nodegroups,
    pub progress: &'a dyn Progress,
}

#[derive(Clone)]
pub(crate) struct SlsFile {
    pub(crate) path: String,
    pub(crate) content: Vec<u8>,
}

impl Compiler<'_> {
    /// What the top files give this minion: those of every environment, or only that of `saltenv`.
    pub fn top(&self, saltenv: Option<&str>) -> Result<Matches, Vec<Diagnostic>> {
        top::state_matches(self, saltenv, false)
    }

    /// Renders the files and all that they include. `exclude` is a job's argument: null, names separated by
    /// commas, or a list of names, `{sls: NAME}` and `{id: ID}`.
    pub fn high_data(&self, matches: &Matches, exclude: &Value) -> Result<HighData, Vec<Diagnostic>> {
        load::load(self, matches, exclude).checked()
    }

    /// Like [`Compiler::high_data`] and then [`HighData::into_graph`], but with the errors of both at once.
    pub fn graph(&self, matches: &Matches, exclude: &Value) -> Result<Graph, Vec<Diagnostic>> {
        load::load(self, matches, exclude).into_graph()
    }

    /// Like [`Compiler::graph`], for states that are given as data.
    pub fn graph_of_data(&self, saltenv: &str, data: Map, exclude: &Value) -> Result<Graph, Vec<Diagnostic>> {
        load::load_data(self, saltenv, data, exclude).into_graph()
    }

    pub(crate) fn option(&self, name: &str) -> Option<&Value> {
        self.render.opts.get(name).filter(|value| value.is_truthy())
    }

    pub(crate) fn candidate(&self) -> Candidate<'_> {
        Candidate { id: self.minion_id, grains: &self.render.grains, pillar: &self.render.pillar }
    }

    /// With `base` first, unless `env_order` says otherwise.
    pub(crate) fn environments(&self) -> Result<Vec<String>, Diagnostic> {
        let mut environments = self.render.tree().environments().map_err(unreadable)?;
        let order: Vec<String> = self
            .option("env_order")
            .map_or(vec!["base".to_owned()], |order| order.one_or_many().iter().map(Value::to_string).collect());
        environments.sort_by_key(|name| order.iter().position(|known| known == name).unwrap_or(order.len()));
        Ok(environments)
    }

    pub(crate) fn has_environment(&self, name: &str) -> bool {
        self.render.tree().has_environment(name).unwrap_or(false)
    }

    /// The SLS names that a glob matches, sorted; or else `pattern` itself.
    pub(crate) fn expand(&self, saltenv: &str, pattern: &str) -> Result<Vec<String>, Diagnostic> {
        let mut names = Vec::new();
        if glob::is_pattern(pattern) {
            names.extend(self.sls_names(saltenv)?.into_iter().filter(|name| glob::matches(pattern, name)));
        }
        Ok(if names.is_empty() { vec![pattern.to_owned()] } else { names })
    }

    fn sls_names(&self, saltenv: &str) -> Result<BTreeSet<String>, Diagnostic> {
        let listing = self.render.tree().listing(saltenv).map_err(unreadable)?;
        let stems =
            listing.files.iter().filter_map(|path| path.strip_suffix(".sls")).filter(|stem| !stem.contains('.'));
        Ok(stems.map(|stem| stem.strip_suffix("/init").unwrap_or(stem).replace('/', ".")).collect())
    }

    pub(crate) fn read(&self, saltenv: &str, path: &str) -> Result<Option<SlsFile>, Diagnostic> {
        let content = self.render.tree().read(saltenv, path).map_err(unreadable)?;
        Ok(content.map(|content| SlsFile { path: path.to_owned(), content }))
    }

    /// `a/b.sls`, or else `a/b/init.sls`.
    pub(crate) fn find_sls(&self, saltenv: &str, sls: &str) -> Result<Option<SlsFile>, Diagnostic> {
        let stem = sls.replace('.', "/");
        let stem = stem.trim_matches('/');
        match self.read(saltenv, &format!("{stem}.sls"))? {
            None => self.read(saltenv, &format!("{stem}/init.sls")),
            found => Ok(found),
        }
    }

    pub(crate) fn missing_sls(&self, saltenv: &str, sls: &str) -> Diagnostic {
        let environments = self.environments().unwrap_or_default();
        if !self.has_environment(saltenv) {
            return Diagnostic::error(format!("there is no environment `{saltenv}` in which to find the SLS `{sls}`"))
                .with_hint(format!("the environments are: {}", environments.join(", ")));
        }
        let names = self.sls_names(saltenv).unwrap_or_default();
        let stem = sls.replace('.', "/");
        let hint = match (sls.strip_suffix(".sls"), closest(sls, &names)) {
            (Some(bare), _) => format!("leave out the extension: `{bare}`"),
            (_, Some(near)) => format!("the closest SLS is `{near}`"),
            _ => format!("neither {stem}.sls nor {stem}/init.sls exists"),
        };
        Diagnostic::error(format!("No matching sls found for '{sls}' in env '{saltenv}'")).with_hint(hint)
    }

    pub(crate) fn render_file(
        &self,
        file: &SlsFile,
        saltenv: &str,
        sls: &str,
        variables: &Map,
    ) -> Result<Document, Vec<Diagnostic>> {
        self.progress.render_started(saltenv, &file.path);
        let document = self.render.render_data(&file.content, Origin { saltenv, path: &file.path, sls }, variables);
        self.progress.render_ended(saltenv, &file.path);
        document
    }
}

impl SlsFile {
    /// Adds the source lines to a diagnostic that points into this file.
    pub(crate) fn quote(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        if let Some(location) = diagnostic.location.as_ref().filter(|location| location.file == self.path)
            && diagnostic.snippet.is_none()
        {
            let text = String::from_utf8_lossy(&self.content);
            diagnostic.hint = brine_render::pasting_hint(&text, location.line).map(Into::into).or(diagnostic.hint);
            diagnostic.snippet = brine_render::snippet(text.trim_start_matches('\u{feff}'), location.line);
        }
        diagnostic
    }

    /// The full name that `.sibling` or `..uncle` stands for in this file, which is known as `sls`.
    pub(crate) fn resolve_relative(&self, sls: &str, name: &str) -> Result<String, Diagnostic> {
        let rest = name.trim_start_matches('.');
        let levels = name.len() - rest.len();
        if levels == 0 {
            return Ok(name.to_owned());
        }
        let mut parts: Vec<&str> = self.path.split('/').collect();
        let kept = parts.len().checked_sub(levels).ok_or_else(|| {
            Diagnostic::error(format!("the include `{name}` in `{sls}` goes above the root of the tree"))
        })?;
        parts.truncate(kept);
        parts.extend(Some(rest).filter(|rest| !rest.is_empty()));
        Ok(parts.join("."))
    }
}

#[expect(clippy::needless_pass_by_value, reason = "made for `map_err`")]
fn unreadable(error: TreeError) -> Diagnostic {
    Diagnostic::error(error.to_string())
}
