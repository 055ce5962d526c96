//! What a master knows and decides, apart from how it is reached.
//!
//! [`Core`] builds the parts and wires them together. Each part holds only the parts that it uses, and a module here
//! uses only those listed before it: [`config`], [`database`], [`cluster`], [`dispatch`], [`trees`], [`process`],
//! [`pillar`], [`fleet`], [`jobs`], [`events`], [`reactions`], [`runners`], [`sharing`].
//!
//! Operators and programs come in through [`Service`], which checks each caller's scope. Minions come in through
//! [`MinionService`]. This crate listens on no socket and prints nothing. It is handed its wall clock, and takes all
//! other time from tokio, so its tests run on a paused clock.

mod assembly;
mod changes;
pub mod check;
pub mod cluster;
pub mod config;
pub mod database;
pub mod diff;
pub mod dispatch;
pub mod events;
pub mod fleet;
mod health;
pub mod jobs;
pub mod pillar;
pub mod process;
pub mod reactions;
pub mod runners;
mod service;
pub mod sharing;
mod simulation;
#[cfg(test)]
mod tests;
pub mod trees;

pub use assembly::{Core, Inputs};
pub use brine_store::Clock;
pub use health::Health;
pub use runners::{WebhookProof, WebhookSender};
pub use service::{MinionService, Service};
