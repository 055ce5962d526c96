//! Shows how minions' grains differ from the approved ones, and approves them.

use brine_console::one_line;
use brine_proto::{Digest, MinionId, frame, glob};

use super::Caller;
use crate::control::{GrainChanges, Ground, Refusal};
use crate::daemon::Master;
use crate::daemon::pillar::changed_grains;
use crate::store::{self, ApprovalChange, AuditEntry, PillarClaim, Store, Write};

const MINIONS_PER_WRITE: usize = 256;

/// What approving a minion would approve; `None` if that is approved already.
fn pending(store: &Store, minion: &MinionId) -> store::Result<Option<(GrainChanges, PillarClaim)>> {
    let (mut approval, reported) = (store.approval(minion)?, store.grains_digest(minion)?);
    let refused = approval.refused.take();
    let (is_refused, arguments) = (refused.is_some(), refused.as_ref().and_then(|claim| claim.arguments.clone()));
    let settings = refused.as_ref().and_then(|claim| claim.settings.clone());
    // Of the grains that it was refused with and those that it has reported, the newer.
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

impl Master {
    /// By id, and without the minions that have none.
    pub(crate) async fn grain_changes(&self, caller: &Caller, pattern: &str) -> Result<Vec<GrainChanges>, Refusal> {
        caller.must_see_all("list changed grains")?;
        let mut minions = self.keys.accepted();
        minions.retain(|minion| glob::matches(pattern, minion.as_str()));
        if minions.is_empty() && pattern != "*" {
            return Err(Refusal::usage(format!("no accepted key matches `{}`", one_line(pattern, 200))));
        }
        let changes = self.read(move |store| {
            let pending = minions.iter().filter_map(|minion| pending(store, minion).transpose());
            pending.map(|pending| pending.map(|(changes, _)| changes)).collect()
        });
        Ok(changes.await?)
    }

    /// Approves the changes that the operator was shown, provided that they are still as shown.
    pub(crate) async fn approve_grains(&self, caller: &Caller, shown: Vec<(MinionId, Digest)>) -> Result<(), Refusal> {
        caller.must_be_unlimited("approve grains")?;
        let mut moved_on = Vec::new();
        for batch in shown.chunks(MINIONS_PER_WRITE) {
            let mut writes = Vec::new();
            for (minion, hash) in batch {
                let id = minion.clone();
                match self.read(move |store| pending(store, &id)).await? {
                    Some((changes, claim)) if changes.hash == *hash => {
                        let names = changes.changed.iter().map(|(name, ..)| name.as_str());
                        let arguments = changes
                            .arguments
                            .iter()
                            .flat_map(|arguments| arguments.keys().filter_map(|name| name.as_str()));
                        let names: Vec<_> = names.chain(arguments).collect();
                        let subject = format!("{minion}: {}", names.join(", "));
                        writes.push(Write::Audit(AuditEntry::now(&caller.name, "grains approved", subject)));
                        let change = Box::new(ApprovalChange::Approve(claim));
                        writes.push(Write::Approval { minion: minion.clone(), change });
                    }
                    Some(_) => moved_on.push(minion.as_str()),
                    None => {}
                }
            }
            self.writer.write(writes).await?;
        }
        if moved_on.is_empty() {
            return Ok(());
        }
        Err(Ground::Conflict.refuse(format!(
            "the grains of {} have changed again, and were not approved; any others were\nhint: run the command again",
            one_line(&moved_on.join(", "), 200)
        )))
    }
}
