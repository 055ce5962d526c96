//! YAML as Salt reads and writes it: version 1.1, except that `0644` is decimal and dates stay text.

mod compose;
mod emit;
mod lenient;
mod scalar;
mod style;

use brine_proto::{Diagnostic, Value};
use compose::Dialect;
pub(crate) use compose::load_marked;
pub(crate) use emit::sorted_entries;
pub use emit::{DumpOptions, Style, double_quoted, dump, single_quoted};

/// Reads one document; null if there is none. An error's location has a line and a column, but no file.
pub fn load(text: &str) -> Result<Value, Diagnostic> {
    load_as(text, Dialect::Salt)
}

/// Like [`load`], but the tags `!vault` and `!unsafe` are passed over, and of two equal keys the last counts.
pub fn load_ansibles(text: &str) -> Result<Value, Diagnostic> {
    load_as(text, Dialect::Ansible)
}

fn load_as(text: &str, dialect: Dialect) -> Result<Value, Diagnostic> {
    compose::compose(text, 0, dialect).map(|(value, _)| value).map_err(|mut errors| errors.swap_remove(0))
}
