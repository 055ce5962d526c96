//! Sees that a minion gains no secret by changing its own grains, or by a `pillar=` of its own.
//!
//! Its pillar is rendered once as it asks, and once under its approved grains. The first must hold no secret that the
//! second lacks. Changes that pass do not become approved: a grain that wins nothing today may win a secret tomorrow.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use brine_console::one_line;
use brine_modules::secrets::{Secrets, Style};
use brine_proto::wire::{Pillar, SETTINGS_IN_GRAINS};
use brine_proto::{Digest, Map, MinionId, Value, frame};
use parking_lot::Mutex;
use serde_bytes::ByteBuf;

use crate::daemon::Master;
use crate::pillar::PillarErrors;
use crate::pillar::worker::{Render, Rendered};
use crate::store::{self, Approval, ApprovalChange, AuditEntry, PillarClaim, Write};

/// Up to this many changed grains are each tried alone, to name those that matter.
const GRAINS_TRIED_ALONE: usize = 12;
const GRAINS_NAMED: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Delivery {
        has_own_overrides: bool,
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

fn gained<'a>(new: &'a Rendered, old: &Rendered) -> Vec<&'a ByteBuf> {
    let had: BTreeSet<&ByteBuf> = old.secrets.iter().collect();
    new.secrets.iter().filter(|secret| !had.contains(secret)).collect()
}

/// Visits the values of `new` at the places where two renders of one request differ.
fn each_unstable(new: &Value, [one, other]: [&Value; 2], visit: &mut dyn FnMut(&[u8])) {
    match (new, one, other) {
        _ if one == other => {}
        (Value::Map(new), Value::Map(one), Value::Map(other)) => {
            for (key, value) in new {
                if let Some(pair) = one.entries().get(key).zip(other.entries().get(key)) {
                    each_unstable(value, pair.into(), visit);
                }
            }
        }
        (Value::List(new), Value::List(one), Value::List(other)) => {
            new.iter().zip(one.iter().zip(other)).for_each(|(value, pair)| each_unstable(value, pair.into(), visit));
        }
        (Value::Map(_) | Value::List(_), ..) => {}
        _ => brine_render::each_scalar(new, visit),
    }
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
        if new.secrets.is_empty() {
            return Ok(new.pillar);
        }
        let secrets = Digest::of(&frame::to_bytes(&new.secrets));
        let passed = self.passed_secrets.0.lock().get(&asked.minion).copied().filter(|(last, _)| *last == secrets);
        let approval = match approval {
            // It has had these very secrets, and a running job need not wait for the database.
            Err(error) if error.is_outage() && passed.is_some() => return Ok(new.pillar),
            approval => approval.map_err(crate::control::Refusal::from)?,
        };

        let overrides =
            Digest::of(&frame::to_bytes(&(self.secret.derive("brine approved overrides 1"), &asked.overrides)));
        let doubts_overrides =
            purpose == Purpose::Delivery { has_own_overrides: true } && !approval.overrides.contains(&overrides);
        let mut approved = Render { grains: approval.grains.clone().unwrap_or_default(), ..asked.clone() };
        if doubts_overrides {
            approved.overrides = Map::new();
        }
        let standard = Digest::of(&frame::to_bytes(&approved));
        let is_as_approved = !doubts_overrides && approved.grains == asked.grains;
        if !is_as_approved && passed != Some((secrets, standard)) {
            let old = self.render_in_pool(approved.clone()).await?;
            if self.gains_secrets(&new, &old, &approved).await? {
                let grains = self.grains_that_matter(&asked, &approved, &old).await?;
                let blames_overrides = doubts_overrides && grains.is_none();
                let grains = grains.unwrap_or_else(|| changed_grains(&approved.grains, &asked.grains));
                let refusal = refusal(&asked.minion, &grains, blames_overrides);
                if purpose != Purpose::Matching {
                    self.note_refusal(asked, doubts_overrides.then_some(overrides), &approval, &refusal).await;
                }
                return Err(PillarErrors::plain(&refusal));
            }
        }
        if purpose != Purpose::Matching {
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
        let change = Box::new(ApprovalChange::FirstRender(asked.grains.clone()));
        if purpose == Purpose::Matching {
            approval.change(&change);
            return Ok(approval);
        }
        self.writer.write(vec![Write::Approval { minion: asked.minion.clone(), change }]).await?;
        // Another request may have come first.
        read().await
    }

    /// A value that differs in every render, such as a salted hash, is no gain.
    async fn gains_secrets(
        self: &Arc<Self>,
        new: &Rendered,
        old: &Rendered,
        approved: &Render,
    ) -> Result<bool, PillarErrors> {
        let mut gained = gained(new, old);
        if gained.is_empty() {
            return Ok(false);
        }
        let again = self.render_in_pool(approved.clone()).await?;
        let [new, old, again] = [new, old, &again].map(|rendered| Value::from(rendered.pillar.data.clone()));
        each_unstable(&new, [&old, &again], &mut |text| {
            gained.retain(|secret| memchr::memmem::find(text, secret).is_none());
        });
        Ok(!gained.is_empty())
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
            if self.gains_secrets(&self.render_in_pool(trial).await?, old, approved).await? {
                found.push(name.clone());
            }
        }
        Ok(Some(found).filter(|found| !found.is_empty()))
    }

    /// Keeps the request for `master grains approve`.
    async fn note_refusal(&self, asked: Render, overrides: Option<Digest>, approval: &Approval, refusal: &str) {
        let Render { minion, grains, overrides: mut shown, .. } = asked;
        let secrets = Secrets::default();
        secrets.add_from_pillar(&shown, &self.config().opts().into());
        secrets.redactor().map(&mut shown, Style::Prose);
        if frame::to_bytes(&shown).len() > brine_proto::wire::MAX_GRAINS_BYTES {
            shown = Map::new();
        }
        let id = minion.clone();
        let reported = self.read(move |store| store.grains_digest(&id)).await.unwrap_or_default();
        let claim = PillarClaim { grains, overrides: overrides.map(|hash| (hash, shown)), reported };
        let mut writes = Vec::new();
        // Once until the next approval, so that a minion cannot fill the audit log.
        if approval.refused.is_none() {
            let cause = refusal.lines().next().unwrap_or_default();
            writes.push(Write::Audit(AuditEntry::now(&format!("minion:{minion}"), "pillar refused", cause)));
        }
        writes.push(Write::Approval { minion, change: Box::new(ApprovalChange::Refuse(claim)) });
        if let Err(error) = self.writer.write(writes).await {
            tracing::warn!("cannot store a refused request for pillar: {error}");
        }
    }
}

fn refusal(minion: &MinionId, grains: &[String], blames_overrides: bool) -> String {
    let names: Vec<_> = grains.iter().take(GRAINS_NAMED).map(|name| format!("`{}`", one_line(name, 60))).collect();
    let more = if grains.len() > GRAINS_NAMED { " and others" } else { "" };
    let changed = format!("changed its grains {}{more}", names.join(", "));
    let done = match (blames_overrides, grains.is_empty()) {
        (true, true) => "passed a `pillar=` of its own".to_owned(),
        (true, false) => format!("passed a `pillar=` of its own and {changed}"),
        (false, true) => "changed its grains `pid`".to_owned(),
        (false, false) => changed,
    };
    format!(
        "{minion} has {done}, which would give it secrets that it is not approved for\n\
         hint: if that is meant, run `master grains approve {minion}`"
    )
}
