//! Installs the packages of several states in one transaction.
//!
//! The first of those states to start leads: it makes the transaction before its own work. Every member still takes
//! its own turn, in which it checks its packages and does what is left. So after a failure they go one by one.

mod choice;
mod timeline;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_api::state::{Installs, Plan};
use brine_api::{Context, Outcome, Result};
use brine_host::Writer;
use brine_host::packages::{Portion, Verdict};
use brine_proto::Map;
use parking_lot::Mutex;

pub(crate) use self::choice::{may_join, prepares_package_manager};
pub(crate) use self::timeline::Timeline;
use crate::prefetch::Prefetcher;
use crate::run::Run;

#[derive(Default)]
pub(crate) struct Joints {
    /// What each member has yet to report.
    claims: Mutex<HashMap<usize, Claim>>,
    /// For each leader, the other members with their shares of its time.
    shares: Mutex<HashMap<usize, Vec<(usize, Duration)>>>,
}

struct Claim {
    portion: Portion,
    /// The pending reactions of its watchers.
    reactions: Vec<String>,
    parts: Vec<(&'static str, Duration)>,
}

impl Joints {
    /// Makes a joint transaction if other states can join this one. Returns whether `plan` is then out of date.
    pub(crate) fn lead(&self, run: &Arc<Run>, index: usize, context: &Context, plan: &mut dyn Plan) -> Result<bool> {
        let is_member = |index: usize| self.claims.lock().contains_key(&index);
        if plan.is_empty()
            || is_member(index)
            || !choice::may_lead(run, index)
            || !context.host.can_join_installations()
        {
            return Ok(false);
        }
        context.job.services.before_change(context)?;
        Writer::new(&context.host).begin_package_changes();
        // Only refreshed lists tell what the others need.
        plan.prepare(context);
        let Installs::Only(own) = plan.installs() else { return Ok(false) };
        let started = Instant::now();
        let (members, installations): (Vec<_>, Vec<_>) =
            choice::members(run, (index, *own), context, &is_member).into_iter().unzip();
        // The state can do without a joint transaction, and its own will say what is wrong.
        let Ok(Some(joint)) = context.host.join_installations(installations) else { return Ok(false) };
        let members = &members[..joint.size()];
        members.iter().try_for_each(|&member| run.prefetcher.claim(member, context))?;
        Prefetcher::wake(run);
        let mut reactions = Vec::new();
        for &member in members {
            let Ok(recorded) = run.record_reactions(member) else {
                run.pending.cancel(reactions.concat());
                return Ok(false);
            };
            reactions.push(recorded);
        }
        let host = context.host.with_own_tally();
        let portions = joint.install(&Writer::new(&host))?;
        context.host.add_cpu_time(host.cpu_time());

        let (took, total) = (started.elapsed(), portions.iter().map(|portion| portion.packages.len()).sum::<usize>());
        let mut shares = Vec::new();
        for ((&member, portion), reactions) in members.iter().zip(portions).zip(reactions) {
            let fraction = match total {
                0 => f64::from(member == index),
                _ => portion.packages.len() as f64 / total as f64,
            };
            let parts = host.parts().into_iter().map(|(name, time)| (name, time.mul_f64(fraction))).collect();
            shares.extend((member != index).then_some((member, took.mul_f64(fraction))));
            self.claims.lock().insert(member, Claim { portion, reactions, parts });
        }
        self.shares.lock().insert(index, shares);
        Ok(true)
    }

    /// Adds a member's portion to the outcome of its own turn.
    pub(crate) fn settle(&self, run: &Run, index: usize, context: &Context, outcome: &mut Outcome) {
        let mut claims = self.claims.lock();
        let Some(Claim { portion, reactions, parts }) = claims.remove(&index) else { return };
        // After a failure, one state's transaction also finishes what the joint one left of the others.
        let is_others = |name: &str| claims.values().any(|claim| claim.portion.packages.contains(name));
        outcome.changes.entries_mut().retain(|name, _| !is_others(&name.to_string()));
        drop(claims);
        for (name, time) in parts.into_iter().filter(|(_, time)| !time.is_zero()) {
            context.host.add_part(name, time);
        }
        let (changes, verdict) =
            portion.outcome(&context.host).unwrap_or_else(|error| (Map::new(), Verdict::Fails(error)));
        match verdict {
            Verdict::Fails(error) if outcome.result == Some(true) => {
                (outcome.result, outcome.comment) = (Some(false), error.to_string());
            }
            Verdict::Succeeds if outcome.result == Some(false) => {
                (outcome.result, outcome.comment) = (Some(true), "The packages were installed".to_owned());
            }
            _ if outcome.result == Some(true) && !changes.is_empty() => {
                outcome.comment =
                    "The packages were installed, in one transaction with those of other states".to_owned();
            }
            _ => {}
        }
        outcome.changes.extend(changes);
        run.cancel_needless_reactions(reactions, outcome);
    }

    /// Says what was installed for the states that the run did not reach.
    pub(crate) fn warn_of_unreported(&self, run: &Run) {
        let mut claims: Vec<_> = self.claims.lock().drain().collect();
        claims.sort_by_key(|(index, _)| *index);
        for (index, claim) in claims {
            if claim.portion.packages.is_empty() {
                run.pending.cancel(claim.reactions);
                continue;
            }
            let (id, packages) = (&run.graph.states[index].id, Vec::from_iter(claim.portion.packages).join(", "));
            run.context.warn(&format!("the run ended before `{id}`, but had already changed its packages: {packages}"));
        }
    }
}
