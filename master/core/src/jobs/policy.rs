//! What a job's function and arguments mean to the master: what the job needs, and what its result shows.

use brine_master_api::{Hint, Refusal, Verdict};
use brine_proto::job::{Exit, JobSpec, Share, Status, calls, functions, is_dry, is_state_run};
use brine_proto::text::one_line;
use brine_proto::wire::{MAX_ARGUMENT_BYTES, SETTINGS_IN_GRAINS};
use brine_proto::{Arguments, Value, frame};
use brine_store::tables::jobs::{EndedRun, JobPolicy};

use crate::trees::Trees;

/// The modules whose functions read the state tree or the pillar.
const TREE_READERS: [&str; 8] = ["state", "pillar", "config", "cp", "defaults", "match", "mine", "slsutil"];

const POWER_FUNCTIONS: [&str; 4] = ["system.reboot", "system.poweroff", "system.halt", "system.shutdown"];

const MAX_FUNCTIONS: usize = 32;

pub struct Policy;

impl JobPolicy for Policy {
    fn is_state_run(&self, function: &str) -> bool {
        is_state_run(function)
    }

    fn may_set_grains(&self, function: &str) -> bool {
        functions(function).any(|function| function.starts_with("grains.") || function == "state.single")
    }

    fn verdict(&self, highstate: &JobSpec, run: &mut dyn EndedRun) -> brine_store::Result<Option<Verdict>> {
        let verdict = match run.status() {
            Status::Succeeded if run.would_change() => Verdict::Drifted,
            Status::Succeeded => Verdict::Converged,
            // A run that never left the queue, as with `queue=False`, says nothing about the host.
            status if status.is_failure() && run.has_started()? => Verdict::Failed,
            _ => return Ok(None),
        };
        // A highstate of another environment says nothing about whether the minion has converged in its own.
        for setting in ["saltenv", "pillarenv"] {
            let Some(asked) = highstate.arguments.named.get(setting).filter(|asked| !asked.is_null()) else { continue };
            if run.grains()?.get(SETTINGS_IN_GRAINS).and_then(|own| own.get(setting)) != Some(asked) {
                return Ok(None);
            }
        }
        Ok(Some(verdict))
    }

    /// A job needs them to be retried, and a dry run to be applied. An orchestration can be neither.
    fn keeps_secrets(&self, job: &JobSpec, exit: Exit) -> bool {
        (exit != Exit::Success || job.is_dry()) && !job.is_orchestration()
    }
}

/// Refuses a job, of one function or of several, that no minion could run.
pub(crate) fn check_job(function: &str, arguments: &Arguments) -> Result<(), Refusal> {
    if functions(function).count() > MAX_FUNCTIONS {
        return Err(Refusal::invalid(format!("a job can have at most {MAX_FUNCTIONS} functions")));
    }
    if functions(function).filter(|function| is_state_run(function)).count() > 1 {
        return Err(
            Refusal::invalid("only one function of a job can run states").hint("give it several SLS files: a,b")
        );
    }
    calls(function, arguments).iter().try_for_each(|(function, own)| check_call(function, own))?;
    check_size(arguments)
}

/// Refuses a call that no minion could run.
pub(crate) fn check_call(function: &str, arguments: &Arguments) -> Result<(), Refusal> {
    let is_name =
        |part: &str| (1..128).contains(&part.len()) && part.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    if !function.split_once('.').is_some_and(|(module, name)| is_name(module) && is_name(name)) {
        let message = format!("`{}` is not a function such as state.apply", one_line(function, 60));
        return Err(Refusal::invalid(message).hint(Hint::QuoteTarget));
    }
    check_size(arguments)
}

fn check_size(arguments: &Arguments) -> Result<(), Refusal> {
    if frame::to_bytes(arguments).len() > MAX_ARGUMENT_BYTES {
        return Err(Refusal::invalid(format!("the arguments are larger than {} MiB", MAX_ARGUMENT_BYTES >> 20)));
    }
    if arguments.positional.iter().chain(arguments.named.values()).any(Value::is_too_deep) {
        return Err(Refusal::invalid(format!("an argument is nested more than {} deep", Value::MAX_DEPTH)));
    }
    Ok(())
}

pub(super) fn check_subset(subset: Share) -> Result<(), Refusal> {
    if subset.is_zero() { Err(Refusal::invalid("a subset needs at least one minion")) } else { Ok(()) }
}

/// Whether the job is pinned to a snapshot. Any other job starts whatever condition the trees are in.
pub(super) async fn needs_snapshot(trees: &Trees, function: &str, arguments: &Arguments) -> bool {
    // A ping must say whether a minion is there, even while a root does not answer.
    if function == "test.ping" {
        return false;
    }
    let names_tree =
        |value: &Value| value.one_or_many().iter().filter_map(Value::as_str).any(|text| text.contains("salt://"));
    calls(function, arguments).iter().any(|(function, arguments)| {
        function.split('.').next().is_some_and(|module| TREE_READERS.contains(&module))
            || arguments.named.get("template").is_some_and(Value::is_truthy)
            || arguments.positional.iter().chain(arguments.named.values()).any(names_tree)
    }) || trees.has_extensions().await
}

/// Whether a rollout that sets no `max_failures` stops at its first failure.
pub(super) fn stops_at_first_failure(function: &str, arguments: &Arguments) -> bool {
    calls(function, arguments).iter().any(|(function, arguments)| {
        POWER_FUNCTIONS.contains(function)
            || function.starts_with("cutover.")
            || (function.starts_with("state.") && !is_dry(function, arguments))
    })
}
