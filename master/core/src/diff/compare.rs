//! Finds how two versions of a minion's states differ, and words that without secrets.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use brine_api::Supplied;
use brine_compile::{RequisiteKind, State};
use brine_host::content::Content;
use brine_master_api::views::{ArgumentDiff, FileDiff, StateChange, StateDiff};
use brine_proto::job::HIDDEN;
use brine_proto::{Map, Value, map};
use brine_run::outline::{Outline, OutlinedState};
use brine_secrets::{MAX_DIFFED_BYTES, Secrets, Style};
use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::reactions::add_reactions;

/// These arguments only say how a file's content is made, so the content is compared instead.
const MAKE_CONTENT: [&str; 11] = [
    "source",
    "sources",
    "template",
    "context",
    "defaults",
    "contents",
    "contents_pillar",
    "contents_grains",
    "contents_newline",
    "dataset",
    "dataset_pillar",
];

/// For each state of the new side, its position on the old side.
pub(super) fn pair([old, new]: [&Outline; 2]) -> Vec<Option<usize>> {
    let (mut pairs, mut is_taken) = (vec![None; new.states.len()], vec![false; old.states.len()]);
    // A state whose name or ID has changed is still the same state, once those with both equal are paired.
    for (with_id, with_name) in [(true, true), (true, false), (false, true)] {
        let key = |OutlinedState { state, .. }: &OutlinedState| {
            let label = if with_id { &state.id } else { &state.function };
            (state.module.clone(), label.clone(), with_name.then(|| name_of(state)))
        };
        let mut free: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, state) in old.states.iter().enumerate().rev().filter(|(index, _)| !is_taken[*index]) {
            free.entry(key(state)).or_default().push(index);
        }
        for (state, pair) in new.states.iter().zip(&mut pairs).filter(|(_, pair)| pair.is_none()) {
            *pair = free.get_mut(&key(state)).and_then(Vec::pop).inspect(|index| is_taken[*index] = true);
        }
    }
    pairs
}

pub(super) fn name_of(state: &State) -> String {
    state.arguments.get("name").map(Value::to_string).unwrap_or_default()
}

pub(super) fn is_off(state: &State, argument: &str) -> bool {
    state.arguments.get(argument).is_some_and(|value| !value.is_truthy())
}

fn has_no_log(state: &State) -> bool {
    state.arguments.get("no_log").is_some_and(Value::is_truthy)
}

/// Whether the state's file is not for everyone to read.
fn is_private(state: &State) -> bool {
    let mode = state.arguments.get("mode").or_else(|| state.arguments.get("file_mode"));
    mode.and_then(|mode| u32::from_str_radix(&mode.to_string(), 8).ok()).is_some_and(|mode| mode & 0o004 == 0)
}

pub(super) fn heading(state: &State, change: StateChange, secrets: &Secrets) -> StateDiff {
    StateDiff {
        id: secrets.redact(&state.id),
        function: format!("{}.{}", state.module, state.function),
        name: if has_no_log(state) { HIDDEN.to_owned() } else { secrets.redact(&name_of(state)) },
        sls: state.sls.clone(),
        change,
        ..StateDiff::default()
    }
}

/// The states that differ, in the order of the new run, followed by those that go.
pub(super) fn compare(outlines: &[Outline; 2], secrets: &Secrets) -> Vec<StateDiff> {
    let ([old, new], pairs) = (outlines, pair(outlines.each_ref()));
    let mut successors = vec![None; old.states.len()];
    pairs.iter().enumerate().for_each(|(now, earlier)| earlier.iter().for_each(|it| successors[*it] = Some(now)));
    let comparer = Comparer { old, new, pairs: &pairs, successors: &successors, secrets };
    // A state of a file that the other side could not render is not known to appear or to go.
    let is_known = |it: &OutlinedState| !outlines.iter().any(|side| side.unrendered.contains(&it.state.location.file));

    let mut diffs: Vec<Option<StateDiff>> = Vec::new();
    for (state, pair) in new.states.iter().zip(&pairs) {
        let earlier = pair.map(|index| &old.states[index]);
        diffs.push(comparer.state(earlier, state).filter(|_| earlier.is_some() || is_known(state)));
    }
    add_reactions(new, secrets, &mut diffs);
    comparer.add_moves(&mut diffs);
    let gone = old.states.iter().zip(&successors).filter(|(state, successor)| successor.is_none() && is_known(state));
    diffs.into_iter().flatten().chain(gone.map(|(it, _)| heading(&it.state, StateChange::Removed, secrets))).collect()
}

struct Comparer<'a> {
    old: &'a Outline,
    new: &'a Outline,
    pairs: &'a [Option<usize>],
    /// For each old state, its position on the new side.
    successors: &'a [Option<usize>],
    secrets: &'a Secrets,
}

impl Comparer<'_> {
    fn state(&self, earlier: Option<&OutlinedState>, now: &OutlinedState) -> Option<StateDiff> {
        let both = || earlier.into_iter().chain([now]);
        let compares_content = both().all(|it| it.is_rendered && !it.has_guessed);
        let old_arguments = earlier.map(|it| self.arguments(it, false, compares_content)).unwrap_or_default();
        let new_arguments = self.arguments(now, true, compares_content);
        let error = now.error.as_ref().filter(|_| !now.has_guessed && earlier.is_none_or(|it| it.error != now.error));
        let mut files = differing_files(earlier, now, |it| &it.scripts);
        let is_rendered = both().all(|it| it.is_rendered);
        files.extend(differing_files(earlier, now, if is_rendered { |it| &it.files } else { |it| &it.sources }));
        if is_rendered && !compares_content && earlier.is_some() {
            files.extend(differing_files(earlier, now, |it| &it.sources));
        }
        let is_mended = earlier.is_some_and(|it| it.error.is_some()) && now.error.is_none();
        if earlier.is_some() && old_arguments == new_arguments && files.is_empty() && error.is_none() && !is_mended {
            return None;
        }

        let change = if earlier.is_some() { StateChange::Changed } else { StateChange::Added };
        let mut diff = heading(&now.state, change, self.secrets);
        let hides_all = both().any(|it| has_no_log(&it.state));
        let hides_content =
            hides_all || both().any(|it| is_off(&it.state, "show_changes") || is_off(&it.state, "show_diff"));
        diff.error = error.map(|error| if hides_content { HIDDEN.to_owned() } else { self.secrets.redact(error) });
        let names = old_arguments.keys().chain(new_arguments.keys()).map(Value::to_string).collect::<BTreeSet<_>>();
        for name in
            names.into_iter().filter(|name| earlier.is_some() || !["id", "name", "function"].contains(&name.as_str()))
        {
            let values = [old_arguments.get(&name), new_arguments.get(&name)];
            if values[0] != values[1] {
                let is_hidden =
                    hides_all || (hides_content && values.iter().flatten().any(|it| may_be_content(&name, it)));
                let [from, to] = values.map(|value| value.map(|value| self.shown(&name, value, is_hidden)));
                diff.secret_changed |=
                    from == to || self.has_other_secret(values.map(|it| it.cloned().unwrap_or_default()));
                diff.arguments.push(ArgumentDiff { name, from, to });
            }
        }
        for (name, [old, new]) in files {
            let texts = [old, new].map(text_of);
            if both().any(|it| is_private(&it.state)) {
                texts.iter().for_each(|text| self.secrets.add_from_content(text.as_bytes(), false));
            }
            let text = match (old, new) {
                (Some(_), None) => "The state no longer has this file".to_owned(),
                (Some(old), Some(new)) if has_same_content(old, new) => {
                    format!("The mode goes from {:o} to {:o}", old.mode, new.mode)
                }
                _ if hides_content => "The difference is hidden".to_owned(),
                _ => self.file_diff(old, new),
            };
            let lines =
                |sign| text.lines().filter_map(move |line| line.strip_prefix(sign)).filter(|it| it.contains(HIDDEN));
            // Two lines that look the same differ in what is hidden.
            let removed: BTreeSet<_> = lines('-').collect();
            diff.secret_changed |= lines('+').any(|line| removed.contains(line))
                || old.zip(new).is_some_and(|(old, new)| old.is_secret || new.is_secret)
                || (lines('+').next().is_some() && self.has_other_secret(texts.map(Value::from)));
            diff.files.push(FileDiff { path: self.secrets.redact(name), diff: text });
        }
        Some(diff)
    }

    /// Whether each value holds a secret that the other lacks.
    fn has_other_secret(&self, values: [Value; 2]) -> bool {
        let [old, new] = values.map(|value| BTreeSet::from_iter(self.secrets.within(&map! {"" => value})));
        !old.is_subset(&new) && !new.is_subset(&old)
    }

    fn file_diff(&self, old: Option<&Supplied>, new: Option<&Supplied>) -> String {
        let [before, after] =
            [old, new].map(|file| file.map_or_else(|| Content::from(""), |file| file.content.clone()));
        let is_secret = old.into_iter().chain(new).any(|file| file.is_secret);
        match brine_api::files::diff(&before, &after, self.secrets, is_secret) {
            Ok(text) => text.strip_prefix("--- \n+++ \n").map_or(text.clone(), str::to_owned),
            Err(error) => error.to_string(),
        }
    }

    fn shown(&self, name: &str, value: &Value, is_hidden: bool) -> Value {
        let mut argument = map! {name => if is_hidden { HIDDEN.into() } else { value.clone() }};
        self.secrets.redactor().map(&mut argument, Style::Changes);
        argument.into_iter().next().unwrap_or_default().1
    }

    /// A state's function, arguments and requisites. A requisite on a state that appears or goes is left out, since
    /// that state is listed itself, unless it decides whether this one runs.
    fn arguments(&self, outlined: &OutlinedState, is_new: bool, compares_content: bool) -> Map {
        let (state, side) = (&outlined.state, if is_new { self.new } else { self.old });
        let mut arguments = state.arguments.clone();
        let is_elsewhere = |source: &Value| !source.as_str().is_some_and(|address| address.starts_with("salt://"));
        arguments.entries_mut().retain(|name, value| match name.as_str().unwrap_or_default() {
            "source" | "sources" if value.one_or_many().iter().any(is_elsewhere) => true,
            name => !(compares_content && MAKE_CONTENT.contains(&name)),
        });
        for (_, mode) in
            arguments.entries_mut().iter_mut().filter(|(name, _)| name.as_str().is_some_and(|it| it.ends_with("mode")))
        {
            *mode =
                mode.to_string().parse::<u32>().map_or_else(|_| mode.clone(), |digits| format!("{digits:04}").into());
        }
        arguments.extend([("function", &state.function), ("id", &state.id)]);
        let mut requisites: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (kind, requisite) in
            state.requisites.iter().filter_map(|requisite| Some((requisite.kind.name()?, requisite)))
        {
            let at = requisite.target;
            let successor = if is_new { self.pairs[at].map(|_| at) } else { self.successors[at] };
            if successor.is_some() || ["onchanges", "onfail", "prereq"].iter().any(|start| kind.starts_with(start)) {
                let target = &successor.map_or(&side.states[at], |at| &self.new.states[at]).state;
                requisites.entry(kind).or_default().insert(format!("{}: {}", target.module, target.id));
            }
        }
        arguments.extend(requisites.into_iter().map(|(kind, targets)| (kind, targets.into_iter().collect::<Value>())));
        arguments
    }

    /// Marks as few states as will explain the new order.
    fn add_moves(&self, diffs: &mut [Option<StateDiff>]) {
        let kept: Vec<usize> = (0..self.pairs.len()).filter(|index| self.pairs[*index].is_some()).collect();
        let now: Vec<usize> = self.pairs.iter().flatten().copied().collect();
        if now.is_sorted() {
            return;
        }
        let mut before = now.clone();
        before.sort_unstable();
        let operations = capture_diff_slices(Algorithm::Myers, &before, &now);
        for position in operations.iter().filter(|it| !matches!(it, DiffOp::Equal { .. })).flat_map(DiffOp::new_range) {
            let state = &self.new.states[kept[position]].state;
            let diff = diffs[kept[position]].get_or_insert_with(|| heading(state, StateChange::Moved, self.secrets));
            let previous = position.checked_sub(1).map(|previous| &self.new.states[kept[previous]].state.id);
            diff.moved = Some(previous.map_or("first".to_owned(), |id| format!("after `{}`", self.secrets.redact(id))));
        }
    }
}

/// Both sides are in one store, where a file's path is the hash of its content.
pub(super) fn has_same_content(old: &Supplied, new: &Supplied) -> bool {
    match (&old.content, &new.content) {
        (Content::Stored(old), Content::Stored(new)) => old == new,
        (old, new) => matches!((old.load(), new.load()), (Ok(old), Ok(new)) if old == new),
    }
}

fn text_of(file: Option<&Supplied>) -> String {
    let bytes = file.and_then(|file| file.content.load_within(MAX_DIFFED_BYTES).ok()?).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Whether `show_changes: false` hides the argument.
fn may_be_content(name: &str, value: &Value) -> bool {
    let is_plain = ["id", "name", "function", "user", "group"].contains(&name) || name.ends_with("mode");
    !is_plain && !RequisiteKind::is_name(name) && !matches!(value, Value::Bool(_))
}

fn differing_files<'a>(
    earlier: Option<&'a OutlinedState>,
    now: &'a OutlinedState,
    of: fn(&OutlinedState) -> &[Supplied],
) -> Vec<(&'a str, [Option<&'a Supplied>; 2])> {
    let mut files: BTreeMap<(&str, usize), [Option<&Supplied>; 2]> = BTreeMap::new();
    let (old, new) = (earlier.map_or(&[][..], of), of(now));
    // The one file of a state is the same file under another name, unless it is one of a folder's.
    if let ([old], [new], false) = (old, new, now.state.function == "recurse") {
        files.insert((&new.name, 0), [Some(old), Some(new)]);
    } else {
        for (side, file) in
            [old, new].into_iter().enumerate().flat_map(|(side, files)| files.iter().map(move |file| (side, file)))
        {
            // `file.append` may have several texts for one file.
            let is_free = |number: &usize| files.get(&(&*file.name, *number)).is_none_or(|pair| pair[side].is_none());
            let number = (0..=files.len()).find(is_free).unwrap_or_default();
            files.entry((&file.name, number)).or_default()[side] = Some(file);
        }
    }
    let keeps_modes =
        now.state.arguments.values().any(|value| value.as_str().is_some_and(|it| it.eq_ignore_ascii_case("keep")));
    let is_same = |pair: &[Option<&Supplied>; 2]| match pair {
        [Some(old), Some(new)] => has_same_content(old, new) && (!keeps_modes || old.mode == new.mode),
        _ => false,
    };
    files.into_iter().filter(|(_, pair)| !is_same(pair)).map(|((name, _), pair)| (name, pair)).collect()
}
