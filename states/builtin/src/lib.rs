//! The built-in states, execution functions and grains, in one folder for each subject.
//!
//! [`SUBJECTS`] lists them for a program's registry, and [`grains`] detects what a host is. A state here knows only
//! its own resource. `brine-api` gives it its shape and its dry run, `brine-run` its requisites, guards and retries,
//! and `brine-host` its files and processes.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod accounts;
mod alternatives;
mod apache;
mod archive;
mod cloud;
mod cmd;
mod cron;
mod cutover;
mod data;
mod docker;
mod file;
mod git;
pub mod grains;
mod iptables;
mod module;
mod mount;
mod mysql;
mod network;
mod orchestration;
mod pkg;
mod pkgrepo;
mod postgres;
mod python;
mod saltutil;
pub mod schedule;
mod service;
mod sharing;
mod sql;
mod ssh;
mod sys;
mod system;
mod test;
mod words;

use brine_api::Subject;
pub use cmd::failed_retcode;

pub const SUBJECTS: &[Subject] = &[
    accounts::SUBJECT,
    alternatives::SUBJECT,
    apache::SUBJECT,
    archive::SUBJECT,
    cloud::SUBJECT,
    cmd::SUBJECT,
    cron::SUBJECT,
    cutover::SUBJECT,
    data::SUBJECT,
    docker::SUBJECT,
    file::SUBJECT,
    git::SUBJECT,
    grains::SUBJECT,
    iptables::SUBJECT,
    module::SUBJECT,
    mount::SUBJECT,
    mysql::SUBJECT,
    network::SUBJECT,
    orchestration::SUBJECT,
    pkg::SUBJECT,
    pkgrepo::SUBJECT,
    postgres::SUBJECT,
    python::SUBJECT,
    saltutil::SUBJECT,
    schedule::SUBJECT,
    service::SUBJECT,
    sharing::SUBJECT,
    ssh::SUBJECT,
    sys::SUBJECT,
    system::SUBJECT,
    test::SUBJECT,
];
