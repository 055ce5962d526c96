//! Containers, images, networks and volumes, through the API of Docker's Engine.

mod build_arguments;
mod comparison;
mod container;
mod engine;
mod forms;
mod functions;
mod image;
mod network;
mod reference;
mod registry;
mod upcoming;
mod volume;

use brine_api::arguments::Fields;
use brine_api::hints::closest_hint;
use brine_api::{Resource, Result, Subject, Traits, fail};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[container::STATES, image::STATES, network::STATES, volume::STATES],
    functions: &[functions::FUNCTIONS],
    traits: &[
        (
            "docker_container",
            Traits { reaction_is_repeatable: true, resources: |name| resources("container", name), ..Traits::NONE },
        ),
        (
            "docker_image",
            Traits { reaction_is_repeatable: true, resources: |name| resources("image", name), ..Traits::NONE },
        ),
        ("docker_network", Traits { resources: |name| resources("network", name), ..Traits::NONE }),
        ("docker_volume", Traits { resources: |name| resources("volume", name), ..Traits::NONE }),
    ],
};

/// For a state that would otherwise create or replace its object without a setting whose name is misspelt.
fn refuse_unknown<S: Fields>(unknown: &[String]) -> Result<()> {
    let Some(argument) = unknown.first() else { return Ok(()) };
    let hint = closest_hint("argument", argument, S::parameters().iter().map(|parameter| parameter.name));
    fail!("there is no argument `{argument}`{hint}")
}

fn resources(kind: &str, name: &str) -> Vec<Resource> {
    vec![Resource::Named(format!("the Docker {kind} {name}"))]
}
