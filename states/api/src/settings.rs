//! The settings of one job.

use brine_host::http::Proxy;
use brine_proto::Map;
use brine_proto::target::Nodegroups;
use std::path::PathBuf;

/// How far a function reaches beyond its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Only grains, pillar, configuration and the tree.
    Data,
    /// Looks at the host, without running a command that the caller chooses.
    ReadsHost,
    /// Changes the host, or runs a command that the caller chooses.
    Acts,
}

#[derive(Clone, Debug)]
pub struct JobSettings {
    pub minion_id: String,
    /// The configuration, as templates see it in `opts`.
    pub opts: Map,
    /// Where backups, downloads and grains set by `grains.present` are kept.
    pub data_dir: PathBuf,
    /// The default pipeline for SLS files.
    pub renderer: String,
    pub nodegroups: Nodegroups,
    /// Functions that reach further are refused.
    pub reach: Reach,
    /// Whether an unknown argument of a state is an error instead of a warning.
    pub strict: bool,
    /// How much of each of a command's two output streams is kept.
    pub max_output_bytes: usize,
    pub proxy: Proxy,
}
