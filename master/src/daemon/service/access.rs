//! Holds a caller's scope against real minions.

use std::collections::BTreeSet;
use std::sync::Arc;

use brine_console::{count, one_line};
use brine_proto::MinionId;
use brine_proto::target::{Target, TargetKind};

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

    /// Whether `I@password:a*` matches gives a secret away, one letter at a time.
    fn guard_pillar(&self, caller: &Caller, target: &TargetExpression) -> Result<(), Refusal> {
        let reads_pillar = || {
            Target::parse(target.kind, &target.text, &self.config().nodegroups)
                .is_ok_and(|target| target.reads_pillar())
        };
        caller
            .must_be_unlimited("target by pillar")
            .or_else(|refusal| if reads_pillar() { Err(refusal) } else { Ok(()) })
    }

    /// The minions of a new job. One outside the scope refuses the whole, since a job on fewer would pass for done.
    pub(crate) async fn targets_for(
        self: &Arc<Self>,
        caller: &Caller,
        function: &str,
        target: &TargetExpression,
    ) -> Result<(Vec<MinionId>, Vec<String>), Refusal> {
        caller.must_write("run jobs")?;
        if caller.scope.grants.as_ref().is_some_and(|grants| !grants.iter().any(|grant| grant.allows(function))) {
            return Err(caller.forbid(format!("run {function}")));
        }
        self.guard_pillar(caller, target)?;
        let (minions, warnings) = targeting::resolve(self, target).await?;
        let reach = self.reach(caller, &minions).await?;
        match minions.iter().filter(|minion| !reach.covers(function, minion)).count() {
            0 => Ok((minions, warnings)),
            outside => Err(caller.forbid(format!(
                "run {function} on {} that `{}` matches",
                count(outside, "minion"),
                one_line(&target.text, 200)
            ))),
        }
    }
}
