//! A tree read straight from its roots.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::{ANY_ENVIRONMENT, Listing, Tree, TreeError, TreeFile, check_readable_size, listed_environments, normalize};

/// Each environment's folders. Where two have the same path, the first wins.
pub type Roots = IndexMap<String, Vec<PathBuf>>;

/// Version control keeps history and credentials under these names, and `lost+found` belongs to root.
pub fn is_never_served(name: &str) -> bool {
    [".git", ".hg", ".svn", "lost+found"].contains(&name)
}

/// A tree read straight from its roots. Make one per run, since it caches listings.
pub struct FolderTree {
    roots: Roots,
    listings: Mutex<HashMap<String, Arc<Listing>>>,
}

impl FolderTree {
    pub fn new(roots: Roots) -> Self {
        Self { roots, listings: Mutex::default() }
    }

    fn roots_of(&self, environment: &str) -> &[PathBuf] {
        self.roots.get(environment).or(self.roots.get(ANY_ENVIRONMENT)).map_or(&[], Vec::as_slice)
    }
}

impl Tree for FolderTree {
    fn environments(&self) -> Result<Vec<String>, TreeError> {
        Ok(listed_environments(self.roots.keys()))
    }

    fn has_environment(&self, environment: &str) -> Result<bool, TreeError> {
        Ok(self.roots.contains_key(environment) || self.roots.contains_key(ANY_ENVIRONMENT))
    }

    fn contains(&self, environment: &str, path: &str) -> Result<bool, TreeError> {
        Ok(self.locate(environment, path)?.is_some())
    }

    fn read(&self, environment: &str, path: &str) -> Result<Option<Vec<u8>>, TreeError> {
        let Some(file) = self.locate(environment, path)? else { return Ok(None) };
        check_readable_size(path, file.size)?;
        fs::read(&file.local_path).map(Some).map_err(|error| TreeError::io(&file.local_path, &error))
    }

    fn locate(&self, environment: &str, path: &str) -> Result<Option<TreeFile>, TreeError> {
        let Some(path) = normalize(path) else { return Ok(None) };
        if path.split('/').any(is_never_served) {
            return Ok(None);
        }
        for root in self.roots_of(environment) {
            let local_path = root.join(&path);
            if let Some(metadata) = followed(&local_path)?.filter(Metadata::is_file) {
                return Ok(Some(TreeFile { local_path, size: metadata.len(), mode: metadata.mode() & 0o7777 }));
            }
        }
        Ok(None)
    }

    fn listing(&self, environment: &str) -> Result<Arc<Listing>, TreeError> {
        let mut listings = self.listings.lock();
        if let Some(listing) = listings.get(environment) {
            return Ok(listing.clone());
        }
        let mut listing = Listing::default();
        walk(self.roots_of(environment), &[], &mut |_, _| true, &mut |path, found| match found {
            Found::File(_) => drop(listing.files.insert(path.to_owned())),
            Found::Folder(_) => drop(listing.folders.insert(path.to_owned())),
            Found::Link(target) => drop(listing.links.entry(path.to_owned()).or_insert(target)),
        })?;
        Ok(listings.entry(environment.to_owned()).or_insert(Arc::new(listing)).clone())
    }

    fn files_below(&self, environment: &str, folder: &str) -> Result<Vec<String>, TreeError> {
        let folders: Vec<PathBuf> = self.roots_of(environment).iter().map(|root| root.join(folder)).collect();
        let mut files = BTreeSet::new();
        walk(&folders, &[], &mut |_, _| true, &mut |path, found| {
            files.extend(matches!(found, Found::File(_)).then(|| format!("{folder}/{path}")));
        })?;
        Ok(files.into_iter().collect())
    }
}

pub(crate) enum Found<'a> {
    File(&'a Metadata),
    Folder(&'a Metadata),
    /// A link and its target, reported before whatever it leads to.
    Link(String),
}

/// Visits everything below `roots` but what lies in a `hidden` folder. It follows links, except into a folder that
/// is already being walked. `wanted` is asked about each path, and where that lies, before it is touched.
pub(crate) fn walk(
    roots: &[PathBuf],
    hidden: &[PathBuf],
    wanted: &mut dyn FnMut(&str, &Path) -> bool,
    visit: &mut dyn FnMut(&str, Found<'_>),
) -> Result<(), TreeError> {
    for root in roots {
        let Some(metadata) = followed(root)? else { continue };
        let real_root = root.canonicalize().map_err(|error| TreeError::io(root, &error))?;
        // A root may itself lie inside a hidden folder, and is then meant to be served.
        let hidden = hidden.iter().filter_map(|folder| folder.canonicalize().ok());
        let hidden: Vec<PathBuf> = hidden.filter(|folder| !real_root.starts_with(folder)).collect();
        let hidden_folders = hidden.iter().filter_map(|folder| folder.metadata().ok());
        let closed = hidden_folders.chain([metadata]).map(|folder| (folder.dev(), folder.ino())).collect();
        Walk { hidden, closed, wanted, visit }.folder(root, "")?;
    }
    Ok(())
}

struct Walk<'a> {
    hidden: Vec<PathBuf>,
    /// The device and inode of what is hidden, and of each folder that is being walked.
    closed: Vec<(u64, u64)>,
    wanted: &'a mut dyn FnMut(&str, &Path) -> bool,
    visit: &'a mut dyn FnMut(&str, Found<'_>),
}

impl Walk<'_> {
    fn folder(&mut self, folder: &Path, prefix: &str) -> Result<(), TreeError> {
        let unreadable = |error: io::Error| TreeError::io(folder, &error);
        let entries = match fs::read_dir(folder) {
            Err(error) if is_absent(&error) => return Ok(()),
            entries => entries.map_err(unreadable)?,
        };
        for entry in entries {
            let entry = entry.map_err(unreadable)?;
            let file_name = entry.file_name();
            // A name that is not UTF-8 cannot be written in an SLS file.
            let Some(name) = file_name.to_str().filter(|name| !is_never_served(name)) else { continue };
            let (path, local_path) = (format!("{prefix}{name}"), entry.path());
            if !(self.wanted)(&path, &local_path) {
                continue;
            }
            let metadata = match entry.metadata() {
                Ok(metadata) if !metadata.is_symlink() => Some(metadata),
                _ => self.link(&path, &local_path)?,
            };
            let Some(metadata) = metadata else { continue };
            let identity = (metadata.dev(), metadata.ino());
            if self.closed.contains(&identity) {
                continue;
            }
            if metadata.is_file() {
                (self.visit)(&path, Found::File(&metadata));
            } else if metadata.is_dir() {
                (self.visit)(&path, Found::Folder(&metadata));
                self.closed.push(identity);
                self.folder(&local_path, &format!("{path}/"))?;
                self.closed.pop();
            }
        }
        Ok(())
    }

    /// Reports a link, and returns what it leads to if that may be served.
    fn link(&mut self, path: &str, local_path: &Path) -> Result<Option<Metadata>, TreeError> {
        if let Ok(target) = fs::read_link(local_path) {
            (self.visit)(path, Found::Link(target.to_string_lossy().into_owned()));
        }
        match local_path.canonicalize() {
            Ok(real) if self.hidden.iter().any(|folder| real.starts_with(folder)) => Ok(None),
            _ => followed(local_path),
        }
    }
}

fn followed(path: &Path) -> Result<Option<Metadata>, TreeError> {
    match fs::metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(TreeError::io(path, &error)),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename)
        || error.raw_os_error() == Some(libc::ELOOP)
}
