//! State functions, execution functions and grains: the only code that touches the host.
//!
//! Everything here is handed a [`Context`]. A state knows only its own resource: requisites, guards, retries and
//! dry runs belong to the lifecycle in `brine-run`, which sees states through [`state`].

mod context;
pub mod debts;
mod error;
pub mod extensions;
pub mod function;
mod functions;
pub mod grains;
mod hints;
mod host;
pub mod locks;
pub mod orchestration;
pub mod process;
pub mod reference;
pub mod secrets;
pub mod state;
mod states;
pub mod templating;
mod typed;

pub use context::{Context, Job, JobSettings, Observer, PillarRequest, Services, Unobserved};
pub use error::{Error, Result};
pub use functions::sharing::{has_mine_functions, send_event};
pub use functions::system::cmd::failed_retcode;
pub use host::http;
pub use host::source::require_in_tree;
pub use states::{FoundState, built_in_state, find_state};
