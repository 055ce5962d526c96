//! Keeps the records of cloud machines, and keeps their join tokens and their keys in step with those.

use std::sync::Arc;

use brine_master_api::machines::{CloudSetup, Join, Machine, MachineStatus, Stage};
use brine_master_api::{Caller, JoinTokenInfo, KeyInfo, Refusal};
use brine_pki::{KeyState, MasterSecret};
use brine_proto::{Arguments, Digest, MinionId, frame};
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::machines::{MachineWrite, StoredMachine};
use brine_store::tables::trust::TrustWrite;
use brine_store::{Fault, Store, Write};

use super::key_admin::KeyAdmin;
use super::tokens::check_fixed_grains;
use crate::config::LiveConfig;
use crate::database::Database;
use crate::dispatch::Dispatch;

pub struct Machines {
    pub(crate) config: LiveConfig,
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) key_admin: Arc<KeyAdmin>,
    pub(crate) secret: Arc<MasterSecret>,
}

/// The first job of a machine that no job is waiting for.
pub(crate) struct StartAction {
    pub(crate) function: String,
    pub(crate) arguments: Arguments,
    /// Makes the write that records that it was started.
    pub(crate) started: Box<dyn Fn() -> Write + Send + Sync>,
}

fn purpose(name: &MinionId) -> String {
    format!("the machine {name}")
}

fn write_of(secret: &MasterSecret, machine: &Machine) -> Write {
    let token = machine.join.as_ref().map_or(Digest::of(b""), |join| join.token);
    let sealed = secret.seal(&purpose(&machine.name), frame::to_bytes(machine));
    MachineWrite::Set { name: machine.name.clone(), serial: machine.serial, token, sealed }.into()
}

impl Machines {
    pub fn setup(&self) -> CloudSetup {
        let config = self.config.get();
        CloudSetup {
            key: self.secret.derive("brine machines 1"),
            fingerprint: self.key_admin.master_keys.fingerprint().to_string(),
            interface: Some(config.interface.0).filter(|address| !address.is_unspecified()).map(|it| it.to_string()),
            port: config.port,
            folder: config.cloud_dir.clone(),
            minion_binaries: config.minion_binaries.clone(),
        }
    }

    fn open(&self, StoredMachine { name, sealed, .. }: &StoredMachine) -> Result<Machine, Refusal> {
        let opened = self.secret.open(&purpose(name), sealed).ok().and_then(|plain| frame::from_bytes(&plain).ok());
        opened.ok_or_else(|| Refusal::unable(format!("the record of {name} does not open with this master's secret")))
    }

    pub async fn all(&self) -> Result<Vec<Machine>, Refusal> {
        self.database.read(Store::machines).await?.iter().map(|stored| self.open(stored)).collect()
    }

    /// Whether the minion's present key came from this token.
    async fn has_joined(&self, Join { minion, token, .. }: &Join) -> Result<bool, Refusal> {
        let minion = minion.clone();
        Ok(self.database.read(move |store| store.enrolment(&minion)).await? == Some(*token))
    }

    pub async fn status(&self, name: MinionId) -> Result<MachineStatus, Refusal> {
        let stored = self.database.read(move |store| store.machine(&name)).await?;
        let record = stored.as_ref().map(|stored| self.open(stored)).transpose()?;
        let join = record.as_ref().and_then(|record| record.join.as_ref());
        let has_joined = match join {
            Some(join) => self.has_joined(join).await?,
            None => false,
        };
        let requester = record.as_ref().and_then(|record| record.requester.as_ref());
        Ok(MachineStatus {
            booted_us: stored.and_then(|stored| stored.booted_us),
            has_joined,
            is_connected: has_joined && join.is_some_and(|join| self.dispatch.is_connected(&join.minion)),
            is_requester_running: requester.is_some_and(|jid| self.dispatch.job(jid).is_some()),
            now_us: self.database.clock().now_us(),
            record,
        })
    }

    /// Whether a token could not let a host join under this id.
    pub async fn is_id_taken(&self, minion: &MinionId) -> Result<bool, Refusal> {
        self.database.catch_up().await?;
        let keys = self.key_admin.keys.keys_of(minion);
        Ok(keys.iter().any(|(_, state)| matches!(state, KeyState::Accepted | KeyState::Rejected)))
    }

    /// Stores the record, unless another job has changed it since it was read. A new request gets its join token in the
    /// same commit. A machine that has gone loses its token, and the key that came from that.
    pub async fn save(&self, caller: &Caller, machine: Machine) -> Result<bool, Refusal> {
        self.database.catch_up().await?;
        let before = self.status(machine.name.clone()).await?;
        let is_new = before.record.as_ref().is_none_or(|old| old.request != machine.request);
        let mut writes = vec![write_of(&self.secret, &machine)];
        let action = match machine.stage {
            Stage::Requested if is_new => Some("machine requested"),
            Stage::Gone => Some("machine gone"),
            Stage::Forgotten => Some("machine forgotten"),
            _ => None,
        };
        let subject =
            format!("{} at {} ({})", machine.name, machine.origin.provider, machine.id.as_deref().unwrap_or("no id"));
        writes.extend(action.map(|action| AuditWrite::record(&caller.name, action, subject).into()));

        let mut keys = Vec::new();
        match (&machine.join, machine.stage) {
            (Some(Join { minion, token, lifetime, grains, .. }), Stage::Requested) if is_new => {
                check_fixed_grains(grains)?;
                let token = JoinTokenInfo {
                    digest: *token,
                    ids: minion.to_string(),
                    uses_left: 1,
                    expires_us: self.database.clock().after_us(*lifetime),
                    creator: caller.name.clone(),
                    grains: grains.clone(),
                };
                writes.push(TrustWrite::AddJoinToken(Box::new(token)).into());
            }
            (Some(join), Stage::Gone | Stage::Forgotten) => {
                // The token goes first, so that the machine cannot join between this look and the commit.
                self.database.write(TrustWrite::DeleteJoinToken { digest: join.token }).await?;
                if machine.stage == Stage::Gone && self.has_joined(join).await? {
                    let describe = |(key, state): (brine_pki::PublicKey, _)| KeyInfo {
                        id: join.minion.clone(),
                        key: key.0,
                        state,
                    };
                    keys = self.key_admin.keys.keys_of(&join.minion).into_iter().map(describe).collect();
                }
            }
            _ => {}
        }
        let mut changes = self.key_admin.prepare(caller, &keys, None)?;
        writes.extend(changes.take_writes());
        match self.database.write_all(writes).await {
            Err(error) if error.fault == Fault::Conflict => Ok(false),
            Err(error) => Err(error.into()),
            Ok(_) => self.key_admin.finish(changes).await.map(|()| true),
        }
    }

    /// Whether a host that names this token by its hash may fetch the minion. That also shows that it has booted.
    pub async fn admit_download(&self, token: Digest) -> Result<bool, Refusal> {
        let found = self.database.read(move |store| store.join_token(token)).await?;
        let is_usable = found.is_some_and(|it| it.uses_left > 0 && it.expires_us > self.database.clock().now_us());
        if is_usable {
            self.database.write(MachineWrite::Booted { token }).await?;
        }
        Ok(is_usable)
    }

    /// For a minion that connects for the first time. `None` if it is no machine of Brine's. The inner option is `None`
    /// if the machine has no first job, or a job that is waiting for it will start that.
    pub(crate) async fn start_action(&self, minion: &MinionId) -> Result<Option<Option<StartAction>>, Refusal> {
        let minion = minion.clone();
        let Some(stored) = self.database.read(move |store| store.machine_of(&minion)).await? else { return Ok(None) };
        let machine = self.open(&stored)?;
        let is_awaited = machine.waiter.as_ref().is_some_and(|jid| self.dispatch.job(jid).is_some());
        let action = machine.join.as_ref().and_then(|join| join.start_action.clone());
        let action = action.filter(|_| matches!(machine.stage, Stage::Requested | Stage::Created) && !is_awaited);
        let (done, secret) =
            (Machine { serial: machine.serial + 1, stage: Stage::Done, ..machine }, self.secret.clone());
        let started = Box::new(move || write_of(&secret, &done));
        Ok(Some(action.map(|(function, arguments)| StartAction { function, arguments, started })))
    }
}
