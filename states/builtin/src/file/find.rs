//! `file.find`.

use std::path::{Path, PathBuf};

use brine_api::arguments::Argument;
use brine_api::text::regex_error;
use brine_api::{Call, Context, Error, ReadHandle, Result, fail};
use brine_host::files::Mode;
use brine_host::stat::{FileStat, FileType};
use brine_host::{accounts, system};
use brine_proto::{Value, glob};
use brine_render::python_regex::{Flags, Regex};

/// The paths that `pattern` names, which may have wildcards in any part.
fn expand(host: &ReadHandle, pattern: &Path) -> Vec<PathBuf> {
    expand_from(host, PathBuf::new(), pattern)
}

fn expand_from(host: &ReadHandle, folder: PathBuf, pattern: &Path) -> Vec<PathBuf> {
    pattern.components().fold(vec![folder], |found, part| {
        let part = part.as_os_str().to_string_lossy();
        if !glob::is_pattern(&part) {
            return found.iter().map(|path| path.join(&*part)).collect();
        }
        let matches = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            glob::matches(&part, &name) && (part.starts_with('.') || !name.starts_with('.'))
        };
        found.iter().flat_map(|folder| host.list(folder).unwrap_or_default()).filter(matches).collect()
    })
}

/// The paths that a glob matches, or else the text itself, as a shell would pass it on.
pub(crate) fn paths_or_itself(context: &Context, pattern: &str) -> Vec<PathBuf> {
    let mut found =
        if pattern.starts_with('/') { expand(&ReadHandle::new(context), Path::new(pattern)) } else { Vec::new() };
    found.retain(|path| system::link_stat(path).is_ok());
    if found.is_empty() { vec![pattern.into()] } else { found }
}

/// The same for a glob that is relative to `folder`. No path that it matches can be taken for an option.
pub(crate) fn paths_within(context: &Context, folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let Some(folder) = std::path::absolute(folder).ok().filter(|_| glob::is_pattern(pattern)) else {
        return vec![pattern.into()];
    };
    let relative = |path: &PathBuf| {
        let name = path.strip_prefix(&folder).ok().filter(|_| system::link_stat(path).is_ok())?;
        let has_dot = pattern.starts_with("./") || name.to_string_lossy().starts_with('-');
        Some(Path::new(if has_dot { "." } else { "" }).join(name))
    };
    let found = expand_from(&ReadHandle::new(context), folder.clone(), Path::new(pattern));
    let found: Vec<PathBuf> = found.iter().filter_map(relative).collect();
    if found.is_empty() { vec![pattern.into()] } else { found }
}

/// Compares `found` with a quantity such as `+10m`: at least, at most, or else `unsigned`.
fn compare(test: &str, found: f64, units: &[(char, f64)], unsigned: fn(&f64, &f64) -> bool) -> Result<bool> {
    let quantity = test.trim_start_matches(['+', '-']).to_lowercase();
    let mut limit = 0.0;
    for term in quantity.split_inclusive(char::is_alphabetic) {
        let unit = units.iter().find(|(letter, _)| term.ends_with(*letter));
        let number =
            term.strip_suffix(|letter| unit.is_some_and(|unit| unit.0 == letter)).unwrap_or(term).trim().parse::<f64>();
        limit += number.map_err(|_| Error::new(format!("`{test}` is not a quantity that `file.find` knows")))?
            * unit.unwrap_or(&units[0]).1;
    }
    Ok(match test.chars().next() {
        Some('+') => found >= limit,
        Some('-') => found <= limit,
        _ => unsigned(&found, &limit),
    })
}

fn passes(host: &ReadHandle, call: &Call, path: &Path, entry: &FileStat) -> Result<bool> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    for (key, value) in &call.named {
        let (key, test) = (key.to_string(), value.to_string());
        let regex = |ignore_case| Regex::new(&test, Flags { ignore_case, multiline: true, ..Flags::default() });
        let names =
            |id: u32, name: String| test.split([',', ' ']).any(|listed| listed == name || listed == id.to_string());
        let passed = match key.as_str() {
            "path" | "mindepth" | "maxdepth" | "print" => true,
            "name" => glob::matches(&test, &name),
            "iname" => glob::matches(&test.to_lowercase(), &name.to_lowercase()),
            "regex" | "iregex" => {
                regex(key == "iregex").map_err(regex_error)?.match_start(&name).map_err(regex_error)?.is_some()
            }
            "type" => test.contains([kind_of(entry).0, 'a']),
            "owner" => names(entry.uid, accounts::user_name(entry.uid)),
            "group" => names(entry.gid, accounts::group_name(entry.gid)),
            "size" => {
                let units = [('b', 0), ('k', 10), ('m', 20), ('g', 30), ('t', 40)]
                    .map(|(letter, bits)| (letter, 2f64.powi(bits)));
                compare(&test, entry.size as f64, &units, f64::eq)?
            }
            "mtime" => {
                let age = entry.modified().and_then(|time| time.elapsed().ok()).unwrap_or_default();
                compare(
                    &test,
                    age.as_secs_f64(),
                    &[('d', 86400.0), ('w', 604_800.0), ('h', 3600.0), ('m', 60.0), ('s', 1.0)],
                    f64::le,
                )?
            }
            "grep" => {
                entry.is_file()
                    && host
                        .text_file(path)
                        .map_or(Ok(false), |file| regex(false)?.is_match(&file.text))
                        .map_err(regex_error)?
            }
            _ => fail!("Brine does not support the test `{key}` of `file.find`"),
        };
        if !passed {
            return Ok(false);
        }
    }
    Ok(true)
}

fn describe(fields: &str, path: &Path, entry: &FileStat) -> Result<Value> {
    let field = |name: &str| {
        Ok(match name {
            "path" => path.display().to_string().into(),
            "name" => path.file_name().unwrap_or_default().display().to_string().into(),
            "type" => kind_of(entry).0.to_string().into(),
            "size" => entry.size.into(),
            "mode" => Mode(entry.mode & 0o7777).to_string().parse::<i64>().ok().into(),
            "user" => accounts::user_name(entry.uid).into(),
            "group" => accounts::group_name(entry.gid).into(),
            "mtime" => entry.mtime.into(),
            _ => fail!("`file.find` cannot print `{name}`"),
        })
    };
    let mut values =
        fields.split([',', ' ']).filter(|name| !name.is_empty()).map(field).collect::<Result<Vec<Value>>>()?;
    Ok(if values.len() == 1 { values.remove(0) } else { Value::List(values) })
}

pub(super) fn find(context: &Context, call: &Call) -> Result<Value> {
    if let Some(action) = call.rest.iter().find(|action| action.as_str() != Some("print")) {
        fail!("Brine does not support the action `{action}` of `file.find`");
    }
    let host = ReadHandle::new(context);
    let depth = |name| call.get(name).map(u32::parse).transpose().map_err(|_| call.wrong_type(name, "a depth"));
    let depths = depth("mindepth")?.unwrap_or(0)..=depth("maxdepth")?.unwrap_or(u32::MAX);
    let fields = call.optional_text("print")?.unwrap_or_else(|| "path".into());
    let mut found = Vec::new();
    let mut consider = |path: PathBuf, entry: &FileStat, depth: u32| -> Result<bool> {
        // As in Salt, a link is judged by what it leads to.
        let followed = entry.is_symlink().then(|| system::stat(&path).ok()).flatten();
        let entry = followed.as_ref().unwrap_or(entry);
        if depths.contains(&depth) && passes(&host, call, &path, entry)? {
            found.push(describe(&fields, &path, entry)?);
        }
        Ok(depth < *depths.end())
    };
    for root in expand(&host, &accounts::expand_home(&call.text("path")?)) {
        let path_info = host.inspect(&root)?;
        if path_info.entry.as_ref().map_or(Ok(false), |entry| consider(root.clone(), entry, 0))?
            && path_info.is_folder()
        {
            host.walk(&path_info.path, |visited| {
                consider(
                    root.join(visited.path.strip_prefix(&path_info.path).unwrap_or(visited.path)),
                    visited.entry,
                    visited.depth + 1,
                )
            })?;
        }
    }
    found.sort_by_cached_key(Value::to_string);
    Ok(Value::List(found))
}

/// The letter of `find`, and the word of `file.stats`.
pub(super) fn kind_of(entry: &FileStat) -> (char, &'static str) {
    match entry.file_type() {
        FileType::Directory => ('d', "dir"),
        FileType::Symlink => ('l', "link"),
        FileType::CharacterDevice => ('c', "char"),
        FileType::BlockDevice => ('b', "block"),
        FileType::Fifo => ('p', "pipe"),
        FileType::Socket => ('s', "socket"),
        FileType::RegularFile | FileType::Unknown => ('f', "file"),
    }
}
