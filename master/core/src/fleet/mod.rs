//! The minions: their keys, how they join, how they are targeted, and who may act on them.

mod access;
mod announcements;
mod clones;
mod enrolment;
mod findings;
mod grains;
mod inventory;
mod key_admin;
mod keys;
mod machines;
pub mod master_key;
mod mine;
mod revocations;
mod targeting;
mod tokens;

pub use self::access::scope_of;
pub(crate) use self::access::{Access, Reach};
pub use self::announcements::{Announcements, Origin};
pub(crate) use self::clones::Clones;
pub use self::enrolment::Enrolment;
pub use self::findings::Findings;
pub use self::grains::Grains;
pub use self::inventory::Inventory;
pub use self::key_admin::{KeyAdmin, KeyChanges};
pub use self::keys::{KeyWatch, Keys};
pub use self::machines::Machines;
pub use self::master_key::MasterKeys;
pub use self::mine::Mine;
pub(crate) use self::revocations::RevocationLog;
pub use self::targeting::{Basis, Matches, Targeting};
pub use self::tokens::Tokens;
