//! The output of both command lines: shared flags, results on standard output, and everything else on standard error.
//!
//! [`ReturnPrinter`] prints job records in the format that [`OutputOptions`] choose, and a [`Failure`] says why a
//! command could not do its work. This crate does not know where a record came from.

mod activity;
mod comparison;
mod deadline;
mod flat;
mod help;
mod highstate;
mod job;
mod nested;
mod options;
mod plan;
mod returns;
pub mod salt;
mod streams;
mod summary;
mod table;
mod text;

pub use activity::describe_activity;
pub use deadline::exit_after;
pub use flat::{table, txt};
pub use help::parse_command_line;
pub use job::{describe_call, describe_counts, return_data};
pub use nested::nested;
pub use options::{CommonOptions, Format, OutputOptions, StateOutput, parse_call, parse_calls};
pub use plan::Plan;
pub use returns::{ReturnPrinter, raw_output};
pub use streams::{
    Failure, finish, note, print, print_aside, print_bytes, print_data, print_view, start_logging, warn,
};
pub use table::Table;
pub use text::{Color, Paint, local_time};
