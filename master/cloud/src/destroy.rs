//! Destroys a machine, but only one that Brine made.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_api::cloud::{Blueprint, Verdict};
use brine_api::{Context, Error, Report, Result, fail};
use brine_master_api::machines::{Machine, MachineStatus, Stage};
use brine_proto::text::some_of;
use brine_proto::{MinionId, map};

use crate::config::Config;
use crate::create::label;
use crate::drivers::{Backoff, Fault, Instance};
use crate::places::Place;
use crate::search::{Namesake, Sighting};
use crate::{Clouds, announce};

const LONGEST_POLL: Duration = Duration::from_secs(5);

enum Found {
    /// The record has the instance's id, and may differ from the stored one by that.
    Own(Arc<Place>, Machine),
    /// Another job is waiting for the provider's answer.
    BeingRequested(Machine),
    Gone(Machine),
    Nothing,
}

/// The record of an instance that has this master's signature, although the store does not have it.
fn rebuilt(
    config: &Config,
    name: &MinionId,
    Namesake { place, instance, request }: &Namesake,
    status: &MachineStatus,
) -> Machine {
    let last = status.record.as_ref();
    Machine {
        name: name.clone(),
        serial: last.map_or(0, |record| record.serial),
        stage: Stage::Done,
        request: request.clone().unwrap_or_default(),
        requested_us: 0,
        requester: None,
        waiter: None,
        origin: place.origin(config, &Blueprint::default()),
        order: None,
        id: Some(instance.id.clone()),
        account: instance.account.clone(),
        join: None,
        retired: last.map(|record| record.retired.clone()).unwrap_or_default(),
        destroyed: None,
    }
}

impl Clouds {
    fn look_for_own(&self, context: &Context, name: &MinionId, status: &MachineStatus) -> Result<Found> {
        if let Some(machine) = status.live().cloned() {
            let place = self.place_of(context, &machine)?;
            return Ok(match self.sight(context, &place, &machine, status)? {
                Sighting::Listed(instance) => Found::Own(place, Machine { id: Some(instance.id), ..machine }),
                Sighting::NotYetListed => Found::Own(place, machine),
                Sighting::Unanswered(_) if self.is_being_requested(&machine, status) => Found::BeingRequested(machine),
                Sighting::Unanswered(left) => fail!(
                    "it is not known whether {} exists: the answer to its request was lost\nhint: try again in {} seconds, by when the provider should list it",
                    label(&machine),
                    left.as_secs() + 1
                ),
                Sighting::Gone => Found::Gone(machine),
            });
        }
        let namesakes = self.namesakes(context, name, status.record.as_ref())?;
        let (signed, foreign): (Vec<_>, Vec<_>) = namesakes.iter().partition(|it| it.request.is_some());
        let ids = |all: &[&Namesake]| {
            some_of(&all.iter().map(|it| format!("{} at {}", it.instance.id, it.place.provider)).collect::<Vec<_>>(), 5)
        };
        match (&signed[..], &foreign[..]) {
            ([], []) => Ok(Found::Nothing),
            ([own], _) => Ok(Found::Own(own.place.clone(), rebuilt(self.config(context)?, name, own, status))),
            ([], _) => fail!(
                "{name} ({}) exists, and was not destroyed, since Brine did not make it\nhint: destroy it at the provider",
                ids(&foreign)
            ),
            _ => fail!("several instances have the tag of {name}, and none was destroyed: {}", ids(&signed)),
        }
    }

    pub(crate) fn check_absent(&self, context: &Context, name: &MinionId) -> Result<Verdict> {
        let comment = match self.look_for_own(context, name, &self.records.status(name)?)? {
            Found::Own(_, machine) | Found::BeingRequested(machine) => {
                format!("{} would be destroyed", label(&machine))
            }
            Found::Gone(machine) => format!("{} has gone, and its key would be deleted", label(&machine)),
            Found::Nothing => return Ok(Verdict { is_pending: false, comment: format!("{name} is absent") }),
        };
        Ok(Verdict { is_pending: true, comment })
    }

    pub(crate) fn make_absent(&self, context: &Context, name: &MinionId, report: &mut Report) -> Result<()> {
        let (machine, outcome) = loop {
            let status = self.records.status(name)?;
            match self.look_for_own(context, name, &status)? {
                Found::Nothing => {
                    report.comment = Some(format!("{name} is absent"));
                    return Ok(());
                }
                Found::BeingRequested(_) => context.sleep(Duration::from_secs(1))?,
                Found::Gone(machine) => break (machine, "had gone already"),
                Found::Own(place, machine) => {
                    let is_stored = status.live().is_some_and(|it| it.id == machine.id);
                    if is_stored || self.records.save(Machine { serial: machine.serial + 1, ..machine.clone() })? {
                        announce(context, &machine, "destroying");
                        context.host.timed("destroy", || self.destroy(context, &place, &machine))?;
                        break (Machine { destroyed: machine.id.clone(), ..machine }, "was destroyed");
                    }
                }
            }
        };
        self.close(&machine, Stage::Gone)?;
        announce(context, &machine, "destroyed");
        report.changes.insert(
            name.as_str(),
            map! {"id" => machine.id.clone(), "provider" => &machine.origin.provider, "state" => "destroyed"},
        );
        report.comment = Some(format!("{} {outcome}", label(&machine)));
        Ok(())
    }

    /// Returns once the provider's list agrees, since a key must not be deleted while its machine runs on.
    fn destroy(&self, context: &Context, place: &Place, machine: &Machine) -> Result<()> {
        let id = machine.id.as_deref().unwrap_or_default();
        let listed = || match self.find_in(&place.fresh_list(context)?, machine)? {
            None => Self::find_unlisted(context, place, machine),
            found => Ok(found),
        };
        let was_listed = self.find_in(&place.recent_list(context)?, machine)?.is_some();
        let (mut backoff, mut failures) = (Backoff::default(), 0);
        while let Err(fault) = place.driver.act(context, "destroy", id) {
            // The request may have worked although its answer was lost, or another job may have been quicker.
            let is_throttled = matches!(fault, Fault::Throttled(_));
            if !is_throttled && listed().is_ok_and(|instance| instance.map_or(was_listed, |it| !it.is_alive())) {
                return Ok(());
            }
            // A provider also refuses an id that it does not list yet.
            let is_final = was_listed && matches!(fault, Fault::Refused(_));
            failures += u32::from(!is_throttled);
            if is_final || failures > 4 || !backoff.wait(context) {
                let state = if is_final { "still exists" } else { "may still exist" };
                fail!("{} {state}: {fault}", label(machine));
            }
        }
        let (began, mut pause) = (Instant::now(), Duration::from_millis(250));
        let doubt = |cause: Error| {
            Error::new(format!(
                "{} may still exist, although the provider has agreed to destroy it: {cause}",
                label(machine)
            ))
        };
        while let Some(instance) = listed().map_err(doubt)?.filter(Instance::is_alive) {
            if began.elapsed() > place.destroy_timeout {
                return Err(doubt(Error::new(format!(
                    "it is still {} after {} seconds",
                    instance.state,
                    began.elapsed().as_secs()
                ))));
            }
            context.waiting_for(&format!("{} to end", machine.name), || context.sleep(pause)).map_err(doubt)?;
            pause = LONGEST_POLL.min(2 * pause);
        }
        Ok(())
    }
}
