//! The configuration files of master and minion, read into typed settings.
//!
//! [`MasterConfig`] and [`MinionConfig`] each load a file and its drop-ins. How a setting is used is left to the
//! programs.

mod git;
mod http;
mod load;
mod master;
mod minion;
mod options;
mod permit;
mod reactor;
mod remote;
mod returner;
mod salt_api;
mod schedule;
mod types;
mod vault;

pub use git::{Git, Mount, PillarMount, Place, USUAL_BASES};
pub use http::Http;
pub use load::{ConfigError, DEFAULT_DIR};
pub use master::MasterConfig;
pub use minion::{DriftMode, MinionConfig};
pub use permit::{Allowance, Permit};
pub use reactor::ReactorRule;
pub use remote::{Access, Remote};
pub use returner::{Returner, Sink};
pub use salt_api::{Allowances, ExternalAuth, FileKind, HashKind, PasswordFile, Prefix, RestCherrypy};
pub use schedule::{Schedule, Task, Timing};
pub use types::{Concealed, Flag, LogLevel, MasterAddress, OneOrMany, Parsed, SaltPython, Size, Span};
pub use vault::{Vault, VaultLogin};

use brine_tree::Roots;

fn base_root(path: &str) -> Roots {
    Roots::from([("base".to_owned(), vec![path.into()])])
}

/// Where this user's programs keep what they store.
pub fn state_home() -> Option<std::path::PathBuf> {
    let chosen = std::env::var_os("XDG_STATE_HOME").map(std::path::PathBuf::from).filter(|path| path.is_absolute());
    chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")))
}

fn own_data_dir(written: &brine_proto::Map, program: &str) -> Option<std::path::PathBuf> {
    let is_free = !written.contains_key("data_dir") && !rustix::process::geteuid().is_root();
    Some(state_home().filter(|_| is_free)?.join("brine").join(program))
}

/// Relative paths are taken from the configuration's folder, so that they mean the same to a daemon and a command.
fn anchor_paths(folder: &std::path::Path, data_dir: &mut std::path::PathBuf, roots: [&mut Roots; 2]) {
    for path in roots.into_iter().flat_map(Roots::values_mut).flatten().chain([data_dir]) {
        *path = folder.join(&*path);
    }
}

/// Makes the folders of a `--file-root` or `--pillar-root` flag the only environment, if any were given.
pub fn replace_base_root(roots: &mut Roots, folders: Vec<std::path::PathBuf>) -> Result<(), ConfigError> {
    if let Some(missing) = folders.iter().find(|folder| !folder.is_dir()) {
        return Err(ConfigError(format!("the folder {} does not exist", missing.display())));
    }
    if !folders.is_empty() {
        let absolute = folders.into_iter().map(|folder| std::path::absolute(&folder).unwrap_or(folder));
        *roots = Roots::from([("base".to_owned(), absolute.collect())]);
    }
    Ok(())
}
