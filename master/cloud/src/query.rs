//! The runners that list what providers have, and those that act on a machine without creating or destroying it.

use std::collections::HashMap;
use std::sync::Arc;

use brine_api::{Context, Error, Result, fail};
use brine_master_api::machines::{Machine, Stage};
use brine_proto::{Map, MinionId, Value, map};

use crate::Clouds;
use crate::create::label;
use crate::drivers::{Instance, with_retries};
use crate::map::Entry;
use crate::places::{Place, Places, add_place};
use crate::search::Sighting;

/// Which fields of an instance a query shows.
pub(crate) enum Fields {
    Usual,
    All,
    Selected(Vec<String>),
}

impl Fields {
    fn of(&self, instance: &Instance, is_managed: bool) -> Map {
        let mut fields = if matches!(self, Self::Usual) { Map::new() } else { instance.details.clone() };
        fields.extend(instance.summary());
        fields.extend(map! {"name" => &instance.name, "managed" => is_managed});
        if let Self::Selected(names) = self {
            fields.entries_mut().retain(|name, _| names.contains(&name.to_string()));
        }
        fields
    }
}

/// Gathers each place's entries under its provider and its driver, or its failure under `Error`.
fn by_provider(context: &Context, places: Places, entries: impl Fn(&Place) -> Result<Map>) -> Map {
    let mut all = Map::new();
    for (provider, place) in places {
        let entry = place.and_then(|place| Ok(map! {place.driver_name.as_str() => entries(&place)?}));
        let entry = entry.unwrap_or_else(|error| {
            context.mark_failed();
            map! {"Error" => error.to_string()}
        });
        all.merge(map! {provider => entry});
    }
    all
}

impl Clouds {
    fn only_of(&self, context: &Context, mut places: Places, provider: Option<&str>) -> Result<Places> {
        let Some(name) = provider.filter(|name| *name != "all") else { return Ok(places) };
        let (alias, driver) = name.split_once(':').map_or((name, None), |(alias, driver)| (alias, Some(driver)));
        let has_driver = |place: &Result<Arc<Place>>| {
            place.as_ref().ok().zip(driver).is_none_or(|(place, driver)| place.driver_name == driver)
        };
        places.retain(|(provider, place)| provider == alias && has_driver(place));
        if places.is_empty() { Err(self.config(context)?.no_such("provider", name)) } else { Ok(places) }
    }

    pub(crate) fn query(
        &self,
        context: &Context,
        provider: Option<&str>,
        map: Option<&[Entry]>,
        fields: &Fields,
    ) -> Result<Map> {
        let (records, mut places) = (self.records.all()?, self.configured_places(context)?);
        let mut homes = Vec::new();
        for machine in records.iter().filter(|record| record.stage.is_live()) {
            let place = self.place_of(context, machine);
            homes.extend(place.clone().ok().map(|place| (place, machine)));
            add_place(&mut places, &machine.origin.provider, place);
        }
        let mut absent = Map::new();
        for Entry { name, blueprint, .. } in map.into_iter().flatten() {
            let resolved = self.config(context)?.resolve(blueprint)?;
            let place = self.place(context, &resolved)?;
            absent.merge(
                map! {place.provider.as_str() => map! {place.driver_name.as_str() => map! {name.as_str() => "Absent"}}},
            );
            add_place(&mut places, &resolved.provider, Ok(place));
        }
        let is_wanted = |name: &str| map.is_none_or(|entries| entries.iter().any(|entry| entry.name.as_str() == name));
        if map.is_some() {
            places.retain(|(provider, _)| absent.contains_key(provider));
        }
        let by_name: HashMap<&str, &Machine> = records.iter().map(|record| (record.name.as_str(), record)).collect();
        let live = || records.iter().filter(|record| record.stage.is_live());
        let by_id: HashMap<&str, &Machine> =
            live().filter_map(|record| Some((record.id.as_deref()?, record))).collect();
        let found = by_provider(context, self.only_of(context, places, provider)?, |place| {
            let (list, mut entries) = (place.recent_list(context)?, Map::new());
            for instance in list.iter().filter(|instance| instance.is_alive()) {
                let (own, namesake) = (by_id.get(instance.id.as_str()), by_name.get(instance.name.as_str()).copied());
                // A machine keeps the name that Brine gave it, and any other of that name is told apart by its id.
                let name = own.map_or(instance.name.as_str(), |record| record.name.as_str());
                let is_displaced = own.is_none() && namesake.is_some_and(|it| it.stage.is_live() && it.id.is_some());
                let is_signed = || {
                    name.parse()
                        .is_ok_and(|name| self.signed_request(&name, instance, namesake).is_ok_and(|it| it.is_some()))
                };
                let key = match name {
                    "" => instance.id.clone(),
                    _ if is_displaced || entries.contains_key(name) => format!("{name} ({})", instance.id),
                    _ => name.to_owned(),
                };
                if is_wanted(name) && namesake.is_none_or(|record| record.destroyed.as_ref() != Some(&instance.id)) {
                    entries.insert(key, fields.of(instance, own.is_some() || (!is_displaced && is_signed())));
                }
            }
            for (_, machine) in
                homes.iter().filter(|(home, it)| std::ptr::eq(Arc::as_ptr(home), place) && is_wanted(it.name.as_str()))
            {
                let age = || self.records.status(&machine.name).map(|status| status.age_of(machine));
                if self.find_in(&list, machine)?.is_none() && age()? < place.visibility_timeout {
                    let (id, name) = (machine.id.clone().unwrap_or_default(), machine.name.to_string());
                    let awaited = Instance { id, name, state: "not listed yet".to_owned(), ..Instance::default() };
                    entries.insert(machine.name.as_str(), fields.of(&awaited, true));
                }
            }
            entries.entries_mut().sort_by_cached_key(|name, _| name.to_string());
            Ok(entries)
        });
        // What a provider that has failed would list is not known.
        absent
            .entries_mut()
            .retain(|provider, _| found.entries().get(provider).is_some_and(|it| it.get("Error").is_none()));
        absent.merge(found);
        Ok(absent)
    }

    pub(crate) fn catalog(&self, context: &Context, provider: Option<&str>, kind: &str) -> Result<Map> {
        let places = self.only_of(context, self.configured_places(context)?, provider)?;
        Ok(by_provider(context, places, |place| place.driver.catalog(context, kind)))
    }

    /// The one instance that a name stands for, and whether it is Brine's.
    fn instance_named(
        &self,
        context: &Context,
        name: &MinionId,
        provider: Option<&str>,
    ) -> Result<(Arc<Place>, Instance, bool)> {
        let is_there = |place: &Place| provider.is_none_or(|name| name.split(':').next() == Some(&place.provider));
        let status = self.records.status(name)?;
        if let Some(machine) = status.live() {
            let place = self.place_of(context, machine)?;
            match self.sight(context, &place, machine, &status)? {
                Sighting::Listed(instance) if is_there(&place) => return Ok((place, instance, true)),
                Sighting::NotYetListed | Sighting::Unanswered(_) => {
                    fail!("the provider does not list {} yet", label(machine))
                }
                _ => {}
            }
        }
        let mut namesakes = self.namesakes(context, name, status.record.as_ref())?;
        namesakes.retain(|namesake| is_there(&namesake.place));
        match (namesakes.pop(), namesakes.len()) {
            (None, _) => fail!("there is no machine {name}"),
            (Some(only), 0) => Ok((only.place, only.instance, only.request.is_some())),
            (_, others) => fail!("{} machines are called {name}, and none was chosen", others + 1),
        }
    }

    pub(crate) fn act(
        &self,
        context: &Context,
        action: &str,
        name: &MinionId,
        provider: Option<&str>,
        is_dry: bool,
    ) -> Result<Map> {
        let (place, instance, is_managed) = self.instance_named(context, name, provider)?;
        if action == "show_instance" {
            return Ok(Fields::All.of(&instance, is_managed));
        }
        let subject = format!("{name} ({} at {})", instance.id, place.provider);
        if !is_dry {
            let acted = with_retries(context, 0, || place.driver.act(context, action, &instance.id));
            place.forget_list();
            acted.map_err(|cause| Error::new(format!("cannot {action} {subject}: {cause}")))?;
        }
        let comment = format!("{subject} {} told to {action}", if is_dry { "would be" } else { "was" });
        Ok(map! {"id" => instance.id, "changed" => true, "comment" => comment})
    }

    /// Asks no provider, so that it also works for one that has gone.
    pub(crate) fn forget(&self, name: &MinionId, is_dry: bool) -> Result<Map> {
        let Some(machine) = self.records.status(name)?.live().cloned() else {
            fail!("Brine has no record of a machine {name}")
        };
        if !is_dry {
            self.close(&machine, Stage::Forgotten)?;
        }
        let comment =
            format!("{} {} no longer Brine's to destroy", label(&machine), if is_dry { "would be" } else { "is" });
        Ok(map! {"id" => machine.id, "changed" => true, "comment" => comment})
    }

    pub(crate) fn list_providers(&self, context: &Context) -> Result<Map> {
        let mut all = Map::new();
        for provider in &self.config(context)?.providers {
            all.merge(map! {provider.alias.as_str() => map! {provider.driver() => Map::new()}});
        }
        Ok(all)
    }

    /// Only what names a machine's kind is shown, since a profile may hold credentials.
    pub(crate) fn list_profiles(&self, context: &Context, provider: Option<&str>) -> Result<Map> {
        let config = self.config(context)?;
        let provider = provider.filter(|name| *name != "all");
        if let Some(name) = provider.filter(|name| !config.providers.iter().any(|it| it.is_called(name))) {
            return Err(config.no_such("provider", name));
        }
        let mut all = Map::new();
        for (name, profile) in &config.profiles {
            let named = profile.get("provider").map(Value::to_string).unwrap_or_default();
            let home = config
                .providers
                .iter()
                .find(|it| it.is_called(&named) && provider.is_none_or(|name| it.is_called(name)));
            let shown: Map = ["image", "size", "location"]
                .into_iter()
                .filter_map(|key| Some((key, profile.get(key)?.clone())))
                .collect();
            all.merge(
                home.map(|home| map! {home.alias.as_str() => map! {home.driver() => map! {name.clone() => shown}}})
                    .unwrap_or_default(),
            );
        }
        Ok(all)
    }
}
