//! Reads a Salt daemon's configuration as that daemon would.

use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use brine_proto::{Map, Value, glob};
use brine_render::merge::Merge;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;

pub struct SaltConfig {
    /// The main file.
    pub file: PathBuf,
    pub settings: Map,
    /// Every file that was read, from the weakest to the strongest.
    files: Vec<PathBuf>,
}

impl SaltConfig {
    /// `file` is called `master` or `minion`, and need not exist.
    pub fn read(file: &Path) -> Result<Self, String> {
        Self::read_as(&file.file_name().unwrap_or_default().to_string_lossy(), file)
    }

    /// `program` is `master` or `minion`, whatever the file is called.
    pub fn read_as(program: &str, file: &Path) -> Result<Self, String> {
        let (main, folder) = (mapping(file)?, file.parent().unwrap_or(Path::new("/")));
        let mut files = Vec::from_iter(main.is_some().then(|| file.to_owned()));
        let mut settings = main.unwrap_or_default();
        let drop_ins =
            settings.remove("default_include").map_or_else(|| format!("{program}.d/*.conf"), |it| it.to_string());
        // Included files add to each other, but replace whole settings of the main file.
        for group in [matching_files(folder, &drop_ins), includes(&mut settings, folder)] {
            settings.extend(merged(&group, 0, &mut files)?);
        }
        if program == "minion" {
            let cached_id = text(&folder.join("minion_id"))?.filter(|id| !id.trim().is_empty());
            if let Some(id) = cached_id.filter(|_| !settings.get("id").is_some_and(Value::is_truthy)) {
                settings.insert("id", id.lines().next().unwrap_or_default().trim());
            }
            if let Some(mut grains) = mapping(&folder.join("grains"))?.filter(|grains| !grains.is_empty()) {
                grains.extend(settings.get("grains").and_then(Value::as_map).cloned().unwrap_or_default());
                settings.insert("grains", grains);
            }
        }
        Ok(Self { file: file.to_owned(), settings, files })
    }

    /// A minion's settings that come from no file.
    pub fn of_settings(settings: Map) -> Self {
        Self { file: "minion".into(), settings, files: Vec::new() }
    }

    pub fn exists(&self) -> bool {
        !self.files.is_empty()
    }

    /// What one of the files that were read says by itself.
    pub fn drop_in(&self, name: &str) -> Result<Map, String> {
        let file = self.files.iter().find(|file| file.ends_with(name));
        Ok(file.map(|file| mapping(file)).transpose()?.flatten().unwrap_or_default())
    }

    /// The file and the line where a setting is last written, or else the main file.
    pub fn place_of(&self, key: &str) -> String {
        let names_it =
            |line: &str| line.split_once(':').is_some_and(|(name, _)| name.trim_end().trim_matches(['"', '\'']) == key);
        let place =
            |file: &PathBuf| Some(format!("{}:{}", file.display(), text(file).ok()??.lines().position(names_it)? + 1));
        let own_file = [("id", "minion_id"), ("grains", "grains")].into_iter().find(|(name, _)| *name == key);
        let otherwise = own_file.map_or(self.file.clone(), |(_, name)| self.file.with_file_name(name));
        self.files.iter().rev().find_map(place).unwrap_or_else(|| otherwise.display().to_string())
    }

    /// A setting that names a path, below `root_dir`.
    pub fn path(&self, key: &str, default: &str) -> PathBuf {
        let written = |key| self.settings.get(key).and_then(Value::as_str);
        let (root, path) = (Path::new(written("root_dir").unwrap_or("/")), written(key).unwrap_or(default));
        if Path::new(path).starts_with(root) { path.into() } else { root.join(path.trim_start_matches('/')) }
    }

    pub fn roster_file(&self) -> PathBuf {
        let written = self.settings.get("roster_file").and_then(Value::as_str);
        written.map_or_else(|| self.file.with_file_name("roster"), PathBuf::from)
    }

    /// The id and the key file of each minion that this master has accepted, sorted by id.
    pub fn accepted_keys(&self) -> Result<Vec<(String, PathBuf)>, String> {
        let folder = self.path("pki_dir", "/etc/salt/pki/master").join("minions");
        fs::read_dir(&folder).map_err(|error| unusable(&folder, error))?;
        let id = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(matching_files(&folder, "*").into_iter().map(|file| (id(&file), file)).collect())
    }
}

fn merged(files: &[PathBuf], depth: usize, read: &mut Vec<PathBuf>) -> Result<Map, String> {
    let mut all = Map::new();
    for file in files {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(unusable(file, format_args!("includes nest more than {MAX_INCLUDE_DEPTH} deep")));
        }
        let mut settings = mapping(file)?.unwrap_or_default();
        read.push(file.clone());
        let included = includes(&mut settings, file.parent().unwrap_or(Path::new("/")));
        settings.extend(merged(&included, depth + 1, read)?);
        Merge::recursive(true).apply(&mut all, settings);
    }
    Ok(all)
}

fn includes(settings: &mut Map, folder: &Path) -> Vec<PathBuf> {
    let patterns = settings.remove("include").unwrap_or_default();
    patterns.one_or_many().iter().flat_map(|pattern| matching_files(folder, &pattern.to_string())).collect()
}

/// The files that a glob names, sorted.
pub fn matching_files(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut paths = vec![folder.to_owned()];
    for part in Path::new(pattern).iter().map(|part| part.to_string_lossy()) {
        let step = |path: &PathBuf| -> Vec<PathBuf> {
            if !glob::is_pattern(&part) {
                return vec![path.join(&*part)];
            }
            let names = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.file_name());
            let wanted = |name: &str| !name.starts_with('.') && glob::matches(&part, name);
            names.filter(|name| wanted(&name.to_string_lossy())).map(|name| path.join(name)).collect()
        };
        paths = paths.iter().flat_map(step).collect();
    }
    paths.retain(|path| path.is_file());
    paths.sort();
    paths
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot read {}: {cause}", path.display())
}

fn text(path: &Path) -> Result<Option<String>, String> {
    let mut text = String::new();
    match fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unusable(path, error)),
        Ok(size) if size as u64 > MAX_FILE_BYTES => {
            Err(unusable(path, format_args!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)))
        }
        Ok(_) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
    }
}

fn mapping(path: &Path) -> Result<Option<Map>, String> {
    let Some(text) = text(path)? else { return Ok(None) };
    match brine_render::yaml::load(&text) {
        Ok(Value::Null) => Ok(Some(Map::new())),
        Ok(Value::Map(settings)) => Ok(Some(settings)),
        Ok(other) => Err(unusable(path, format_args!("it holds {}, not `key: value` lines", other.kind()))),
        Err(mut error) => {
            error.location.iter_mut().for_each(|location| location.file = path.display().to_string());
            Err(error.to_string())
        }
    }
}
