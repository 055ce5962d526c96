//! Stores the grains that minions report, shows how they differ from the approved ones, and approves them.

use std::sync::Arc;

use brine_master_api::{Caller, ErrorKind, GrainChanges, Refusal};
use brine_proto::text::one_line;
use brine_proto::wire::MAX_GRAINS_BYTES;
use brine_proto::{Digest, MinionId, frame};
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::grains::{ApprovalChange, GrainsWrite, PillarClaim};
use brine_store::{Store, StoreError};

use super::keys::Keys;
use crate::database::Database;
use crate::dispatch::Dispatch;
use crate::pillar::changed_grains;

const MINIONS_PER_WRITE: usize = 256;

pub struct Grains {
    pub(crate) database: Database,
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) keys: Arc<Keys>,
}

/// What approving a minion would approve. It is `None` if that is approved already.
fn pending(store: &Store, minion: &MinionId) -> brine_store::Result<Option<(GrainChanges, PillarClaim)>> {
    let (mut approval, reported) = (store.approval(minion)?, store.grains_digest(minion)?);
    let refused = approval.refused.take();
    let (is_refused, arguments) = (refused.is_some(), refused.as_ref().and_then(|claim| claim.arguments.clone()));
    let settings = refused.as_ref().and_then(|claim| claim.settings.clone());
    // Take the newer of the grains that were refused and those that the minion has reported.
    let grains = match refused.filter(|claim| claim.reported == reported) {
        Some(claim) => Some(claim.grains),
        None => store.grains(minion)?,
    };
    let Some(grains) = grains else { return Ok(None) };
    approval.change(&ApprovalChange::FirstRender(grains.clone()));
    let approved = approval.grains.unwrap_or_default();
    let describe = |name: String| {
        let (old, new) = (approved.get(&name).cloned(), grains.get(&name).cloned());
        (name, old, new)
    };
    let changed: Vec<_> = changed_grains(&approved, &grains).into_iter().map(describe).collect();
    if changed.is_empty() && arguments.is_none() {
        return Ok(None);
    }
    let hash = Digest::of(&frame::to_bytes(&(&changed, &arguments, &settings)));
    let shown = arguments.clone().map(|(_, shown)| shown);
    let changes = GrainChanges { minion: minion.clone(), is_refused, changed, arguments: shown, hash };
    Ok(Some((changes, PillarClaim { grains, arguments, reported, settings })))
}

fn audit_subject(changes: &GrainChanges) -> String {
    let grains = changes.changed.iter().map(|(name, ..)| name.as_str());
    let arguments = changes.arguments.iter().flat_map(|arguments| arguments.keys().filter_map(|name| name.as_str()));
    format!("{}: {}", changes.minion, grains.chain(arguments).collect::<Vec<_>>().join(", "))
}

impl Grains {
    /// The hash of the minion's stored grains. A minion that connects sends its grains only if theirs differs.
    pub async fn digest(&self, minion: &MinionId) -> brine_store::Result<Option<Digest>> {
        let minion = minion.clone();
        self.database.read(move |store| store.grains_digest(&minion)).await
    }

    pub async fn store(&self, minion: &MinionId, encoded: Vec<u8>) -> Result<(), Refusal> {
        if encoded.len() > MAX_GRAINS_BYTES {
            return Err(Refusal::invalid(format!("the grains are larger than {MAX_GRAINS_BYTES} bytes")));
        }
        let stored = self.database.write(GrainsWrite::report(minion.clone(), encoded).map_err(Refusal::invalid)?).await;
        if stored.as_ref().is_err_and(StoreError::is_outage) {
            self.dispatch.presence().note_stale_grains(minion);
        }
        Ok(stored.map(drop)?)
    }

    /// The changes are sorted by id. Minions without any are left out.
    pub async fn changes(&self, caller: &Caller, pattern: &str) -> Result<Vec<GrainChanges>, Refusal> {
        caller.must_see_all("list changed grains")?;
        let mut minions = self.keys.with_ssh_hosts().await?;
        minions.retain(|minion| brine_proto::glob::matches(pattern, minion.as_str()));
        if minions.is_empty() && pattern != "*" {
            return Err(Refusal::invalid(format!("no accepted key matches `{}`", one_line(pattern, 200))));
        }
        self.changes_of(minions).await
    }

    /// The changes of the minions that have been refused their pillar, sorted by id.
    pub async fn refused(&self, caller: &Caller) -> Result<Vec<GrainChanges>, Refusal> {
        caller.must_see_all("list changed grains")?;
        self.changes_of(self.database.read(Store::all_refused).await?).await
    }

    async fn changes_of(&self, minions: Vec<MinionId>) -> Result<Vec<GrainChanges>, Refusal> {
        let changes = self.database.read(move |store| {
            let pending = minions.iter().filter_map(|minion| pending(store, minion).transpose());
            pending.map(|pending| pending.map(|(changes, _)| changes)).collect()
        });
        Ok(changes.await?)
    }

    /// Approves the changes that the operator was shown, provided that they are still as shown.
    pub async fn approve(&self, caller: &Caller, shown: Vec<(MinionId, Digest)>) -> Result<(), Refusal> {
        caller.must_be_unlimited("approve grains")?;
        let mut changed_again = Vec::new();
        for batch in shown.chunks(MINIONS_PER_WRITE) {
            let mut writes = Vec::new();
            for (minion, hash) in batch {
                let id = minion.clone();
                match self.database.read(move |store| pending(store, &id)).await? {
                    Some((changes, claim)) if changes.hash == *hash => {
                        writes
                            .push(AuditWrite::record(&caller.name, "grains approved", audit_subject(&changes)).into());
                        writes.push(GrainsWrite::approval(minion, ApprovalChange::Approve(claim)).into());
                    }
                    Some(_) => changed_again.push(minion.as_str()),
                    None => {}
                }
            }
            self.database.write_all(writes).await?;
        }
        if changed_again.is_empty() {
            return Ok(());
        }
        let ids = one_line(&changed_again.join(", "), 200);
        let message = format!("the grains of {ids} have changed again, and were not approved; any others were");
        Err(ErrorKind::Conflict.refuse(message).hint("look at them again, and repeat the approval"))
    }
}
