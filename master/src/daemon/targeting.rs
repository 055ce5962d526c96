//! Finds the accepted minions that an expression matches.

use std::sync::Arc;

use brine_proto::target::{Candidate, Target, TargetError};
use brine_proto::wire::SETTINGS_IN_GRAINS;
use brine_proto::{Map, MinionId, Value};
use brine_tree::Snapshot;
use tokio::task::JoinSet;

use super::{Master, blocking};
use crate::control::{Refusal, TargetExpression};
use crate::pillar::worker::Render;
use crate::store::{self, ApprovalChange, Store};

/// What a target is matched against.
#[derive(Clone, Copy, Default)]
pub(super) struct Basis {
    /// Has the pillar. Without it, that is the one of this moment.
    pub(super) snapshot: Option<Snapshot>,
    /// Take each minion's approved grains, rather than those that it reports.
    pub(super) approved_grains: bool,
}

/// The matches by id, of which there is at least one, and what the operator should know about the others.
pub(super) async fn resolve(
    master: &Arc<Master>,
    expression: &TargetExpression,
    snapshot: Option<Snapshot>,
) -> Result<(Vec<MinionId>, Vec<String>), Refusal> {
    let accepted = master.keys.accepted();
    let hint = if accepted.is_empty() {
        "no key is accepted yet; see `master key list`"
    } else {
        "`master minions` lists them"
    };
    let (matched, warnings) =
        filter_on(master, expression, accepted, Basis { snapshot, approved_grains: false }).await?;
    if matched.is_empty() {
        let text = brine_console::one_line(&brine_proto::target::shown(expression.kind, &expression.text), 200);
        let lines =
            [format!("no minion matches `{text}`")].into_iter().chain(warnings).chain([format!("hint: {hint}")]);
        return Err(Refusal::usage(lines.collect::<Vec<_>>().join("\n")));
    }
    Ok((matched, warnings))
}

/// Those of an expression's matches that it would not match under their approved grains, by id.
pub(super) async fn matched_by_own_word(
    master: &Arc<Master>,
    expression: &TargetExpression,
    matches: &[MinionId],
    snapshot: Option<Snapshot>,
) -> Result<Vec<MinionId>, Refusal> {
    let (sure, _) = filter_on(master, expression, matches.to_vec(), Basis { snapshot, approved_grains: true }).await?;
    Ok(matches.iter().filter(|minion| sure.binary_search(minion).is_err()).cloned().collect())
}

pub(super) async fn filter(
    master: &Arc<Master>,
    expression: &TargetExpression,
    minions: Vec<MinionId>,
) -> Result<(Vec<MinionId>, Vec<String>), Refusal> {
    filter_on(master, expression, minions, Basis::default()).await
}

/// A minion whose grains or pillar are needed but unknown never matches, not even under `not`.
pub(super) async fn filter_on(
    master: &Arc<Master>,
    expression: &TargetExpression,
    mut minions: Vec<MinionId>,
    basis: Basis,
) -> Result<(Vec<MinionId>, Vec<String>), Refusal> {
    // Off the runtime's threads, like the matching: a caller's pattern can be slow on purpose.
    let (config, TargetExpression { kind, text }) = (master.config(), expression.clone());
    let parsed = blocking(move || Target::parse(kind, &text, &config.nodegroups)).await;
    let target = Arc::new(parsed.map_err(Refusal::usage)?);
    minions.sort();
    let unknown = target.listed_ids().filter(|id| minions.binary_search_by(|known| known.as_str().cmp(id)).is_err());
    let mut warnings: Vec<_> =
        unknown.map(|id| format!("{id} is not among the minions that can be targeted")).collect();
    if !target.reads_grains() && !target.reads_pillar() {
        let matching = move || {
            let decide = |id: MinionId| keep_if_matched(&target, id, &Value::Null, &Value::Null).transpose();
            minions.into_iter().filter_map(decide).collect::<Result<_, _>>()
        };
        return Ok((blocking(matching).await.map_err(Refusal::usage)?, warnings));
    }

    let snapshot = match basis.snapshot {
        _ if !target.reads_pillar() => None,
        None => Some(master.own_snapshot().await?),
        pinned => pinned,
    };
    let mut checks = JoinSet::new();
    for id in minions {
        let (master, target) = (master.clone(), target.clone());
        checks.spawn(async move {
            let minion = id.clone();
            let facts = master.read(move |store| facts_of(store, &minion, basis.approved_grains)).await?;
            let Some((grains, pillarenv)) = facts else { return Ok(Ok(None)) };
            let mut pillar = Map::new();
            if let Some(snapshot) = snapshot {
                let render =
                    Render { minion: id.clone(), grains: grains.clone(), pillarenv, overrides: Map::new(), snapshot };
                match master.pillar_for_target(render).await {
                    Ok(rendered) => pillar = rendered,
                    Err(errors) if errors.is_outage => return Err(crate::control::Ground::Outage.refuse(errors.detail)),
                    Err(errors) => {
                        return Ok(Err(format!(
                            "{id} was left out, since its pillar does not render: {}",
                            errors.detail
                        )));
                    }
                }
            }
            let _slot = master.read_slots.acquire().await;
            let matched = blocking(move || keep_if_matched(&target, id, &grains.into(), &pillar.into())).await;
            Ok::<_, Refusal>(matched.map_err(|error| format!("{error}, which was left out")))
        });
    }
    let mut matched = Vec::new();
    for check in checks.join_all().await {
        match check? {
            Ok(id) => matched.extend(id),
            Err(warning) => warnings.push(warning),
        }
    }
    matched.sort();
    Ok((matched, warnings))
}

fn keep_if_matched(
    target: &Target,
    id: MinionId,
    grains: &Value,
    pillar: &Value,
) -> Result<Option<MinionId>, TargetError> {
    Ok(target.decide(Candidate { id: id.as_str(), grains, pillar })?.then_some(id))
}

impl Master {
    pub(super) async fn stored_grains(&self, id: &MinionId) -> store::Result<Option<Map>> {
        let id = id.clone();
        self.read(move |store| grains_in(store, &id)).await
    }
}

pub(super) fn grains_in(store: &Store, id: &MinionId) -> store::Result<Option<Map>> {
    Ok(facts_of(store, id, false)?.map(|(grains, _)| grains))
}

/// A minion's grains and its `pillarenv`. The `id` grain is the session's, whatever the minion said.
fn facts_of(store: &Store, id: &MinionId, approved: bool) -> store::Result<Option<(Map, Option<String>)>> {
    let Some(mut grains) = store.grains(id)? else { return Ok(None) };
    let settings = grains.remove(SETTINGS_IN_GRAINS).unwrap_or_default();
    if approved {
        let mut approval = store.approval(id)?;
        approval.change(&ApprovalChange::FirstRender(grains));
        grains = approval.grains.unwrap_or_default();
        grains.remove(SETTINGS_IN_GRAINS);
    }
    grains.insert("id", id.as_str());
    Ok(Some((grains, store::pillarenv_of(&settings))))
}
