//! What a state or an execution function is.
//!
//! A built-in state is a struct declared with [`arguments!`] that implements [`State`]: it checks the host through a
//! [`ReadHandle`], and turns what it saw into a [`Plan`] of [`Change`]s. This crate predicts that plan in a dry run,
//! or applies it and checks again. An execution function is a [`function::Function`]. Both are given the job's
//! [`Context`].
//!
//! A program fills a [`Registry`] with the states of `brine-builtin` and the [`Extensions`] of `brine-extensions`,
//! so this crate names none of them. Requisites, guards and retries belong to `brine-run`, which sees every state
//! through the traits in [`state`]. Files and processes belong to `brine-host`.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

pub mod arguments;
pub mod blackout;
mod call;
pub mod cloud;
mod context;
mod declared;
pub mod decrypt;
pub mod dry_run;
pub mod events;
pub mod files;
pub mod function;
mod handle;
pub mod hints;
mod inputs;
mod observer;
mod offline;
mod on_watch;
pub mod orchestration;
mod outcome;
mod plan;
pub mod reactions;
pub mod reference;
mod registry;
mod resolve;
mod settings;
mod signature;
pub mod source;
pub mod standby;
pub mod state;
pub mod templating;
pub mod text;
mod traits;
mod typed;
pub mod watch;

pub use brine_host::{Error, Result, fail};
pub use call::{Call, bind};
pub use context::{Context, DISABLED_GRAIN, DaemonRequest, Job, PillarRequest, RunningJob, Services};
pub use declared::{Declared, lacking_argument};
pub use handle::{ReadHandle, WriteHandle};
pub use inputs::{CheckedInputs, Supplied};
pub use observer::{JobObserver, Unobserved};
pub use offline::Offline;
pub use on_watch::OnWatch;
pub use outcome::{Neighbour, Neighbours, Outcome, Resource, StateCall};
pub use plan::{Change, Plan, Report};
pub use registry::{ExtensionFunction, Extensions, Found, Registry, Subject};
pub use resolve::FoundState;
pub use settings::{JobSettings, Reach};
pub use traits::{Traits, TraitsTable};
pub use typed::{State, apply_state, parse_strictly, run_state};
