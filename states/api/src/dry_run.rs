//! The dry run: turns a plan into a prediction, taking account of what earlier states would have changed.

use crate::context::Context;
use crate::handle::WriteHandle;
use crate::outcome::{Outcome, Resource, StateCall};
use crate::plan::Plan;
use brine_host::{Effect, Lack, Result};
use brine_proto::{Map, Value};
use parking_lot::Mutex;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The key of `opts` that marks the templates of a function such as `state.show_sls`.
const ONLY_SHOWS: &str = "__only_shows";

/// The context in which the `state.*` function called `name` runs.
pub fn for_state_function(context: &Context, name: &str) -> Context {
    let mut context = context.clone();
    if name.starts_with("state.show_")
        && let Value::Map(opts) = Arc::make_mut(&mut context.opts)
    {
        opts.insert(ONLY_SHOWS, true);
    }
    context
}

/// Whether a call comes from a dry run, or from a function that only shows states.
pub fn is_preview(context: &Context) -> bool {
    !context.called_directly
        && ["test", ONLY_SHOWS].iter().any(|key| context.opts.get(key).is_some_and(Value::is_truthy))
}

/// A check that failed for lack of something is no failure if an earlier state might have supplied it.
pub(crate) fn predict(context: &Context, call: &StateCall, resources: &[Resource], plan: Result<Plan>) -> Outcome {
    let shared = context.shared::<Mutex<Predicted>>();
    let mut predicted = shared.lock();
    let paths =
        || resources.iter().filter_map(|resource| if let Resource::Path(path) = resource { Some(path) } else { None });
    let mut plan = match plan {
        Ok(plan) => plan,
        Err(error) => {
            let excused = match error.lack() {
                Some(Lack::Folder) => true,
                _ if !call.earlier_changes_pending => false,
                Some(Lack::Path(path)) => predicted.anything || predicted.touches(path),
                _ => predicted.anything || call.dependencies.all().next().is_some(),
            };
            if !excused {
                return Outcome::failed(error.to_string());
            }
            predicted.anything |= paths().next().is_none();
            predicted.trees.extend(paths().cloned());
            return Outcome::pending(format!("Depends on an earlier change: {error}"), Map::new());
        }
    };
    let overtaken = paths().find(|path| call.earlier_changes_pending && predicted.paths.contains(*path));
    for effect in plan.effects() {
        predicted.record(&effect);
    }
    drop(predicted);
    let caveat = plan.take_preparation().map(|preparation| preparation.caveat).filter(|caveat| !caveat.is_empty());
    let mut outcome = plan.predict(&WriteHandle::new(context));
    outcome.comment.extend(caveat.into_iter().flat_map(|caveat| ["\n", caveat]));
    if let Some(path) = overtaken {
        outcome.comment = format!("{}\nDepends on an earlier change to {}", outcome.comment, path.display());
    }
    outcome
}

/// Notes that a state of a dry run would have changed something, and that it is not known what.
pub fn note_unknown_change(context: &Context) {
    context.shared::<Mutex<Predicted>>().lock().anything = true;
}

/// What the earlier states of a dry run would have changed.
#[derive(Default)]
struct Predicted {
    paths: HashSet<PathBuf>,
    trees: HashSet<PathBuf>,
    anything: bool,
}

impl Predicted {
    fn record(&mut self, effect: &Effect) {
        match *effect {
            Effect::None => {}
            Effect::Path(path) => drop(self.paths.insert(path.to_owned())),
            Effect::Tree(path) => {
                self.paths.insert(path.to_owned());
                self.trees.insert(path.to_owned());
            }
            Effect::Unknown => self.anything = true,
        }
    }

    fn touches(&self, path: &Path) -> bool {
        self.paths.contains(path) || path.ancestors().any(|ancestor| self.trees.contains(ancestor))
    }
}
