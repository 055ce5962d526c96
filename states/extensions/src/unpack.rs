//! Puts extensions where a process can run them: in a folder named after their content, which later jobs use again.

use std::path::PathBuf;
use std::time::Duration;

use brine_api::{Context, Error, Reach, Result};
use brine_host::{own_files, system};
use brine_proto::{Digest, Value};
use parking_lot::Mutex;

use crate::catalog::{Catalog, is_python};

/// The Python host and the substitutes for Salt's package, by their paths from `python/` on.
const PYTHON_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python_files.rs"));
const FOLDER: &str = "extensions-1";
const KEPT_UNUSED: Duration = Duration::from_secs(7 * 86_400);

/// Holds the unpacked files of a job that may not write to its `data_dir`.
#[derive(Default)]
pub(crate) struct Scratch(pub(crate) Mutex<Option<own_files::TempDir>>);

/// A folder that holds, as `tree/`, either the tree's Python files or its executables. Beside the former is `python/`.
pub(crate) fn unpacked(context: &Context, catalog: &Catalog, python: bool) -> Result<PathBuf> {
    catalog.unpacked[usize::from(python)].get_or_init(|| unpack(context, catalog, python)).clone()
}

fn unpack(context: &Context, catalog: &Catalog, python: bool) -> Result<PathBuf> {
    let embedded = PYTHON_FILES.iter().filter(|_| python);
    let mut files: Vec<(String, Vec<u8>)> = embedded.map(|&(path, source)| (path.to_owned(), source.into())).collect();
    for path in catalog.paths().filter(|path| is_python(path) == python) {
        match catalog.content(path) {
            Ok(content) => files.push((format!("tree/{path}"), if python { content } else { runnable(content) })),
            Err(error) => {
                context.check_running()?;
                context.warn(&error.to_string());
            }
        }
    }
    let listing: String =
        files.iter().flat_map(|(path, content)| [path.clone(), Digest::of(content).to_string()]).collect();
    let parent = parent(context)?;
    let folder = parent.join(&Digest::of(listing.as_bytes()).to_string()[..32]);
    if !system::exists(&folder) {
        own_files::remove_older_than(&parent, KEPT_UNUSED);
    }
    for (path, content) in &files {
        let path = folder.join(path);
        own_files::ensure_program(&path, content).map_err(|error| Error::cannot("write", &path, error))?;
    }
    own_files::mark_used(&folder);
    Ok(folder)
}

/// The kernel and the shell cannot read a script that was saved with a BOM or with CRLF.
fn runnable(content: Vec<u8>) -> Vec<u8> {
    let text = str::from_utf8(&content).map(|text| text.trim_start_matches('\u{feff}'));
    let Some(script) = text.ok().filter(|text| text.starts_with("#!")) else { return content };
    let has_crlf = script.split('\n').next().is_some_and(|line| line.ends_with('\r'));
    if has_crlf { script.replace("\r\n", "\n").into() } else { script.into() }
}

/// The folder to unpack into.
fn parent(context: &Context) -> Result<PathBuf> {
    if may_use_data_dir(context) { Ok(context.job.settings.data_dir.join(FOLDER)) } else { scratch(context) }
}

/// Where Salt keeps its cache and its backups. Renders on the master are of different snapshots, so they share none.
pub(crate) fn salt_folder(context: &Context) -> Result<PathBuf> {
    let is_master = context.opts.get("__role").and_then(Value::as_str) == Some("master");
    let parent =
        if may_use_data_dir(context) && !is_master { context.job.settings.data_dir.clone() } else { scratch(context)? };
    Ok(parent.join("salt"))
}

/// Another user's `data_dir` is avoided: that user could change the files, and could not replace them.
fn may_use_data_dir(context: &Context) -> bool {
    let settings = &context.job.settings;
    settings.reach > Reach::Data && system::stat(&settings.data_dir).is_ok_and(|found| found.uid == system::own_uid())
}

fn scratch(context: &Context) -> Result<PathBuf> {
    let shared = context.shared::<Scratch>();
    let mut scratch = shared.0.lock();
    let make = || own_files::temporary_folder(&std::env::temp_dir(), "brine-extensions-");
    let made = scratch.take().map_or_else(make, Ok);
    let made = made.map_err(|error| Error::cannot("write to", std::env::temp_dir(), error))?;
    Ok(scratch.insert(made).path().to_owned())
}
