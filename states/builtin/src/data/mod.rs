//! Functions that templates use to read and combine pillar, configuration and files of the tree.

mod config;
mod encoding;
mod log;
pub(crate) mod lookup;
mod matching;
mod merging;
mod pillar;
mod slsutil;
mod tree;

use brine_api::Subject;
pub(crate) use config::setting;

pub(crate) const SUBJECT: Subject = Subject {
    functions: &[
        config::FUNCTIONS,
        encoding::FUNCTIONS,
        log::FUNCTIONS,
        matching::FUNCTIONS,
        merging::FUNCTIONS,
        pillar::FUNCTIONS,
        slsutil::FUNCTIONS,
        tree::FUNCTIONS,
    ],
    ..Subject::EMPTY
};
