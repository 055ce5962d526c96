//! A plan is a list of changes. A dry run reads it, and a real run carries it out.

use std::fmt::Display;

use brine_host::packages::Installation;
use brine_host::{Effect, HostChange, Result};
use brine_proto::{Map, Value};

use crate::handle::WriteHandle;
use crate::outcome::Outcome;
use crate::state::Installs;

/// How often a plan that may uncover more work is made and applied.
const MAX_PASSES: usize = 3;

/// One thing to do to the host. It decides nothing that the plan has not.
pub trait Change {
    /// `report` is for what is only known afterwards, such as a command's output.
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()>;

    /// What it does, in one line, which the plan cases compare. Without this, the name of its type.
    fn describe(&self) -> String {
        std::any::type_name::<Self>().rsplit("::").next().unwrap_or_default().to_owned()
    }

    fn effect(&self) -> Effect<'_> {
        Effect::Unknown
    }

    /// See [`HostChange::installation`].
    fn installation(&self) -> Option<Installation> {
        None
    }

    /// For an opaque change, whose dry run is not simply "would change".
    fn predict(&self, _host: &WriteHandle) -> Option<Outcome> {
        None
    }
}

impl<T: HostChange> Change for T {
    fn describe(&self) -> String {
        HostChange::describe(self)
    }

    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        HostChange::apply(self, &host.writer(), &mut report.changes)
    }

    fn effect(&self) -> Effect<'_> {
        HostChange::effect(self)
    }

    fn installation(&self) -> Option<Installation> {
        HostChange::installation(self)
    }
}

#[derive(Default)]
pub struct Report {
    pub changes: Map,
    /// Replaces the plan's own comment.
    pub comment: Option<String>,
}

struct Step {
    change: Box<dyn Change>,
    predicted: Map,
    /// What a real run reports; `None` if that is the same as `predicted`.
    reported: Option<Map>,
}

/// Work that is no change in itself, but after which a check sees more: fetching package lists, or commits.
pub(crate) struct Preparation {
    pub change: Box<dyn Change>,
    /// A note for a dry run, which skips the preparation and so may predict wrongly.
    pub caveat: &'static str,
}

/// Adds a step's changes to those of the earlier steps. Lists under one key, such as `removed`, are joined.
fn gather(all: &mut Map, changes: Map) {
    for (key, value) in changes {
        match (all.entries_mut().get_mut(&key), value) {
            (Some(Value::List(earlier)), Value::List(more)) => earlier.extend(more),
            (Some(Value::Map(earlier)), Value::Map(more)) => earlier.merge(more),
            (_, value) => drop(all.insert(key, value)),
        }
    }
}

/// The changes of two passes as one. What changed in both goes from its first old value to its last new one.
fn across_passes(mut earlier: Map, mut later: Map) -> Map {
    for (key, change) in later.entries_mut().iter_mut() {
        let first = earlier.entries_mut().get(key).and_then(|change| change.get("old"));
        if let (Value::Map(change), Some(first)) = (change, first) {
            change.insert("old", first.clone());
        }
    }
    gather(&mut earlier, later);
    earlier
}

/// Each change on a line of its own. A diff keeps its line ends, which the search for secrets relies on.
fn as_lines(changes: &Map, path: &str) -> String {
    let line = |(key, value): (&Value, &Value)| match value {
        Value::Map(inner) => as_lines(inner, &format!("{path}{key}: ")),
        other => format!("\n{path}{key}: {other}"),
    };
    changes.iter().map(line).collect()
}

pub struct Plan {
    subject: String,
    participle: String,
    settled: Option<String>,
    steps: Vec<Step>,
    preparation: Option<Preparation>,
    still_reacts: bool,
    acts_every_time: bool,
    may_uncover_more: bool,
}

impl Plan {
    /// Its comments read "`subject` `participle`" and "`subject` would be `participle`".
    pub fn new(subject: impl Display, participle: impl Into<String>) -> Self {
        let (subject, participle) = (subject.to_string(), participle.into());
        Self {
            subject,
            participle,
            settled: None,
            steps: Vec::new(),
            preparation: None,
            still_reacts: false,
            acts_every_time: false,
            may_uncover_more: false,
        }
    }

    pub fn nothing(comment: impl Into<String>) -> Self {
        Self { settled: Some(comment.into()), ..Self::new("", "") }
    }

    pub fn add(&mut self, change: impl Change + 'static, changes: Map) {
        self.steps.push(Step { change: Box::new(change), predicted: changes, reported: None });
    }

    /// Adds a change that a real run reports in other words than a dry run.
    pub fn add_as(&mut self, change: impl Change + 'static, predicted: Map, reported: Map) {
        self.steps.push(Step { change: Box::new(change), predicted, reported: Some(reported) });
    }

    pub fn with(mut self, change: impl Change + 'static, changes: Map) -> Self {
        self.add(change, changes);
        self
    }

    /// Adds a change that writes its own report.
    pub fn with_self_reporting(mut self, change: impl Change + 'static, predicted: Map) -> Self {
        self.add_as(change, predicted, Map::new());
        self
    }

    /// The steps of `other`, under this plan's wording.
    pub fn then(mut self, other: Self) -> Self {
        self.extend(other);
        self
    }

    pub fn extend(&mut self, other: Self) {
        self.steps.extend(other.steps);
        self.acts_every_time |= other.acts_every_time;
        self.may_uncover_more |= other.may_uncover_more;
    }

    /// Has a real run make `change` first, and then check and plan again.
    pub fn after(self, change: Option<impl Change + 'static>, caveat: &'static str) -> Self {
        Self { preparation: change.map(|change| Preparation { change: Box::new(change), caveat }), ..self }
    }

    pub(crate) fn take_preparation(&mut self) -> Option<Preparation> {
        self.preparation.take()
    }

    /// The plan to apply: this one, or what `replan` gives after this one's preparation.
    pub(crate) fn prepared(mut self, host: &WriteHandle, replan: impl FnOnce() -> Result<Self>) -> Result<Self> {
        let Some(preparation) = self.take_preparation() else { return Ok(self) };
        preparation.change.apply(host, &mut Report::default())?;
        replan()
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn installs(&self) -> Installs {
        match &self.steps[..] {
            _ if self.preparation.is_some() => Installs::Other,
            [] => Installs::Nothing,
            [only] => only.change.installation().map_or(Installs::Other, |it| Installs::Only(Box::new(it))),
            _ => Installs::Other,
        }
    }

    /// See [`Outcome::still_reacts`].
    pub fn still_reacting(self, still_reacts: bool) -> Self {
        Self { still_reacts, ..self }
    }

    /// Marks a plan that the state would make again even after it succeeded, so that no second check can confirm it.
    pub fn acting_every_time(self, acts_every_time: bool) -> Self {
        Self { acts_every_time, ..self }
    }

    /// Marks a plan whose changes may reveal more work, as a package does that adds a repository.
    pub fn uncovering_more(self, may_uncover_more: bool) -> Self {
        Self { may_uncover_more, ..self }
    }

    pub(crate) fn describe(&self) -> Vec<String> {
        let preparation = self.preparation.iter().map(|preparation| &preparation.change);
        preparation.chain(self.steps.iter().map(|step| &step.change)).map(|change| change.describe()).collect()
    }

    pub(crate) fn effects(&self) -> impl Iterator<Item = Effect<'_>> {
        self.steps.iter().map(|step| step.change.effect())
    }

    fn unchanged(self) -> Outcome {
        Outcome::unchanged(self.settled.unwrap_or_else(|| format!("{} is in the correct state", self.subject)))
    }

    pub(crate) fn predict(self, host: &WriteHandle) -> Outcome {
        if self.is_empty() {
            return self.unchanged();
        }
        let mut changes = Map::new();
        for step in self.steps {
            if let Some(outcome) = step.change.predict(host) {
                return outcome;
            }
            gather(&mut changes, step.predicted);
        }
        let comment = format!("{} would be {}", self.subject, self.participle);
        Outcome { still_reacts: self.still_reacts, ..Outcome::pending(comment, changes) }
    }

    /// Applies the plan, and fails if what `replan` gives afterwards still has something to do.
    pub(crate) fn apply_and_confirm(self, host: &WriteHandle, replan: impl Fn() -> Result<Self>) -> Outcome {
        let passes = if self.may_uncover_more { MAX_PASSES } else { 1 };
        self.apply_in_passes(host, &replan, passes)
    }

    fn apply_in_passes(self, host: &WriteHandle, replan: &impl Fn() -> Result<Self>, passes: usize) -> Outcome {
        let needs_confirming = !self.is_empty() && !self.acts_every_time;
        let outcome = self.apply(host);
        if !needs_confirming || outcome.result != Some(true) {
            return outcome;
        }
        let doubt = match replan() {
            Ok(plan) if plan.is_empty() || plan.acts_every_time => return outcome,
            Ok(plan) if passes > 1 && !outcome.changes.is_empty() => {
                let next = plan.apply_in_passes(host, replan, passes - 1);
                return Outcome { changes: across_passes(outcome.changes, next.changes), ..next };
            }
            Ok(plan) => {
                let mut pending = Map::new();
                plan.steps.into_iter().for_each(|step| gather(&mut pending, step.predicted));
                format!("{} is still to be {}{}", plan.subject, plan.participle, as_lines(&pending, ""))
            }
            Err(error) => error.to_string(),
        };
        let comment = format!("The change was made, but a second check does not confirm it. {doubt}");
        Outcome { changes: outcome.changes, ..Outcome::failed(comment) }
    }

    fn apply(self, host: &WriteHandle) -> Outcome {
        if self.is_empty() {
            return self.unchanged();
        }
        let mut report = Report::default();
        // Steps such as making a parent folder are only worth a mention if the state then fails.
        let mut unmentioned = Map::new();
        for step in self.steps {
            if let Err(error) = host.context.check_running().and_then(|()| step.change.apply(host, &mut report)) {
                report.changes.extend(unmentioned);
                return Outcome { changes: report.changes, ..Outcome::failed(error.to_string()) };
            }
            let changes = step.reported.unwrap_or(step.predicted);
            if let (true, Effect::Path(path) | Effect::Tree(path)) = (changes.is_empty(), step.change.effect()) {
                unmentioned.insert(path.display().to_string(), "changed");
            }
            gather(&mut report.changes, changes);
        }
        let comment = report.comment.unwrap_or_else(|| format!("{} {}", self.subject, self.participle));
        Outcome { still_reacts: self.still_reacts, ..Outcome::changed(comment, report.changes) }
    }

    /// Applies the plan for an execution function that has no check of its own, and returns its changes.
    pub fn carry_out(self, host: &WriteHandle) -> Result<Map> {
        self.apply(host).into_changes()
    }
}
