//! Makes sure that a minion gains no secret by changing its own grains, or by a `pillar=` or `pillarenv=` of its own.
//!
//! Its pillar is rendered once as it asks, and once under its approved grains. The first must hold no secret that the
//! second lacks. Changes that pass do not become approved: a grain that wins nothing today may win a secret tomorrow.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use brine_master_api::Refusal;
use brine_pki::MasterSecret;
use brine_proto::text::one_line;
use brine_proto::wire::{Pillar, SETTINGS_IN_GRAINS};
use brine_proto::{Digest, Map, MinionId, Value, frame};
use brine_secrets::{Secrets, Style};
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::grains::{Approval, ApprovalChange, GrainsWrite, PillarClaim, pillarenv_of};
use parking_lot::Mutex;

use super::pool::PillarPool;
use super::render::PillarErrors;
use super::worker::{Render, Rendered};
use crate::config::LiveConfig;
use crate::database::Database;

/// Up to this many changed grains are each tried alone, to name those that matter.
const GRAINS_TRIED_ALONE: usize = 12;
const GRAINS_NAMED: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Delivery {
        has_own_overrides: bool,
        has_own_pillarenv: bool,
        has_own_saltenv: bool,
    },
    /// The minion has not asked, so nothing is recorded.
    Matching,
}

pub(crate) struct ApprovedPillar {
    config: LiveConfig,
    database: Database,
    pool: Arc<PillarPool>,
    secret: Arc<MasterSecret>,
    /// For each minion, the hashes of the secrets that last passed and of the approved request that they were compared
    /// with. Thanks to these, most requests need only one render.
    passed: Mutex<HashMap<MinionId, (Digest, Digest)>>,
}

/// The names of the grains that differ, in order.
pub(crate) fn changed_grains(approved: &Map, claimed: &Map) -> Vec<String> {
    let names = approved.keys().chain(claimed.keys());
    let changed = names.filter(|name| approved.entries().get(*name) != claimed.entries().get(*name));
    // The master sets the id, and the others are no facts of the host.
    let changed =
        changed.map(Value::to_string).filter(|name| !["id", "pid", SETTINGS_IN_GRAINS].contains(&name.as_str()));
    changed.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Takes the arguments that no operator gave out of `approved`, and returns them. If a repository of the pillar
/// `follows_job`, a minion without a `pillarenv` has only one of its branches.
fn unapproved_arguments(approved: &mut Render, purpose: Purpose, approval: &Approval, follows_job: bool) -> Map {
    let mut unapproved = Map::new();
    if matches!(purpose, Purpose::Delivery { has_own_overrides: true, .. }) {
        unapproved.insert("pillar", std::mem::take(&mut approved.overrides));
    }
    let is_own = !matches!(purpose, Purpose::Delivery { has_own_pillarenv: false, .. });
    if is_own && (follows_job || approval.pillarenv.is_some()) && approval.pillarenv != approved.pillarenv {
        unapproved.insert("pillarenv", std::mem::replace(&mut approved.pillarenv, approval.pillarenv.clone()));
    }
    let is_own = !matches!(purpose, Purpose::Delivery { has_own_saltenv: false, .. });
    if is_own && follows_job && approved.pillarenv.is_none() && approval.saltenv != approved.saltenv {
        unapproved.insert("saltenv", std::mem::replace(&mut approved.saltenv, approval.saltenv.clone()));
    }
    unapproved
}

impl ApprovedPillar {
    pub(crate) fn new(
        config: LiveConfig,
        database: Database,
        pool: Arc<PillarPool>,
        secret: Arc<MasterSecret>,
    ) -> Self {
        Self { config, database, pool, secret, passed: Mutex::default() }
    }

    /// Renders the pillar that a job would get, to match a target against it.
    pub(crate) async fn for_master(&self, render: Render) -> Result<Pillar, PillarErrors> {
        self.render(render, Purpose::Matching).await
    }

    pub(super) async fn render(&self, asked: Render, purpose: Purpose) -> Result<Pillar, PillarErrors> {
        let approval = self.approval_of(&asked, purpose).await;
        let mut new = self.pool.render(asked.clone()).await?;
        if let Some(errors) = new.errors.take() {
            return Err(errors);
        }
        let secrets = Digest::of(&frame::to_bytes(&new.secrets));
        let passed = self.passed.lock().get(&asked.minion).copied().filter(|(last, _)| *last == secrets);
        let approval = match approval {
            // The minion has had these very secrets, and a running job need not wait for the database.
            Err(error) if new.secrets.is_empty() || (error.is_outage() && passed.is_some()) => return Ok(new.pillar),
            approval => approval.map_err(Refusal::from)?,
        };

        let mut approved = Render { grains: approval.grains.clone().unwrap_or_default(), ..asked.clone() };
        let mut unapproved =
            unapproved_arguments(&mut approved, purpose, &approval, self.config.get().git.pillar_follows_job());
        let hash = Digest::of(&frame::to_bytes(&(self.secret.derive("brine approved arguments 1"), &unapproved)));
        if approval.arguments.contains(&hash) {
            (approved, unapproved) = (Render { grains: approved.grains, ..asked.clone() }, Map::new());
        }
        let approved_hash = Digest::of(&frame::to_bytes(&approved));
        let is_as_approved = unapproved.is_empty() && approved.grains == asked.grains;
        if !new.secrets.is_empty() && !is_as_approved && passed != Some((secrets, approved_hash)) {
            let old = self.pool.render(approved.clone()).await?;
            if self.pool.gains_secrets((&asked, &new), (&approved, &old)).await? {
                let refusal = match self.grains_that_matter(&asked, &approved, &old).await? {
                    Some(grains) => refusal(&asked.minion, &grains, &Map::new()),
                    None => refusal(&asked.minion, &changed_grains(&approved.grains, &asked.grains), &unapproved),
                };
                if purpose != Purpose::Matching {
                    self.note_refusal(asked, (hash, unapproved), &approval, &refusal).await;
                }
                return Err(PillarErrors::plain(&refusal));
            }
        }
        if purpose != Purpose::Matching {
            // Otherwise an approval meant for something else would let the withdrawn grains in.
            if approval.refused.is_some_and(|claim| !changed_grains(&claim.grains, &asked.grains).is_empty()) {
                self.database
                    .write(GrainsWrite::approval(&asked.minion, ApprovalChange::Withdraw))
                    .await
                    .map_err(Refusal::from)?;
            }
            self.passed.lock().insert(asked.minion, (secrets, approved_hash));
        }
        Ok(new.pillar)
    }

    /// The approval always has grains. If none were approved before, those of this request become approved.
    async fn approval_of(&self, asked: &Render, purpose: Purpose) -> brine_store::Result<Approval> {
        let read = || {
            let minion = asked.minion.clone();
            self.database.read(move |store| store.approval(&minion))
        };
        let mut approval = read().await?;
        if approval.grains.is_some() {
            return Ok(approval);
        }
        let (minion, mut grains) = (asked.minion.clone(), asked.grains.clone());
        let mut reported = self.database.read(move |store| store.grains(&minion)).await?.unwrap_or_default();
        grains.insert(SETTINGS_IN_GRAINS, reported.remove(SETTINGS_IN_GRAINS).unwrap_or_default());
        let change = ApprovalChange::FirstRender(grains);
        if purpose == Purpose::Matching {
            approval.change(&change);
            return Ok(approval);
        }
        self.database.write(GrainsWrite::approval(&asked.minion, change)).await?;
        // Another request may have come first.
        read().await
    }

    /// The changed grains that each win a secret alone. This is `None` if none does, or if there are too many to try.
    async fn grains_that_matter(
        &self,
        asked: &Render,
        approved: &Render,
        old: &Rendered,
    ) -> Result<Option<Vec<String>>, PillarErrors> {
        let (changed, mut found) = (changed_grains(&approved.grains, &asked.grains), Vec::new());
        for name in changed.iter().filter(|_| changed.len() <= GRAINS_TRIED_ALONE) {
            let mut trial = approved.clone();
            trial.grains.remove(name);
            trial.grains.extend(asked.grains.get(name).map(|value| (name, value.clone())));
            if self.pool.gains_secrets((&trial, &self.pool.render(trial.clone()).await?), (approved, old)).await? {
                found.push(name.clone());
            }
        }
        Ok(Some(found).filter(|found| !found.is_empty()))
    }

    /// Keeps the request for `master grains approve`.
    async fn note_refusal(&self, asked: Render, (hash, mut shown): (Digest, Map), approval: &Approval, refusal: &str) {
        let (Render { minion, grains, pillarenv, .. }, has_arguments) = (asked, !shown.is_empty());
        let has_own_pillarenv = shown.contains_key("pillarenv");
        let secrets = Secrets::default();
        secrets.add_from_pillar(&shown, &self.config.get().opts().into());
        secrets.redactor().map(&mut shown, Style::Prose);
        if frame::to_bytes(&shown).len() > brine_proto::wire::MAX_GRAINS_BYTES {
            shown = Map::new();
        }
        let id = minion.clone();
        let stored = self.database.read(move |store| Ok((store.grains_digest(&id)?, store.grains(&id)?)));
        let (reported, reported_grains) = stored.await.unwrap_or_default();
        let settings = reported_grains.and_then(|mut grains| grains.remove(SETTINGS_IN_GRAINS));
        let settings = settings.filter(|settings| has_own_pillarenv && pillarenv_of(settings) == pillarenv);
        let claim = PillarClaim { grains, arguments: has_arguments.then_some((hash, shown)), reported, settings };
        let mut writes = Vec::new();
        // Only the first refusal after an approval is audited, so that a minion cannot fill the audit log.
        if !approval.has_refused {
            let cause = refusal.lines().next().unwrap_or_default();
            writes.push(AuditWrite::record(&format!("minion:{minion}"), "pillar refused", cause).into());
        }
        writes.push(GrainsWrite::approval(&minion, ApprovalChange::Refuse(claim)).into());
        if let Err(error) = self.database.write_all(writes).await {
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
