//! Package repositories, for apt and for dnf.

mod apt;
mod arguments;
mod dnf;
mod files;
mod keys;
mod states;

use brine_api::Subject;

pub(crate) const SUBJECT: Subject =
    Subject { states: &[states::STATES], traits: &[("pkgrepo", crate::pkg::USES_PACKAGE_MANAGER)], ..Subject::EMPTY };
