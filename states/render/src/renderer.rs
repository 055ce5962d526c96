//! The entry points: a job's [`Renderer`], and the [`RenderContext`] in which templates run.

use std::path::PathBuf;
use std::sync::Arc;

use brine_proto::{Arguments, Diagnostic, Location, Map, Value, map};
use brine_tree::Tree;

use crate::document::LineMap;
use crate::{Cipher, jinja, salt, source, tera};

const NO_PYTHON: &str = "Python cannot be run here";

/// How templates reach execution functions.
pub trait Functions: Send + Sync {
    fn call(&self, name: &str, arguments: Arguments) -> Result<Value, String>;

    fn exists(&self, name: &str) -> bool;

    /// Whether the function is the tree's Python, for which Jinja uses [`Functions::call_python`].
    fn is_python(&self, _name: &str) -> bool {
        false
    }

    /// Functions that keep to one Python process for as long as they are held; `None` if these already do.
    fn keep_python(&self) -> Option<Arc<dyn Functions>> {
        None
    }

    /// Returns a list of the result and of each changed argument with its position. Values carry marks in both
    /// directions.
    fn call_python(&self, _name: &str, _arguments: Arguments) -> Result<Value, String> {
        Err(NO_PYTHON.to_owned())
    }

    /// Does something with an object that Python has returned, and answers as [`Functions::call_python`] does.
    fn operate(&self, _operation: &str, _operands: Vec<Value>) -> Result<Value, String> {
        Err(NO_PYTHON.to_owned())
    }

    /// What the script's `run()` returns.
    fn run_python(&self, _script: &Script<'_>) -> Result<Value, Diagnostic> {
        Err(Diagnostic::error(NO_PYTHON))
    }

    /// Whether an installed Salt may have the renderers, template engines and filters that Brine lacks.
    fn has_salt(&self) -> bool {
        false
    }

    /// The filtered value is the first argument. The result is `None` if Salt has no such filter.
    fn apply_salt_filter(&self, _name: &str, _arguments: Arguments) -> Result<Option<Value>, String> {
        Ok(None)
    }

    /// Called now and then during a long render. An error ends the render.
    fn check_running(&self) -> Result<(), String> {
        Ok(())
    }

    /// The plain text of what stands between the first and the last line of an encrypted block.
    fn decrypt(&self, _cipher: Cipher, _body: &str) -> Result<Vec<u8>, String> {
        Err("there are no keys here".to_owned())
    }

    /// Called with each value that was decrypted.
    fn conceal(&self, _secret: &[u8]) {}
}

/// What a file that Python renders is written in.
#[derive(Clone, Copy)]
pub enum Language<'a> {
    /// A `#!py` file, or a template for `py`.
    Python,
    /// Such as `mako|yaml`.
    SaltPipeline(&'a str),
    SaltTemplate(&'a str),
}

/// A file that Python renders.
pub struct Script<'a> {
    pub language: Language<'a>,
    /// The tree that its imports are in.
    pub tree: &'a Arc<dyn Tree>,
    pub source: &'a str,
    pub origin: Origin<'a>,
    /// Where it lies on this host; `None` unless `source` is a file of the tree.
    pub local_path: Option<PathBuf>,
    /// Whether an operator wrote `source`: it is a file of the tree, or one that the settings name.
    pub is_written: bool,
    pub variables: Map,
}

/// Reads a tree's templates and keeps them parsed. Make one per job, since it never reads a file twice.
pub struct Renderer {
    pub(crate) tree: Arc<dyn Tree>,
    pub(crate) jinja: jinja::Cache,
}

impl Renderer {
    pub fn new(tree: Arc<dyn Tree>) -> Arc<Self> {
        Arc::new(Self { tree, jinja: jinja::Cache::default() })
    }

    /// Reads its files itself, but parses no text that another renderer with these `parses` has.
    pub fn sharing(tree: Arc<dyn Tree>, parses: Arc<jinja::Parses>) -> Arc<Self> {
        Arc::new(Self { tree, jinja: jinja::Cache::sharing(parses) })
    }

    /// The paths of the Jinja templates in which it has met a syntax error.
    pub fn broken_templates(&self) -> Vec<String> {
        self.jinja.broken.lock().clone()
    }
}

/// All that a template can see. Cheap to clone.
#[derive(Clone)]
pub struct RenderContext {
    pub renderer: Arc<Renderer>,
    pub grains: Arc<Value>,
    pub pillar: Arc<Value>,
    pub opts: Arc<Value>,
    pub functions: Arc<dyn Functions>,
    /// For a file with no `#!` line: `jinja|yaml`.
    pub default_pipeline: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Jinja,
    Tera,
    Python,
    Salt(&'static str),
}

const SALT_ENGINES: [&str; 4] = ["cheetah", "genshi", "mako", "wempy"];
const KNOWN_ENGINES: &str = "the engines are `jinja`, `tera` and `py`, and Salt's own if `salt_python` names a Salt";

impl Engine {
    pub fn named(name: &str, has_salt: impl Fn() -> bool) -> Result<Self, Diagnostic> {
        match name {
            "jinja" => Ok(Self::Jinja),
            "tera" => Ok(Self::Tera),
            "py" => Ok(Self::Python),
            _ => SALT_ENGINES.into_iter().find(|known| *known == name && has_salt()).map(Self::Salt).ok_or_else(|| {
                let hint = salt::hint_for_renderer(name).filter(|_| SALT_ENGINES.contains(&name));
                Diagnostic::error(format!("the template engine `{name}` is not supported"))
                    .with_hint(hint.unwrap_or_else(|| KNOWN_ENGINES.to_owned()))
            }),
        }
    }
}

/// Where a template's text came from.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    /// Where its imports are looked up.
    pub saltenv: &'a str,
    /// Its path in the tree, or any label for text from elsewhere.
    pub path: &'a str,
    /// The SLS name of a state or pillar file; empty for any other.
    pub sls: &'a str,
}

impl RenderContext {
    pub fn tree(&self) -> &dyn Tree {
        &*self.renderer.tree
    }

    /// Renders a file's template. `variables` are laid over the standard ones.
    pub fn render_text(
        &self,
        engine: Engine,
        source: &[u8],
        origin: Origin<'_>,
        variables: &Map,
    ) -> Result<String, Diagnostic> {
        let text = source::decode(source, origin.path)?;
        let (mut output, _) = self.run_engine(engine, text, origin, variables)?;
        if engine != Engine::Python && source.starts_with("\u{feff}".as_bytes()) {
            output.insert(0, '\u{feff}');
        }
        Ok(output)
    }

    pub(crate) fn run_engine(
        &self,
        engine: Engine,
        text: &str,
        origin: Origin<'_>,
        variables: &Map,
    ) -> Result<(String, LineMap), Diagnostic> {
        let mut all = location_variables(origin);
        all.extend(variables.clone());
        let as_text = |returned| match returned {
            Value::Str(output) => Ok((output, LineMap::default())),
            other => Err(not_text(&other, origin)),
        };
        match engine {
            Engine::Jinja => jinja::render(self, text, origin, all),
            Engine::Tera => tera::render(self, text, origin, &all),
            Engine::Python => {
                all.insert("context", variables.clone());
                as_text(self.run_python(Language::Python, text, origin, &all)?)
            }
            Engine::Salt(name) => as_text(self.run_python(Language::SaltTemplate(name), text, origin, &all)?),
        }
    }

    pub(crate) fn run_python(
        &self,
        language: Language<'_>,
        source: &str,
        origin: Origin<'_>,
        variables: &Map,
    ) -> Result<Value, Diagnostic> {
        self.functions.run_python(&self.script(language, source, origin, variables))
    }

    pub(crate) fn script<'a>(
        &'a self,
        language: Language<'a>,
        source: &'a str,
        origin: Origin<'a>,
        variables: &Map,
    ) -> Script<'a> {
        let written = self.tree().read(origin.saltenv, origin.path).ok().flatten();
        let is_written = written.is_some_and(|written| source::decode(&written, origin.path) == Ok(source));
        let local_path =
            is_written.then(|| self.tree().script_path(origin.saltenv, origin.path).ok().flatten()).flatten();
        let mut all = location_variables(origin);
        all.extend(variables.clone());
        let (tree, is_written) = (&self.renderer.tree, local_path.is_some());
        Script { language, tree, source, origin, local_path, is_written, variables: all }
    }
}

pub(crate) fn not_text(returned: &Value, origin: Origin<'_>) -> Diagnostic {
    Diagnostic::error(format!("`run()` returned {} where text is needed", returned.kind()))
        .at(Location { file: origin.path.to_owned(), ..Location::default() })
}

pub(crate) fn location_variables(origin: Origin<'_>) -> Map {
    let folder = origin.path.rsplit_once('/').map_or("", |(folder, _)| folder);
    let sls_folder = if origin.sls.is_empty() { "" } else { folder };
    map! {
        "saltenv" => origin.saltenv,
        "sls" => origin.sls,
        "tplpath" => origin.path,
        "tplfile" => origin.path,
        "tpldir" => if folder.is_empty() { "." } else { folder },
        "tpldot" => folder.replace('/', "."),
        "slspath" => sls_folder,
        "slsdotpath" => sls_folder.replace('/', "."),
        "slscolonpath" => sls_folder.replace('/', ":"),
        "sls_path" => sls_folder.replace('/', "_"),
    }
}
