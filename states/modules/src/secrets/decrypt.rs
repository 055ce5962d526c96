//! Decrypts one block with this host's keys. `body` is what stands between a block's first and last line.

use std::collections::HashMap;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_proto::Value;
pub use brine_render::Cipher;
use parking_lot::Mutex;

use crate::process::{Command, Credentials};
use crate::{Context, Error, Result, fail};

const GPG_PATIENCE: Duration = Duration::from_secs(30);
const GPG_CACHE_LIFE: Duration = Duration::from_secs(86_400);
const GPG_CACHE_ENTRIES: usize = 10_000;
const MAX_SECRET_BYTES: usize = 16 << 20;

pub fn with_own_keys(context: &Context, cipher: Cipher, body: &str) -> Result<Vec<u8>> {
    match cipher {
        Cipher::Age => age(&age_key_file(&context.opts), body),
        Cipher::Gpg => cached_gpg(context, body),
    }
}

/// A path in the settings counts from the configuration's folder.
fn configured_path(opts: &Value, key: &str) -> Option<PathBuf> {
    Some(Path::new(opts.get("config_dir")?.as_str()?).join(opts.get(key)?.as_str()?))
}

pub fn age_key_file(opts: &Value) -> PathBuf {
    let default = || configured_path(opts, "cachedir").unwrap_or_default().join("pki/age.key");
    configured_path(opts, "age_key_file").unwrap_or_else(default)
}

pub fn gpg_keydir(opts: &Value) -> PathBuf {
    let default = || configured_path(opts, "config_dir").unwrap_or_default().join("gpgkeys");
    configured_path(opts, "gpg_keydir").unwrap_or_else(default)
}

/// `None` if there is no such file.
pub fn read_age_keys(path: &Path) -> Result<Option<age::IdentityFile<age::NoCallbacks>>> {
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| Error::cannot("read", path, error))?,
    };
    let keys = age::IdentityFile::from_buffer(text.trim_start_matches('\u{feff}').as_bytes());
    keys.map(Some).map_err(|error| Error::cannot("use", path, error))
}

fn age(key_file: &Path, body: &str) -> Result<Vec<u8>> {
    let Some(keys) = read_age_keys(key_file)? else {
        fail!("there is no key in {}; `age_key_file` names another place", key_file.display())
    };
    let keys = keys.into_identities().map_err(|error| Error::cannot("use", key_file, error))?;
    let damaged = |cause: &dyn std::fmt::Display| Error::new(format!("it is damaged ({cause})"));
    // Read here rather than as armour, since YAML may have folded or indented the lines.
    let bytes = STANDARD.decode(body.split_whitespace().collect::<String>()).map_err(|error| damaged(&error))?;
    let decryptor = age::Decryptor::new_buffered(bytes.as_slice()).map_err(|error| damaged(&error))?;
    let mut reader = match decryptor.decrypt(keys.iter().map(|key| &**key as &dyn age::Identity)) {
        Err(age::DecryptError::NoMatchingKeys) => fail!("it is not for any key in {}", key_file.display()),
        reader => reader.map_err(|error| damaged(&error))?,
    };
    let mut plain = Vec::new();
    reader.read_to_end(&mut plain).map_err(|error| damaged(&error))?;
    Ok(plain)
}

/// With `gpg_cache`, a master runs gpg once for a value rather than once for each minion and job.
fn cached_gpg(context: &Context, body: &str) -> Result<Vec<u8>> {
    type Cache = HashMap<(PathBuf, String), (Instant, Vec<u8>)>;
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

    let opts = &context.opts;
    let keys = gpg_keydir(opts);
    if !opts.get("gpg_cache").is_some_and(Value::is_truthy) {
        return gpg(context, &keys, body);
    }
    let seconds = opts.get("gpg_cache_ttl").and_then(Value::as_int).and_then(|seconds| seconds.try_into().ok());
    let (life, key) = (seconds.map_or(GPG_CACHE_LIFE, Duration::from_secs), (keys, body.to_owned()));
    if let Some((_, plain)) = CACHE.lock().get(&key).filter(|(made, _)| made.elapsed() < life) {
        return Ok(plain.clone());
    }
    let plain = gpg(context, &key.0, body)?;
    let mut cache = CACHE.lock();
    if cache.len() >= GPG_CACHE_ENTRIES {
        cache.clear();
    }
    cache.insert(key, (Instant::now(), plain.clone()));
    Ok(plain)
}

fn gpg(context: &Context, keys: &Path, body: &str) -> Result<Vec<u8>> {
    let folder = keys.metadata().map_err(|error| Error::cannot("use the `gpg_keydir`", keys, error))?;
    let [begin, end] = Cipher::Gpg.markers();
    let lines: Vec<&str> = body.split('\n').map(str::trim).collect();
    let command = Command {
        stdin: format!("{begin}{}{end}\n", lines.join("\n")).into_bytes(),
        // An agent that root started there would shut the folder's owner out.
        credentials: (rustix::process::geteuid().is_root() && folder.uid() != 0).then(|| Credentials {
            uid: folder.uid(),
            gid: folder.gid(),
            groups: Vec::new(),
        }),
        timeout: Some(GPG_PATIENCE),
        hide_output: true,
        max_output_bytes: Some(MAX_SECRET_BYTES),
        ..Command::new("gpg")
    };
    let command = command.arg("--homedir").arg(keys).env("LC_ALL", "C");
    let flags = "--batch --no-tty --quiet --no-auto-key-retrieve --no-random-seed-file --status-fd 2 --decrypt";
    let output = command.args(flags.split(' ')).run(context)?;
    let report = output.stderr_text();
    if output.truncated {
        fail!("it is larger than {} MiB", MAX_SECRET_BYTES >> 20);
    }
    // The exit status also fails for a signature by an unknown key, which does not matter here.
    if !report.lines().any(|line| line == "[GNUPG:] DECRYPTION_OKAY") {
        let complaints: Vec<&str> = report.lines().filter_map(|line| line.strip_prefix("gpg: ")).collect();
        let cause = if complaints.is_empty() { "gpg did not decrypt it".to_owned() } else { complaints.join("; ") };
        fail!("{cause} (with the keys in {})", keys.display());
    }
    Ok(output.stdout)
}
