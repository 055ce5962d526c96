//! A job from its submission to its results.

mod calls;
mod create;
mod grain_edits;
mod history;
pub(crate) mod ids;
mod lookup;
mod over_ssh;
mod pending;
pub(crate) mod policy;
mod profiles;
mod records;
mod reports;
mod retry;
mod rollout;
pub mod schedule;
mod sealing;
mod starts;
mod submit;
mod watch;
mod watchers;
mod window;

pub use self::calls::Calls;
pub(crate) use self::create::Creator;
pub use self::create::{Idempotency, JobGroup, SubmitOptions, Submitted, WriteWithJob};
pub use self::history::History;
pub use self::lookup::Jobs;
pub use self::policy::Policy;
pub use self::profiles::{ComparedJobs, Profiles, with_profile};
pub use self::records::Records;
pub use self::reports::Reports;
pub use self::rollout::Rollout;
pub use self::sealing::{RealArguments, Sealer};
pub use self::starts::Accepted;
pub use self::submit::Submitter;
pub use self::watch::{Watch, Watcher};
pub use self::watchers::{KeptJob, Watchers};
