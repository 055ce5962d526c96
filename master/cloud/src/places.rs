//! A place is one account and region of a provider. It has one list of instances, which a job's states share.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use brine_api::cloud::Blueprint;
use brine_api::{Context, Error, Result, fail};
use brine_master_api::machines::{Machine, Origin};
use brine_proto::{Map, MinionId, Value};
use parking_lot::Mutex;

use crate::Clouds;
use crate::config::{Config, Resolved};
use crate::drivers::{self, Driver, Features, Instance};
use crate::settings::{Settings, is_among};

/// How old a list may be for a first look.
const RECENT: Duration = Duration::from_secs(5);
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(300);
const DESTROY_TIMEOUT: Duration = Duration::from_secs(600);
/// The settings that choose a region.
const REGION: [&str; 3] = ["location", "region", "region_name"];

type Listing = Arc<Vec<Instance>>;
/// Places, each with its provider's alias. One whose settings are wrong is an error.
pub(crate) type Places = Vec<(String, Result<Arc<Place>>)>;

pub(crate) struct Place {
    pub(crate) provider: String,
    pub(crate) driver_name: String,
    pub(crate) driver: Box<dyn Driver>,
    /// How long a new machine may be missing from the provider's list.
    pub(crate) visibility_timeout: Duration,
    pub(crate) destroy_timeout: Duration,
    /// The settings for the connection, as they were written.
    written: Map,
    /// See [`Origin::connection`].
    pub(crate) connection: String,
    /// The last list, and when it was asked for.
    listing: Mutex<Option<(Instant, Result<Listing>)>>,
    features: OnceLock<Result<Features>>,
    account: OnceLock<Result<Option<String>>>,
}

impl Place {
    fn listed_since(&self, context: &Context, is_new_enough: impl Fn(Instant) -> bool) -> Result<Listing> {
        let mut listing = self.listing.lock();
        if let Some((_, instances)) = listing.as_ref().filter(|(asked, _)| is_new_enough(*asked)) {
            return instances.clone();
        }
        let asked = Instant::now();
        let instances = self.driver.list(context).map(Arc::new);
        let instances =
            instances.map_err(|error| Error::new(format!("cannot list the machines of `{}`: {error}", self.provider)));
        // The end of one state's time says nothing about the provider.
        context.check_running()?;
        *listing = Some((asked, instances.clone()));
        instances
    }

    pub(crate) fn recent_list(&self, context: &Context) -> Result<Listing> {
        let now = Instant::now();
        self.listed_since(context, |asked| asked + RECENT >= now)
    }

    /// A list that was asked for no earlier than now.
    pub(crate) fn fresh_list(&self, context: &Context) -> Result<Listing> {
        let now = Instant::now();
        self.listed_since(context, |asked| asked >= now)
    }

    pub(crate) fn forget_list(&self) {
        *self.listing.lock() = None;
    }

    pub(crate) fn features(&self, context: &Context) -> Result<Features> {
        self.features.get_or_init(|| self.driver.features(context)).clone()
    }

    pub(crate) fn account(&self, context: &Context) -> Result<Option<String>> {
        let ask = || match self.recent_list(context)?.iter().find_map(|instance| instance.account.clone()) {
            None => self.driver.account(context),
            listed => Ok(listed),
        };
        self.account.get_or_init(ask).clone()
    }

    /// Other credentials show another account's list, from which the machine is missing although it exists.
    pub(crate) fn check_account(&self, context: &Context, machine: &Machine) -> Result<()> {
        let (name, provider) = (&machine.name, &self.provider);
        let present = if machine.account.is_some() { self.account(context)? } else { None };
        match machine.account.as_ref().zip(present) {
            Some((recorded, present)) if present != *recorded => fail!(
                "{name} was made in the account {recorded}, but the credentials of `{provider}` are now those of {present}\n\
                 hint: restore the credentials, or run `master cloud forget {name}`"
            ),
            None if machine.origin.connection != self.connection => fail!(
                "{name} is not listed, but the settings of `{provider}` have changed since it was made, so it may still exist\n\
                 hint: restore them, or run `master cloud forget {name}`"
            ),
            _ => Ok(()),
        }
    }

    pub(crate) fn origin(&self, config: &Config, blueprint: &Blueprint) -> Origin {
        let profile = blueprint.profile.as_ref().and_then(|name| config.profiles.get(name)?.as_map());
        Origin {
            provider: self.provider.clone(),
            profile: blueprint.profile.clone(),
            driver: self.driver_name.clone(),
            region: REGION.into_iter().map(|key| (key, self.written.get(key).cloned().unwrap_or_default())).collect(),
            inline: drivers::connection_settings(&self.driver_name, &blueprint.settings),
            of_profile: profile.map(|it| drivers::connection_settings(&self.driver_name, it)).unwrap_or_default(),
            connection: self.connection.clone(),
        }
    }
}

impl Clouds {
    pub(crate) fn place(&self, context: &Context, Resolved { provider, settings }: &Resolved) -> Result<Arc<Place>> {
        let driver_name = settings.get("driver").map(Value::to_string).unwrap_or_default();
        let mut written = drivers::connection_settings(&driver_name, settings);
        written.entries_mut().retain(|_, value| !value.is_null());
        let mut places = self.places.lock();
        if let Some(known) = places.iter().find(|place| place.provider == *provider && place.written == written) {
            return Ok(known.clone());
        }
        let settings = Settings::revealed(context, written.clone())?;
        let telling = written.iter().filter(|(key, _)| !is_among(key, drivers::TIMEOUTS));
        let mut lines: Vec<_> = telling.map(|(key, value)| format!("{key}={value}")).collect();
        lines.sort();
        let place = Arc::new(Place {
            connection: hex::encode(self.derive("connection", &MinionId::master(), &lines.join("\n"))?),
            provider: provider.clone(),
            visibility_timeout: settings.get("visibility_timeout")?.unwrap_or(VISIBILITY_TIMEOUT),
            destroy_timeout: settings.get("destroy_timeout")?.unwrap_or(DESTROY_TIMEOUT),
            driver: drivers::named(context, &driver_name, settings)?,
            driver_name,
            written,
            listing: Mutex::default(),
            features: OnceLock::new(),
            account: OnceLock::new(),
        });
        places.push(place.clone());
        Ok(place)
    }

    /// Where a recorded machine is. Its provider's credentials are those of today, and its region is the one it was made in.
    pub(crate) fn place_of(&self, context: &Context, Machine { name, origin, .. }: &Machine) -> Result<Arc<Place>> {
        let config = self.config(context)?;
        let full_name = format!("{}:{}", origin.provider, origin.driver);
        let names_it = |profile: &Value| {
            profile
                .get("provider")
                .map(Value::to_string)
                .is_some_and(|named| named == origin.provider || named == full_name)
        };
        let profile = origin.profile.clone().filter(|profile| config.profiles.get(profile).is_some_and(names_it));
        let mut settings = if profile.is_some() { Map::new() } else { origin.of_profile.clone() };
        settings.merge(origin.inline.clone());
        let blueprint = Blueprint { provider: Some(full_name.clone()), profile, settings };
        let Ok(mut resolved) = config.resolve(&blueprint) else {
            fail!(
                "{name} was made at the provider `{full_name}`, which no longer exists\nhint: restore it, or run `master cloud forget {name}`"
            )
        };
        resolved.settings.extend(origin.region.clone());
        self.place(context, &resolved)
    }

    /// The places of all providers and profiles, each once.
    pub(crate) fn configured_places(&self, context: &Context) -> Result<Places> {
        let config = self.config(context)?;
        let providers =
            config.providers.iter().map(|it| Blueprint { provider: Some(it.full_name()), ..Blueprint::default() });
        let profiles =
            config.profiles.keys().map(|it| Blueprint { profile: Some(it.to_string()), ..Blueprint::default() });
        let mut places = Vec::new();
        // A profile that does not resolve, such as one that is only extended, has no machines.
        for resolved in providers.chain(profiles).filter_map(|blueprint| config.resolve(&blueprint).ok()) {
            add_place(&mut places, &resolved.provider, self.place(context, &resolved));
        }
        Ok(places)
    }
}

pub(crate) fn add_place(places: &mut Places, provider: &str, place: Result<Arc<Place>>) {
    let is_same = |known: &Result<Arc<Place>>| match (known, &place) {
        (Ok(known), Ok(place)) => Arc::ptr_eq(known, place),
        (Err(known), Err(error)) => known == error,
        _ => false,
    };
    if !places.iter().any(|(alias, known)| alias == provider && is_same(known)) {
        places.push((provider.to_owned(), place));
    }
}
