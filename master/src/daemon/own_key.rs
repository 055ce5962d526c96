//! The master's own key, which can be replaced while it serves. Masters that share a store have the same one, and
//! pass a new one on through the store, encrypted with the secret in their `pki`.

use std::sync::Arc;

use brine_config::MasterConfig;
use brine_console::Failure;
use brine_pki::{Fingerprint, MasterKey, MasterSecret};
use brine_proto::wire::{Succession, Upkeep};
use brine_transport::{DataDir, blocking, quic};
use parking_lot::Mutex;
use quinn::Endpoint;

use super::{Master, storage};
use crate::control::Refusal;
use crate::store::{AuditEntry, Fault, Write};

const SEALED_FOR: &str = "the masters' key";

pub(crate) fn load(config: &MasterConfig) -> Result<MasterKey, Failure> {
    DataDir::create(&config.data_dir).map_err(Failure::usage)?;
    MasterKey::load_or_create(&config.data_dir.join("pki")).map_err(Failure::usage)
}

pub(crate) fn load_secret(config: &MasterConfig) -> Result<MasterSecret, Failure> {
    MasterSecret::load_or_create(&config.data_dir.join("pki/master.secret")).map_err(Failure::usage)
}

/// Its fingerprint, and the key as a shared store keeps it.
pub(crate) fn sealed(key: &MasterKey, secret: &MasterSecret) -> (String, Vec<u8>) {
    (key.fingerprint().to_string(), secret.seal(SEALED_FOR, key.export().into_bytes()))
}

pub(super) struct OwnKey {
    current: Mutex<Arc<MasterKey>>,
    endpoint: Endpoint,
    rotating: tokio::sync::Mutex<()>,
}

impl OwnKey {
    pub(super) fn new(key: MasterKey, endpoint: Endpoint) -> Self {
        Self { current: Mutex::new(Arc::new(key)), endpoint, rotating: tokio::sync::Mutex::default() }
    }

    fn current(&self) -> Arc<MasterKey> {
        self.current.lock().clone()
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.current().fingerprint()
    }

    pub(super) fn chain(&self) -> Vec<Succession> {
        self.current().chain.clone()
    }
}

impl Master {
    fn unseal_key(&self, sealed: &[u8]) -> Option<MasterKey> {
        self.own_key.current().import(&String::from_utf8(self.secret.open(SEALED_FOR, sealed).ok()?).ok()?)
    }

    fn share_key(&self, old: Option<String>, new: &MasterKey) -> Write {
        let (fingerprint, sealed) = sealed(new, &self.secret);
        Write::OwnKey { old, fingerprint, sealed }
    }

    /// Later handshakes show the new key. Sessions that are open go on.
    fn show_key(&self, new: MasterKey) -> std::io::Result<()> {
        let server = quic::server_config(&new.identity)?;
        *self.own_key.current.lock() = Arc::new(new);
        self.own_key.endpoint.set_server_config(Some(server));
        self.dispatch.tell_all(Upkeep::MasterKey(self.own_key.chain()));
        Ok(())
    }

    pub(super) fn adopt_shared_key(&self, sealed: &[u8]) -> Result<(), String> {
        let new = self.unseal_key(sealed).ok_or("it does not open with this master's secret")?;
        if !new.follows(&self.own_key.current()) {
            return Ok(());
        }
        // Even if it cannot be saved, it is the one that minions expect, and the next start finds it in the store.
        let saved = new.save();
        self.show_key(new).map_err(|error| error.to_string())?;
        saved.map_err(|error| error.to_string())
    }

    /// Of this master's key and a shared store's, the later one holds.
    pub(super) async fn agree_on_key(&self) -> Result<(), Failure> {
        let foreign = || {
            Failure::usage(format!(
                "{} is not that of the masters that use this store\nhint: replace it with a copy of theirs",
                self.config().data_dir.join("pki").display()
            ))
        };
        while self.store.is_shared() {
            let (stored, own) =
                (self.read(crate::store::Store::own_key).await.map_err(storage::failure)?, self.own_key.current());
            if let Some((_, sealed)) = &stored {
                let shared = self.unseal_key(sealed).ok_or_else(foreign)?;
                if shared.fingerprint() == own.fingerprint() || shared.follows(&own) {
                    return self.adopt_shared_key(sealed).map_err(Failure::usage);
                } else if !own.follows(&shared) {
                    return Err(foreign());
                }
            }
            match self.writer.write(vec![self.share_key(stored.map(|(old, _)| old), &own)]).await {
                Err(error) if error.fault != Fault::Conflict => return Err(storage::failure(error)),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) async fn replace_own_key(&self, user: &str) -> Result<Fingerprint, Refusal> {
        let _alone = self.own_key.rotating.lock().await;
        let old = self.own_key.current();
        let (new, mut writes) =
            (old.successor(), vec![Write::Audit(AuditEntry::now(user, "master key retired", old.fingerprint()))]);
        writes.extend(self.store.is_shared().then(|| self.share_key(Some(old.fingerprint().to_string()), &new)));
        // Recorded first: a rotation cannot be taken back if the store then fails.
        self.writer.write(writes).await?;
        if !self.store.is_shared() {
            let new = blocking(move || new.save().map(|()| new)).await.map_err(Refusal::unable)?;
            self.show_key(new).map_err(Refusal::unable)?;
        }
        Ok(self.own_key.fingerprint())
    }
}
