//! Moving a host from Salt to Brine: comparing their dry runs, switching, and switching back.

mod changes;
mod compare;
mod contents;
mod deliberate;
mod diffs;
mod dry_runs;
mod order;
mod requisites;
mod shown;
mod state;
mod switch;

use brine_api::{Context, Subject};
use brine_proto::Value;

pub(crate) use self::switch::is_held;

pub(crate) const SUBJECT: Subject = Subject { functions: &[compare::FUNCTIONS, switch::FUNCTIONS], ..Subject::EMPTY };

/// The configuration file of the host's Salt minion, which need not exist.
fn salt_file(context: &Context) -> std::path::PathBuf {
    let folder = context.job.settings.opts.get("salt_config_dir").and_then(Value::as_str);
    std::path::Path::new(folder.unwrap_or(brine_salt::DEFAULT_DIR)).join("minion")
}
