//! The tables, by subject. CONTRIBUTING.md says how to add one.
//!
//! A table keeps the name that it was released with, so a few have older names than their types.
#![deny(clippy::wildcard_enum_match_arm, reason = "a new write must state its condition")]

pub mod audit;
pub mod cluster;
pub mod drift;
pub mod feed;
pub mod grains;
pub mod health;
pub mod jobs;
pub mod machines;
pub mod mine;
pub mod minions;
pub mod orchestrations;
pub mod remotes;
pub mod schedules;
pub mod trust;
