//! What a job's templates share: parsed templates, and the data of `import_yaml`.

use std::sync::Arc;

use brine_proto::{Diagnostic, Value};
use brine_tree::Tree;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::fault::{Fault, Outcome};
use super::syntax::{self, Settings, Template};
use crate::{source, yaml};

/// YAML outside these sizes is not kept, nor any once the total is reached.
const KEPT_YAML_SIZES: std::ops::Range<usize> = 64..1 << 20;
const KEPT_YAML_TOTAL: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Cache {
    /// By settings, path and text.
    parsed: Mutex<HashMap<[String; 3], Arc<Template>>>,
    /// By settings, environment and path.
    files: Mutex<HashMap<[String; 3], Option<Arc<Template>>>>,
    /// The paths of those with a syntax error.
    pub(crate) broken: Mutex<Vec<String>>,
    yaml: Mutex<(HashMap<String, Arc<Value>>, usize)>,
}

impl Cache {
    pub(super) fn parse(
        &self,
        path: &str,
        text: &str,
        skipped_lines: u32,
        settings: &Settings,
    ) -> Outcome<Arc<Template>> {
        let key = [settings.key.as_str(), path, text].map(str::to_owned);
        if let Some(template) = self.parsed.lock().get(&key) {
            return Ok(template.clone());
        }
        let template = self.parse_anew(path, text, skipped_lines, settings)?;
        self.parsed.lock().insert(key, template.clone());
        Ok(template)
    }

    fn parse_anew(&self, path: &str, text: &str, skipped_lines: u32, settings: &Settings) -> Outcome<Arc<Template>> {
        let parsed = syntax::parse(path, text, skipped_lines, settings);
        parsed.map(Arc::new).inspect_err(|_| self.broken.lock().push(path.to_owned()))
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
            Some(bytes) => Some(self.parse_anew(path, source::decode(&bytes, path)?, 0, settings)?),
            None => None,
        };
        self.files.lock().insert(key, template.clone());
        Ok(template)
    }

    /// A formula reads the same defaults again for each of its files.
    pub(super) fn yaml(&self, text: &str) -> Result<Arc<Value>, Diagnostic> {
        if let Some(value) = self.yaml.lock().0.get(text) {
            return Ok(value.clone());
        }
        let value = Arc::new(yaml::load(text)?);
        let (kept, total) = &mut *self.yaml.lock();
        if KEPT_YAML_SIZES.contains(&text.len()) && *total < KEPT_YAML_TOTAL {
            *total += crate::limits::footprint(&value);
            kept.insert(text.to_owned(), value.clone());
        }
        Ok(value)
    }
}
