//! Makes a machine exist, and never makes it twice.

use std::sync::Arc;
use std::time::Duration;

use brine_api::cloud::{Blueprint, Verdict};
use brine_api::{Context, Error, Report, Result, fail};
use brine_master_api::machines::{Machine, MachineStatus, Origin, Stage};
use brine_proto::{Map, MinionId, map};

use crate::drivers::{Backoff, Fault, Instance, Request, TIMEOUTS};
use crate::places::Place;
use crate::search::{Namesake, Sighting};
use crate::settings::{Settings, is_among};
use crate::{Clouds, announce};

/// How often a lost answer is looked for, with a repeat of the request where that is safe.
const MAX_LOOKS: u32 = 4;

/// A blueprint, ready for use.
pub(crate) struct Wanted<'a> {
    pub(crate) name: &'a MinionId,
    pub(crate) blueprint: &'a Blueprint,
    pub(crate) place: Arc<Place>,
    pub(crate) settings: Settings,
    /// Whether the state waits for the machine to join and to converge.
    pub(crate) waits: bool,
}

enum Found {
    /// Brine has made it. It may not be listed yet.
    Own(Arc<Place>, Machine, Option<Instance>),
    Unanswered(Arc<Place>, Machine, Duration),
    /// Its record is still to be closed.
    Gone(Machine),
    Namesake(Namesake),
    Nothing,
}

pub(crate) fn label(machine: &Machine) -> String {
    let id = machine.id.as_ref().map(|id| format!("{id} ")).unwrap_or_default();
    format!("{} ({id}at {})", machine.name, machine.origin.provider)
}

fn existing(machine: &Machine, instance: Option<&Instance>) -> String {
    match instance {
        Some(instance) => format!(
            "{} exists, and is {}",
            label(&Machine { id: Some(instance.id.clone()), ..machine.clone() }),
            instance.state
        ),
        None => format!("{} was created, and the provider does not list it yet", label(machine)),
    }
}

fn existing_namesake(Namesake { place, instance, request }: &Namesake) -> String {
    let whose = if request.is_some() { "" } else { "; Brine did not make it, and leaves it alone" };
    format!("{} ({} at {}) exists, and is {}{whose}", instance.name, instance.id, place.provider, instance.state)
}

fn is_renewed(machine: &Machine, status: &MachineStatus) -> bool {
    status.record.as_ref().is_some_and(|stored| stored.origin.inline != machine.origin.inline)
}

fn unknown(machine: &Machine, cause: &str, left: Duration) -> Error {
    Error::new(format!(
        "it is not known whether {} exists: {cause}\nhint: run this again; if the provider has not listed it in {} seconds, it counts as absent",
        label(machine),
        left.as_secs() + 1
    ))
}

impl Clouds {
    fn wanted<'a>(&self, context: &Context, name: &'a MinionId, blueprint: &'a Blueprint) -> Result<Wanted<'a>> {
        let resolved = self.config(context)?.resolve(blueprint)?;
        let place = self.place(context, &resolved)?;
        let settings = Settings::revealed(context, resolved.settings)?;
        Ok(Wanted { name, blueprint, place, waits: settings.get("wait")?.unwrap_or(true), settings })
    }

    /// The record with the settings for the connection that a state gives today, if those differ and show the machine.
    /// `cloud.absent` is given none, so it depends on the record's.
    fn renewed(&self, context: &Context, today: &Origin, machine: &Machine) -> Option<Found> {
        let stored = &machine.origin;
        if (&today.provider, &today.driver) != (&stored.provider, &stored.driver) || today.inline == stored.inline {
            return None;
        }
        let mut machine =
            Machine { origin: Origin { inline: today.inline.clone(), ..stored.clone() }, ..machine.clone() };
        let place = self.place_of(context, &machine).ok()?;
        let instance = self.find_in(&place.recent_list(context).ok()?, &machine).ok()?.filter(Instance::is_alive)?;
        machine.origin.connection = place.connection.clone();
        Some(Found::Own(place, machine, Some(instance)))
    }

    /// An instance of this name at any provider, since a name is also a minion's id.
    fn namesake(&self, context: &Context, wanted: &Wanted, record: Option<&Machine>) -> Result<Option<Namesake>> {
        match self.namesakes_at(context, &wanted.place, wanted.name, record)?.pop() {
            None => Ok(self.namesakes(context, wanted.name, record)?.pop()),
            found => Ok(found),
        }
    }

    fn look(&self, context: &Context, wanted: &Wanted, status: &MachineStatus) -> Result<Found> {
        if let Some(mut machine) = status.live().cloned() {
            let today = wanted.place.origin(self.config(context)?, wanted.blueprint);
            if let Some(found) = self.renewed(context, &today, &machine) {
                return Ok(found);
            }
            let stored = machine.origin.inline.clone();
            machine.origin.inline.extend(today.inline.into_iter().filter(|(key, _)| is_among(key, TIMEOUTS)));
            let place = self.place_of(context, &machine)?;
            machine.origin.inline = stored;
            return Ok(match self.sight(context, &place, &machine, status)? {
                Sighting::Listed(instance) => Found::Own(place, machine, Some(instance)),
                Sighting::NotYetListed => Found::Own(place, machine, None),
                Sighting::Unanswered(left) => Found::Unanswered(place, machine, left),
                Sighting::Gone => Found::Gone(machine),
            });
        }
        Ok(self.namesake(context, wanted, status.record.as_ref())?.map_or(Found::Nothing, Found::Namesake))
    }

    pub(crate) fn check_present(&self, context: &Context, name: &MinionId, blueprint: &Blueprint) -> Result<Verdict> {
        let (wanted, status) = (self.wanted(context, name, blueprint)?, self.records.status(name)?);
        let pending = |comment| Ok(Verdict { is_pending: true, comment });
        let to_create = format!("{name} would be created at {}{}", wanted.place.provider, wanted.summary());
        match self.look(context, &wanted, &status)? {
            Found::Own(_, machine, instance) => {
                let exists = existing(&machine, instance.as_ref());
                match self.unfinished(context, &machine, &status)?.filter(|_| wanted.waits) {
                    Some(rest) => pending(format!("{exists}; {rest}")),
                    None if machine.id.is_none() => pending(format!("{exists}; its id would be recorded")),
                    None if is_renewed(&machine, &status) => {
                        pending(format!("{exists}; its new settings for the connection would be recorded"))
                    }
                    None => Ok(Verdict { is_pending: false, comment: exists }),
                }
            }
            Found::Unanswered(_, machine, _) => pending(format!(
                "{} was requested and is not listed yet; that request would be followed up",
                label(&machine)
            )),
            Found::Gone(machine) => match &self.namesake(context, &wanted, Some(&machine))? {
                Some(other) => pending(format!(
                    "{} has gone, and its key would be deleted; {}",
                    label(&machine),
                    existing_namesake(other)
                )),
                None => self
                    .new_record(context, &wanted, &status)
                    .and_then(|_| pending(format!("{to_create}, since {} has gone", label(&machine)))),
            },
            Found::Namesake(other) => Ok(Verdict { is_pending: false, comment: existing_namesake(&other) }),
            Found::Nothing => self.new_record(context, &wanted, &status).and_then(|_| pending(to_create)),
        }
    }

    pub(crate) fn make_present(
        &self,
        context: &Context,
        name: &MinionId,
        blueprint: &Blueprint,
        report: &mut Report,
    ) -> Result<()> {
        let wanted = self.wanted(context, name, blueprint)?;
        let Some((place, machine)) = context.host.timed("create", || self.create(context, &wanted, report))? else {
            return Ok(());
        };
        if wanted.waits { self.finish(context, &wanted, &place, &machine, report) } else { Ok(()) }
    }

    /// Returns the record once it has the provider's id, or `None` if the machine is not Brine's to finish.
    fn create(&self, context: &Context, wanted: &Wanted, report: &mut Report) -> Result<Option<(Arc<Place>, Machine)>> {
        let name = wanted.name;
        let (place, machine, instance) = loop {
            let status = self.records.status(name)?;
            match self.look(context, wanted, &status)? {
                Found::Own(place, machine, Some(instance)) if machine.id.is_none() => break (place, machine, instance),
                Found::Own(place, machine, instance) => {
                    report.comment = Some(existing(&machine, instance.as_ref()));
                    if is_renewed(&machine, &status) {
                        self.update(&machine, |record, _| record.origin = machine.origin.clone())?;
                        report.changes.insert(name.as_str(), map! {"connection" => "recorded"});
                    }
                    return Ok(Some((place, machine)));
                }
                Found::Unanswered(_, machine, _) if self.is_being_requested(&machine, &status) => {
                    context.waiting_for(&format!("another job's request for {name}"), || {
                        context.sleep(Duration::from_secs(1))
                    })?;
                }
                Found::Unanswered(place, machine, left) => {
                    let instance = if place.features(context)?.idempotent {
                        self.send(context, &place, &machine, true)?
                    } else {
                        let found = self.await_listing(context, &place, &machine)?;
                        found.ok_or_else(|| unknown(&machine, "the answer to its request was lost", left))?
                    };
                    break (place, machine, instance);
                }
                Found::Gone(machine) => {
                    self.close(&machine, Stage::Gone)?;
                    report.changes.insert(name.as_str(), map! {"gone" => machine.id});
                }
                Found::Namesake(other) => {
                    report.comment = Some(existing_namesake(&other));
                    return Ok(None);
                }
                Found::Nothing => {
                    let mut machine = self.new_record(context, wanted, &status)?;
                    // The answer names the account too, so a provider that cannot say it beforehand is no obstacle.
                    machine.account = wanted.place.account(context).unwrap_or_default();
                    context.check_running()?;
                    if self.records.save(machine.clone())? {
                        announce(context, &machine, "creating");
                        let instance = self.send(context, &wanted.place, &machine, false)?;
                        break (wanted.place.clone(), machine, instance);
                    }
                }
            }
        };
        let mut details = instance.summary();
        details.extend(map! {"provider" => &machine.origin.provider, "profile" => machine.origin.profile.clone()});
        report.changes.merge(Map::from_iter([(name.as_str(), details)]));
        let machine = self.update(&machine, |record, _| {
            (record.id, record.order, record.requester) = (Some(instance.id.clone()), None, None);
            record.account = instance.account.clone().or(record.account.take());
            if record.stage == Stage::Requested {
                record.stage = if record.join.is_some() { Stage::Created } else { Stage::Done };
            }
        })?;
        announce(context, &machine, "created");
        report.comment = Some(format!("{} was created", label(&machine)));
        Ok(Some((place, machine)))
    }

    /// Sends the stored request until it has an answer. `may_exist` says that an earlier sending had none.
    fn send(&self, context: &Context, place: &Place, machine: &Machine, mut may_exist: bool) -> Result<Instance> {
        let Some(order) = &machine.order else { fail!("the record of {} has no request", machine.name) };
        let tag = self.tag(&machine.name, &machine.request)?;
        let request = Request { name: &machine.name, token: &machine.request, tag: &tag, order };
        let (mut backoff, mut looks) = (Backoff::default(), 0);
        let stamp = || {
            self.update(machine, |record, now_us| {
                (record.requested_us, record.requester) = (now_us, Some(self.jid.clone()))
            })
        };
        if may_exist {
            stamp()?;
        }
        let cause = loop {
            match place.driver.create(context, &request) {
                Ok(instance) => return Ok(instance),
                Err(Fault::Throttled(_)) if backoff.wait(context) => {}
                Err(Fault::Throttled(cause) | Fault::Refused(cause)) if !may_exist => {
                    self.close(machine, Stage::Gone)?;
                    fail!("{} was not created: {cause}", machine.name)
                }
                Err(Fault::Unknown(_))
                    if looks < MAX_LOOKS && place.features(context)?.idempotent && backoff.wait(context) =>
                {
                    (may_exist, looks) = (true, looks + 1);
                    if let Ok(Some(instance)) = place.fresh_list(context).and_then(|list| self.find_in(&list, machine))
                    {
                        return Ok(instance);
                    }
                }
                Err(Fault::Throttled(cause) | Fault::Refused(cause) | Fault::Unknown(cause)) => break cause,
            }
            stamp()?;
        };
        // The provider's time to list the machine counts from the end of the request.
        self.update(machine, |record, now_us| (record.requested_us, record.requester) = (now_us, None))?;
        let found = self.await_listing(context, place, machine).unwrap_or_default();
        found.ok_or_else(|| unknown(machine, &cause, place.visibility_timeout))
    }

    /// Gives the provider a few seconds to list a machine whose request had no answer.
    fn await_listing(&self, context: &Context, place: &Place, machine: &Machine) -> Result<Option<Instance>> {
        let mut backoff = Backoff::default();
        for _ in 0..MAX_LOOKS {
            if !backoff.wait(context) {
                break;
            }
            if let Some(instance) = self.find_in(&place.fresh_list(context)?, machine)? {
                return Ok(Some(instance));
            }
        }
        Ok(None)
    }
}
