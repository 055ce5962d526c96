//! Finds the accepted minions that an expression matches.

use std::sync::Arc;

use brine_proto::target::{Candidate, Target, TargetError};
use brine_proto::{Map, MinionId, Value};
use tokio::task::JoinSet;

use super::{Master, blocking};
use crate::control::{Refusal, TargetExpression};
use crate::store::{self, Store};

/// The matches by id, of which there is at least one, and what the operator should know about the others.
pub(super) async fn resolve(
    master: &Arc<Master>,
    expression: &TargetExpression,
) -> Result<(Vec<MinionId>, Vec<String>), Refusal> {
    let accepted = master.keys.accepted();
    let hint = if accepted.is_empty() {
        "no key is accepted yet; see `master key list`"
    } else {
        "`master minions` lists them"
    };
    let (matched, warnings) = filter(master, expression, accepted).await?;
    if matched.is_empty() {
        let text = brine_console::one_line(&brine_proto::target::shown(expression.kind, &expression.text), 200);
        let lines =
            [format!("no minion matches `{text}`")].into_iter().chain(warnings).chain([format!("hint: {hint}")]);
        return Err(Refusal::usage(lines.collect::<Vec<_>>().join("\n")));
    }
    Ok((matched, warnings))
}

/// A minion whose grains or pillar are needed but unknown never matches, not even under `not`.
pub(super) async fn filter(
    master: &Arc<Master>,
    expression: &TargetExpression,
    mut minions: Vec<MinionId>,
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

    let mut checks = JoinSet::new();
    for id in minions {
        let (master, target) = (master.clone(), target.clone());
        checks.spawn(async move {
            let Some(grains) = master.stored_grains(&id).await? else { return Ok(Ok(None)) };
            let mut pillar = Map::new();
            if target.reads_pillar() {
                match master.render_pillar(&id, grains.clone(), None, Map::new()).await {
                    Ok(rendered) => pillar = rendered.data,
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

/// The `id` grain is the session's, whatever the minion said.
pub(super) fn grains_in(store: &Store, id: &MinionId) -> store::Result<Option<Map>> {
    let mut grains = store.grains(id)?;
    if let Some(grains) = &mut grains {
        grains.insert("id", id.as_str());
        grains.remove(brine_proto::wire::SETTINGS_IN_GRAINS);
    }
    Ok(grains)
}
