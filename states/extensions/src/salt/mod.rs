//! Hands what Brine lacks to the Salt that is installed on the host. docs/salt-modules.md says what that covers.
//!
//! Salt runs in a Python host of its own, which starts only when a name needs it. Its states are opaque states, and
//! its files, grains and pillar come from the job through callbacks.

mod files;
mod inventory;
mod lookup;
mod needs;
mod states;

pub(crate) use self::files::answer_about_tree;
pub use self::inventory::SaltInventory;
pub(crate) use self::lookup::{Offer, find, find_for_argument, has_salt, hint_for_import, may_serve};
pub use self::needs::needs_of_salt;
pub(crate) use self::needs::note_need;
pub(crate) use self::states::{SaltState, with_fallback};
