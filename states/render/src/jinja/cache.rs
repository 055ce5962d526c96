//! What a job's templates share: parsed templates, and the data of `import_yaml`.

use std::sync::Arc;

use brine_proto::{Diagnostic, Value};
use brine_tree::Tree;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::fault::{Fault, Outcome};
use super::syntax::{self, Settings, Template};
use crate::{Mark, source, yaml};

/// YAML outside these sizes is not kept, nor any once the total is reached.
const KEPT_YAML_SIZES: std::ops::Range<usize> = 64..1 << 20;
const KEPT_YAML_TOTAL: usize = 8 << 20;
/// Nor is a template kept once this much template text has been.
const KEPT_TEMPLATE_TOTAL: usize = 16 << 20;

/// What texts were parsed into. That depends on nothing else, so the renders of different minions may share it.
#[derive(Default)]
pub struct Parses {
    templates: Mutex<Kept<TemplateKey, Arc<Template>>>,
    yaml: Mutex<Kept<String, Arc<Value>>>,
    documents: Mutex<Kept<String, Arc<(Value, Mark)>>>,
}

/// The settings, the path and the text, and how many lines were skipped.
type TemplateKey = ([String; 3], u32);
/// The entries, and their total size.
type Kept<K, V> = (HashMap<K, V>, usize);

#[derive(Default)]
pub(crate) struct Cache {
    parses: Arc<Parses>,
    is_shared: bool,
    /// By settings, environment and path.
    files: Mutex<HashMap<[String; 3], Option<Arc<Template>>>>,
    /// The paths of those with a syntax error.
    pub(crate) broken: Mutex<Vec<String>>,
}

/// Parses YAML, unless `kept` has the result.
fn remembered<T, E>(
    kept: &Mutex<Kept<String, Arc<T>>>,
    text: &str,
    parse: fn(&str) -> Result<T, E>,
    value_of: fn(&T) -> &Value,
) -> Result<Arc<T>, E> {
    if let Some(parsed) = kept.lock().0.get(text) {
        return Ok(parsed.clone());
    }
    let parsed = Arc::new(parse(text)?);
    let (kept, total) = &mut *kept.lock();
    if KEPT_YAML_SIZES.contains(&text.len()) && *total < KEPT_YAML_TOTAL {
        *total += text.len() + crate::limits::footprint(value_of(&parsed));
        kept.insert(text.to_owned(), parsed.clone());
    }
    Ok(parsed)
}

impl Cache {
    pub(crate) fn sharing(parses: Arc<Parses>) -> Self {
        Self { parses, is_shared: true, ..Self::default() }
    }

    pub(super) fn parse(
        &self,
        path: &str,
        text: &str,
        skipped_lines: u32,
        settings: &Settings,
    ) -> Outcome<Arc<Template>> {
        let key = ([settings.key.as_str(), path, text].map(str::to_owned), skipped_lines);
        if let Some(template) = self.parses.templates.lock().0.get(&key) {
            return Ok(template.clone());
        }
        let parsed = syntax::parse(path, text, skipped_lines, settings);
        let template = parsed.map(Arc::new).inspect_err(|_| self.broken.lock().push(path.to_owned()))?;
        let (kept, total) = &mut *self.parses.templates.lock();
        if *total < KEPT_TEMPLATE_TOTAL {
            *total += text.len();
            kept.insert(key, template.clone());
        }
        Ok(template)
    }

    pub(super) fn load(
        &self,
        tree: &dyn Tree,
        saltenv: &str,
        path: &str,
        settings: &Settings,
    ) -> Outcome<Option<Arc<Template>>> {
        let key = [settings.key.as_str(), saltenv, path].map(str::to_owned);
        if let Some(template) = self.files.lock().get(&key) {
            return Ok(template.clone());
        }
        let template = match tree.read(saltenv, path).map_err(|error| Fault::new(error.0))? {
            Some(bytes) => Some(self.parse(path, source::decode(&bytes, path)?, 0, settings)?),
            None => None,
        };
        self.files.lock().insert(key, template.clone());
        Ok(template)
    }

    /// A formula reads the same defaults again for each of its files.
    pub(super) fn yaml(&self, text: &str) -> Result<Arc<Value>, Diagnostic> {
        remembered(&self.parses.yaml, text, yaml::load, |value| value)
    }

    /// Most of a pillar's files render to the same text for many minions. One job renders each file only once.
    pub(crate) fn document(&self, text: &str) -> Result<(Value, Mark), Vec<Diagnostic>> {
        if !self.is_shared {
            return yaml::load_marked(text);
        }
        remembered(&self.parses.documents, text, yaml::load_marked, |(value, _)| value).map(Arc::unwrap_or_clone)
    }
}
