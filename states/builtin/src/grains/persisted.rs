//! The grains that `grains.setval` and its kin have stored, and those that the tree's `_grains` last gave.

use std::io::ErrorKind;
use std::path::Path;

use brine_api::{Error, Result};
use brine_host::{own_files, system};
use brine_proto::{Map, Value, map};
use brine_render::yaml;

const FILE_NAME: &str = "grains.yaml";
const TREE_FILE_NAME: &str = "tree-grains.yaml";
const VERSION: i64 = 1;

#[derive(Default)]
pub struct Stored {
    pub grains: Map,
    /// Configured grains that were deleted, each with the value that it had. A new value brings the grain back.
    pub deleted: Map,
}

pub fn path(data_dir: &Path) -> std::path::PathBuf {
    data_dir.join(FILE_NAME)
}

/// Empty if none were ever stored.
pub fn load(data_dir: &Path) -> Result<Stored> {
    load_from(data_dir, FILE_NAME)
}

/// The tree's own grains. They are a copy that the next state run makes again, so a damaged file counts as empty.
pub fn load_trees(data_dir: &Path) -> Map {
    load_from(data_dir, TREE_FILE_NAME).unwrap_or_default().grains
}

fn load_from(data_dir: &Path, file_name: &str) -> Result<Stored> {
    let path = data_dir.join(file_name);
    let text = match system::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Stored::default()),
        text => text.map_err(|error| Error::cannot("read", &path, error))?,
    };
    let stored = yaml::load(&text).map_err(|error| Error::cannot("read", &path, error.message))?;
    match (stored.get("version").and_then(Value::as_int), stored.get("grains")) {
        (Some(VERSION), Some(Value::Map(grains))) => {
            let deleted = stored.get("deleted").and_then(Value::as_map).cloned().unwrap_or_default();
            Ok(Stored { grains: grains.clone(), deleted })
        }
        (Some(newer), _) if newer > VERSION => Err(Error::cannot("read", &path, "a newer release wrote it")),
        _ => Err(Error::cannot("read", &path, "it is damaged")),
    }
}

/// Replaces all that is stored.
pub fn store(data_dir: &Path, stored: Stored) -> Result<()> {
    store_in(data_dir, FILE_NAME, stored)
}

pub fn store_trees(data_dir: &Path, grains: &Map) -> Result<()> {
    if load_trees(data_dir) == *grains {
        Ok(())
    } else {
        store_in(data_dir, TREE_FILE_NAME, Stored { grains: grains.clone(), ..Stored::default() })
    }
}

fn store_in(data_dir: &Path, file_name: &str, Stored { grains, deleted }: Stored) -> Result<()> {
    let mut stored = map! {"version" => VERSION, "grains" => grains};
    stored.extend((!deleted.is_empty()).then_some(("deleted", deleted)));
    let text = yaml::dump(&stored.into(), &yaml::DumpOptions { sort_keys: false, ..yaml::DumpOptions::default() });
    let path = data_dir.join(file_name);
    own_files::replace_durably(&path, text.as_bytes()).map_err(|error| Error::cannot("write", path, error))
}
