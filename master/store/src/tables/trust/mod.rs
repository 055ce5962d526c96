//! Who may do what: minions' `keys`, API `tokens`, join tokens in `invitations`, and the `revocations` of all three.

mod reads;
pub(crate) mod types;
mod writes;

pub(crate) use self::reads::all_keys;
pub use self::types::{Revocation, Revoked, StoredKey};
pub use self::writes::TrustWrite;
