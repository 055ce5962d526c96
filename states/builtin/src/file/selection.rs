//! Which paths below a folder a recursive state leaves alone.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use brine_api::arguments::{AbsolutePath, Argument};
use brine_api::text::regex_error;
use brine_api::{Plan, ReadHandle, Result, fail};
use brine_host::files::Action;
use brine_host::path::RealPath;
use brine_host::walk::Visited;
use brine_proto::{Value, glob, map};
use brine_render::python_regex::Regex;
use parking_lot::Mutex;

/// A glob, or a regular expression after `E@`.
pub(super) enum Pattern {
    Glob(String),
    Regex(Regex),
}

impl Argument for Pattern {
    fn kind() -> String {
        "glob or `E@` regular expression".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let text = String::parse(value)?;
        match text.strip_prefix("E@") {
            Some(regex) => Regex::parse(&regex.into()).map(Self::Regex),
            None => Ok(Self::Glob(text)),
        }
    }
}

pub(super) fn any_matches(patterns: &[Pattern], relative: &str) -> Result<bool> {
    for pattern in patterns {
        if match pattern {
            Pattern::Glob(glob) => glob::matches(glob, relative),
            Pattern::Regex(regex) => regex.is_match(relative).map_err(regex_error)?,
        } {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Paths that `clean` leaves, with the folders that lead to them.
#[derive(Clone, Default)]
pub(super) struct Spared {
    pub managed: Vec<RealPath>,
    /// Paths that are spared with everything below them.
    whole: HashSet<RealPath>,
}

/// What each `file.recurse` of the job spares, by its folder.
#[derive(Default)]
pub(super) struct Recursed(pub Mutex<HashMap<RealPath, Spared>>);

impl Spared {
    /// What the file states that this one requires manage.
    pub(super) fn by_requisites(host: &ReadHandle) -> Result<Self> {
        let mut spared = Self::default();
        for state in host.dependencies().filter(|state| state.module == "file") {
            let Ok(path) = AbsolutePath::parse(&state.name.as_str().into()) else { continue };
            // A state may manage a link, or what it leads to.
            let link = host.inspect_link(&path)?.path;
            let target = host.inspect(&path).map_or_else(|_| link.clone(), |path_info| path_info.path);
            let recursed = host
                .context
                .shared::<Recursed>()
                .0
                .lock()
                .get(&target)
                .filter(|_| state.function == "recurse")
                .cloned();
            match recursed {
                Some(inner) => {
                    spared.managed.extend(inner.managed);
                    spared.whole.extend(inner.whole);
                }
                None => drop(spared.whole.insert(link.clone())),
            }
            spared.managed.push(link);
            spared.managed.extend((state.function != "symlink").then_some(target));
        }
        Ok(spared)
    }
}

/// What `clean` removes below `root`: all but what is `spared` and what `exclude` matches.
pub(super) fn strays(host: &ReadHandle, root: &RealPath, spared: Spared, exclude: &[Pattern]) -> Result<Vec<RealPath>> {
    if root.parent().is_none() {
        fail!("refusing to clean /");
    }
    let Spared { mut managed, whole } = spared;
    if whole.contains(root) {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    host.walk(root, |Visited { path, .. }| {
        if any_matches(exclude, &path.strip_prefix(root).unwrap_or(path).to_string_lossy())? {
            managed.push(path.clone());
        }
        found.push(path.clone());
        Ok(!whole.contains(path))
    })?;
    let kept: HashSet<PathBuf> =
        managed.iter().chain([root]).flat_map(|path| path.ancestors()).map(Path::to_owned).collect();
    found.retain(|path| !kept.contains(&**path) && kept.contains(&*path.folder()));
    Ok(found)
}

/// Removes `strays`, reporting each as soon as it is gone.
pub(super) fn plan_cleaning(plan: &mut Plan, strays: Vec<RealPath>) {
    for stray in strays {
        plan.add(stray.change(Action::Remove), map! {"removed" => vec![stray.text()]});
    }
}

/// The kernel may let a user hard-link any file into their own folder. A recursive change must not reach it there.
pub(crate) fn refuse_foreign_hard_link(host: &ReadHandle, visited: &Visited) -> Result<()> {
    let (entry, folder) = (visited.entry, visited.folder);
    if entry.is_file()
        && entry.nlink > 1
        && ![0, entry.uid].contains(&folder.uid)
        && host.read_system_file("/proc/sys/fs/protected_hardlinks")?.is_none_or(|setting| setting.trim() == "0")
    {
        fail!("refusing to change {}: it is a hard link in another user's folder", visited.path.display());
    }
    Ok(())
}

/// Going on without the exclusion would remove what it was meant to spare.
pub(super) fn refuse_misspelt_exclusion(clean: bool, unknown: &[String]) -> Result<()> {
    match unknown.iter().find(|key| clean && brine_api::hints::closest(key, ["exclude_pat"]).is_some()) {
        Some(key) => fail!(
            "there is no argument `{key}`, so `clean` would spare nothing\nhint: the closest argument is `exclude_pat`"
        ),
        None => Ok(()),
    }
}
