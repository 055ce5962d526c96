//! Where a host keeps the keys that decrypt its secrets, and decryption with the age keys.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_proto::Value;

fn cannot(action: &str, path: &Path, cause: &dyn std::fmt::Display) -> String {
    format!("cannot {action} {}: {cause}", path.display())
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
pub fn read_age_keys(path: &Path) -> Result<Option<age::IdentityFile<age::NoCallbacks>>, String> {
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| cannot("read", path, &error))?,
    };
    let keys = age::IdentityFile::from_buffer(text.trim_start_matches('\u{feff}').as_bytes());
    keys.map(Some).map_err(|error| cannot("use", path, &error))
}

/// `body` is the text between the first and the last line of an encrypted block.
pub fn decrypt_age(key_file: &Path, body: &str) -> Result<Vec<u8>, String> {
    let Some(keys) = read_age_keys(key_file)? else {
        return Err(format!("there is no key in {}; `age_key_file` names another place", key_file.display()));
    };
    let keys = keys.into_identities().map_err(|error| cannot("use", key_file, &error))?;
    let damaged = |cause: &dyn std::fmt::Display| format!("it is damaged ({cause})");
    // Read here rather than as armour, since YAML may have folded or indented the lines.
    let bytes = STANDARD.decode(body.split_whitespace().collect::<String>()).map_err(|error| damaged(&error))?;
    let decryptor = age::Decryptor::new_buffered(bytes.as_slice()).map_err(|error| damaged(&error))?;
    let mut reader = match decryptor.decrypt(keys.iter().map(|key| &**key as &dyn age::Identity)) {
        Err(age::DecryptError::NoMatchingKeys) => {
            return Err(format!("it is not for any key in {}", key_file.display()));
        }
        reader => reader.map_err(|error| damaged(&error))?,
    };
    let mut plain = Vec::new();
    reader.read_to_end(&mut plain).map_err(|error| damaged(&error))?;
    Ok(plain)
}
