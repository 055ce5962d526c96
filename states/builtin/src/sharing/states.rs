//! Events as states.

use brine_api::arguments::Others;
use brine_api::state::Documented;
use brine_api::{Change, Declared, OnWatch, Plan, ReadHandle, Report, Result, State, WriteHandle, arguments};
use brine_host::Effect;
use brine_proto::{Arguments, Map, map};

pub(super) const STATES: &[&dyn Documented] = &[
    &Declared::<SendEvent>::new("event.send", "name: myco/db/ready, data: {port: 5432}")
        .by_position("data preload with_env with_grains with_pillar show_changed"),
    &Declared::<OnWatch<SendEvent>>::new("event.wait", "name: myco/db/restarted").by_position("sfun data"),
];

arguments! {
    /// Sends an event to the master, on every run. A dry run sends none.
    struct SendEvent {
        /// The event's tag.
        name: String,
        /// What the event holds.
        data: Map,
        /// As for the function `event.send`.
        others: Others,
    }
}

struct Sending(Arguments);

impl Change for Sending {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        host.context.call("event.send", self.0.clone()).map(drop)
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}

impl State for SendEvent {
    type Facts = ();
    const REACTS: bool = true;

    fn check(&self, _: &ReadHandle) -> Result<()> {
        Ok(())
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        let changes = map! {"tag" => &self.name, "data" => self.data.clone()};
        let mut named = self.others.0.clone();
        named.entries_mut().retain(|key, _| !key.to_string().starts_with("__"));
        named.extend(changes.clone());
        Ok(Plan::new("The event", "sent")
            .with(Sending(Arguments { positional: Vec::new(), named }), changes)
            .acting_every_time(true))
    }
}
