//! Chunks: one for each call of a state function, once `names` is expanded.

use std::collections::HashSet;

use brine_proto::{Diagnostic, Map, Value};

use crate::HighData;
use crate::declaration::{Argument, Declaration};
use crate::extend::DeclarationIndex;
use crate::high::Exclusion;
use crate::reference::{forward_kind, is_requisite};

#[derive(Clone)]
pub(crate) struct Chunk {
    pub(crate) place: DeclarationIndex,
    pub(crate) file: usize,
    pub(crate) name: String,
    /// With `name`; without requisites, `order` and `names`.
    pub(crate) arguments: Map,
    pub(crate) requisites: Vec<Argument>,
    pub(crate) written_order: Option<Value>,
    /// Its position in `names`, from 1; 0 if there is no such list.
    pub(crate) name_order: usize,
    /// Kept so that a requisite which names it can be told from a misspelt one.
    pub(crate) excluded: bool,
    /// Whether an argument `state` is passed on. An `iptables` rule that lost it would match more than was meant.
    keeps_state: bool,
}

impl Chunk {
    fn set(&mut self, argument: &Argument) {
        match (argument.name.as_str(), &argument.value) {
            ("name", Value::Str(name)) => self.rename(&name.into()),
            ("state", value) if self.keeps_state => drop(self.arguments.insert("state", value.clone())),
            // Salt ignores a `name` that is not text.
            ("name" | "names" | "state" | "fun", _) => {}
            ("order", order) => self.written_order = Some(order.clone()),
            (name, _) if is_requisite(name) => {
                self.requisites.retain(|earlier| earlier.name != name || forward_kind(name).is_none());
                self.requisites.push(argument.clone());
            }
            (name, value) => drop(self.arguments.insert(name, value.clone())),
        }
    }

    fn rename(&mut self, name: &Value) {
        self.name = name.to_string();
        self.arguments.insert("name", name.clone());
    }
}

impl HighData {
    pub(crate) fn chunks(&mut self) -> Vec<Chunk> {
        let excluded_files: Vec<bool> = (0..self.files.len()).map(|file| self.excludes_file(file)).collect();
        let excluded_ids: HashSet<&str> = (self.exclusions.iter())
            .filter_map(|exclusion| if let Exclusion::Id(id) = exclusion { Some(id.as_str()) } else { None })
            .collect();
        let mut chunks = Vec::new();
        let mut diagnostics = Vec::new();
        for (place, declaration) in self.declarations() {
            let Some((id, entry)) = self.entries.get_index(place.0) else { continue };
            let mut chunk = Chunk {
                place,
                file: entry.file,
                name: String::new(),
                arguments: Map::new(),
                requisites: Vec::new(),
                written_order: None,
                name_order: 0,
                excluded: excluded_files[entry.file] || excluded_ids.contains(id.as_str()),
                keeps_state: declaration.module == "iptables",
            };
            chunk.rename(&id.into());
            for argument in &declaration.arguments {
                if forward_kind(&argument.name).is_some()
                    && chunk.requisites.iter().any(|earlier| earlier.name == argument.name)
                {
                    let message = format!("the state `{id}` has `{}` twice, and only the last counts", argument.name);
                    diagnostics.push((entry.file, Diagnostic::warning(message).at(argument.location.clone())));
                }
                chunk.set(argument);
            }
            if let Err(error) = expand_names(chunk, declaration, &mut chunks) {
                diagnostics.push((entry.file, error));
            }
        }
        for (file, diagnostic) in diagnostics {
            self.diagnose(file, diagnostic);
        }
        chunks
    }
}

fn expand_names(shared: Chunk, declaration: &Declaration, chunks: &mut Vec<Chunk>) -> Result<(), Diagnostic> {
    let mut seen = HashSet::new();
    for names in declaration.arguments.iter().filter(|argument| argument.name == "names") {
        for item in names.value.as_list().unwrap_or_default() {
            if !seen.insert(item) {
                continue;
            }
            let (name, own) = item.as_map().and_then(|map| map.iter().next()).unwrap_or((item, &Value::Null));
            if matches!(name, Value::List(_) | Value::Map(_) | Value::Null)
                || own.one_or_many().iter().any(|own| own.as_map().is_none())
            {
                return Err(Diagnostic::error(format!("`{item}` cannot be an item of `names`"))
                    .at(names.location.clone())
                    .with_hint("an item is a name, or a name with a list of arguments under it"));
            }
            let mut chunk = Chunk { name_order: seen.len(), ..shared.clone() };
            chunk.rename(name);
            for (name, value) in own.one_or_many().iter().filter_map(Value::as_map).flatten() {
                chunk.set(&Argument { name: name.to_string(), value: value.clone(), location: names.location.clone() });
            }
            chunks.push(chunk);
        }
    }
    if seen.is_empty() {
        chunks.push(shared);
    }
    Ok(())
}
