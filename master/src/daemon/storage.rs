//! Opens the store that the configuration names.

use std::time::{Duration, Instant};

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_proto::job::Exit;

use crate::store::{Address, SQLITE_FILE, Store, StoreError};

/// The database may be starting too. After this long, whatever started the master decides.
const DATABASE_PATIENCE: Duration = Duration::from_secs(20);

/// `None` for SQLite.
pub(crate) fn address(config: &MasterConfig) -> Result<Option<Address>, Failure> {
    let parsed = config.store.as_ref().map(|url| Address::parse(url.expose(), &config.folder)).transpose();
    parsed.map_err(|cause| Failure::usage(format!("`store` is invalid: {cause}")))
}

pub(crate) fn failure(error: StoreError) -> Failure {
    Failure::new(if error.is_outage() { Exit::Unreachable } else { Exit::Usage }, error)
}

pub(super) fn open(config: &MasterConfig) -> Result<Store, Failure> {
    let file = config.data_dir.join(SQLITE_FILE);
    let Some(address) = address(config)? else { return Store::sqlite(&file).map_err(failure) };
    let (began, mut has_said) = (Instant::now(), false);
    let store = loop {
        match Store::postgres(&address) {
            Err(error) if error.is_outage() && began.elapsed() < DATABASE_PATIENCE => {
                if !std::mem::replace(&mut has_said, true) {
                    tracing::warn!("{error}; waiting for it");
                }
                std::thread::sleep(Duration::from_millis(500));
            }
            opened => break opened.map_err(failure)?,
        }
    };
    let is_new = !store.has_accepted_keys().map_err(failure)?;
    if is_new && file.exists() && Store::sqlite(&file).and_then(|own| own.has_accepted_keys()).map_err(failure)? {
        return Err(Failure::usage(format!(
            "{address} has no accepted key, while {} has\n\
             hint: `master store copy` brings them over; to start without them, move that file away",
            file.display()
        )));
    }
    Ok(store)
}
