//! Everything that an operator or a program can ask of the master.
//!
//! The local socket and HTTP only find out who is asking. Each method here takes that [`Caller`], and is the one
//! place where its scope is checked.

mod access;
mod events;
mod fleet;
mod grains;
mod jobs;
mod profiles;
mod starts;
mod tokens;
mod trust;

pub(super) use self::access::Caller;
pub(super) use self::events::Subscription;
