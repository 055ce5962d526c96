//! What a job has needed Salt for.

use std::collections::BTreeSet;

use brine_api::Context;
use parking_lot::Mutex;

#[derive(Default)]
struct Needs(Mutex<BTreeSet<String>>);

/// `need` completes "Salt is needed for".
pub(crate) fn note_need(context: &Context, need: String) {
    context.shared::<Needs>().0.lock().insert(need);
}

/// Each thing that the job has left to Salt so far, such as "the state `acl.present`".
pub fn needs_of_salt(context: &Context) -> BTreeSet<String> {
    context.shared::<Needs>().0.lock().clone()
}
