//! Reads `NAME.yaml` and the drop-ins in `NAME.d`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use brine_proto::{Map, Value};
use serde::de::DeserializeOwned;

pub const DEFAULT_DIR: &str = "/etc/brine";
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

pub(crate) trait Settings: Default + DeserializeOwned {
    const KEYS: &[&str];

    /// Takes from `layer` each setting that is in `written`.
    fn overlay(&mut self, layer: Self, written: &Map);

    /// Everything that the files say, read as SLS files are.
    fn written(&mut self) -> &mut Map;
}

/// Declares a settings struct with its defaults. A setting marked `merged` adds its entries to those of earlier files.
/// The names after `accepts` are settings too, which are read from what was written into the fields after `derives`.
macro_rules! settings {
    ($(#[$doc:meta])* $name:ident { $($fields:tt)* } $(accepts [$($own:ident)*] derives { $($derived:tt)* })?) => {
        // The options for rendering, merging and secrets. They are read from `opts`, so this only has to accept their
        // names.
        $crate::load::settings! {
            [allow_undefined default_top env_order jinja_env jinja_lstrip_blocks jinja_sls_env jinja_trim_blocks pillar_includes_override_sls
             pillar_mask_output pillar_merge_lists pillar_source_merging_strategy state_aggregate state_top state_top_saltenv
             top_file_merging_strategy pillar_raise_on_missing pillarenv_from_saltenv
             age_key_file decrypt_pillar decrypt_pillar_default decrypt_pillar_delimiter gpg_cache gpg_cache_ttl gpg_keydir
             secret_keys $($($own)*)?]
            $(#[$doc])* $name { $($fields)* } { $($($derived)*)? }
        }
    };
    ([$($option:ident)*] $(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr $(=> $merged:ident)?,)* } { $($derived:ident: $derived_type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
            $(#[allow(dead_code)] $option: serde::de::IgnoredAny,)*
            $(#[serde(skip)] pub $derived: $derived_type,)*
            /// The folder that the files were read from.
            #[serde(skip)]
            pub folder: std::path::PathBuf,
            #[serde(skip)]
            written: brine_proto::Map,
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* $($option: serde::de::IgnoredAny,)* $($derived: Default::default(),)* folder: std::path::PathBuf::new(), written: brine_proto::Map::new() }
            }
        }

        impl $name {
            /// The name of every setting.
            pub const NAMES: &[&str] = <Self as $crate::load::Settings>::KEYS;

            /// The error that a file with this `text` would give, if any.
            pub fn objection_to(text: &str) -> Option<String> {
                $crate::load::objection::<Self>(text)
            }
        }

        impl $crate::load::Settings for $name {
            const KEYS: &[&str] = &[$(stringify!($field),)* $(stringify!($option)),*];

            fn overlay(&mut self, layer: Self, written: &brine_proto::Map) {
                $(if written.contains_key(stringify!($field)) {
                    $crate::load::settings!(@lay self, layer, $field $($merged)?);
                })*
            }

            fn written(&mut self) -> &mut brine_proto::Map {
                &mut self.written
            }
        }
    };
    (@lay $self:ident, $layer:ident, $field:ident) => { $self.$field = $layer.$field };
    (@lay $self:ident, $layer:ident, $field:ident merged) => {
        if $self.written.contains_key(stringify!($field)) {
            $self.$field.extend($layer.$field);
        } else {
            $self.$field = $layer.$field;
        }
    };
}
pub(crate) use settings;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DropIns {
    All,
    Readable,
}

/// `chosen` is the folder that the operator named, which must then exist. Returns the settings and their folder.
pub(crate) fn load<S: Settings>(
    chosen: Option<&Path>,
    name: &str,
    wanted: DropIns,
) -> Result<(S, PathBuf), ConfigError> {
    let folder = chosen.unwrap_or(Path::new(DEFAULT_DIR));
    let folder = std::path::absolute(folder).map_err(|error| unreadable(folder, error))?;
    if chosen.is_some() && !folder.is_dir() {
        return Err(ConfigError(format!("the configuration folder {} does not exist", folder.display())));
    }
    let mut settings = S::default();
    let is_closed =
        |path: &PathBuf| fs::File::open(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    let mut drop_ins = drop_ins(&folder.join(format!("{name}.d")))?;
    drop_ins.retain(|path| wanted == DropIns::All || !is_closed(path));
    for path in [folder.join(format!("{name}.yaml"))].into_iter().chain(drop_ins) {
        let Some(text) = read_text(&path)? else { continue };
        let located = |message: String| ConfigError(format!("{}: {message}", path.display()));
        let mut written = match brine_render::yaml::load(&text) {
            Ok(Value::Null) => continue,
            Ok(Value::Map(written)) => written,
            Ok(other) => return Err(located(format!("expected `key: value` lines, found {}", other.kind()))),
            Err(mut diagnostic) => {
                diagnostic.location.iter_mut().for_each(|location| location.file = path.display().to_string());
                return Err(ConfigError(diagnostic.to_string()));
            }
        };
        let layer = serde_yaml::from_str(&text).map_err(|error| describe::<S>(&path, &error))?;
        written.entries_mut().retain(|_, value| !value.is_null());
        settings.overlay(layer, &written);
        settings.written().merge(written);
    }
    Ok((settings, folder))
}

pub(crate) fn from_map<S: Settings>(mut written: Map) -> Result<S, String> {
    written.entries_mut().retain(|_, value| !value.is_null());
    let text = serde_yaml::to_string(&written).map_err(|error| error.to_string())?;
    let mut settings: S = serde_yaml::from_str(&text).map_err(|error| without_place(&error))?;
    *settings.written() = written;
    Ok(settings)
}

fn drop_ins(folder: &Path) -> Result<Vec<PathBuf>, ConfigError> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|error| unreadable(folder, error))?,
    };
    let mut paths: Vec<PathBuf> = entries
        .flatten()
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "yaml" || ending == "yml" || ending == "conf"))
        .collect();
    paths.sort();
    Ok(paths)
}

fn read_text(path: &Path) -> Result<Option<String>, ConfigError> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Ok(metadata) if metadata.len() > MAX_FILE_BYTES => {
            return Err(unreadable(path, format_args!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
        }
        _ => {}
    }
    let bytes = fs::read(path).map_err(|error| unreadable(path, error))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| unreadable(path, "it is not UTF-8 text; save it as UTF-8"))?;
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> ConfigError {
    ConfigError(format!("cannot read {}: {cause}", path.display()))
}

pub(crate) fn objection<S: Settings>(text: &str) -> Option<String> {
    serde_yaml::from_str::<S>(text).err().map(|error| without_place(&error))
}

fn without_place(error: &serde_yaml::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message).to_owned()
}

fn describe<S: Settings>(path: &Path, error: &serde_yaml::Error) -> ConfigError {
    let (line, column) = error.location().map_or((1, 1), |location| (location.line(), location.column()));
    let place = format!("{}:{line}:{column}", path.display());
    let message = without_place(error);
    let Some((key, _)) = message.strip_prefix("unknown field `").and_then(|rest| rest.split_once('`')) else {
        return ConfigError(format!("{message} ({place})"));
    };
    let distance = |known: &&&str| strsim::damerau_levenshtein(key, known);
    let hint = match S::KEYS.iter().min_by_key(distance).filter(|known| distance(known) <= 1 + key.len() / 4) {
        Some(known) => format!("the closest setting is `{known}`"),
        None => "keys of your own, for `config.get`, go under `options`".to_owned(),
    };
    ConfigError(format!("there is no setting `{key}` ({place})\nhint: {hint}"))
}

/// The mapping under `key`. Unlike the typed settings, it has SLS scalars: `yes` is true there and `'yes'` is text.
pub(crate) fn written_map(written: &Map, key: &str) -> Map {
    written.get(key).and_then(Value::as_map).cloned().unwrap_or_default()
}

/// Like [`written_map`], for a list of mappings.
pub(crate) fn written_maps(written: &Map, key: &str) -> Vec<Map> {
    written.get(key).into_iter().flat_map(Value::one_or_many).filter_map(Value::as_map).cloned().collect()
}

/// What templates see as `opts`: the operator's `options`, the written settings, and what is always there.
pub(crate) fn template_opts(written: &Map, folder: &Path, data_dir: &Path, roots: [&brine_tree::Roots; 2]) -> Map {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let mut opts = written_map(written, "options");
    opts.extend(written.iter().filter(|(key, _)| key.as_str() != Some("options")).map(|(k, v)| (k.clone(), v.clone())));
    for (key, roots) in ["file_roots", "pillar_roots"].into_iter().zip(roots) {
        let listed = roots.iter().map(|(name, paths)| (name, paths.iter().map(|path| text(path)).collect::<Value>()));
        opts.insert(key, listed.collect::<Map>());
    }
    opts.extend([("config_dir", text(folder)), ("cachedir", text(data_dir))]);
    opts.insert("test", false);
    opts
}
