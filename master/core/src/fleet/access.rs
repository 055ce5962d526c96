//! Checks a caller's scope against the real minions.

use std::collections::BTreeSet;
use std::sync::Arc;

use brine_config::Allowance;
use brine_master_api::{Caller, Grant, Refusal, Scope, TargetExpression};
use brine_proto::job::{HIDDEN, JobSpec, functions};
use brine_proto::target::{Candidate, Target, TargetKind};
use brine_proto::text::{count, one_line};
use brine_proto::{MinionId, Value};
use brine_tree::Snapshot;

use super::keys::Keys;
use super::targeting::{Basis, Matches, Targeting};
use crate::config::LiveConfig;

/// Each grant of a scope, with the minions that it matches now. `None` reaches everything.
pub(crate) struct Reach<'a>(pub(crate) Option<Vec<(&'a Grant, BTreeSet<MinionId>)>>);

impl Reach<'_> {
    pub(crate) fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    /// Whether any function is allowed on the minion.
    pub(crate) fn sees(&self, minion: &MinionId) -> bool {
        self.0.as_ref().is_none_or(|grants| grants.iter().any(|(_, minions)| minions.contains(minion)))
    }

    pub(crate) fn covers(&self, function: &str, minion: &MinionId) -> bool {
        let covers =
            |(grant, minions): &(&Grant, BTreeSet<_>), function| minions.contains(minion) && grant.allows(function);
        self.0
            .as_ref()
            .is_none_or(|grants| functions(function).all(|one| grants.iter().any(|grant| covers(grant, one))))
    }
}

/// The scope that entries of `publisher_acl` or `external_auth` add up to.
pub fn scope_of(allowances: &[Allowance]) -> Scope {
    let (mut grants, mut runners) = (Vec::new(), Vec::new());
    for allowance in allowances.iter().cloned() {
        match allowance {
            Allowance::Jobs(permit) => grants.push(Grant { functions: permit.functions, target: permit.target }),
            Allowance::Runners(globs) => runners.extend(globs),
        }
    }
    Scope { runners, ..Scope::of_grants(grants) }
}

pub(crate) struct Access {
    pub(crate) config: LiveConfig,
    pub(crate) keys: Arc<Keys>,
    pub(crate) targeting: Arc<Targeting>,
}

impl Access {
    /// Matches the caller's grants against these minions.
    pub(crate) async fn reach<'a>(&self, caller: &'a Caller, among: &[MinionId]) -> Result<Reach<'a>, Refusal> {
        let Some(grants) = &caller.scope.grants else { return Ok(Reach(None)) };
        let mut reached = Vec::new();
        for grant in grants {
            // A nodegroup that the grant names may have been removed since the grant was made.
            self.parse_grant(grant).map_err(|cause| caller.forbid(format!("do anything: {}", cause.message)))?;
            let target = TargetExpression { kind: TargetKind::Compound, text: grant.target.clone() };
            let matched = self.targeting.filter(&target, among.to_vec(), Basis::default()).await?.minions;
            // No grant reaches an orchestration, not even a grant on `*`.
            reached.push((grant, matched.into_iter().filter(|id| id.as_str() != MinionId::MASTER).collect()));
        }
        Ok(Reach(Some(reached)))
    }

    /// Matches the caller's grants against all accepted minions.
    pub(crate) async fn whole_reach<'a>(&self, caller: &'a Caller) -> Result<Reach<'a>, Refusal> {
        if caller.has_grants() { self.reach(caller, &self.keys.accepted()).await } else { Ok(Reach(None)) }
    }

    pub(super) fn parse_grant(&self, grant: &Grant) -> Result<Target, Refusal> {
        Target::parse(TargetKind::Compound, &grant.target, &self.config.get().nodegroups).map_err(Refusal::invalid)
    }

    /// Those of `minions` that the caller's own expression matches.
    pub(crate) async fn search(
        &self,
        caller: &Caller,
        target: &TargetExpression,
        minions: Vec<MinionId>,
    ) -> Result<Vec<MinionId>, Refusal> {
        self.guard_pillar(caller, target)?;
        Ok(self.targeting.filter(target, minions, Basis::default()).await?.minions)
    }

    /// Returns whether the target reads pillar. Whether `I@password:a*` matches gives a secret away, a letter at a
    /// time, so only a caller without limits may ask.
    fn guard_pillar(&self, caller: &Caller, target: &TargetExpression) -> Result<bool, Refusal> {
        let parsed = Target::parse(target.kind, &target.text, &self.config.get().nodegroups);
        let reads_pillar = parsed.is_ok_and(|target| target.reads_pillar());
        if reads_pillar {
            caller.must_be_unlimited("target by pillar")?;
        }
        Ok(reads_pillar)
    }

    /// Refuses what it can without looking at any minion. Returns whether the target reads pillar.
    pub(crate) fn check_start(
        &self,
        caller: &Caller,
        function: &str,
        target: &TargetExpression,
    ) -> Result<bool, Refusal> {
        caller.must_write("run jobs")?;
        let is_granted =
            |one| caller.scope.grants.as_ref().is_none_or(|grants| grants.iter().any(|grant| grant.allows(one)));
        if let Some(refused) = functions(function).find(|one| !is_granted(one)) {
            return Err(caller.forbid(format!("run {refused}")));
        }
        self.guard_pillar(caller, target)
    }

    /// Whether a minion with that id would be in the grant, whatever its grains.
    fn admits_id(&self, grant: &Grant, id: &str) -> bool {
        let candidate = Candidate { id, grains: &Value::Null, pillar: &Value::Null };
        self.parse_grant(grant)
            .is_ok_and(|target| !target.reads_grains() && !target.reads_pillar() && target.matches(candidate))
    }

    /// Finds the minions of a new job that has passed [`Self::check_start`].
    ///
    /// For a caller with grants, the minions outside them do not exist, so no answer depends on those. A target that
    /// spells out an id outside them is refused as a whole, since a job on fewer minions would look complete.
    pub(crate) async fn targets_for(
        &self,
        caller: &Caller,
        function: &str,
        target: &TargetExpression,
        snapshot: Option<Snapshot>,
    ) -> Result<Matches, Refusal> {
        let Some(grants) = &caller.scope.grants else {
            return self.targeting.resolve(target, self.keys.accepted(), snapshot).await;
        };
        let mut seen = self.keys.accepted();
        let reach = self.reach(caller, &seen).await?;
        seen.retain(|minion| reach.sees(minion));
        let Matches { minions, mut warnings } = self.targeting.filter(target, seen.clone(), Basis::default()).await?;

        let (text, shown) = (target.text.trim(), one_line(&target.shown(), 200));
        let admits = |id: &str| {
            functions(function).all(|one| grants.iter().any(|grant| grant.allows(one) && self.admits_id(grant, id)))
        };
        let is_outside = |id: &&str| seen.binary_search_by(|known| known.as_str().cmp(id)).is_err() && !admits(id);
        let parsed = Target::parse(target.kind, text, &self.config.get().nodegroups).map_err(Refusal::invalid)?;
        let named = parsed.named_ids();
        let is_within = admits(text) || grants.iter().any(|grant| grant.target == text);
        if named.iter().any(is_outside) || (minions.is_empty() && named.is_empty() && !is_within) {
            return Err(caller.forbid(format!("run {function} on `{shown}`")));
        }
        if !is_within && named.len() != minions.len() {
            warnings.push(format!("`{shown}` was matched only against the minions in the scope of {}", caller.name));
        }
        match minions.iter().filter(|minion| !reach.covers(function, minion)).count() {
            0 if minions.is_empty() => Err(Refusal::invalid(format!("no minion matches `{shown}`"))),
            0 => Ok(Matches { minions, warnings }),
            others => {
                Err(caller.forbid(format!("run {function} on {} that `{shown}` matches", count(others, "minion"))))
            }
        }
    }

    /// Hides another user's target, which can name minions outside the caller's scope or reveal their grains.
    pub(crate) fn cut_to_scope(&self, caller: &Caller, spec: &mut JobSpec) {
        let Some(grants) = caller.scope.grants.as_ref().filter(|_| spec.user != caller.name) else { return };
        let is_plain = spec.target_kind == TargetKind::Glob;
        if !(is_plain && (spec.target == "*" || grants.iter().any(|grant| self.admits_id(grant, &spec.target)))) {
            HIDDEN.clone_into(&mut spec.target);
        }
        // An event may come from a minion outside the scope.
        spec.cause.take_if(|cause| !cause.chain().is_empty());
        (spec.excused, spec.is_excerpt) = (Vec::new(), true);
    }
}
