//! What a run would do because of the changes: restart a service, or run a command.

use brine_compile::{RequisiteKind, State};
use brine_master_api::views::{ArgumentDiff, ServiceAction, StateChange, StateDiff};
use brine_proto::Value;
use brine_run::outline::Outline;
use brine_secrets::Secrets;

use super::compare::{heading, is_off, name_of};

/// A change of these alone leaves a host as it is, if the state has been applied there.
const INERT_ARGUMENTS: [&str; 13] = [
    "id",
    "backup",
    "check_cmd",
    "failhard",
    "makedirs",
    "no_log",
    "order",
    "parallel",
    "retry",
    "show_changes",
    "show_diff",
    "skip_verify",
    "timeout",
];

fn acts(state: &State, diff: &StateDiff) -> bool {
    let matters = |ArgumentDiff { name, .. }: &ArgumentDiff| {
        !RequisiteKind::is_name(name) && !INERT_ARGUMENTS.contains(&name.as_str())
    };
    let writes = !diff.files.is_empty() && !is_off(state, "replace");
    let has_changed = writes || diff.arguments.iter().any(matters) || diff.change == StateChange::Added;
    diff.error.is_none() && (has_changed || !diff.triggered_by.is_empty())
}

/// `diffs` has an entry for each state of `outline`.
pub(super) fn add_reactions(outline: &Outline, secrets: &Secrets, diffs: &mut [Option<StateDiff>]) {
    // `listen` and `prereq` look ahead, so one pass is not enough.
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for (index, outlined) in outline.states.iter().enumerate() {
            for requisite in &outlined.state.requisites {
                let is_reaction = match requisite.kind {
                    RequisiteKind::Watch | RequisiteKind::WatchAny | RequisiteKind::Listen if outlined.reacts => true,
                    RequisiteKind::OnChanges | RequisiteKind::OnChangesAny | RequisiteKind::Prereq => false,
                    _ => continue,
                };
                let target = &outline.states[requisite.target].state;
                let trigger = diffs[requisite.target].as_ref().filter(|diff| acts(target, diff));
                let Some(id) = trigger.map(|diff| diff.id.clone()) else { continue };
                let diff =
                    diffs[index].get_or_insert_with(|| heading(&outlined.state, StateChange::Triggered, secrets));
                if !diff.triggered_by.contains(&id) {
                    diff.triggered_by.push(id);
                    has_grown = true;
                }
                if let Some((name, verb)) = service_action(&outlined.state, is_reaction) {
                    let action = if verb.contains("restart") { "restart" } else { "reload" };
                    diff.service = Some(ServiceAction { name: secrets.redact(&name), action: action.to_owned() });
                }
            }
        }
    }
}

/// The service that a triggered state acts on, and a word for how.
fn service_action(state: &State, is_reaction: bool) -> Option<(String, String)> {
    let (name, reloads) = (name_of(state), state.arguments.get("reload").is_some_and(Value::is_truthy));
    let (service, verb) = match (state.module.as_str(), state.function.as_str()) {
        ("service", function) if function == "mod_watch" || (function == "running" && is_reaction) => {
            (name, if reloads { "reload" } else { "restart" }.to_owned())
        }
        ("module", _) => match name.strip_prefix("service.").zip(state.arguments.get("m_name")) {
            Some((verb, service)) => (service.to_string(), verb.to_owned()),
            None => state.arguments.iter().find_map(|(function, arguments)| {
                let mut arguments = arguments.one_or_many().iter();
                let service = arguments.find_map(|it| it.get("name").unwrap_or(it).as_str())?;
                Some((service.to_owned(), function.as_str()?.strip_prefix("service.")?.to_owned()))
            })?,
        },
        ("cmd", _) => match name.split_whitespace().filter_map(|it| it.rsplit('/').next()).collect::<Vec<_>>()[..] {
            ["systemctl", verb, service] | ["service", service, verb] => (service.to_owned(), verb.to_owned()),
            _ => return None,
        },
        _ => return None,
    };
    (verb.contains("restart") || verb.contains("reload")).then_some((service, verb))
}
