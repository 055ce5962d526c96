//! Sees that a minion gains no secret by changing its own grains, or by a `pillar=` or `pillarenv=` of its own.
//!
//! Its pillar is rendered once as it asks, and once under its approved grains. The first must hold no secret that the
//! second lacks. Changes that pass do not become approved: a grain that wins nothing today may win a secret tomorrow.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use brine_console::one_line;
use brine_proto::wire::{Pillar, SETTINGS_IN_GRAINS};
use brine_proto::{Digest, Map, MinionId, Value, frame};
use brine_secrets::{Secrets, Style};
use parking_lot::Mutex;

use crate::control::Refusal;
use crate::daemon::Master;
use crate::pillar::PillarErrors;
use crate::pillar::worker::{Render, Rendered};
use crate::store::{self, Approval, ApprovalChange, AuditEntry, PillarClaim, Write, pillarenv_of};

/// Up to this many changed grains are each tried alone, to name those that matter.
const GRAINS_TRIED_ALONE: usize = 12;
const GRAINS_NAMED: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Delivery {
        has_own_overrides: bool,
        has_own_pillarenv: bool,
    },
    /// The minion has not asked, so nothing is recorded.
    Matching,
}

/// For each minion, the hashes of the secrets that last passed and of what they were judged against. With them, most
/// requests need one render.
#[derive(Default)]
pub(in crate::daemon) struct Passed(Mutex<HashMap<MinionId, (Digest, Digest)>>);

/// The names of the grains that differ, in order.
pub(in crate::daemon) fn changed_grains(approved: &Map, claimed: &Map) -> Vec<String> {
    let names = approved.keys().chain(claimed.keys());
    let changed = names.filter(|name| approved.entries().get(*name) != claimed.entries().get(*name));
    // The master sets the id, and the others are no facts of the host.
    let changed =
        changed.map(Value::to_string).filter(|name| !["id", "pid", SETTINGS_IN_GRAINS].contains(&name.as_str()));
    changed.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The arguments that are the minion's own word, and `approved` without them.
fn doubted_arguments(approved: &mut Render, purpose: Purpose, approval: &Approval) -> Map {
    let mut doubted = Map::new();
    if matches!(purpose, Purpose::Delivery { has_own_overrides: true, .. }) {
        doubted.insert("pillar", std::mem::take(&mut approved.overrides));
    }
    let is_own = !matches!(purpose, Purpose::Delivery { has_own_pillarenv: false, .. });
    if is_own && approval.pillarenv.is_some() && approval.pillarenv != approved.pillarenv {
        doubted.insert("pillarenv", std::mem::replace(&mut approved.pillarenv, approval.pillarenv.clone()));
    }
    doubted
}

impl Master {
    pub(super) async fn approved_pillar(
        self: &Arc<Self>,
        asked: Render,
        purpose: Purpose,
    ) -> Result<Pillar, PillarErrors> {
        let approval = self.approval_of(&asked, purpose).await;
        let mut new = self.render_in_pool(asked.clone()).await?;
        if let Some(errors) = new.errors.take() {
            return Err(errors);
        }
        let secrets = Digest::of(&frame::to_bytes(&new.secrets));
        let passed = self.passed_secrets.0.lock().get(&asked.minion).copied().filter(|(last, _)| *last == secrets);
        let approval = match approval {
            // It has had these very secrets, and a running job need not wait for the database.
            Err(error) if new.secrets.is_empty() || (error.is_outage() && passed.is_some()) => return Ok(new.pillar),
            approval => approval.map_err(Refusal::from)?,
        };

        let mut approved = Render { grains: approval.grains.clone().unwrap_or_default(), ..asked.clone() };
        let mut doubted = doubted_arguments(&mut approved, purpose, &approval);
        let hash = Digest::of(&frame::to_bytes(&(self.secret.derive("brine approved arguments 1"), &doubted)));
        if approval.arguments.contains(&hash) {
            (approved, doubted) = (Render { grains: approved.grains, ..asked.clone() }, Map::new());
        }
        let standard = Digest::of(&frame::to_bytes(&approved));
        let is_as_approved = doubted.is_empty() && approved.grains == asked.grains;
        if !new.secrets.is_empty() && !is_as_approved && passed != Some((secrets, standard)) {
            let old = self.render_in_pool(approved.clone()).await?;
            if self.gains_secrets((&asked, &new), (&approved, &old)).await? {
                let refusal = match self.grains_that_matter(&asked, &approved, &old).await? {
                    Some(grains) => refusal(&asked.minion, &grains, &Map::new()),
                    None => refusal(&asked.minion, &changed_grains(&approved.grains, &asked.grains), &doubted),
                };
                if purpose != Purpose::Matching {
                    self.note_refusal(asked, (hash, doubted), &approval, &refusal).await;
                }
                return Err(PillarErrors::plain(&refusal));
            }
        }
        if purpose != Purpose::Matching {
            // Or an approval meant for something else would let the withdrawn grains in.
            if approval.refused.is_some_and(|claim| !changed_grains(&claim.grains, &asked.grains).is_empty()) {
                let change = Box::new(ApprovalChange::Withdraw);
                self.writer
                    .write(vec![Write::Approval { minion: asked.minion.clone(), change }])
                    .await
                    .map_err(Refusal::from)?;
            }
            self.passed_secrets.0.lock().insert(asked.minion, (secrets, standard));
        }
        Ok(new.pillar)
    }

    /// It has grains: if there were none, those of this request.
    async fn approval_of(&self, asked: &Render, purpose: Purpose) -> store::Result<Approval> {
        let read = || {
            let minion = asked.minion.clone();
            self.read(move |store| store.approval(&minion))
        };
        let mut approval = read().await?;
        if approval.grains.is_some() {
            return Ok(approval);
        }
        let (minion, mut grains) = (asked.minion.clone(), asked.grains.clone());
        let mut reported = self.read(move |store| store.grains(&minion)).await?.unwrap_or_default();
        grains.insert(SETTINGS_IN_GRAINS, reported.remove(SETTINGS_IN_GRAINS).unwrap_or_default());
        let change = Box::new(ApprovalChange::FirstRender(grains));
        if purpose == Purpose::Matching {
            approval.change(&change);
            return Ok(approval);
        }
        self.writer.write(vec![Write::Approval { minion: asked.minion.clone(), change }]).await?;
        // Another request may have come first.
        read().await
    }

    /// Those of the changed grains that win a secret alone; `None` if none does, or if they are too many to try.
    async fn grains_that_matter(
        self: &Arc<Self>,
        asked: &Render,
        approved: &Render,
        old: &Rendered,
    ) -> Result<Option<Vec<String>>, PillarErrors> {
        let (changed, mut found) = (changed_grains(&approved.grains, &asked.grains), Vec::new());
        for name in changed.iter().filter(|_| changed.len() <= GRAINS_TRIED_ALONE) {
            let mut trial = approved.clone();
            trial.grains.remove(name);
            trial.grains.extend(asked.grains.get(name).map(|value| (name, value.clone())));
            if self.gains_secrets((&trial, &self.render_in_pool(trial.clone()).await?), (approved, old)).await? {
                found.push(name.clone());
            }
        }
        Ok(Some(found).filter(|found| !found.is_empty()))
    }

    /// Keeps the request for `master grains approve`.
    async fn note_refusal(&self, asked: Render, (hash, mut shown): (Digest, Map), approval: &Approval, refusal: &str) {
        let (Render { minion, grains, pillarenv, .. }, has_arguments) = (asked, !shown.is_empty());
        let doubts_pillarenv = shown.contains_key("pillarenv");
        let secrets = Secrets::default();
        secrets.add_from_pillar(&shown, &self.config().opts().into());
        secrets.redactor().map(&mut shown, Style::Prose);
        if frame::to_bytes(&shown).len() > brine_proto::wire::MAX_GRAINS_BYTES {
            shown = Map::new();
        }
        let id = minion.clone();
        let stored = self.read(move |store| Ok((store.grains_digest(&id)?, store.grains(&id)?)));
        let (reported, reported_grains) = stored.await.unwrap_or_default();
        let settings = reported_grains.and_then(|mut grains| grains.remove(SETTINGS_IN_GRAINS));
        let settings = settings.filter(|settings| doubts_pillarenv && pillarenv_of(settings) == pillarenv);
        let claim = PillarClaim { grains, arguments: has_arguments.then_some((hash, shown)), reported, settings };
        let mut writes = Vec::new();
        // Once until the next approval, so that a minion cannot fill the audit log.
        if !approval.has_refused {
            let cause = refusal.lines().next().unwrap_or_default();
            writes.push(Write::Audit(AuditEntry::now(&format!("minion:{minion}"), "pillar refused", cause)));
        }
        writes.push(Write::Approval { minion, change: Box::new(ApprovalChange::Refuse(claim)) });
        if let Err(error) = self.writer.write(writes).await {
            tracing::warn!("cannot store a refused request for pillar: {error}");
        }
    }
}

fn refusal(minion: &MinionId, grains: &[String], arguments: &Map) -> String {
    let names: Vec<_> = grains.iter().take(GRAINS_NAMED).map(|name| format!("`{}`", one_line(name, 60))).collect();
    let more = if grains.len() > GRAINS_NAMED { " and others" } else { "" };
    let mut done: Vec<_> = arguments.keys().map(|name| format!("passed a `{name}=` of its own")).collect();
    match names.join(", ") {
        names if !names.is_empty() => done.push(format!("changed its grains {names}{more}")),
        _ if done.is_empty() => done.push("changed its grain `pid`".to_owned()),
        _ => {}
    }
    let done = done.join(" and ");
    format!(
        "{minion} has {done}, which would give it secrets that it is not approved for\n\
         hint: if that is meant, run `master grains approve {minion}`"
    )
}
