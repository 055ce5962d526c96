//! Python packages and virtual environments.

mod environment;
mod functions;
mod pip;
mod run;
mod target;
mod virtualenv;

use brine_api::state::Documented;
use brine_api::{Declared, Subject, Traits};

use pip::{Installed, Removed};
use virtualenv::Virtualenv;

pub(crate) const SUBJECT: Subject = Subject {
    states: &[STATES],
    functions: &[functions::FUNCTIONS],
    traits: &[
        (
            "pip",
            Traits {
                installs_software: true,
                resources: |_| environment::pip_resources(),
                changes_are_keyed_by_name: true,
                ..Traits::NONE
            },
        ),
        ("virtualenv", Traits { changes_are_keyed_by_name: true, ..Traits::NONE }),
    ],
};

const STATES: &[&dyn Documented] = &[
    &Declared::<Installed>::new("pip.installed", "name: 'gunicorn>=21', bin_env: /srv/app/venv")
        .by_position("pkgs pip_bin requirements bin_env use_wheel no_use_wheel"),
    &Declared::<Removed>::new("pip.removed", "name: gunicorn, bin_env: /srv/app/venv")
        .by_position("requirements bin_env log proxy timeout user"),
    &Declared::<Virtualenv>::new(
        "virtualenv.managed",
        "name: /srv/app/venv, requirements: 'salt://app/requirements.txt'",
    )
    .by_position("venv_bin requirements system_site_packages distribute use_wheel clear"),
];
