//! Finds the accepted minions that an expression matches.

use std::sync::Arc;

use brine_master_api::{ErrorKind, Hint, Refusal, TargetExpression};
use brine_proto::target::{Candidate, Target, TargetError};
use brine_proto::text::one_line;
use brine_proto::wire::{Pillar, PillarQuery, SETTINGS_IN_GRAINS};
use brine_proto::{Map, MinionId, Value};
use brine_store::Store;
use brine_store::tables::grains::{ApprovalChange, pillarenv_of};
use brine_transport::blocking;
use brine_tree::Snapshot;
use tokio::task::JoinSet;

use super::keys::Keys;
use crate::config::LiveConfig;
use crate::database::Database;
use crate::pillar::{ApprovedPillar, Render};
use crate::trees::Trees;

/// What a target is matched against.
#[derive(Clone, Copy, Default)]
pub struct Basis {
    /// The snapshot that has the pillar. Without one, the pillar is that of this moment.
    pub snapshot: Option<Snapshot>,
    /// Use each minion's approved grains, rather than those that it reports.
    pub approved_grains: bool,
}

pub struct Matches {
    /// The minions are sorted by id.
    pub minions: Vec<MinionId>,
    /// What the operator should know about minions that were left out.
    pub warnings: Vec<String>,
}

pub struct Targeting {
    pub(crate) config: LiveConfig,
    pub(crate) database: Database,
    pub(crate) keys: Arc<Keys>,
    pub(crate) trees: Arc<Trees>,
    pub(crate) pillar: Arc<ApprovedPillar>,
}

impl Targeting {
    /// Matches all accepted minions.
    pub async fn matching(self: &Arc<Self>, expression: &TargetExpression, basis: Basis) -> Result<Matches, Refusal> {
        self.filter(expression, self.keys.accepted(), basis).await
    }

    /// Matches these minions, and fails if none matches.
    pub(super) async fn resolve(
        self: &Arc<Self>,
        expression: &TargetExpression,
        among: Vec<MinionId>,
        snapshot: Option<Snapshot>,
    ) -> Result<Matches, Refusal> {
        let matches = self.filter(expression, among, Basis { snapshot, approved_grains: false }).await?;
        if matches.minions.is_empty() {
            let mut lines = vec![format!("no minion matches `{}`", one_line(&expression.shown(), 200))];
            lines.extend(matches.warnings);
            let hint = if self.keys.accepted().is_empty() { Hint::AcceptKeys } else { Hint::ListMinions };
            return Err(Refusal::invalid(lines.join("\n")).hint(hint));
        }
        Ok(matches)
    }

    /// Those of an expression's matches that it would not match under their approved grains, in the same order.
    pub(crate) async fn matched_by_unapproved_grains(
        self: &Arc<Self>,
        expression: &TargetExpression,
        matches: &[MinionId],
        snapshot: Option<Snapshot>,
    ) -> Result<Vec<MinionId>, Refusal> {
        let sure = self.filter(expression, matches.to_vec(), Basis { snapshot, approved_grains: true }).await?.minions;
        Ok(matches.iter().filter(|minion| sure.binary_search(minion).is_err()).cloned().collect())
    }

    /// A minion whose grains or pillar are needed but unknown never matches, not even under `not`.
    pub(super) async fn filter(
        self: &Arc<Self>,
        expression: &TargetExpression,
        mut minions: Vec<MinionId>,
        basis: Basis,
    ) -> Result<Matches, Refusal> {
        // A caller's pattern can be slow on purpose, so it is parsed and matched off the runtime's threads.
        let (config, TargetExpression { kind, text }) = (self.config.get(), expression.clone());
        let parsed = blocking(move || Target::parse(kind, &text, &config.nodegroups)).await;
        let target = Arc::new(parsed.map_err(Refusal::invalid)?);
        minions.sort();
        let unknown =
            target.listed_ids().filter(|id| minions.binary_search_by(|known| known.as_str().cmp(id)).is_err());
        let mut warnings: Vec<_> =
            unknown.map(|id| format!("{id} is not among the minions that can be targeted")).collect();
        if !target.reads_grains() && !target.reads_pillar() {
            let matching = move || {
                let decide = |id: MinionId| keep_if_matched(&target, id, &Value::Null, &Value::Null).transpose();
                minions.into_iter().filter_map(decide).collect::<Result<_, _>>()
            };
            return Ok(Matches { minions: blocking(matching).await.map_err(Refusal::invalid)?, warnings });
        }

        let snapshot = match basis.snapshot {
            _ if !target.reads_pillar() => None,
            None => Some(self.trees.local_snapshot().await?),
            pinned => pinned,
        };
        let mut checks = JoinSet::new();
        for id in minions {
            checks.spawn(self.clone().check(target.clone(), id, Basis { snapshot, ..basis }));
        }
        let mut matched = Vec::new();
        for check in checks.join_all().await {
            match check? {
                Ok(id) => matched.extend(id),
                Err(warning) => warnings.push(warning),
            }
        }
        matched.sort();
        Ok(Matches { minions: matched, warnings })
    }

    /// The environments that are not given are the minion's own.
    fn render_of(
        &self,
        id: &MinionId,
        (grains, settings): (&Map, &Value),
        snapshot: Snapshot,
        [saltenv, pillarenv]: [Option<String>; 2],
    ) -> Render {
        let saltenv = saltenv.or(settings.get("saltenv").and_then(Value::as_str).map(str::to_owned));
        let followed = saltenv.clone().filter(|_| self.config.get().pillarenv_follows_saltenv());
        let pillarenv = pillarenv.or(pillarenv_of(settings)).or(followed);
        Render::new(
            id.clone(),
            PillarQuery { grains: grains.clone(), pillarenv, saltenv, ..PillarQuery::default() },
            snapshot,
        )
    }

    /// Renders a minion's pillar from its stored grains, if it has any. `environments` are a `saltenv` and a `pillarenv`.
    pub(crate) async fn pillar_of(
        &self,
        id: &MinionId,
        snapshot: Snapshot,
        environments: [Option<String>; 2],
    ) -> Result<Option<Pillar>, Refusal> {
        let minion = id.clone();
        let Some((grains, settings)) = self.database.read(move |store| facts_of(store, &minion, false)).await? else {
            return Ok(None);
        };
        let rendered = self.pillar.for_master(self.render_of(id, (&grains, &settings), snapshot, environments)).await;
        rendered
            .map(Some)
            .map_err(|errors| Refusal::unable(format!("the pillar of {id} does not render: {}", errors.detail)))
    }

    /// Returns the id if the minion matches. The inner error is a warning about why it was left out. The pillar is
    /// rendered only if `basis` has a snapshot.
    async fn check(
        self: Arc<Self>,
        target: Arc<Target>,
        id: MinionId,
        basis: Basis,
    ) -> Result<Result<Option<MinionId>, String>, Refusal> {
        let minion = id.clone();
        let facts = self.database.read(move |store| facts_of(store, &minion, basis.approved_grains)).await?;
        let Some((grains, settings)) = facts else { return Ok(Ok(None)) };
        let mut pillar = Map::new();
        if let Some(snapshot) = basis.snapshot {
            match self.pillar.for_master(self.render_of(&id, (&grains, &settings), snapshot, [None, None])).await {
                Ok(rendered) => pillar = rendered.data,
                Err(errors) if errors.is_outage => return Err(ErrorKind::Outage.refuse(errors.detail)),
                Err(errors) => {
                    return Ok(Err(format!("{id} was left out, since its pillar does not render: {}", errors.detail)));
                }
            }
        }
        let matched =
            self.database.in_read_slot(move || keep_if_matched(&target, id, &grains.into(), &pillar.into())).await;
        Ok(matched.map_err(|error| format!("{error}, which was left out")))
    }
}

fn keep_if_matched(
    target: &Target,
    id: MinionId,
    grains: &Value,
    pillar: &Value,
) -> Result<Option<MinionId>, TargetError> {
    Ok(target.decide(Candidate { id: id.as_str(), grains, pillar })?.then_some(id))
}

/// The grains that a minion has reported, as targets see them.
pub(super) fn grains_of(store: &Store, id: &MinionId) -> brine_store::Result<Option<Map>> {
    Ok(facts_of(store, id, false)?.map(|(grains, _)| grains))
}

/// A minion's grains and its settings. The `id` grain is the proven id, whatever the minion reported.
pub(super) fn facts_of(store: &Store, id: &MinionId, approved: bool) -> brine_store::Result<Option<(Map, Value)>> {
    let Some(mut grains) = store.grains(id)? else { return Ok(None) };
    let settings = grains.remove(SETTINGS_IN_GRAINS).unwrap_or_default();
    if approved {
        let mut approval = store.approval(id)?;
        approval.change(&ApprovalChange::FirstRender(grains));
        grains = approval.grains.unwrap_or_default();
        grains.remove(SETTINGS_IN_GRAINS);
    }
    grains.insert("id", id.as_str());
    Ok(Some((grains, settings)))
}
