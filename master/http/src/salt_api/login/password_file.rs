//! Checks a password against a text file or an htpasswd file. The file is read for each login.

use std::path::Path;

use aws_lc_rs::{constant_time, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use brine_config::{FileKind, HashKind, PasswordFile};
use md5::{Digest, Md5};
use sha_crypt::{PasswordVerifier, ShaCrypt};

fn is_same(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|text| digest::digest(&digest::SHA256, text.as_bytes()));
    constant_time::verify_slices_are_equal(one.as_ref(), other.as_ref()).is_ok()
}

/// Apache's variant of MD5 crypt, which `htpasswd` makes by default. The one crate for it is no longer kept.
fn apr1(password: &[u8], salt: &[u8]) -> String {
    let inner = Md5::digest([password, salt, password].concat());
    let mut first = [password, b"$apr1$", salt].concat();
    first.extend(inner.iter().cycle().take(password.len()));
    let bits = std::iter::successors(Some(password.len()), |length| Some(length >> 1)).take_while(|length| *length > 0);
    first.extend(bits.map(|length| if length & 1 == 1 { 0 } else { password[0] }));
    let sum = (0..1000).fold(Md5::digest(first), |sum, round| {
        let (start, end) = if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        Md5::digest(
            [start, if round % 3 > 0 { salt } else { b"" }, if round % 7 > 0 { password } else { b"" }, end].concat(),
        )
    });
    let groups: [&[usize]; 6] = [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let letters = |group: &[usize]| {
        let bits = group.iter().fold(0, |bits, &at| bits << 8 | usize::from(sum[at]));
        (0..=group.len()).map(move |place| {
            char::from(b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"[bits >> (6 * place) & 63])
        })
    };
    groups.into_iter().flat_map(letters).collect()
}

/// `None` for a kind of hash that is not known.
fn fits_htpasswd(password: &str, hash: &str) -> Option<bool> {
    if let Some((salt, sum)) = hash.strip_prefix("$apr1$").and_then(|rest| rest.split_once('$')) {
        Some(is_same(&apr1(password.as_bytes(), salt.as_bytes()), sum))
    } else if let Some(sum) = hash.strip_prefix("{SHA}") {
        Some(is_same(
            &BASE64_STANDARD.encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, password.as_bytes())),
            sum,
        ))
    } else if hash.starts_with("$5$") || hash.starts_with("$6$") {
        Some(ShaCrypt::default().verify_password(password.as_bytes(), hash).is_ok())
    } else {
        bcrypt::verify(password, hash).ok()
    }
}

pub(super) fn check(settings: &PasswordFile, path: &Path, user: &str, password: &str) -> Result<bool, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let separator = settings.separator.as_deref().unwrap_or(":");
    let field = |line, chosen: Option<std::num::NonZeroUsize>, usual| {
        str::split(line, separator).nth(chosen.map_or(usual, usize::from) - 1)
    };
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.starts_with('#'));
    let stored = lines
        .find(|line| field(line, settings.user_field, 1) == Some(user))
        .and_then(|line| field(line, settings.password_field, 2));
    let Some(stored) = stored.filter(|stored| !stored.is_empty()) else { return Ok(false) };
    let sha = |algorithm| hex::encode(digest::digest(algorithm, password.as_bytes()));
    let sum = match (settings.kind, settings.hash) {
        (FileKind::Htpasswd, _) => {
            let unknown = || {
                tracing::warn!(
                    "the hash of {user} in {} is of no known kind; make it with `htpasswd -B`",
                    path.display()
                )
            };
            return Ok(fits_htpasswd(password, stored).ok_or_else(unknown).unwrap_or(false));
        }
        (_, HashKind::Plaintext) => return Ok(is_same(password, stored)),
        (_, HashKind::Md5) => hex::encode(Md5::digest(password)),
        (_, HashKind::Sha256) => sha(&digest::SHA256),
        (_, HashKind::Sha512) => sha(&digest::SHA512),
    };
    Ok(is_same(&sum, &stored.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_hash_takes_its_password_and_no_other() {
        // OpenSSL and libcrypt made these.
        let hashes = [
            "$apr1$lfk.mTz3$6v1I1R2V3t55iupXldN891",
            "$5$FWyjfMJWuYJWtWnO$lvBt6NJdCl4czGbbTurHLJyP5/.7CpY7GnsDHuEGMF0",
            "$6$bEcXSnKAjl2FeYPK$BnbbBfnKjlCpi37rSYCIO5l2QT6zwt/jhhcapjlMs7Xzx8iYqrK8b/rELoioS0HMWCFv/i8iUw98fueR9pSmm1",
            "$2y$04$abcdefghijklmnopqrstuuXwb0SZQqzrj/XqOD90oAK3hJ9mFI7iq",
            "{SHA}Jf/bQlPa1541McwlIJhJtwcMObw=",
        ];
        for hash in hashes {
            assert_eq!(
                ["a rather long päss phrase", "another"].map(|password| fits_htpasswd(password, hash)),
                [Some(true), Some(false)],
                "{hash}"
            );
        }
        assert_eq!(fits_htpasswd("secret", "secret"), None);
    }
}
