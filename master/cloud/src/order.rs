//! Turns a machine's settings into its record, with the request for the provider and what its minion needs to join.

use std::time::Duration;

use brine_api::cloud::machine_name;
use brine_api::{Context, Error, Result, fail};
use brine_config::MasterAddress;
use brine_master_api::machines::{CloudSetup, Join, MAX_FIXED_GRAINS_BYTES, Machine, MachineStatus, Order, Stage};
use brine_pki::JoinToken;
use brine_proto::{Arguments, Map, MinionId, Value, frame, map};

use crate::create::Wanted;
use crate::settings::Settings;
use crate::user_data::{self, Enrolment};
use crate::{Clouds, drivers};

const JOIN_TIMEOUT: Duration = Duration::from_secs(900);
/// A machine that boots slowly may still join after the state has given up.
const TOKEN_GRACE: Duration = Duration::from_secs(3600);
const SALTS_PORT: u32 = 4506;
/// Salt acts on these over SSH. Ignoring one would leave a machine other than the one that was asked for.
const OVER_SSH: [&str; 6] = ["file_map", "inline_script", "make_master", "make_syndic", "preflight_cmds", "script"];

impl Wanted<'_> {
    pub(crate) fn join_timeout(&self) -> Result<Duration> {
        Ok(self.settings.get("join_timeout")?.unwrap_or(JOIN_TIMEOUT))
    }

    /// What an operator wants to see before paying for it, such as ` (profile web, size t3.small)`.
    pub(crate) fn summary(&self) -> String {
        let shown = ["size", "image", "location", "region_name"].into_iter();
        let shown = shown.filter_map(|key| Some(format!("{key} {}", self.settings.text(key).ok()??)));
        let parts: Vec<_> = self.blueprint.profile.iter().map(|name| format!("profile {name}")).chain(shown).collect();
        if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
    }

    /// The function and the arguments of the machine's first job.
    pub(crate) fn start_action(&self) -> Result<Option<(String, Arguments)>> {
        let Some(written) = self.settings.0.get("start_action") else {
            return Ok(Some(("state.apply".to_owned(), Arguments::default())));
        };
        if !written.is_truthy() {
            return Ok(None);
        }
        match written.as_str().and_then(shlex::split).as_deref() {
            Some([function, arguments @ ..]) if function.contains('.') => {
                Ok(Some((function.clone(), brine_render::parse_arguments(arguments))))
            }
            _ => fail!("`start_action` must be a function with its arguments, such as `state.sls nginx`, or False"),
        }
    }

    fn minion_id(&self, minion: &Settings) -> Result<MinionId> {
        let id = minion.text("id")?.unwrap_or_else(|| self.name.to_string());
        let domain = minion.text("append_domain")?.map(|domain| format!(".{domain}")).unwrap_or_default();
        machine_name(&format!("{id}{domain}"))
    }

    fn grains(&self, minion: &Settings) -> Result<Map> {
        let mut grains = minion.mapping("grains")?;
        grains.merge(self.settings.mapping("grains")?);
        if self.settings.get("enable_cloud_grains")?.unwrap_or(true) {
            let (provider, driver) = (&self.place.provider, &self.place.driver_name);
            let origin = map! {"driver" => driver, "provider" => format!("{provider}:{driver}"), "profile" => self.blueprint.profile.clone()};
            grains.merge(map! {"salt-cloud" => origin});
        }
        Ok(grains)
    }

    fn refuse_work_over_ssh(&self) -> Result<()> {
        let is_salts_own = |key: &str| {
            key == "script"
                && self.settings.text(key).is_ok_and(|name| name.is_some_and(|it| it.starts_with("bootstrap-salt")))
        };
        match OVER_SSH.into_iter().find(|key| self.settings.is_set(key) && !is_salts_own(key)) {
            Some(key) => fail!(
                "the setting `{key}` needs SSH, which Brine does not use\nhint: move that work into `userdata` or into a state"
            ),
            None => Ok(()),
        }
    }
}

/// The addresses at which the machine reaches its masters.
fn masters(minion: &Settings, setup: &CloudSetup) -> Result<Vec<String>> {
    let mut written = minion.list::<String>("master")?;
    let is_reachable = |address: &String| address.parse::<std::net::IpAddr>().is_ok_and(|it| !it.is_loopback());
    if written.is_empty() {
        written.extend(setup.interface.clone().filter(is_reachable));
    }
    if written.is_empty() {
        fail!(
            "the machine needs its master's address\nhint: give the provider `minion: {{master: master.example.com}}`"
        );
    }
    let port = minion.get::<u32>("master_port")?.filter(|port| *port != SALTS_PORT).unwrap_or(setup.port.into());
    let port = u16::try_from(port).map_err(|_| Error::new(format!("`master_port` must be a port, not {port}")))?;
    let complete = |text: &String| {
        let address: MasterAddress = text.parse().map_err(Error::new)?;
        let has_port = address.to_string() == *text && u32::from(address.port) != SALTS_PORT;
        Ok(if has_port { address } else { MasterAddress { port, ..address } }.to_string())
    };
    written.iter().map(complete).collect()
}

impl Clouds {
    /// Checks all that can be checked without the provider. Nothing is stored.
    pub(crate) fn new_record(&self, context: &Context, wanted: &Wanted, status: &MachineStatus) -> Result<Machine> {
        let Wanted { name, place, settings, .. } = wanted;
        let request = hex::encode(brine_render::digest::random_bytes(16).map_err(Error::new)?);
        let (join, enrolment) = match settings.get("deploy")? {
            Some(false) => (None, None),
            _ => self.prepare_join(context, wanted, &request, status).map(Some)?.unzip(),
        };
        let order = Order {
            settings: drivers::machine_settings(&place.driver_name, &settings.0),
            user_data: self.user_data(context, wanted, enrolment.as_ref())?,
            join: enrolment.map(user_data::Enrolment::into_data),
        };
        place.driver.check(context, &order)?;
        let last = status.record.as_ref();
        Ok(Machine {
            name: (*name).clone(),
            serial: last.map_or(1, |record| record.serial + 1),
            stage: Stage::Requested,
            request,
            requested_us: status.now_us,
            requester: Some(self.jid.clone()),
            waiter: wanted.waits.then(|| self.jid.clone()),
            origin: place.origin(self.config(context)?, wanted.blueprint),
            order: Some(order),
            id: None,
            account: None,
            join,
            retired: last.map(|record| record.retired.clone()).unwrap_or_default(),
            destroyed: last.and_then(|record| record.destroyed.clone()),
        })
    }

    /// Of two machines with one id, only one could ever join.
    fn claim_id(&self, id: &MinionId, name: &MinionId) -> Result<()> {
        let mut ids = self.ids.lock();
        if ids.is_none() {
            let live = self.records.all()?.into_iter().filter(|record| record.stage.is_live());
            *ids = Some(live.filter_map(|record| Some((record.join?.minion, (record.name, false)))).collect());
        }
        let ids = ids.get_or_insert_default();
        if let Some((owner, is_planned)) = ids.get(id).filter(|(owner, _)| owner != name)
            && (*is_planned || self.records.status(owner)?.live().is_some())
        {
            fail!("{name} was not created, since its minion would have the id {id}, as that of {owner} has");
        }
        ids.insert(id.clone(), (name.clone(), true));
        Ok(())
    }

    fn prepare_join(
        &self,
        context: &Context,
        wanted: &Wanted,
        request: &str,
        status: &MachineStatus,
    ) -> Result<(Join, Enrolment)> {
        wanted.refuse_work_over_ssh()?;
        let (setup, minion) = (self.setup()?, Settings(wanted.settings.mapping("minion")?));
        let id = wanted.minion_id(&minion)?;
        // The key of a machine that has gone is deleted before its successor is requested.
        let is_own_key = status.has_joined && status.live().is_some();
        if !is_own_key && self.records.is_id_taken(&id)? {
            fail!(
                "{} was not created, since the minion {id} has a key already\nhint: if that host has gone, run `master key delete {id}`",
                wanted.name
            );
        }
        self.claim_id(&id, wanted.name)?;
        let grains = wanted.grains(&minion)?;
        if frame::to_bytes(&grains).len() > MAX_FIXED_GRAINS_BYTES {
            fail!("`grains` are limited to {MAX_FIXED_GRAINS_BYTES} bytes\nhint: put larger data into pillar");
        }
        let secret = hex::encode(&self.derive("join token", wanted.name, request)?.as_ref()[..16]);
        context.job.secrets.add(secret.as_bytes());
        let join = Join {
            minion: id.clone(),
            token: JoinToken::digest(&secret),
            lifetime: wanted.join_timeout()? + TOKEN_GRACE,
            grains,
            start_action: wanted.start_action()?,
        };
        let master =
            setup.fingerprint.parse().map_err(|error| Error::new(format!("the master's fingerprint: {error}")))?;
        let masters = masters(&minion, setup)?;
        let mut others = minion.0;
        others.entries_mut().retain(|key, _| {
            !crate::settings::is_among(key, "append_domain grains id master master_finger master_port")
        });
        let (settings, remarks) = brine_setup::Import::of_new_minion(others)
            .map_err(|reason| Error::new(format!("in `minion`, {reason}")))?;
        remarks.into_iter().for_each(|remark| context.warn(&format!("in `minion`, {remark}")));
        Ok((join, Enrolment { id, token: JoinToken { master, secret }, masters, settings: Value::Map(settings) }))
    }
}
