//! The containers and images that the earlier states of a dry run would have replaced or removed.

use std::collections::HashSet;

use brine_api::ReadHandle;
use parking_lot::Mutex;

use super::reference::{HUB, Reference};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Object {
    kind: &'static str,
    name: String,
}

#[derive(Default)]
struct Changing(Mutex<HashSet<Object>>);

impl Object {
    pub(super) fn container(name: &str) -> Self {
        Self { kind: "container", name: name.trim_start_matches('/').to_owned() }
    }

    /// The names `nginx` and `docker.io/library/nginx:latest` give the same object.
    pub(super) fn image(image: &Reference) -> Self {
        let exact = image.exact();
        let name = exact.trim_start_matches("index.docker.io/").trim_start_matches("docker.io/");
        let name = if image.registry() == HUB { name.trim_start_matches("library/") } else { name };
        Self { kind: "image", name: name.to_owned() }
    }

    pub(super) fn would_change(&self, host: &ReadHandle) -> bool {
        host.earlier_changes_pending() && host.shared::<Changing>().0.lock().contains(self)
    }

    pub(super) fn note_change(&self, host: &ReadHandle) {
        host.shared::<Changing>().0.lock().insert(self.clone());
    }

    /// A `prereq` predicts a state in a real run too. That prediction ends when the state itself runs.
    pub(super) fn forget_in_real_run(&self, host: &ReadHandle) {
        if !host.earlier_changes_pending() {
            host.shared::<Changing>().0.lock().remove(self);
        }
    }
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the {} {}", self.kind, self.name)
    }
}
