//! Puts extensions where a process can run them: in a folder named after their content, which later jobs use again.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use brine_api::{Context, Error, Reach, Result};
use brine_proto::Digest;

use crate::catalog::{Catalog, is_python};
use crate::job::JobExtensions;

/// The host and the stand-ins for Salt's package, by their paths from `python/` on.
const PYTHON_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python_files.rs"));
const FOLDER: &str = "extensions-1";
const KEPT_UNUSED: Duration = Duration::from_secs(7 * 86_400);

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
    if !folder.exists() {
        remove_unused(&parent);
    }
    for (path, content) in &files {
        let path = folder.join(path);
        ensure(&path, content).map_err(|error| Error::cannot("write", &path, error))?;
    }
    let _ = File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now()));
    Ok(folder)
}

/// The kernel and the shell cannot read a script that was saved with a BOM or with CRLF.
fn runnable(content: Vec<u8>) -> Vec<u8> {
    let text = str::from_utf8(&content).map(|text| text.trim_start_matches('\u{feff}'));
    let Some(script) = text.ok().filter(|text| text.starts_with("#!")) else { return content };
    let has_crlf = script.split('\n').next().is_some_and(|line| line.ends_with('\r'));
    if has_crlf { script.replace("\r\n", "\n").into() } else { script.into() }
}

/// Files that one user made in another's `data_dir` would be in that one's way, and could be changed by that one.
fn parent(context: &Context) -> Result<PathBuf> {
    let settings = &context.job.settings;
    let is_own = settings.data_dir.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw());
    if is_own && settings.reach > Reach::Data {
        return Ok(settings.data_dir.join(FOLDER));
    }
    let extensions = context.shared::<JobExtensions>();
    let mut scratch = extensions.scratch.lock();
    let make =
        || tempfile::Builder::new().prefix("brine-extensions-").permissions(Permissions::from_mode(0o700)).tempdir();
    let made = scratch.take().map_or_else(make, Ok);
    let made = made.map_err(|error| Error::cannot("write to", std::env::temp_dir(), error))?;
    Ok(scratch.insert(made).path().to_owned())
}

/// Comparing each time makes good what a crash or a module has damaged.
fn ensure(path: &Path, content: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|found| found == content) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().set_permissions(Permissions::from_mode(0o700))?;
    // A file cannot be run while it is open for writing.
    Ok(file.into_temp_path().persist(path)?)
}

fn remove_unused(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let last_use = entry.metadata().and_then(|found| found.modified());
        if last_use.is_ok_and(|moment| moment.elapsed().is_ok_and(|unused| unused > KEPT_UNUSED)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
