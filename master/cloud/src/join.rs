//! Waits for a new machine's minion, and runs its first job.

use std::time::{Duration, Instant};

use brine_api::orchestration::ChildJob;
use brine_api::{Context, Error, Report, Result, fail};
use brine_master_api::machines::{Join, Machine, MachineStatus, Stage};
use brine_proto::job::{Rollout, Status};
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, Map, map};

use crate::Clouds;
use crate::create::{Wanted, label};
use crate::places::Place;

const POLL: Duration = Duration::from_millis(100);
/// How often the provider is asked whether the machine has ended or failed instead.
const LIST_INTERVAL: Duration = Duration::from_secs(10);
/// The key of the one state that a highstate returns if the top file has nothing for the minion.
const NO_TOP_ENTRY: &str = "no_|-states_|-states_|-None";

fn add_change(report: &mut Report, machine: &Machine, change: Map) {
    report.changes.merge(map! {machine.name.as_str() => change});
}

impl Clouds {
    /// What is still to be done for a machine that exists.
    pub(crate) fn unfinished(
        &self,
        context: &Context,
        machine: &Machine,
        status: &MachineStatus,
    ) -> Result<Option<&'static str>> {
        let Some(join) = machine.join.as_ref().filter(|_| machine.stage != Stage::Done) else { return Ok(None) };
        if status.has_joined {
            return Ok(join.start_action.is_some().then_some("its first job would be run"));
        }
        // The minion may have joined since `status` was read.
        if self.records.is_id_taken(&join.minion)? && !self.records.status(&machine.name)?.has_joined {
            context.warn(&format!(
                "the minion {} did not join with its machine's token, so its key is left to you",
                join.minion
            ));
            return Ok(None);
        }
        Ok(Some("it would be waited for"))
    }

    pub(crate) fn finish(
        &self,
        context: &Context,
        wanted: &Wanted,
        place: &Place,
        machine: &Machine,
        report: &mut Report,
    ) -> Result<()> {
        let (machine, status) = self.reread(machine)?;
        let (Some(join), Some(_)) = (&machine.join, self.unfinished(context, &machine, &status)?) else {
            return Ok(());
        };
        let waiter = Some(self.jid.clone());
        if machine.waiter != waiter {
            self.update(&machine, |record, _| record.waiter = waiter.clone())?;
        }
        let timeout = wanted.join_timeout()?;
        let joined = context.waiting_for(&format!("{} to join", machine.name), || {
            self.await_join(context, place, &machine, join, timeout)
        });
        if let Err(cause) = joined {
            // With nobody waiting, the master starts the first job itself if the machine comes after all.
            let _ = self.update(&machine, |record, _| record.waiter = None);
            return Err(cause);
        }
        add_change(report, &machine, map! {"minion" => join.minion.as_str()});
        // Addresses are often given out only while a machine boots.
        let listed = place.recent_list(context).and_then(|list| self.find_in(&list, &machine)).unwrap_or_default();
        add_change(report, &machine, listed.map(|instance| instance.summary()).unwrap_or_default());
        let machine = self.update(&machine, |record, _| {
            record.stage = if record.stage == Stage::Done { Stage::Done } else { Stage::Joined }
        })?;
        let mut outcome = "has joined".to_owned();
        if let Some((function, arguments)) = wanted.start_action()?.filter(|_| machine.stage != Stage::Done) {
            outcome +=
                &context.host.timed("converge", || converge(context, &machine, join, &function, arguments, report))?;
        }
        self.update(&machine, |record, _| (record.stage, record.waiter) = (Stage::Done, None))?;
        report.comment = Some(format!("{} {outcome}", label(&machine)));
        Ok(())
    }

    fn await_join(
        &self,
        context: &Context,
        place: &Place,
        machine: &Machine,
        join: &Join,
        timeout: Duration,
    ) -> Result<()> {
        let (began, began_us) = (Instant::now(), self.reread(machine)?.1.now_us);
        let (mut listed, mut booted_us) = (began, None);
        let mut wait = || loop {
            let (record, status) = self.reread(machine)?;
            booted_us = status.booted_us;
            let name = &machine.name;
            if status.is_connected {
                return Ok(());
            } else if !status.has_joined && status.age_of(&record) > join.lifetime {
                fail!(
                    "{} exists, but has not joined, and its token has expired\nhint: run `master cloud destroy {name}`, and create it again",
                    label(machine)
                );
            } else if began.elapsed() > timeout {
                let hint = match (status.has_joined, status.booted_us) {
                    (true, _) => "its minion has a key, and is offline".to_owned(),
                    (false, Some(_)) => {
                        "it has fetched the minion; see /var/log/cloud-init-output.log on it".to_owned()
                    }
                    (false, None) => {
                        "it has not fetched the minion; it needs cloud-init, and must reach the master's port by TCP"
                            .to_owned()
                    }
                };
                fail!(
                    "{} exists, but has not joined within {} seconds\nhint: {hint}",
                    label(machine),
                    timeout.as_secs()
                );
            }
            if listed.elapsed() > LIST_INTERVAL {
                listed = Instant::now();
                let instance =
                    place.recent_list(context).and_then(|list| self.find_in(&list, machine)).unwrap_or_default();
                match instance {
                    Some(it) if !it.is_alive() => {
                        fail!("{} no longer exists: the provider ended it before it joined", label(machine))
                    }
                    Some(it) if it.is_halted() => {
                        fail!("{} exists, but cannot join, since its state is `{}`", label(machine), it.state)
                    }
                    _ => {}
                }
            }
            context
                .sleep(POLL)
                .map_err(|cause| Error::new(format!("{} exists, but has not joined: {cause}", label(machine))))?;
        };
        let joined = wait();
        let whole = began.elapsed();
        let boot = booted_us.map(|booted| Duration::from_micros((booted - began_us).max(0) as u64).min(whole));
        boot.inspect(|boot| context.host.add_part("boot", *boot));
        context.host.add_part("join", whole.saturating_sub(boot.unwrap_or_default()));
        joined
    }
}

/// Runs the first job, and returns the end of the state's comment.
fn converge(
    context: &Context,
    machine: &Machine,
    join: &Join,
    function: &str,
    arguments: Arguments,
    report: &mut Report,
) -> Result<String> {
    let failed =
        |cause: String| Error::new(format!("{} exists and has joined, but its {function} {cause}", label(machine)));
    let Some(master) = context.job.services.orchestrator() else { fail!("only the master can start a job") };
    let job = ChildJob {
        target: join.minion.to_string(),
        kind: TargetKind::List,
        function: function.to_owned(),
        arguments,
        rollout: Rollout::default(),
        subset: None,
        time_limit: None,
        excused: Vec::new(),
    };
    let (jid, parts) = master.run_job(context, job).map_err(|cause| failed(format!("did not finish: {cause}")))?;
    add_change(report, machine, map! {"job" => jid.to_string()});
    match parts.first() {
        Some(part) if part.status == Status::Succeeded => Ok(format!(", and has run {function}")),
        Some(part) if part.returned.get(NO_TOP_ENTRY).is_some() => {
            Ok(", and the top file has no states for it".to_owned())
        }
        part => {
            let status = part.map_or("missing", |part| part.status.name());
            Err(failed(format!(
                "has the status `{status}`\nhint: see `master jobs show {jid}`; the next run tries it again"
            )))
        }
    }
}
