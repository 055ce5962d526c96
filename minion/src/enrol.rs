//! `minion enrol`: what the state of `master enrol` runs on each Salt minion. It may be run again.

use std::path::PathBuf;

use brine_api::standby;
use brine_builtin::schedule::{self, Definitions, Kind};
use brine_config::{MasterAddress, MinionConfig};
use brine_console::{Failure, print};
use brine_proto::{Map, MinionId, Value, map};
use brine_salt::SaltConfig;
use brine_setup::{Import, InstallService};
use brine_transport::DataDir;
use clap::Args;

use crate::join::{self, JoinArguments};

#[derive(Args)]
pub(crate) struct EnrolArguments {
    #[arg(required = true, value_name = "MASTER")]
    masters: Vec<MasterAddress>,
    #[arg(long)]
    id: MinionId,
    /// A join token, encrypted to the Salt minion's key
    #[arg(long)]
    token: Option<String>,
    #[arg(long, value_name = "DIR")]
    salt_config_dir: PathBuf,
    #[arg(long, value_name = "FILE")]
    salt_python: String,
}

/// The last line is the form that Salt's `stateful` commands answer in.
fn answer(has_changed: bool, comment: &str) {
    print(&format!("changed={} comment='{comment}'\n", if has_changed { "yes" } else { "no" }));
}

/// Takes out of the settings what Salt's states and functions have stored, which Brine's must be able to change too.
fn take_stored(salt: &mut SaltConfig, kind: Kind) -> Result<Map, Failure> {
    let name = if kind == Kind::Schedule { "_schedule.conf" } else { "beacons.conf" };
    let saved = salt.drop_in(name).map_err(Failure::usage)?.remove(kind.key()).unwrap_or_default();
    let mut stored = saved.as_map().cloned().unwrap_or_default();
    if let Some(Value::Map(all)) = salt.settings.get_mut(kind.key()) {
        stored.entries_mut().retain(|name, _| schedule::is_definition(kind, &name.to_string()));
        all.entries_mut().retain(|name, _| !stored.entries().contains_key(name) && !name.to_string().starts_with("__"));
    }
    // Salt keeps its own upkeep in the schedule, under such names.
    stored.entries_mut().retain(|name, _| !name.to_string().starts_with("__"));
    Ok(stored)
}

pub(crate) fn enrol(
    config: &MinionConfig,
    arguments: EnrolArguments,
    command_line: &clap::Command,
) -> Result<(), Failure> {
    let EnrolArguments { masters, id, token, salt_config_dir, salt_python } = arguments;
    let has_joined = !config.master.0.is_empty();
    if has_joined && !standby::is_on(&config.data_dir) {
        answer(false, "Brine manages this host already");
        return Ok(());
    }
    let mut salt = SaltConfig::read(&salt_config_dir.join("minion")).map_err(Failure::usage)?;
    let token = match (token.filter(|token| !token.is_empty()), has_joined) {
        (Some(sealed), _) => Some(
            brine_salt::unseal(&salt.path("pki_dir", "/etc/salt/pki/minion").join("minion.pem"), &sealed)
                .map_err(Failure::usage)?,
        ),
        (None, true) => None,
        (None, false) => {
            return Err(Failure::usage(format!(
                "there is no token for {id}\nhint: if {id} has joined before, run `master key delete {id}`; then run `master enrol` again"
            )));
        }
    };
    // This comes first, so that no failure can leave a schedule without it.
    let marker = standby::marker(&config.data_dir);
    DataDir::create(&config.data_dir)
        .and_then(|()| brine_host::own_files::replace_durably(&marker, b""))
        .map_err(|error| Failure::usage(format!("cannot write {}: {error}", marker.display())))?;

    let mut has_changed = false;
    for kind in [Kind::Schedule, Kind::Beacons] {
        has_changed |=
            schedule::store_salts(kind, &config.data_dir, take_stored(&mut salt, kind)?).map_err(Failure::usage)?;
    }
    let mut import = Import::of_minion_on_standby(&salt);
    import.settings.extend(map! {"id" => id.as_str(), "salt_python" => salt_python});
    import.settings.insert("salt_config_dir", salt_config_dir.to_string_lossy().into_owned());
    has_changed |= import.replace(&config.folder)?;
    print(&import.survey.problems());

    let load = || MinionConfig::load(Some(&config.folder));
    let (opts, no_pillar) = (load()?.opts(&id).into(), Value::Null);
    let scheduled = Definitions::read(Kind::Schedule, &no_pillar, &opts, &config.data_dir).map_err(Failure::usage)?;
    for (name, _) in scheduled.enabled() {
        if let Err(error) = scheduled.entry(name) {
            print(&format!("The scheduled job `{name}` will not run: {error}\n"));
        }
    }
    if let Some(token) = token {
        let before = load()?;
        has_changed |= before.master.0 != masters;
        join::enrol_and_save(before, JoinArguments { masters, token, id: Some(id), no_start: true })?;
    }
    if has_changed || !join::is_service_running() {
        InstallService::default().minion(&load()?, command_line)?;
        has_changed = true;
    }
    answer(has_changed, "Brine is on standby");
    Ok(())
}
