//! The master's own key, which can be replaced while the master serves.
//!
//! Masters that share a store have the same key. They pass a new one on through the store, encrypted with the secret
//! in their `pki` folder.

use std::io;
use std::sync::Arc;

use brine_config::MasterConfig;
use brine_master_api::Refusal;
use brine_pki::{Fingerprint, MasterKey, MasterSecret};
use brine_proto::wire::{Succession, Upkeep};
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::cluster::{ClusterWrite, SealedKey};
use brine_store::{Fault, Store};
use brine_transport::{DataDir, blocking};
use parking_lot::Mutex;

use crate::database::Database;
use crate::dispatch::Dispatch;

const SEALED_FOR: &str = "the masters' key";

/// Makes later handshakes show this key. Sessions that are open go on.
pub type PresentKey = Box<dyn Fn(&MasterKey) -> io::Result<()> + Send + Sync>;

/// This creates the key on first use.
pub fn load(config: &MasterConfig) -> Result<MasterKey, Refusal> {
    DataDir::create(&config.data_dir).map_err(Refusal::invalid)?;
    MasterKey::load_or_create(&config.data_dir.join("pki")).map_err(Refusal::invalid)
}

/// This creates the secret on first use.
pub fn load_secret(config: &MasterConfig) -> Result<MasterSecret, Refusal> {
    MasterSecret::load_or_create(&config.data_dir.join("pki/master.secret")).map_err(Refusal::invalid)
}

pub fn seal(key: &MasterKey, secret: &MasterSecret) -> SealedKey {
    SealedKey { fingerprint: key.fingerprint().to_string(), sealed: secret.seal(SEALED_FOR, key.export().into_bytes()) }
}

pub struct MasterKeys {
    database: Database,
    dispatch: Arc<Dispatch>,
    secret: Arc<MasterSecret>,
    present: PresentKey,
    current: Mutex<Arc<MasterKey>>,
    rotating: tokio::sync::Mutex<()>,
}

impl MasterKeys {
    pub(crate) fn new(
        database: Database,
        dispatch: Arc<Dispatch>,
        secret: Arc<MasterSecret>,
        key: MasterKey,
        present: PresentKey,
    ) -> Self {
        Self {
            database,
            dispatch,
            secret,
            present,
            current: Mutex::new(Arc::new(key)),
            rotating: tokio::sync::Mutex::default(),
        }
    }

    fn current(&self) -> Arc<MasterKey> {
        self.current.lock().clone()
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.current().fingerprint()
    }

    /// The signatures that lead from the master's first key to its present one.
    pub fn chain(&self) -> Vec<Succession> {
        self.current().chain.clone()
    }

    fn unseal(&self, sealed: &[u8]) -> Option<MasterKey> {
        self.current().import(&String::from_utf8(self.secret.open(SEALED_FOR, sealed).ok()?).ok()?)
    }

    fn switch_to(&self, new: MasterKey) -> io::Result<()> {
        let new = Arc::new(new);
        // A minion that sees the new key asks for the chain at once, so the chain must be ready first.
        let old = std::mem::replace(&mut *self.current.lock(), new.clone());
        (self.present)(&new).inspect_err(|_| *self.current.lock() = old)?;
        self.dispatch.presence().tell_all(Upkeep::MasterKey(new.chain.clone()));
        Ok(())
    }

    /// Switches to a key from the store, if it is a successor of the present one.
    pub(crate) fn adopt(&self, sealed: &[u8]) -> Result<(), String> {
        let new = self.unseal(sealed).ok_or("it does not open with this master's secret")?;
        if !new.follows(&self.current()) {
            return Ok(());
        }
        // Minions expect this key even if it cannot be saved, and the next start finds it in the store.
        let saved = new.save();
        self.switch_to(new).map_err(|error| error.to_string())?;
        saved.map_err(|error| error.to_string())
    }

    /// Makes this master and a shared store agree on the later of their two keys.
    pub(crate) async fn agree_with_store(&self, config: &MasterConfig) -> Result<(), Refusal> {
        let foreign = || {
            let folder = config.data_dir.join("pki");
            Refusal::invalid(format!("{} is not that of the masters that use this store", folder.display()))
                .hint("replace it with a copy of theirs")
        };
        while self.database.is_shared() {
            let (stored, own) = (self.database.read(Store::master_key).await?, self.current());
            if let Some(SealedKey { sealed, .. }) = &stored {
                let shared = self.unseal(sealed).ok_or_else(foreign)?;
                if shared.fingerprint() == own.fingerprint() || shared.follows(&own) {
                    return self.adopt(sealed).map_err(Refusal::invalid);
                } else if !own.follows(&shared) {
                    return Err(foreign());
                }
            }
            let write =
                ClusterWrite::MasterKey { old: stored.map(|old| old.fingerprint), new: seal(&own, &self.secret) };
            match self.database.write(write).await {
                Err(error) if error.fault != Fault::Conflict => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) async fn rotate(&self, user: &str) -> Result<Fingerprint, Refusal> {
        let _alone = self.rotating.lock().await;
        let old = self.current();
        let (new, audit) = (old.successor(), AuditWrite::record(user, "master key retired", old.fingerprint()));
        if self.database.is_shared() {
            // Every master, this one included, adopts the key when it applies the commit.
            let write =
                ClusterWrite::MasterKey { old: Some(old.fingerprint().to_string()), new: seal(&new, &self.secret) };
            self.database.write_all(vec![audit.into(), write.into()]).await?;
        } else {
            // The audit entry comes first, since a rotation cannot be taken back if the store then fails.
            self.database.write(audit).await?;
            let new = blocking(move || new.save().map(|()| new)).await.map_err(Refusal::unable)?;
            self.switch_to(new).map_err(Refusal::unable)?;
        }
        Ok(self.fingerprint())
    }
}
