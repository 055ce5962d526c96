//! Checks a request for a job, and finds its minions.

use std::sync::Arc;
use std::time::Duration;

use brine_master_api::runners::Runner;
use brine_master_api::{Caller, ErrorKind, Hint, Refusal, Submission, TargetExpression, digest_of};
use brine_proto::job::{ORCHESTRATE, RUNNER_PREFIX, Share, Status, calls};
use brine_proto::text::one_line;
use brine_proto::{Arguments, Digest, JobId, Map, MinionId};
use brine_store::Write;
use brine_store::tables::grains::GrainsWrite;
use brine_store::tables::jobs::TargetStatus;

use super::create::{ApprovedEdits, Checked, Creator, JobGroup, SubmitOptions, Submitted, not_started};
use super::grain_edits::grain_edits;
use super::lookup::Jobs;
use super::policy;
use crate::cluster::Cluster;
use crate::fleet::{Access, Clones, Machines, Matches};
use crate::trees::{Taken, Trees};

/// Each level is a process on the master.
const MAX_NESTING: usize = 8;

pub struct Submitter {
    pub(crate) creator: Arc<Creator>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) trees: Arc<Trees>,
    pub(crate) access: Arc<Access>,
    pub(crate) clones: Arc<Clones>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) machines: Arc<Machines>,
    /// A submission holds the lock that its idempotency key picks, so that a repeat of it cannot overtake it.
    pub(crate) idempotency_locks: [tokio::sync::Mutex<()>; 16],
}

impl Submitter {
    pub async fn submit(
        &self,
        caller: &Caller,
        mut request: Submission,
        mut options: SubmitOptions,
    ) -> Result<Submitted, Refusal> {
        let Creator { config, database, dispatch, .. } = &*self.creator;
        let created_us = database.clock().now_us();
        self.ensure_store().await?;
        policy::check_job(&request.function, &request.arguments)?;
        request.rollout.validate().map_err(Refusal::invalid)?;
        let Matches { mut minions, mut warnings } = match options.ssh_hosts.clone() {
            Some(minions) => Matches { minions, warnings: Vec::new() },
            None => self.find_minions(caller, &request, &mut options).await?,
        };
        if options.expected.is_some_and(|expected| expected != digest_of(&minions)) {
            let refusal = ErrorKind::Conflict.refuse("the target now matches other minions than were shown");
            return Err(not_started(refusal.hint("look at them again")));
        }
        if let Some(subset) = request.subset {
            minions = self.pick(minions, subset)?;
        }
        warnings.extend(minions.iter().filter_map(|minion| {
            let address = self.clones.clone_of(minion)?;
            Some(format!("a second host, at {address}, has the id and key of {minion}, and does not get this job"))
        }));
        warnings.extend(self.cluster.differences());
        if options.snapshot.is_none()
            && policy::needs_snapshot(&self.trees, &request.function, &request.arguments).await
        {
            self.pin(&mut options).await?;
        }
        let approved_edits = self.check_grains(caller, &request, &minions, &options).await?;
        let is_gradual = request.rollout.is_gradual();
        if is_gradual && policy::stops_at_first_failure(&request.function, &request.arguments) {
            request.rollout.max_failures.get_or_insert(Share::Count(0));
        }
        request.time_limit = request.time_limit.or(config.get().time_limit.map(|limit| limit.0));

        let mut targets = match options.ssh_hosts {
            Some(_) => minions.into_iter().map(|minion| (minion, TargetStatus::open(Status::Queued))).collect(),
            None => dispatch.first_statuses(&minions, request.offline_ttl.is_some()),
        };
        for (_, target) in targets.iter_mut().filter(|(_, target)| is_gradual && target.open) {
            *target = TargetStatus::open(Status::Waiting);
        }
        let checked = Checked { request, created_us, targets, approved_edits };
        Ok(self.creator.create(caller, checked, options).await?.with_warnings(warnings))
    }

    async fn find_minions(
        &self,
        caller: &Caller,
        request: &Submission,
        options: &mut SubmitOptions,
    ) -> Result<Matches, Refusal> {
        let reads_pillar = self.access.check_start(caller, &request.function, &request.target)?;
        if options.snapshot.is_none() && reads_pillar {
            self.pin(options).await?;
        }
        let matches = self.access.targets_for(caller, &request.function, &request.target, options.snapshot).await?;
        self.creator.dispatch.await_expected(&matches.minions).await;
        Ok(matches)
    }

    /// The grains that a roster gives a host are the operator's word, and so are approved.
    pub(super) async fn submit_over_ssh(
        &self,
        caller: &Caller,
        request: Submission,
        mut hosts: Vec<(MinionId, Map)>,
        options: SubmitOptions,
    ) -> Result<Submitted, Refusal> {
        caller.must_be_unlimited("reach hosts over SSH")?;
        hosts.sort_by(|(one, _), (other, _)| one.cmp(other));
        let given = hosts.iter().filter(|(id, grains)| !grains.is_empty() && !self.access.keys.has_accepted_key(id));
        let approvals: Vec<Write> = given.map(|(id, grains)| GrainsWrite::fix(id, grains).into()).collect();
        if !approvals.is_empty() {
            self.creator.database.write_all(approvals).await.map_err(not_started)?;
        }
        let ssh_hosts = Some(hosts.into_iter().map(|(id, _)| id).collect());
        self.submit(caller, request, SubmitOptions { ssh_hosts, ..options }).await
    }

    /// Stores a folder as a state tree, together with an empty pillar, for a job that is to see nothing else.
    pub async fn store_folder(&self, folder: std::path::PathBuf) -> Result<[Digest; 2], Refusal> {
        self.trees.store_folder(folder).await.map(|snapshot| [snapshot.states, snapshot.pillar])
    }

    /// An orchestration is stored as a job whose one minion is the master itself.
    pub(super) async fn orchestrate(
        &self,
        caller: &Caller,
        sls: String,
        named: Map,
        time_limit: Option<Duration>,
        options: SubmitOptions,
    ) -> Result<Submitted, Refusal> {
        // Its steps run commands on the master, and jobs on any minion.
        caller.must_be_unlimited("orchestrate")?;
        let arguments = Arguments { positional: vec![sls.into()], named };
        policy::check_call(ORCHESTRATE, &arguments)?;
        self.submit_to_master(caller, ORCHESTRATE, arguments, time_limit, options).await
    }

    /// Starts a runner as a job of the master's own.
    pub async fn runner(
        &self,
        caller: &Caller,
        name: &str,
        arguments: Arguments,
        options: SubmitOptions,
    ) -> Result<Submitted, Refusal> {
        let caller = &super::delegation::runner_caller(caller, name, &arguments)?;
        if let Some(runner) = Runner::named(name).filter(|runner| runner.name() == ORCHESTRATE) {
            let mut named = brine_api::bind(ORCHESTRATE, runner.parameters, arguments).map_err(Refusal::invalid)?.named;
            let files: Vec<_> =
                named.remove("mods").unwrap_or_default().one_or_many().iter().map(ToString::to_string).collect();
            named.entries_mut().retain(|_, value| !value.is_null());
            return self.orchestrate(caller, files.join(","), named, None, options).await;
        }
        caller.must_be_unlimited(&format!("run {}", one_line(name, 60)))?;
        policy::check_call(name, &arguments)
            .map_err(|refusal| refusal.hint("`master runner doc.runner` lists the runners"))?;
        self.submit_to_master(caller, &format!("{RUNNER_PREFIX}{name}"), arguments, None, options).await
    }

    /// Stores the jobs that were submitted with this group, together with other writes.
    pub async fn store_group(&self, group: &JobGroup, others: Vec<Write>) -> Result<(), Refusal> {
        Ok(self.creator.store_group(group, others).await?)
    }

    async fn submit_to_master(
        &self,
        caller: &Caller,
        function: &str,
        arguments: Arguments,
        time_limit: Option<Duration>,
        mut options: SubmitOptions,
    ) -> Result<Submitted, Refusal> {
        let created_us = self.creator.database.clock().now_us();
        let parent_of = |jid: &JobId| self.creator.dispatch.job(jid)?.spec.parent.clone();
        if std::iter::successors(options.parent.clone(), parent_of).count() >= MAX_NESTING {
            return Err(Refusal::invalid(format!(
                "orchestrations and runners are nested more than {MAX_NESTING} deep"
            )));
        }
        self.ensure_store().await?;
        if options.snapshot.is_none() {
            self.pin(&mut options).await?;
        }
        let plain = Submission::plain(TargetExpression::list(&[MinionId::master()]), function, arguments);
        let (request, targets) =
            (Submission { time_limit, ..plain }, vec![(MinionId::master(), TargetStatus::open(Status::Running))]);
        let checked = Checked { request, created_us, targets, approved_edits: ApprovedEdits::default() };
        Ok(self.creator.create(caller, checked, options).await?.with_warnings(self.cluster.differences()))
    }

    /// Says at once that no job can start, before a later step fails with a less helpful message.
    async fn ensure_store(&self) -> Result<(), Refusal> {
        self.creator.database.ensure_reachable().await.map_err(not_started)
    }

    /// Pins the job to the trees as they are now.
    async fn pin(&self, options: &mut SubmitOptions) -> Result<(), Refusal> {
        let Taken { snapshot, remotes } = self.trees.shared_snapshot().await.map_err(not_started)?;
        (options.snapshot, options.remotes) = (Some(snapshot), remotes);
        Ok(())
    }

    /// Picks at random, and picks offline minions only if there are too few others.
    fn pick(&self, mut minions: Vec<MinionId>, subset: Share) -> Result<Vec<MinionId>, Refusal> {
        policy::check_subset(subset)?;
        fastrand::shuffle(&mut minions);
        minions.sort_by_cached_key(|minion| !self.creator.dispatch.is_connected(minion));
        minions.truncate(subset.rounded_up(minions.len()));
        minions.sort();
        Ok(minions)
    }

    /// A minion may have put itself into the target by changing its grains. Its approved grains then stay as they
    /// are, and a job that would bring it a secret is refused.
    async fn check_grains(
        &self,
        caller: &Caller,
        request: &Submission,
        minions: &[MinionId],
        options: &SubmitOptions,
    ) -> Result<ApprovedEdits, Refusal> {
        let (Submission { target, function, arguments, .. }, sealer) = (request, &self.creator.sealer);
        // A caller that may not approve grains directly cannot approve any through a job either.
        let calls = calls(function, arguments).into_iter().filter(|_| !caller.has_grants());
        let edits: Vec<_> = calls.flat_map(|(function, own)| grain_edits(sealer.registry, function, &own)).collect();
        let has_secrets = sealer.has_secrets(function, arguments, &options.secrets);
        if edits.is_empty() && !has_secrets {
            return Ok(ApprovedEdits::default());
        }
        let unapproved = match options.ssh_hosts {
            Some(_) => Vec::new(),
            None => self.access.targeting.matched_by_unapproved_grains(target, minions, options.snapshot).await?,
        };
        if let Some(first) = unapproved.first().filter(|_| has_secrets) {
            let ids = one_line(&unapproved.iter().map(MinionId::as_str).collect::<Vec<_>>().join(", "), 200);
            let message = format!(
                "the job's arguments hold a secret, and the target matches {ids} only by grains that are not approved"
            );
            return Err(not_started(Refusal::invalid(message).hint(Hint::ApproveGrains(first.clone()))));
        }
        let approved = minions.iter().filter(|minion| !edits.is_empty() && unapproved.binary_search(minion).is_err());
        Ok(ApprovedEdits { minions: approved.cloned().collect(), edits: edits.into() })
    }
}
