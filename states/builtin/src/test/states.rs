//! States that touch nothing, for trying out requisites and for checking pillar.

use std::sync::Arc;

use brine_api::state::Documented;
use brine_api::{
    Change, Declared, Error, Neighbour, Outcome, Plan, ReadHandle, Report, Result, State, WriteHandle, arguments,
    choice, fail,
};
use brine_host::Effect;
use brine_proto::{Map, Value, map};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<Nop>::new("test.nop", "name: anchor"),
    &Declared::<SucceedWithoutChanges>::new("test.succeed_without_changes", "name: fine"),
    &Declared::<SucceedWithChanges>::new("test.succeed_with_changes", "name: trigger"),
    &Declared::<FailWithoutChanges>::new("test.fail_without_changes", "name: unsupported, comment: Needs Debian"),
    &Declared::<FailWithChanges>::new("test.fail_with_changes", "name: broken"),
    &Declared::<Configurable>::new("test.configurable_test_state", "name: quiet, changes: False, comment: All well")
        .by_position("changes result comment warnings allow_test_mode_failure"),
    &Declared::<Notification>::new("test.show_notification", "name: reminder, text: Reboot when convenient")
        .by_position("text"),
    &Declared::<CheckPillar>::new("test.check_pillar", "name: settings, present: [db], integer: ['db:port']")
        .by_position("present boolean integer string listing dictionary"),
];

/// A change that only reports an outcome, and does nothing.
struct FakeChange {
    succeeds: bool,
    changes: Map,
    comment: String,
    /// The result of a dry run.
    predicted: Option<bool>,
}

impl Change for FakeChange {
    fn apply(&self, _: &WriteHandle, report: &mut Report) -> Result<()> {
        *report = Report { changes: self.changes.clone(), comment: Some(self.comment.clone()) };
        if self.succeeds { Ok(()) } else { Err(Error::new(&self.comment)) }
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }

    fn predict(&self, _: &WriteHandle) -> Option<Outcome> {
        Some(Outcome { result: self.predicted, ..Outcome::changed(&self.comment, self.changes.clone()) })
    }
}

impl FakeChange {
    fn new(succeeds: bool, changes: bool, comment: Option<String>) -> Self {
        let comment = comment.unwrap_or_else(|| if succeeds { "Success!" } else { "Failure!" }.to_owned());
        let predicted = (!changes).then_some(succeeds);
        let pretended = map! {"testing" => map! {"old" => "Unchanged", "new" => "Something pretended to change"}};
        Self { succeeds, changes: if changes { pretended } else { Map::new() }, comment, predicted }
    }

    fn plan(self) -> Plan {
        Plan::new("", "").with(self, Map::new()).acting_every_time(true)
    }
}

fn reaction(triggers: &[Neighbour]) -> Plan {
    let names: Value = triggers.iter().map(|trigger| format!("{}: {}", trigger.module, trigger.id)).collect();
    let changes = map! {"Requisites with changes" => names};
    FakeChange { succeeds: true, changes, comment: "Watch statement fired.".into(), predicted: Some(true) }.plan()
}

macro_rules! fixed_outcome {
    ($(#[doc = $doc:literal])* $name:ident, succeeds: $succeeds:literal, changes: $changes:literal) => {
        arguments! {
            $(#[doc = $doc])*
            struct $name {
                /// The comment of the result: text, or a list of lines.
                comment: Option<Vec<String>>,
            }
        }

        impl State for $name {
            type Facts = ();
            const REACTS: bool = true;

            fn check(&self, _: &ReadHandle) -> Result<()> {
                Ok(())
            }

            fn plan(&self, (): ()) -> Result<Plan> {
                Ok(FakeChange::new($succeeds, $changes, self.comment.as_ref().map(|lines| lines.join("\n"))).plan())
            }

            fn react(&self, _: &ReadHandle, triggers: &[Neighbour]) -> Result<Plan> {
                Ok(reaction(triggers))
            }
        }
    };
}

fixed_outcome! {
    /// Does nothing. It gives other states something to require, or to `use` arguments from.
    Nop, succeeds: true, changes: false
}
fixed_outcome! {
    /// Succeeds and reports no change.
    SucceedWithoutChanges, succeeds: true, changes: false
}
fixed_outcome! {
    /// Succeeds and reports a change, on every run.
    SucceedWithChanges, succeeds: true, changes: true
}
fixed_outcome! {
    /// Fails and reports no change, in a dry run too.
    FailWithoutChanges, succeeds: false, changes: false
}
fixed_outcome! {
    /// Fails and reports a change. A dry run shows it as pending.
    FailWithChanges, succeeds: false, changes: true
}

choice! {
    enum Toss { Yes = "true", No = "false", Random = "random" }
}

impl Toss {
    fn result(self) -> bool {
        self == Self::Yes || (self == Self::Random && fastrand::bool())
    }
}

arguments! {
    /// Gives the outcome that its arguments describe.
    struct Configurable {
        /// Whether to report a change.
        changes: Toss = true,
        /// Whether to succeed.
        result: Toss = true,
        /// The comment of the result: text, or a list of lines.
        comment: Vec<String>,
        /// Warnings to show.
        warnings: Vec<String>,
        /// Fail in a dry run too, if `result` is false.
        allow_test_mode_failure: bool,
    }
}

impl State for Configurable {
    type Facts = (bool, bool);
    const REACTS: bool = true;

    fn check(&self, host: &ReadHandle) -> Result<(bool, bool)> {
        for warning in &self.warnings {
            host.context.warn(warning);
        }
        Ok((self.result.result(), self.changes.result()))
    }

    fn plan(&self, (succeeds, changes): (bool, bool)) -> Result<Plan> {
        let predicted =
            if self.allow_test_mode_failure && !succeeds { Some(false) } else { (!changes).then_some(true) };
        Ok(FakeChange { predicted, ..FakeChange::new(succeeds, changes, Some(self.comment.join("\n"))) }.plan())
    }

    fn react(&self, _: &ReadHandle, triggers: &[Neighbour]) -> Result<Plan> {
        Ok(reaction(triggers))
    }
}

arguments! {
    /// Shows a message as its comment.
    struct Notification {
        /// The message: text, or a list of lines.
        text: Vec<String>,
    }
}

impl State for Notification {
    type Facts = ();
    const REACTS: bool = true;

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.text.is_empty() {
            fail!("`test.show_notification` needs the argument `text`");
        }
        Ok(())
    }

    fn check(&self, _: &ReadHandle) -> Result<()> {
        Ok(())
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        Ok(Plan::nothing(self.text.join("\n")))
    }

    fn react(&self, _: &ReadHandle, triggers: &[Neighbour]) -> Result<Plan> {
        Ok(reaction(triggers))
    }
}

arguments! {
    /// Fails unless the pillar has the given keys, of the given types. Keys may be paths such as `db:port`.
    struct CheckPillar {
        /// Keys that must be there.
        present: Vec<String>,
        /// Keys that must hold a boolean.
        boolean: Vec<String>,
        /// Keys that must hold an integer.
        integer: Vec<String>,
        /// Keys that must hold text.
        string: Vec<String>,
        /// Keys that must hold a list.
        listing: Vec<String>,
        /// Keys that must hold a mapping.
        dictionary: Vec<String>,
        /// Name the keys that passed, too.
        verbose: bool,
    }
}

impl State for CheckPillar {
    type Facts = Arc<Value>;

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![self.check(host).and_then(|pillar| self.plan(pillar)).map(drop)]
    }

    fn check(&self, host: &ReadHandle) -> Result<Arc<Value>> {
        host.context.pillar()
    }

    fn plan(&self, pillar: Arc<Value>) -> Result<Plan> {
        let wanted = [
            (&self.present, None),
            (&self.boolean, Some(Value::Bool(true))),
            (&self.integer, Some(Value::Int(0))),
            (&self.string, Some("".into())),
            (&self.listing, Some(Value::List(Vec::new()))),
            (&self.dictionary, Some(Map::new().into())),
        ];
        let (mut lines, mut failed) = (Vec::new(), false);
        for (keys, sample) in wanted {
            for key in keys {
                let complaint = match (pillar.traverse(key, ":"), sample.as_ref().map(Value::kind)) {
                    (None, _) => Some("is missing".to_owned()),
                    (Some(found), Some(kind)) if found.kind() != kind => {
                        Some(format!("holds {}, not {kind}", found.kind()))
                    }
                    _ => None,
                };
                failed |= complaint.is_some();
                lines.extend(
                    complaint
                        .or(self.verbose.then(|| "is fine".into()))
                        .map(|verdict| format!("Pillar key {key} {verdict}")),
                );
            }
        }
        if failed {
            fail!("{}", lines.join("\n"));
        }
        Ok(Plan::nothing(lines.join("\n")))
    }
}
