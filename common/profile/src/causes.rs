//! The things that cost a noticeable share of a job's time, each in a sentence.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use brine_proto::duration::describe_micros as time;
use brine_proto::job::{StateResult, phase};
use brine_proto::text::{count, one_line};

use crate::host::STILL_RUNNING;
use crate::{Profile, StateStats};

const STATES_NAMED: usize = 4;
/// A state that is as slow everywhere is named if it takes a tenth of the job.
const MAIN_COST_FRACTION: u64 = 10;

pub struct Cause {
    /// `slow_state`, `other_states`, `outlier_state`, `slow_guard`, `retries`, `lock`, `running`, `template_call`, `slow_render`, `serial` or `phase`.
    pub kind: &'static str,
    pub cost_us: u64,
    pub text: String,
}

/// "`id` (file:line)"
pub(crate) fn name_and_place(state: &StateResult) -> String {
    let place = place(state);
    if place.is_empty() {
        format!("`{}`", one_line(&state.id, 40))
    } else {
        format!("`{}` ({place})", one_line(&state.id, 40))
    }
}

pub(crate) fn place(state: &StateResult) -> String {
    if state.line == 0 { String::new() } else { format!("{}:{}", one_line(&state.file, 40), state.line) }
}

impl Profile<'_> {
    /// Costliest first.
    pub fn causes(&self) -> Vec<Cause> {
        let noticeable = (self.wall_us() / 40).max(20_000);
        let mut causes = Vec::new();
        for state in self.states.iter().take_while(|state| state.max_us() >= noticeable) {
            state_causes(state, &mut causes);
        }
        self.work_causes(&mut causes);
        self.preparation_causes(&mut causes);
        if let Some(advice) = self.advice() {
            let mut names: Vec<_> = advice
                .states
                .iter()
                .take(STATES_NAMED)
                .map(|state| format!("`{}`", one_line(state.key.id, 24)))
                .collect();
            names.extend(
                (advice.states.len() > STATES_NAMED).then(|| format!("{} more", advice.states.len() - STATES_NAMED)),
            );
            let text = format!("states run in series hold up others that do not require them: {}", names.join(", "));
            causes.push(Cause { kind: "serial", cost_us: self.wall_us() - advice.wall_us, text });
        }
        causes.retain(|cause| cause.cost_us >= noticeable);
        causes.sort_by_key(|cause| Reverse(cause.cost_us));
        causes
    }

    /// The work on the slowest host's critical path, as far as it is usual. What is not is an outlier.
    fn work_causes(&self, causes: &mut Vec<Cause>) {
        let Some(host) = self.hosts.first() else { return };
        let path: HashSet<u32> = host.critical_path().iter().map(|state| state.schedule.index).collect();
        let (mut others, mut others_us) = (0, 0);
        for state in &self.states {
            let run = state.runs.iter().find(|(id, run)| *id == host.id && path.contains(&run.schedule.index));
            let Some((_, run)) = run.filter(|(_, run)| run.comment != STILL_RUNNING) else { continue };
            let is_outlier = state.max_us() >= 2 * state.median_us();
            let cost_us = run.timing.work_us().min(if is_outlier { state.median_us() } else { u64::MAX });
            if cost_us >= self.wall_us() / MAIN_COST_FRACTION {
                let text = match state.runs.len() {
                    1 => format!("{} took {} on {}", name_and_place(run), time(run.timing.duration_us), host.id),
                    _ => format!("{} took {} on the median host", name_and_place(run), time(state.median_us())),
                };
                causes.push(Cause { kind: "slow_state", cost_us, text });
            } else {
                (others, others_us) = (others + 1, others_us + cost_us);
            }
        }
        if others_us >= self.wall_us() / MAIN_COST_FRACTION {
            let text = format!("{} on {}, none of them slow by itself", count(others, "state"), host.id);
            causes.push(Cause { kind: "other_states", cost_us: others_us, text });
        }
    }

    fn preparation_causes(&self, causes: &mut Vec<Cause>) {
        // The host on which each thing took longest.
        let mut worst: HashMap<_, (u64, &str)> = HashMap::new();
        for host in &self.hosts {
            let whole =
                host.phases.iter().filter(|(name, _)| ![phase::STATES, phase::RENDER, phase::FUNCTION].contains(name));
            let renders = host.record.phases.iter().filter(|time| time.phase == phase::RENDER);
            let renders = renders.map(|time| ((phase::RENDER, time.sls.as_deref(), time.call.as_deref()), time.us));
            for (key, us) in whole.map(|&(name, us)| ((name, None, None), us)).chain(renders) {
                let entry = worst.entry(key).or_insert((us, host.id));
                *entry = (*entry).max((us, host.id));
            }
        }
        for (key, (cost_us, host)) in worst {
            let (kind, what) = match key {
                (_, Some(file), Some(call)) => {
                    ("template_call", format!("the template {} calls {}", one_line(file, 40), one_line(call, 50)))
                }
                (_, Some(file), None) => ("slow_render", format!("{} is slow to render", one_line(file, 40))),
                (phase::ROLLOUT, ..) => ("phase", "minions waited for their turn in the rollout".to_owned()),
                (phase::QUEUE, ..) => ("phase", "the run waited in the queue behind another".to_owned()),
                (phase::DELIVERY, ..) => ("phase", "the job was slow to reach the minion and start".to_owned()),
                (phase::RETURN, ..) => ("phase", "the result was slow to reach the master".to_owned()),
                (name, ..) => ("phase", format!("the {} phase", one_line(&name.replace('_', " "), 30))),
            };
            causes.push(Cause { kind, cost_us, text: format!("{what} (longest on {host})") });
        }
    }
}

fn state_causes(state: &StateStats<'_>, causes: &mut Vec<Cause>) {
    let (slowest, host, name) = (state.slowest(), state.slowest_minion(), name_and_place(state.slowest()));
    let mut add = |kind, cost_us, text| causes.push(Cause { kind, cost_us, text });
    let worst = |part: fn(&StateResult) -> u64| {
        state.runs.iter().max_by_key(|(_, run)| part(run)).map_or((host, slowest), |worst| *worst)
    };
    if slowest.comment == STILL_RUNNING {
        let hosts = state.runs.iter().filter(|(_, run)| run.comment == STILL_RUNNING).count();
        return add(
            "running",
            state.max_us(),
            format!("{name} is still running on {}, longest on {host}", count(hosts, "host")),
        );
    }
    if state.max_us() >= 2 * state.median_us() {
        let text =
            format!("{name} took {} on {host}, against a median of {}", time(state.max_us()), time(state.median_us()));
        add("outlier_state", state.max_us() - state.median_us(), text);
    }
    let (_, guarded) = worst(|run| run.timing.guards_us);
    let guard = guarded.timing.slowest_guard.as_deref().unwrap_or("guards");
    add("slow_guard", guarded.timing.guards_us, format!("{name} has a slow {}", one_line(guard, 50)));
    let (on, retried) = worst(|run| run.timing.retries_us);
    add("retries", retried.timing.retries_us, format!("{name} was retried (longest on {on})"));
    let (on, locked) = worst(|run| run.timing.lock_us);
    add("lock", locked.timing.lock_us, format!("{name} waited for a resource that another run held on {on}"));
}
