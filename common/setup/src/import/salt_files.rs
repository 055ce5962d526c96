//! Reads a Salt daemon's configuration as that daemon would.

use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use brine_console::Failure;
use brine_proto::{Map, Value, glob};
use brine_render::merge::Merge;

use crate::program::Program;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;

pub(super) fn read(program: Program, file: &Path) -> Result<Map, Failure> {
    let (main, folder) = (mapping(file)?, file.parent().unwrap_or(Path::new("/")));
    let drop_ins = main.as_ref().and_then(|main| main.get("default_include")).map(Value::to_string);
    let drop_ins = matching(folder, &drop_ins.unwrap_or_else(|| format!("{}.d/*.conf", program.name())));
    if main.is_none() && drop_ins.is_empty() {
        return Err(Failure::usage(format!("there is no Salt configuration in {}", file.display())));
    }
    let mut settings = main.unwrap_or_default();
    let included = includes(&mut settings, folder);
    // Included files add to each other, but replace whole settings of the main file.
    for files in [drop_ins, included] {
        settings.extend(merged(&files, 0)?);
    }
    settings.remove("default_include");
    if program == Program::Minion {
        let cached_id = text(&folder.join("minion_id"))?.filter(|id| !id.trim().is_empty());
        if let Some(id) = cached_id.filter(|_| !settings.get("id").is_some_and(Value::is_truthy)) {
            settings.insert("id", id.lines().next().unwrap_or_default().trim());
        }
        if let Some(mut grains) = mapping(&folder.join("grains"))?.filter(|grains| !grains.is_empty()) {
            grains.extend(settings.get("grains").and_then(Value::as_map).cloned().unwrap_or_default());
            settings.insert("grains", grains);
        }
    }
    Ok(settings)
}

fn merged(files: &[PathBuf], depth: usize) -> Result<Map, Failure> {
    let mut all = Map::new();
    for file in files {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(unusable(file, format_args!("includes nest more than {MAX_INCLUDE_DEPTH} deep")));
        }
        let mut settings = mapping(file)?.unwrap_or_default();
        let included = includes(&mut settings, file.parent().unwrap_or(Path::new("/")));
        settings.extend(merged(&included, depth + 1)?);
        Merge::recursive(true).apply(&mut all, settings);
    }
    Ok(all)
}

fn includes(settings: &mut Map, folder: &Path) -> Vec<PathBuf> {
    let patterns = settings.remove("include").unwrap_or_default();
    patterns.one_or_many().iter().flat_map(|pattern| matching(folder, &pattern.to_string())).collect()
}

/// The files that a glob names, sorted.
fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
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

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("cannot read {}: {cause}", path.display()))
}

fn text(path: &Path) -> Result<Option<String>, Failure> {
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

fn mapping(path: &Path) -> Result<Option<Map>, Failure> {
    let Some(text) = text(path)? else { return Ok(None) };
    match brine_render::yaml::load(&text) {
        Ok(Value::Null) => Ok(Some(Map::new())),
        Ok(Value::Map(settings)) => Ok(Some(settings)),
        Ok(other) => Err(unusable(path, format_args!("it holds {}, not `key: value` lines", other.kind()))),
        Err(mut error) => {
            error.location.iter_mut().for_each(|location| location.file = path.display().to_string());
            Err(Failure::usage(error))
        }
    }
}
