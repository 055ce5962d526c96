//! An entry within a line of a `.list` file, which may stand for more components and architectures.
//! A change that concerns only some of them splits the line. Each function returns the parts that it has split off.

use super::entry::{Entry, is_release_option};
use super::stanzas::Replaces;

impl Entry {
    /// Whether this line covers any part of `other`.
    pub(super) fn has(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.has_release(other)
            && other.shares_component(&self.components)
            && other.shares_architecture(&self.architectures())
    }

    fn narrow_to_components(&mut self, entry: &Self) -> Option<Self> {
        let (chosen, others): (Vec<_>, Vec<_>) =
            self.components.iter().cloned().partition(|component| entry.shares_component(&[component]));
        if others.is_empty() {
            return None;
        }
        self.components = chosen;
        let comment = std::mem::take(&mut self.comment);
        Some(Self { components: others, comment, ..self.clone() })
    }

    /// Narrows this line to the part that `entry` covers.
    pub(super) fn narrow_to(&mut self, entry: &Self) -> Vec<Self> {
        let mut rest = Vec::from_iter(self.narrow_to_components(entry));
        if let Some([going, staying]) = entry.divide_architectures(&self.architectures()) {
            self.options.retain(|(name, _)| name != "arch+");
            let mut other = self.clone();
            other.set_option("arch", &staying);
            self.set_option("arch", &going);
            rest.push(other);
        }
        rest
    }

    pub(super) fn disable(&mut self, entry: &Self) -> Vec<Self> {
        let rest = if self.enabled { self.narrow_to(entry) } else { Vec::new() };
        self.enabled = false;
        rest
    }

    fn take_options(&mut self, entry: &Self, replaces: Replaces, is_chosen: impl Fn(&str) -> bool) {
        self.options.retain(|(name, _)| !is_chosen(name) || !replaces.option(name) || entry.option(name).is_some());
        for (name, value) in entry.options.iter().filter(|(name, _)| is_chosen(name)) {
            self.set_option(name, value);
        }
    }

    fn enable(&mut self, entry: &Self, replaces: Replaces) -> Vec<Self> {
        let entry = &entry.keeping_architectures(&self.architectures(), replaces.options);
        self.take_options(entry, replaces, is_release_option);
        let new: Vec<_> = entry.components.iter().filter(|new| !self.components.contains(new)).cloned().collect();
        self.components.extend(new);
        let mut changed = Self { enabled: true, ..self.clone() };
        changed.take_options(entry, replaces, |name| !is_release_option(name));
        let rest = if changed == *self { None } else { self.narrow_to_components(entry) };
        (self.enabled, self.options) = (true, changed.options);
        Vec::from_iter(rest)
    }

    /// Updates the part of this line that `entry` covers to match `entry`.
    pub(super) fn update(&mut self, entry: &Self, replaces: Replaces) -> Vec<Self> {
        let old = self.clone();
        let rest = if entry.enabled { self.enable(entry, replaces) } else { self.disable(entry) };
        if !entry.comment.is_empty() {
            self.comment.clone_from(&entry.comment);
        }
        if *self != old {
            self.uri.clone_from(&entry.uri);
        }
        rest
    }
}
