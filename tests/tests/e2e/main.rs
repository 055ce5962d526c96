//! End-to-end tests of the freshly built binaries. They need no root and touch nothing outside scratch folders.

mod bad_input;
mod check;
mod conformance;
mod extensions;
mod full_disk;
mod http;
mod jobs;
mod keys;
mod language;
mod limits;
mod misbehaving;
mod modules;
mod orchestration;
mod parallel;
mod profile;
mod recovery;
mod returners;
mod rollouts;
mod runs;
mod schedules;
mod secrets;
mod setup;
mod sharing;
mod support;
mod targeting;
mod trust;
