//! Puts a git revision or a folder in the place of the sources that it is another version of.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use brine_config::Place;
use brine_git::{Importer, Repository, Selection};
use brine_master_api::Refusal;
use brine_proto::job::Commit;
use brine_proto::text::one_line;
use brine_tree::{ANY_ENVIRONMENT, Environment, Manifest, Source, scan_once};

use super::mirror::{selection, served};
use super::roots::Roots;
use super::sides::Sides;
use super::version::{Version, merged, served_in};

type Result<T> = std::result::Result<T, brine_git::Error>;

pub(super) struct Substitution<'a> {
    pub(super) sides: &'a Sides<'a>,
    pub(super) version: &'a mut Version,
    /// The environment whose sources are replaced. A pillar that lacks it has its `base` replaced.
    pub(super) environment: &'a str,
    /// Which trees may be changed: `false` is the states, and `true` the pillar.
    pub(super) trees: &'a [bool],
}

/// One source of the environment.
#[derive(Clone, PartialEq)]
struct Layer {
    is_pillar: bool,
    environment: String,
    origin: Origin,
}

#[derive(Clone, PartialEq)]
enum Origin {
    Root(PathBuf),
    /// An index into the mounts, and the branch, tag or commit that it serves.
    Mount(usize, String),
}

impl Substitution<'_> {
    fn layers(&self) -> Vec<Layer> {
        let (config, mut layers) = (self.sides.config, Vec::new());
        for &is_pillar in self.trees {
            let roots = Roots::of(config).sources(config)[usize::from(is_pillar)].roots.clone();
            let names = [self.environment].into_iter().chain(is_pillar.then_some("base"));
            if let Some((name, folders)) =
                names.clone().chain([ANY_ENVIRONMENT]).find_map(|name| roots.get_key_value(name))
            {
                layers.extend(folders.iter().map(|root| Layer {
                    is_pillar,
                    environment: name.clone(),
                    origin: Origin::Root(root.clone()),
                }));
            }
            let mounts = config.git.mounts.iter().zip(&self.version.mounts).enumerate();
            for (index, (mount, state)) in mounts.filter(|(_, (mount, _))| mount.pillar.is_some() == is_pillar) {
                layers.extend(names.clone().find_map(|name| {
                    let origin = Origin::Mount(index, served_in(mount, state, name)?.commit.reference.clone());
                    Some(Layer { is_pillar, environment: name.to_owned(), origin })
                }));
            }
        }
        layers
    }

    fn name_of(&self, layer: &Layer) -> String {
        let git = &self.sides.config.git;
        match &layer.origin {
            Origin::Root(root) => root.display().to_string(),
            Origin::Mount(index, _) => git.remotes[git.mounts[*index].remote].url.clone(),
        }
    }

    /// The repository that a layer is served from, or lies in a checkout of, and the layer's place in it.
    fn repository_of(&self, layer: &Layer) -> Option<(Repository, Place)> {
        match &layer.origin {
            Origin::Mount(index, _) => {
                let mount = &self.sides.config.git.mounts[*index];
                Some((self.sides.repositories[mount.remote].clone(), mount.place_in(&layer.environment).clone()))
            }
            Origin::Root(root) => {
                let (repository, top) = Repository::around(root)?;
                let root = root.canonicalize().ok()?.strip_prefix(top).ok()?.to_str()?.to_owned();
                Some((repository, Place { root, mountpoint: String::new() }))
            }
        }
    }

    fn scan(&self, folder: &Path, is_pillar: bool) -> Result<Environment> {
        let Sides { config, stores, read, .. } = *self.sides;
        let roots = [("base".to_owned(), vec![folder.to_owned()])].into();
        let source = Source { roots, ..Roots::of(config).sources(config)[usize::from(is_pillar)].clone() };
        let mut manifest = Manifest::decode(&read(scan_once(&source, stores.of_tree(is_pillar))?)?)?;
        Ok(manifest.environments.pop().unwrap_or_default().1)
    }

    fn files_of(&self, layer: &Layer) -> Result<Environment> {
        match &layer.origin {
            Origin::Root(root) => self.scan(root, layer.is_pillar),
            Origin::Mount(index, _) => {
                let served =
                    served_in(&self.sides.config.git.mounts[*index], &self.version.mounts[*index], &layer.environment);
                Ok(served
                    .map(|served| Environment::decode(&(self.sides.read)(served.files)?))
                    .transpose()?
                    .unwrap_or_default())
            }
        }
    }

    fn replace(&mut self, replacements: &[(Layer, Environment)]) -> Result<()> {
        for (layer, files) in replacements {
            let Layer { is_pillar, environment: name, origin } = layer;
            if let Origin::Mount(index, reference) = origin {
                let commit = Commit { environment: name.clone(), reference: reference.clone(), id: String::new() };
                let files = Environment { is_from_git: true, ..files.clone() };
                self.version.mounts[*index]
                    .served
                    .insert(0, served(commit, &files, self.sides.stores.of_tree(*is_pillar))?);
                continue;
            }
            let roots = self
                .layers()
                .into_iter()
                .filter(|other| other.is_pillar == *is_pillar && matches!(other.origin, Origin::Root(_)));
            let files = roots.map(|root| match replacements.iter().find(|(replaced, _)| *replaced == root) {
                Some((_, files)) => Ok(Some(Environment { is_from_git: false, ..files.clone() })),
                None => self.files_of(&root).map(Some),
            });
            let files = merged(files.collect::<Result<_>>()?).unwrap_or_default();
            let folders = self.version.folders[usize::from(*is_pillar)].iter_mut();
            folders.filter(|(known, _)| known == name).for_each(|(_, environment)| *environment = files.clone());
        }
        Ok(())
    }

    /// Returns the label of the side.
    pub(super) fn revision(&mut self, revision: &str) -> std::result::Result<String, Refusal> {
        let (shown, places) = (one_line(revision, 100), self.check_out(revision).map_err(Refusal::unable)?);
        if places.is_empty() {
            return Err(Refusal::invalid(format!(
                "`{shown}` is no environment, no revision of the trees' repositories, and no folder"
            )));
        }
        Ok(format!("{shown} ({})", places.join(", ")))
    }

    /// A branch counts in every repository that has it, except for one that is pinned to a tag or a commit. Any other
    /// revision, such as `v1.0`, is likely to mean something else in a second remote, and counts only in the first.
    fn check_out(&mut self, revision: &str) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for layer in self.layers() {
            let Some((repository, place)) = self.repository_of(&layer).filter(|(repository, _)| repository.exists())
            else {
                continue;
            };
            let (tracked, is_wanted) = (
                format!("origin/{revision}"),
                match &layer.origin {
                    Origin::Root(_) => true,
                    Origin::Mount(_, reference) => {
                        let branches = repository.references()?.branches;
                        branches.contains_key(revision) && branches.contains_key(reference)
                    }
                },
            );
            let commit = repository.commits(&[revision, &tracked])?.into_iter().flatten().next();
            found.extend(commit.map(|commit| (layer, repository, place, commit, is_wanted)));
        }
        let first = found
            .first()
            .map(|(layer, ..)| self.name_of(layer))
            .filter(|_| found.iter().all(|(.., is_wanted)| !is_wanted));
        found.retain(|(layer, .., is_wanted)| *is_wanted || Some(self.name_of(layer)) == first);

        let (config, mut replacements, mut places) = (self.sides.config, Vec::new(), Vec::new());
        for (layer, repository, place, commit, _) in found {
            let mut importer = Importer::new(&repository, self.sides.stores.of_tree(layer.is_pillar));
            let files = match &layer.origin {
                Origin::Mount(index, _) => {
                    importer.import(&commit, &selection(config, &config.git.mounts[*index], &layer.environment))?
                }
                Origin::Root(root) => {
                    let files = importer.import(
                        &commit,
                        &Selection { place: &place, hidden: Vec::new(), ignored: &config.file_ignore_glob },
                    )?;
                    with_outside_files(files, self.files_of(&layer)?, &Repository::not_in_commits(root)?)
                }
            };
            places.extend(
                Some(format!("{} of {}", &commit[..12], self.name_of(&layer))).filter(|it| !places.contains(it)),
            );
            replacements.push((layer, files));
        }
        self.replace(&replacements).map(|()| places)
    }

    /// Returns the label of the side.
    pub(super) fn folder(&mut self, folder: &Path) -> std::result::Result<String, Refusal> {
        let mut replacements = self.as_checkout(folder).map_err(Refusal::unable)?;
        if replacements.is_empty() {
            replacements.extend(self.as_one_source(folder).map_err(Refusal::unable)?);
        }
        let mut places: Vec<_> = replacements.iter().map(|(layer, _)| self.name_of(layer)).collect();
        places.dedup();
        if places.is_empty() {
            let message =
                format!("{} has no file in common with any source of `{}`", folder.display(), self.environment);
            return Err(
                Refusal::invalid(message).hint("name the folder that has the top file, or the top of a checkout")
            );
        }
        self.replace(&replacements).map_err(Refusal::unable)?;
        Ok(format!("{} (in place of {})", folder.display(), places.join(", ")))
    }

    /// The top of a checkout replaces whatever comes from the same repository, in both trees.
    fn as_checkout(&self, folder: &Path) -> Result<Vec<(Layer, Environment)>> {
        let (Some((own, _)), mut replacements) =
            (Repository::around(folder).filter(|(_, top)| top == folder), Vec::new())
        else {
            return Ok(Vec::new());
        };
        for layer in self.layers() {
            let Some((repository, place)) = self.repository_of(&layer) else { continue };
            if repository.is_related_to(&own)? {
                let inner = folder.join(&place.root);
                let (mut files, ignored) = (self.scan(&inner, layer.is_pillar)?, Repository::not_in_commits(&inner)?);
                keep(&mut files, &ignored.iter().map(Path::new).collect::<Vec<_>>(), false);
                files = files.mounted_at(&place.mountpoint);
                if let Origin::Root(root) = &layer.origin {
                    files = with_outside_files(files, self.files_of(&layer)?, &Repository::not_in_commits(root)?);
                }
                replacements.push((layer, files));
            }
        }
        Ok(replacements)
    }

    /// Any other folder replaces the source that it is most like. States and pillar often have the same paths, so equal
    /// files and the folder's name count too.
    fn as_one_source(&self, folder: &Path) -> Result<Option<(Layer, Environment)>> {
        let (mut best, mut scanned) = (None, HashMap::new());
        for &is_pillar in self.trees {
            scanned.insert(is_pillar, self.scan(folder, is_pillar)?);
        }
        for layer in self.layers() {
            let mountpoint = self.repository_of(&layer).map(|(_, place)| place.mountpoint).unwrap_or_default();
            let (files, other) = (scanned[&layer.is_pillar].clone().mounted_at(&mountpoint), self.files_of(&layer)?);
            let common = files.files.keys().filter(|path| other.has_file(path)).count();
            let equal = files.files.iter().filter(|(path, file)| other.files.get(*path) == Some(file)).count();
            let root = if let Origin::Root(root) = &layer.origin { root.canonicalize().ok() } else { None };
            let has_same_name = root.as_ref().is_some_and(|root| root.file_name() == folder.file_name());
            let likeness = (root.as_deref() == Some(folder), common + equal, has_same_name);
            if common > 0 && best.as_ref().is_none_or(|(most, _)| likeness > *most) {
                best = Some((likeness, (layer, files)));
            }
        }
        Ok(best.map(|(_, replacement)| replacement))
    }
}

/// Keeps the paths that are or lie below one of `places`, or else all the others.
fn keep(files: &mut Environment, places: &[&Path], keeps_those: bool) {
    let is_kept = |path: &String| places.iter().any(|above| Path::new(path).starts_with(above)) == keeps_those;
    files.files.retain(|path, _| is_kept(path));
    files.unreadable.retain(|path, _| is_kept(path));
    files.links.retain(|path, _| is_kept(path));
    files.folders.retain(is_kept);
}

/// Adds what a root has that no commit can: the paths in `outside`, and what links lead to outside the repository.
fn with_outside_files(mut files: Environment, mut working: Environment, outside: &[String]) -> Environment {
    let dangling = files.links.keys().filter(|link| !files.has_file(link) && !files.folders.contains(*link));
    let outside: Vec<&Path> = outside.iter().chain(dangling).map(Path::new).collect();
    keep(&mut working, &outside, true);
    files.underlay(&working);
    files
}
