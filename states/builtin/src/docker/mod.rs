//! Containers, images, networks and volumes, through the API of Docker's Engine.

mod comparison;
mod container;
mod engine;
mod forms;
mod functions;
mod image;
mod network;
mod reference;
mod registry;
mod volume;

use brine_api::{Resource, Subject, Traits};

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

fn resources(kind: &str, name: &str) -> Vec<Resource> {
    vec![Resource::Named(format!("the Docker {kind} {name}"))]
}
