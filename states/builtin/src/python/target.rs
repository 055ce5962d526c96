//! Installing into a plain folder.
//!
//! There, pip keeps an old version's code and still records the new version. With `--upgrade` it deletes whole folders
//! that several packages share, such as `bin`. So it installs into a new folder, whose files are then moved into place.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use brine_api::{ReadHandle, Result, WriteHandle};
use brine_host::content::Content;
use brine_host::path::RealPath;

use super::environment::normalized;

const STAGE: &str = ".brine-pip";

fn children(host: &ReadHandle, folder: &RealPath) -> Result<Vec<RealPath>> {
    Ok(host.list(folder)?.iter().filter_map(|path| path.file_name()).map(|name| folder.below(name)).collect())
}

/// Each `.dist-info` folder in `folder`, with the normalised name of its package.
fn records(host: &ReadHandle, folder: &RealPath) -> Result<Vec<(String, RealPath)>> {
    let package = |path: RealPath| {
        let name = path.file_name()?.to_str()?.strip_suffix(".dist-info")?.rsplit_once('-')?.0;
        Some((normalized(name), path))
    };
    Ok(children(host, folder)?.into_iter().filter_map(package).collect())
}

/// The packages that are recorded in several versions, so that the version of their code is not known.
pub(super) fn ambiguous(host: &ReadHandle, target: &RealPath) -> Result<Vec<String>> {
    let mut seen = BTreeSet::new();
    Ok(records(host, target)?.into_iter().map(|(name, _)| name).filter(|name| !seen.insert(name.clone())).collect())
}

/// Where pip is to install.
pub(super) fn stage(target: &RealPath) -> RealPath {
    target.below(STAGE)
}

/// Removes the files that a `.dist-info` folder lists, the folders that this empties, and the folder itself.
fn uninstall(host: &WriteHandle, target: &RealPath, record: &RealPath) -> Result<()> {
    let listing = host.inspect_below(record.below("RECORD"))?;
    let listing = if listing.is_file() { Content::Local(listing.path).load_text()? } else { String::new() };
    let mut folders = BTreeSet::new();
    for file in listing.lines().filter_map(|line| line.rsplitn(3, ',').nth(2)) {
        // pip records a script as if the target were a `lib/python` folder.
        let file = Path::new(file.trim_matches('"').trim_start_matches("../../"));
        let place = host.inspect_below(target.below(file))?;
        if file.components().all(|part| matches!(part, Component::Normal(_))) && place.is_file() {
            host.writer().remove(&place.path)?;
            folders.extend(file.ancestors().skip(1).map(|folder| target.below(folder)));
        }
    }
    // Python would import an empty folder as a package.
    for folder in folders.iter().rev().filter(|folder| *folder != target) {
        if children(host, folder)?.iter().all(|child| child.ends_with("__pycache__")) {
            host.writer().remove(folder)?;
        }
    }
    host.writer().remove(record)
}

fn merge(host: &WriteHandle, from: &RealPath, into: &RealPath) -> Result<()> {
    let mut children = children(host, from)?;
    // A package counts as installed once its record is there.
    children.sort_by_key(|child| child.extension().is_some_and(|extension| extension == "dist-info"));
    for child in children {
        let destination = into.below(child.file_name().unwrap_or_default());
        if host.inspect_below(child.clone())?.is_folder() && host.inspect_below(destination.clone())?.is_folder() {
            merge(host, &child, &destination)?;
        } else {
            host.writer().rename(&child, &destination)?;
        }
    }
    Ok(())
}

pub(super) fn clear_stage(host: &WriteHandle, target: &RealPath) -> Result<()> {
    if host.exists(target) { host.writer().remove(&stage(target)) } else { Ok(()) }
}

/// Puts what pip has installed in the stage in the place of the earlier versions.
pub(super) fn move_in(host: &WriteHandle, target: &RealPath) -> Result<()> {
    let arrivals: BTreeSet<_> = records(host, &stage(target))?.into_iter().map(|(name, _)| name).collect();
    for (_, record) in records(host, target)?.iter().filter(|(name, _)| arrivals.contains(name)) {
        uninstall(host, target, record)?;
    }
    merge(host, &stage(target), target)
}
