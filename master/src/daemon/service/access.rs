//! Holds a caller's scope against real minions.

use std::collections::BTreeSet;
use std::sync::Arc;

use brine_console::{count, one_line};
use brine_proto::job::{HIDDEN, JobSpec};
use brine_proto::target::{Candidate, Target, TargetKind};
use brine_proto::{MinionId, Value};
use brine_tree::Snapshot;

use crate::control::{Ground, Refusal, TargetExpression};
use crate::daemon::{Master, targeting};
use crate::scope::{Grant, Scope};

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    /// What jobs and key changes are recorded under.
    pub(crate) name: String,
    pub(crate) scope: Scope,
}

impl Caller {
    /// The master itself, doing what its configuration says.
    pub(crate) fn own(name: &str) -> Self {
        Self { name: name.to_owned(), scope: Scope::EVERYTHING }
    }

    pub(super) fn forbid(&self, what: impl std::fmt::Display) -> Refusal {
        Ground::Forbidden.refuse(format!("{} may not {what}\nhint: its scope is {}", self.name, self.scope))
    }

    pub(super) fn must_write(&self, what: &str) -> Result<(), Refusal> {
        if self.scope.read_only { Err(self.forbid(what)) } else { Ok(()) }
    }

    /// For what tells of the whole fleet.
    pub(super) fn must_see_all(&self, what: &str) -> Result<(), Refusal> {
        if self.scope.grants.is_some() { Err(self.forbid(what)) } else { Ok(()) }
    }

    pub(super) fn must_be_unlimited(&self, what: &str) -> Result<(), Refusal> {
        self.must_write(what).and_then(|()| self.must_see_all(what))
    }
}

/// Each grant of a scope, with those of some minions that it matches now. `None` reaches everything.
pub(super) struct Reach<'a>(pub(super) Option<Vec<(&'a Grant, BTreeSet<MinionId>)>>);

impl Reach<'_> {
    /// Whether any function is allowed on it.
    pub(super) fn sees(&self, minion: &MinionId) -> bool {
        self.0.as_ref().is_none_or(|grants| grants.iter().any(|(_, minions)| minions.contains(minion)))
    }

    pub(super) fn covers(&self, function: &str, minion: &MinionId) -> bool {
        let covers = |(grant, minions): &(&Grant, BTreeSet<_>)| minions.contains(minion) && grant.allows(function);
        self.0.as_ref().is_none_or(|grants| grants.iter().any(covers))
    }
}

impl Master {
    pub(super) async fn reach<'a>(
        self: &Arc<Self>,
        caller: &'a Caller,
        among: &[MinionId],
    ) -> Result<Reach<'a>, Refusal> {
        let Some(grants) = &caller.scope.grants else { return Ok(Reach(None)) };
        let mut reached = Vec::new();
        for grant in grants {
            // A nodegroup that it names may have gone since it was made.
            self.check_grant(grant).map_err(|cause| caller.forbid(format!("do anything: {}", cause.message)))?;
            let target = TargetExpression { kind: TargetKind::Compound, text: grant.target.clone() };
            let (matched, _) = targeting::filter(self, &target, among.to_vec()).await?;
            // No grant reaches an orchestration, not even one on `*`.
            reached.push((grant, matched.into_iter().filter(|id| id.as_str() != MinionId::MASTER).collect()));
        }
        Ok(Reach(Some(reached)))
    }

    pub(super) fn check_grant(&self, grant: &Grant) -> Result<Target, Refusal> {
        Target::parse(TargetKind::Compound, &grant.target, &self.config().nodegroups).map_err(Refusal::usage)
    }

    /// Those of `minions` that the caller's own expression matches.
    pub(super) async fn search(
        self: &Arc<Self>,
        caller: &Caller,
        target: &TargetExpression,
        minions: Vec<MinionId>,
    ) -> Result<Vec<MinionId>, Refusal> {
        self.guard_pillar(caller, target)?;
        Ok(targeting::filter(self, target, minions).await?.0)
    }

    /// Returns whether the target reads pillar. Whether `I@password:a*` matches gives a secret away, a letter at a time.
    fn guard_pillar(&self, caller: &Caller, target: &TargetExpression) -> Result<bool, Refusal> {
        let parsed = Target::parse(target.kind, &target.text, &self.config().nodegroups);
        let reads_pillar = parsed.is_ok_and(|target| target.reads_pillar());
        if reads_pillar {
            caller.must_be_unlimited("target by pillar")?;
        }
        Ok(reads_pillar)
    }

    /// What can be refused without looking at any minion. Returns whether the target reads pillar.
    pub(crate) fn check_start(
        &self,
        caller: &Caller,
        function: &str,
        target: &TargetExpression,
    ) -> Result<bool, Refusal> {
        caller.must_write("run jobs")?;
        if caller.scope.grants.as_ref().is_some_and(|grants| !grants.iter().any(|grant| grant.allows(function))) {
            return Err(caller.forbid(format!("run {function}")));
        }
        self.guard_pillar(caller, target)
    }

    /// Whether a minion of that id would be in a grant, whatever its grains.
    pub(super) fn admits_id(&self, grant: &Grant, id: &str) -> bool {
        let candidate = Candidate { id, grains: &Value::Null, pillar: &Value::Null };
        self.check_grant(grant)
            .is_ok_and(|target| !target.reads_grains() && !target.reads_pillar() && target.matches(candidate))
    }

    /// The minions of a new job, after [`Self::check_start`].
    ///
    /// For a caller with a scope, the minions outside it do not exist, so no answer depends on them. A target that
    /// spells out an id outside it is refused whole, since a job on fewer would pass for done.
    pub(crate) async fn targets_for(
        self: &Arc<Self>,
        caller: &Caller,
        function: &str,
        target: &TargetExpression,
        snapshot: Option<Snapshot>,
    ) -> Result<(Vec<MinionId>, Vec<String>), Refusal> {
        let Some(grants) = &caller.scope.grants else { return targeting::resolve(self, target, snapshot).await };
        let mut seen = self.keys.accepted();
        let reach = self.reach(caller, &seen).await?;
        seen.retain(|minion| reach.sees(minion));
        let (minions, mut warnings) = targeting::filter(self, target, seen.clone()).await?;

        let (text, shown) = (target.text.trim(), one_line(&brine_proto::target::shown(target.kind, &target.text), 200));
        let admits = |id: &str| grants.iter().any(|grant| grant.allows(function) && self.admits_id(grant, id));
        let is_outside = |id: &&str| seen.binary_search_by(|known| known.as_str().cmp(id)).is_err() && !admits(id);
        let parsed = Target::parse(target.kind, text, &self.config().nodegroups).map_err(Refusal::usage)?;
        let named = parsed.named_ids();
        let is_within = admits(text) || grants.iter().any(|grant| grant.target == text);
        if named.iter().any(is_outside) || (minions.is_empty() && named.is_empty() && !is_within) {
            return Err(caller.forbid(format!("run {function} on `{shown}`")));
        }
        if !is_within && named.len() != minions.len() {
            warnings.push(format!("`{shown}` was matched only against the minions in the scope of {}", caller.name));
        }
        match minions.iter().filter(|minion| !reach.covers(function, minion)).count() {
            0 if minions.is_empty() => Err(Refusal::usage(format!("no minion matches `{shown}`"))),
            0 => Ok((minions, warnings)),
            others => {
                Err(caller.forbid(format!("run {function} on {} that `{shown}` matches", count(others, "minion"))))
            }
        }
    }

    /// Another user's target can name minions outside the caller's scope, or tell of their grains.
    pub(super) fn cut_to_scope(&self, caller: &Caller, spec: &mut JobSpec) {
        let Some(grants) = caller.scope.grants.as_ref().filter(|_| spec.user != caller.name) else { return };
        let is_plain = spec.target_kind == TargetKind::Glob;
        if !(is_plain && (spec.target == "*" || grants.iter().any(|grant| self.admits_id(grant, &spec.target)))) {
            HIDDEN.clone_into(&mut spec.target);
        }
        (spec.excused, spec.is_excerpt) = (Vec::new(), true);
    }
}
