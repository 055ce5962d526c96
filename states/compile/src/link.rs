//! Resolves requisites into links between chunks.

use std::collections::{HashMap, HashSet};

use brine_proto::{Diagnostic, Severity, glob};
use brine_render::closest;

use crate::chunk::Chunk;
use crate::declaration::Argument;
use crate::high::MAX_DIAGNOSTICS;
use crate::index::Index;
use crate::reference::{FORWARD, Reference, forward_kind, references, reverse_kind};
use crate::{HighData, RequisiteKind};

pub const MAX_LINKS: usize = 10_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(crate) kind: RequisiteKind,
    pub(crate) target: usize,
    /// The link comes from an `sls:` or a glob that also matches the state itself. It is dropped if it would close a
    /// cycle.
    pub(crate) yields: bool,
    /// For a link that its target wrote as an `_in` requisite: how many links were made before it.
    pub(crate) reversed: Option<usize>,
}

pub(crate) struct Links {
    /// Each chunk's links.
    pub(crate) own: Vec<Vec<Link>>,
    /// For each chunk, the groups that it requires.
    pub(crate) required_groups: Vec<Vec<usize>>,
    /// The chunks of each group, sorted.
    pub(crate) groups: Vec<Vec<usize>>,
}

impl Links {
    pub(crate) fn none(chunks: usize) -> Self {
        Self { own: vec![Vec::new(); chunks], required_groups: vec![Vec::new(); chunks], groups: Vec::new() }
    }
}

/// Also returns each diagnostic, with the file that it is about.
pub(crate) fn link(high: &HighData, chunks: &[Chunk]) -> (Links, Vec<(usize, Diagnostic)>) {
    let mut linker = Linker {
        high,
        chunks,
        index: Index::new(high, chunks),
        links: Links::none(chunks.len()),
        group_by_sls: HashMap::new(),
        count: 0,
        diagnostics: Vec::new(),
    };
    for (index, chunk) in chunks.iter().enumerate().filter(|(_, chunk)| !chunk.excluded) {
        for requisite in &chunk.requisites {
            linker.requisite(index, requisite);
        }
        if linker.count > MAX_LINKS {
            let error = Diagnostic::error(format!(
                "the requisites make more than the limit of {MAX_LINKS} links between states"
            ));
            return (
                Links::none(chunks.len()),
                vec![(chunk.file, error.at(high.declaration(chunk.place).location.clone()))],
            );
        }
    }
    // The dry run for a `prereq` waits for only some of its target's requisites, so those need a link each.
    let Links { own, required_groups, groups } = &mut linker.links;
    let probed = own.iter().flatten().filter(|link| link.kind == RequisiteKind::Prereq).map(|link| link.target);
    for chunk in probed.collect::<Vec<_>>() {
        let members = required_groups[chunk].drain(..).flat_map(|group| &groups[group]);
        own[chunk].extend(members.map(|&target| Link {
            kind: RequisiteKind::Require,
            target,
            yields: false,
            reversed: None,
        }));
    }
    for links in own {
        links.sort_by_key(|link| (FORWARD.iter().position(|(_, kind)| *kind == link.kind), link.yields));
        let mut seen = HashSet::new();
        links.retain(|link| seen.insert((link.kind, link.target)));
    }
    (linker.links, linker.diagnostics)
}

struct Linker<'a> {
    high: &'a HighData,
    chunks: &'a [Chunk],
    index: Index<'a>,
    links: Links,
    group_by_sls: HashMap<String, usize>,
    count: usize,
    diagnostics: Vec<(usize, Diagnostic)>,
}

impl Linker<'_> {
    fn requisite(&mut self, holder: usize, requisite: &Argument) {
        let forward = forward_kind(&requisite.name);
        let Some(kind) = forward.or_else(|| reverse_kind(&requisite.name)) else { return };
        let listed = references(requisite).map_err(|error| self.diagnostics.push((self.chunks[holder].file, error)));
        for reference in listed.unwrap_or_default() {
            if forward == Some(RequisiteKind::Require)
                && reference.scope == "sls"
                && self.require_group(holder, &reference)
            {
                continue;
            }
            let found =
                if forward.is_some() { self.index.targets(&reference) } else { self.index.reverse_targets(&reference) };
            let Some(mut others) = found else {
                self.report_missing(holder, requisite, &reference);
                continue;
            };
            let had_any = !others.is_empty();
            others.retain(|&other| !self.chunks[other].excluded);
            let is_group = reference.scope == "sls" || glob::is_pattern(&reference.name);
            if had_any && others.is_empty() && forward.is_some() {
                let error = self.about(holder, requisite, &format!("`{reference}`, which is excluded from this run"));
                self.diagnostics.push((self.chunks[holder].file, error));
            }
            // A bare ID also matches the state that holds it when two modules share the ID.
            let takes_itself = (is_group || others.len() > 1) && others.contains(&holder);
            for other in others.into_iter().filter(|&other| !takes_itself || other != holder) {
                let is_named_file = |index: usize| self.high.files[self.chunks[index].file].sls == reference.name;
                let yields = takes_itself && (is_named_file(holder) || !is_named_file(other));
                let (from, target) = if forward.is_some() { (holder, other) } else { (other, holder) };
                self.links.own[from].push(Link {
                    kind,
                    target,
                    yields,
                    reversed: forward.is_none().then_some(self.count),
                });
                self.count += 1;
            }
        }
    }

    /// Returns false if the file has no state to require, or has the holder itself.
    fn require_group(&mut self, holder: usize, reference: &Reference) -> bool {
        let group = *self.group_by_sls.entry(reference.name.clone()).or_insert_with(|| {
            let mut members = self.index.targets(reference).unwrap_or_default();
            members.retain(|&member| !self.chunks[member].excluded);
            members.sort_unstable();
            members.dedup();
            self.count += members.len();
            self.links.groups.push(members);
            self.links.groups.len() - 1
        });
        let (members, required) = (&self.links.groups[group], &mut self.links.required_groups[holder]);
        let is_plain = !members.is_empty() && members.binary_search(&holder).is_err();
        if is_plain && !required.contains(&group) {
            required.push(group);
        }
        is_plain
    }

    fn about(&self, holder: usize, requisite: &Argument, what: &str) -> Diagnostic {
        let id = self.high.id(&self.chunks[holder]);
        Diagnostic::error(format!("`{}` of the state `{id}` names {what}", requisite.name))
            .at(requisite.location.clone())
    }

    fn report_missing(&mut self, holder: usize, requisite: &Argument, reference: &Reference) {
        let has_room = self.diagnostics.len() < MAX_DIAGNOSTICS;
        if has_room && self.high.may_have_lost(&reference.name) {
            return;
        }
        let mut diagnostic = self.about(holder, requisite, &format!("`{reference}`, which does not exist"));
        if has_room {
            diagnostic = diagnostic.with_hint(self.hint(reference));
        }
        // Salt silently ignores these, so working trees have them.
        let is_reverse = forward_kind(&requisite.name).is_none();
        if is_reverse && (matches!(&*reference.scope, "id" | "sls") || requisite.name == "listen_in") {
            diagnostic.severity = Severity::Warning;
        }
        self.diagnostics.push((self.chunks[holder].file, diagnostic));
    }

    fn hint(&self, Reference { scope, name }: &Reference) -> String {
        let under_any_module = self.index.targets(&Reference { scope: "id".to_owned(), name: name.clone() });
        let near =
            if scope == "sls" { closest(name, self.high.sls_names()) } else { closest(name, self.index.labels()) };
        match (under_any_module.filter(|_| scope != "sls"), near) {
            (Some(found), _) => {
                format!("write `{}: {name}`", self.high.declaration(self.chunks[found[0]].place).module)
            }
            (_, Some(near)) => format!("the closest is `{near}`"),
            _ if scope == "sls" => format!("add `{name}` to this file's `include`"),
            _ => "include the SLS that declares it".to_owned(),
        }
    }
}
