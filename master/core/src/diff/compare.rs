//! Finds how two versions of a minion's states differ, and words that without secrets.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use brine_api::Supplied;
use brine_compile::{RequisiteKind, State};
use brine_host::content::Content;
use brine_master_api::views::{ArgumentDiff, FileDiff, StateChange, StateDiff};
use brine_proto::job::HIDDEN;
use brine_proto::{Map, Value, map};
use brine_run::outline::{Outline, OutlinedState};
use brine_secrets::{Secrets, Style};
use similar::{Algorithm, DiffOp, capture_diff_slices};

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
    // A state whose name has changed is still the same state, once those with equal names are paired.
    for with_name in [true, false] {
        let key =
            |it: &OutlinedState| (it.state.id.clone(), it.state.module.clone(), with_name.then(|| name_of(&it.state)));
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

fn name_of(state: &State) -> String {
    state.arguments.get("name").map(Value::to_string).unwrap_or_default()
}

fn is_off(state: &State, argument: &str) -> bool {
    state.arguments.get(argument).is_some_and(|value| !value.is_truthy())
}

fn has_no_log(state: &State) -> bool {
    state.arguments.get("no_log").is_some_and(Value::is_truthy)
}

/// The states that differ, in the order of the new run, followed by those that go.
pub(super) fn compare(outlines: &[Outline; 2], secrets: &Secrets, unknown: &mut BTreeSet<String>) -> Vec<StateDiff> {
    let ([old, new], pairs) = (outlines, pair(outlines.each_ref()));
    let mut is_kept = vec![false; old.states.len()];
    pairs.iter().flatten().for_each(|index| is_kept[*index] = true);
    let comparer = Comparer { old, new, pairs: &pairs, is_kept: &is_kept, secrets };
    // A state of a file that the other side could not render is not known to appear or to go.
    let is_known = |it: &OutlinedState| !outlines.iter().any(|side| side.unrendered.contains(&it.state.location.file));

    let mut diffs: Vec<Option<StateDiff>> = Vec::new();
    for (state, pair) in new.states.iter().zip(&pairs) {
        let earlier = pair.map(|index| &old.states[index]);
        unknown.extend(doubt(earlier, state).map(|doubt| secrets.redact(&doubt)));
        diffs.push(comparer.state(earlier, state).filter(|_| earlier.is_some() || is_known(state)));
    }
    comparer.add_reactions(&mut diffs);
    comparer.add_moves(&mut diffs);
    let gone = old.states.iter().zip(&is_kept).filter(|(state, is_kept)| !**is_kept && is_known(state));
    diffs.into_iter().flatten().chain(gone.map(|(it, _)| comparer.heading(&it.state, StateChange::Removed))).collect()
}

/// What could not be compared of a state.
fn doubt(earlier: Option<&OutlinedState>, now: &OutlinedState) -> Option<String> {
    let OutlinedState { state, error, .. } = now;
    match error.as_deref().and_then(|error| error.lines().next()) {
        Some(cause) if now.has_guessed || earlier.is_some_and(|earlier| earlier.error == *error) => {
            Some(format!("`{}` is compared only as it is written: {cause}", state.id))
        }
        None if !now.is_rendered && state.arguments.get("template").is_some_and(Value::is_truthy) => {
            Some(format!("the template of `{}` is not rendered", state.id))
        }
        _ => None,
    }
}

struct Comparer<'a> {
    old: &'a Outline,
    new: &'a Outline,
    pairs: &'a [Option<usize>],
    /// For each old state, whether the new side has it.
    is_kept: &'a [bool],
    secrets: &'a Secrets,
}

impl Comparer<'_> {
    fn heading(&self, state: &State, change: StateChange) -> StateDiff {
        StateDiff {
            id: self.secrets.redact(&state.id),
            function: format!("{}.{}", state.module, state.function),
            name: if has_no_log(state) { HIDDEN.to_owned() } else { self.secrets.redact(&name_of(state)) },
            sls: state.sls.clone(),
            change,
            ..StateDiff::default()
        }
    }

    fn state(&self, earlier: Option<&OutlinedState>, now: &OutlinedState) -> Option<StateDiff> {
        let both = || earlier.into_iter().chain([now]);
        let compares_content = both().all(|it| it.is_rendered && !it.has_guessed);
        let old_arguments = earlier.map(|it| self.arguments(it, false, compares_content)).unwrap_or_default();
        let new_arguments = self.arguments(now, true, compares_content);
        let error = now.error.as_ref().filter(|_| !now.has_guessed && earlier.is_none_or(|it| it.error != now.error));
        // The sources of a template that fails cannot be compared with what it used to give.
        let files =
            if both().all(|it| it.is_rendered == now.is_rendered) { differing_files(earlier, now) } else { Vec::new() };
        let is_mended = earlier.is_some_and(|it| it.error.is_some()) && now.error.is_none();
        if earlier.is_some() && old_arguments == new_arguments && files.is_empty() && error.is_none() && !is_mended {
            return None;
        }

        let mut diff =
            self.heading(&now.state, if earlier.is_some() { StateChange::Changed } else { StateChange::Added });
        let hides_all = both().any(|it| has_no_log(&it.state));
        let hides_content =
            hides_all || both().any(|it| is_off(&it.state, "show_changes") || is_off(&it.state, "show_diff"));
        diff.error = error.map(|error| if hides_content { HIDDEN.to_owned() } else { self.secrets.redact(error) });
        let names = old_arguments.keys().chain(new_arguments.keys()).map(Value::to_string).collect::<BTreeSet<_>>();
        for name in names.into_iter().filter(|name| earlier.is_some() || !["name", "function"].contains(&name.as_str()))
        {
            let values = [old_arguments.get(&name), new_arguments.get(&name)];
            if values[0] != values[1] {
                let is_hidden = hides_all || (hides_content && MAKE_CONTENT.contains(&name.as_str()));
                let [from, to] = values.map(|value| value.map(|value| self.shown(&name, value, is_hidden)));
                diff.secret_changed |= from == to;
                diff.arguments.push(ArgumentDiff { name, from, to });
            }
        }
        for (name, [old, new]) in files {
            let text = match (old, new) {
                (Some(_), None) => "The state no longer has this file".to_owned(),
                (Some(old), Some(new)) if has_same_content(old, new) => {
                    format!("The mode goes from {:o} to {:o}", old.mode, new.mode)
                }
                _ if hides_content => "The difference is hidden".to_owned(),
                _ => self.file_diff(old, new),
            };
            diff.secret_changed |=
                old.is_some() && text.lines().any(|line| line.starts_with('+') && line.contains(HIDDEN));
            diff.files.push(FileDiff { path: self.secrets.redact(name), diff: text });
        }
        Some(diff)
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
    /// that state is listed itself.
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
        arguments.insert("function", &state.function);
        let mut requisites: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (kind, requisite) in
            state.requisites.iter().filter_map(|requisite| Some((requisite.kind.name()?, requisite)))
        {
            let (target, is_on_both_sides) = (
                &side.states[requisite.target].state,
                if is_new { self.pairs[requisite.target].is_some() } else { self.is_kept[requisite.target] },
            );
            if is_on_both_sides {
                requisites.entry(kind).or_default().insert(format!("{}: {}", target.module, target.id));
            }
        }
        arguments.extend(requisites.into_iter().map(|(kind, targets)| (kind, targets.into_iter().collect::<Value>())));
        arguments
    }

    /// Notes what a run would do because of the changes: restart a service, or run a command.
    fn add_reactions(&self, diffs: &mut [Option<StateDiff>]) {
        let acts = |diff: &StateDiff| {
            let is_own = |argument: &ArgumentDiff| !RequisiteKind::is_name(&argument.name);
            let has_changed =
                !diff.files.is_empty() || diff.arguments.iter().any(is_own) || diff.change == StateChange::Added;
            diff.error.is_none() && (has_changed || !diff.triggered_by.is_empty())
        };
        // `listen` and `prereq` look ahead, so one pass is not enough.
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for (index, outlined) in self.new.states.iter().enumerate() {
                for requisite in &outlined.state.requisites {
                    let passes_change_on = match requisite.kind {
                        RequisiteKind::Watch | RequisiteKind::WatchAny | RequisiteKind::Listen => outlined.reacts,
                        RequisiteKind::OnChanges | RequisiteKind::OnChangesAny | RequisiteKind::Prereq => true,
                        _ => false,
                    };
                    let trigger = diffs[requisite.target].as_ref().filter(|diff| passes_change_on && acts(diff));
                    let Some(id) = trigger.map(|diff| diff.id.clone()) else { continue };
                    let diff =
                        diffs[index].get_or_insert_with(|| self.heading(&outlined.state, StateChange::Triggered));
                    if !diff.triggered_by.contains(&id) {
                        diff.triggered_by.push(id);
                        has_grown = true;
                    }
                    let is_reaction = !matches!(
                        requisite.kind,
                        RequisiteKind::OnChanges | RequisiteKind::OnChangesAny | RequisiteKind::Prereq
                    );
                    if is_reaction && diff.function == "service.running" {
                        let reloads = outlined.state.arguments.get("reload").is_some_and(Value::is_truthy);
                        diff.service = Some(if reloads { "reload" } else { "restart" }.to_owned());
                    }
                }
            }
        }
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
            let diff = diffs[kept[position]].get_or_insert_with(|| self.heading(state, StateChange::Moved));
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

fn differing_files<'a>(
    earlier: Option<&'a OutlinedState>,
    now: &'a OutlinedState,
) -> Vec<(&'a str, [Option<&'a Supplied>; 2])> {
    let mut files: BTreeMap<(&str, usize), [Option<&Supplied>; 2]> = BTreeMap::new();
    let (old, new) = (earlier.map_or(&[][..], |it| &it.files), &now.files[..]);
    if let ([old], [new]) = (old, new) {
        // The one file of a state is the same file under another name.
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
