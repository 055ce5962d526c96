//! What could not be compared for a minion, and whether the change touches it.

use std::collections::BTreeSet;

use brine_proto::text::some_of;
use brine_proto::{Diagnostic, Map, Value};
use brine_run::outline::{Outline, OutlinedState};

use super::compare::pair;
use super::edits::{Edits, is_sls, words};
use crate::simulation::Notes;

/// The folders of the code that an opaque state may run.
const CODE_FOLDERS: [&str; 3] = ["_modules", "_states", "_utils"];
const RENDERERS: [&str; 7] = ["jinja", "mako", "py", "tera", "genshi", "cheetah", "wempy"];
/// An empty answer from the host seldom causes an error that begins in one of these ways.
const MISTAKES: [&str; 4] = ["invalid Jinja", "invalid YAML", "the key `", "No matching sls"];

pub(super) struct Doubt {
    pub(super) what: String,
    /// The edited files and the pillar keys that it may depend on.
    pub(super) touched_by: BTreeSet<String>,
}

impl Doubt {
    pub(super) fn sentence(&self) -> String {
        match Vec::from_iter(&self.touched_by)[..] {
            [] => self.what.clone(),
            ref touched_by => format!("The change to {} may matter: {}", some_of(touched_by, 5), self.what),
        }
    }
}

pub(super) struct Doubts<'a> {
    edits: &'a Edits,
    outlines: &'a [Outline; 2],
    notes: &'a [Notes; 2],
    /// The top-level keys of the pillar that differ.
    keys: BTreeSet<String>,
}

impl<'a> Doubts<'a> {
    pub(super) fn new(edits: &'a Edits, outlines: &'a [Outline; 2], notes: &'a [Notes; 2], pillars: [&Map; 2]) -> Self {
        let keys = pillars.iter().flat_map(|pillar| pillar.keys());
        let keys = keys.filter(|key| pillars[0].entries().get(*key) != pillars[1].entries().get(*key));
        Self { edits, outlines, notes, keys: keys.map(Value::to_string).collect() }
    }

    fn environment_of(&self, path: &str) -> &str {
        self.notes.iter().find_map(|notes| notes.environments.get(path)).map_or("base", String::as_str)
    }

    /// The errors that only the new side has.
    pub(super) fn new_errors(&self) -> impl Iterator<Item = &'a Diagnostic> {
        let [old, new] = self.outlines;
        new.doubts.iter().filter(|error| old.doubts.iter().all(|earlier| earlier.message != error.message))
    }

    /// Whether a new error is the change's own: the file was edited, and asks the host nothing that it did not before.
    pub(super) fn is_mistake(&self, error: &Diagnostic) -> bool {
        let Some(file) = error.location.as_ref().map(|at| &at.file) else { return false };
        let mut questions = self.notes[1].questions.iter().filter(|(asker, _)| asker == file);
        MISTAKES.iter().any(|start| error.message.starts_with(start))
            && self.edits.is_edited(self.environment_of(file), file)
            && questions.all(|question| self.notes[0].questions.contains(question))
    }

    pub(super) fn all(&self) -> Vec<Doubt> {
        let mut doubts = Vec::new();
        for error in self.outlines.iter().flat_map(|outline| &outline.doubts) {
            let touched_by = error.location.as_ref().map(|at| self.of_file(&at.file)).unwrap_or_default();
            let error = Diagnostic { snippet: None, hint: None, ..error.clone() };
            doubts.push(Doubt { what: format!("some states do not compile without the host: {error}"), touched_by });
        }
        for (file, function) in self.notes.iter().flat_map(|notes| &notes.questions) {
            let what = format!("{file} asks the host through `{function}`, which was taken to return nothing");
            doubts.push(Doubt { what, touched_by: self.of_file(file) });
        }
        let [old, new] = self.outlines;
        for (now, earlier) in new.states.iter().zip(pair([old, new])) {
            doubts.extend(self.of_state(earlier.map(|index| &old.states[index]), now));
        }
        let environments: BTreeSet<_> = new.states.iter().map(|it| it.state.saltenv.as_str()).collect();
        let touched_by: BTreeSet<_> =
            environments.iter().flat_map(|saltenv| self.edits.edited_below(saltenv, "_grains")).collect();
        if !touched_by.is_empty() {
            doubts.push(Doubt { what: "both sides have the grains that the minion last sent".to_owned(), touched_by });
        }
        doubts
    }

    /// An SLS file that was compiled is compared by itself. Any other that is named may be included on the host.
    fn of_file(&self, path: &str) -> BTreeSet<String> {
        let (mut touched_by, mut seen, mut waiting) = (BTreeSet::new(), BTreeSet::new(), vec![path.to_owned()]);
        while let Some(file) = waiting.pop() {
            let uses = self.edits.used_by_file(self.environment_of(path), &file);
            touched_by.extend(uses.edited.iter().cloned().chain(self.keys_where(|key| uses.words.contains(key))));
            let left_out = uses.sls_files.iter().filter(|it| !self.notes[1].environments.contains_key(*it));
            waiting.extend(left_out.filter(|it| seen.insert((*it).clone())).cloned());
        }
        touched_by
    }

    fn keys_where(&self, is_read: impl Fn(&str) -> bool) -> Vec<String> {
        self.keys.iter().filter(|key| is_read(key)).map(|key| format!("the pillar's `{key}`")).collect()
    }

    fn of_state(&self, earlier: Option<&OutlinedState>, now: &OutlinedState) -> Option<Doubt> {
        let OutlinedState { state, error, .. } = now;
        let (id, saltenv) = (&state.id, &state.saltenv);
        let template = state.arguments.get("template").and_then(Value::as_str).filter(|it| RENDERERS.contains(it));
        let cause = error.as_deref().filter(|_| now.has_guessed || earlier.is_some_and(|it| it.error == *error));
        // The flag says whether it is worth a mention even if the change does not touch it.
        let (what, is_always_listed) = match cause.and_then(|cause| cause.lines().next()) {
            Some(cause) => (format!("`{id}` is compared only as it is written: {cause}"), true),
            None if error.is_some() => return None,
            None if !now.is_rendered && template.is_some() => (format!("the template of `{id}` is not rendered"), true),
            None if now.is_opaque => (format!("`{id}` runs code that may read anything"), false),
            None if now.has_late_inputs || (!now.is_rendered && !now.sources.is_empty()) => {
                (format!("what `{id}` reads is known only when it runs"), false)
            }
            None => return None,
        };
        let text = Value::Map(state.arguments.clone()).to_string();
        let mut own_words: BTreeSet<_> = words(&text).map(str::to_owned).collect();
        let mut touched_by = BTreeSet::new();
        for path in self.edits.named_in(saltenv, &state.location.file, &text) {
            // A word that happens to name an SLS file means nothing, unless the state can apply that file.
            if now.is_opaque && is_sls(&path) {
                touched_by.extend(self.of_file(&path));
            } else if !is_sls(&path) {
                let uses = self.edits.used_by_file(saltenv, &path);
                touched_by.extend(uses.edited.iter().cloned());
                own_words.extend(uses.words.iter().filter(|word| self.keys.contains(*word)).cloned());
            }
        }
        let reads_pillar = is_always_listed || now.has_late_inputs;
        touched_by.extend(self.keys_where(|key| now.is_opaque || (reads_pillar && own_words.contains(key))));
        if now.is_opaque {
            touched_by.extend(CODE_FOLDERS.iter().flat_map(|folder| self.edits.edited_below(saltenv, folder)));
        }
        // The difference of its own sources is shown.
        touched_by.retain(|path| now.sources.iter().all(|file| file.name.strip_prefix("salt://") != Some(path)));
        (is_always_listed || !touched_by.is_empty()).then_some(Doubt { what, touched_by })
    }
}
