//! Decrypts one block with this host's keys. `body` is what stands between a block's first and last line.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use brine_host::{Error, Host, Result};
use brine_proto::Value;
use brine_render::Cipher;
use brine_secrets::key_files::{age_key_file, decrypt_age, gpg_keydir};
use parking_lot::Mutex;

const GPG_CACHE_LIFE: Duration = Duration::from_secs(86_400);
const GPG_CACHE_ENTRIES: usize = 10_000;

pub fn with_own_keys(host: &Host, opts: &Value, cipher: Cipher, body: &str) -> Result<Vec<u8>> {
    match cipher {
        Cipher::Age => decrypt_age(&age_key_file(opts), body).map_err(Error::new),
        Cipher::Gpg => cached_gpg(host, opts, body),
    }
}

/// With `gpg_cache`, a master runs gpg once for a value rather than once for each minion and job.
fn cached_gpg(host: &Host, opts: &Value, body: &str) -> Result<Vec<u8>> {
    type Cache = HashMap<(PathBuf, String), (Instant, Vec<u8>)>;
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

    let keys = gpg_keydir(opts);
    if !opts.get("gpg_cache").is_some_and(Value::is_truthy) {
        return gpg(host, &keys, body);
    }
    let seconds = opts.get("gpg_cache_ttl").and_then(Value::as_int).and_then(|seconds| seconds.try_into().ok());
    let (life, key) = (seconds.map_or(GPG_CACHE_LIFE, Duration::from_secs), (keys, body.to_owned()));
    if let Some((_, plain)) = CACHE.lock().get(&key).filter(|(made, _)| made.elapsed() < life) {
        return Ok(plain.clone());
    }
    let plain = gpg(host, &key.0, body)?;
    let mut cache = CACHE.lock();
    if cache.len() >= GPG_CACHE_ENTRIES {
        cache.clear();
    }
    cache.insert(key, (Instant::now(), plain.clone()));
    Ok(plain)
}

fn gpg(host: &Host, keys: &Path, body: &str) -> Result<Vec<u8>> {
    let [begin, end] = Cipher::Gpg.markers();
    let lines: Vec<&str> = body.split('\n').map(str::trim).collect();
    brine_host::gpg::decrypt(host, keys, format!("{begin}{}{end}\n", lines.join("\n")))
}
