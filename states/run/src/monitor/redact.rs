//! The parts of a job's events that can hold a secret.

use brine_modules::secrets::Redactor;
use brine_proto::job::{Blocker, Ending, Event, StateResult};

pub(super) fn event(redactor: &Redactor, event: &mut Event) {
    match event {
        Event::Started | Event::Planned { .. } => {}
        Event::Phases(phases) => {
            let names = phases.iter_mut().flat_map(|time| [&mut time.sls, &mut time.call]).flatten();
            names.for_each(|name| redactor.text(name));
        }
        Event::State(result) => state(redactor, result),
        Event::Warning(warning) => redactor.text(warning),
    }
}

pub(super) fn state(redactor: &Redactor, state: &mut StateResult) {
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
    let texts =
        [id, sls, module, function, name, comment, file].into_iter().chain(warnings).chain(&mut timing.slowest_guard);
    texts.for_each(|text| redactor.text(text));
    if let Some(changes) = changes {
        redactor.map(changes);
    }
    if let Some((_, Blocker::Lock(resource))) = &mut schedule.released_by {
        redactor.text(resource);
    }
}

pub(super) fn ending(redactor: &Redactor, ending: &mut Ending) {
    ending.value.iter_mut().for_each(|value| redactor.value(value));
    ending.error.iter_mut().for_each(|error| redactor.text(error));
}
