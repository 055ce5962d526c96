//! What the state tree holds.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::Arc;

use brine_api::function::{Function, computes, reads};
use brine_api::{Call, Context, Error, Result, fail};
use brine_host::system;
use brine_proto::{Map, Value};
use brine_render::{json, yaml};
use brine_tree::Listing;

use super::lookup::default_of;

const LIST: &str = "saltenv=None, prefix=''";
const PATH: &str = "path, saltenv=None";

pub(super) const FUNCTIONS: &[Function] = &[
    computes("cp.list_master", LIST, "The files of the tree.", |context, call| {
        with_prefix(&listing(context, call)?.files, call)
    }),
    computes("cp.list_master_dirs", LIST, "The folders of the tree.", |context, call| {
        with_prefix(&listing(context, call)?.folders, call)
    }),
    computes("cp.list_master_symlinks", LIST, "The symbolic links of the tree, and their targets.", |context, call| {
        let prefix = call.optional_text("prefix")?.unwrap_or_default();
        Ok(Value::Map(listing(context, call)?.links.iter().filter(|(path, _)| path.starts_with(&prefix)).collect()))
    }),
    computes("cp.list_states", "saltenv=None", "The SLS names of the tree.", |context, call| {
        let listing = listing(context, call)?;
        let stems = listing.files.iter().filter_map(|path| path.strip_suffix(".sls"));
        Ok(stems
            .map(|stem| stem.strip_suffix("/init").unwrap_or(stem).replace('/', "."))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect())
    }),
    computes("cp.envs", "", "The environments of the tree.", |context, _| Ok(context.job.tree.environments()?.into())),
    reads(
        "cp.get_file_str",
        PATH,
        "The content of a `salt://` or local file, or false if there is none.",
        |context, call| {
            Ok(read(context, &call.text("path")?, &saltenv(context, call))?.map_or(false.into(), Value::from_bytes))
        },
    ),
    computes("slsutil.file_exists", PATH, "Whether the tree has the file.", |context, call| {
        Ok(context.job.tree.contains(&saltenv(context, call), &call.text("path")?)?.into())
    }),
    computes("slsutil.dir_exists", PATH, "Whether the tree has the folder.", |context, call| {
        Ok(listing(context, call)?.folders.contains(&call.text("path")?).into())
    }),
    computes("slsutil.path_exists", PATH, "Whether the tree has the file or folder.", |context, call| {
        Ok(has_path(&*listing(context, call)?, &call.text("path")?).into())
    }),
    computes(
        "slsutil.findup",
        "startpath, filenames, saltenv=None",
        "The nearest of some files in a folder of the tree or above it.",
        find_up,
    ),
    computes(
        "defaults.get",
        "key, default=''",
        "A value from a formula's defaults.yaml or defaults.json, as in `nginx:port`.",
        formula_default,
    ),
];

fn saltenv(context: &Context, call: &Call) -> String {
    call.get("saltenv").map_or_else(|| context.saltenv.clone(), Value::to_string)
}

fn listing(context: &Context, call: &Call) -> Result<Arc<Listing>> {
    Ok(context.job.tree.listing(&saltenv(context, call))?)
}

fn with_prefix(paths: &BTreeSet<String>, call: &Call) -> Result<Value> {
    let prefix = call.optional_text("prefix")?.unwrap_or_default();
    Ok(paths.iter().filter(|path| path.starts_with(prefix.trim_matches('/'))).collect())
}

fn has_path(listing: &Listing, path: &str) -> bool {
    listing.files.contains(path) || listing.folders.contains(path)
}

/// A `salt://` file, which may name its own environment, or a local one.
pub(super) fn read(context: &Context, path: &str, saltenv: &str) -> Result<Option<Vec<u8>>> {
    if let Some(path) = path.strip_prefix("salt://") {
        let (path, saltenv) = path.split_once("?saltenv=").unwrap_or((path, saltenv));
        return Ok(context.job.tree.read(saltenv, path.strip_prefix('|').unwrap_or(path))?);
    }
    let path = path.trim_start_matches("file://");
    match system::stat(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Ok(file) if !file.is_file() || file.size > brine_tree::MAX_READ_BYTES => {
            Err(Error::cannot("read", path, "it is too large, or not a plain file"))
        }
        _ => system::read(path).map(Some).map_err(|error| Error::cannot("read", path, error)),
    }
}

fn find_up(context: &Context, call: &Call) -> Result<Value> {
    let (listing, start) = (listing(context, call)?, call.optional_text("startpath")?.unwrap_or_default());
    let names = call.value("filenames");
    let folders = std::path::Path::new(&start).ancestors().map(|folder| folder.display().to_string());
    let mut paths = folders.flat_map(|folder| {
        names.one_or_many().iter().filter_map(move |name| brine_tree::normalize(&format!("{folder}/{name}")))
    });
    match paths.find(|path| has_path(&listing, path)) {
        Some(path) => Ok(path.into()),
        None => fail!("neither `{start}` nor a folder above it has {names}"),
    }
}

fn formula_default(context: &Context, call: &Call) -> Result<Value> {
    let key = call.text("key")?;
    let (formula, path) = key.split_once(':').unwrap_or((&key, ""));
    let mut defaults = Value::Map(Map::new());
    for (extension, load) in [("json", json::load as fn(&str) -> _), ("yaml", yaml::load)] {
        let file = format!("{formula}/defaults.{extension}");
        if let Some(bytes) = context.job.tree.read(&context.saltenv, &file)? {
            defaults =
                load(&String::from_utf8_lossy(&bytes)).map_err(|error| Error::cannot("read", file, error.message))?;
        }
    }
    Ok(if path.is_empty() {
        defaults
    } else {
        defaults.traverse(path, ":").cloned().unwrap_or_else(|| default_of(call))
    })
}
