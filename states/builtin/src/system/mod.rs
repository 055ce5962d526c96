//! Settings of the host as a whole, its load and its processes.

mod alias;
mod disk;
mod environ;
mod kmod;
mod locale;
mod memory;
mod power;
mod processes;
mod status;
mod sysctl;
mod timezone;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject = Subject {
    states: &[alias::STATES, environ::STATES, kmod::STATES, locale::STATES, sysctl::STATES, timezone::STATES],
    functions: &[
        disk::FUNCTIONS,
        environ::FUNCTIONS,
        memory::FUNCTIONS,
        power::FUNCTIONS,
        processes::FUNCTIONS,
        status::FUNCTIONS,
        sysctl::FUNCTIONS,
    ],
    ..Subject::EMPTY
};
