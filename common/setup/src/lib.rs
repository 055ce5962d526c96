//! Sets a host up to run a master or a minion: the commands that install, import and encrypt, and what both daemons
//! need to run as services. The units and sample configurations are compiled in from `packaging/`, so a binary
//! needs nothing else.
//!
//! [`MasterCommand`] and [`MinionCommand`] are those commands, and [`RetentionClock`] tells a daemon what is old enough
//! to remove. This crate knows nothing of jobs or sessions.

mod account;
mod commands;
mod encrypt;
mod import;
mod install;
mod links;
mod logging;
pub mod notify;
mod panics;
mod program;
mod retention;
mod sandbox;

pub use account::{become_service_user, with_files_of_service};
pub use commands::{MasterCommand, MinionCommand};
pub use import::{Import, Survey, Verdict};
pub use install::InstallService;
pub use logging::log_at;
pub use panics::{PanicGuard, exit_on_panic};
pub use retention::RetentionClock;
