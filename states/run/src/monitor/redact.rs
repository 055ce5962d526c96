//! The parts of a job's events that can hold a secret.

use brine_proto::job::{Blocker, Ending, Event, StateResult};
use brine_secrets::{Redactor, Style};

/// The keys of these modules' changes are packages or minions, which may be called `passwd` or `secrets`.
const NAMES_FOR_KEYS: [&str; 5] = ["pkg", "pip", "virtualenv", "service", "salt"];

fn hide_in<'a>(redactor: &Redactor, texts: impl IntoIterator<Item = &'a mut String>) {
    for text in texts {
        redactor.text(text, Style::Prose);
    }
}

pub(super) fn event(redactor: &Redactor, event: &mut Event) {
    match event {
        Event::Started | Event::Planned { .. } => {}
        Event::Phases(phases) => {
            let names = phases.iter_mut().flat_map(|time| [&mut time.sls, &mut time.call]).flatten();
            hide_in(redactor, names);
        }
        Event::State(result) => state(redactor, result),
        Event::Warning(warning) => hide_in(redactor, [warning]),
    }
}

pub(crate) fn state(redactor: &Redactor, state: &mut StateResult) {
    // Every field is named, so that a new one cannot be forgotten here.
    let StateResult {
        id,
        sls,
        name,
        comment,
        changes,
        warnings,
        file,
        timing,
        schedule,
        module,
        function,
        result: _,
        line: _,
        run_number: _,
        start_time: _,
        job: _,
    } = state;
    let style = if NAMES_FOR_KEYS.contains(&module.as_str()) { Style::Returned } else { Style::Changes };
    let texts =
        [id, sls, module, function, name, comment, file].into_iter().chain(warnings).chain(&mut timing.slowest_guard);
    hide_in(redactor, texts);
    if let Some(changes) = changes {
        redactor.map(changes, style);
    }
    if let Some((_, Blocker::Lock(resource))) = &mut schedule.released_by {
        hide_in(redactor, [resource]);
    }
}

pub(super) fn ending(redactor: &Redactor, ending: &mut Ending) {
    if let Some(value) = &mut ending.value {
        redactor.value(value, Style::Returned);
    }
    hide_in(redactor, &mut ending.error);
}
