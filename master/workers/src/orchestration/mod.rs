//! Runs an orchestration, which is stored as a job whose one minion is the master itself.
//!
//! The steps run in a worker [`process`], so an orchestration outlives the command line and can be killed. In the
//! daemon, the [`driver`] starts that process and the [`coordinator`] answers its questions. If the daemon stops,
//! whichever master takes over compiles the orchestration again and goes on from its [`record`].

mod coordinator;
mod driver;
mod messages;
mod parts;
mod process;
mod record;
mod runner;
mod services;

pub(crate) use self::driver::Orchestration;
pub(crate) use self::parts::Parts;
pub use self::process::OrchestrationProcess;
