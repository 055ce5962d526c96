//! What a value's own form says about whether it is a secret.

use brine_proto::job::HIDDEN;

use crate::keys::is_among;

const SWITCH_VALUES: &str = "true false yes no on off none null nil ~ enabled disabled required optional present absent \
    installed latest <redacted> xxx-redacted-xxx <show_changes=false>";
const ROOT_FOLDERS: &str = "etc var usr opt srv home root run tmp mnt media dev data app config secrets";
const PUBLIC_BEGINNINGS: [&str; 5] = ["ssh-rsa ", "ssh-ed25519 ", "ecdsa-sha2-", "-----BEGIN PUBLIC KEY", "salt://"];

/// Whether a value is no secret even under a secret key: a switch, a placeholder, a path, a web page or a public
/// key.
pub(crate) fn is_harmless(value: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(value.trim_ascii()) else { return false };
    let is_path = || {
        let folder = text.strip_prefix('/').and_then(|path| path.split('/').next());
        let is_below_variable =
            text.starts_with('$') && text.contains('/') && matches!(text.rsplit('.').next(), Some("pem" | "key"));
        (is_below_variable || folder.is_some_and(|folder| is_among(folder, ROOT_FOLDERS)))
            && !text.contains(char::is_whitespace)
    };
    // A webhook's address is a secret, and has a generated part.
    let is_page = || {
        let address = text.strip_prefix("https://").or(text.strip_prefix("http://"));
        address.is_some_and(|address| address.split(['/', '.']).all(|part| is_name(part.as_bytes()) || part.is_empty()))
    };
    text.bytes().all(|byte| byte == b'*')
        || (text.len() <= 2 * HIDDEN.len() && is_among(&text.to_ascii_lowercase(), SWITCH_VALUES))
        || is_path()
        || is_page()
        || (PUBLIC_BEGINNINGS.iter().any(|start| text.starts_with(start)) && !text.contains("PRIVATE"))
}

/// Whether it could be a path or an address, where its key says that it is one.
pub(crate) fn is_location(value: &[u8]) -> bool {
    let value = value.trim_ascii();
    !value.contains(&b'\n') && (value.iter().any(|byte| b"/.:;$".contains(byte)) || is_name(value))
}

/// Whether it is like `app_backend` or `lb-1000`.
fn is_name(value: &[u8]) -> bool {
    let mut parts = value.split(|byte| b"-_".contains(byte));
    parts.next().is_some_and(is_word) && parts.all(|part| is_word(part) || (part.len() <= 4 && is_numeric(part)))
}

/// Whether it could be a word of a sentence.
pub(crate) fn is_word(value: &[u8]) -> bool {
    value.len() < 14
        && value
            .split_first()
            .is_some_and(|(first, rest)| first.is_ascii_alphabetic() && rest.iter().all(u8::is_ascii_lowercase))
}

/// Digits with the punctuation of a number or an address.
pub(crate) fn is_numeric(value: &[u8]) -> bool {
    value.iter().all(|byte| byte.is_ascii_digit() || b".:-/".contains(byte))
}

/// Whether it looks generated, unlike a name such as `web01.example.com` or `deploy_user`.
pub(crate) fn looks_random(value: &[u8]) -> bool {
    value.split(|byte| !byte.is_ascii_alphanumeric()).any(|run| {
        let turns = |test: fn(&u8) -> bool| run.windows(2).filter(|pair| test(&pair[0]) != test(&pair[1])).count();
        run.len() >= 24
            || turns(u8::is_ascii_digit) >= 3
            || (run.len() >= 8 && 2 * turns(u8::is_ascii_uppercase) > run.len())
    })
}

/// Whether it cannot be part of a longer word by chance, as `postgres` is of `postgresql`.
pub(crate) fn is_distinctive(secret: &[u8]) -> bool {
    let tests: [fn(&u8) -> bool; 4] =
        [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit, |byte| !byte.is_ascii_alphanumeric()];
    let classes = tests.iter().filter(|test| secret.iter().any(test)).count();
    match secret.len() {
        20.. => true,
        _ if is_numeric(secret) => false,
        12.. => classes >= 2,
        8.. => classes == 4 || looks_random(secret),
        _ => false,
    }
}

/// Whether it is rare enough to be hidden wherever it is a whole token. Hiding `root` or `443` would spoil other
/// text, and give the secret away by where the gaps are.
pub(crate) fn is_recognisable(secret: &[u8]) -> bool {
    match secret.len() {
        6.. => true,
        4.. => !is_numeric(secret) && !is_word(secret),
        _ => false,
    }
}
