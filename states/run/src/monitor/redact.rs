//! The parts of a job's events that can hold a secret.

use brine_api::TraitsTable;
use brine_proto::job::{Blocker, Ending, Event, StateResult};
use brine_secrets::{Redactor, Style};

fn hide_in<'a>(redactor: &Redactor, texts: impl IntoIterator<Item = &'a mut String>) {
    for text in texts {
        redactor.text(text, Style::Prose);
    }
}

pub(super) fn event(redactor: &Redactor, traits: &TraitsTable, event: &mut Event) {
    match event {
        Event::Started | Event::Planned { .. } => {}
        Event::Phases(phases) => {
            let names = phases.iter_mut().flat_map(|time| [&mut time.sls, &mut time.call]).flatten();
            hide_in(redactor, names);
        }
        Event::State(result) => state(redactor, traits, result),
        Event::Warning(warning) => hide_in(redactor, [warning]),
    }
}

pub(crate) fn state(redactor: &Redactor, traits: &TraitsTable, state: &mut StateResult) {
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
        served_by: _,
    } = state;
    let style = if traits.of(module).changes_are_keyed_by_name { Style::Returned } else { Style::Changes };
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
    hide_in(redactor, ending.error.iter_mut().chain(&mut ending.served_by_salt));
}
