//! Opens the store that the configuration names.

use std::time::{Duration, Instant};

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_core::database;
use brine_core::jobs::Policy;
use brine_store::{Clock, SQLITE_FILE, Store};

use crate::refusals::startup_failure as failure;

/// The database may be starting too. After this long, whatever started the master decides what to do.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) fn open(config: &MasterConfig, clock: &Clock) -> Result<Store, Failure> {
    let file = config.data_dir.join(SQLITE_FILE);
    let Some(address) = database::address(config).map_err(failure)? else {
        return Store::sqlite(&file, clock.clone(), &Policy).map_err(failure);
    };
    let (began, mut has_said) = (Instant::now(), false);
    let store = loop {
        match Store::postgres(&address, clock.clone(), &Policy) {
            Err(error) if error.is_outage() && began.elapsed() < DATABASE_TIMEOUT => {
                if !std::mem::replace(&mut has_said, true) {
                    tracing::warn!("{error}; waiting for it");
                }
                std::thread::sleep(Duration::from_millis(500));
            }
            opened => break opened.map_err(failure)?,
        }
    };
    let is_new = !store.has_accepted_keys().map_err(failure)?;
    if is_new
        && file.exists()
        && Store::sqlite(&file, clock.clone(), &Policy).and_then(|own| own.has_accepted_keys()).map_err(failure)?
    {
        return Err(Failure::usage(format!(
            "{address} has no accepted key, while {} has\n\
             hint: `master store copy` brings them over; to start without them, move that file away",
            file.display()
        )));
    }
    Ok(store)
}
