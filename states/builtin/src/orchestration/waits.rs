//! The steps that wait for minions.

use std::time::{Duration, Instant};

use brine_api::orchestration::FleetEvent;
use brine_api::{Change, Context, Error, Plan, ReadHandle, Report, Result, State, WriteHandle, arguments, fail};
use brine_host::Effect;
use brine_proto::duration::describe;
use brine_proto::{Map, MinionId, Value, glob, map};

use super::{orchestrator, some_of};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Calls `look` until it has emptied `missing`.
fn wait(
    context: &Context,
    what: &str,
    timeout: Duration,
    missing: &mut Vec<String>,
    mut look: impl FnMut(&mut Vec<String>) -> Result<()>,
) -> Result<()> {
    let started = Instant::now();
    loop {
        look(missing)?;
        if missing.is_empty() {
            return Ok(());
        }
        let reason = format!("{what} {}", some_of(&*missing));
        if started.elapsed() >= timeout {
            fail!("Timeout value reached: waited {} for {reason}", describe(timeout));
        }
        context.job.observer.waiting(context.host.task, Some(&reason));
        context.sleep(LOOK_INTERVAL)?;
    }
}

arguments! {
    /// Waits until each of some minions has sent an event.
    ///
    /// Events count from the start of the orchestration, so none is missed while an earlier step ends, except those
    /// that an earlier wait has used. A minion that connects counts as sending `salt/minion/ID/start`.
    #[derive(Clone)]
    pub(super) struct ForEvent {
        /// A glob on the event's tag.
        name: String,
        /// What to wait for.
        id_list: Vec<String>,
        /// The key in the event's data that is held against `id_list`. `id` is always the minion that sent it.
        event_id: String = "id",
        /// How long to wait.
        timeout: Duration = 300,
    }
}

impl ForEvent {
    fn ids_in(&self, event: &FleetEvent) -> Vec<String> {
        match self.event_id.as_str() {
            _ if !glob::matches(&self.name, &event.tag) => Vec::new(),
            "id" => vec![event.origin.to_string()],
            key => event.data.get(key).into_iter().flat_map(Value::one_or_many).map(Value::to_string).collect(),
        }
    }
}

impl Change for ForEvent {
    fn apply(&self, host: &WriteHandle, report: &mut Report) -> Result<()> {
        let master = orchestrator(host.context)?;
        let used_before = master.used_events();
        let (mut position, mut missing, mut matching) = (None, self.id_list.clone(), Vec::new());
        let what = format!("the event {} from", self.name);
        let waited = wait(host.context, &what, self.timeout, &mut missing, |missing| {
            while let Some(events) = master.next_events(&mut position)? {
                for event in events.iter().filter(|event| !used_before.contains(&event.position)) {
                    let ids = self.ids_in(event);
                    matching.extend(ids.iter().any(|id| self.id_list.contains(id)).then_some(event.position));
                    missing.retain(|id| !ids.contains(id));
                }
                host.context.check_running()?;
            }
            Ok(())
        });
        let waited = waited.and(master.use_events(host.context, matching));
        let seen: Value = self.id_list.iter().filter(|id| !missing.contains(id)).collect();
        if seen.is_truthy() {
            report.changes = map! {"minions_seen" => seen};
        }
        report.comment = Some("All events seen.".to_owned());
        waited
    }

    fn effect(&self) -> Effect<'_> {
        Effect::None
    }
}

impl State for ForEvent {
    type Facts = ();
    const INERT: &[&str] = &["node"];
    const OWNS: &[&str] = &["timeout"];

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.id_list.is_empty() {
            fail!("`salt.wait_for_event` needs the argument `id_list`");
        }
        Ok(())
    }

    fn check(&self, host: &ReadHandle) -> Result<()> {
        orchestrator(host.context).map(drop)
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        Ok(Plan::new(format_args!("The event {}", self.name), "awaited")
            .with_self_reporting(self.clone(), Map::new())
            .acting_every_time(true))
    }
}

arguments! {
    /// Waits until some minions are accepted and connected, so that the next step can target them. It accepts no key.
    #[derive(Clone)]
    pub(super) struct ForMinions {
        /// The minion's id, if there is no `id_list`.
        name: String,
        /// The minions' ids.
        id_list: Vec<String>,
        /// How long to wait.
        timeout: Duration = 300,
    }
}

impl ForMinions {
    fn absent(&self, context: &Context) -> Result<Vec<String>> {
        let master = orchestrator(context)?;
        let ids = if self.id_list.is_empty() { std::slice::from_ref(&self.name) } else { &self.id_list[..] };
        let mut absent = Vec::new();
        for id in ids {
            let minion = id.parse::<MinionId>().map_err(|error| Error::new(error.to_string()))?;
            absent.extend((!master.is_connected(&minion)).then(|| id.clone()));
        }
        Ok(absent)
    }
}

impl Change for ForMinions {
    fn apply(&self, host: &WriteHandle, _: &mut Report) -> Result<()> {
        wait(host.context, "a connection from", self.timeout, &mut Vec::new(), |missing| {
            self.absent(host.context).map(|absent| *missing = absent)
        })
    }
}

impl State for ForMinions {
    /// Those that are not connected.
    type Facts = Vec<String>;
    const OWNS: &[&str] = &["timeout"];

    fn check(&self, host: &ReadHandle) -> Result<Vec<String>> {
        self.absent(host.context)
    }

    fn plan(&self, absent: Vec<String>) -> Result<Plan> {
        if absent.is_empty() {
            return Ok(Plan::nothing("The minions are connected"));
        }
        Ok(Plan::new(some_of(&absent), "awaited").with(self.clone(), map! {"minions_seen" => absent}))
    }
}
