//! `extend` and `use`: the two ways in which a declaration takes arguments from elsewhere.

use std::cell::OnceCell;
use std::collections::HashMap;

use brine_proto::{Diagnostic, Value};
use brine_render::closest;

use crate::HighData;
use crate::declaration::{Argument, Declaration};
use crate::high::Entry;
use crate::reference::{Reference, forward_kind, is_requisite, references};

/// An entry's index, and a declaration's index in it.
pub(crate) type DeclarationIndex = (usize, usize);

/// Finds declarations as `extend`, `use` and the `_in` requisites do: by ID, or else by the value of an argument.
#[derive(Default)]
pub(crate) struct Finder(OnceCell<HashMap<String, Vec<(DeclarationIndex, bool)>>>);

impl Finder {
    pub(crate) fn find(&self, high: &HighData, Reference { scope, name }: &Reference) -> Vec<DeclarationIndex> {
        let in_scope = |declaration: &Declaration| scope == "id" || declaration.module == *scope;
        if let Some((entry, _, found)) = high.entries.get_full(name)
            && let Some(declaration) = found.declarations.iter().position(in_scope)
        {
            return vec![(entry, declaration)];
        }
        let holders = self.0.get_or_init(|| by_argument(high)).get(name).into_iter().flatten();
        let holders: Vec<_> = holders.filter(|(place, _)| in_scope(high.declaration(*place))).collect();
        let any_by_name = scope == "id" || holders.iter().any(|(_, is_name)| *is_name);
        holders.into_iter().filter(|(_, is_name)| *is_name == any_by_name).map(|(place, _)| *place).collect()
    }
}

/// For each text, the declarations that have it as an argument, and whether that argument is `name`.
fn by_argument(high: &HighData) -> HashMap<String, Vec<(DeclarationIndex, bool)>> {
    let mut holders: HashMap<String, Vec<(DeclarationIndex, bool)>> = HashMap::new();
    for (place, declaration) in high.declarations() {
        for argument in &declaration.arguments {
            if let Value::Str(text) = &argument.value {
                holders.entry(text.clone()).or_default().push((place, argument.name == "name"));
            }
        }
    }
    holders
}

impl HighData {
    pub(crate) fn declaration(&self, (entry, declaration): DeclarationIndex) -> &Declaration {
        &self.entries[entry].declarations[declaration]
    }

    pub(crate) fn declarations(&self) -> impl Iterator<Item = (DeclarationIndex, &Declaration)> {
        self.entries.values().enumerate().flat_map(|(entry, found)| {
            found.declarations.iter().enumerate().map(move |(index, declaration)| ((entry, index), declaration))
        })
    }

    pub(crate) fn apply_extensions(&mut self) {
        let finder = Finder::default();
        for (id, extension) in std::mem::take(&mut self.extensions) {
            if self.excludes_file(extension.file) {
                continue;
            }
            let Some(entry) = self.extended_entry(&finder, &id, &extension) else { continue };
            for change in extension.declarations {
                let declarations = &mut self.entries[entry].declarations;
                match declarations.iter_mut().find(|declaration| declaration.module == change.module) {
                    Some(declaration) => extend(declaration, change),
                    None if change.function.is_some() => declarations.push(change),
                    None => {
                        let error =
                            Diagnostic::error(format!("cannot extend `{id}`: it has no `{}` state", change.module));
                        self.diagnose(extension.file, error.at(change.location));
                    }
                }
            }
        }
    }

    fn extended_entry(&mut self, finder: &Finder, id: &str, extension: &Entry) -> Option<usize> {
        if let Some(entry) = self.entries.get_index_of(id) {
            return Some(entry);
        }
        let reference = Reference { scope: extension.declarations.first()?.module.clone(), name: id.to_owned() };
        let error = match finder.find(self, &reference)[..] {
            [(entry, _)] => return Some(entry),
            [] if self.may_have_lost(id) => return None,
            [] => {
                let near = closest(id, self.entries.keys().filter(|_| self.report.has_room()));
                let hint = near.map_or("include the SLS that declares it".to_owned(), |near| {
                    format!("the closest ID is `{near}`")
                });
                Diagnostic::error(format!("cannot extend `{id}`: no state of this run has that ID")).with_hint(hint)
            }
            _ => Diagnostic::error(format!("cannot extend `{id}`: several states have that name"))
                .with_hint("use the ID"),
        };
        self.diagnose(extension.file, error.at(extension.location.clone()));
        None
    }

    /// Copies are worked out from the declarations as written, so `use` does not chain.
    pub(crate) fn apply_uses(&mut self) {
        let finder = Finder::default();
        let mut copies: Vec<(DeclarationIndex, Argument)> = Vec::new();
        let mut diagnostics = Vec::new();
        for (place, declaration) in self.declarations() {
            for argument in declaration.arguments.iter().filter(|argument| matches!(&*argument.name, "use" | "use_in"))
            {
                let listed = references(argument).map_err(|error| diagnostics.push((place, error)));
                for reference in listed.unwrap_or_default() {
                    let mut others = finder.find(self, &reference);
                    if reference.scope == "sls" {
                        let is_member =
                            |place: &DeclarationIndex| self.files[self.entries[place.0].file].sls == reference.name;
                        others.extend(self.declarations().map(|(place, _)| place).filter(is_member));
                    }
                    if others.is_empty() {
                        let warning = Diagnostic::warning(format!("`{}` finds no state `{reference}`", argument.name));
                        diagnostics.push((place, warning.at(argument.location.clone())));
                    }
                    for other in others {
                        let (model, user) = if argument.name == "use" { (other, place) } else { (place, other) };
                        let lent = self
                            .declaration(model)
                            .arguments
                            .iter()
                            .filter(|lent| is_lent(lent, self.declaration(user)));
                        copies.extend(lent.map(|lent| (user, lent.clone())));
                    }
                }
            }
        }
        for ((entry, declaration), argument) in copies {
            self.entries[entry].declarations[declaration].arguments.push(argument);
        }
        for ((entry, _), diagnostic) in diagnostics {
            self.diagnose(self.entries[entry].file, diagnostic);
        }
    }
}

fn is_lent(argument: &Argument, user: &Declaration) -> bool {
    let name = argument.name.as_str();
    !matches!(name, "name" | "names" | "order") && !is_requisite(name) && user.argument(name).is_none()
}

fn extend(declaration: &mut Declaration, change: Declaration) {
    declaration.function = change.function.or(declaration.function.take());
    for argument in change.arguments {
        if argument.name == "name" {
            declaration.arguments.retain(|old| old.name != "names");
        }
        match declaration.arguments.iter_mut().rfind(|old| old.name == argument.name) {
            Some(old) if forward_kind(&argument.name).is_some() => {
                let mut items = match std::mem::take(&mut old.value) {
                    Value::List(items) => items,
                    other => other.one_or_many().to_vec(),
                };
                items.extend_from_slice(argument.value.one_or_many());
                old.value = Value::List(items);
            }
            Some(old) => *old = argument,
            None => declaration.arguments.push(argument),
        }
    }
}
