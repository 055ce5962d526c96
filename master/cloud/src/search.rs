//! Compares a machine's record with its provider's list, to learn whether it exists and whether it is Brine's.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use brine_api::{Context, Error, Result, fail};
use brine_master_api::machines::{Machine, MachineStatus};
use brine_proto::MinionId;
use brine_proto::text::some_of;

use crate::Clouds;
use crate::create::label;
use crate::drivers::Instance;
use crate::places::Place;

/// What the provider's list says of a machine that has a live record.
pub(crate) enum Sighting {
    Listed(Instance),
    /// The provider has made it, and may need more time to list it.
    NotYetListed,
    /// The answer to its request was lost, and it may yet appear within this time.
    Unanswered(Duration),
    /// It has ended, or never came to be.
    Gone,
}

/// An instance that has a machine's name, and no live record.
pub(crate) struct Namesake {
    pub(crate) place: Arc<Place>,
    pub(crate) instance: Instance,
    /// The request in its tag, if this master has signed that. The store may have been restored from before it.
    pub(crate) request: Option<String>,
}

impl Clouds {
    /// A value that only this master can compute from a request.
    pub(crate) fn derive(&self, purpose: &str, name: &MinionId, request: &str) -> Result<hmac::Tag> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.setup()?.key);
        Ok(hmac::sign(&key, format!("{purpose}\0{name}\0{request}").as_bytes()))
    }

    /// It is short enough for the labels of any provider.
    pub(crate) fn tag(&self, name: &MinionId, request: &str) -> Result<String> {
        Ok(format!("{request}-{}", hex::encode(&self.derive("tag", name, request)?.as_ref()[..12])))
    }

    /// The instance that the record stands for. Once the id is known, a copy with the same tag is not that.
    pub(crate) fn find_in(&self, list: &[Instance], machine: &Machine) -> Result<Option<Instance>> {
        if let Some(id) = &machine.id {
            return Ok(list.iter().find(|instance| instance.id == *id).cloned());
        }
        let tag = Some(self.tag(&machine.name, &machine.request)?);
        let (alive, ended): (Vec<_>, Vec<_>) = list.iter().filter(|it| it.tag == tag).partition(|it| it.is_alive());
        if alive.len() > 1 {
            let ids: Vec<_> = alive.iter().map(|instance| &instance.id).collect();
            fail!(
                "several instances have the tag of {}: {}\nhint: destroy all but one at the provider",
                machine.name,
                some_of(&ids, 5)
            );
        }
        Ok(alive.into_iter().chain(ended).next().cloned())
    }

    /// The instance of a record that the list lacks. OpenStack, for one, leaves out the servers of a cell that is down.
    pub(crate) fn find_unlisted(context: &Context, place: &Place, machine: &Machine) -> Result<Option<Instance>> {
        let Some(id) = &machine.id else { return Ok(None) };
        place.driver.look_up(context, id).map_err(|error| {
            Error::new(format!(
                "{} is not listed, and the provider cannot say whether it exists: {error}",
                label(machine)
            ))
        })
    }

    pub(crate) fn sight(
        &self,
        context: &Context,
        place: &Place,
        machine: &Machine,
        status: &MachineStatus,
    ) -> Result<Sighting> {
        let found = match self.find_in(&place.recent_list(context)?, machine)? {
            None => self.find_in(&place.fresh_list(context)?, machine)?,
            found => found,
        };
        if let Some(instance) = found {
            return Ok(if instance.is_alive() { Sighting::Listed(instance) } else { Sighting::Gone });
        }
        let left = place.visibility_timeout.saturating_sub(status.age_of(machine));
        place.check_account(context, machine)?;
        if machine.id.is_some() && !left.is_zero() {
            return Ok(Sighting::NotYetListed);
        }
        if let Some(instance) = Self::find_unlisted(context, place, machine)?.filter(Instance::is_alive) {
            return Ok(Sighting::Listed(instance));
        }
        let is_in_flight = machine.id.is_none() && self.is_being_requested(machine, status);
        Ok(if left.is_zero() && !is_in_flight { Sighting::Gone } else { Sighting::Unanswered(left) })
    }

    /// Whether another job is still waiting for the provider's answer.
    pub(crate) fn is_being_requested(&self, machine: &Machine, status: &MachineStatus) -> bool {
        status.is_requester_running && machine.requester.as_ref() != Some(&self.jid)
    }

    /// The request in the instance's tag, if this master has signed it and has not retired it.
    pub(crate) fn signed_request(
        &self,
        name: &MinionId,
        instance: &Instance,
        record: Option<&Machine>,
    ) -> Result<Option<String>> {
        let Some((request, _)) = instance.tag.as_ref().and_then(|tag| tag.split_once('-')) else { return Ok(None) };
        let is_retired = record.is_some_and(|record| record.retired.iter().any(|retired| retired == request));
        Ok((!is_retired && instance.tag == Some(self.tag(name, request)?)).then(|| request.to_owned()))
    }

    /// `record` is the last one under that name, whose own instance does not count.
    pub(crate) fn namesakes_at(
        &self,
        context: &Context,
        place: &Arc<Place>,
        name: &MinionId,
        record: Option<&Machine>,
    ) -> Result<Vec<Namesake>> {
        let is_own = |instance: &Instance| {
            let own = record.and_then(|it| if it.stage.is_live() { it.id.as_ref() } else { it.destroyed.as_ref() });
            own == Some(&instance.id)
        };
        let list = place.recent_list(context)?;
        let named = list.iter().filter(|it| it.name == name.as_str() && it.is_alive() && !is_own(it));
        let describe = |instance: &Instance| {
            Ok(Namesake {
                place: place.clone(),
                request: self.signed_request(name, instance, record)?,
                instance: instance.clone(),
            })
        };
        named.map(describe).collect()
    }

    /// Looks at every provider. One that does not answer costs a warning, since Brine has no record of a machine there.
    pub(crate) fn namesakes(
        &self,
        context: &Context,
        name: &MinionId,
        record: Option<&Machine>,
    ) -> Result<Vec<Namesake>> {
        let mut all: Vec<Namesake> = Vec::new();
        for (_, place) in self.configured_places(context)? {
            match place.and_then(|place| self.namesakes_at(context, &place, name, record)) {
                Ok(mut found) => {
                    found.retain(|new| all.iter().all(|known| known.instance.id != new.instance.id));
                    all.extend(found);
                }
                Err(error) => context.warn(&error.to_string()),
            }
        }
        context.check_running().map(|()| all)
    }
}
